"""Packs models for a machine with no network. A large model's weights stay behind, and are drawn there."""

import json
import zipfile

import numpy as np
import onnx
from onnx import numpy_helper

from .edits import pin_durations

MOST_REAL_BYTES = 50_000_000
LEAST_SEEDED_ELEMENTS = 4096  # above any bias or norm, whose signs and sizes matter
WEIGHT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
SEEDED = "mean and spread: "


def _weights(graph):
    constants = [each.t for node in graph.node for each in node.attribute if each.HasField("t")]
    return [tensor for tensor in [*graph.initializer, *constants] if tensor.data_type in WEIGHT_TYPES]


def _dtype(tensor):
    return onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)


def _strip(tensor):
    values = numpy_helper.to_array(tensor)
    if values.size >= LEAST_SEEDED_ELEMENTS:
        moments = [values.mean(dtype=np.float64), values.std(dtype=np.float64)]
        tensor.doc_string = SEEDED + json.dumps(moments)
        tensor.ClearField("raw_data")
        tensor.ClearField("float_data")


def _draw(tensor, random):
    mean, spread = json.loads(tensor.doc_string.removeprefix(SEEDED))
    values = random.standard_normal(tuple(tensor.dims), np.float32) * spread + mean
    tensor.raw_data = values.astype(_dtype(tensor), copy=False).tobytes()


def _transpose_bytes(tensor, shape):
    """Exponents compress well once they lie together."""
    if tensor.raw_data:
        tensor.raw_data = np.frombuffer(tensor.raw_data, np.uint8).reshape(shape).T.tobytes()


def pack(folder, speaks, file):
    model = onnx.load(folder / "model.onnx")
    seeded = (folder / "model.onnx").stat().st_size > MOST_REAL_BYTES
    if seeded and speaks:
        pin_durations(model)
    for tensor in _weights(model.graph):
        if seeded:
            _strip(tensor)
        _transpose_bytes(tensor, (-1, _dtype(tensor).itemsize))
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.onnx", model.SerializeToString())
        for companion in folder.glob("*.json"):
            archive.write(companion, companion.name)


def unpack(file, folder):
    with zipfile.ZipFile(file) as archive:
        archive.extractall(folder)
    model, random = onnx.load(folder / "model.onnx"), np.random.default_rng(0)
    for tensor in _weights(model.graph):
        _transpose_bytes(tensor, (_dtype(tensor).itemsize, -1))
        if tensor.doc_string.startswith(SEEDED):
            _draw(tensor, random)
    onnx.save(model, folder / "model.onnx")
