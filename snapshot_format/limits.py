"""The most that a snapshot may hold. The reader allocates in proportion to these, or refuses."""

from typing import Final

MAX_BATCH: Final = 4096
MAX_RANK: Final = 32
MAX_VALUE_ELEMENTS: Final = 1 << 31
MAX_MANIFEST_BYTES: Final = 64 << 20
MAX_PROGRAM_BYTES: Final = 512 << 20
MAX_DETAILS_BYTES: Final = 2 << 30
MAX_SNAPSHOT_BYTES: Final = 16 << 30
