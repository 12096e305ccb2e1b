"""The changes that make speech models comparable between runtimes."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

KOKORO_VOCODER = "/decoder/decoder/generator/"
# What reaches the vocoder: pitch, energy and the decoded phonemes.
KOKORO_AHEAD = [
    "/encoder/F0_proj/Conv_output_0",
    "/encoder/N_proj/Conv_output_0",
    "/decoder/decoder/decode.3/Div_4_output_0",
]
# In logarithms, so that quiet frames count too.
KOKORO_SPECTRUM = f"{KOKORO_VOCODER}conv_post/Conv_output_0"


def _expose(graph, name):
    graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))


def _pin(graph, name, value):
    """Clamps a tensor to one value. Shapes that depended on its data still do."""
    index = next(index for index, node in enumerate(graph.node) if name in node.output)
    graph.node[index].output[0] = free = f"{name}/free"
    graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), f"{name}/pin"))
    graph.node.insert(index + 1, helper.make_node("Clip", [free, f"{name}/pin", f"{name}/pin"], [name]))


def pin_durations(model):
    """Seeded weights would give a phoneme any length. The lengths before rounding are compared instead."""
    (rounding,) = (node for node in model.graph.node if node.op_type in ("Ceil", "Round"))
    _expose(model.graph, rounding.input[0])
    _pin(model.graph, rounding.output[0], 2)


def without_kokoro_source(fetch):
    """Kokoro's vocoder is excited by a source whose phase is as good as random: it is the angle of bins
    that hold only rounding errors. So the source is set to zero, and what lies ahead of it is output."""

    def fill(folder):
        fetch(folder)
        path = folder / "model.onnx"
        model = onnx.load(path)
        for name in [*KOKORO_AHEAD, KOKORO_SPECTRUM]:
            _expose(model.graph, name)
        _pin(model.graph, f"{KOKORO_VOCODER}Concat_3_output_0", 0)
        path.unlink()  # it is a link into the hub's cache
        onnx.save(model, path)

    return fill
