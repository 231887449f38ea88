"""Pointwise layers that become later stages of the layer before them."""

from dataclasses import replace
from typing import Final, assert_never

from mapper.ir.graph import Layer, Stage
from mapper.ir.moves import slice_start
from mapper.ir.passes.fuse_editor import Editor, nodes_of
from snapshot_format import operators as ops
from snapshot_format.layer import PREVIOUS

MAX_STAGES: Final = 5


def _only_rounds(stage: Stage) -> bool:
    return stage.operator == ops.Lookup() and not stage.is_clamped


def quantize_input(editor: Editor, layer: Layer) -> None:
    """The host does the first QuantizeLinear of an already quantized model."""
    source = layer.inputs[0]
    if not _only_rounds(layer.stages[0]) or source not in editor.inputs or layer.output in editor.outputs:
        return
    if editor.uses[source] == 1 and editor.tensors[source].given_type is None:
        editor.inputs[editor.inputs.index(source)] = layer.output
        del editor.layers[layer.output]


def attach_to_producer(editor: Editor, layer: Layer) -> None:
    """Of two possible producers the deeper takes it, so that a shortcut can still run beside the main branch."""
    stage = layer.stages[0]
    if not isinstance(stage.operator, ops.Elementwise | ops.Lookup):
        return
    for name in sorted(layer.inputs, key=lambda each: (editor.depths.get(each, 0), editor.place(each)), reverse=True):
        producer = editor.single_use_producer(name)
        if producer is None or editor.tensors[name].shape != editor.tensors[layer.output].shape:
            continue
        others = tuple(each for each in layer.inputs if each != name)
        operands = tuple(PREVIOUS if each == name else len(producer.inputs) for each in layer.inputs)
        if (stages := _with_stage(editor, producer, replace(stage, operands=operands))) is not None:
            editor.put(Layer(producer.name, producer.inputs + others, stages, nodes_of(producer, layer)))
            return


def _with_stage(editor: Editor, producer: Layer, stage: Stage) -> tuple[Stage, ...] | None:
    *earlier, last = producer.stages
    if _may_become_view(editor, producer) and not (_only_rounds(stage) and isinstance(last.operator, ops.Concat)):
        return None
    if stage.operator == ops.Lookup() and last.given_type is None and not isinstance(last.operator, ops.Move):
        if _only_rounds(stage):
            return (*earlier, replace(last, name=stage.name, given_type=stage.given_type))
        if not last.is_clamped:
            clamped = replace(
                last, name=stage.name, minimum=stage.minimum, maximum=stage.maximum, given_type=stage.given_type
            )
            return (*earlier, clamped)
    if len(producer.stages) == MAX_STAGES or isinstance(last.operator, ops.Concat):
        return None
    return (*producer.stages, stage)


def _may_become_view(editor: Editor, layer: Layer) -> bool:
    """Addressing can stand in for these once types are known, unless a stage is put behind them."""
    match operator := layer.stages[0].operator:
        case ops.Move():
            return slice_start(operator, editor.tensors[layer.inputs[0]].shape) is not None
        case ops.Concat():
            return True
        case ops.Conv() | ops.MatMul() | ops.Pool() | ops.Resize() | ops.Elementwise() | ops.Lookup():
            return False
        case ops.Reduce() | ops.Softmax() | ops.Normalize() | ops.Recurrent():
            return False
        case _:
            assert_never(operator)
