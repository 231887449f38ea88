"""details.json as a file, the dump, and `mapper profile`."""

import csv
import itertools
import json
import random
import re
from collections import defaultdict
from pathlib import Path

import pytest
from msgspec.structs import replace

from mapper.errors import MapperError
from mapper.report import build_details, write_dump
from mapper.report.profile import trace
from mapper.report.profile.metrics import METRICS
from mapper.report.profile.views import TABLES
from snapshot_format.details import decode_details, encode_details, read_details
from snapshot_format.details.mapping import PHASES, ROLES
from tests.report.compiles import conv_layers, pipelined, place
from tests.small_models import compiled, split_model
from tests.targets import tiny_target

NAME = '=HYPERLINK("x"),[red]\x1b[2J'


@pytest.fixture(scope="module")
def details():
    return build_details(place(conv_layers(2, 8, 12, name=NAME), strategy="data_parallel", batch=12))


@pytest.fixture
def details_file(details, tmp_path):
    path = tmp_path / "one.details.json"
    path.write_bytes(encode_details(details))
    return path


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_summary_counts_a_batch(details):
    summary, graph = details.summary, details.partitions[0].optimized
    sizes = [12 * graph.tensors[index].size_bytes for index in graph.inputs + graph.outputs]
    assert [summary.l3_bytes.ifm, summary.l3_bytes.ofm, summary.l3_bytes.spill] == [*sizes, 0]
    assert summary.l3_traffic_bytes.weights == 3 * summary.l3_bytes.weights
    assert summary.samples_per_s == pytest.approx(12_000 / summary.latency_ms)
    peak_macs = summary.latency_ms * 1.25e6 * 80 * 256
    assert summary.peak_share == pytest.approx(12 * 2 * 144 * 8 * 72 / peak_macs)
    assert "synthetic" in summary.notices[0]


def test_the_summary_and_the_profile_print_control(cli, tmp_path):
    snapshot = compiled(split_model(), tmp_path / "snapshot")
    control = cli("inspect", snapshot, "--json").json["control"]
    assert list(control) == ["transfers", "descriptor_writes", "route_changes", "busy_share"]
    line = f"{control['transfers']} transfers, {control['descriptor_writes']} descriptor writes, 0 route changes"
    assert line in cli("inspect", snapshot).out
    assert "control" in next(each for each in cli("profile", snapshot).out.splitlines() if "Critical path" in each)


def test_a_mapped_layer_has_its_chain_columns_and_split():
    layers = build_details(pipelined()).partitions[0].mapping.layers
    found = [(each.chain, each.columns, each.calls, each.split.rows, each.split.width) for each in layers]
    assert found == [(0, (0, 1), 4, 1, 2), (0, (2, 3), 4, 1, 2), (None, (0, 1, 2, 3), 1, 4, 1)]
    assert layers[0].start_cycles < layers[1].start_cycles < layers[0].end_cycles


def test_the_memory_map_marks_resident_inputs(details):
    mapping = details.partitions[0].mapping
    uses = list(zip(mapping.uses.layer, mapping.uses.buffer, mapping.uses.role, mapping.uses.resident, strict=True))
    made = {buffer for layer, buffer, role, _ in uses if (layer, ROLES[role]) == (0, "ofm")}
    assert {(layer, buffer) for layer, buffer, _, resident in uses if resident} == {(1, buffer) for buffer in made}


def test_a_streamed_tensor_alternates_between_ping_and_pong():
    mapping = build_details(place(conv_layers(1, 8, 40), tiny_target(), strategy="data_parallel")).partitions[0].mapping
    buffers = mapping.buffers
    phases = [
        PHASES[phase]
        for phase, role, columns in zip(buffers.phase, buffers.role, buffers.columns, strict=True)
        if ROLES[role] == "ofm" and mapping.vectors[columns] == (0,)
    ]
    assert phases[:3] == ["ping", "pong", "ping"]


def test_the_dump_stays_in_its_folder_and_keeps_names_as_text(details, tmp_path):
    renamed = replace(details, summary=replace(details.summary, network="../é" * 90))
    paths = write_dump(renamed, tmp_path / "dump")
    assert sorted(paths) == sorted((tmp_path / "dump").iterdir())
    assert read_details(paths[0]) == renamed
    rows = read_csv(paths[1])
    assert (len(rows), rows[0]["layer"], rows[0]["kernel"]) == (2, "'" + NAME, "int8 conv")
    assert sum(int(row["latency_cycles"]) for row in rows) == details.profile.cycles


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "is damaged"),
        (lambda data: b"", "is damaged"),
        (lambda data: b'{"name": 1}', "is not a details.json"),
        (lambda data: re.sub(rb'("format_version":\d+)', rb'\g<1>0,"more":1', data), "Upgrade mapper"),
        (lambda data: data.replace(b'"optimized_layer":1', b'"optimized_layer":7'), "optimized layer 7"),
        (lambda data: data.replace(b'"resident":[', b'"resident":[0,'), "differ in length"),
    ],
)
def test_a_damaged_or_newer_file_gets_a_clear_error(details_file, damage, message):
    details_file.write_bytes(damage(details_file.read_bytes()))
    with pytest.raises(MapperError, match=message):
        read_details(details_file)


def test_a_changed_digit_is_refused_or_harmless(details):
    data, generator, refused = encode_details(details), random.Random(0), 0
    digits = [at for at, byte in enumerate(data) if chr(byte).isdigit()]
    for at in generator.sample(digits, 200):
        try:
            trace.trace_json(decode_details(data[:at] + b"999" + data[at + 1 :], "details.json"))
        except MapperError:
            refused += 1
    assert 0 < refused < 200


def test_the_trace_lays_out_every_round_without_overlap(details, monkeypatch):
    events = json.loads(trace.trace_json(details))["traceEvents"]
    tracks = defaultdict(list)
    for event in (event for event in events if event["ph"] == "X"):
        tracks[event["tid"]].append(event)
    assert set(tracks) == {event["tid"] for event in events if event["name"] == "thread_name"}
    for slices in tracks.values():
        assert all(first["ts"] + first["dur"] < second["ts"] for first, second in itertools.pairwise(slices))
    slices = [event for own in tracks.values() for event in own]
    mapping = details.partitions[0].mapping
    assert 0 < mapping.start_cycles < mapping.routing_cycles
    first_us, last_us = min(event["ts"] for event in slices), max(event["ts"] + event["dur"] for event in slices)
    assert first_us == pytest.approx(mapping.start_cycles / 1250, abs=0.01)
    assert last_us - first_us + mapping.routing_cycles / 1250 == pytest.approx(
        details.summary.latency_ms * 1e3, abs=0.01
    )
    ddr_bytes = sum(event["args"]["bytes"] for event in slices if event["cat"] in ("read", "write"))
    assert ddr_bytes == details.summary.l3_traffic_bytes.total
    monkeypatch.setattr(trace, "MOST_EVENTS", 1)
    assert b"1 more rounds" in trace.trace_json(details)


def test_profile_prints_a_snapshot_and_says_what_is_left_out(cli, tmp_path):
    snapshot = compiled(split_model(), tmp_path / "snapshot")
    printed = cli("profile", snapshot, "--trace", "trace.json", "--csv", "ddr.csv").out
    assert all(words in printed for words in ("Simulated latency", "not counting 1 CPU subgraph", "DDR verdict"))
    ddr_share = re.search(r"Critical path: .*DDR ([^,\n]+)", printed)[1]
    assert f"DDR takes {ddr_share} of the critical path" in printed
    document = cli("profile", snapshot, "--json").json
    promised = "column channel direction bytes mean_mb_s running_cycles starvation_cycles backpressure_cycles"
    assert set(promised.split()) <= set(document["channels"][0])
    assert document["findings"]
    assert sum(int(row["bytes"]) for row in read_csv("ddr.csv")) == sum(each["bytes"] for each in document["channels"])
    assert json.loads(Path("trace.json").read_text())["traceEvents"]
    assert "would change" in cli("profile", snapshot, "--csv", snapshot / "details.json", status=2).err


@pytest.mark.parametrize("table", TABLES)
def test_each_table_prints_and_exports_the_same_rows(cli, details_file, table):
    printed = cli("profile", details_file, "--table", table.upper(), "--csv", "table.csv").out
    assert "\x1b" not in printed
    assert len(printed.splitlines()) - 7 == len(read_csv("table.csv"))


def test_metrics_show_what_is_modelled_and_name_what_is_not(cli, details_file):
    views = cli("profile", details_file, "--metrics", "all", "--json").json["metrics"]
    assert list(views) == list(METRICS)
    assert [row["column"] for row in views["input_bandwidths"] if row["interface_input_mb_s"]] == [22, 23]
    assert "bank conflicts" in cli("profile", details_file, "--metrics", "Heat_Map,stalls").out
    assert "does not model" in cli("profile", details_file, "--metrics", "conflicts", status=2).err
    assert "Did you mean stalls" in cli("profile", details_file, "--metrics", "stals", status=2).err


def test_an_interface_tile_narrows_the_ddr_analysis(cli, details_file):
    document = cli("profile", details_file, "--json", "--interface-tile", "detailed_ddr_write_bandwidth:0").json
    assert [(each["column"], each["channel"]) for each in document["channels"]] == [(22, 0), (23, 0)]
    assert {(row["direction"], row["channel"]) for row in document["layer_channels"]} == {("write", 0)}
    assert [layer["lowest"] and layer["lowest"]["direction"] for layer in document["layers"]] == [None, "write"]
    assert "0 to 1" in cli("profile", details_file, "--interface-tile", "detailed_ddr_read_bandwidth:2", status=2).err
