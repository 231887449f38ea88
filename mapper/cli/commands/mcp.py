"""`mapper mcp`."""

import contextlib
import importlib.util
from pathlib import Path
from typing import Annotated

from typer import Argument

from mapper.errors import MapperError


def mcp(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder of snapshots or dumps, or one details.json.")],
) -> None:
    """Answer a language model's questions about compiles, as an MCP server over stdio. It only reads, within DIR."""
    if not importlib.util.find_spec("mcp"):
        raise MapperError(
            "this needs the MCP SDK, which is not installed. In mapper's folder, run: pip install '.[mcp]'"
        )
    if not folder.exists():
        raise MapperError(
            f"{folder} does not exist. Name a folder of snapshots, by its absolute path in a client's settings."
        )

    from mapper.analyzer.dumps import find_dumps
    from mapper.analyzer.library import Library
    from mapper.analyzer.mcp_server import serve_stdio

    with contextlib.suppress(KeyboardInterrupt):
        serve_stdio(Library(lambda: find_dumps(folder)))
