"""When each stretch of a lane is taken."""

from mapper.placement.cost.calendar import Calendar


class Lane:
    """A broadcast takes all of it, and any other packet the columns that it crosses."""

    def __init__(self, columns: int) -> None:
        self._columns = [Calendar() for _ in range(columns)]
        self._broadcasts, self._anywhere = Calendar(), Calendar()

    def calendars(self, columns: range | None) -> tuple[list[Calendar], list[Calendar]]:
        """Those that must be free for a packet over `columns`, or for a broadcast; and those that it books."""
        if columns is None:
            return [self._anywhere], [self._anywhere, self._broadcasts]
        crossed = self._columns[columns.start : columns.stop]
        return [*crossed, self._broadcasts], [*crossed, self._anywhere]


def common_gap(calendars: list[Calendar], earliest: float, cycles: float, latest: float) -> float:
    """The first time at which all are free for so long; or any time from `latest` on, if there is none before."""
    settled = -1.0
    while settled != earliest and earliest < latest:
        settled = earliest
        for calendar in calendars:
            earliest = calendar.first_gap(earliest, cycles)
    return earliest
