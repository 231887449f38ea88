"""What the controllers do for a batch, for the summary."""

from collections import defaultdict
from collections.abc import Sequence

from mapper.machine.timeline import Timeline
from snapshot_format.control import Control, Describe
from snapshot_format.summary import ControlWork


def control_work(timelines: Sequence[Timeline]) -> ControlWork:
    rounds = [each for timeline in timelines for each in timeline.rounds]
    busy_cycles: dict[int, float] = defaultdict(float)
    for timeline in timelines:
        for controller, cycles in enumerate(
            zip(timeline.routing.set_cycles, timeline.routing.clear_cycles, strict=True)
        ):
            busy_cycles[controller] += sum(cycles)
            busy_cycles[controller] += sum(each.repeats * each.writing_cycles[controller] for each in timeline.rounds)
    return ControlWork(
        transfers=sum(each.repeats * each.kernel_costs.count(None) for each in rounds),
        descriptor_writes=sum(each.repeats * _descriptor_writes(each.control) for each in rounds),
        route_changes=0,
        busy_share=max(busy_cycles.values()) / sum(timeline.cycles for timeline in timelines) if timelines else None,
    )


def _descriptor_writes(control: Control) -> int:
    return sum(
        len(task.descriptors)
        for controller in control.controllers
        for action in controller.actions
        if isinstance(action, Describe)
        for task in control.groups[action.group].tasks
    )
