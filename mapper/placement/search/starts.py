"""Where the search begins: the other strategies' outlines, and other ways to deal columns to samples."""

from collections.abc import Iterator

from mapper.cost.layer import kernel_cycles
from mapper.placement.context import Context
from mapper.placement.cuts import whole_output
from mapper.placement.plan import Units
from mapper.placement.sketch import Sketch
from mapper.placement.strategies import data_parallel, greedy, pipeline, tensor_parallel
from snapshot_format.numbers import ceil_div

_MAX_SAMPLES = 32
_CLOSE = 1.1
_MAX_ARRANGEMENTS = 3


def baselines(context: Context) -> Iterator[tuple[str, Sketch]]:
    for strategy in (data_parallel, tensor_parallel, greedy, pipeline):
        yield strategy.__name__.rpartition(".")[2], strategy.sketch(context)


def other_units(context: Context) -> list[Units]:
    """Arrangements beside the even deal whose cores could do the batch about as fast, or faster."""
    problem, even = context.problem, context.units()
    device, samples = problem.target.device, problem.samples
    starting = len(problem.specs) * device.fit.layer_overhead_cycles
    computing = sum(kernel_cycles(spec, whole_output(spec, 1), device) for spec in problem.specs.values())

    def rough_cycles(units: Units) -> float:
        return ceil_div(samples, units.count * units.samples) * (starting + computing * units.samples / units.columns)

    pinned = context.settings.dp_size or context.settings.tp_size
    counts = [even.count] if pinned else range(1, min(samples, problem.target.columns) + 1)
    arrangements = [
        Units(count, even.columns if pinned else problem.target.columns // count, each)
        for count in counts
        for each in range(1, min(samples // count, _MAX_SAMPLES) + 1)
        if samples % each == 0
    ]
    limit = _CLOSE * min(map(rough_cycles, [even, *arrangements]))
    close = sorted(
        (units for units in arrangements if units != even and rough_cycles(units) <= limit), key=rough_cycles
    )
    # Among equals, one large unit can share weights the most and many small ones compile the fastest.
    return list(dict.fromkeys((*close[:1], *close[-1:], *close[1:])))[:_MAX_ARRANGEMENTS]
