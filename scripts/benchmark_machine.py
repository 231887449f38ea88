"""Times the checker and the emulator on compiled models, in CPU seconds.

The emulator is also given as a multiple of onnxruntime's float run on one thread, in the same process.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import mapper
import snapshot_format
from mapper.io.onnx_sessions import import_onnxruntime
from mapper.machine.checker import check
from mapper.machine.emulator import emulate, port_sizes
from snapshot_format.program import Kernel


def cpu_seconds(work: Callable[..., object], *arguments: Any) -> float:
    """The better of two runs."""
    times = []
    for _ in range(2):
        started = time.process_time()
        work(*arguments)
        times.append(time.process_time() - started)
    return min(times)


def onnxruntime_seconds(model: Path, data: Path) -> float:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    with np.load(data) as arrays:
        return cpu_seconds(session.run, None, {each.name: arrays[each.name][:1] for each in session.get_inputs()})


def measure(model: Path, ip: str, strategy: str, precision: str) -> str:
    data = model.with_suffix(".samples.npz")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        output = Path(folder) / "snapshot"
        mapper.compile(model, ip=ip, strategy=strategy, precision=precision, calibration=data, output=output)
        snapshot = snapshot_format.load(output)
    target = snapshot.manifest.target
    generator = np.random.default_rng(0)
    checking = emulating = 0.0
    for step, program in zip(snapshot.manifest.npu_steps, snapshot.programs, strict=True):
        # Below 64, any two bytes are also a finite BF16 number.
        inputs = [[generator.integers(60, 64, size, np.uint8) for size in port_sizes(program, "input")]]
        checking += cpu_seconds(check, program, target)
        emulating += cpu_seconds(emulate, program, snapshot.weights(step), target, inputs)
    instructions = [each for program in snapshot.programs for each in program.instructions]
    kernels = sum(isinstance(each, Kernel) for each in instructions)
    ratio = emulating / onnxruntime_seconds(model, data)
    return f"| {model.stem} | {len(instructions)} | {kernels} | {checking:.2f} | {emulating:.2f} | {ratio:.0f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder of NAME.onnx and NAME.samples.npz")
    parser.add_argument("names", nargs="*", default=["resnet50"])
    parser.add_argument("--ip", default="VE2802_NPU_IP_O00_A304_M3")
    parser.add_argument("--strategy", default="tensor_parallel")
    parser.add_argument("--precision", default="int8")
    arguments = parser.parse_args()
    print("| Model | Instructions | Kernels | Checker, s | Emulator, s a sample | Against onnxruntime |")
    print("|---|---|---|---|---|---|")
    for name in arguments.names:
        print(
            measure(arguments.corpus / f"{name}.onnx", arguments.ip, arguments.strategy, arguments.precision),
            flush=True,
        )


if __name__ == "__main__":
    main()
