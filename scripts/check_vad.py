"""Compares silero-vad on the emulator with onnxruntime, as it streams over recorded speech.

pip download --no-deps silero-vad && unzip silero_vad-*.whl
python scripts/check_vad.py silero_vad/data/silero_vad.onnx SPEECH.wav ... [--precision auto|int8|bf16]

The files are 16 kHz, 16-bit and mono. Every second one calibrates, and the others are measured. Each runs on its own
states, between two seconds of faint noise.
"""

import argparse
import tempfile
import wave
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Final

import numpy as np
import onnx
from numpy.typing import NDArray

import mapper
from mapper.io.onnx_sessions import session_of_model

RATE_HZ: Final = 16000
HOP_SAMPLES: Final = 512
CONTEXT_SAMPLES: Final = 64
STATE_SHAPE: Final = (2, 1, 128)
THRESHOLD: Final = 0.5
NOISE_LEVEL: Final = 1e-3
Array = NDArray[Any]
Feeds = dict[str, Array]


def recording(path: Path) -> Array:
    with wave.open(str(path)) as file:
        if (file.getframerate(), file.getsampwidth(), file.getnchannels()) != (RATE_HZ, 2, 1):
            raise SystemExit(f"{path} is not 16 kHz, 16-bit and mono. Convert it.")
        speech = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    before, after = np.random.default_rng(0).normal(0, NOISE_LEVEL, (2, RATE_HZ))
    return np.concatenate([before, speech, after]).astype(np.float32)


def stream(run: Callable[[Feeds], Sequence[Array]], paths: Sequence[Path]) -> Iterator[tuple[Feeds, float]]:
    """Each call's inputs, and the probability of speech that it gives."""
    for samples in map(recording, paths):
        state = np.zeros(STATE_SHAPE, np.float32)
        for start in range(0, len(samples) - HOP_SAMPLES - CONTEXT_SAMPLES, HOP_SAMPLES):
            chunk = samples[None, start : start + CONTEXT_SAMPLES + HOP_SAMPLES]
            feeds = {"input": chunk, "state": state, "sr": np.array([RATE_HZ])}
            probability, state = run(feeds)
            yield feeds, float(probability.item())


def main() -> None:
    command = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    command.add_argument("model", type=Path)
    command.add_argument("speech", type=Path, nargs="+")
    command.add_argument("--precision", default="auto")
    arguments = command.parse_args()
    calibrating, measured = arguments.speech[1::2] or arguments.speech, arguments.speech[::2]
    session = session_of_model(onnx.load(arguments.model))

    def reference(feeds: Feeds) -> Sequence[Array]:
        return list(session.run(None, feeds | {"sr": feeds["sr"].reshape(())}))

    seen = [feeds for feeds, _ in stream(reference, calibrating)]
    with tempfile.TemporaryDirectory() as folder:
        summary = mapper.compile(
            arguments.model,
            output=Path(folder, "snapshot"),
            input_shape={"input": seen[0]["input"].shape, "state": STATE_SHAPE},
            input_value={"sr": RATE_HZ},
            precision=arguments.precision,
            calibration={name: np.concatenate([feeds[name] for feeds in seen]) for name in seen[0]},
            calibration_count=len(seen),
        )
        with mapper.Runner(Path(folder, "snapshot"), own_device=True) as runner:
            actual = np.array([each for _, each in stream(lambda feeds: runner(list(feeds.values())), measured)])
    expected = np.array([each for _, each in stream(reference, measured)])
    equal = (actual >= THRESHOLD) == (expected >= THRESHOLD)
    print(f"Subgraphs: {summary['npu_subgraphs']} on the NPU, {summary['cpu_subgraphs']} on the CPU")
    print(f"MACs on the NPU: {summary['macs_npu']:,} of {summary['macs_total']:,}")
    print(f"Latency: {summary['latency_ms']:.3f} ms a call, simulated; {len(summary['promoted'])} layers promoted")
    speech = np.mean(expected >= THRESHOLD)
    print(f"Equal decisions: {equal.sum()} of {len(equal)} ({equal.mean():.2%}); onnxruntime hears {speech:.0%} speech")
    print(f"Largest difference in probability: {np.abs(actual - expected).max():.3f}")


if __name__ == "__main__":
    main()
