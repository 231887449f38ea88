"""`mapper analyze`: its server, its export and its refusals."""

import base64
import gzip
import http.client
import json
import re
import shutil
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from mapper import MapperError
from mapper.analyzer import export_page
from tests.analyzer.browser import serving


def get(url, path, query=None):
    """Sends the path as it is written, with the URL's token unless `query` replaces it."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.hostname, parts.port, timeout=30)
    connection.request("GET", f"{path}?{parts.query if query is None else query}")
    response = connection.getresponse()
    answer = response.status, response.read()
    connection.close()
    return answer


def index(url):
    return {entry["name"]: entry for entry in json.loads(get(url, "/index.json")[1])}


def embedded(page):
    blocks = re.findall(r'id="resource/([^"]+)">([^<]*)<', page.read_text())
    return {name: gzip.decompress(base64.b64decode(data)) for name, data in blocks}


def test_the_command_serves_on_loopback_until_it_is_interrupted(folder):
    command = [sys.executable, "-m", "mapper", "analyze", folder, "--no-browser"]
    # A shell that runs the tests in the background hands down an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, inherited)
    try:
        url = process.stdout.readline().strip()
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", url)
        assert get(url, "/")[0] == 200
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=30)
    finally:
        process.kill()
    assert process.returncode == 0
    assert "a_cut.details.json is damaged" in errors
    assert "Serving 6 dumps" in errors


def test_every_request_needs_the_token(server, folder):
    digest = index(server.url)["digits/details.json"]["digest"]
    served = get(server.url, f"/{digest}/details.json")[1]
    assert json.loads(served) == json.loads((folder / "digits/details.json").read_bytes())
    for path in ("/", "/index.json", "/plotly.js", f"/{digest}/details.json", f"/{digest}/onnx.json", "/nothing"):
        for query in ("", "token=", f"token={server.token[:-1]}", "token=%C3%A9%FF"):
            assert get(server.url, path, query)[0] == 403


def test_nothing_outside_the_folder_is_read(folder, tmp_path):
    served, outside = tmp_path / "served", tmp_path / "outside"
    shutil.copytree(folder / "digits", served)
    shutil.copytree(folder / "cpu", outside)
    (served / "linked_folder").symlink_to(outside)
    (served / "out.details.json").symlink_to(outside / "details.json")
    (served / "in.details.json").symlink_to(served / "details.json")
    (served / "loop.details.json").symlink_to(served / "loop.details.json")
    with serving(served) as server:
        entries = index(server.url)
        assert set(entries) == {"details.json", "in.details.json", "loop.details.json", "out.details.json"}
        assert "outside the folder" in entries["out.details.json"]["error"]
        assert entries["loop.details.json"]["error"]
        digest = entries["in.details.json"]["digest"]
        for path in ("/manifest.json", "/../outside/details.json", f"/{digest}/../manifest.json", f"/{outside}"):
            assert get(server.url, path)[0] == 404

        (served / "details.json").unlink()
        (served / "details.json").symlink_to(outside / "details.json")
        status, reason = get(server.url, f"/{digest}/details.json")
        assert (status, b"outside the folder" in reason) == (409, True)


def test_a_new_compile_shows_on_reload_and_is_never_mixed_with_the_old(folder, tmp_path):
    shutil.copy(folder / "digits/details.json", tmp_path)
    with serving(tmp_path) as server:
        old = index(server.url)["details.json"]
        shutil.copy(folder / "searched/details.json", tmp_path)
        assert b"Reload the page" in get(server.url, f"/{old['digest']}/onnx.json")[1]
        assert index(server.url)["details.json"]["summary"]["strategy"] == "local_search"


def test_an_export_is_repeatable_and_holds_no_path(cli, folder, tmp_path):
    for name in ("one", "two"):
        shutil.copytree(folder / "digits", tmp_path / name / "digits")
        (tmp_path / name / "details.json").write_text("{}")
        finished = cli("analyze", name, "--export", f"pages/{name}.html")
        assert "details.json is not a details.json of mapper" in finished.err
    page = tmp_path / "pages/one.html"
    assert page.read_bytes() == (tmp_path / "pages/two.html").read_bytes()
    resources = embedded(page)
    (details,) = (data for name, data in resources.items() if name.endswith("/details.json"))
    assert json.loads(details) == json.loads((folder / "digits/details.json").read_bytes())
    assert str(tmp_path).encode() not in resources["index.json"]


def test_bad_input_is_refused_with_the_cure(cli, folder, server, tmp_path):
    (tmp_path / "empty").mkdir()
    details = folder / "digits/details.json"
    before = details.read_bytes()
    for arguments, cure in (
        (["missing"], "is not a folder"),
        (["empty"], "mapper compile --dump"),
        ([folder / "newer.details.json"], "Upgrade mapper"),
        ([details, "--export", details], "ends in .html"),
        ([details, "--export", "page.html", "--port", "1"], "takes no --port"),
        ([details, "--bind", "no address"], "is not an IP address"),
        ([details, "--port", server.server_address[1]], "Choose another --port"),
    ):
        assert cure in cli("analyze", *arguments, "--no-browser", status=2).err
    assert details.read_bytes() == before


@pytest.mark.parametrize("library", ["plotly", "pygraphviz"])
def test_a_missing_library_names_the_extra(library, folder, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(MapperError, match=rf"needs {library}.*pip install '\.\[analyzer\]'"):
        export_page([folder / "digits/details.json"], tmp_path / "page.html")
    assert not (tmp_path / "page.html").exists()
