#!/usr/bin/env python3
"""Write the networks that have published timings as NAME.onnx, with seeded weights."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

import onnx
from timed_networks_parts.classifiers import mobilenet_v2, resnet, tensorflow_resnet50
from timed_networks_parts.detectors import yolov8, yolox
from timed_networks_parts.graph import Graph, Shape, Tensor


class Network(NamedTuple):
    input_shape: Shape
    forward: Callable[[Tensor], list[Tensor]]

    filter_spread: float = 0.0
    """Folded batch normalizations leave filters unlike. Behind a SiLU, evening them out costs mapper a stage."""

    def trace(self) -> tuple[Tensor, list[Tensor]]:
        """Its input and its outputs."""
        source = Tensor(Graph(), "input", self.input_shape)
        return source, self.forward(source)


def _image(side: int) -> Shape:
    return (1, 3, side, side)


_resnet50: Final = partial(resnet, stage_blocks=(3, 4, 6, 3), bottleneck_channels=64)

NETWORKS: Final = {
    "resnet18_224": Network(_image(224), partial(resnet, stage_blocks=(2, 2, 2, 2))),
    **{f"resnet50_{side}": Network(_image(side), _resnet50) for side in (128, 192, 224, 256, 384)},
    "resnet50_nhwc_224": Network((1, 224, 224, 3), tensorflow_resnet50),
    "wide_resnet50_224": Network(_image(224), partial(_resnet50, bottleneck_channels=128)),
    "mobilenet_v2_224": Network(_image(224), mobilenet_v2),
    "yolov8n_640": Network(_image(640), partial(yolov8, channels=(16, 32, 64, 128, 256), depth=1)),
    "yolov8s_640": Network(_image(640), partial(yolov8, channels=(32, 64, 128, 256, 512), depth=1)),
    "yolov8m_640": Network(_image(640), partial(yolov8, channels=(48, 96, 192, 384, 576), depth=2)),
    "yolov8l_640": Network(_image(640), partial(yolov8, channels=(64, 128, 256, 512, 512), depth=3)),
    "yolox_m_640": Network(_image(640), partial(yolox, stem_channels=48, depth=2), filter_spread=0.7),
    "gemm_7680x2560x512": Network((1, 7680, 2560), lambda rows: [rows.product(512)]),
}


def build(name: str) -> onnx.ModelProto:
    source, results = NETWORKS[name].trace()
    return source.graph.model(name, source, results, NETWORKS[name].filter_spread)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIR")
    parser.add_argument("names", nargs="*", default=[], metavar="NAME", help=f"by default all: {', '.join(NETWORKS)}")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in NETWORKS]:
        parser.error(f"unknown network {unknown[0]!r}. Choose from {', '.join(NETWORKS)}.")
    try:
        arguments.directory.mkdir(parents=True, exist_ok=True)
        for name in arguments.names or NETWORKS:
            path = arguments.directory / f"{name}.onnx"
            onnx.save(build(name), path)
            print(path)
    except OSError as error:
        parser.error(f"cannot write to {arguments.directory}: {error.strerror}.")


if __name__ == "__main__":
    main()
