"""The batch, the partition and the output formats, which follow from the options, the model and the target."""

from mapper.errors import MapperError
from mapper.frontend import Model
from mapper.frontend.partition import EndToEnd, Prices
from mapper.ir.network import NpuSubgraph
from mapper.options import Options
from mapper.placement import read_plans
from snapshot_format.layout import NativeFormat, native_format
from snapshot_format.limits import MAX_BATCH
from snapshot_format.target import Target


def batch_size(model: Model, options: Options, target: Target) -> int:
    """In samples."""
    together = model.samples_per_execution
    batch = target.native_batch * together if options.batch == "native" else options.batch or model.model_batch
    if batch % together:
        raise MapperError(
            f"the batch is {batch}, but the model is fixed at {together} samples that an operator mixes. "
            f"Give a multiple of {together}."
        )
    if batch > MAX_BATCH:
        raise MapperError(f"the batch is {batch}, past the limit of {MAX_BATCH}. Give a smaller --batch.")
    return batch


def partition_choice(model: Model, options: Options, target: Target) -> EndToEnd | None:
    """None keeps on the NPU all that it can run. A given Plan decides in place of the times."""
    if options.partition == "npu":
        return None
    executions = batch_size(model, options, target) // model.samples_per_execution
    plans = read_plans(options.plan) if options.plan else None
    planned = None if plans is None else frozenset(each.layer for plan in plans for each in plan.layers)
    return EndToEnd(Prices(target, executions, options.exchange), planned)


def output_formats(subgraph: NpuSubgraph, options: Options) -> tuple[NativeFormat, ...]:
    tensors = (subgraph.graph.tensors[port.tensor] for port in subgraph.outputs)
    return tuple(native_format(each.shape, options.direct_nhwc or each.is_state) for each in tensors)
