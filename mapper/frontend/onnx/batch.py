"""A model fixed at a batch above 1 is cut to one sample, where no operator mixes the samples."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx

from mapper.errors import MapperError
from mapper.frontend.model import Model, Node, Operand
from mapper.frontend.onnx.batch_rules import BatchDim, MixesSamplesError, NodeCut, batch_dim_after
from mapper.frontend.onnx.folding import fold
from mapper.frontend.onnx.limits import MAX_MODEL_BATCH
from mapper.ir.names import UniqueNames


def cut_batch(model: Model) -> Model:
    batch = _batch_of(model)
    if batch == 1:
        return model
    if model.states:  # One execution holds a state for all the samples.
        return replace(model, model_batch=batch, samples_per_execution=batch)
    try:
        return replace(
            _one_sample(model, batch),
            folded=model.folded,
            unrolled=model.unrolled,
            dropped_scales=model.dropped_scales,
            model_batch=batch,
        )
    except (MixesSamplesError, MapperError):
        return replace(model, model_batch=batch, samples_per_execution=batch)


def _batch_of(model: Model) -> int:
    """The length of axis 0, if all inputs share it and it could count samples."""
    lengths = {operand.shape[0] if operand.rank else 1 for operand in model.inputs}
    if len(lengths) != 1 or all(operand.rank < 2 for operand in model.inputs):
        return 1
    batch = lengths.pop()
    return batch if 1 <= batch <= MAX_MODEL_BATCH and not any(_steps_over(node, batch) for node in model.nodes) else 1


def _steps_over(node: Node, length: int) -> bool:
    """A recurrent layer takes that many steps, and cannot hold as many samples. PyTorch puts time first by default."""
    if node.kind not in ("LSTM", "GRU", "RNN") or node.attribute("layout"):
        return False
    shape = node.input(0).known_shape or ()
    return len(shape) == 3 and shape[0] == length and shape[1] % length != 0


def _one_sample(model: Model, batch: int) -> Model:
    dims = {operand.name: BatchDim(0, 1) for operand in model.inputs}
    operands = {each.name: each for node in model.nodes for each in (*node.reads.values(), *node.outputs)}
    if any(operand.known_shape is None for operand in operands.values()):
        raise MixesSamplesError
    names = UniqueNames([*operands, *dims])
    constants = {name: operand for name, operand in operands.items() if operand.is_constant}
    protos = []
    for node in model.nodes:
        cut = NodeCut(node, batch, dims)
        dim = batch_dim_after(cut)
        dims.update((output.name, dim) for output in node.outputs)
        protos.append(onnx.NodeProto())
        protos[-1].CopyFrom(node.proto)
        for position, values in cut.new_constants.items():
            protos[-1].input[position] = name = names.fresh(f"{node.proto.input[position]}/sample")
            constants[name] = Operand.constant(name, np.asarray(values))
    for output in model.outputs:
        if output.name not in dims or dims[output.name] != BatchDim(0, math.prod(output.shape[:1]) // batch):
            raise MixesSamplesError
    inputs = [operand.with_shape((1, *operand.shape[1:])) for operand in model.inputs]
    outputs = [onnx.ValueInfoProto(name=output.name) for output in model.outputs]
    sample = fold(model.name, model.versions, inputs, constants.values(), protos, outputs, stored_bytes=0)
    _check_shapes(sample, operands, dims, batch)
    return sample


def _check_shapes(sample: Model, whole: Mapping[str, Operand], dims: Mapping[str, BatchDim], batch: int) -> None:
    for output in (output for node in sample.nodes for output in node.outputs if output.name in dims):
        if output.known_shape != dims[output.name].sample_shape(whole[output.name].shape, batch):
            raise MixesSamplesError
