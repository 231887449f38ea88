"""The estimate against the program that it foresees, where L2 or DDR is the limit."""

from mapper.placement import Grid, Spot, Units
from mapper.placement.cost.costed_plan import cost_plan
from mapper.placement.sketch import Sketch
from mapper.target import resolve_target
from tests.placement.networks import SAME
from tests.placement.support import context_of, quantized_graph
from tests.small_models import A080, from_text


def test_a_reader_of_many_stripes_leaves_room_to_gather_them():
    text = f"""stem (float[1,4,299,299] x) => (float[1,64,73,73] y) {{
        a = Conv<strides=[2,2]>(x, u) b = Conv(a, w) c = {SAME}(b, v)
        y = MaxPool<kernel_shape=[3,3], strides=[2,2]>(c) }}"""
    graph = quantized_graph(from_text(text, u=(32, 4, 3, 3), w=(32, 32, 3, 3), v=(64, 32, 3, 3)))
    context = context_of(graph, resolve_target(A080))
    *stem, pool = context.problem.layers
    spots = dict.fromkeys(stem, Spot(0, Grid(width=2))) | {pool: Spot(0, Grid(channels=2))}
    costed = cost_plan(context.costs(Units(1, 2)), Sketch(Units(1, 2), (tuple(stem), (pool,)), spots))
    assert len(costed.plan.chains) == 2 and context.evaluate(costed.plan) < 1.1 * costed.cycles


def test_a_strided_window_keeps_the_stripe_before():
    def working_bytes(size):
        text = f"""m (float[1,8,256,256] x) => (float[1,8,128,128] y) {{
            a = Conv(x, w) r = Relu(a) y = Conv<strides=[2,2], pads=[{size - 2},{size - 2},0,0]>(r, v) }}"""
        graph = quantized_graph(from_text(text, w=(64, 8, 1, 1), v=(8, 64, size, size)))
        context = context_of(graph, resolve_target(A080))
        names, costs = tuple(context.problem.layers), context.costs(Units(1, 1))
        cost = costs.place(names, dict.fromkeys(names, Spot(0, Grid()))).chooser.choose(1 << 20, 1 << 18)
        return cost.working_bytes * cost.cuts.rows / (256 * 256 * 64)

    assert working_bytes(2) < 2 < working_bytes(3)


def test_blocks_of_a_maps_channels_pay_for_their_short_runs():
    text = "m (float[1,96,80,160] x, float[1,96,80,160] z) => (float[1,96,80,160] y) { y = Add(x, z) }"
    context = context_of(quantized_graph(from_text(text)), resolve_target(A080))
    (name,), costs = context.problem.layers, context.costs(Units(5, 2))
    chooser = costs.place((name,), {name: Spot(0, Grid())}).chooser
    by_rows, by_channels = (
        chooser._cost(*chooser._share.orders(areas, blocks)[:1], 0.0, ping_pong=True).map_traffic_cycles
        for areas, blocks in ((Grid(rows=20), 1), (Grid(rows=4), 6))
    )
    assert by_channels > 2 * by_rows
