"""Makes a model's calls on a runtime, and measures how far two runtimes' answers lie apart."""

import numpy as np
import onnxruntime

from .samples import spectrogram


def onnx_runtime(path):
    """A function from named inputs to named outputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Tests run side by side.
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Else its 8-bit products saturate on processors without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def answers(model, folder, run):
    """The outputs of each of the model's calls."""
    results = []

    def record(inputs):
        results.append(run(inputs))
        return results[-1]

    model.calls(record, folder)
    return results


def errors(model, actual, expected):
    """The relative L2 error of every output of every call. It is NaN if any element is."""
    found = {}
    for call, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        for name, right in theirs.items():
            label, given = f"{name} of call {call}", ours[name]
            assert (given.dtype, given.shape) == (right.dtype, right.shape), label
            if name == model.audio:
                given, right = spectrogram(given, 512, 128), spectrogram(right, 512, 128)
            right = right.astype(np.float64)
            found[label] = float(np.linalg.norm(given - right) / np.linalg.norm(right))
    return found
