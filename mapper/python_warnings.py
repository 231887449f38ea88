"""Progress for callers in Python, where a warning is one of Python's."""

import warnings

from mapper.progress import Progress

_CALLER_OF_THE_LIBRARY = 3


class MapperWarning(UserWarning):
    """Something to know, though the work goes on."""


class WarningProgress(Progress):
    def warn(self, message: str) -> None:
        warnings.warn(message, MapperWarning, stacklevel=_CALLER_OF_THE_LIBRARY)
