"""The page as one HTML document that loads nothing from the network."""

import base64
import gzip
import hashlib
import json
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path
from string import Template
from typing import Final

_PAGE: Final = Path(__file__).parent / "page"
_RELATIVE_IMPORT: Final = re.compile(r'\bfrom "(\.\.?/[\w./]+\.js)";')
_START: Final = 'import "page/main.js";'


def page_document(embedded: Iterable[tuple[str, bytes]] = (), shared_url: str | None = None) -> bytes:
    """The page asks its server for the resources that are neither `embedded` nor in the script at `shared_url`."""
    import_map = json.dumps({"imports": dict(map(_module, sorted(_PAGE.rglob("*.js"))))})
    blocks = [_block(name, data) for name, data in embedded]
    script_sources = [_script_hash(import_map), _script_hash(_START)]
    if shared_url:
        blocks.append(f'<script src="{shared_url}"></script>')
        script_sources.append("'self' file:")
    document = Template((_PAGE / "index.html").read_text("utf-8")).substitute(
        script_hashes=" ".join(script_sources),
        style="".join(path.read_text("utf-8") for path in sorted(_PAGE.glob("styles/*.css"))),
        import_map=import_map,
        start=_START,
        resources="\n".join(blocks),
    )
    return document.encode()


def shared_script(name: str, data: bytes) -> bytes:
    """Embeds a resource in each page that loads it. A page on a disk may load a script, but may fetch nothing."""
    embed = f'document.body.insertAdjacentHTML("beforeend", {json.dumps(_block(name, data))});'
    return f"// Shared by the mapper analyzer's pages. It holds {name}, compressed.\n{embed}\n".encode()


def _block(name: str, data: bytes) -> str:
    return f'<script type="application/gzip" id="resource/{name}">{_base64(gzip.compress(data, 6, mtime=0))}</script>'


def _module(path: Path) -> tuple[str, str]:
    """A module's name and its data: URL. Such a URL has no folder, so imports must go by name too."""
    name = f"page/{path.relative_to(_PAGE).as_posix()}"

    def by_name(found: re.Match[str]) -> str:
        return f'from "{posixpath.normpath(posixpath.join(posixpath.dirname(name), found[1]))}";'

    source = _RELATIVE_IMPORT.sub(by_name, path.read_text("utf-8")) + f"//# sourceURL={name}\n"
    return name, f"data:text/javascript;base64,{_base64(source.encode())}"


def _script_hash(script: str) -> str:
    return f"'sha256-{_base64(hashlib.sha256(script.encode()).digest())}'"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
