"""A figure that the page shows in two places agrees, and parts add up, over several partitions, units and rounds."""

import itertools
import re
from collections import Counter

import pytest

from snapshot_format.details import read_details
from snapshot_format.details.mapping import ROLES
from tests.analyzer.browser import column, facts, microseconds, number, times_us

NPU_PARTITIONS = (0, 2)
CAUSES = ("Compute", "Overhead", "Stream stalls", "L2 moves", "DDR", "Control")
_WALK = """canvas => {
    const press = (key) => canvas.dispatchEvent(new KeyboardEvent("keydown", { key, shiftKey: true }));
    const selected = () => new URLSearchParams(location.hash.slice(1)).get("select");
    const keys = [];
    for (; keys.at(-1) !== selected(); press("ArrowRight")) keys.push(selected());
    return keys;
}"""


def shown(value_us, parts=1):
    """Times are shown to a tenth of a microsecond, or to four digits."""
    return pytest.approx(value_us, abs=0.051 * parts, rel=6e-4)


def exact_bytes(text):
    return int(re.search(r"([\d,]+) B", text)[1].replace(",", ""))


def calls(details):
    """Every kernel call of every unit in every distinct round: its key, its round's repeats, its column and start."""
    for partition in NPU_PARTITIONS:
        mapping = details.partitions[partition].mapping
        start = mapping.start_cycles
        for index, each in enumerate(mapping.timeline):
            for lane in (lane for lane in each.lanes if lane.kind == "kernel"):
                unit = (lane.column - details.target.first_column) // mapping.unit_columns
                for item, at in zip(lane.spans.item, lane.spans.start_cycles, strict=True):
                    key = f"kernel:{partition}:{item}:{unit}" + (f":{index}" if index else "")
                    yield key, each.repeats, lane.column, start + at
            start += each.repeats * each.cycles


def test_the_model_has_several_partitions_units_and_rounds(rounds):
    for partition in NPU_PARTITIONS:
        assert [(each.repeats, each.units) for each in rounds.partitions[partition].mapping.timeline] == [
            (2, 5),
            (1, 2),
        ]


def test_the_latency_is_the_same_everywhere_and_the_sum_of_its_parts(analyzer, visit, rounds):
    latency_us = 1000 * rounds.summary.latency_ms
    pane = visit("rounds")
    assert times_us(pane.locator(".figure[aria-label='Latency'] strong").text_content()) == [shown(latency_us)]
    partitions = column(analyzer.export("Partitions"), "Simulated µs")
    assert sum(partitions) == shown(latency_us)
    first, last = analyzer.properties_of(["partition:0", "partition:2"])
    assert times_us(first["Latency"]) == times_us(last["Starts at"]) == [shown(partitions[0])]
    keys = [f"layer:{each.partition}:{each.layer}" for each in rounds.profile.layers]
    in_panel = [times_us(each["Latency"])[0] for each in analyzer.properties_of(keys)]
    assert sum(times_us(analyzer.properties.locator(".legend").text_content())) == shown(in_panel[-1], len(CAUSES))

    visit("rounds", "pane=mapped")
    in_blocks = column(analyzer.export("Blocks"), "Latency (sim. µs)")
    badges = [times_us(text)[0] for text in analyzer.pane().locator(".shape .badge").all_text_contents()]
    visit("rounds", "pane=timeline")
    layers = analyzer.export("Layers")
    by_cause = [sum(row) for row in zip(*(column(layers, f"{cause} (sim. µs)") for cause in CAUSES), strict=True)]
    assert in_panel == badges == shown(in_blocks)
    assert column(layers, "Latency (sim. µs)") == in_blocks == pytest.approx(by_cause)
    assert sum(in_blocks) == shown(latency_us)


def test_host_cpu_and_npu_add_up_to_the_time_from_end_to_end(analyzer, visit, rounds):
    card = visit("rounds", "pane=timeline").locator("[aria-label='End to end']")
    whole_us, *others = times_us(card.locator("header").text_content())
    assert [whole_us, *others] == shown([1000 * each for each in rounds.summary.end_to_end_ms.values()])
    host, npu, cpu = times_us(card.locator(".legend").text_content())
    assert (npu, host + npu + cpu) == (shown(1000 * rounds.summary.latency_ms), shown(whole_us, 3))

    canvas = analyzer.pane().get_by_label("Timeline", exact=True)
    canvas.press("Shift+ArrowDown")
    keys = canvas.evaluate(_WALK)
    assert keys == ["host:0:0", "host:0:1", "host:1:0", "host:1:1", "host:2:0", "host:2:1"]
    steps = [times_us(each["Time"])[0] for each in analyzer.properties_of(keys)]
    assert (steps.pop(3), sum(steps)) == (shown(cpu), shown(host, 5))
    assert cpu == shown(1000 * rounds.summary.host.times["float"].cpu_subgraphs_ms)


def test_bytes_add_up_from_ports_to_layers_to_channels_to_the_summary(analyzer, visit, rounds):
    total = rounds.summary.l3_traffic_bytes.total
    assert visit("rounds").locator("[aria-label='L3 transfers'] strong").text_content() == f"{total / 1024:.1f} KB"
    visit("rounds", "pane=mapped")
    blocks = analyzer.export("Blocks")
    by_layer = dict(zip((row["Layer"] for row in blocks), column(blocks, "L3 bytes"), strict=True))
    visit("rounds", "pane=mapped&mapped.mode=port")
    of_ports, of_uses, of_channels = Counter(), Counter(), 0
    for row in analyzer.export("Ports"):
        of_ports[row["Layer"]] += int(row["Moved a batch"]) if "L3" in row["Port"] else 0
    for direction in ("read", "write"):
        visit("rounds", f"pane=ddr&ddr.direction={direction}")
        of_channels += sum(column(analyzer.export("Channels"), "Bytes"))
        for row in analyzer.export("DDR by layer"):
            of_uses[row["Layer"]] += int(row["Bytes"])
    assert of_ports == of_uses == by_layer
    assert sum(by_layer.values()) == of_channels == total


def test_a_weight_stream_holds_all_its_ports(analyzer, visit, rounds):
    ports = rounds.partitions[0].mapping.layers[0].ports
    sizes = [port.size_bytes for port in ports if (port.route, port.role) == ("ddr_to_l2", "weights")]
    assert len(sizes) == 2
    chips = visit("rounds", "pane=mapped&mapped.open=0.0").locator(".shape[data-key='weights:0:0']")
    size = f"{sum(sizes) / 1024:.1f} KB"
    assert chips.all_text_contents() == [f"Weights {size}, shared", f"Shared stream, {size}"]
    chips.last.click()
    stream = facts(analyzer.properties)
    assert exact_bytes(stream["Size"]) == sum(sizes)
    assert exact_bytes(stream["Moved"]) == 3 * sum(sizes), "once a round"


def test_resident_weights_are_not_shown_as_a_stream_of_every_batch(analyzer, visit, served):
    summary = read_details(served / "profiled/details.json").summary
    first = visit("profiled").locator(".figure[aria-label='First inference'] strong")
    assert times_us(first.text_content()) == [shown(1000 * summary.first_inference_ms)]
    chip = visit("profiled", "pane=mapped&select=weights:0:0").locator(".shape[data-key='weights:0:0']")
    assert chip.text_content().endswith(", resident")
    assert exact_bytes(facts(analyzer.properties)["Moved"]) == summary.l3_traffic_bytes.weights == 0


def test_each_call_has_its_own_units_column_sample_and_time(analyzer, visit, rounds):
    pane = visit("rounds", "pane=mapped&mapped.open=0.0_0.0.3")
    assert pane.locator(".shape.column").last.text_content().count("samples 3, 8") == 1
    pane.locator(".call").last.click()
    call = facts(analyzer.properties)
    assert (call["Unit"], call["Column"], call["Computes"].split(",")[0]) == ("3", "23", "sample 3")

    visit("rounds")
    everything = list(calls(rounds))
    computing, samples = Counter(), Counter()
    for (key, repeats, at, start), call in zip(
        everything, analyzer.properties_of(key for key, *_ in everything), strict=True
    ):
        length_us, start_us = times_us(call["Runs"])
        assert (int(call["Column"]), start_us) == (at, shown(microseconds(rounds, start))), key
        assert length_us == shown(microseconds(rounds, sum(number(call[cause]) for cause in CAUSES[:3])))
        computing[at] += repeats * number(call["Compute"])
        samples.update((*key.split(":")[1:3], number(call["Computes"]) + 5 * repeat) for repeat in range(repeats))
    assert set(samples.values()) == {1} and set(Counter(each[:2] for each in samples).values()) == {12}
    assert {each[2] for each in samples} == set(range(12))
    for kind in ("column:{}", "core:{}:0"):
        found = [times_us(each["Compute"])[0] for each in analyzer.properties_of(map(kind.format, computing))]
        assert found == shown([microseconds(rounds, cycles) for cycles in computing.values()])


def test_a_later_partitions_buffers_are_on_the_timelines_clock(analyzer, visit, rounds):
    mapping = rounds.partitions[2].mapping
    uses = zip(mapping.uses.layer, mapping.uses.buffer, mapping.uses.role, strict=True)
    output = next(
        buffer
        for layer, buffer, role in uses
        if (layer, ROLES[role], mapping.vectors[mapping.buffers.columns[buffer]]) == (0, "ofm", (0,))
    )
    call = mapping.kernels.column.index(0)
    starts = []
    for unit in (0, 3):
        key = f"buffer:2:{output}:{unit}"
        pane = visit("rounds", f"pane=memory&select={key}")
        assert pane.get_by_label("Column or unit").input_value() == f"column:{16 + 2 * unit}"
        in_table = [number(text) for text in pane.locator("tr.selected td").all_text_contents()[3:5]]
        buffer, kernel = analyzer.properties_of([key, f"kernel:2:{call}:{unit}"])
        assert in_table == times_us(buffer["Live"])
        assert in_table[0] == times_us(kernel["Runs"])[1] > microseconds(rounds, rounds.partitions[0].mapping.cycles)
        starts.append(in_table[0])
    assert starts[0] != starts[1], "units share DDR, so they do not start together"


def test_the_critical_path_fills_the_latency_and_holds_each_layers_waits(analyzer, visit, rounds):
    canvas = visit("rounds", "pane=timeline&select=routes:0:0").get_by_label("Timeline", exact=True)
    canvas.press("Shift+ArrowDown")
    keys = canvas.evaluate(_WALK)
    assert {key.split(":")[0] for key in keys} == {"routes", "control", "transfer", "kernel"}
    visit("rounds")
    runs = [times_us(each["Runs"])[:2] for each in analyzer.properties_of(keys)]
    skipped = [after - start - length for (length, start), (_, after) in itertools.pairwise(runs)]
    repeats = [microseconds(rounds, rounds.partitions[each].mapping.timeline[0].cycles) for each in NPU_PARTITIONS]
    assert [each for each in skipped if abs(each) > 0.16] == shown(repeats, 3)
    assert (runs[0][1], sum(runs[-1])) == (0, shown(1000 * rounds.summary.latency_ms, 2))

    # These layers run one after another, so each one's chain is its part of the critical path.
    for layer in rounds.profile.layers:
        analyzer.properties_of([f"layer:{layer.partition}:{layer.layer}"])
        working, waiting = times_us(analyzer.properties.locator(".waited").text_content())
        assert working == shown(microseconds(rounds, layer.critical.compute + layer.critical.overhead))
        items = analyzer.properties.locator(".wait .number").all_text_contents()
        assert sum(times_us(" ".join(items))) == shown(waiting, len(items) + 1)
        assert working + waiting == shown(microseconds(rounds, layer.latency_cycles), 2)


def test_an_older_dump_says_what_it_lacks_and_whose_times_it_shows(analyzer, visit, rounds):
    assert visit("older", "pane=timeline&timeline.cells=core").text_content().count("too old") == 3
    buffer, call, copies = analyzer.properties_of(["buffer:2:3:3", "kernel:2:0:3", "kernel:2:0"])
    mapping = rounds.partitions[2].mapping
    assert times_us(buffer["Live"])[0] == shown(
        microseconds(rounds, mapping.start_cycles + mapping.buffers.start_cycles[3])
    )
    assert "in unit 0" in buffer["Live"]
    assert (call["Column"], copies["Column"]) == ("22", "16, 18, 20, 22, 24")
