"""Times the analyzer in headless Chromium, on models compiled for 38 columns.

Each step has its wall time, and the CPU time of the server and all the browser's processes together.
"""

import argparse
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

from headless import chromium
from playwright.sync_api import Browser, Page

import mapper
from mapper.analyzer.dumps import find_dumps
from mapper.analyzer.resources import Resources
from mapper.analyzer.server import AnalyzerServer

IP = "VE2802_NPU_IP_O00_A304_M3"
PANES = (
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
# Steps run inside the page, so that the driver's own searching is not timed.
STEP = """async ([selector, text]) => {
    const found = selector ? [...document.querySelectorAll(selector)] : [];
    found.findLast((each) => !text || each.textContent === text)?.click();
    for (let calm = 0; calm < 3; await new Promise(requestAnimationFrame)) {
        calm = document.querySelector(".pane") && !document.querySelector("[aria-busy]") ? calm + 1 : 0;
    }
}"""


def timed(browser: Browser, step: Callable[[], object]) -> str:
    session = browser.new_browser_cdp_session()

    def cpu_seconds() -> dict[int, float]:
        processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
        return {0: time.process_time()} | {each["id"]: each["cpuTime"] for each in processes}

    before, started = cpu_seconds(), time.perf_counter()
    step()
    wall = time.perf_counter() - started
    cpu = sum(seconds - before.get(process, 0) for process, seconds in cpu_seconds().items())
    return f"{wall:5.2f} ({cpu:4.2f})"


def open_page(page: Page, url: str) -> None:
    page.goto(url)
    page.evaluate(STEP, ["", ""])


def measure(browser: Browser, folder: Path) -> None:
    with AnalyzerServer(Resources(lambda: find_dumps(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = browser.new_page(viewport={"width": 1500, "height": 900})
        page.wait_for_timeout(2000)
        print(f"  {'seconds: wall (CPU)':20}{'open':>12}{'select':>14}{'zoom':>14}")
        print(f"  {'The page':20}{timed(browser, partial(open_page, page, server.url))}")
        for pane in PANES:
            clicks = (["nav button", pane], ["tr[data-key]", ""], ["[title='Zoom in']", ""])
            print(f"  {pane:20}" + "  ".join(timed(browser, partial(page.evaluate, STEP, each)) for each in clicks))
        page.close()
        server.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="ONNX models, or details.json files already compiled")
    arguments = parser.parse_args()
    with chromium() as browser:
        for model in arguments.models:
            with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
                details = model
                if model.suffix == ".onnx":
                    mapper.compile(model, ip=IP, precision="int8", output=Path(folder) / "snapshot")
                    details = Path(folder) / "snapshot" / "details.json"
                print(f"{model.name}: {details.stat().st_size / 2**20:.1f} MB of details")
                measure(browser, details)


if __name__ == "__main__":
    main()
