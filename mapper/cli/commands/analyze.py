"""`mapper analyze`."""

import contextlib
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from mapper.cli.console import ConsoleProgress, counted, print_error, print_text
from mapper.errors import MapperError

if TYPE_CHECKING:
    from mapper.analyzer.server import AnalyzerServer


def analyze(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder of snapshots or dumps, or one details.json.")],
    port: Annotated[
        int | None, Option(metavar="N", min=0, max=65535, help="The port to serve on. Default: any free one.")
    ] = None,
    bind: Annotated[str | None, Option(metavar="ADDR", help="The address to serve on. Default: 127.0.0.1.")] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Print the URL without opening it.")] = False,
    export: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write one page that works offline, and serve nothing.")
    ] = None,
) -> None:
    """See the mapping in a browser: graphs, memory, timeline and DDR."""
    from mapper.analyzer.dumps import find_dumps
    from mapper.analyzer.export import check_page, write_page
    from mapper.analyzer.libraries import require_libraries
    from mapper.analyzer.resources import Resources, require_readable
    from mapper.analyzer.server import LOOPBACK, AnalyzerServer

    if export and (port is not None or bind is not None):
        raise MapperError("--export serves nothing, so it takes no --port or --bind. Leave out one or the other.")
    if export:
        check_page(export, find_dumps(folder))
    resources = Resources(lambda: find_dumps(folder))
    entries = resources.entries()
    if not entries:
        fault = "has no details.json below it" if folder.is_dir() else "is not a folder"
        raise MapperError(f"{folder} {fault}. Name a snapshot's folder, or that of `mapper compile --dump DIR`.")
    require_readable(entries)
    require_libraries()
    for error in (entry.error for entry in entries if entry.error):
        ConsoleProgress().warn(error)
    dumps = counted(sum(entry.error is None for entry in entries), "dump")
    if export:
        write_page(resources, export)
        print_text(f"Wrote {export}, with {dumps}")
        return
    with AnalyzerServer(resources, LOOPBACK if bind is None else bind, port or 0) as server:
        _serve(server, dumps, open_browser=not no_browser)


def _serve(server: "AnalyzerServer", dumps: str, *, open_browser: bool) -> None:
    import webbrowser

    if not server.is_private:
        ConsoleProgress().warn("other machines can reach this address, and the traffic is not encrypted.")
    with contextlib.suppress(KeyboardInterrupt):
        print_error(f"Serving {dumps}. Press Ctrl+C to stop.")
        print_text(server.url)
        sys.stdout.flush()
        if open_browser:
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()
