"""Whether the switches join each operation's senders to its receivers, and to nothing else."""

from collections.abc import Iterator

from mapper.machine.checker.control.queues import Queued, Queues
from mapper.machine.checker.control.routes import RouteError, Tracer
from mapper.machine.checker.faults import Fault, group_name, instruction_fault
from snapshot_format.control import INTERFACE_ROW, Control
from snapshot_format.program import Kernel, Program
from snapshot_format.target import Target


def stream_faults(program: Program, control: Control, target: Target, queues: Queues) -> Iterator[Fault]:
    """Also gives each sending task, and each task that takes a kernel's output, its route and its ends."""
    joiner = _Joiner(control, Tracer(control, target), queues)
    for index, operation in enumerate(control.operations):
        instruction = program.instructions[operation.instruction]
        senders, receivers = queues.sending_groups[index], queues.receiving_groups[index]
        joiner.group = None
        try:
            if isinstance(instruction, Kernel):
                joiner.call(senders, receivers, operation.unit * program.unit_columns + instruction.column)
            else:
                joiner.transfer(senders, receivers)
        except RouteError as error:
            culprit = f"operation {index}" if joiner.group is None else group_name(control, joiner.group)
            yield instruction_fault(program, error.kind, operation.instruction, f"has {culprit}, which {error}")


class _Joiner:
    def __init__(self, control: Control, tracer: Tracer, queues: Queues) -> None:
        self.group: int | None = None
        """The one in hand."""
        self._groups, self._tracer, self._tasks = control.groups, tracer, queues.of_groups

    def transfer(self, senders: list[int], receivers: list[int]) -> None:
        if len(senders) != 1 or not receivers:
            raise RouteError("mismatch", "does not have one sending group and at least one receiving group")
        sender, length_words = self._only_task(senders[0])
        labelled = {}
        for index in receivers:
            receiver, taken_words = self._only_task(index)
            if taken_words != length_words:
                raise RouteError("mismatch", f"takes {taken_words} words of a stream of {length_words}")
            if receiver.task.packet_id is not None:
                raise RouteError("packet", "has a packet id, and sends nothing")
            labelled[receiver.group.column, receiver.group.row, receiver.task.channel] = receiver
        self.group, group = senders[0], sender.group
        route = self._tracer.route_from((group.column, group.row, sender.task.channel), sender.task.packet_id)
        if len(route.ends) != len(receivers) or labelled.keys() != set(route.ends):
            what = (
                f"reaches the columns, rows and channels {sorted(route.ends)}, and its receivers are {sorted(labelled)}"
            )
            raise RouteError("route", what)
        sender.route, sender.ends = route, [labelled[end] for end in route.ends]

    def call(self, senders: list[int], receivers: list[int], column: int) -> None:
        if len(receivers) != 1:
            raise RouteError("mismatch", "does not have one receiving group")
        tracer, ports = self._tracer, set()
        for index in (*senders, *receivers):
            self.group, group = index, self._groups[index]
            if group.column != column or group.row == INTERFACE_ROW or group.discards:
                raise RouteError("mismatch", f"does not serve the call from a memory tile of column {column}")
            for queued in self._tasks[index]:
                task = queued.task
                if group.sends:
                    route = tracer.route_from((column, group.row, task.channel), task.packet_id)
                    port = route.ends[0]
                    if len(route.ends) > 1 or port[0] != column or port[1] != tracer.cores_row:
                        raise RouteError("route", f"does not send channel {task.channel} to one port of its cores")
                else:
                    route = tracer.route_from_cores((column, group.row, task.channel), task.packet_id)
                    port = route.sender
                    if task.repeats > 1:
                        raise RouteError("mismatch", "repeats a task that takes a kernel's output")
                if (group.sends, port) in ports:
                    raise RouteError("port", f"shares port {port[2]} of the cores with another task of its call")
                ports.add((group.sends, port))
                for descriptor in task.descriptors:
                    if descriptor.walk.iterations > 1:
                        raise RouteError("mismatch", "iterates a kernel's descriptor")
                queued.route = route

    def _only_task(self, index: int) -> tuple[Queued, int]:
        """With the words that it moves."""
        self.group, tasks = index, self._tasks[index]
        task = tasks[0].task
        walk = task.descriptors[0].walk
        if len(tasks) > 1 or len(task.descriptors) > 1 or task.repeats != walk.iterations:
            raise RouteError("mismatch", "is not one task of one descriptor, repeated once for each iteration")
        return tasks[0], walk.length_words * walk.iterations
