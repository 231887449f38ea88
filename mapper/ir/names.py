"""Names that collide with none in use."""

from collections.abc import Iterable


class UniqueNames:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counts: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        """`wanted`, with a number after it if it is in use."""
        name = wanted
        while name in self._taken:
            self._counts[wanted] = self._counts.get(wanted, 1) + 1
            name = f"{wanted}~{self._counts[wanted]}"
        self._taken.add(name)
        return name
