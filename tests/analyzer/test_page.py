"""What all panes share: the selection, the URL, graphs, tables, and names that stay text."""

import re

from mapper.analyzer import export_page
from snapshot_format.details import read_details
from tests.analyzer.browser import PANES, marked
from tests.analyzer.models import AWKWARD_NAMES

# Inside the page, since a busy machine would stretch the driver's two clicks too far apart.
_DOUBLE_CLICK = """chart => {
    const area = chart.querySelector(".nsewdrag");
    const { x, y } = area.getBoundingClientRect();
    for (const type of ["mousedown", "mouseup", "mousedown", "mouseup"]) {
        area.dispatchEvent(new MouseEvent(type, { bubbles: true, buttons: 1, clientX: x + 5, clientY: y + 5 }));
    }
}"""


def test_the_slowest_layer_is_one_click_away_and_followed_in_every_pane(analyzer, visit, digits):
    slowest = max(digits.profile.layers, key=lambda layer: layer.latency_cycles)
    partition = digits.partitions[0]
    optimized = partition.mapping.layers[slowest.layer].optimized_layer
    nodes = set(partition.optimized.layers[optimized].nodes)
    primitives = [index for index, layer in enumerate(partition.lowered.layers) if nodes & set(layer.nodes)]
    key = f"layer:0:{slowest.layer}"

    visit("digits").locator(".ranked").first.click()
    assert analyzer.selected_name() == slowest.name
    largest = max(getattr(slowest.critical, cause) for cause in slowest.critical.__struct_fields__)
    assert analyzer.properties.locator(".why").text_content().startswith(f"{largest / slowest.latency_cycles:.0%} of")

    assert marked(analyzer.show("Partitioning")) == {f"node:{node}" for node in nodes}
    assert marked(analyzer.show("Original Graph")) == {f"lowered:0:{index}" for index in primitives}
    assert marked(analyzer.show("Optimized Graph")) == {f"optimized:0:{optimized}"}
    assert marked(analyzer.show("Mapped Graph").locator(".viewport")) >= {key}
    assert analyzer.show("Memory Map").locator(".subject").text_content() == slowest.name
    assert marked(analyzer.show("Timeline")) == {key}
    assert marked(analyzer.show("Compare")) == {key}

    fragment = analyzer.page.url.partition("dump=digits/details.json&")[2]
    visit("digits")
    visit("digits", fragment)
    assert (analyzer.pane().get_attribute("aria-label"), marked(analyzer.pane())) == ("Compare", {key})


def test_two_panes_side_by_side_follow_each_other(analyzer, visit, digits):
    partition = digits.partitions[0]
    index = len(partition.mapping.layers) - 1
    node = partition.optimized.layers[partition.mapping.layers[index].optimized_layer].nodes[0]
    left = visit("digits", "pane=partitioning")
    analyzer.press(analyzer.page, "Side by side")
    right = analyzer.show("Mapped Graph", side=1)

    right.locator(f"tr[data-key='layer:0:{index}']").click()
    analyzer.settle()
    assert f"node:{node}" in marked(left.locator(".viewport")), "the graph pans to the counterpart"
    left.locator(f".shape[data-key='node:{node}']").click()
    analyzer.settle()
    assert analyzer.properties.locator("small").text_content() == "ONNX node"
    assert marked(right) == {f"layer:0:{index}"}

    analyzer.page.go_back()
    assert analyzer.properties.locator("small").text_content() == "Mapped layer"
    analyzer.page.keyboard.press("Escape")
    analyzer.settle()
    assert marked(left) == marked(right) == set()


def test_in_a_chart_a_click_selects_a_drag_zooms_and_a_double_click_undoes_it(analyzer, visit, digits):
    pane = visit("digits", "pane=ddr")
    pane.locator("[aria-label='By column:channel'] .bars .point").first.click(force=True)
    channel = next(each for each in digits.profile.channels if each.direction == "read")
    analyzer.properties.get_by_text("DDR channel").wait_for()
    assert analyzer.selected_name() == f"read {channel.column}:{channel.channel}"
    assert analyzer.chart("By column:channel")[0]["marker"]["opacity"] == [1, 0.35, 0.35, 0.35]

    chart, mouse = pane.locator(".chart").first, analyzer.page.mouse
    box = chart.bounding_box()
    mouse.move(box["x"] + 100, box["y"] + 80)
    mouse.down()
    mouse.move(box["x"] + 300, box["y"] + 200)
    mouse.up()
    analyzer.page.wait_for_function("() => location.hash.includes('by_channel_read=')")
    analyzer.settle()
    chart.evaluate(_DOUBLE_CLICK)
    analyzer.page.wait_for_function("() => !location.hash.includes('by_channel_read=')")


def test_the_memory_map_goes_to_the_selections_partition(analyzer, visit):
    pane = visit("awkward", "pane=memory&select=layer:2:0")
    assert pane.get_by_label("Partition", exact=True).input_value() == "2"
    assert pane.locator(".subject").text_content() == AWKWARD_NAMES[-1]


def test_every_kind_of_key_in_a_link_opens_or_selects_nothing(analyzer, visit):
    visit("awkward", "pane=mapped&beside=memory")
    good = "input:0 output:0 node:0 lowered:0:0 optimized:0:0 view:0:0 layer:2:0 port:0:0:0 kernel:0:0 transfer:0:0"
    good += " buffer:0:0 partition:1 channel:0 column:16 finding:0 weights:0:0 core:16:7 host:0:1 host:1:0 routes:2:1"
    good += " control:0:0:0 kernel:0:0:0 moment:0:16:1:7000"
    bad = "layer:1:0 layer:0:999 layer:0 node:0:0 node:-1 port:0:0:99 column:0 constructor:0 <b>"
    bad += " kernel:0:0:1 kernel:0:0:0:1 buffer:0:0:0:0 core:16:8 core:0:0 host:1:2 routes:1:0 control:0:0:999"
    bad += " moment:0:15:1:7000 moment:0:16:3:7000 moment:0:16:1:0 moment:0:16:1 kernel:0 weights:0:9"
    for key, shown in zip(good.split(), analyzer.properties_of(good.split()), strict=True):
        assert shown and not re.search("undefined|NaN", "".join(shown.values())), key
    assert not any(analyzer.properties_of(bad.split()))


def test_a_graph_pans_zooms_and_searches(analyzer, visit, digits):
    pane = visit("digits", "pane=partitioning")
    box = pane.locator(".shape[data-key='node:0'] rect")
    before = box.bounding_box()
    area = pane.locator(".viewport").bounding_box()
    mouse = analyzer.page.mouse
    mouse.move(area["x"] + 20, area["y"] + 20)
    mouse.down()
    mouse.move(area["x"] + 70, area["y"] + 50)
    mouse.up()
    analyzer.settle()
    assert (round(box.bounding_box()["x"] - before["x"]), round(box.bounding_box()["y"] - before["y"])) == (50, 30)
    analyzer.press(pane, "Zoom out")
    assert round(before["width"] / box.bounding_box()["width"], 1) == 1.5

    last = digits.nodes[-1]
    pane.get_by_label("Search the graph").fill(last.name.upper())
    pane.get_by_label("Search the graph").press("Enter")
    analyzer.settle()
    assert analyzer.selected_name() == last.name
    assert pane.locator(".shape.match.selected").count() == 1


def test_a_table_sorts_searches_and_resets(analyzer, visit, digits):
    visit("digits", "pane=mapped")
    table, layers = analyzer.table("Blocks"), digits.profile.layers

    def names():
        return table.locator("td:first-child").all_text_contents()

    analyzer.press(table, "Latency (sim. µs)")
    assert names() == [each.name for each in sorted(layers, key=lambda each: -each.latency_cycles)]
    analyzer.press(table, "Latency (sim. µs)")
    assert names() == [each.name for each in sorted(layers, key=lambda each: each.latency_cycles)]
    table.get_by_label("Search the table").fill(layers[-1].name)
    assert names() == [row["Layer"] for row in analyzer.export("Blocks")] == [layers[-1].name]
    analyzer.press(table, "Reset")
    assert names() == [each.name for each in layers]


def test_an_exported_page_works_offline_and_names_stay_text(analyzer, folder, tmp_path):
    page = tmp_path / "page.html"
    export_page([folder / "awkward/details.json", folder / "awkward_wide/details.json"], page)
    layers = [layer.name for layer in read_details(folder / "awkward/details.json").profile.layers]
    assert set(AWKWARD_NAMES) - {"@cpu <i>x</i>"} <= set(layers)
    analyzer.visit(page.as_uri(), "select=layer:0:0")
    for title in PANES:
        pane = analyzer.show(title)
        assert AWKWARD_NAMES[0] in pane.text_content(), title
        assert analyzer.page.locator("img, u, .error, tspan[style*='bold']").count() == 0, title

    assert set(AWKWARD_NAMES) <= set(analyzer.show("Partitioning").locator(".shape text").all_text_contents())
    exported = {row["Node"] for row in analyzer.download("ONNX nodes")}
    assert exported >= {f"'{name}" if name[0] in "=@" else name for name in AWKWARD_NAMES}
    ticks = analyzer.show("DDR").locator("[aria-label='By operator'] .ytick").all_text_contents()
    assert set(ticks) >= set(AWKWARD_NAMES) & set(layers)
    assert {url.split(":")[0] for url in analyzer.requests} <= {"file", "data", "blob"}


def test_a_damaged_or_newer_file_is_explained_and_the_others_open(analyzer, server):
    pane = analyzer.revisit(server.url, "")
    assert pane.get_attribute("aria-label") == "Summary"
    assert "2 files cannot be read" in analyzer.page.locator(".banner").text_content()
    for name, reason in (("a_cut.details.json", "is damaged"), ("newer.details.json", "Upgrade mapper")):
        analyzer.page.get_by_label("Dump").select_option(name)
        assert reason in analyzer.page.locator(".error", has_text=name).text_content()
    analyzer.page.get_by_label("Dump").select_option("digits/details.json")
    assert pane.locator(".ranked").first.text_content()
