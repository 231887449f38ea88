import numpy as np
import pytest

from mapper.errors import MapperError
from mapper.machine.emulator import Ddr, Emulator, emulate
from tests.machine.small_program import PROGRAM, TARGET, TOP_SUM, WEIGHTS, changed, sample


@pytest.mark.parametrize("samples", [0, 1, 2, 3])
def test_units_and_rounds_serve_each_sample_of_a_full_or_short_batch(samples):
    cases = [sample(seed) for seed in range(samples)]
    assert emulate(PROGRAM, WEIGHTS, TARGET, [[source] for source, _ in cases]) == [[result] for _, result in cases]


def test_addresses_are_real():
    source, result = sample(0)
    assert emulate(
        changed(PROGRAM, "buffers", TOP_SUM, memory_tile=1, offset_bytes=64), WEIGHTS, TARGET, [[source]]
    ) == [[result]]
    on_weights = changed(PROGRAM, "buffers", 3, memory_tile=0)
    assert emulate(on_weights, WEIGHTS, TARGET, [[source]]) != [[result]]


def test_programs_share_a_device_and_work_in_the_callers_buffers():
    ddr = Ddr(TARGET.device)
    emulators = [Emulator(PROGRAM, weights, TARGET, ddr) for weights in (WEIGHTS, bytes(len(WEIGHTS)))]
    source, result = sample(0)
    address = ddr.allocate(1, 240)
    ddr.view(address, 120)[:] = np.frombuffer(source, np.uint8)
    for emulator, wanted in zip(emulators * 2, [result, bytes(120)] * 2, strict=True):
        emulator.run([[address]], [[address + 120]])
        assert ddr.view(address + 120, 120).tobytes() == wanted
    emulators[0].close()
    with pytest.raises(MapperError, match="closed"):
        emulators[0].run([], [])


@pytest.mark.parametrize(
    ("weights", "inputs", "message"),
    [
        (WEIGHTS[:-4], [[bytes(120)]], "bytes of weights"),
        (WEIGHTS, [[bytes(120)]] * 4, "at most 3"),
        (WEIGHTS, [[bytes(119)]], "give 120"),
        (WEIGHTS, [[]], "no address for input 0"),
    ],
)
def test_wrong_arguments_are_named(weights, inputs, message):
    with pytest.raises(MapperError, match=message):
        emulate(PROGRAM, weights, TARGET, inputs)


def test_ddr_knows_its_own_arrays():
    ddr = Ddr(TARGET.device)
    address = ddr.allocate(0, 64)
    view = ddr.view(address, 64)
    assert ddr.address_of(view[8:].view(np.int16).reshape(4, 7)) == address + 8
    assert ddr.address_of(view[::2]) is None
    assert ddr.address_of(view.copy()) is None
    with pytest.raises(MapperError, match="do not lie within"):
        ddr.view(address + 1, 64)
    ddr.free(address)
    assert ddr.address_of(view) is None
    assert ddr.allocate(0, 64) != address
    for misuse in (lambda: ddr.free(address), lambda: ddr.allocate(2, 4), lambda: ddr.allocate(0, 1 << 40)):
        with pytest.raises(MapperError):
            misuse()


def test_an_observer_sees_each_kernels_real_channels():
    seen = []
    source, result = sample(0)
    emulate(PROGRAM, WEIGHTS, TARGET, [[source]], lambda layer, box, codes: seen.append((layer, box, codes.copy())))
    assert [(layer, box.h0, box.c1) for layer, box, _ in seen] == [(0, 0, 3), (0, 3, 3), (1, 0, 3)]
    np.testing.assert_array_equal(seen[2][2][0], np.frombuffer(result, np.int8).reshape(6, 5, 4)[:3, :, :3])
