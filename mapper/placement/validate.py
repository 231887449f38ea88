"""Checks a Plan from a file or from another package's strategy before codegen relies on it."""

from collections import Counter
from collections.abc import Iterator

from mapper.errors import MapperError
from mapper.io.user_files import suggestion
from mapper.placement.cuts import finest_grid, whole_output
from mapper.placement.plan import WHOLE, Chain, Grid, LayerPlan, Plan, Units
from mapper.placement.problem import Problem
from mapper.placement.split_sums import partial_name, possible_parts
from snapshot_format.numbers import ROWS

MAX_KERNEL_CALLS = 2_000_000


def validate_plan(problem: Problem, plan: Plan) -> Problem:
    """Returns the problem with the Plan's sums split."""
    for fault in _sum_faults(problem, plan):
        raise MapperError(f"the Plan does not suit this compile: {fault}")
    problem = problem.with_split_sums(plan.split_sums)
    for fault in _faults(problem, plan):
        raise MapperError(f"the Plan does not suit this compile: {fault}")
    return problem


def _sum_faults(problem: Problem, plan: Plan) -> Iterator[str]:
    names = [each.layer for each in plan.split_sums]
    for each in plan.split_sums:
        if each.layer not in problem.layers:
            hint = suggestion(each.layer, problem.layers) or " Remove it."
            yield f"split_sums names {each.layer!r}, and the model has no such layer.{hint}"
        if names.count(each.layer) > 1 or partial_name(each.layer) in problem.layers:
            yield f"the sums of {each.layer!r} are split twice. Keep one."
        if each.parts not in (counts := possible_parts(problem.graph, problem.layers[each.layer])):
            cure = f"Take one of {counts[:12]}" if counts else "Only an INT8 Conv or reduction over rows can be split"
            yield f"the sums of {each.layer!r} cannot be split in {each.parts} parts. {cure}."


def _faults(problem: Problem, plan: Plan) -> Iterator[str]:
    units, target = plan.units, problem.target
    if units.count * units.columns > target.columns:
        yield (
            f"{units.count} units of {units.columns} columns exceed the {target.columns} of {target.ip}. "
            "Use the IP that it was made for, or fewer units."
        )
    if problem.samples % units.samples or units.count * units.samples > problem.samples:
        yield (
            f"{units.count} units of {units.samples} samples do not divide a batch of {problem.samples}. "
            "Use the --batch that it was made for, or change its units."
        )
    counts = Counter(layer.layer for layer in plan.layers)
    for name, count in counts.items():
        if name not in problem.layers:
            hint = suggestion(name, problem.layers) or " Use the model and precision that it was made for."
            yield f"the model has no layer {name!r}.{hint}"
        if count > 1:
            yield f"layer {name!r} stands {count} times. Keep one."
    yield from (f"layer {name!r} is missing. Add it to a chain." for name in problem.layers if name not in counts)
    done: set[str] = set()
    for chain in plan.chains:
        yield from _chain_faults(problem, units, chain)
        for layer in chain.layers:
            for producer in problem.feeders[layer.layer]:
                if producer not in done:
                    yield f"layer {layer.layer!r} comes before {producer!r}, whose output it reads. Swap them."
            yield from _layer_faults(problem, units, layer)
            done.add(layer.layer)
    if (calls := plan.kernel_calls) > MAX_KERNEL_CALLS:
        yield f"it makes {calls:,} kernel calls, and the limit is {MAX_KERNEL_CALLS:,}. Use fewer tiles or stripes."


def _chain_faults(problem: Problem, units: Units, chain: Chain) -> Iterator[str]:
    first, stripes = chain.layers[0].layer, chain.stripes
    if len(chain.layers) == 1 and stripes != WHOLE:
        yield f'layer {first!r} is alone in its chain, which has stripes. Give it "tiles" instead.'
    for layer in chain.layers if len(chain.layers) > 1 else ():
        if layer.tiles != WHOLE:
            yield f'layer {layer.layer!r} has tiles, in a chain of several. Give the chain "stripes" instead.'
    most_rows = max(problem.specs[layer.layer].shape[ROWS] for layer in chain.layers)
    if stripes.width > 1 or stripes.channels > 1 or stripes.samples > units.samples or stripes.rows > most_rows:
        yield (
            f"the chain of {first!r} has stripes of {stripes}. "
            f"Cut it into at most {units.samples} samples and {most_rows} rows, and in no other way."
        )


def _layer_faults(problem: Problem, units: Units, layer: LayerPlan) -> Iterator[str]:
    if layer.columns.stop > units.columns:
        yield (
            f"layer {layer.layer!r} takes columns {layer.first_column} to {layer.columns[-1]} of a unit that has "
            f"{units.columns}. Lower its first_column or its split."
        )
    finest = finest_grid(whole_output(problem.specs[layer.layer], units.samples))
    for axis in Grid.__struct_fields__:
        for key, grid in (("split", layer.split), ("tiles", layer.tiles)):
            if getattr(grid, axis) > getattr(finest, axis):
                yield (
                    f"layer {layer.layer!r} has {key} of {getattr(grid, axis)} by {axis}. "
                    f"Its output allows at most {getattr(finest, axis)}."
                )
