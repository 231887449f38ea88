"""A user's text as part of a file's name."""

import hashlib
import re
from typing import Final

_LONGEST_PART: Final = 64


def plain_file_name(text: str) -> str:
    """Short, and safe on any disk and in a shell. A text that had to change gets a checksum, so it stays distinct."""
    plain = re.sub(r"[^A-Za-z0-9_.-]|^[.-]", "_", text)[:_LONGEST_PART]
    return plain if plain == text else f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
