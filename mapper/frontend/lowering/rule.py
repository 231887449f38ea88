"""A rule lowers an operator. Each of its limits is at once a check, a message and a line of the docs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mapper.frontend.lowering.builder import Builder
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Node

Lower = Callable[[Builder, Node], Strided | Sequence[Strided]]


@dataclass(frozen=True)
class Limit:
    requirement: str
    violation: Callable[[Node], str | None]
    """The value that breaks it, or None if the node is within the limit."""


@dataclass(frozen=True)
class Rule:
    kinds: tuple[str, ...]
    becomes: str
    limits: tuple[Limit, ...]
    lower: Lower
    data_inputs: tuple[int, ...] | None
    """The positions of the inputs that carry data; the rest are arguments, and must be constant. None for all."""
    computes: bool
    """False if it only rearranges."""

    def carries_data(self, position: int) -> bool:
        return self.data_inputs is None or position in self.data_inputs


RULES: dict[str, Rule] = {}


def rule(
    *kinds: str,
    becomes: str,
    limits: Sequence[Limit] = (),
    data_inputs: tuple[int, ...] | None = (0,),
    computes: bool = True,
) -> Callable[[Lower], Lower]:
    def register(lower: Lower) -> Lower:
        RULES.update(dict.fromkeys(kinds, Rule(kinds, becomes, tuple(limits), lower, data_inputs, computes)))
        return lower

    return register


def limit(requirement: str) -> Callable[[Callable[[Node], str | None]], Limit]:
    return lambda violation: Limit(requirement, violation)


def one_of(attribute: str, *allowed: str | int) -> Limit:
    """The first allowed value is the attribute's default."""

    def violation(node: Node) -> str | None:
        value = node.attribute(attribute, allowed[0])
        return None if value in allowed else f"it is {value}"

    listed = " or ".join(filter(None, (", ".join(map(str, allowed[:-1])), str(allowed[-1]))))
    return Limit(f"{attribute} must be {listed}", violation)


@limit("only the first output may be asked for")
def single_output(node: Node) -> str | None:
    return f"it has {len(node.outputs)} outputs" if len(node.outputs) > 1 or not node.proto.output[0] else None
