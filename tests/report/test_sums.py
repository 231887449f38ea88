"""Cycles and bytes add up, on random models placed in several ways. The sums come from the program itself."""

import itertools
import math
from collections import Counter

import msgspec
import pytest

from mapper.report import build_details
from mapper.report.details import build as details_module
from mapper.report.profile.cores import core_shares
from mapper.target import resolve_target
from snapshot_format.control import INTERFACE_ROW, Describe, Operation, Push, SetLock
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


def buffer_rows(mapping, unit):
    if unit == 0:
        return rows(mapping.buffers)
    times = mapping.unit_times[unit - 1]
    own = {"start_cycles": times.buffer_start_cycles, "end_cycles": times.buffer_end_cycles}
    return rows(msgspec.structs.replace(mapping.buffers, **own))


def rounds_of(compiled):
    return [(mapped.program, each) for mapped in compiled.mapped for each in mapped.timeline.rounds]


def program_bytes(compiled):
    """DDR traffic of the whole batch, by direction and role. Each stream moves all of its transfer's bytes."""
    sizes = Counter()
    for program, timed in rounds_of(compiled):
        for each in (program.instructions[operation.instruction] for operation in timed.control.operations):
            for direction, access in (
                (("read", each.source), ("write", each.target)) if isinstance(each, Transfer) else ()
            ):
                if isinstance(buffer := program.buffers[access.buffer], DdrBuffer):
                    sizes[direction, buffer.role] += timed.repeats * math.prod(access.tile)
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


def test_a_column_counts_the_copies_that_it_needs_and_not_those_that_it_discards(case):
    compiled, details = case
    written, received = Counter(), Counter()
    for program, timed in rounds_of(compiled):
        for index, each in enumerate(program.instructions):
            for unit in range(timed.units):
                first = compiled.target.first_column + unit * program.unit_columns
                if not isinstance(each, Transfer):
                    cost = timed.kernel_costs[timed.control.operations.index(Operation(index, unit))]
                    written[first + each.column] += timed.repeats * round(cost.down_bytes)
                elif isinstance(buffer := program.buffers[each.target.buffer], L2Buffer):
                    for column in buffer.columns:
                        written[first + column] += timed.repeats * math.prod(each.target.tile)
                        received[first + column] += timed.repeats
    for each in details.profile.columns:
        assert (each.l2_write_bytes, each.packets_received) == (written[each.column], received[each.column])


def test_the_summarys_control_is_the_control_programs(case):
    compiled, details = case
    costs, control = compiled.target.device.control, details.summary.control
    transfers, descriptors, busy = 0, 0, Counter()
    for program, timed in rounds_of(compiled):
        instructions = (program.instructions[each.instruction] for each in timed.control.operations)
        transfers += timed.repeats * sum(isinstance(each, Transfer) for each in instructions)
        for index, controller in enumerate(timed.control.controllers):
            for action in controller.actions:
                tasks = () if isinstance(action, SetLock) else timed.control.groups[action.group].tasks
                written = sum(len(task.descriptors) for task in tasks) * isinstance(action, Describe)
                words = len(tasks) * isinstance(action, Push) + isinstance(action, SetLock)
                descriptors += timed.repeats * written
                busy[index] += timed.repeats * (
                    written * costs.cycles(costs.descriptor_words) + words * costs.cycles(1)
                )
    for routing in (mapped.timeline.routing for mapped in compiled.mapped):
        busy.update(dict(enumerate(routing.set_cycles)))
        busy.update(dict(enumerate(routing.clear_cycles)))
    assert (control.transfers, control.descriptor_writes, control.route_changes) == (transfers, descriptors, 0)
    assert 0 < control.busy_share == pytest.approx(max(busy.values()) / details.profile.cycles, rel=1e-3)
    assert control.busy_share <= 1


def test_a_ports_channels_are_those_that_its_transfers_use(case):
    compiled, details = case
    target = compiled.target
    for mapping, mapped in zip(mappings(details), compiled.mapped, strict=True):
        control = mapped.program.control[0]
        transfers = [index for index, each in enumerate(mapped.program.instructions) if isinstance(each, Transfer)]
        ports = {
            index: mapping.layers[row["layer"]].ports[row["port"]]
            for index, row in zip(transfers, rows(mapping.transfers), strict=True)
        }
        kept = [each for each in control.groups if not each.discards]
        own = {each.operation for each in kept if each.row and each.column < mapping.unit_columns}
        for group in (each for each in kept if each.operation in own):
            port, channel = ports.get(control.operations[group.operation].instruction), group.tasks[0].channel
            if group.row == INTERFACE_ROW:
                channel = target.ddr_channels.index((target.first_column + group.column, channel))
            if port and (group.row == INTERFACE_ROW or group.column < mapping.unit_columns):
                assert channel in (port.source_channels if group.sends else port.target_channels)


def test_a_channels_states_add_up_to_its_time(case):
    compiled, details = case
    profile, device = details.profile, compiled.target.device
    held, transfers = Counter(), Counter()
    for _, timed in rounds_of(compiled):
        for group in (each for each in timed.control.groups if each.row == INTERFACE_ROW):
            key = (
                compiled.target.first_column + group.column,
                group.tasks[0].channel,
                "read" if group.sends else "write",
            )
            held[key] += timed.repeats * (round(timed.end[group.operation]) - round(timed.start[group.operation]))
            transfers[key] += timed.repeats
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
    for mapping in mappings(details):
        assert mapping.routing_cycles + sum(each.repeats * each.cycles for each in mapping.timeline) == mapping.cycles
    assert sum(layer.latency_cycles for layer in profile.layers) == profile.cycles
    stakes = [finding.stake_ms for finding in profile.findings if finding.limit != "host"]
    assert stakes == sorted(stakes, reverse=True)
    assert sum(stakes) == pytest.approx(compiled.target.milliseconds(profile.cycles))
    vector = Counter()
    for _, timed in rounds_of(compiled):
        for group in timed.control.groups:
            if (cost := timed.kernel_costs[group.operation]) and not group.sends:
                vector[compiled.target.first_column + group.column] += timed.repeats * cost.vector_cycles
    assert summary.columns == tuple(sorted(vector))
    for column in profile.columns:
        assert min(msgspec.structs.astuple(column)) >= 0
        assert column.active_cycles + column.stalled_cycles + column.idle_cycles == profile.cycles
        assert column.vector_cycles == pytest.approx(vector[column.column], rel=0.02, abs=10)


def test_no_layer_beats_its_roofline(case):
    for layer in case[1].profile.layers:
        assert 0 < layer.efficiency <= 1
        assert layer.latency_cycles - layer.critical.control <= layer.active_cycles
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
        assert len(mapping.unit_times) == mapping.timeline[0].units - 1
        for unit, column in itertools.product(range(mapping.timeline[0].units), range(mapping.unit_columns)):
            own = [row for row in buffer_rows(mapping, unit) if column in mapping.vectors[row["columns"]]]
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
            assert sum(row["count"] for own in spans for row in own) == len(simulated.control.operations)
            assert sum(map(len, spans)) <= max(most_spans, len(spans))
            assert max(own[-1]["start_cycles"] + own[-1]["cycles"] for own in spans) == round(max(simulated.end))
            for earlier, later in (pair for own in spans for pair in itertools.pairwise(own)):
                assert earlier["start_cycles"] + earlier["cycles"] <= later["start_cycles"]


def test_ports_add_up_to_their_layers_traffic(case):
    for layer in case[1].profile.layers:
        moved = Counter()
        for port in case[1].partitions[layer.partition].mapping.layers[layer.layer].ports:
            moved[port.role if "ddr" in port.route else port.route] += port.batch_bytes or 0
        assert [moved[role] for role in ROLES] == [getattr(layer.l3_bytes, role) for role in ROLES]
        assert moved["l2_to_l2"] == layer.l2_move_bytes


def test_the_stored_critical_path_is_the_one_that_the_profile_charges(case):
    profile = case[1].profile
    latencies, channels = Counter(), Counter()
    for partition, mapping in enumerate(getattr(each, "mapping", None) for each in case[1].partitions):
        for stored in mapping.timeline if mapping else ():
            steps, at = rows(stored.waits.steps), stored.waits.last
            while at is not None:
                step, lane = steps[at], stored.lanes[steps[at]["lane"]]
                spans = zip(lane.spans.start_cycles, lane.spans.cycles, lane.spans.item, strict=True)
                assert (step["start_cycles"], step["cycles"], step["item"]) in spans
                layer = (mapping.kernels if lane.kind == "kernel" else mapping.transfers).layer[step["item"]]
                latencies[partition, layer] += stored.repeats * step["cycles"]
                channels[lane.kind, lane.column, lane.channel] += stored.repeats * step["cycles"]
                at = None if step["waited_for"] == at else step["waited_for"]
    for layer in profile.layers:
        assert latencies[layer.partition, layer.layer] == layer.latency_cycles - layer.critical.control
    for each in profile.channels:
        assert channels[each.direction, each.column, each.channel] == each.critical_cycles


def test_a_columns_busiest_core_has_its_vector_cycles(case):
    details = case[1]
    for column, cores in zip(details.profile.columns, details.profile.core_cycles, strict=True):
        assert len(cores) == details.target.device.compute_rows
        assert cores[0] == max(cores) == column.vector_cycles


@pytest.mark.parametrize(
    ("pixels", "blocks", "groups", "tiling", "expected"),
    [
        (64, 4, 1, (2, 2), (1, 1, 1, 1)),
        (1, 4, 1, (4, 1), (1, 0, 0, 0)),
        (7, 3, 1, (2, 2), (1, 0.75, 0.5, 0.375)),
        (9, 3, 1, (1, 4), (1, 1, 1, 0)),
        (9, 2, 3, (1, 4), (1, 1, 0.5, 0.5)),
    ],
)
def test_cores_share_pixels_channels_and_groups(pixels, blocks, groups, tiling, expected):
    assert core_shares(pixels, blocks, groups, *tiling, 4) == expected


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
