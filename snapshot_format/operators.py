"""The NPU's primitives. Each maps (rows, width, channels) tensors to one such tensor."""

from typing import Literal

from snapshot_format.expression import Step
from snapshot_format.numbers import Axis
from snapshot_format.record import Natural, Positive, Record, Signed


class Window(Record, frozen=True, cache_hash=True):
    """A sliding window; pairs are (rows, width). The output's shape says where it stops."""

    size: tuple[Positive, Positive] = (1, 1)
    stride: tuple[Positive, Positive] = (1, 1)
    dilation: tuple[Positive, Positive] = (1, 1)
    pad_before: tuple[Natural, Natural] = (0, 0)


class Primitive(Record, frozen=True, tag_field="kind"):
    """The base of the primitives."""


class WeightBlocks(Record, frozen=True):
    """Weights are stored as unsigned codes of `bits`, and each `size` in a row share a BF16 scale and a zero point.

    The core unpacks each to (code - zero point) * scale, rounded to BF16. With no stored zero points, all are at the
    middle of the codes' range.
    """

    bits: Literal[2, 4, 8]
    size: Positive
    zero_points: Literal["uint8", "bf16"] | None = None


class Conv(Primitive, frozen=True, tag="conv"):
    """Convolution with constant weights and a bias; also dense layers and per-channel scaling.

    Weights are (output channels, window rows, window width, input channels of a group).
    Positions outside the input are real zeros. An input of plain uint8 pixels may have a `border` instead:
    the pixel that lies there, a byte for each channel. With `blocks` it needs float arithmetic.
    """

    window: Window = Window()
    groups: Positive = 1
    blocks: WeightBlocks | None = None
    border: tuple[Natural, ...] = ()


class MatMul(Primitive, frozen=True, tag="matmul"):
    """For each head, `factor` times an (M, K) matrix times a (K, N) one.

    The operands are (M, heads, K) and (K, heads, N), or (N, heads, K) with `transpose_second`.
    The result is (M, heads, N). An operand of width 1 serves every head. `packed` marks which of
    the two operands and the result is instead (rows, 1, heads * channels), head after head.
    The second operand has one matrix for each `group` heads in a row.
    """

    heads: Positive = 1
    transpose_second: bool = False
    packed: tuple[bool, bool, bool] = (False, False, False)
    factor: float = 1.0
    group: Positive = 1

    def matrices(self, position: int) -> int:
        """Of an operand or, at position 2, of the result."""
        return self.heads // self.group if position == 1 else self.heads


class Pool(Primitive, frozen=True, tag="pool"):
    """Maximum or average over a window; positions outside the input are left out.

    An average's divisor also counts the positions within `counted_pads` (top, left, bottom,
    right) of the input.
    """

    function: Literal["max", "average"]
    window: Window
    counted_pads: tuple[Natural, Natural, Natural, Natural] = (0, 0, 0, 0)


class Elementwise(Primitive, frozen=True, tag="elementwise"):
    """Two operands; any axis of length 1 is broadcast. `div` needs float arithmetic."""

    function: Literal["add", "sub", "mul", "div", "max", "min", "prelu"]


class Lookup(Primitive, frozen=True, tag="lookup"):
    """A function of one variable: a table in integer arithmetic, else `steps` evaluated.

    With no steps it only clamps and converts, and has no table.
    """

    steps: tuple[Step, ...] = ()


class Reduce(Primitive, frozen=True, tag="reduce"):
    """Reduces each of `axes` to length 1."""

    function: Literal["mean", "sum", "max", "min"]
    axes: tuple[Axis, ...]


class Softmax(Primitive, frozen=True, tag="softmax"):
    """Softmax over `axes` together. Needs float arithmetic."""

    axes: tuple[Axis, ...]


class Normalize(Primitive, frozen=True, tag="normalize"):
    """(x - mean) / sqrt(max(variance + epsilon, floor)) over `axes`. Needs float arithmetic.

    Without `subtract_mean` the mean is taken as zero.
    """

    axes: tuple[Axis, ...]
    epsilon: float
    subtract_mean: bool = True
    floor: float = 0.0


class Recurrent(Primitive, frozen=True, tag="recurrent"):
    """ONNX's LSTM, GRU or RNN, with a step for each row and a sequence for each position along the width.

    The operands are what the input and the bias add to the gates, (steps, width, gates * units) in ONNX's order of
    gates; the state's weights, (units + 1, 1, gates * units); and the first state, (states, width, units). The last row
    of the weights holds an LSTM's peepholes, or the bias that `resets_product` resets too. With a fourth operand,
    (steps, width, 1), a step at which that is under a half leaves the state as it is.

    The result is the hidden state after each step and then an LSTM's cell, so its last rows are the last state.
    Needs float arithmetic: the products are in BF16, and the state is not rounded between steps.
    """

    cell: Literal["lstm", "gru", "rnn"]
    activations: tuple[tuple[Step, ...], ...]
    """ONNX's f, g and h, as far as the cell has them."""
    couples_gates: bool = False
    """An LSTM forgets as much as it lets in."""
    resets_product: bool = False
    """A GRU resets the product of its state, not the state before it."""

    @property
    def gates(self) -> int:
        return {"lstm": 4, "gru": 3, "rnn": 1}[self.cell]

    @property
    def states(self) -> int:
        return 2 if self.cell == "lstm" else 1


class Resize(Primitive, frozen=True, tag="resize"):
    """Output (r, w) is the input at (rows[r], width[w]), interpolated linearly.

    Positions lie inside the input. Whole ones make it a nearest resize, or a reflecting pad.
    """

    rows: tuple[float, ...]
    width: tuple[float, ...]


Digits = tuple[tuple[Positive, Signed], ...]
"""An index in mixed radix, most significant digit first: each digit's (extent, step)."""


class Move(Primitive, frozen=True, tag="move"):
    """Any slice, reshape, transpose or broadcast, as a strided view of the flat, unpadded input.

    Each output axis is cut into digits whose extents multiply to its length. An element comes
    from flat position `first` plus the sum of every digit times its step.
    """

    first: Natural
    digits: tuple[Digits, Digits, Digits]


class Concat(Primitive, frozen=True, tag="concat"):
    """Joins any number of operands along `axis`, converting each to the result's type."""

    axis: Axis


Operator = (
    Conv | MatMul | Pool | Elementwise | Lookup | Reduce | Softmax | Normalize | Recurrent | Resize | Move | Concat
)  # fmt: skip


def kind_of(operator: Operator) -> str:
    return str(operator.__struct_config__.tag)
