"""Models of one node, with their inputs at several sizes and the answers of a peer."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator

MICROSOFT = "com.microsoft"
# Batch, new tokens and past tokens.
SIZES = [(2, 5, 3), (1, 1, 7), (3, 9, 0), (1, 18, 21)]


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

    def model(self, feeds):
        """An axis is symbolic if its size differs between the calls."""
        inputs = []
        for name, first in feeds[0].items():
            axes = zip(*(feed[name].shape for feed in feeds), strict=True)
            shape = [
                sizes[0] if len(set(sizes)) == 1 else "_".join(map(str, ("n", *sizes))) for sizes in axes
            ]
            inputs.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(first.dtype), shape)
            )
        names = ["" if x is None else f"x{k}" for k, x in enumerate(self.inputs(*self.sizes[0]))]
        results = [f"y{k}" for k in range(self.outputs)]
        node = helper.make_node(
            self.operator, names, results, domain="" if self.opset else MICROSOFT, **self.attributes
        )
        outputs = [onnx.ValueInfoProto(name=name) for name in results]
        if self.operator == "MultiHeadAttention":  # ONNX Runtime cannot infer the type of the scores
            outputs[3:] = [
                helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in results[3:]
            ]
        graph = helper.make_graph([node], "test", inputs, outputs)
        opsets = [helper.make_opsetid("", self.opset or 21), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def expected(self, feeds):
        feeds = [{k: x.astype(np.float32) if x.dtype.kind == "f" else x for k, x in f.items()} for f in feeds]
        if self.formula:
            return [self.formula(*feed.values()) for feed in feeds]
        model = self.model(feeds)
        if self.opset >= 23:
            peer = ReferenceEvaluator(model)
        else:
            peer = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        return [peer.run(None, feed) for feed in feeds]


def integers(end, *shape, start=0, dtype=np.int32):
    return np.random.default_rng(1).integers(start, end, shape).astype(dtype)


def flags(*shape):
    return integers(3, *shape) > 0
