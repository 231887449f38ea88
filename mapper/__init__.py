"""An open compiler from ONNX to AMD AI Engine NPUs. Snapshots run on its emulator, and times are simulated."""

import importlib
from typing import TYPE_CHECKING, Any

from mapper.errors import MapperError

if TYPE_CHECKING:
    from mapper.compiler.api import compile
    from mapper.runtime import Generator, Runner

__all__ = ["Generator", "MapperError", "Runner", "__version__", "compile"]
__version__ = "0.1.0"

_HOMES = {"compile": "mapper.compiler.api", "Runner": "mapper.runtime", "Generator": "mapper.runtime"}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    # Imported when first used, so that `import mapper` and `mapper --help` are quick.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
