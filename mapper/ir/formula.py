"""Functions of one variable, written with Python's operators and turned into a Lookup's steps."""

from dataclasses import dataclass
from typing import Final, Literal

from snapshot_format.expression import FunctionName, Step

BinaryFunction = Literal["add", "sub", "mul", "div", "max", "min", "prelu"]
NO_EPSILON: Final = 1e-30
"""For a normalisation that has none: only enough that zeros stay zeros."""


@dataclass(frozen=True, eq=False)
class Formula:
    function: FunctionName | None
    """None for the variable."""
    operands: tuple["Formula", ...] = ()
    constant: float = 0.0

    def __add__(self, other: "Term") -> "Formula":
        return apply("add", self, other)

    def __radd__(self, other: float) -> "Formula":
        return apply("add", other, self)

    def __sub__(self, other: "Term") -> "Formula":
        return apply("sub", self, other)

    def __mul__(self, other: "Term") -> "Formula":
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> "Formula":
        return apply("mul", other, self)

    def __truediv__(self, other: "Term") -> "Formula":
        return apply("div", self, other)

    def clamped(self, minimum: float | None, maximum: float | None) -> "Formula":
        low = self if minimum is None else apply("max", self, minimum)
        return low if maximum is None else apply("min", low, maximum)

    def then(self, steps: tuple[Step, ...]) -> "Formula":
        """`steps` with this as their variable."""
        values = [self]
        for step in steps:
            values.append(Formula(step.function, tuple(values[index] for index in step.operands), step.constant))
        return values[-1]

    def steps(self) -> tuple[Step, ...]:
        """Equal parts are computed once."""
        numbers: dict[Step, int] = {}
        seen: dict[Formula, int] = {}

        def number(part: Formula) -> int:
            if part.function is None:
                return 0
            if part not in seen:
                step = Step(part.function, tuple(number(each) for each in part.operands), part.constant)
                seen[part] = numbers.setdefault(step, len(numbers) + 1)
            return seen[part]

        number(self)
        return tuple(numbers)


Term = Formula | float
VARIABLE = Formula(None)


def apply(function: FunctionName, *terms: Term) -> Formula:
    operands = (term if isinstance(term, Formula) else Formula("constant", (), float(term)) for term in terms)
    return Formula(function, tuple(operands))


def binary(function: BinaryFunction, first: Term, second: Term) -> Formula:
    """What an Elementwise of that function computes."""
    if function == "prelu":
        return apply("if_negative", first, apply("mul", first, second), first)
    return apply(function, first, second)


def is_homogeneous(steps: tuple[Step, ...]) -> bool:
    """Whether the steps prove that f(a * x) = a * f(x) for every positive a, as those of a leaky ReLU do."""
    # Each value's degree d, where scaling x by a scales the value by a ** d. Zero has every degree.
    degrees: list[set[int]] = [{1}]
    for step in steps:
        operands = [degrees[index] for index in step.operands]
        match step.function:
            case "constant":
                found = {0, 1} if step.constant == 0 else {0}
            case "add" | "sub" | "max" | "min" | "neg" | "abs":
                found = set.intersection(*operands)
            case "if_negative":
                found = operands[1] & operands[2] if operands[0] else set()
            case "mul":
                found = {first + second for first in operands[0] for second in operands[1]} & {0, 1}
            case "div":
                found = operands[0] if operands[1] == {0} else set()
            case _:
                found = set()
        degrees.append(found)
    return 1 in degrees[-1]


def as_line(steps: tuple[Step, ...]) -> tuple[float, float] | None:
    """The slope and offset, if the steps only scale and shift."""
    lines = [(1.0, 0.0)]
    for step in steps:
        match step.function, [lines[index] for index in step.operands]:
            case "constant", _:
                lines.append((0.0, step.constant))
            case "neg", [(slope, offset)]:
                lines.append((-slope, -offset))
            case "add", [first, second]:
                lines.append((first[0] + second[0], first[1] + second[1]))
            case "sub", [first, second]:
                lines.append((first[0] - second[0], first[1] - second[1]))
            case ("mul", [(slope, offset), (0.0, factor)]) | ("mul", [(0.0, factor), (slope, offset)]):
                lines.append((slope * factor, offset * factor))
            case "div", [(slope, offset), (0.0, divisor)] if divisor:
                lines.append((slope / divisor, offset / divisor))
            case _:
                return None
    return lines[-1]
