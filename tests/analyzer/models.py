from tests.small_models import from_text

AWKWARD_NAMES = (
    "<img src=x onerror=alert(1)>",
    "=1+2",
    '</script><b>"a", b</b>',
    "@cpu <i>x</i>",
    "%{x} \\N {a|b} &amp; $é$",
)


def awkward_model():
    """NPU with a Concat, CPU, NPU. Its names mean something to HTML, plotly, Graphviz or a spreadsheet."""
    model = from_text(
        """awkward (float[1,8,12,12] x) => (float[1,8,12,12] y) {
            a = Conv<pads=[1,1,1,1]>(x, w) b = Conv<pads=[1,1,1,1]>(a, v) c = Concat<axis=1>(a, b)
            d = Conv(c, u) s = Asinh(d) y = Conv<pads=[1,1,1,1]>(s, t) }""",
        w=(8, 8, 3, 3),
        v=(8, 8, 3, 3),
        u=(8, 16, 1, 1),
        t=(8, 8, 3, 3),
    )
    model.graph.name = "<u>net</u>"
    for node, name in zip((node for node in model.graph.node if node.op_type != "Concat"), AWKWARD_NAMES, strict=True):
        node.name = name
    return model


def cpu_model():
    return from_text("cpu (float[1,4] x) => (float[1,4] y) { y = Asinh(x) }")


def spilling_model():
    """Its feature maps of 2.5 MB do not fit the L2 of two columns."""
    return from_text(
        """spilling (float[1,4,200,200] x) => (float[1,4,200,200] y) {
            a = Conv(x, w) b = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(a) y = Conv(b, v) }""",
        w=(64, 4, 1, 1),
        v=(4, 64, 1, 1),
    )


def rounds_model():
    """NPU, CPU, NPU. Its first layer fetches weights and, apart from those, factors; its last has one pixel."""
    return from_text(
        """rounds (float[1,8,12,12] x) => (float[1,8,1,1] y) {
            [conv] a = Conv<pads=[1,1,1,1]>(x, w) [squash] s = Sigmoid(a) [scale] m = Mul(s, k)
            [second] b = Conv<pads=[1,1,1,1]>(m, v) [on_cpu] p = Asinh(b)
            [third] c = Conv<pads=[1,1,1,1]>(p, u) [pool] y = GlobalAveragePool(c) }""",
        w=(8, 8, 3, 3),
        k=(1, 8, 1, 1),
        v=(8, 8, 3, 3),
        u=(8, 8, 3, 3),
    )
