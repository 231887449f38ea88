"""Models that compile in an instant, for tests of the commands, the files and the runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import mapper

ROOT = Path(__file__).parent.parent
DIGITS = ROOT / "models" / "digits.onnx"
DIGITS_CALIBRATION = ROOT / "models" / "digits.calibration.npz"
DIGITS_TEST = ROOT / "models" / "digits.test.npz"
DIGITS_GOLD = ROOT / "models" / "digits.labels.txt"

A080 = "VE2802_NPU_IP_O16_A080_M3"
A128 = "VE2802_NPU_IP_O00_A128_M3"
A304 = "VE2802_NPU_IP_O00_A304_M3"


def from_text(text, **constants):
    """A model in ONNX's text form. A constant is an array, or the shape of seeded weights."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')
    generator = np.random.default_rng(0)
    for name, given in constants.items():
        if isinstance(given, tuple):
            given = (generator.standard_normal(given) / np.sqrt(np.prod(given[1:]))).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(given, name))
    return model


def conv_model():
    """RGB in, and twelve channels out: both ends need padding and reordering."""
    return from_text(
        "conv (float[N,3,6,10] x) => (float[N,12,6,10] y) { c = Conv<pads=[1,1,1,1]>(x, w) y = Relu(c) }",
        w=(12, 3, 3, 3),
    )


def rgbx_model():
    """Four channels last in, and sixteen scores out: both ends lie natively as they are."""
    return from_text(
        """rgbx (float[N,6,10,4] x) => (float[N,16] y) {
            t = Transpose<perm=[0,3,1,2]>(x) c = Conv(t, w) p = GlobalAveragePool(c) y = Flatten(p) }""",
        w=(16, 4, 3, 3),
    )


def split_model():
    """NPU, CPU, NPU. The first NPU result is an output too."""
    return from_text(
        """split (float[1,8,5,7] x) => (float[1,8,5,7] y, float[1,8,5,7] early) {
            early = Conv<pads=[1,1,1,1]>(x, w) s = Asinh(early) y = Conv<pads=[1,1,1,1]>(s, v) }""",
        w=(8, 8, 3, 3),
        v=(8, 8, 3, 3),
    )


def dense_model(width):
    """Its time is that of fetching its weights."""
    return from_text(f"dense (float[N,{width}] x) => (float[N,{width}] y) {{ y = MatMul(x, w) }}", w=(width, width))


def random_inputs(model, executions, seed=1):
    generator = np.random.default_rng(seed)
    shapes = {each.name: [dim.dim_value or 1 for dim in each.type.tensor_type.shape.dim] for each in model.graph.input}
    return {
        name: generator.standard_normal((executions * shape[0], *shape[1:]), dtype=np.float32)
        for name, shape in shapes.items()
    }


def compiled(model, folder, **options):
    defaults = {"ip": A080, "strategy": "data_parallel", "calibration": random_inputs(model, 16, seed=7)}
    mapper.compile(model, output=folder, **defaults | options)
    return folder


def reference(model, inputs):
    """onnxruntime's outputs, an execution at a time, joined."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    count = len(next(iter(inputs.values())))
    runs = [session.run(None, {name: array[i : i + 1] for name, array in inputs.items()}) for i in range(count)]
    return [np.concatenate(arrays) for arrays in zip(*runs, strict=True)]


def sqnr_db(expected, found):
    assert expected.shape == found.shape
    return 10 * np.log10(np.sum(expected.astype(float) ** 2) / (np.sum((expected - found.astype(float)) ** 2) + 1e-30))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
