"""The work of an ONNX operator on the host, from its kind and its operands' sizes."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from snapshot_format.manifest import OperatorWork

_VIEWS: Final = frozenset(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Shape", "Size"))
_SELECTIONS: Final = frozenset(("Slice", "Gather", "GatherND", "GatherElements", "GatherBlockQuantized"))
"""They read no more than they write."""
_SCATTERED: Final = frozenset((
    "Transpose", "DepthToSpace", "SpaceToDepth", "GatherElements", "ScatterElements", "Resize", "Upsample",
    "GridSample", "RoiAlign", "Col2Im", "MaxPool", "AveragePool", "MaxUnpool", "NonZero", "Compress",
))  # fmt: skip
_SCATTERED_PASSES: Final = 4
"""An operator that finds each value by its index, against one that streams. Inferred."""
_FUNCTIONS: Final = frozenset((
    "Exp", "Log", "Pow", "Erf", "Sigmoid", "Tanh", "Softplus", "Mish", "Gelu", "FastGelu", "BiasGelu", "QuickGelu",
    "Elu", "Selu", "Celu", "Swish", "Softmax", "LogSoftmax", "ReduceLogSumExp", "LRN", "Sin", "Cos", "Tan", "Asin",
    "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Mod", "RandomNormal", "RandomNormalLike",
    "RandomUniform", "RandomUniformLike", "Multinomial", "TopK", "Unique", "NonMaxSuppression", "DFT", "STFT",
))  # fmt: skip
"""Each value takes a series or a sort, and not one instruction."""
_CONTROL_FLOW: Final = frozenset(("If", "Loop", "Scan", "SequenceMap"))


class OperandSize(NamedTuple):
    values: int
    size_bytes: int


def operator_work(
    op_type: str, inputs: Sequence[OperandSize | None], outputs: Sequence[OperandSize | None], macs: int
) -> OperatorWork:
    """For one execution. Constants are inputs too. None stands for an operand whose size depends on the data."""
    if op_type in _VIEWS:
        return OperatorWork(nodes=1)
    read, written = (sum(each.size_bytes for each in side if each) for side in (inputs, outputs))
    moved_bytes = written + (min(read, written) if op_type in _SELECTIONS else read)
    largest = max((each.values for each in (*inputs, *outputs) if each), default=0)
    return OperatorWork(
        nodes=1,
        moved_bytes=moved_bytes * (_SCATTERED_PASSES if op_type in _SCATTERED else 1),
        function_values=largest if op_type in _FUNCTIONS else 0,
        macs=macs,
        unsized_nodes=int(op_type in _CONTROL_FLOW or None in (*inputs, *outputs)),
    )
