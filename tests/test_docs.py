"""The Markdown's links lead somewhere, and the paths that it names exist."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
PROJECT_PATH = re.compile(r"(?<![\w./-])(?:mapper|snapshot_format|scripts|tests|docs|\.ci|\.github)/[\w./*-]*")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    found = tokens(page)
    titles = (found[index + 1] for index, token in enumerate(found) if token.type == "heading_open")
    texts = ("".join(part.content for part in title.children) for title in titles)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def relative_links(page):
    """Each link's text, its file and its anchor."""
    for part in (part for token in tokens(page) for part in token.children or ()):
        link = part.attrGet("href") or part.attrGet("src")
        if link and not (url := urlsplit(link)).scheme:
            yield link, (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


def broken_links(page):
    return [
        link
        for link, target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def missing_paths(page):
    paths = (path.rstrip("./") for path in PROJECT_PATH.findall(page.read_text(encoding="utf-8")))
    return [path for path in paths if not any(ROOT.glob(path))]


@each_page
def test_every_relative_link_and_anchor_resolves(page):
    assert not broken_links(page)


@each_page
def test_every_path_in_the_project_exists(page):
    assert not missing_paths(page)


def test_the_readme_links_to_every_page():
    linked = {target for _, target, _ in relative_links(ROOT / "README.md")}
    assert not set((ROOT / "docs").rglob("*.md")) - linked


def test_broken_links_and_paths_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `--seed` flag\n\n[a](#the---seed-flag) [b](page.md#gone) ![c](gone.png) [d](https://example.org/x.md)\n\n"
        "| Table |\n|---|\n| [e](gone.md) |\n\n`mapper/errors.py`, `mapper/gone.py` and `mapper/target/data/*.toml`.\n"
    )
    assert broken_links(page) == ["page.md#gone", "gone.png", "gone.md"]
    assert missing_paths(page) == ["mapper/gone.py"]
