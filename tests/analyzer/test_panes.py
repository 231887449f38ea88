"""Each pane of a real compile, in Chromium, against its details.json."""

import re

import pytest

from snapshot_format.details import read_details
from snapshot_format.details.mapping import ROLES
from tests.analyzer.browser import PANES, column, facts, marked, microseconds, number

HOST_BREAK = 0.04


def test_summary_shows_the_figures_of_details(analyzer, visit, digits):
    pane, summary = visit("digits"), digits.summary

    def figure(label):
        return pane.locator(f".figure[aria-label='{label}'] strong").text_content()

    latency_ms = number(figure("Latency")) / (1000 if "µs" in figure("Latency") else 1)
    assert latency_ms == pytest.approx(summary.latency_ms, rel=2e-3)
    assert number(figure("Rate")) == pytest.approx(summary.samples_per_s, rel=1e-3)
    assert figure("Distance to the bound") == f"{summary.bound_ratio:.2f}\N{MULTIPLICATION SIGN}"
    assert number(figure("GMACs on the NPU")) == pytest.approx(summary.macs_npu / 1e9, rel=1e-3)
    assert figure("NPU partitions") == "1"
    for title, sizes in (("L3 footprint", summary.l3_bytes), ("L3 transfers", summary.l3_traffic_bytes)):
        weights = pane.locator(f"[aria-label='{title}'] .amount").first.text_content()
        assert weights == f"Weights{sizes.weights / 1024:.1f} KB"
    assert all(finding.message in pane.text_content() for finding in digits.profile.findings)
    stages = sum(len(layer.stages) for layer in digits.partitions[0].optimized.layers)
    assert sum(int(row["INT8"] or 0) + int(row["BF16"] or 0) for row in analyzer.export("Operators")) == stages
    assert "simulated" in analyzer.page.locator(".banner").text_content()


def test_summary_and_compare_show_each_range(visit, folder, digits):
    def assert_shows(line, summary):
        ends = re.findall(r"([\d,.]+) (µs|ms)", line)[:2]
        ends_ms = [number(value) / (1000 if unit == "µs" else 1) for value, unit in ends]
        assert ends_ms == pytest.approx(summary.latency_range_ms, rel=0.01)
        assert f"estimated, with the profile {summary.profile}" in line and line.endswith(summary.latency_range_reason)

    assert_shows(visit("digits").locator(".range").text_content(), digits.summary)
    own, other = visit("searched", "pane=compare").locator(".range").all_text_contents()
    assert_shows(own, read_details(folder / "searched/details.json").summary)
    assert_shows(other, digits.summary)


def test_a_profiles_spills_are_named_and_its_name_stays_text(analyzer, visit):
    pane = visit("profiled")
    assert "with the profile <b>x, on an extrapolated device" in pane.locator(".range").text_content()
    pane.locator(".ranked").first.click()
    assert "trips through DDR that the profile <b>x adds" in analyzer.page.locator("p.why").text_content()


def test_control_is_a_cause_and_has_its_figures(analyzer, visit, digits):
    text = visit("digits").text_content()
    assert f"Descriptor writes{digits.summary.control.descriptor_writes:,}" in text
    share = sum(layer.critical.control for layer in digits.profile.layers) / digits.profile.cycles
    assert 0 < share == pytest.approx(float(re.search(r"Control ([\d.]+)%", text)[1]) / 100, abs=0.006)


def test_details_of_format_1_open_in_every_pane(analyzer, visit):
    text = visit("format_1", "select=layer:0:0").text_content()
    assert "Timing model1-" in text
    assert "Descriptor writes" not in text and "Latency range" not in text
    for name in PANES:
        text = analyzer.show(name).text_content()
        assert not re.search("NaN|undefined|Infinity", text) and analyzer.page.locator(".error").count() == 0, name
        assert ("too old to hold the critical path" in text) == (name == "Timeline")


def test_graphs_hold_every_node_layer_and_reason(analyzer, visit, folder):
    details = read_details(folder / "awkward/details.json")
    pane = visit("awkward", "pane=partitioning")
    reasons = [row["Reason for the CPU"] for row in analyzer.export("ONNX nodes") if row["Runs on"] == "CPU"]
    assert reasons == [node.reason for node in details.summary.cpu_nodes] != []
    assert (pane.locator(".shape.npu").count(), pane.locator(".shape.cpu").count()) == (5, 1)

    analyzer.show("Original Graph")
    for partition in (0, 2):
        pane.get_by_label("Partition", exact=True).select_option(str(partition))
        analyzer.settle()
        lowered = details.partitions[partition].lowered
        assert pane.locator(".shape").count() == len(lowered.layers)
        assert pane.locator(".ir pre").all_text_contents()[1:] == re.split(r"\n(?! )", lowered.text.rstrip())


def test_a_failsafe_layer_is_marked(visit, rounds):
    index = next(index for index, node in enumerate(rounds.nodes) if node.cpu_reason)
    pane = visit("failsafe", f"pane=optimized&select=node:{index}")
    assert pane.locator(".shape.failsafe").get_attribute("data-key") == f"node:{index}"
    assert "CPU (failsafe)" in pane.locator("tr.selected").text_content()


def test_a_mapped_layer_opens_into_units_columns_and_kernels(analyzer, visit, digits):
    mapping = digits.partitions[0].mapping
    layer = mapping.layers[0]
    pane = visit("digits", "pane=mapped")
    pane.locator(".opener[data-key='layer:0:0']").click()
    analyzer.settle()
    assert pane.locator(".unit").count() == pane.locator(".link.stream").count() == mapping.units == 5
    assert "Shared stream" in pane.text_content()

    pane.locator(".unit").nth(3).click()
    analyzer.settle()
    first = digits.target.first_column + 3 * mapping.unit_columns
    titles = pane.locator(".shape.column .title").all_text_contents()
    assert titles == [f"Unit 3, column {first + each}" for each in layer.columns]
    assert pane.locator(".call").count() == mapping.kernels.layer.count(0)
    call = pane.locator(".call").first
    index = int(call.get_attribute("data-key").split(":")[2])
    call.click()
    assert number(facts(analyzer.properties)["Compute"]) == mapping.kernels.vector_cycles[index]


def test_the_mapped_table_has_three_modes(analyzer, visit, digits):
    partition = digits.partitions[0]
    pane = visit("digits", "pane=mapped")
    blocks = analyzer.export("Blocks")
    assert column(blocks, "Roofline") == [each.roofline_operations_per_cycle for each in digits.profile.layers]
    intensities = [float(row["Ops / L3 byte"]) if row["Ops / L3 byte"] else None for row in blocks]
    assert intensities == [each.operations_per_l3_byte for each in digits.profile.layers]

    analyzer.press(pane, "Operator")
    stages = [stage for layer in partition.optimized.layers for stage in layer.stages]
    shown = [(row["Type"], row["Function"]) for row in analyzer.export("Operators")]
    assert sorted(shown) == sorted((stage.kind, stage.function) for stage in stages)

    analyzer.press(pane, "Port")
    ports = [port for layer in partition.mapping.layers for port in layer.ports]
    dma = [row for row in analyzer.export("Ports") if row["Port"].startswith("DMA")]
    assert column(dma, "Bytes a unit and round") == [port.size_bytes for port in ports]
    pane.locator("tr[data-key='port:0:0:0']").click()
    pattern, source = facts(analyzer.properties.locator(".list .facts").first), ports[0].source
    for label, vectors in (("Buffer", source.dims), ("Tile", source.tile), ("Offset", source.offset)):
        assert tuple(map(int, re.findall(r"\d+", pattern[label]))) == partition.mapping.vectors[vectors[0]]
    assert int(pattern["Repetition"].split(",")[0]) == source.repetition[0]


def test_the_memory_map_paints_a_buffer_at_its_address(analyzer, visit, folder):
    details = read_details(folder / "spilling/details.json")
    mapping, tile_bytes = details.partitions[0].mapping, details.target.device.memory_tile_bytes
    buffers, uses = mapping.buffers, mapping.uses
    own = [
        buffer
        for layer, buffer in zip(uses.layer, uses.buffer, strict=True)
        if layer == 0 and 0 in mapping.vectors[buffers.columns[buffer]]
    ]
    pane = visit("spilling", "pane=memory")
    rows = [row for row in analyzer.export("Buffers") if "held" not in row["Type"]]
    assert column(rows, "Offset") == [buffers.offset_bytes[each] for each in own]
    assert {"OFM, ping", "OFM, pong", "Weights"} <= {row["Type"] for row in rows}

    # The first row's largest OFM, in the middle of its addresses and of its life.
    buffer = max((each for each in own if ROLES[buffers.role[each]] == "ofm"), key=buffers.size_bytes.__getitem__)
    canvas, layer = pane.get_by_label("Memory map", exact=True), mapping.layers[0]
    address = buffers.bank[buffer] * tile_bytes + buffers.offset_bytes[buffer] + buffers.size_bytes[buffer] / 2
    middle = (buffers.start_cycles[buffer] + min(buffers.end_cycles[buffer], layer.end_cycles)) / 2
    x = 230 + (canvas.bounding_box()["width"] - 230) * address / (2 * tile_bytes)
    y = 38 + 2 + 22 * (middle - layer.start_cycles) / (layer.end_cycles - layer.start_cycles)
    red, green, blue, _ = canvas.evaluate("(c, at) => [...c.getContext('2d').getImageData(...at, 1, 1).data]", [x, y])
    assert red > green > blue, "an OFM is orange"
    canvas.hover(position={"x": x, "y": y})
    tooltip = analyzer.page.locator(".tooltip")
    assert tooltip.locator("strong").text_content() == mapping.tensors[buffers.tensor[buffer]]
    assert facts(tooltip)["Type"].startswith("OFM")
    assert facts(tooltip)["Offset"].endswith(f"({buffers.offset_bytes[buffer]:,})")
    assert facts(tooltip)["Size"].endswith(f"({buffers.size_bytes[buffer]:,} B)")

    analyzer.press(pane, "L3")
    assert {row["Type"] for row in analyzer.export("Buffers")} >= {"IFM", "Weights", "Spills"}
    assert analyzer.show("Mapped Graph").locator(".shape.spill").count() >= 2


def test_a_resident_ifm_is_named_so(analyzer, visit):
    visit("digits", "pane=memory&select=layer:0:1&memory.scope=unit:2")
    assert any("resident" in row["Type"] for row in analyzer.export("Buffers"))


def test_timeline_and_ddr_agree_with_the_profile(analyzer, visit, digits):
    profile = digits.profile
    visit("digits", "pane=timeline")
    latencies = column(analyzer.export("Layers"), "Latency (sim. µs)")
    assert latencies == pytest.approx([microseconds(digits, each.latency_cycles) for each in profile.layers])
    assert sum(latencies) == pytest.approx(digits.summary.latency_ms * 1000, rel=1e-3)
    points = {
        key: y
        for trace in analyzer.chart("Roofline")[1:]
        for key, y in zip(trace["customdata"], trace["y"], strict=True)
    }
    assert points == {f"layer:0:{each.layer}": each.operations_per_cycle for each in profile.layers if each.operations}
    (heat,) = analyzer.chart("Heat map")
    assert heat["z"][0] == pytest.approx([100 * each.vector_cycles / profile.cycles for each in profile.columns])
    assert [sum(states) for states in zip(*heat["z"], strict=True)] == pytest.approx([100] * len(profile.columns))

    pane = analyzer.show("DDR")
    assert f"both directions is {profile.verdict.replace('_', ' ')}" in pane.text_content()
    for label, direction in (("Reads", "read"), ("Writes", "write")):
        analyzer.press(pane, label)
        channels = [each for each in profile.channels if each.direction == direction]
        by_channel, by_operator = analyzer.chart("By column:channel"), analyzer.chart("By operator")
        for index, state in enumerate(("running_cycles", "starvation_cycles", "backpressure_cycles")):
            expected = [microseconds(digits, getattr(each, state)) for each in channels]
            assert by_channel[index]["y"] == pytest.approx(expected)
            assert sum(by_operator[index]["x"]) == pytest.approx(sum(expected), rel=0.01, abs=0.05)
        assert column(analyzer.export("Channels"), "Mean MB/s") == [each.mean_mb_s for each in channels]


def test_a_span_of_the_timeline_lies_at_its_time(analyzer, visit, digits):
    mapping = digits.partitions[0].mapping
    pane = visit("digits", "pane=timeline&timeline.lanes=kernel")
    canvas = pane.locator("canvas")
    spans = [lane for lane in mapping.timeline[0].lanes if lane.kind == "kernel"][-1].spans
    span = max(range(len(spans)), key=spans.cycles.__getitem__)
    drawn_cycles = mapping.routing_cycles + sum(each.cycles for each in mapping.timeline)
    middle = mapping.start_cycles + spans.start_cycles[span] + spans.cycles[span] / 2
    share = HOST_BREAK + (1 - 2 * HOST_BREAK) * middle / drawn_cycles
    box = canvas.bounding_box()
    last_row = canvas.evaluate("canvas => canvas.parentElement.offsetHeight") - 14
    canvas.click(position={"x": 130 + (box["width"] - 130) * share, "y": last_row})
    assert analyzer.parameter("select") == f"kernel:0:{spans.item[span]}:{mapping.units - 1}"
    assert marked(pane) == {f"layer:0:{mapping.kernels.layer[spans.item[span]]}"}

    def shown():
        return tuple(map(float, canvas.get_attribute("data-shows").split()))

    analyzer.press(pane, "Zoom in")
    assert shown() == pytest.approx((1 / 6, 5 / 6))
    analyzer.press(pane, "Zoom to selection")
    assert shown()[0] < share < shown()[1]
    analyzer.press(pane, "Fit")
    assert shown() == (0, 1)


def test_compare_accounts_for_the_difference_and_shows_the_search(analyzer, visit, folder, digits):
    searched = read_details(folder / "searched/details.json")
    pane = visit("searched", "pane=compare")
    assert pane.get_by_label("Compared with").input_value() == "digits/details.json"
    change_us = 1000 * (searched.summary.latency_ms - digits.summary.latency_ms)
    rows = analyzer.export("Changes")
    changes, moved, net = (column(rows, f"{title} (sim. µs)") for title in ("Change", "Moved", "Net"))
    assert (sum(changes), sum(moved), sum(net)) == pytest.approx((change_us, 0, change_us), abs=0.1)
    (bars,) = analyzer.chart("Largest changes")
    assert bars["x"] == [each for each in sorted(net, key=abs, reverse=True) if each][:12]
    sentences = pane.locator(".lead")
    assert " gained" in sentences.text_content()
    assert rows[net.index(min(net))]["Layer"] in sentences.locator("a").all_text_contents()
    (progress,) = analyzer.chart("The search's progress")
    history = searched.partitions[0].mapping.search
    assert progress["x"] == [point.work for point in history]
    assert progress["y"][-1] == pytest.approx(searched.target.milliseconds(min(point.cycles for point in history)))


def test_a_model_with_no_npu_layer_opens_in_every_pane(analyzer, visit):
    visit("cpu")
    for title in PANES:
        pane = analyzer.show(title)
        assert pane.locator(".error").count() == 0
        assert not re.search("NaN|undefined|Infinity", pane.text_content())
    assert "No layer of this model runs on the NPU" in analyzer.show("Timeline").text_content()
