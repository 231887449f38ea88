"""How library code tells its caller what it is doing, without printing."""

import warnings

_CALLER_OF_THE_LIBRARY = 3


class Progress:
    """Ignores everything; the command line overrides it."""

    def step(self, title: str, done: int = 0, total: int = 0) -> None:
        """Work on `title` has begun or advanced. A total of 0 is unknown."""

    def warn(self, message: str) -> None:
        """Something that the user should know, though the work goes on."""


class MapperWarning(UserWarning):
    """Something to know, though the work goes on."""


class WarningProgress(Progress):
    """For callers in Python, where a warning is one of Python's."""

    def warn(self, message: str) -> None:
        warnings.warn(message, MapperWarning, stacklevel=_CALLER_OF_THE_LIBRARY)
