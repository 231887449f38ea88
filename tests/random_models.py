"""Small seeded models with non-square inputs."""

import math

import numpy as np

from tests.onnx_builder import GraphBuilder


def random_cnn(seed):
    """Branches, residuals, concats, strides, dilations, groups, pools and a dense layer; all on the NPU."""
    g = GraphBuilder(seed, name=f"cnn{seed}")
    rows, width = g.random.choice(np.arange(9, 29), 2, replace=False).tolist()
    x = _conv(g, g.input("x", (1, _pick(g, 1, 3, 3, 8), rows, width)), _channels(g))
    maps = []
    for _ in range(g.random.integers(2, 6)):
        x = _pick(g, *_CNN_BLOCKS)(g, x)
        maps.append(x)
    outputs = [_head(g, x) if g.random.random() < 0.6 else x]
    if g.random.random() < 0.3:
        outputs.append(_pick(g, *maps[:-1]))
    return g.model(*outputs)


def random_model(seed):
    """Every kind of operator that the NPU has, with reshapes and transposes between them."""
    g = GraphBuilder(seed, opset=20, name=f"model{seed}")
    rows, width = g.random.choice([4, 6, 8, 9, 10, 12], 2, replace=False).tolist()
    x = _conv(g, g.input("x", (1, _pick(g, 3, 4, 8), rows, width)), _pick(g, 4, 8, 12, 16))
    outputs = []
    for _ in range(g.random.integers(3, 7)):
        large = math.prod(g.shape(x)) > 6000
        x = (_strided_slice if large else _pick(g, *_CNN_BLOCKS, *_OTHER_BLOCKS))(g, x)
        if g.random.random() < 0.1:
            outputs.append(x)
    return g.model(*dict.fromkeys([x, *outputs]))


def _pick(g, *choices):
    return choices[g.random.integers(len(choices))]


def _channels(g):
    return _pick(g, 4, 6, 8, 12, 16, 16, 24, 32)


def _activation(g, x):
    kind = _pick(g, "Relu", "Relu", "Clip", None)
    return x if kind is None else g.op("Relu", x) if kind == "Relu" else g.op("Clip", x, 0.0, 6.0)


def _conv(g, x, channels, same=True, group=1):
    size = g.shape(x)[2:]
    kernel = [_pick(g, 1, 3, 3, 5) if same else _pick(g, 1, 2, 3, 4) for _ in size]
    dilations = [_pick(g, 1, 1, 1, 2) for _ in size]
    reach = [(k - 1) * d for k, d in zip(kernel, dilations, strict=True)]
    if same:
        strides, pads = [1, 1], [r // 2 for r in reach] * 2
    else:
        strides = [_pick(g, 1, 2, 2, 3) if n > 5 else 1 for n in size]
        pads = [max(int(g.random.integers(r + 1)), r + 1 - n) for r, n in zip(reach * 2, size * 2, strict=True)]
    y = g.conv(x, channels, kernel, group, strides=strides, pads=pads, dilations=dilations)
    return _activation(g, g.batch_norm(y) if g.random.random() < 0.3 else y)


def _strided(g, x):
    return _conv(g, x, _channels(g), same=False)


def _grouped(g, x):
    channels = g.shape(x)[1]
    group = _pick(g, channels, channels, math.gcd(channels, _pick(g, 2, 4)))
    return _conv(g, x, channels * _pick(g, 1, 1, 2) if channels <= 16 else channels, g.random.random() < 0.5, group)


def _residual(g, x):
    return _activation(g, g.op("Add", _conv(g, _conv(g, x, _channels(g)), g.shape(x)[1]), x))


def _branches(g, x):
    pooled = g.op(_pick(g, "MaxPool", "AveragePool"), x, kernel_shape=[3, 3], pads=[1] * 4)
    branches = [_conv(g, x, _channels(g)), _conv(g, _conv(g, x, 8), _channels(g)), _pick(g, x, pooled)]
    return g.op("Concat", *branches[: _pick(g, 2, 3)], axis=1)


def _pool(g, x):
    kernel = [min(_pick(g, 2, 3), n) for n in g.shape(x)[2:]]
    pads = [int(g.random.integers(k)) for k in kernel * 2]
    settings = {"kernel_shape": kernel, "strides": [_pick(g, 1, 2), _pick(g, 1, 2)], "pads": pads}
    if g.random.random() < 0.5:
        return g.op("MaxPool", x, **settings)
    return g.op("AveragePool", x, count_include_pad=_pick(g, 0, 1), **settings)


def _head(g, x):
    small = math.prod(g.shape(x)) < 2000 and g.random.random() < 0.5
    flat = g.op("Flatten", x if small else g.op("GlobalAveragePool", x))
    inputs = g.shape(flat)[1]
    return g.op("Gemm", flat, g.weights(10, inputs, scale=inputs**-0.5), g.weights(10, scale=0.2), transB=1)


def _function(g, x):
    kind = _pick(g, "SiLU", "PRelu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "Gelu", "LeakyRelu", "Elu")
    if kind == "SiLU":
        return g.op("Mul", x, g.op("Sigmoid", x))
    return g.op("PRelu", x, g.weights(g.shape(x)[1], 1, 1, scale=0.3)) if kind == "PRelu" else g.op(kind, x)


def _broadcast(g, x):
    shape = g.shape(x)
    axes = [axis for axis in range(1, 4) if g.random.random() < 0.5] or [1]
    if g.random.random() < 0.5:
        other = g.op(_pick(g, "ReduceMean", "ReduceMax"), x, axes)
    else:
        other = g.weights(*(1 if axis in axes else size for axis, size in enumerate(shape)))
    return g.op(_pick(g, "Add", "Sub", "Mul", "Max"), *_pick(g, (x, other), (other, x)))


def _squeeze_excite(g, x):
    gate = g.conv(g.op("Relu", g.conv(g.op("GlobalAveragePool", x), 4)), g.shape(x)[1])
    return g.op("Mul", x, g.op("Sigmoid", gate))


def _transposed_conv(g, x):
    channels, kernel = g.shape(x)[1], [_pick(g, 2, 3, 4), _pick(g, 2, 3, 4)]
    weights = g.weights(channels, _pick(g, 4, 8), *kernel, scale=(2 * channels) ** -0.5)
    return g.batch_norm(
        g.op("ConvTranspose", x, weights, strides=[2, _pick(g, 1, 2)], pads=[(k - 1) // 2 for k in kernel] * 2)
    )


def _resize(g, x):
    return g.op("Resize", x, "", [1.0, 1.0, _pick(g, 2.0, 1.5), _pick(g, 2.0, 1.0)], mode=_pick(g, "nearest", "linear"))


def _pad(g, x):
    return g.op("Pad", x, [0, 0, 1, 0, 0, 0, 2, 1], mode=_pick(g, "constant", "edge"))


def _strided_slice(g, x):
    shape = g.shape(x)
    axis = int(np.argmax(shape))
    return g.op("Slice", x, [min(1, shape[axis] - 1)], [shape[axis]], [axis], [_pick(g, 1, 2, 2)])


def _split(g, x):
    if g.shape(x)[1] < 2:
        return x
    first, second = g.op("Split", x, axis=1, num_outputs=2, outputs=2)
    return g.op("Concat", _conv(g, second, 8), first, axis=1)


def _shuffle(g, x):
    shape = g.shape(x)
    grouped = g.op("Reshape", x, [1, math.gcd(shape[1], 2), -1, *shape[2:]])
    return g.op("Reshape", g.op("Transpose", grouped, perm=[0, 2, 1, 3, 4]), list(shape))


def _rearrange(g, x):
    _, channels, rows, width = g.shape(x)
    options = [lambda: g.op("Transpose", x, perm=[0, *(g.random.permutation(3) + 1).tolist()])]
    options.append(lambda: g.op("Reshape", x, [1, channels, width, rows]))
    if channels % 4 == 0:
        options.append(lambda: g.op("DepthToSpace", x, blocksize=2, mode=_pick(g, "DCR", "CRD")))
    if rows % 2 == width % 2 == 0:
        options.append(lambda: g.op("SpaceToDepth", x, blocksize=2))
    return _pick(g, *options)()


def _softmax(g, x):
    return g.op("Softmax", x, axis=int(np.argmax(g.shape(x))))


def _attention(g, x):
    _, channels, rows, width = g.shape(x)
    if rows * width > 100 or channels < 4:
        return _strided(g, x)
    tokens = g.op("Transpose", g.op("Reshape", x, [1, channels, -1]), perm=[0, 2, 1])
    normal = g.op("LayerNormalization", tokens, 1 + g.weights(channels, scale=0.2), g.weights(channels, scale=0.2))
    heads, depth = _pick(g, 1, 2, 3), _pick(g, 4, 6, 8)
    query, key, value = (
        g.op("Transpose", g.op("Reshape", g.dense(normal, heads * depth), [1, -1, heads, depth]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    shares = g.op("Softmax", g.op("Div", g.op("MatMul", query, key), depth**0.5), axis=-1)
    mixed = g.op("Reshape", g.op("Transpose", g.op("MatMul", shares, value), perm=[0, 2, 1, 3]), [1, -1, heads * depth])
    result = g.op("Add", tokens, g.dense(mixed, channels))
    return g.op("Reshape", g.op("Transpose", result, perm=[0, 2, 1]), [1, channels, rows, width])


_CNN_BLOCKS = (_strided, _grouped, _residual, _branches, _pool)
_OTHER_BLOCKS = (
    _function, _function, _broadcast, _broadcast, _squeeze_excite, _transposed_conv, _resize, _pad, _strided_slice,
    _split, _shuffle, _rearrange, _rearrange, _softmax, _attention,
)  # fmt: skip
