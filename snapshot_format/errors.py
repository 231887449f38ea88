"""The errors that the project raises on purpose."""


class MapperError(Exception):
    """Bad input or usage. The message names the cause and the cure."""


class SnapshotError(MapperError):
    """A snapshot that cannot be read or written."""


class DamagedSnapshotError(SnapshotError):
    """A snapshot with a file that is missing, changed or malformed."""
