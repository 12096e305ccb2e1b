"""The changes that make models comparable between runtimes."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

KOKORO_SOURCE = "/decoder/decoder/generator/Concat_3_output_0"  # 11 magnitudes and 11 phases a frame
# What reaches the vocoder: pitch, energy and the decoded phonemes.
KOKORO_AHEAD = [
    "/encoder/F0_proj/Conv_output_0",
    "/encoder/N_proj/Conv_output_0",
    "/decoder/decoder/decode.3/Div_4_output_0",
]


def _expose(graph, name):
    graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))


def _replace(graph, name, steps, **constants):
    """Puts steps of (operator, inputs, output) between a tensor, which they call "old", and its readers, who
    get "new"."""

    def full(local):
        return name if local == "new" else f"{name}/{local}"

    index = next(index for index, node in enumerate(graph.node) if name in node.output)
    graph.node[index].output[0] = full("old")
    graph.initializer.extend(numpy_helper.from_array(array, full(key)) for key, array in constants.items())
    for place, (operator, inputs, output) in enumerate(steps, index + 1):
        graph.node.insert(place, helper.make_node(operator, [full(each) for each in inputs], [full(output)]))


def pin_durations(model):
    """Seeded weights would give a phoneme any length. The lengths before rounding are compared instead, and
    the shapes still depend on data."""
    (rounding,) = (node for node in model.graph.node if node.op_type in ("Ceil", "Round"))
    _expose(model.graph, rounding.input[0])
    _replace(model.graph, rounding.output[0], [("Clip", ["old", "two", "two"], "new")], two=np.float32(2))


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


def _seed_kokoro_source(graph):
    """Zeros would not do: the norms that follow would magnify rounding errors. A NaN still gets through."""
    noise = np.random.default_rng(0).uniform(-np.pi, np.pi, (1, 22, 8192)).astype(np.float32)
    noise[:, :11] = np.abs(noise[:, :11]) / 20
    steps = [
        ("Shape", ["old"], "shape"),
        ("Slice", ["noise", "origin", "shape"], "part"),
        ("Sub", ["old", "old"], "zeros"),
        ("Add", ["part", "zeros"], "new"),
    ]
    _replace(graph, KOKORO_SOURCE, steps, noise=noise, origin=np.zeros(3, np.int64))


def with_seeded_source(fetch):
    """Kokoro's vocoder is excited by a source that is as good as random, since it holds the phases of bins
    that are only rounding errors: a change in the style's last bit moves ONNX Runtime's spectrogram by half.
    So both runtimes get the same noise in its place, and output what lies ahead of it."""

    def fill(folder):
        fetch(folder)
        path = folder / "model.onnx"
        model = onnx.load(path)
        for name in KOKORO_AHEAD:
            _expose(model.graph, name)
        _seed_kokoro_source(model.graph)
        path.unlink()  # it is a link into the hub's cache
        onnx.save(model, path)

    return fill
