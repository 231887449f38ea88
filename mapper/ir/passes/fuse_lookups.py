"""Any arithmetic on one variable becomes one Lookup, however it was spelled."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from mapper.ir.formula import VARIABLE, Formula, binary
from mapper.ir.graph import Layer
from mapper.ir.passes.fuse_editor import Editor, nodes_of
from snapshot_format import operators as ops

_MAX_STEPS: Final = 48
_MAX_CHAIN: Final = 6


def compose_lookups(editor: Editor, layer: Layer) -> None:
    if isinstance(layer.stages[0].operator, ops.Elementwise):
        _join_branches(editor, layer)
    while _extend_back(editor, editor.layers[layer.output]):
        pass


def _is_unrounded_lookup(layer: Layer) -> bool:
    return isinstance(layer.stages[0].operator, ops.Lookup) and layer.stages[0].given_type is None


def _through(chain: Sequence[Layer]) -> Formula:
    formula = VARIABLE
    for layer in chain:
        stage = layer.stages[0]
        assert isinstance(stage.operator, ops.Lookup)
        formula = formula.then(stage.operator.steps).clamped(stage.minimum, stage.maximum)
    return formula


def _join_branches(editor: Editor, layer: Layer) -> None:
    """Two operands that are both functions of one tensor."""
    stage = layer.stages[0]
    assert isinstance(stage.operator, ops.Elementwise)
    first, second = (_ancestors(editor, name) for name in layer.inputs)
    root = next((name for name in first if name in second), None)
    if root is None:
        return
    steps = binary(stage.operator.function, _through(first[root]), _through(second[root])).steps()
    if len(steps) <= _MAX_STEPS:
        lookup = replace(stage, operator=ops.Lookup(steps), operands=(0,))
        editor.put(Layer(layer.name, (root,), (lookup,), nodes_of(*first[root], *second[root], layer)))


def _ancestors(editor: Editor, tensor: str) -> dict[str, tuple[Layer, ...]]:
    """Nearest first, each with the Lookups that lead from it to `tensor`."""
    found: dict[str, tuple[Layer, ...]] = {tensor: ()}
    while len(found) <= _MAX_CHAIN and (producer := editor.layers.get(tensor)) and _is_unrounded_lookup(producer):
        found[producer.inputs[0]] = (producer, *found[tensor])
        tensor = producer.inputs[0]
    return found


def _extend_back(editor: Editor, layer: Layer) -> bool:
    stage, producer = layer.stages[0], editor.single_use_producer(layer.inputs[0])
    if not isinstance(stage.operator, ops.Lookup) or producer is None or not _is_unrounded_lookup(producer):
        return False
    before, own_steps = producer.stages[0], stage.operator.steps
    if not own_steps and not stage.is_clamped:
        stage = replace(before, name=stage.name, given_type=stage.given_type)
    elif len(steps := _through([producer]).then(own_steps).steps()) <= _MAX_STEPS:
        stage = replace(stage, operator=ops.Lookup(steps))
    else:
        return False
    editor.put(Layer(producer.name, producer.inputs, (stage,), nodes_of(producer, layer)))
    return True
