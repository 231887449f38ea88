"""ImageNet classifiers, in torchvision's variants."""

from typing import Final

from timed_networks_parts.graph import Tensor

_CLASSES: Final = 1000
_MOBILENET_STAGES: Final = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
"""Expansion, channels, blocks and the first block's stride."""


def resnet(
    image: Tensor, stage_blocks: tuple[int, ...], bottleneck_channels: int | None = None, classes: int = _CLASSES
) -> list[Tensor]:
    """He et al., 2015. `bottleneck_channels` are the first stage's; without them, a block is two 3x3 convolutions."""
    x = image.conv(64, 7, "relu", stride=2).max_pool(3, stride=2)
    for stage, blocks in enumerate(stage_blocks):
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            if bottleneck_channels is None:
                branch = x.conv(64 << stage, 3, "relu", stride).conv(64 << stage, 3, None)
            else:
                inner = bottleneck_channels << stage
                # "Version 1.5": the 3x3 convolution has the stride.
                branch = x.conv(inner, 1, "relu").conv(inner, 3, "relu", stride).conv(256 << stage, 1, None)
            shortcut = x if x.shape == branch.shape else x.conv(branch.channels, 1, None, stride)
            x = (branch + shortcut).activate("relu")
    return [_classify(x, classes)]


def tensorflow_resnet50(pixels: Tensor) -> list[Tensor]:
    """As TensorFlow exports it: NHWC in, and the probabilities of 1,001 classes out."""
    _, rows, width, channels = pixels.shape
    image = pixels.apply("Transpose", shape=(1, channels, rows, width), perm=(0, 3, 1, 2))
    return [scores.apply("Softmax") for scores in resnet(image, (3, 4, 6, 3), 64, _CLASSES + 1)]


def mobilenet_v2(image: Tensor) -> list[Tensor]:
    """Sandler et al., 2018."""
    x = image.conv(32, 3, "relu6", stride=2)
    for expansion, channels, blocks, first_stride in _MOBILENET_STAGES:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = x.conv(x.channels * expansion, 1, "relu6") if expansion > 1 else x
            branch = wide.conv(wide.channels, 3, "relu6", stride, groups=wide.channels).conv(channels, 1, None)
            x = x + branch if x.shape == branch.shape else branch
    return [_classify(x.conv(1280, 1, "relu6"))]


def _classify(x: Tensor, classes: int = _CLASSES) -> Tensor:
    means = x.apply("GlobalAveragePool", shape=(*x.shape[:2], 1, 1))
    return means.apply("Flatten", shape=x.shape[:2]).product(classes, bias=True)
