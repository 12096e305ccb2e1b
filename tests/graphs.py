"""Builds small ONNX models, and works out their values with NumPy in float64 as it goes."""

import os
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

OPSET = 20
TEST_ALL = os.environ.get("KILN_TEST_ALL") == "1"
# The relative error of one rounding.
ROUNDING = {"model": 2.0**-24, "fp16": 2.0**-11, "bf16": 2.0**-8}


def widened(array):
    array = np.asarray(array)
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def evaluate(node, arrays):
    with np.errstate(all="ignore"):
        evaluator = ReferenceEvaluator(node, opsets={"": OPSET})
        return widened(evaluator.run(None, dict(zip(node.input, arrays, strict=True)))[0])


def assert_close(got, expected, tolerance, label):
    """NaN is never close."""
    assert got.shape == expected.shape, f"{label} has the shape {got.shape}, not {expected.shape}"
    error = np.abs(got.astype(np.float64) - expected).max(initial=0)
    assert error <= tolerance, f"{label} is off by {error:.3g}, where {tolerance:.3g} is allowed"


def largest(array):
    return np.abs(array).max(initial=0)


@dataclass(eq=False)
class Value:
    graph: "Graph"
    name: str
    exact: list  # an array for each call

    @property
    def rank(self):
        return self.exact[0].ndim

    def __add__(self, other):
        return self.graph.Add(self, other)

    def __sub__(self, other):
        return self.graph.Sub(self, other)

    def __mul__(self, other):
        return self.graph.Mul(self, other)

    def __truediv__(self, other):
        return self.graph.Div(self, other)

    def __matmul__(self, other):
        return self.graph.MatMul(self, other)

    def transpose(self, *order):
        return self.graph.Transpose(self, perm=order)

    def reshape(self, *sizes):
        return self.graph.Reshape(self, sizes)


class Graph:
    """`graph.Relu(x)` adds a node. Each of `calls` gives the named dimensions their sizes in one run."""

    def __init__(self, dtype=np.float32, calls=({},), seed=0):
        self.dtype, self.calls, self.random = np.dtype(dtype), calls, np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights, self.values = [], [], [], []
        self.feeds = [{} for _ in calls]

    def _stored(self, array):
        array = np.asarray(array)
        return array.astype(self.dtype) if array.dtype.kind == "f" else array

    def _value(self, arrays):
        self.values.append(Value(self, f"v{len(self.values)}", [widened(array) for array in arrays]))
        return self.values[-1]

    def input(self, *shape, fill=None):
        """`fill` makes an array of a given shape."""
        fill = fill or self.random.standard_normal
        arrays = [self._stored(fill([call.get(size, size) for size in shape])) for call in self.calls]
        value = self._value(arrays)
        element = helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
        self.inputs.append(helper.make_tensor_value_info(value.name, element, shape))
        for feed, array in zip(self.feeds, arrays, strict=True):
            feed[value.name] = array
        return value

    def constant(self, array):
        value = self._value([self._stored(array)] * len(self.calls))
        self.weights.append(numpy_helper.from_array(self._stored(array), value.name))
        return value

    def weight(self, *shape, summed=1):
        """Scaled so that a sum of `summed` products is about 1."""
        return self.constant(self.random.standard_normal(shape) / max(summed, 1) ** 0.5)

    def add(self, operator, *operands, **attributes):
        operands = [each if isinstance(each, Value) else self.constant(each) for each in operands]
        names = [each.name for each in operands]
        node = helper.make_node(operator, names, [f"v{len(self.values)}"], **attributes)
        value = self._value([evaluate(node, call) for call in zip(*(o.exact for o in operands), strict=True)])
        self.nodes.append(node)
        return value

    def __getattr__(self, operator):
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *operands, **attributes: self.add(operator, *operands, **attributes)

    def save(self, path, outputs):
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        results = [helper.make_tensor_value_info(each.name, element, None) for each in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.weights)
        onnx.save(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=9), path
        )
        return path


# ---- Layers ----


def linear(x, columns):
    inner = x.exact[0].shape[-1]
    return x @ x.graph.weight(inner, columns, summed=inner) + x.graph.weight(columns)


def convolution(x, channels, window, group=1, **attributes):
    g, each = x.graph, x.exact[0].shape[1] // group
    weights = g.weight(channels, each, *window, summed=each * np.prod(window))
    return g.Conv(x, weights, g.weight(channels), group=group, **attributes)


def gelu(x):
    return x * (x.graph.Erf(x / 2**0.5) + 1.0) * 0.5


def layer_norm(x):
    g, length = x.graph, x.exact[0].shape[-1]
    return g.LayerNormalization(x, g.weight(length), g.weight(length))


def attention(q, k, v, mask=lambda scores: scores):
    scores = q @ k.transpose(0, 1, 3, 2) / q.exact[0].shape[-1] ** 0.5
    return q.graph.Softmax(mask(scores), axis=-1) @ v


def encoder_layer(x, heads, mask=lambda scores: scores):
    width = x.exact[0].shape[-1]
    q, k, v = (linear(x, width).reshape(0, 0, heads, -1).transpose(0, 2, 1, 3) for _ in range(3))
    mixed = attention(q, k, v, mask).transpose(0, 2, 1, 3).reshape(0, 0, width)
    x = layer_norm(x + linear(mixed, width))
    return layer_norm(x + linear(gelu(linear(x, 2 * width)), width))
