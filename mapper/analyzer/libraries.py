"""The libraries of the `analyzer` extra."""

import importlib.util
from pathlib import Path

from mapper.errors import MapperError


def require_libraries() -> None:
    plotly_path()
    try:
        import pygraphviz  # noqa: F401
    except ImportError:
        raise _missing("pygraphviz") from None


def plotly_path() -> Path:
    """Where plotly's wheel keeps plotly.js. Its Python is never imported."""
    package = importlib.util.find_spec("plotly")
    if package and package.origin:
        script = Path(package.origin).parent / "package_data" / "plotly.min.js"
        if script.is_file():
            return script
    raise _missing("plotly")


def _missing(library: str) -> MapperError:
    return MapperError(
        f"the analyzer needs {library}, which is not installed. In mapper's folder, run: pip install '.[analyzer]'"
    )
