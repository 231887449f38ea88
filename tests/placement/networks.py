"""Small networks, each of which rewards one freedom of the Plan."""

import functools

from tests.placement.support import quantized_graph
from tests.small_models import from_text

SAME = "Conv<pads=[1,1,1,1]>"


@functools.cache
def forked():
    """Four independent branches between a stem and a join."""
    branches = " ".join(f"b{index} = {SAME}(s, w{index})" for index in range(4))
    text = f"""forked (float[1,16,14,18] x) => (float[1,32,14,18] y) {{
        s = Conv(x, stem) {branches} c = Concat<axis=1>(b0, b1, b2, b3) y = Conv(c, join) }}"""
    weights = {f"w{index}": (16, 32, 3, 3) for index in range(4)}
    return quantized_graph(from_text(text, stem=(32, 16, 1, 1), join=(32, 64, 1, 1), **weights))


@functools.cache
def residual(blocks=2):
    lines, weights = [], {}
    for at in range(blocks):
        lines.append(f"a{at} = Conv(x{at}, p{at}) b{at} = {SAME}(a{at}, q{at}) c{at} = Conv(b{at}, r{at})")
        lines.append(f"x{at + 1} = Add(c{at}, x{at})")
        weights |= {f"p{at}": (64, 128, 1, 1), f"q{at}": (64, 64, 3, 3), f"r{at}": (128, 64, 1, 1)}
    text = f"residual (float[1,128,28,24] x0) => (float[1,128,28,24] x{blocks}) {{ {' '.join(lines)} }}"
    return quantized_graph(from_text(text, **weights))


@functools.cache
def dense():
    """All its time goes to fetching weights."""
    text = "dense (float[1,768] x) => (float[1,256] y) { a = MatMul(x, w) r = Relu(a) y = MatMul(r, v) }"
    return quantized_graph(from_text(text, w=(768, 1024), v=(1024, 256)))


@functools.cache
def deep_and_large():
    """Its inner maps are larger than a unit's L2."""
    text = f"""large (float[1,4,320,256] x) => (float[1,4,320,256] y) {{
        a = {SAME}(x, w) r = Relu(a) b = Conv(r, v) s = Relu(b) y = {SAME}(s, u) }}"""
    return quantized_graph(from_text(text, w=(32, 4, 3, 3), v=(32, 32, 1, 1), u=(4, 32, 3, 3)))


@functools.cache
def with_class_token():
    """A constant row stands before the computed ones."""
    text = """tokens (float[1,6,16] x) => (float[1,7,8] y) {
        a = MatMul(x, w) c = Concat<axis=1>(token, a) y = MatMul(c, v) }"""
    return quantized_graph(from_text(text, w=(16, 16), token=(1, 1, 16), v=(16, 8)), "bf16")


@functools.cache
def attention():
    """Its scores are larger than a unit's L2."""
    heads = " ".join(f"{name}1 = MatMul(x, w{name}) {name} = Reshape({name}1, shape)" for name in "qkv")
    text = f"""attention (float[1,640,128] x) => (float[1,640,4,32] y) <int64[4] shape = {{1, 640, 4, 32}}> {{ {heads}
        a = Transpose<perm=[0,2,1,3]>(q) b = Transpose<perm=[0,2,3,1]>(k) c = Transpose<perm=[0,2,1,3]>(v)
        s = MatMul(a, b) p = Softmax<axis=-1>(s) o = MatMul(p, c) y = Transpose<perm=[0,2,1,3]>(o) }}"""
    return quantized_graph(from_text(text, wq=(128, 128), wk=(128, 128), wv=(128, 128)))
