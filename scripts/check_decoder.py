"""Counts the steps at which a decoder's snapshot and onnxruntime choose the same next token, given the same history.

python scripts/check_decoder.py MODEL SNAPSHOT PROMPT.npz [--steps 64] [--held STATES.npz]

PROMPT.npz is what scripts/export_model writes: `tokens`, and an array for each state that no output updates.
--held gives the emulator its own such arrays, as `mapper run --outputs` writes them for an encoder.
The history is onnxruntime's greedy text. It runs the whole sequence at each step, from an empty cache.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import mapper
import snapshot_format
from mapper.frontend import read_model
from mapper.io.onnx_sessions import session_of_model
from snapshot_format.manifest import Manifest

Logits = Callable[[Sequence[int]], NDArray[np.float32]]


def reference(model: onnx.ModelProto, manifest: Manifest, held: Mapping[str, Any]) -> Logits:
    """The logits after each of some tokens."""
    session, decoder, values = session_of_model(model), manifest.decoder, manifest.values()
    assert decoder is not None
    empty = {
        state.input: np.zeros(values[state.input].shape or (), values[state.input].dtype).take([], state.axis)
        for state in manifest.states
        if state.update
    }

    def logits(tokens: Sequence[int]) -> NDArray[np.float32]:
        places = np.arange(len(tokens))
        given = {decoder.tokens: np.array(tokens), decoder.mask: np.ones(len(tokens))}
        feeds = {
            name: given.get(name, places).astype(values[name].dtype).reshape(*(values[name].shape or ())[:-1], -1)
            for name in decoder.inputs
        }
        return np.asarray(session.run([decoder.logits], {**feeds, **empty, **held})[0][0])

    return logits


def in_float(model: onnx.ModelProto) -> onnx.ModelProto:
    """An `accuracy_level` lets onnxruntime round MatMulNBits's input to 8 bits, which the model does not ask for."""
    for attribute in (each for node in model.graph.node for each in node.attribute if each.name == "accuracy_level"):
        attribute.i = 1
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "snapshot", "prompt"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--held", type=Path)
    arguments = parser.parse_args()
    snapshot, held = snapshot_format.load(arguments.snapshot), dict(np.load(arguments.prompt))
    prompt = held.pop("tokens").tolist()
    exported = reference(read_model(arguments.model), snapshot.manifest, held)
    tokens = list(prompt)
    for _ in range(arguments.steps):
        tokens.append(int(exported(tokens)[-1].argmax()))
    exact = reference(in_float(read_model(arguments.model)), snapshot.manifest, held)(tokens[:-1])[len(prompt) - 1 :]
    with mapper.Generator(snapshot) as generator:
        for name, values in (np.load(arguments.held) if arguments.held else held).items():
            generator.set_state(name, values)
        ours = np.array([generator.start(prompt), *map(generator.step, tokens[len(prompt) : -1])])
    chosen, theirs = ours.argmax(axis=1), np.array(tokens[len(prompt) :])
    sqnr_db = 10 * np.log10(np.sum(exact**2) / np.sum((ours - exact) ** 2))
    print(f"onnxruntime: {theirs.tolist()}\nemulator:    {chosen.tolist()}")
    print(f"Equal to onnxruntime as exported: {np.sum(chosen == theirs)} of {arguments.steps}")
    print(f"Equal to onnxruntime in float:    {np.sum(chosen == exact.argmax(axis=1))}, logits at {sqnr_db:.1f} dB")
    print(f"onnxruntime's two, to each other: {np.sum(theirs == exact.argmax(axis=1))}")


if __name__ == "__main__":
    main()
