"""Fixed programs, layers and devices, whose simulated times name the timing model's revision.

Nothing here depends on the compiler or on a built-in device, so neither a better search nor a new fit moves them.
"""

import hashlib
import lzma
import math
import random
from pathlib import Path

import msgspec

from mapper.machine.simulator import simulate, simulate_together
from mapper.target import make_target
from mapper.target.dma import ddr_charged_bytes, spill_cycles_per_byte
from mapper.target.kernel_cycles import kernel_cost
from mapper.target.kernel_work import kernel_work
from snapshot_format.boxes import box_at
from snapshot_format.control import Walk
from snapshot_format.files.encoding import decode_program
from snapshot_format.layer import LayerSpec
from snapshot_format.program import L1Tiling
from tests.target.fixed_device import AIE_ML, changed

FOLDER = Path(__file__).parent / "probes"
LAYERS_FILE = FOLDER / "layers.msgpack.xz"
FORMAT_VERSION = 2
MACHINES = {
    "shared": (8, "one", 65536),
    "split": (8, "column", 65536),
    "spilling": (4, "ddr_column", 2048),
    "bf16": (2, "column", 65536),
}
"""For each program: its IP's columns, their controllers, and the bytes of a memory tile."""

_SILICON = changed(AIE_ML, compute_rows=4, ddr={"columns": tuple(range(0, 38, 2))})
DEVICES = (
    _SILICON,
    # A vendor's compiler, on slow memories.
    changed(
        _SILICON,
        ddr={"memory_gb_s": 7.3},
        profile={
            "kernel_efficiency": 0.7,
            "layer_overhead_cycles": 900,
            "spill_passes": 2.5,
            "spill_transfers_per_mb": 300,
        },
    ),
    # Wide cores behind narrow links, with control so quick that it hides nothing.
    changed(
        _SILICON,
        core={
            "int8_matrix": (8, 8, 8),
            "bf16_matrix": (4, 8, 8),
            "depthwise_shape": (8, 4, 8),
            "int8_lanes": 64,
            "bf16_lanes": 32,
            "load_bytes": 48,
            "store_bytes": 64,
            "tile_cycles": 7,
        },
        streams={"bytes_per_cycle": 8},
        ddr={"column_gb_s": 11},
        control={"write_cycles": 1.1, "word_cycles": 0.3, "token_cycles": 17},
        profile={"spill_passes": 0.3},
    ),
)
_TILINGS_A_LAYER = 4
_WALKS = 40


def program_file(name):
    return FOLDER / f"{name}.msgpack.xz"


def stored_program(name):
    return decode_program(lzma.decompress(program_file(name).read_bytes()), name, FORMAT_VERSION)


def stored_layers():
    return msgspec.msgpack.decode(lzma.decompress(LAYERS_FILE.read_bytes()), type=list[LayerSpec])


def target_of(name, device, first_column=0):
    columns, controllers, tile_bytes = MACHINES[name]
    device = changed(device, memory_tile_bytes=tile_bytes, control={"controllers": controllers})
    return make_target(device, first_column, columns, 3)


def digest(figures):
    """Of seven digits of each. Times pi, no round figure lies on a boundary that its last bit could tip it over."""
    return hashlib.sha256(" ".join(f"{figure * math.pi:.6e}" for figure in figures).encode()).hexdigest()[:6]


def probed_figures():
    programs = {name: stored_program(name) for name in MACHINES}
    layers = [*stored_layers(), *(layer.spec for program in programs.values() for layer in program.layers)]
    for device in DEVICES:
        yield from _program_cycles(programs, device)
        yield from _kernel_figures(layers, device)
        yield from _ddr_figures(device)


def _program_cycles(programs, device):
    jobs, first_column = [], 0
    for name, program in programs.items():
        target = target_of(name, device, first_column)
        timeline = simulate(program, target)
        yield timeline.cycles
        for each in timeline.rounds:
            yield from (*each.start, *each.end)
        jobs.append(([program], target))
        first_column += target.columns
    for keep_busy in (False, True):
        for ends in simulate_together(jobs, keep_busy=keep_busy):
            yield from ends


def _dice():
    """Throws 1 to `most`. Python promises the same sequence in every version only for `random`."""
    generator = random.Random(0)
    return lambda most: 1 + int(generator.random() * most)


def _ddr_figures(device):
    up_to = _dice()
    for _ in range(_WALKS):
        run_words, step_words = up_to(96), 96 + (1 << up_to(6) - 1)
        dimensions = ((run_words, 1), (0, step_words))
        yield ddr_charged_bytes(Walk(0, up_to(16), 4 * run_words, dimensions, up_to(2), 4 * step_words), device.ddr)
    for name in MACHINES:
        yield from (spill_cycles_per_byte(target_of(name, device), used_columns) for used_columns in (1, 2))


def _kernel_figures(layers, device):
    up_to = _dice()
    for layer in layers:
        for _ in range(_TILINGS_A_LAYER):
            rows, width, channels = layer.shape
            extent = (up_to(2), up_to(rows), width, channels)
            work = kernel_work(layer, box_at((0, 0, 0, 0), extent), device.core)
            pixel_cores = 1 << up_to(3) - 1
            depth = math.ceil(work.terms / up_to(2))
            tiling = L1Tiling(pixel_cores, 4 // pixel_cores, up_to(math.prod(extent[:3])), 8 * up_to(4), depth)
            cost = kernel_cost(work, tiling, device)
            yield from (cost.vector_cycles, cost.core_cycles, cost.ramp_cycles)
            yield from (cost.up_bytes, cost.down_bytes, cost.constant_bytes)
