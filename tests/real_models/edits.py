"""The changes that make models comparable between runtimes."""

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


def quantised_values(model):
    """Makes outputs of the values that the model quantises, and returns the nodes that read them."""
    readers = [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    for name in dict.fromkeys(node.input[0] for node in readers):
        _expose(model.graph, name)
    return readers


def read_from_inputs(model, readers):
    """Gives each node a new input of the model to read. Returns the name that each input stands in for."""
    replaced = {f"given{index}": node.input[0] for index, node in enumerate(readers)}
    for name, node in zip(replaced, readers, strict=True):
        node.input[0] = name
        model.graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
    return replaced


def without_kokoro_source(fetch):
    """Kokoro's vocoder is excited by a source whose phase is as good as random: it is the angle of bins
    that hold only rounding errors. A change in the style's last bit moves ONNX Runtime's spectrogram by half.
    So the source is set to zero, and what lies ahead of it is output."""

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
