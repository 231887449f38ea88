"""The dump's files: details.json, and a CSV with a row a layer."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from mapper.io import output_kinds
from mapper.io.csv_text import csv_text
from mapper.io.file_names import plain_file_name
from mapper.io.output_guard import Guard, write_output
from snapshot_format.details import Details, encode_details
from snapshot_format.details.partition import NpuPartition
from snapshot_format.details.profile import LayerProfile

_UNSAFE_IN_FILE_NAME: Final = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]')
_MOST_NAME_BYTES: Final = 200


def check_dump(guard: Guard, directory: Path, network: str, strategy: str) -> None:
    guard.folder(directory, "--dump")
    details_path, csv_path = _paths(directory, network, strategy)
    guard.file(details_path, "--dump", output_kinds.DETAILS)
    guard.file(csv_path, "--dump", output_kinds.TABLE)


def write_dump(details: Details, directory: Path) -> tuple[Path, Path]:
    details_path, csv_path = _paths(directory, details.summary.network, details.summary.strategy)
    write_output(details_path, encode_details(details), output_kinds.DETAILS)
    write_output(csv_path, layers_csv(details).encode(), output_kinds.TABLE)
    return details_path, csv_path


def _paths(directory: Path, network: str, strategy: str) -> tuple[Path, Path]:
    stem = _UNSAFE_IN_FILE_NAME.sub("_", network).encode(errors="replace")
    strategy = plain_file_name(strategy)
    name = f"{stem[: _MOST_NAME_BYTES - len(strategy)].decode(errors='ignore')}_{strategy}"
    return directory / f"{name}.details.json", directory / f"{name}_analysis_dump.csv"


def layers_csv(details: Details) -> str:
    rows = [dict(_cells(details, layer)) for layer in details.profile.layers]
    return csv_text(list(rows[0]) if rows else ["layer"], (list(row.values()) for row in rows))


def _cells(details: Details, layer: LayerProfile) -> Iterator[tuple[str, object]]:
    partition = details.partitions[layer.partition]
    assert isinstance(partition, NpuPartition)
    mapping, graph = partition.mapping, partition.optimized
    mapped = mapping.layers[layer.layer]
    source = graph.layers[mapped.optimized_layer]
    yield "layer", layer.name
    yield "partition", layer.partition
    yield "onnx_nodes", " ".join(details.nodes[index].name for index in source.nodes)
    yield "kernel", mapped.kernel
    yield "output_shape", "x".join(map(str, graph.tensors[source.output].shape))
    yield "macs", source.macs
    yield "units", mapping.units
    yield "unit_columns", " ".join(map(str, mapped.columns))
    for axis in mapped.split.__struct_fields__:
        yield f"split_{axis}", getattr(mapped.split, axis)
    yield "calls", mapped.calls
    yield "chain", mapped.chain
    tiling = mapped.tiling
    yield "l1_cores", f"{tiling.pixel_cores}x{tiling.channel_cores}"
    yield "l1_tile", f"{tiling.pixels}x{tiling.channels}x{tiling.depth}"
    yield "l1_bytes", tiling.l1_bytes
    yield "start_cycles", mapping.start_cycles + mapped.start_cycles
    yield "end_cycles", mapping.start_cycles + mapped.end_cycles
    yield "simulated_ms", details.target.milliseconds(layer.latency_cycles)
    yield "latency_cycles", layer.latency_cycles
    for cause in layer.critical.__struct_fields__:
        yield f"{cause}_cycles", getattr(layer.critical, cause)
    yield "limit", layer.limit
    for role in layer.l3_bytes.__struct_fields__:
        yield f"l3_{role}_bytes", getattr(layer.l3_bytes, role)
    yield "l2_move_bytes", layer.l2_move_bytes
    yield "operations_per_l3_byte", layer.operations_per_l3_byte
    yield "operations_per_cycle", layer.operations_per_cycle
    yield "roofline_operations_per_cycle", layer.roofline_operations_per_cycle
    yield "efficiency", layer.efficiency
    yield "vector_efficiency", layer.vector_efficiency
    yield "bound", layer.bound
    lowest = layer.lowest
    yield "lowest_mb_s", lowest and lowest.mb_s
    yield "lowest_at", lowest and f"{lowest.direction} {lowest.column}:{lowest.channel}"
