"""`mapper analyze`."""

import contextlib
import os
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

from typer import Argument, Option

from mapper.cli.console import ConsoleProgress, counted, print_error, print_text
from mapper.errors import MapperError

if TYPE_CHECKING:
    from mapper.analyzer.chat.endpoint import Endpoint
    from mapper.analyzer.server import AnalyzerServer

_CHAT_KEY: Final = "MAPPER_CHAT_KEY"
"""A variable, since other users of a machine can read a command's arguments."""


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
    chat_url: Annotated[
        str | None,
        Option(metavar="URL", help=f"Send free text to this OpenAI-compatible endpoint, with the key in {_CHAT_KEY}."),
    ] = None,
    chat_model: Annotated[str | None, Option(metavar="NAME", help="The model that the endpoint is to use.")] = None,
    chat_timeout: Annotated[
        int | None, Option(metavar="SECONDS", min=1, max=3600, help="The longest wait for each reply. Default: 120.")
    ] = None,
) -> None:
    """See the mapping in a browser, and ask about it: graphs, memory, timeline and DDR."""
    from mapper.analyzer.dumps import find_dumps
    from mapper.analyzer.export import check_page, write_page
    from mapper.analyzer.libraries import require_libraries
    from mapper.analyzer.library import require_readable
    from mapper.analyzer.resources import Resources
    from mapper.analyzer.server import LOOPBACK, AnalyzerServer

    if export and (port, bind, chat_url) != (None, None, None):
        raise MapperError("--export serves nothing, so it takes no --port, --bind or --chat-url. Leave one out.")
    endpoint = _endpoint(chat_url, chat_model, chat_timeout)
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
    with AnalyzerServer(resources, LOOPBACK if bind is None else bind, port or 0, endpoint) as server:
        _serve(server, dumps, open_browser=not no_browser)


def _endpoint(url: str | None, model: str | None, timeout_s: int | None) -> "Endpoint | None":
    from mapper.analyzer.chat.endpoint import TIMEOUT_S, Endpoint

    if (url, model, timeout_s) == (None, None, None):
        return None
    if url is None or not model:
        raise MapperError("free text needs an endpoint and its model. Give both --chat-url URL and --chat-model NAME.")
    return Endpoint(url.strip(), model, os.environ.get(_CHAT_KEY, "").strip(), timeout_s or TIMEOUT_S)


def _serve(server: "AnalyzerServer", dumps: str, *, open_browser: bool) -> None:
    import webbrowser

    if not server.is_private:
        ConsoleProgress().warn("other machines can reach this address, and the traffic is not encrypted.")
    if server.endpoint and not server.endpoint.is_private:
        ConsoleProgress().warn(f"what is sent to {server.endpoint.host} is not encrypted. Prefer an https address.")
    with contextlib.suppress(KeyboardInterrupt):
        if server.endpoint:
            print_error(f"Free text in the Ask pane goes to {server.endpoint.host}, with its queries' results.")
        print_error(f"Serving {dumps}. Press Ctrl+C to stop.")
        print_text(server.url)
        sys.stdout.flush()
        if open_browser:
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()
