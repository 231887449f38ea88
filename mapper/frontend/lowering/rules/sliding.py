"""A convolution over any number of signals, images or volumes, as convolutions over single images."""

from collections.abc import Sequence
from dataclasses import replace

from mapper.frontend.lowering.builder import Builder
from mapper.frontend.lowering.filters import Filters
from mapper.frontend.lowering.layout import Layout
from mapper.frontend.lowering.rules.joining import concat, padded
from mapper.frontend.lowering.rules.windows import Geometry, share_a_layer, slide
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Array
from snapshot_format import operators as ops
from snapshot_format.numbers import Shape, round_up


def convolve(
    builder: Builder, view: Strided, geometries: Sequence[Geometry], filters: Filters, outputs: int, groups: int
) -> Strided:
    """A volume has two geometries, from its depth and from its rows on. The filters then have an axis for the depth."""
    if view.rank == 5:
        return _volumes(builder, view, *geometries, filters=filters, outputs=outputs, groups=groups)
    (geometry,) = geometries
    if view.rank == 4 and share_a_layer(view):
        return _stacked(builder, view, geometry, filters, outputs, groups)

    def emit(source: str, placed: Geometry, swapped: bool, shape: Shape) -> str:
        turned = replace(filters, arrange=lambda values: filters.arrange(values).swapaxes(1, 2)) if swapped else filters
        weights = turned.weights(builder.tensors[source].given_type)
        return builder.emit(
            ops.Conv(placed.window, groups), [source], shape, weights=weights, weights_name=filters.constant.name
        )

    return slide(builder, view, geometry, outputs, emit)


def _stacked(
    builder: Builder, view: Strided, geometry: Geometry, filters: Filters, outputs: int, groups: int
) -> Strided:
    """The images go one below another, with enough rows of zeros between them to serve as their padding."""
    images, channels, rows, width = view.shape
    stride, (new_rows, new_width) = geometry.window.stride[0], geometry.output
    gap = max(geometry.window.pad_before[0], geometry.overhang(rows))
    pitch = round_up(max(rows + gap, new_rows * stride), stride)
    if pitch > rows:
        view = padded(
            builder, builder.materialize(view, Layout.of_axes(view.shape, [2], [0, 3], [1])), 2, 0, pitch - rows
        )
    tall = builder.reshape(view.transposed((1, 0, 2, 3)), (1, channels, images * pitch, width))
    whole = replace(geometry, output=(images * pitch // stride, new_width))
    result = convolve(builder, tall, [whole], filters, outputs, groups)
    apart = builder.reshape(result, (outputs, images, pitch // stride, new_width)).transposed((1, 0, 2, 3))
    return builder.slice(apart, 2, range(new_rows))


def _volumes(
    builder: Builder, view: Strided, *geometries: Geometry, filters: Filters, outputs: int, groups: int
) -> Strided:
    """Each plane of the result is an image, whose channels are those of all the planes that its window covers."""
    deep, flat = geometries
    samples, channels, depth, rows, width = view.shape
    planes, window = deep.output[0], deep.window
    if flat.keeps((rows, width)):
        lines = builder.reshape(view, (samples, channels, depth, rows * width))
        along_depth = replace(filters, arrange=lambda values: filters.arrange(values)[:, :, 0])
        result = convolve(builder, lines, [deep.rows_only(rows * width)], along_depth, outputs, groups)
        return builder.reshape(result, (samples, outputs, planes, rows, width))

    def arrange(values: Array) -> Array:
        by_pixel = filters.arrange(values).transpose(0, 2, 3, 1, 4)
        return by_pixel.reshape(*by_pixel.shape[:3], -1)

    view = builder.materialize(view, Layout.of_axes(view.shape, [0, 2, 3], [4], [1]))
    view = padded(builder, view, 2, window.pad_before[0], deep.overhang(depth))
    starts = range(0, window.size[0] * window.dilation[0], window.dilation[0])
    taps = (builder.slice(view, 2, range(at, at + planes * window.stride[0], window.stride[0])) for at in starts)
    # As tensors of their own they are concatenated. As views they would be one move, which reads planes far apart.
    grouped = [
        builder.reshape(builder.materialize(tap), (samples, groups, channels // groups, planes, rows, width))
        for tap in taps
    ]
    joined = concat(builder, grouped, 2).transposed((0, 3, 1, 2, 4, 5))
    images = builder.reshape(joined, (samples * planes, channels * len(starts), rows, width))
    result = convolve(builder, images, [flat], replace(filters, arrange=arrange), outputs, groups)
    return builder.reshape(result, (samples, planes, outputs, *flat.output)).transposed((0, 2, 1, 3, 4))
