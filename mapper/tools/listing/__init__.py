"""A snapshot's control programs in the hardware's own terms, as `mapper inspect --control` prints them."""

from collections.abc import Iterator

from msgspec.structs import replace

from mapper.errors import MapperError
from mapper.machine.checker import Verdict, judge
from mapper.tools.listing.actions import ActionLines
from mapper.tools.listing.lines import ConnectLine, DisconnectLine, Line
from mapper.tools.listing.switches import switch_lines
from snapshot_format.manifest import NpuStep
from snapshot_format.program import Program
from snapshot_format.snapshot import Snapshot
from snapshot_format.target import Target


def snapshot_lines(snapshot: Snapshot, *, steady_state: bool = False) -> Iterator[Line]:
    """Those of the first inference, which loads any resident weights, or else of the later ones.

    Raises MapperError before the first line unless every program has control and is legal.
    """
    manifest = snapshot.manifest
    if not manifest.has_control:
        raise MapperError(
            f"this snapshot is of format {manifest.format_version}, which holds no control program. "
            "It still runs; for the listing, compile the model again."
        )
    verdicts = [judge(program, manifest.target) for program in snapshot.programs]
    for step, verdict in zip(manifest.npu_steps, verdicts, strict=True):
        if verdict.faults:
            raise MapperError(
                f"{step.program} is not legal, so no driver should replay it: {verdict.faults[0]}. "
                "`mapper verify` lists the faults. Compile the model again."
            )
    subgraphs = (index for index, step in enumerate(manifest.steps) if isinstance(step, NpuStep))
    for subgraph, program, verdict in zip(subgraphs, snapshot.programs, verdicts, strict=True):
        if program.first_control and not steady_state:
            program, verdict = replace(program, control=program.first_control), Verdict((), stints=verdict.first_stints)
        yield from program_lines(program, verdict, manifest.target, subgraph)


def program_lines(program: Program, verdict: Verdict, target: Target, subgraph: int) -> Iterator[Line]:
    """Every round of a legal program, in the order in which the checker played it."""
    connected = program.control[0]
    yield from switch_lines(ConnectLine, connected, target.first_column, subgraph, 0)
    last_round = program.rounds - 1
    spans = [range(program.rounds)] if len(program.control) == 1 else [range(last_round), [last_round]]
    for control, stints, rounds in zip(program.control, verdict.stints, spans, strict=True):
        if control.switches != connected.switches:
            yield from switch_lines(DisconnectLine, connected, target.first_column, subgraph, last_round - 1)
            connected = control
            yield from switch_lines(ConnectLine, connected, target.first_column, subgraph, last_round)
        lines = ActionLines(program, control, target, subgraph)
        for round_index in rounds:
            for controller, done in stints:
                for action in control.controllers[controller].actions[done]:
                    yield from lines.of(action, controller, round_index)
    yield from switch_lines(DisconnectLine, connected, target.first_column, subgraph, last_round)
