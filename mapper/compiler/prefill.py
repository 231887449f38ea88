"""A decoder's second program, which takes a prompt many tokens at a time. It reads the first one's weights."""

from dataclasses import replace
from typing import Final

import msgspec

from mapper.codegen.shared_weights import stored_weights
from mapper.errors import MapperError
from mapper.ir.network import Network, NpuSubgraph
from mapper.options import Options
from mapper.progress import Progress
from mapper.report.compiled import Compiled, MappedSubgraph
from snapshot_format.validate.state import prefill_fault

_MOST_GROWTH: Final = 1.25


def prefill_options(options: Options) -> Options:
    """Calibration data and a saved Plan are for a step of one token."""
    precision = (
        "bf16" if options.calibration is not None or options.precision in ("auto", "mixed") else options.precision
    )
    return replace(options, calibration=None, precision=precision, plan=None, bf16_layers=())


def reading_weights_of(decode: Compiled, network: Network) -> Network:
    if len(network.npu_subgraphs) != len(decode.mapped):
        raise MapperError(
            "the model divides into other subgraphs for a prompt than for one token. Leave out --prefill."
        )
    mapped, steps = iter(decode.mapped), []
    for step in network.steps:
        if isinstance(step, NpuSubgraph):
            first = next(mapped)
            stored = stored_weights(first.graph, first.weights_layout, step.graph)
            step = replace(step, graph=replace(step.graph, stored_weights=stored))
        steps.append(step)
    return replace(network, steps=tuple(steps))


def with_prefill(decode: Compiled, prefill: Compiled, progress: Progress) -> Compiled:
    states = (each.quantized.network.states for each in (decode, prefill))
    if fault := prefill_fault(*zip(states, (decode.steps, prefill.steps), strict=True)):
        raise MapperError(f"{fault}. Give a --prefill well under the --context, or leave it out.")
    own, both = (sum(sum(each.weights_layout.sizes_bytes) for each in one.mapped) for one in (decode, prefill))
    if both > _MOST_GROWTH * own:
        progress.warn(
            f"the prefill makes the weights {both / own:.1f} times as large. It shares only those of layers that are "
            "quantized alike, as they are with --precision bf16."
        )
    mapped = tuple(_with_room_for(*pair) for pair in zip(decode.mapped, prefill.mapped, strict=True))
    return replace(decode, mapped=mapped, prefill=prefill)


def _with_room_for(decode: MappedSubgraph, prefill: MappedSubgraph) -> MappedSubgraph:
    """In each memory the constants that only the prefill needs lie behind the others."""
    sizes = prefill.weights_layout.sizes_bytes
    regions = tuple(
        msgspec.structs.replace(each, size_bytes=sizes[each.memory]) if each.kind == "weights" else each
        for each in decode.program.regions
    )
    program = msgspec.structs.replace(decode.program, regions=regions)
    return replace(decode, program=program, weights_layout=replace(decode.weights_layout, sizes_bytes=sizes))
