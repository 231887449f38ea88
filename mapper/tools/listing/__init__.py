"""A snapshot's control programs in the hardware's own terms, as `mapper inspect --control` prints them."""

from collections.abc import Iterator

from mapper.errors import MapperError
from mapper.machine.checker import check
from mapper.tools.listing.actions import ActionLines
from mapper.tools.listing.lines import ConnectLine, DisconnectLine, Line
from mapper.tools.listing.order import replay_order
from mapper.tools.listing.switches import switch_lines
from snapshot_format.manifest import NpuStep
from snapshot_format.program import Program
from snapshot_format.snapshot import Snapshot
from snapshot_format.target import Target


def snapshot_lines(snapshot: Snapshot) -> Iterator[Line]:
    """Raises MapperError before the first line unless every program has control and is legal."""
    manifest = snapshot.manifest
    if not manifest.has_control:
        raise MapperError(
            f"this snapshot is of format {manifest.format_version}, which holds no control program. "
            "It still runs; for the listing, compile the model again."
        )
    for step, program in zip(manifest.npu_steps, snapshot.programs, strict=True):
        if faults := check(program, manifest.target):
            raise MapperError(
                f"{step.program} is not legal, so no driver should replay it: {faults[0]}. "
                "`mapper verify` lists the faults. Compile the model again."
            )
    subgraphs = (index for index, step in enumerate(manifest.steps) if isinstance(step, NpuStep))
    for subgraph, program in zip(subgraphs, snapshot.programs, strict=True):
        yield from program_lines(program, manifest.target, subgraph)


def program_lines(program: Program, target: Target, subgraph: int) -> Iterator[Line]:
    """Every round of a legal program."""
    connected = program.control[0]
    yield from switch_lines(ConnectLine, connected, target.first_column, subgraph, 0)
    last_round = program.rounds - 1
    spans = [range(program.rounds)] if len(program.control) == 1 else [range(last_round), [last_round]]
    for control, rounds in zip(program.control, spans, strict=True):
        if control.switches != connected.switches:
            yield from switch_lines(DisconnectLine, connected, target.first_column, subgraph, last_round - 1)
            connected = control
            yield from switch_lines(ConnectLine, connected, target.first_column, subgraph, last_round)
        lines, order = ActionLines(program, control, target, subgraph), replay_order(program, control)
        for round_index in rounds:
            actions = [iter(controller.actions) for controller in control.controllers]
            for controller in order:
                yield from lines.of(next(actions[controller]), controller, round_index)
    yield from switch_lines(DisconnectLine, connected, target.first_column, subgraph, last_round)
