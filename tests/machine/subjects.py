"""A compiled program to damage, with the means to judge and run the result."""

from dataclasses import dataclass

import numpy as np

import snapshot_format
from mapper.errors import MapperError
from mapper.machine.checker import check
from mapper.machine.emulator import emulate, port_sizes
from snapshot_format.program import Kernel, Program
from snapshot_format.target import Target
from tests.small_models import compiled, from_text

MODEL = """block (float[1,8,24,10] x) => (float[1,16,12,5] y) {
    a = Conv<pads=[1,1,1,1]>(x, u) b = Conv<pads=[1,1,1,1]>(a, v) c = Add(a, b)
    d = AveragePool<kernel_shape=[2,2], strides=[2,2]>(c) y = Conv<pads=[1,1,1,1]>(d, w) }"""


@dataclass
class Subject:
    program: Program
    weights: bytes
    target: Target

    def output(self, program):
        """None if the emulator refuses."""
        generator = np.random.default_rng(0)
        inputs = [[generator.bytes(size) for size in port_sizes(program, "input")]]
        try:
            return emulate(program, self.weights, self.target, inputs)
        except MapperError:
            return None

    def kinds(self, program):
        return {fault.kind for fault in check(program, self.target)}

    def kernels(self):
        return [(index, each) for index, each in enumerate(self.program.instructions) if isinstance(each, Kernel)]


def compiled_subject(folder, strategy, **options):
    model = from_text(MODEL, u=(16, 8, 3, 3), v=(16, 16, 3, 3), w=(16, 16, 3, 3))
    snapshot = snapshot_format.load(compiled(model, folder / "snapshot", strategy=strategy, batch=1, **options))
    found = Subject(snapshot.programs[0], snapshot.weights(snapshot.manifest.npu_steps[0]), snapshot.manifest.target)
    assert found.kinds(found.program) == set()
    assert found.output(found.program)
    return found
