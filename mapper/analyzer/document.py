"""The page as one HTML document that loads nothing from elsewhere."""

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


def page_document(embedded: Iterable[tuple[str, bytes]] = ()) -> bytes:
    """The page asks its server for the resources that are not `embedded`."""
    import_map = json.dumps({"imports": dict(map(_module, sorted(_PAGE.rglob("*.js"))))})
    blocks = (
        f'<script type="application/gzip" id="resource/{name}">{_base64(gzip.compress(data, 6, mtime=0))}</script>'
        for name, data in embedded
    )
    document = Template((_PAGE / "index.html").read_text("utf-8")).substitute(
        script_hashes=f"{_script_hash(import_map)} {_script_hash(_START)}",
        style="".join(path.read_text("utf-8") for path in sorted(_PAGE.glob("styles/*.css"))),
        import_map=import_map,
        start=_START,
        resources="\n".join(blocks),
    )
    return document.encode()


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
