"""Runs a user's Python file as a module, and leaves nothing of it behind."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Final

from mapper.io.user_files import read_text

_NAME: Final = "__mapper_strategy__"
"""Not the file's own, which may be that of another module, such as `random`."""


@contextlib.contextmanager
def user_module(path: Path) -> Iterator[ModuleType]:
    """It can import the files beside it, as a script can.

    They are all read anew each time. So an edit counts at once, no state passes from one case to the next, and two
    folders may each have their `helpers.py`.
    """
    code = compile(read_text(path), path, "exec", dont_inherit=True)
    folder, earlier, kept_no_bytecode = path.parent.resolve(), set(sys.modules), sys.dont_write_bytecode
    module = sys.modules[_NAME] = ModuleType(_NAME)
    module.__file__ = str(path.absolute())
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True  # Bytecode would hide an edit that is made within the second.
    importlib.invalidate_caches()
    try:
        exec(code, vars(module))
        yield module
    finally:
        added = set(sys.modules) - earlier
        local = {_NAME, *(name for name in added if "." not in name and _lies_in(folder, name))}
        for name in added:
            if name.partition(".")[0] in local:
                del sys.modules[name]
        sys.dont_write_bytecode = kept_no_bytecode
        with contextlib.suppress(ValueError):
            sys.path.remove(str(folder))


def _lies_in(folder: Path, name: str) -> bool:
    spec = getattr(sys.modules[name], "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin]) if spec else []
    return any(place in (str(folder / name), str(folder / f"{name}.py")) for place in places)
