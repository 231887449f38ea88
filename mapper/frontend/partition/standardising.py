"""A model's own standardisation of an input, where its constants show that it cancels most of BF16's 8 bits."""

from typing import Final, NamedTuple

import numpy as np

from mapper.frontend.lowering.rule import RULES
from mapper.frontend.model import Array, Model, Node

_MAX_DEVIATIONS: Final = 16
STANDARDISING: Final = f"an input must not be standardised by a mean of more than {_MAX_DEVIATIONS} deviations"
_COLOURS: Final = 4
_WHITE: Final = 255


class _ScaledInput(NamedTuple):
    """An input times `scale`, plus `offset`."""

    scale: Array
    offset: Array


_UNCHANGED: Final = _ScaledInput(np.ones(()), np.zeros(()))


def standardising_nodes(model: Model) -> dict[str, str]:
    """Those nodes and what leads to them, each with the reason."""
    forms = {each.name: _UNCHANGED for each in model.inputs if each.is_float}
    reasons: dict[str, str] = {}
    for node in model.nodes:
        if not node.has_fixed_inputs or not node.variables or any(each.name not in forms for each in node.variables):
            continue
        with np.errstate(all="ignore"):
            form = _after(node, forms[node.variables[0].name])
        if form is None or any(forms[each.name] is not _UNCHANGED for each in node.variables[1:]):
            continue
        forms.update((each.name, form) for each in node.outputs if each.is_float)
        if (deviations := _deviations(node, form)) > _MAX_DEVIATIONS:
            reasons[node.output.name] = f"{STANDARDISING}: at {node.name!r} it has {deviations:.0f}"
    found = {}
    for node in reversed(model.nodes):
        if reason := node.output_entry(reasons):
            found[node.name] = reason
            reasons.update((each.name, reason) for each in node.variables)
    return found


def _after(node: Node, form: _ScaledInput) -> _ScaledInput | None:
    if node.kind in RULES and not RULES[node.kind].computes and node.op_type != "QuantizeLinear":
        return form if form is _UNCHANGED or node.kind in ("Cast", "Identity") else None
    constants = [np.asarray(each.data, np.float64) for each in node.inputs if each.data is not None and each.is_float]
    if len(constants) != len(node.inputs) - 1:
        return None
    first = not node.input(0).is_constant
    match node.kind, constants:
        case "Add", [number]:
            return _ScaledInput(form.scale, form.offset + number)
        case "Sub", [number]:
            return (
                _ScaledInput(form.scale, form.offset - number)
                if first
                else _ScaledInput(-form.scale, number - form.offset)
            )
        case "Mul", [number]:
            return _ScaledInput(form.scale * number, form.offset * number)
        case "Div", [number] if first:
            return _ScaledInput(form.scale / number, form.offset / number)
        case "BatchNormalization", [_, _, mean, variance] if first and mean.ndim == 1:
            shape = (-1,) + (1,) * (node.input(0).rank - 2)
            deviation = np.sqrt(variance + node.attribute("epsilon", 1e-5)).reshape(shape)
            return _ScaledInput(form.scale / deviation, (form.offset - mean.reshape(shape)) / deviation)
    return None


def _deviations(node: Node, form: _ScaledInput) -> float:
    """If the result has a deviation of 1, the offset is the input's mean in deviations."""
    largest = float(np.abs(form.offset[np.isfinite(form.offset)]).max(initial=0))
    if node.kind == "BatchNormalization":
        return largest
    # These make no deviation of 1: a shift alone, a mask as (1 - x) * -10000, and pixels that keep their range.
    only_shifts = (np.abs(form.scale) == 1).all()
    is_mask = (form.scale == -form.offset).all()
    is_image = node.variables[0].rank == 4 and form.offset.size <= _COLOURS and largest <= _WHITE
    return 0 if only_shifts or is_mask or is_image else largest
