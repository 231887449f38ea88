"""What the generated control must be like, beyond being legal."""

import itertools

import pytest
from msgspec.structs import replace

from mapper.codegen.control.kernel_streams import Span, call_streams
from mapper.machine.checker import check
from mapper.machine.simulator import simulate
from mapper.target import resolve_target
from mapper.target.kernel_cycles import KernelCost
from snapshot_format.program import Kernel, L2Buffer, Transfer
from tests.placement.networks import residual
from tests.placement.support import context_of, mapped, outputs_of, quantized_graph, random_graph, random_sketch
from tests.small_models import A080, A304, from_text

PHOENIX = "PHOENIX_NPU_IP_O00_A016_M1"


def test_halos_are_read_where_they_lie():
    program = mapped(residual(), resolve_target(A080), strategy="tensor_parallel").program
    transfers = [each for each in program.instructions if isinstance(each, Transfer)]
    ends = [[program.buffers[end.buffer] for end in (each.source, each.target)] for each in transfers]
    assert not [pair for pair in ends if all(isinstance(buffer, L2Buffer) for buffer in pair)]
    kernels = [each for each in program.instructions if isinstance(each, Kernel)]
    holders = {
        program.buffers[part.access.buffer].columns[0] - each.column for each in kernels for part in each.inputs[0]
    }
    assert holders == {-1, 0, 1}


def test_a_calls_streams_carry_equal_traffic_though_a_map_is_read_more_often_than_the_weights():
    words, passes = 12_000, 7
    reads = tuple(Span(0, 1, ((100, 1), (words // 100, 200))) for _ in ("map", "constants"))
    cost = KernelCost(100, 100, 0, 4 * words * (passes + 1), 4, 4 * words, 4 * words, passes, 1)
    feeds = call_streams(reads, Span(1, 1, ((1, 1),)), cost, resolve_target(A080)).feeds
    starts = sorted(each.call_offset_words for chain in feeds for each in chain.slices)
    lengths = {start: end - start for start, end in itertools.pairwise([*starts, 2 * words])}
    traffic = [
        sum(lengths[each.call_offset_words] * (1 if each.span else passes) for each in chain.slices) for chain in feeds
    ]
    assert len(traffic) > 1 and max(traffic) < 1.25 * min(traffic)


def test_a_spread_program_is_less_than_twice_as_slow_at_the_highest_cost_of_a_write():
    target = resolve_target(A304)
    program = mapped(residual(blocks=4), target, effort="fast").program

    def cycles(write_cycles, word_cycles):
        control = replace(target.device.control, write_cycles=write_cycles, word_cycles=word_cycles)
        return simulate(program, replace(target, device=replace(target.device, control=control))).rounds[0].cycles

    assert cycles(4, 1.5) < cycles(90, 14) < 2 * cycles(4, 1.5)


@pytest.mark.parametrize(("ip", "strategy"), [(A304, "tensor_parallel"), (PHOENIX, "data_parallel")])
def test_a_concat_of_more_operands_than_a_pool_has_descriptors(ip, strategy):
    """On 38 columns, its spills are also read by several columns each, and their addresses used again."""
    count = 70
    inputs = ", ".join(f"float[1,3,6,6] x{at}" for at in range(count))
    nodes = " ".join(f"a{at} = Conv(x{at}, w)" for at in range(count))
    joined = ", ".join(f"a{at}" for at in range(count))
    text = f"net ({inputs}) => (float[1,{3 * count},6,6] y) {{ {nodes} y = Concat<axis=1>({joined}) }}"
    graph, target, plain = quantized_graph(from_text(text, w=(3, 3, 1, 1))), resolve_target(ip), resolve_target(A080)
    found = mapped(graph, target, strategy=strategy)
    assert outputs_of(found, target) == outputs_of(mapped(graph, plain, strategy="data_parallel"), plain)


def test_a_call_waits_before_it_overwrites_what_its_neighbour_reads():
    """The second Conv reads the pool's halo from its neighbour, and writes where the pool's own halo lay."""
    text = """net (float[1,3,224,224] x) => (float[1,64,56,56] y) { a = Conv<pads=[3,3,3,3], strides=[2,2]>(x, u)
        p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(a)
        b = Conv<pads=[1,1,1,1]>(p, v) c = Conv<pads=[1,1,1,1]>(b, w) y = Add(c, p) }"""
    model, target = from_text(text, u=(64, 3, 7, 7), v=(64, 64, 3, 3), w=(64, 64, 3, 3)), resolve_target(A304)
    assert check(mapped(quantized_graph(model), target, strategy="data_parallel").program, target) == ()


@pytest.mark.parametrize("ip", [PHOENIX, "PHOENIX_NPU_IP_O00_A004_M1", "STRIX_NPU_IP_O00_A032_M1"])
def test_random_plans_on_the_laptops(ip):
    graph, target, plain = random_graph(1), resolve_target(ip), resolve_target(A080)
    context = context_of(graph, target, 2)
    found = mapped(graph, target, 2, context.complete(random_sketch(context.problem, len(ip))))
    assert outputs_of(found, target) == outputs_of(mapped(graph, plain, 2, strategy="data_parallel"), plain)
