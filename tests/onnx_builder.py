"""A small builder of ONNX models for tests.

g = GraphBuilder(seed=1)
x = g.input("x", (1, 3, 12, 20))
model = g.model(g.op("Relu", g.conv(x, 8, kernel=3, pads=[1, 1, 1, 1])))
"""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class GraphBuilder:
    def __init__(self, seed=0, opset=17, name="test"):
        self.random = np.random.default_rng(seed)
        self.opset, self.name = opset, name
        self.nodes, self.inputs, self.initializers = [], [], []

    def input(self, name, shape, dtype=np.float32):
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def constant(self, values, name=None):
        """Arrays keep their type; Python floats become float32, and integers int64."""
        array = np.asarray(values)
        if array.dtype == np.float64 and not isinstance(values, np.ndarray):
            array = array.astype(np.float32)
        self.initializers.append(numpy_helper.from_array(array, name or f"constant{len(self.initializers)}"))
        return self.initializers[-1].name

    def weights(self, *shape, scale=1.0):
        return np.asarray(self.random.normal(size=shape) * scale, np.float32)

    def op(self, op_type, *inputs, outputs=1, name=None, **attributes):
        """Inputs that are not names become constants. `outputs` is a count or a list of names."""
        name = name or f"{op_type.lower()}{len(self.nodes)}"
        results = [f"{name}_{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op_type, names, results, name, **attributes))
        return results[0] if len(results) == 1 else results

    def shape(self, value):
        graph = onnx.shape_inference.infer_shapes(self._assemble([]), data_prop=True).graph
        found = next(each for each in (*graph.input, *graph.value_info) if each.name == value)
        return tuple(dim.dim_value for dim in found.type.tensor_type.shape.dim)

    def conv(self, x, channels, kernel=1, group=1, bias=True, **attributes):
        shape = self.shape(x)
        kernel = (kernel,) * (len(shape) - 2) if isinstance(kernel, int) else tuple(kernel)
        inputs = shape[1] // group
        weights = self.weights(channels, inputs, *kernel, scale=(1.5 / (inputs * np.prod(kernel))) ** 0.5)
        return self.op(
            "Conv", x, weights, *([self.weights(channels, scale=0.2)] if bias else []), group=group, **attributes
        )

    def dense(self, x, outputs):
        inputs = self.shape(x)[-1]
        return self.op(
            "Add",
            self.op("MatMul", x, self.weights(inputs, outputs, scale=inputs**-0.5)),
            self.weights(outputs, scale=0.2),
        )

    def batch_norm(self, x):
        channels = self.shape(x)[1]
        gain, variance = self.random.uniform(0.5, 1.5, (2, channels)).astype(np.float32)
        return self.op(
            "BatchNormalization",
            x,
            gain,
            self.weights(channels, scale=0.2),
            self.weights(channels, scale=0.2),
            variance,
        )

    def model(self, *outputs):
        """Outputs are declared as ONNX infers them, or as float32 of unknown shape."""
        graph = onnx.shape_inference.infer_shapes(self._assemble([])).graph
        known = {each.name: each for each in (*graph.input, *graph.value_info)}
        return self._assemble(
            [known.get(name, helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)) for name in outputs]
        )

    def _assemble(self, outputs):
        graph = helper.make_graph(self.nodes, self.name, self.inputs, outputs, self.initializers)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def random_inputs(model, seed=0, executions=1):
    """By name, joined on axis 0: normal floats and small integers. Open dimensions are 1."""
    random = np.random.default_rng(seed)
    constants = {tensor.name for tensor in model.graph.initializer}
    feeds = {}
    for value in (each for each in model.graph.input if each.name not in constants):
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        shape = [max(dim.dim_value, 1) for dim in value.type.tensor_type.shape.dim]
        shape[:1] = [size * executions for size in shape[:1]]
        values = (
            random.normal(size=shape) if dtype.kind == "f" else random.integers(0, 2 if dtype.kind == "b" else 8, shape)
        )
        feeds[value.name] = np.asarray(values).astype(dtype)
    return feeds


def run_onnxruntime(model, feeds):
    """The outputs of one execution, with no graph optimisation."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"]).run(
        None, feeds
    )
