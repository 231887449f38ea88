"""Exports a trained model to ONNX. scripts/export_model runs it, in an environment that has PyTorch.

Each gets a prompt.npz for scripts/check_decoder.py.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import Any, Final

import numpy as np
import onnxruntime  # noqa: TID251 (mapper is not installed here, and scripts/export_model turns the telemetry off)
import scipy.io.wavfile
import scipy.signal
import torch
import transformers

SMOLLM2: Final = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHISPER: Final = "openai/whisper-tiny"
QUESTION: Final = "<|im_start|>user\nWhy is the sky blue?<|im_end|>\n<|im_start|>assistant\n"
TRANSCRIBE: Final = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
SAMPLES_PER_S: Final = 16000
PARTS: Final = ("key", "value")


def smollm2(folder: Path) -> None:
    """By onnxruntime's model builder, which writes GroupQueryAttention and MatMulNBits."""
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", SMOLLM2, "-p", "int4", "-e", "cpu"]
    subprocess.run([*builder, "-o", folder, "-c", folder / "cache", "--extra_options", "hf_token=false"], check=True)
    np.savez(folder / "prompt.npz", tokens=transformers.AutoTokenizer.from_pretrained(SMOLLM2).encode(QUESTION))


class WhisperEncoder(torch.nn.Module):  # type: ignore[misc]
    """From a clip's features to the keys and values that each of the decoder's layers attends to."""

    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.whisper = whisper

    def forward(self, features: Any) -> list[Any]:
        hidden = self.whisper.model.encoder(features).last_hidden_state
        return [
            projection(hidden).reshape(1, -1, each.num_heads, each.head_dim).transpose(1, 2)
            for each in (layer.encoder_attn for layer in self.whisper.model.decoder.layers)
            for projection in (each.k_proj, each.v_proj)
        ]


class WhisperDecoder(torch.nn.Module):  # type: ignore[misc]
    """Optimum's export has no mask, and takes positions from the cache's size, so its cache can have no spare room."""

    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.whisper = whisper

    def forward(self, tokens: Any, mask: Any, positions: Any, *pasts: Any) -> list[Any]:
        layers, caches = len(pasts) // 4, [transformers.DynamicCache(), transformers.DynamicCache()]
        for index in range(2 * layers):
            caches[index // layers].update(*pasts[2 * index : 2 * index + 2], index % layers)
        slots = torch.arange(mask.shape[1])
        is_visible = mask.bool()[:, None, None] & (slots <= slots[pasts[0].shape[2] :, None])
        hidden = self.whisper.model.decoder(
            tokens,
            attention_mask=torch.where(is_visible, 0.0, torch.finfo(torch.float32).min),
            position_ids=positions,
            encoder_hidden_states=torch.zeros(1, 1, self.whisper.config.d_model),  # Unread, since its keys are cached.
            past_key_values=transformers.EncoderDecoderCache(*caches),
        ).last_hidden_state
        return [
            self.whisper.proj_out(hidden),
            *(part for each in caches[0].layers for part in (each.keys, each.values)),
        ]


def whisper(folder: Path, clip: Path) -> None:
    """By torch.onnx.export. The prompt holds onnxruntime's encoding of the clip."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER, attn_implementation="eager").eval()
    processor = transformers.WhisperProcessor.from_pretrained(WHISPER)
    processor.tokenizer.save_pretrained(folder)
    rate, sound = scipy.io.wavfile.read(clip)
    sound = scipy.signal.resample_poly(sound / (1 << 15), SAMPLES_PER_S, rate)
    features = processor(sound, sampling_rate=SAMPLES_PER_S, return_tensors="pt").input_features
    own, heard = (
        [f"past_key_values.{layer}.{side}.{part}" for layer in range(model.config.decoder_layers) for part in PARTS]
        for side in ("decoder", "encoder")
    )
    encoder = WhisperEncoder(model).eval()
    torch.onnx.export(
        encoder, (features,), folder / "encoder.onnx", input_names=["input_features"], output_names=heard, dynamo=False
    )
    encoded = encoder(features)
    tokens = torch.tensor([processor.tokenizer.encode(TRANSCRIBE, add_special_tokens=False)])
    cached, count = 3, tokens.shape[1]
    example = tokens, torch.ones(1, cached + count, dtype=torch.int64), cached + torch.arange(count)[None]
    lengths = {"input_ids": {1: "tokens"}, "attention_mask": {1: "total"}, "position_ids": {1: "tokens"}}
    torch.onnx.export(
        WhisperDecoder(model).eval(),
        (*example, *(each[:, :, :cached] for each in encoded), *encoded),
        folder / "decoder.onnx",
        input_names=[*lengths, *own, *heard],
        output_names=["logits", *(name.replace("past_key_values", "present") for name in own)],
        dynamic_axes=lengths | {name: {2: "past"} for name in own},
        dynamo=False,
    )
    np.savez(folder / "features.npz", input_features=features.numpy())
    results = onnxruntime.InferenceSession(folder / "encoder.onnx").run(heard, {"input_features": features.numpy()})
    np.savez(folder / "prompt.npz", tokens=tokens[0], **dict(zip(heard, results, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    models = parser.add_subparsers(dest="model", required=True)
    models.add_parser("smollm2").add_argument("folder", type=Path)
    speech = models.add_parser("whisper")
    speech.add_argument("folder", type=Path)
    speech.add_argument("clip", type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        whisper(arguments.folder, arguments.clip) if arguments.model == "whisper" else smollm2(arguments.folder)


if __name__ == "__main__":
    main()
