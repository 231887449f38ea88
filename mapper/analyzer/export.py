"""The analyzer as one file that works offline."""

from collections.abc import Sequence
from pathlib import Path

from mapper.analyzer.document import page_document, shared_script
from mapper.analyzer.dumps import Dump, named_dumps
from mapper.analyzer.libraries import plotly_path, require_libraries
from mapper.analyzer.library import require_readable
from mapper.analyzer.resources import PLOTLY, Resources
from mapper.errors import MapperError
from mapper.io.output_guard import Guard, write_output
from mapper.io.output_kinds import PAGE


def export_page(details_paths: Sequence[Path], destination: Path) -> None:
    """Writes a page that shows these details.json files. One that cannot be read is listed with the reason.

    Raises MapperError if the `analyzer` extra is not installed, or if none can be read.
    """
    dumps = named_dumps(details_paths)
    check_page(Path(destination), dumps)
    write_page(Resources(lambda: dumps), Path(destination))


def check_page(destination: Path, dumps: Sequence[Dump]) -> None:
    if destination.suffix.lower() not in (".html", ".htm"):
        raise MapperError(f"a browser would not open {destination} as a page. Give it a name that ends in .html.")
    Guard(dump.path for dump in dumps).file(destination, "--export", PAGE)


def write_page(resources: Resources, destination: Path) -> None:
    write_output(destination, _page(resources, None), PAGE)


def light_page(details_paths: Sequence[Path], library_url: str) -> bytes:
    """A page without plotly, which it loads from a file that holds `library_script()`."""
    dumps = named_dumps(details_paths)
    return _page(Resources(lambda: dumps), library_url)


def library_script() -> bytes:
    return shared_script(PLOTLY, plotly_path().read_bytes())


def _page(resources: Resources, library_url: str | None) -> bytes:
    require_libraries()
    require_readable(resources.entries())
    names = (name for name in resources.names() if not (library_url and name == PLOTLY))
    return page_document(((name, _read(resources, name)) for name in names), library_url)


def _read(resources: Resources, name: str) -> bytes:
    data = resources.read(name)
    if data is None:
        raise MapperError("a details.json changed during the export. Export again when the compile has ended.")
    return data
