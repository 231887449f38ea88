"""The source that a strategy in a file depends on, found without running it."""

import ast
from collections.abc import Iterator
from pathlib import Path

from mapper.errors import MapperError
from mapper.io.user_files import read_text


def with_local_imports(file: Path) -> list[Path]:
    """The file, and the modules and whole packages beside it that it imports, directly or not."""
    files = [file]
    for each in files:
        for name in _imported_names(each):
            found = (file.parent / f"{name}.py", *sorted((file.parent / name).rglob("*.py")))
            files += [path for path in found if path not in files and path.is_file()]
    return files


def _imported_names(file: Path) -> Iterator[str]:
    """Relative imports stay inside a package, which counts whole."""
    try:
        tree = ast.parse(read_text(file))
    except (SyntaxError, MapperError):
        return  # The job reports it, if it gets that far.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
