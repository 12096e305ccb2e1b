"""Models of one node, with their inputs at several sizes and the answers of a peer."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

MICROSOFT = "com.microsoft"
# Batch, new tokens and past tokens.
SIZES = [(2, 5, 3), (1, 1, 7), (3, 9, 0), (1, 18, 21)]


@dataclass
class Input:
    dtype: object
    shape: list  # of sizes, names and None


def node_model(operator, operands, attributes, opset, outputs=1):
    """An operand is an Input, a weight, or None where omitted. They are named x0, x1 and so on, and the
    results y0, y1. The opset is 0 for com.microsoft."""
    names = ["" if x is None else f"x{k}" for k, x in enumerate(operands)]
    inputs, weights = [], []
    for name, x in zip(names, operands, strict=True):
        if isinstance(x, Input):
            element = helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
            inputs.append(helper.make_tensor_value_info(name, element, x.shape))
        elif name:
            weights.append(numpy_helper.from_array(np.asarray(x), name))
    results = [f"y{k}" for k in range(outputs)]
    node = helper.make_node(operator, names, results, domain="" if opset else MICROSOFT, **attributes)
    graph = helper.make_graph([node], "test", inputs, [onnx.ValueInfoProto(name=y) for y in results], weights)
    opsets = [helper.make_opsetid("", opset or 21), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def onnx_runtime(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


@dataclass
class Case:
    """`inputs(*sizes)` lists arrays, None where omitted, and shapes that stand for random floats."""

    operator: str
    inputs: object
    attributes: dict = field(default_factory=dict)
    outputs: int = 1
    opset: int = 0  # none for com.microsoft
    sizes: list = field(default_factory=lambda: SIZES)
    formula: object = None  # for what ONNX Runtime cannot run on a CPU

    def feeds(self, dtype=np.float32):
        random = np.random.default_rng(0)

        def array(given):
            made = random.standard_normal(given) if isinstance(given, tuple) else np.asarray(given)
            return made.astype(dtype) if made.dtype.kind == "f" else made

        calls = [self.inputs(*sizes) for sizes in self.sizes]
        return [{f"x{k}": array(x) for k, x in enumerate(call) if x is not None} for call in calls]

    def model(self, feeds=None):
        """An axis is symbolic if its size differs between the calls."""
        feeds = feeds or self.feeds()

        def described(name):
            axes = zip(*(feed[name].shape for feed in feeds), strict=True)
            shape = [each[0] if len(set(each)) == 1 else "_".join(map(str, ("n", *each))) for each in axes]
            return Input(feeds[0][name].dtype, shape)

        operands = [
            None if x is None else described(f"x{k}") for k, x in enumerate(self.inputs(*self.sizes[0]))
        ]
        model = node_model(self.operator, operands, self.attributes, self.opset, self.outputs)
        if self.operator == "MultiHeadAttention":  # ONNX Runtime cannot infer the type of the scores
            for scores in model.graph.output[3:]:
                scores.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        return model

    def expected(self, feeds):
        feeds = [{k: x.astype(np.float32) if x.dtype.kind == "f" else x for k, x in f.items()} for f in feeds]
        if self.formula:
            return [self.formula(*feed.values()) for feed in feeds]
        peer = (ReferenceEvaluator if self.opset >= 23 else onnx_runtime)(self.model(feeds))
        return [peer.run(None, feed) for feed in feeds]


def integers(end, *shape, start=0, dtype=np.int32):
    return np.random.default_rng(1).integers(start, end, shape).astype(dtype)


def flags(*shape):
    return integers(3, *shape) > 0
