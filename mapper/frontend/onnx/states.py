"""Outputs that are the next call's inputs. Where one only adds rows to its input, the model makes just those rows."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from mapper.errors import MapperError
from mapper.frontend.model import Node, Operand, RowWrite
from mapper.frontend.onnx.limits import shape_text
from mapper.frontend.onnx.scope import Scope
from mapper.io.user_files import suggestion
from snapshot_format.state import State

Pairs = Mapping[str, str]
"""Each state's input, with the output that is its next value, or "" if there is none."""


def matched_pairs(patterns: Pairs, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    """Each `*` in an output's pattern stands for what the same one in the input's has matched."""
    pairs: dict[str, str] = {}
    for source, target in patterns.items():
        expression = re.compile("(.*?)".join(map(re.escape, source.split("*"))), re.DOTALL)
        if source in inputs:
            found = {source: target}
        else:
            matches = filter(None, map(expression.fullmatch, inputs))
            found = {each.string: _filled(target, each.groups()) for each in matches}
        if not found:
            raise MapperError(
                f"--state names {source!r}, which is no input.{suggestion(source, inputs)} Name an input."
            )
        for name, output in found.items():
            if output and output not in outputs:
                raise MapperError(
                    f"--state feeds {name!r} from {output!r}, which is no output.{suggestion(output, outputs)} "
                    "Write INPUT=OUTPUT."
                )
            if pairs.setdefault(name, output) != output:
                raise MapperError(f"--state feeds {name!r} in two ways. Remove one.")
    return pairs


def _filled(pattern: str, parts: Sequence[str]) -> str:
    left = iter(parts)
    return re.sub(r"\*", lambda _: next(left, "*"), pattern)


def states_of(pairs: Pairs, scope: Scope) -> tuple[State, ...]:
    return tuple(
        _state(scope.operands[name], scope.operands[output], scope) if output else State(name)
        for name, output in pairs.items()
    )


def _state(given: Operand, made: Operand, scope: Scope) -> State:
    source = _before_identities(made.name, scope)
    turned = scope.producer(source, "Transpose")
    write = scope.row_writes.get(turned.input(0).name if turned else source)
    order = tuple(turned.permutation()) if turned else None
    if (
        write
        and write.order == order
        and _before_identities(write.target, scope) == given.name
        and _is_only_reader(write, given, scope)
    ):
        return State(given.name, "scattered", made.name, write.rows, write.axis, write.positions)
    if joined := _appending(given, source, scope):
        return State(given.name, "appended", made.name, joined.input(1).name, joined.axis(0))
    if (given.known_shape, given.dtype) != (made.known_shape, made.dtype):
        raise MapperError(
            f"output {made.name!r} ({made.dtype}, {shape_text(made.known_shape)}) cannot be the next value of "
            f"{given.name!r} ({given.dtype}, {shape_text(given.known_shape)}), and does not only add rows to it. "
            "Give --input-shape so that the two are alike, or leave it out of --state."
        )
    return State(given.name, "replaced", made.name, made.name)


def _is_only_reader(write: RowWrite, given: Operand, scope: Scope) -> bool:
    """Any other would see the old rows or the new ones, as timing has it, if they were written in place."""
    copies = {given.name}
    for name, node in scope.producers.items():
        if name not in write.blind and not copies.isdisjoint(node.reads):
            if node.kind not in ("Identity", "Concat", "Transpose") or len(node.inputs) > 1:
                return False
            copies.add(name)
    return copies.isdisjoint(scope.declared_shapes.keys() - {given.name})


def _before_identities(name: str, scope: Scope) -> str:
    while name not in scope.row_writes and (producer := scope.producer(name, "Identity", "Concat")):
        if len(producer.inputs) > 1:
            break
        name = producer.input(0).name
    return name


def _appending(given: Operand, made: str, scope: Scope) -> Node | None:
    """The Concat that puts new rows behind the input. A Slice may then drop as many of the oldest."""
    window = scope.producer(made, "Slice")
    joined = scope.producer(window.input(0).name if window else made, "Concat")
    if joined is None or len(joined.inputs) != 2 or not joined.has_fixed_inputs:
        return None
    if _before_identities(joined.input(0).name, scope) != given.name:
        return None
    if joined.input(1).is_constant or (window and not _keeps_the_newest(window, joined.axis(0), given)):
        return None
    return joined


def _keeps_the_newest(window: Node, axis: int, given: Operand) -> bool:
    """Maps are left to be replaced whole, since a convolution needs them in another layout than rows."""
    starts, steps = window.argument("starts", 1), window.argument("steps", 4) or [1]
    if (
        window.output.known_shape != given.shape
        or len(window.variables) > 1
        or not starts
        or np.any(np.array(steps) != 1)
    ):
        return False
    start = dict(zip(window.axes(3) or range(len(starts)), starts, strict=True)).get(axis)
    return given.rank <= 3 and start in (-given.shape[axis], window.input(0).shape[axis] - given.shape[axis])
