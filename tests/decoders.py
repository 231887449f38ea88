"""Tiny language models, in the forms that the exporters write."""

import numpy as np
import onnx

from tests.onnx_builder import GraphBuilder

CONTRIB = {"domain": "com.microsoft"}
VOCABULARY, WIDTH, HEADS, SHARED, DEPTH = 40, 64, 4, 2, 16


def _four_bits(g, x, inputs, outputs):
    codes = g.random.integers(0, 256, (outputs, inputs // 32, 16)).astype(np.uint8)
    scales = g.weights(outputs, inputs // 32, scale=0.2 * inputs**-0.5)
    return g.op("MatMulNBits", x, codes, scales, K=inputs, N=outputs, bits=4, block_size=32, **CONTRIB)


def _fused(g, x, pasts, presents, tables):
    """As onnxruntime's model builder has it: the cache keeps its size."""
    last = g.op("Cast", g.op("Sub", g.op("ReduceSum", "attention_mask", [1], keepdims=0), 1), to=6)
    total = g.op("Cast", g.op("Gather", g.op("Shape", "attention_mask"), 1), to=6)
    packed = _four_bits(g, x, WIDTH, (HEADS + 2 * SHARED) * DEPTH)
    outputs, counts = [f"mixed{len(g.nodes)}", *presents], {"num_heads": HEADS, "kv_num_heads": SHARED}
    operands = packed, "", "", *pasts, last, total, *tables
    return g.op("GroupQueryAttention", *operands, outputs=outputs, do_rotary=1, **counts, **CONTRIB)[0]


def _growing(g, x, pasts, presents, tables):
    q, k, v = (_four_bits(g, x, WIDTH, count * DEPTH) for count in (HEADS, SHARED, SHARED))
    q, k = (
        g.op("RotaryEmbedding", each, *tables, "position_ids", num_heads=n) for each, n in ((q, HEADS), (k, SHARED))
    )
    rows = g.op("Concat", [1, 1], g.op("Shape", "input_ids", start=1), [1], axis=0)
    mask = g.op("Expand", g.op("Cast", "attention_mask", to=9), rows)
    outputs, counts = [f"mixed{len(g.nodes)}", *presents], {"q_num_heads": HEADS, "kv_num_heads": SHARED}
    return g.op("Attention", q, k, v, mask, *pasts, outputs=outputs, is_causal=1, **counts)[0]


def language_model(form, layers=1):
    g = GraphBuilder(opset=23, name=form)
    g.input("input_ids", ("batch", "tokens"), np.int64)
    g.input("attention_mask", ("batch", "total"), np.int64)
    if form == "growing":
        g.input("position_ids", ("batch", "tokens"), np.int64)
    angles = np.arange(32, dtype=np.float32)[:, None] * 0.5 ** np.arange(DEPTH // 2, dtype=np.float32)
    tables = [g.constant(each(angles)) for each in (np.cos, np.sin)]
    x, outputs = g.op("Gather", g.weights(VOCABULARY, WIDTH), "input_ids"), ["logits"]
    for layer in range(layers):
        names = [f"{layer}.key", f"{layer}.value"]
        shape = ("batch", SHARED, "past", DEPTH if form == "growing" else "depth")
        pasts = [g.input(f"past_key_values.{name}", shape) for name in names]
        outputs += [f"present.{name}" for name in names]
        normal = g.op("RMSNormalization", x, 1.5 + g.weights(WIDTH, scale=0.1))
        mixed = (_growing if form == "growing" else _fused)(g, normal, pasts, outputs[-2:], tables)
        x = g.op("Add", x, _four_bits(g, mixed, WIDTH, WIDTH))
    g.op("Identity", _four_bits(g, x, WIDTH, VOCABULARY), outputs=["logits"])
    model = g.model(*outputs)
    for output in model.graph.output:
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, None))
    return model


def whole_sequence(model, tokens):
    """The feeds that give every token's logits at once, from an empty cache."""
    feeds = {"input_ids": [tokens], "attention_mask": [[1] * len(tokens)], "position_ids": [range(len(tokens))]}
    empty = np.zeros((1, SHARED, 0, DEPTH), np.float32)
    return {each.name: np.array(feeds[each.name]) if each.name in feeds else empty for each in model.graph.input}
