"""Drives the analyzer in headless Chromium."""

import contextlib
import csv
import io
import itertools
import re
import threading
from pathlib import Path
from urllib.parse import parse_qsl

from mapper.analyzer.dumps import find_dumps
from mapper.analyzer.resources import Resources
from mapper.analyzer.server import AnalyzerServer

PANES = (
    "Summary",
    "Partitioning",
    "Original Graph",
    "Optimized Graph",
    "Mapped Graph",
    "Memory Map",
    "Timeline",
    "DDR",
    "Compare",
    "Ask",
)
WINDOW = {"width": 1400, "height": 900}
_SETTLED = """async () => {
    const frame = () => new Promise(requestAnimationFrame);
    for (let calm = 0; calm < 3; await frame()) {
        calm = document.querySelector(".pane, .error") && !document.querySelector("[aria-busy]") ? calm + 1 : 0;
    }
}"""

_NAVIGATE = """fragment => {
    history.pushState(null, "", fragment);
    dispatchEvent(new PopStateEvent("popstate"));
}"""
_PROPERTIES = """keys => keys.map((key) => {
    const wanted = new URLSearchParams(location.hash.slice(1));
    wanted.set("select", key);
    history.replaceState(null, "", `#${wanted}`);
    dispatchEvent(new PopStateEvent("popstate"));
    const labels = document.querySelectorAll(".inspector > section > .facts dt");
    return Object.fromEntries([...labels].map((label) => [label.textContent, label.nextSibling.textContent]));
})"""
_EXPORT = """button => {
    const [{ createObjectURL }, { click }] = [URL, HTMLElement.prototype];
    let file;
    URL.createObjectURL = (blob) => (file = blob) && "";
    HTMLElement.prototype.click = () => {};
    click.call(button);
    URL.createObjectURL = createObjectURL;
    HTMLElement.prototype.click = click;
    return file.text();
}"""
_VISITS = itertools.count()


@contextlib.contextmanager
def serving(folder):
    with AnalyzerServer(Resources(lambda: find_dumps(folder))) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


class Analyzer:
    """A tab that shows the analyzer. `faults` collects its errors, warnings and dialogs."""

    def __init__(self, page):
        self.page, self.faults, self.requests = page, [], []
        page.set_default_timeout(60_000)
        page.on("console", lambda message: message.type in ("error", "warning") and self.faults.append(message.text))
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: self.requests.append(request.url))
        self.properties = page.locator(".inspector")

    def visit(self, url, fragment=""):
        self.page.goto("about:blank")
        self.page.goto(f"{url}#{fragment}")
        self.settle()
        return self.pane()

    def revisit(self, url, fragment):
        """Has the page build itself anew from its URL, which is far quicker than loading it and plotly again."""
        if self.page.url.partition("#")[0] != url:
            return self.visit(url, fragment)
        self.page.evaluate(_NAVIGATE, f"#visit={next(_VISITS)}&{fragment}")
        self.settle()
        return self.pane()

    def parameter(self, name):
        return dict(parse_qsl(self.page.url.partition("#")[2])).get(name)

    def properties_of(self, keys):
        """Selects each key in turn, and returns the facts that the panel then shows."""
        return self.page.evaluate(_PROPERTIES, list(keys))

    def keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.settle()

    def settle(self):
        self.page.wait_for_function(_SETTLED)

    def pane(self, side=0):
        return self.page.locator(".pane").nth(side)

    def show(self, title, side=0):
        self.press(self.page.locator("nav").nth(side), title)
        return self.pane(side)

    def press(self, area, label):
        button = area.locator(f"button:text-is('{label}'), button[aria-label='{label}']").first
        button.evaluate("button => { button.focus({ preventScroll: true }); button.click(); }")
        self.settle()

    def chart(self, card):
        """Scrolls to a card, and returns its chart's traces."""
        chart = self.page.locator(f'.card[aria-label="{card}"] .chart')
        chart.scroll_into_view_if_needed()
        self.settle()
        return chart.evaluate("chart => chart.data")

    def export(self, name):
        """A table's CSV, as dictionaries. It is caught on its way to the browser's downloads, which are slow."""
        button = self.table(name).locator("button", has_text="Export CSV")
        return list(csv.DictReader(io.StringIO(button.evaluate(_EXPORT))))

    def download(self, name):
        with self.page.expect_download() as download:
            self.press(self.table(name), "Export CSV")
        return list(csv.DictReader(io.StringIO(Path(download.value.path()).read_bytes().decode("utf-8-sig"))))

    def table(self, name):
        return self.page.locator(f".table:has(table[aria-label='{name}'])")

    def selected_name(self):
        return self.properties.locator("h2").text_content()


def number(text):
    return float(re.search(r"[\d,]+\.?\d*", text)[0].replace(",", ""))


def times_us(text):
    found = re.findall(r"([\d,.]+) (µs|ms)", text)
    return [number(value) * (1000 if unit == "ms" else 1) for value, unit in found]


def microseconds(details, cycles):
    return details.target.milliseconds(cycles) * 1000


def column(rows, title):
    return [float(row[title] or 0) for row in rows]


def marked(area):
    """The keys of what is marked as selected, or as a counterpart."""
    found = area.locator("[data-key].selected, [data-key].related")
    return set(found.evaluate_all("all => all.map(each => each.dataset.key)"))


def facts(area):
    return dict(zip(area.locator("dt").all_text_contents(), area.locator("dd").all_text_contents(), strict=True))
