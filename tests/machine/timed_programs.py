"""Programs with hand-written control, for the simulator's tests. It reads no routes or addresses, so they have none."""

from msgspec.structs import replace

from mapper.machine.simulator import simulate
from mapper.target import make_target
from snapshot_format.control import (
    Control,
    Controller,
    Describe,
    Descriptor,
    LockUse,
    Operation,
    Push,
    Task,
    TaskGroup,
    Wait,
    Walk,
)
from snapshot_format.layer import LayerSpec, StageSpec, TensorSpec
from snapshot_format.numbers import NumberType
from snapshot_format.operators import Lookup
from snapshot_format.program import Access, Kernel, L1Tiling, L2Buffer, Part, Program, ProgramLayer, Region, Transfer
from snapshot_format.target import ControlCosts, Overheads, Profile
from tests.target.fixed_device import AIE_ML

INT8 = NumberType("int8")
LAYER = 5000
FREE = ControlCosts(write_cycles=1e-9, word_cycles=1e-9, token_cycles=0)
COSTLY = ControlCosts(write_cycles=10, word_cycles=2, token_cycles=300)
"""A descriptor takes 26 cycles, and a push or a lock 12."""
_NOWHERE = Access(0, (0, 0, 0, 0), (1, 1, 1, 4))


def board(*, memory_bytes_per_cycle=1000, columns=8, first_column=0, **changes):
    """At 1 GHz, with DDR at every column. Unless told otherwise, nothing costs anything to start."""
    device = replace(
        AIE_ML,
        clock_mhz=1000,
        ddr=replace(AIE_ML.ddr, memory_gb_s=2 * memory_bytes_per_cycle, efficiency=0.5, columns=tuple(range(38))),
        overheads=Overheads(0, 0, 0),
        streams=replace(AIE_ML.streams, hop_cycles=0),
        profile=Profile(kernel_efficiency=0.5, layer_overhead_cycles=LAYER),
        control=FREE,
    )
    return make_target(replace(device, **changes), first_column, columns, 2)


def task(size_bytes, channel=0, *, place=0, repeats=1, packet_id=None, acquire=None, release=None, run=None):
    """`acquire` and `release` are a reach, a lock and a value. `run` is the length and step of its runs, in bytes."""
    dimensions = ((run[0] // 4, 1), (0, run[1] // 4)) if run else ((0, 1),)
    walk = Walk(place, 0, size_bytes // 4, dimensions, repeats, size_bytes // 4)
    locks = (use and LockUse(*use) for use in (acquire, release))
    return Task(channel, (Descriptor(0, walk, *locks),), repeats, packet_id)


class Script:
    """Each operation is described and pushed when it is added. Controller 0 waits for them all at the end."""

    def __init__(self, controller_columns=(tuple(range(8)),)):
        self.regions, self.instructions, self.layers, self.operations, self.groups = [], [], [], [], []
        self.switches, self.last_groups = [], []
        self.controller_columns = controller_columns
        self.actions = [[] for _ in controller_columns]

    def _add(self, instruction, ends, unit=0):
        for column, row, sends, tasks in ends:
            actions = self.actions[[column in each for each in self.controller_columns].index(True)]
            actions += [Describe(len(self.groups)), Push(len(self.groups))]
            self.groups.append(TaskGroup(len(self.operations), column, row, sends, tuple(tasks)))
        self.operations.append(Operation(len(self.instructions), unit))
        self.instructions.append(instruction)
        self.last_groups.append(len(self.groups) - 1)
        return len(self.operations) - 1

    def _transfer(self, ends, unit=0):
        return self._add(Transfer(0, (), _NOWHERE, _NOWHERE), ends, unit)

    def _in_ddr(self, kind, size_bytes, memory, channel, **options):
        self.regions.append(Region(kind, size_bytes, memory))
        return [task(size_bytes, channel, place=len(self.regions) - 1, **options)]

    def wait(self, operation, controller=0):
        self.actions[controller].append(Wait(self.last_groups[operation]))

    def read(self, size_bytes, columns=(0,), *, channel=0, l2_channel=0, memory=0, kind="input", unit=0, **options):
        received = task(size_bytes, l2_channel, repeats=options.get("repeats", 1), release=options.pop("release", None))
        sender = (channel // 2, 0, True, self._in_ddr(kind, size_bytes, memory, channel % 2, **options))
        return self._transfer([sender, *((column, 1, False, [received]) for column in columns)], unit)

    def write(self, size_bytes, *, memory=0, acquire=None):
        receiver = (0, 0, False, self._in_ddr("output", size_bytes, memory, 0))
        return self._transfer([(0, 1, True, [task(size_bytes, acquire=acquire)]), receiver])

    def move(self, size_bytes, source, target, channel=0, *, acquire=None, release=None):
        sender = (source, 1, True, [task(size_bytes, channel, acquire=acquire)])
        return self._transfer([sender, (target, 1, False, [task(size_bytes, channel, release=release)])])

    def kernel(self, operator, pixels, inputs, outputs, tiling, *, layer=None, up=None, down=None):
        """Without `up` and `down`, its traffic is spread evenly over six streams up and four down."""
        stage = StageSpec(operator, (0,), INT8, "integer")
        spec = LayerSpec((stage,), (TensorSpec((pixels, 1, inputs), INT8),), (pixels, 1, outputs))
        if layer is None:
            layer = len(self.layers)
            self.layers.append(ProgramLayer(f"layer{layer}", spec))
        source, result = (
            Part(Access(0, (0, 0, 0, 0), (1, pixels, 1, size)), (0, 0, 0, 0)) for size in (inputs, outputs)
        )
        up, down = up or [task(64, each) for each in range(6)], down or [task(64, each) for each in range(4)]
        return self._add(
            Kernel(layer, (), 0, ((source,),), None, result, tiling), [(0, 1, True, up), (0, 1, False, down)]
        )

    def copy_kernel(self, **options):
        """Reads and writes 65,536 bytes, in 16 tiles a core."""
        return self.kernel(Lookup(), 1024, 64, 64, L1Tiling(8, 1, 8, 64, 1), **options)

    def control(self):
        actions = [[*self.actions[0], *map(Wait, self.last_groups)], *self.actions[1:]]
        controllers = tuple(map(Controller, self.controller_columns, map(tuple, actions)))
        return Control(tuple(self.switches), tuple(self.operations), tuple(self.groups), controllers)

    def program(self, samples=1, units=1):
        parts = (
            self.layers,
            ["t"],
            self.regions,
            [L2Buffer((0,), 0, 0, _NOWHERE.tile, "ofm", 0)],
            self.instructions,
            [self.control()],
        )
        return Program(samples, units, 1, 1, *map(tuple, parts))

    def round(self, target=None, **shape):
        return simulate(self.program(**shape), target or board()).rounds[0]

    def span(self, target=None, **shape):
        """From the first start to the last end, which leaves out the fetch of the control program."""
        timed = self.round(target, **shape)
        return round(max(timed.end) - min(timed.start), 3)
