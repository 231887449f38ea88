#!/usr/bin/env python3
"""Train models/digits.onnx, a small CNN, on the 8x8 digits that ship with scikit-learn.

The data is the test part of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, 1998), labels included.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits

Array = NDArray[np.float64]
Parameters = dict[str, Array]

TEST_COUNT = 600
CALIBRATION_COUNT = 128
EPOCHS = 40
BATCH = 32
LEARNING_RATE = 0.004
CONVOLUTIONS = {"stem": (1, 16), "widen": (16, 32), "block": (32, 32)}
FEATURES = 32 * 2 * 2
CLASSES = 10
CREDIT = "Trained on Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (UCI, 1998)."


def initial_parameters(generator: np.random.Generator) -> Parameters:
    shapes = {name: (outputs, inputs, 3, 3) for name, (inputs, outputs) in CONVOLUTIONS.items()}
    parameters = {}
    for name, shape in {**shapes, "classify": (CLASSES, FEATURES)}.items():
        parameters[f"{name}.weight"] = generator.normal(0, np.sqrt(1 / np.prod(shape[1:])), shape)
        parameters[f"{name}.bias"] = np.zeros(shape[0])
    return parameters


def windows(maps: Array) -> Array:
    return sliding_window_view(np.pad(maps, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), axis=(2, 3))


def convolve(maps: Array, weights: Array) -> Array:
    return np.tensordot(windows(maps), weights, ((1, 4, 5), (1, 2, 3))).transpose(0, 3, 1, 2)


def pool_blocks(maps: Array) -> Array:
    count, channels, rows, width = maps.shape
    return maps.reshape(count, channels, rows // 2, 2, width // 2, 2)


def spread(maps: Array) -> Array:
    return maps.repeat(2, axis=2).repeat(2, axis=3)


def forward(parameters: Parameters, images: Array) -> tuple[Array, Callable[[Array], Parameters]]:
    """The logits, and a function from their gradient to the parameters' gradients."""

    def layer(name: str, maps: Array) -> Array:
        return convolve(maps, parameters[f"{name}.weight"]) + parameters[f"{name}.bias"][:, None, None]

    stem = np.maximum(layer("stem", images), 0)
    wide = np.maximum(layer("widen", stem), 0)
    pooled = pool_blocks(wide).max(axis=(3, 5))
    block = np.maximum(layer("block", pooled) + pooled, 0)
    features = pool_blocks(block).mean(axis=(3, 5)).reshape(len(images), FEATURES)

    def backward(logit_gradient: Array) -> Parameters:
        gradients = {"classify.weight": logit_gradient.T @ features, "classify.bias": logit_gradient.sum(0)}

        def through(name: str, maps: Array, gradient: Array) -> Array:
            gradients[f"{name}.weight"] = np.tensordot(gradient, windows(maps), ((0, 2, 3), (0, 2, 3)))
            gradients[f"{name}.bias"] = gradient.sum(axis=(0, 2, 3))
            return convolve(gradient, parameters[f"{name}.weight"][:, :, ::-1, ::-1].transpose(1, 0, 2, 3))

        gradient = spread((logit_gradient @ parameters["classify.weight"]).reshape(-1, 32, 2, 2)) / 4 * (block > 0)
        gradient = gradient + through("block", pooled, gradient)
        gradient = spread(gradient) * (wide == spread(pooled)) * (wide > 0)
        through("stem", images, through("widen", stem, gradient) * (stem > 0))
        return gradients

    return features @ parameters["classify.weight"].T + parameters["classify.bias"], backward


def train(images: Array, labels: NDArray[np.int64], generator: np.random.Generator) -> Parameters:
    """Adam on the cross-entropy, with a learning rate that falls to zero."""
    parameters = initial_parameters(generator)
    means = {name: np.zeros_like(values) for name, values in parameters.items()}
    squares = {name: np.zeros_like(values) for name, values in parameters.items()}
    step = 0
    for epoch in range(EPOCHS):
        rate = LEARNING_RATE * (1 - epoch / EPOCHS)
        for batch in np.array_split(generator.permutation(len(images)), len(images) // BATCH):
            logits, backward = forward(parameters, images[batch] + generator.normal(0, 0.1, images[batch].shape))
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            errors = odds / odds.sum(axis=1, keepdims=True) - np.eye(CLASSES)[labels[batch]]
            step += 1
            for name, gradient in backward(errors / len(batch)).items():
                means[name] += 0.1 * (gradient - means[name])
                squares[name] += 0.001 * (gradient**2 - squares[name])
                spread_of_gradient = np.sqrt(squares[name] / (1 - 0.999**step)) + 1e-8
                parameters[name] -= rate * means[name] / (1 - 0.9**step) / spread_of_gradient
    return parameters


def to_onnx(parameters: Parameters) -> onnx.ModelProto:
    def conv(name: str, source: str) -> onnx.NodeProto:
        inputs = [source, f"{name}.weight", f"{name}.bias"]
        return helper.make_node("Conv", inputs, [name], name, kernel_shape=[3, 3], pads=[1, 1, 1, 1])

    halve: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [
        conv("stem", "image"),
        helper.make_node("Relu", ["stem"], ["stem_relu"], "stem_relu"),
        conv("widen", "stem_relu"),
        helper.make_node("Relu", ["widen"], ["widen_relu"], "widen_relu"),
        helper.make_node("MaxPool", ["widen_relu"], ["max_pool"], "max_pool", **halve),
        conv("block", "max_pool"),
        helper.make_node("Add", ["block", "max_pool"], ["residual"], "residual"),
        helper.make_node("Relu", ["residual"], ["block_relu"], "block_relu"),
        helper.make_node("AveragePool", ["block_relu"], ["average_pool"], "average_pool", **halve),
        helper.make_node("Flatten", ["average_pool"], ["flatten"], "flatten"),
        helper.make_node("Gemm", ["flatten", "classify.weight", "classify.bias"], ["logits"], "classify", transB=1),
    ]
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", CLASSES])],
        [numpy_helper.from_array(values.astype(np.float32), name) for name, values in parameters.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8, doc_string=CREDIT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "models", help="the folder to fill")
    folder = parser.parse_args().output

    digits = load_digits()
    images = (digits.images / 16)[:, None]
    generator = np.random.default_rng(0)
    test, training = np.split(generator.permutation(len(images)), [TEST_COUNT])
    parameters = train(images[training], digits.target[training], generator)

    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(to_onnx(parameters), folder / "digits.onnx")
    for role, rows in (("calibration", training[:CALIBRATION_COUNT]), ("test", test)):
        np.savez_compressed(folder / f"digits.{role}.npz", image=images[rows].astype(np.float32))
    np.savetxt(folder / "digits.labels.txt", digits.target[test], fmt="%d")
    correct = forward(parameters, images[test])[0].argmax(axis=1) == digits.target[test]
    print(f"{correct.sum()} of {len(test)} test digits right ({correct.mean():.2%})")


if __name__ == "__main__":
    main()
