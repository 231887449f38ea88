"""The URL, the keyboard and small windows."""

import pytest

from tests.analyzer.browser import PANES, WINDOW, facts

_CUT = """() => [...document.querySelectorAll("nav button, .banner > *, .toolbar > *")]
    .filter((each) => each.getBoundingClientRect().right > innerWidth || each.scrollWidth > each.clientWidth + 1)
    .map((each) => each.textContent)"""


def focused(analyzer):
    return analyzer.page.evaluate("(at = document.activeElement).dataset.key ?? at.ariaLabel ?? at.textContent")


def tab_to(analyzer, name):
    for _ in range(30):
        analyzer.page.keyboard.press("Tab")
        if focused(analyzer) == name:
            return
    pytest.fail(f"Tab does not reach {name}")


def test_the_url_keeps_a_tables_search_and_order_and_every_zoom(analyzer, visit):
    left = visit("digits", "pane=mapped&beside=timeline&select=layer:0:0")
    right, blocks = analyzer.pane(1), analyzer.table("Blocks")
    blocks.get_by_label("Search the table").fill("conv")
    for _ in range(2):
        analyzer.press(blocks, "Operations")
    left.get_by_label("Graph", exact=True).focus()
    analyzer.keys("+", "+", *["ArrowDown"] * 6)
    right.get_by_label("Timeline", exact=True).focus()
    analyzer.keys("+", "+", "+", *["ArrowRight"] * 9)
    analyzer.chart("Roofline")
    right.get_by_label("Chart").first.focus()
    analyzer.keys("+")

    def state():
        analyzer.chart("Roofline")
        matrix = "g => (({ a, e, f }) => [a, e, f])(g.transform.baseVal.consolidate().matrix)"
        return (
            blocks.locator("td:first-child").all_text_contents(),
            left.locator(".viewport svg > g").first.evaluate(matrix),
            [float(each) for each in right.locator("canvas").get_attribute("data-shows").split()],
            right.get_by_label("Chart").first.evaluate("chart => chart.layout.xaxis.range"),
        )

    before = state()
    analyzer.page.wait_for_function(
        """() => new URLSearchParams(location.hash).get("beside.timeline.view").slice(0, 6) ===
            document.querySelector("canvas").dataset.shows.slice(0, 6)"""
    )
    fragment = analyzer.page.evaluate("location.hash.slice(1)")
    visit("digits", "pane=mapped&beside=timeline")
    assert all(own != other for own, other in zip(state(), before, strict=True))
    visit("digits", fragment)
    assert list(state()) == [before[0], *(pytest.approx(each, rel=1e-3) for each in before[1:])]


def test_the_keyboard_opens_a_layer_down_to_a_call_and_walks_a_table(analyzer, visit):
    visit("rounds")
    analyzer.page.get_by_label("Dump").focus()
    tab_to(analyzer, "Mapped Graph")
    analyzer.keys("Enter")
    tab_to(analyzer, "Operator")
    analyzer.keys("ArrowDown")
    assert (analyzer.parameter("mapped.operator"), focused(analyzer)) == ("Conv", "Operator"), "it outlives the pane"

    tab_to(analyzer, "Graph")
    analyzer.keys("Shift+ArrowDown", "Shift+ArrowDown")
    assert analyzer.parameter("select") == "layer:0:0"
    analyzer.keys("Enter", *["Shift+ArrowDown"] * 3, "Shift+ArrowRight", "Enter", *["Shift+ArrowDown"] * 2)
    assert (analyzer.parameter("mapped.open"), facts(analyzer.properties)["Unit"]) == ("0.0_0.0.1", "1")

    tab_to(analyzer, "Resize the table")
    height = analyzer.table("Blocks").bounding_box()["height"]
    analyzer.keys("ArrowUp")
    assert analyzer.table("Blocks").bounding_box()["height"] > height
    tab_to(analyzer, "layer:0:0")
    analyzer.keys("End", "ArrowUp", "Enter")
    assert analyzer.selected_name() == "second" and focused(analyzer) == "layer:0:1"
    analyzer.keys("Tab")
    assert focused(analyzer) == "Clear the selection", "a table is one stop"
    analyzer.keys("Enter")
    assert analyzer.parameter("select") is None


def test_the_keyboard_selects_in_a_memory_map_a_chart_and_the_ir(analyzer, visit):
    for fragment, label, keys, expected in (
        ("pane=memory", "Memory map", ("Down", "Down", "Right"), "buffer:0:"),
        ("pane=memory", "L2 in use", ("Right", "Right"), "moment:0:16:1:"),
        ("pane=optimized", "IR text", ("Down", "Down"), "optimized:0:0"),
        ("pane=ddr", "Chart", ("Right", "Right"), "channel:1"),
    ):
        visit("rounds", fragment).get_by_label(label, exact=True).first.focus()
        analyzer.keys(*(f"Shift+Arrow{key}" for key in keys))
        assert analyzer.parameter("select").startswith(expected), label
    assert "read 22:1" in analyzer.pane().locator(".hovertext").text_content()


def test_a_small_window_has_whole_tabs_and_no_empty_panel(analyzer, visit):
    analyzer.page.set_viewport_size({"width": 800, "height": 600})
    try:
        visit("rounds")
        for title in PANES:
            assert analyzer.show(title).bounding_box()["width"] == 800
            assert analyzer.page.evaluate(_CUT) == [], title
        assert analyzer.properties.is_hidden()
        pane = visit("rounds", "pane=memory&beside=mapped&select=layer:0:0")
        assert analyzer.page.evaluate(_CUT) == []
        assert (pane.bounding_box()["width"], analyzer.properties.bounding_box()["width"]) == (400, 800)
        assert pane.get_by_label("Memory map", exact=True).bounding_box()["height"] > 60
    finally:
        analyzer.page.set_viewport_size(WINDOW)
