"""The answers that a user comes for are in sight, or a click away."""

import pytest

from snapshot_format.details import read_details
from tests.analyzer.browser import column, facts, microseconds, times_us

_HEIGHTS_OF_COLOR = """(canvas, color) => {
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    copy.drawImage(canvas, 0, 0);
    const { data, width, height } = copy.getImageData(130, 38, canvas.width - 130, canvas.height - 38);
    const pixels = new Uint32Array(data.buffer);
    const wanted = new Uint32Array(new Uint8Array([...color, 255]).buffer)[0];
    return [...Array(height).keys()].filter((y) => pixels.subarray(y * width, (y + 1) * width).includes(wanted));
}"""
ACCENT, CONTROL, INK = [0x4B, 0x48, 0xD6], [0x8A, 0x62, 0x44], [0x1C, 0x24, 0x33]


def rows_with(canvas, color, depth):
    """The timeline's rows that have the colour so many pixels below their top."""
    return [y // 20 for y in canvas.evaluate(_HEIGHTS_OF_COLOR, color) if y % 20 == depth]


def test_the_timeline_shows_control_the_critical_path_and_what_a_layer_waited_for(analyzer, visit, rounds):
    canvas = visit("rounds", "pane=timeline&timeline.lanes=read,write").get_by_label("Timeline", exact=True)
    assert rows_with(canvas, CONTROL, 3) == [1, 2], "in its own row, and on the critical path"
    assert rows_with(canvas, ACCENT, 1) == []
    assert len(rows_with(canvas, INK, 18)) == sum(each.critical_cycles > 0 for each in rounds.profile.channels) > 0

    layer = rounds.profile.layers[1]
    analyzer.table("Layers").locator("tr[data-key='layer:0:1']").click()
    analyzer.settle()
    card = analyzer.pane().locator("[aria-label='What it waited for']")
    assert "It waited for a call of conv to end" in card.text_content()
    written = card.locator(".wait", has_text="OFM L2 → L3")
    assert "DDR write 22:0" in written.text_content()
    assert times_us(written.locator(".number").text_content()) == pytest.approx(
        [microseconds(rounds, layer.critical.ddr)], abs=0.06
    )
    assert 3 in rows_with(canvas, CONTROL, 3), "the row of its waits"
    assert rows_with(canvas, ACCENT, 1), "the transfers are marked in their lanes"
    written.click()
    assert analyzer.selected_name() == "OFM L2 → L3"


@pytest.mark.parametrize("dump", ["rounds", "spilling"])
def test_one_click_goes_to_the_fullest_moment_of_l2_and_its_buffers(analyzer, visit, served, dump):
    peak_bytes = read_details(served / dump / "details.json").summary.l2_peak_bytes
    pane = visit(dump, "pane=memory")
    analyzer.press(pane, "Fullest moment")
    assert f"({peak_bytes:,} B)" in facts(analyzer.properties)["Live"]
    assert f"at most {peak_bytes / 1024:,.1f} KB here" in pane.text_content()
    (moment_us,) = times_us(analyzer.selected_name())
    rows = analyzer.export("Buffers")
    sizes = column(rows, "Bytes")
    assert (sum(sizes), sizes) == (peak_bytes, sorted(sizes, reverse=True))
    assert max(column(rows, "From (sim. µs)")) == pytest.approx(moment_us, abs=0.06, rel=1e-3)

    fullest = analyzer.parameter("select")
    plot = pane.get_by_label("L2 in use")
    plot.click(position={"x": plot.bounding_box()["width"] * 0.8, "y": 44})
    assert analyzer.parameter("select").startswith("moment:") and analyzer.parameter("select") != fullest


def test_the_ddr_pane_says_first_whether_ddr_limits_and_where(visit, digits):
    first = visit("digits", "pane=ddr").locator(".sheet > *").first
    profile = digits.profile
    share = sum(layer.critical.ddr for layer in profile.layers) / profile.cycles
    worst = max(profile.channels, key=lambda channel: channel.critical_cycles)
    assert first.text_content().startswith("DDR ") and " limit" in first.text_content()
    assert f"{100 * share:.{0 if share > 0.0995 else 1}f}%" in first.text_content()
    assert f"column {worst.column}, channel {worst.channel}" in first.text_content()


def test_time_that_only_moved_to_a_neighbour_is_no_gain(analyzer, visit):
    pane = visit("moved", "pane=compare&compare.with=rounds/details.json")
    rows = {row["Layer"]: row for row in analyzer.export("Changes")}
    for name, change_us in (("conv", -1), ("second", 1)):
        assert [float(rows[name][f"{title} (sim. µs)"]) for title in ("Change", "Net")] == [change_us, 0]
    assert pane.locator("td .better, td .worse").count() == 0
    assert "No layer gained or lost time" in pane.locator("[aria-label='Largest changes']").text_content()
    assert "only moved between neighbours" in pane.locator(".lead").text_content()


@pytest.mark.parametrize(
    ("name", "with_sigmoid"),
    [("partitioning", "squash"), ("original", "squash"), ("optimized", "conv"), ("mapped", "conv")],
)
def test_a_graph_filters_finds_fused_nodes_and_resets(analyzer, visit, name, with_sigmoid):
    pane = visit("rounds", f"pane={name}")
    boxes, rows = pane.locator(".shape.npu, .shape.chain"), pane.locator("tbody tr[data-key]")
    everything = rows.count()

    def choose(label, value):
        pane.get_by_label(label, exact=True).select_option(value)
        analyzer.settle()
        return boxes.count(), rows.count()

    assert choose("Operator", "Conv") == (3, 3)
    assert choose("Partition", "0") == (2, 2)
    choose("Operator", "")
    pane.get_by_label("Search the graph").fill("SQUASH")
    pane.get_by_label("Search the graph").press("Enter")
    assert analyzer.selected_name() == with_sigmoid
    pane.get_by_label("Search the table").fill("squash")
    assert rows.count() == 1

    analyzer.press(pane, "Zoom in")
    analyzer.press(pane, "Reset settings")
    assert (rows.count(), pane.get_by_label("Search the graph").input_value()) == (everything, "")
    assert f"{name}." not in analyzer.page.url


def test_the_heat_map_has_a_cell_a_core(analyzer, visit, rounds):
    analyzer.press(visit("rounds", "pane=timeline"), "By core")
    (heat,) = analyzer.chart("Heat map")
    profile = rounds.profile
    by_column = list(zip(*reversed(heat["z"]), strict=True))
    assert by_column == [pytest.approx([100 * each / profile.cycles for each in own]) for own in profile.core_cycles]
    assert by_column[0][0] > by_column[0][1] == by_column[1][0], "one core alone pools the single pixel"
