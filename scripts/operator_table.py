"""Writes docs/reference/operators.md from the lowering rules and their limits.

python scripts/operator_table.py
"""

from pathlib import Path

from mapper.frontend.lowering.rule import RULES
from mapper.frontend.lowering.support import COMMON_LIMITS, FEW_STEP_LAYERS, FIXED_CONDITION, FIXED_TURNS
from mapper.frontend.onnx.rewrites.fused_operators import FUSED_KINDS
from mapper.frontend.onnx.rewrites.qlinear import QUANTIZED_KINDS
from mapper.frontend.onnx.running_sums import DURATIONS, DYNAMIC_SCALES, PHASES
from mapper.frontend.partition.accumulators import ACCUMULATOR
from mapper.frontend.partition.exactness import ANGLES, COORDINATES, INFINITY, INTEGER_ARITHMETIC, NAN_TEST
from mapper.frontend.partition.grouping import OPAQUE
from mapper.frontend.partition.standardising import STANDARDISING

PAGE = Path(__file__).resolve().parent.parent / "docs/reference/operators.md"


def page() -> str:
    kinds_by_text: dict[str, list[str]] = {}
    for rule in sorted({rule.kinds: rule for rule in RULES.values()}.values(), key=lambda rule: rule.kinds):
        limits = "; ".join(limit.requirement for limit in rule.limits)
        kinds_by_text.setdefault(f"{rule.becomes} | {limits}", []).extend(rule.kinds)
    rows = (f"| {', '.join(kinds)} | {text} |" for text, kinds in kinds_by_text.items())
    common = (
        *(limit.requirement for limit in COMMON_LIMITS),
        FIXED_CONDITION,
        FIXED_TURNS,
        FEW_STEP_LAYERS,
        INTEGER_ARITHMETIC,
        STANDARDISING,
        ANGLES,
        PHASES,
        DURATIONS,
        DYNAMIC_SCALES,
        ACCUMULATOR,
        COORDINATES,
        NAN_TEST,
        INFINITY,
        OPAQUE,
    )
    lines = [
        "# Operators",
        "",
        "A node runs on the NPU if it has a rule here and keeps to its limits. Any other runs on the CPU, and",
        "`mapper check MODEL` gives the limit that it breaks and the offending value. See also [Models](models.md).",
        "",
        "`python scripts/operator_table.py` writes this page from the rules.",
        "",
        "## Rules",
        "",
        "| Operators | Become | Limits |",
        "|---|---|---|",
        *rows,
        "",
        "## Limits for every operator",
        "",
        *(f"- {text[0].upper()}{text[1:]}." for text in common),
        "",
        "## Operators that are rewritten first",
        "",
        "| Operators | Become |",
        "|---|---|",
        f"| {', '.join(QUANTIZED_KINDS)} | The float operator between DequantizeLinear and QuantizeLinear |",
        "| MatMulInteger and ConvInteger behind DynamicQuantizeLinear | MatMul and Conv, which are quantized anew |",
        "| com.microsoft.DynamicQuantizeMatMul and MatMulIntegerToFloat | MatMul, likewise |",
        "| QuantizeLinear to 16-bit integers or 8-bit floats, and back | Clip to that range |",
        "| com.microsoft.DynamicQuantizeLSTM | LSTM, which is quantized anew |",
        "| com.microsoft.nchwc operators, NhwcMaxPool and `channels_last` | The NCHW operators, without padding |",
        "| Quark's ExtendedQuantizeLinear, ExtendedDequantizeLinear and ExtendedInstanceNormalization, also under "
        "their older Vitis names | Casts, or ONNX's own operators |",
        "| Cast to bfloat16 and back | Nothing |",
        "| Cast of an int8 or uint8 input to float | DequantizeLinear with a scale of 1 |",
        f"| {', '.join(FUSED_KINDS)} | Their parts, if they return no scores or statistics |",
        "| Where that masks a tensor, or picks from two | Mul and Add, if the mask follows from the inputs alone |",
        "| Trilu | Such a Where |",
        "| Where that compares a tensor with a number, between functions of that tensor | A lookup |",
        "| Where(IsNaN) behind a Softmax, as PyTorch writes attention | A factor from the mask, or nothing |",
        "| GatherND and GatherElements with constant indices | Gather |",
        "| ScatterND that assigns to a fixed slice | Gather and Concat |",
        "| ScatterND, ScatterElements and TensorScatter into a cache, at indices from the inputs | Mul and Add |",
        "| If with a condition that folds | The branch that is taken |",
        "| Loop and Scan with a fixed count | A copy of the body for each turn |",
        "| ConcatFromSequence of a list that was appended to | Concat |",
        "| SequenceAt of SplitToSequence or SequenceConstruct | Slice, Gather or nothing |",
        "| Concat and Split with empty parts | The same without them |",
        "| Pow of a positive constant base | Mul and Exp |",
        "| CastLike | Cast |",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
