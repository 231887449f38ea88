"""Cycles and bytes add up, on random models placed in several ways. The sums come from the program itself."""

import itertools
import math
from collections import Counter

import msgspec
import pytest

from mapper.report import build_details
from mapper.report.details import build as details_module
from mapper.target import resolve_target
from snapshot_format.details import decode_details, encode_details
from snapshot_format.details.mapping import ROLES
from snapshot_format.details.partition import NpuPartition
from snapshot_format.program import DdrBuffer, L2Buffer, Transfer
from tests.random_models import random_cnn
from tests.report.compiles import conv_layers, pipelined, place
from tests.small_models import split_model
from tests.targets import tiny_target

CASES = {
    "one sample": lambda: place(random_cnn(1)),
    "a short last round": lambda: place(random_cnn(2), strategy="data_parallel", batch=12),
    "spills": lambda: place(conv_layers(3, 8, 40), tiny_target(), strategy="data_parallel", batch=3),
    "searched": lambda: place(random_cnn(3), tiny_target(tile_bytes=16384), strategy="local_search", effort="fast"),
    "gen 2 in bf16": lambda: place(random_cnn(4), resolve_target("ve2-xc2ve3858"), precision="bf16", batch=2),
    "a pipeline": pipelined,
    "two subgraphs": lambda: place(split_model(), strategy="greedy", batch=2),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    compiled = CASES[request.param]()
    return compiled, build_details(compiled)


def mappings(details):
    return [each.mapping for each in details.partitions if isinstance(each, NpuPartition)]


def rows(table):
    return [
        dict(zip(table.__struct_fields__, row, strict=True))
        for row in zip(*msgspec.structs.astuple(table), strict=True)
    ]


def program_bytes(compiled):
    """DDR traffic of the whole batch, by direction and role."""
    sizes = Counter()
    for program in (mapped.program for mapped in compiled.mapped):
        for each in (each for each in program.instructions if isinstance(each, Transfer)):
            for direction, access in (("read", each.source), ("write", each.target)):
                if isinstance(buffer := program.buffers[access.buffer], DdrBuffer):
                    shared = program.regions[buffer.region].kind == "weights"
                    times = program.rounds if shared else program.samples // program.unit_samples
                    sizes[direction, buffer.role] += times * math.prod(access.tile)
    return sizes


def test_bytes_are_the_programs(case):
    compiled, details = case
    expected, profile = program_bytes(compiled), details.profile
    for direction, field in (("read", "interface_input_bytes"), ("write", "interface_output_bytes")):
        total = sum(expected[direction, role] for role in ROLES)
        assert sum(each.bytes for each in profile.channels if each.direction == direction) == total > 0
        assert sum(getattr(each, field) for each in profile.columns) == total
    for role in ROLES:
        total = expected["read", role] + expected["write", role]
        assert getattr(details.summary.l3_traffic_bytes, role) == total
        assert sum(getattr(layer.l3_bytes, role) for layer in profile.layers) == total
    assert sum(profile.layer_channels.bytes) == expected.total()


def test_a_channels_states_add_up_to_its_time(case):
    compiled, details = case
    profile, device = details.profile, compiled.target.device
    held, transfers = Counter(), Counter()
    for each in (each for mapped in compiled.mapped for each in mapped.timeline.rounds):
        for run in each.transfers:
            held[run.ddr_column, run.ddr_channel, run.direction] += each.repeats * (round(run.end) - round(run.start))
            transfers[run.ddr_column, run.ddr_channel, run.direction] += each.repeats
    for index, each in enumerate(profile.channels):
        key = (each.column, each.channel, each.direction)
        on_ddr = each.starvation_cycles if each.direction == "read" else each.backpressure_cycles
        assert each.running_cycles + on_ddr == held[key]
        assert each.running_cycles == pytest.approx(each.bytes / device.streams.bytes_per_cycle, abs=transfers[key])
        assert (
            each.running_cycles + each.starvation_cycles + each.backpressure_cycles + each.idle_cycles == profile.cycles
        )
        assert each.idle_cycles >= 0
        own = [row for row in rows(profile.layer_channels) if row["channel"] == index]
        for field in ("bytes", "running_cycles", "starvation_cycles", "backpressure_cycles"):
            assert sum(row[field] for row in own) == getattr(each, field)


def test_layers_findings_and_columns_add_up_to_the_latency(case):
    compiled, details = case
    profile, summary = details.profile, details.summary
    assert compiled.target.milliseconds(profile.cycles) == pytest.approx(summary.latency_ms, rel=1e-3)
    assert sum(layer.latency_cycles for layer in profile.layers) == profile.cycles
    stakes = [finding.stake_ms for finding in profile.findings if finding.limit != "host"]
    assert stakes == sorted(stakes, reverse=True)
    assert sum(stakes) == pytest.approx(compiled.target.milliseconds(profile.cycles))
    vector = Counter()
    for each in (each for mapped in compiled.mapped for each in mapped.timeline.rounds):
        for run in each.kernels:
            vector[run.column] += each.repeats * run.vector_cycles
    assert summary.columns == tuple(sorted(vector))
    for column in profile.columns:
        assert min(msgspec.structs.astuple(column)) >= 0
        assert column.active_cycles + column.stalled_cycles + column.idle_cycles == profile.cycles
        assert column.vector_cycles == pytest.approx(vector[column.column], rel=0.02, abs=10)


def test_no_layer_beats_its_roofline(case):
    for layer in case[1].profile.layers:
        assert 0 < layer.efficiency <= 1
        assert layer.latency_cycles <= layer.active_cycles
        assert layer.roofline_operations_per_cycle <= layer.peak_operations_per_cycle * 1.0001


def test_a_ports_patterns_hold_its_bytes(case):
    for mapping in mappings(case[1]):
        for port in (port for layer in mapping.layers for port in layer.ports):
            # A multicast fills several columns, so only the sending end counts each byte once.
            end, in_ddr = port.source or port.target, port.route == "ddr_to_l2"
            total = 0
            for row in rows(end):
                columns, dims, tile, offset, stride = (mapping.vectors[index] for index in list(row.values())[:5])
                total += row["repetition"] * math.prod(tile) * (1 if in_ddr else len(columns))
                assert all(
                    at + step * (row["repetition"] - 1) + size <= limit
                    for at, step, size, limit in zip(offset, stride, tile, dims, strict=True)
                )
            assert total == port.size_bytes


def test_the_l2_map_has_no_overlap_and_its_peak_is_the_summarys(case):
    compiled, details = case
    peak = 0
    for mapping, mapped in zip(mappings(details), compiled.mapped, strict=True):
        buffers = [row for row in rows(mapping.buffers) if not row["in_ddr"]]
        assert len(buffers) == sum(isinstance(each, L2Buffer) for each in mapped.program.buffers)
        for column in range(mapping.unit_columns):
            own = [row for row in buffers if column in mapping.vectors[row["columns"]]]
            for now in {row["start_cycles"] for row in own}:
                live = sorted(
                    (row["bank"], row["offset_bytes"], row["size_bytes"])
                    for row in own
                    if row["start_cycles"] <= now < row["end_cycles"]
                )
                assert all((bank, at + size) <= after[:2] for (bank, at, size), after in itertools.pairwise(live))
                peak = max(peak, sum(size for _, _, size in live))
    assert 0 < peak == details.summary.l2_peak_bytes <= details.summary.l2_column_bytes


@pytest.mark.parametrize("most_spans", [80_000, 100])
def test_the_timeline_holds_every_run_within_its_bound(case, most_spans, monkeypatch):
    compiled, _ = case
    monkeypatch.setattr(details_module, "MOST_SPANS", most_spans)
    for mapping, mapped in zip(mappings(build_details(compiled)), compiled.mapped, strict=True):
        for stored, simulated in zip(mapping.timeline, mapped.timeline.rounds, strict=True):
            spans = [rows(lane.spans) for lane in stored.lanes]
            assert sum(row["count"] for own in spans for row in own) == len(simulated.kernels + simulated.transfers)
            assert sum(map(len, spans)) <= max(most_spans, len(spans))
            assert max(own[-1]["start_cycles"] + own[-1]["cycles"] for own in spans) == stored.cycles
            for earlier, later in (pair for own in spans for pair in itertools.pairwise(own)):
                assert earlier["start_cycles"] + earlier["cycles"] <= later["start_cycles"]


def test_every_stage_links_back_to_the_nodes_of_its_partition(case):
    details = case[1]
    for index, partition in enumerate(details.partitions):
        if isinstance(partition, NpuPartition):
            for graph in (partition.lowered, partition.optimized):
                assert all(layer.nodes and layer.name in graph.text for layer in graph.layers)
                assert sum(layer.macs for layer in graph.layers) >= partition.macs > 0
                with_macs = {at for at, node in enumerate(details.nodes) if node.partition == index and node.macs}
                assert with_macs <= {node for layer in graph.layers for node in layer.nodes}
            for layer in partition.mapping.layers:
                assert partition.optimized.layers[layer.optimized_layer].name == layer.name
                assert 0 < len(layer.columns) <= math.prod(msgspec.structs.astuple(layer.split))
                assert layer.tiling.l1_bytes <= details.target.device.core.l1_bytes


def test_details_read_back_as_written(case):
    assert decode_details(encode_details(case[1]), "details.json") == case[1]
