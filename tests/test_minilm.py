"""The pretrained MiniLM gives ONNX Runtime's outputs at several shapes, from one loaded model."""

import os
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

ROOT = Path(__file__).parents[1]
DEMO = runpy.run_path(str(ROOT / "examples" / "demo.py"))
ACCURACY = runpy.run_path(str(ROOT / "bench" / "accuracy.py"))

# On these inputs, PyTorch's own fp16 is 0.14% to 0.24% off its fp32.
BOUNDS = {"model": ACCURACY["MODEL_PRECISION_BOUND"], "fp16": ACCURACY["REDUCED_PRECISION_FACTOR"] * 2.4e-3}

# Batch sizes and lengths. The first comes again, after others have had the model's memory.
SHAPES = [(1, 9), (3, 37), (2, 64), (1, 9)]
if os.environ.get("KILN_TEST_ALL") == "1":
    SHAPES += [(1, 2), (8, 16), (5, 129), (2, 512), (3, 37)]


@pytest.fixture(scope="module")
def files():
    try:
        return {name: DEMO["fetch"](name) for name in ("onnx/model.onnx", "tokenizer.json")}
    except ConnectionError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def model(files):
    return files["onnx/model.onnx"]


@pytest.fixture(scope="module")
def check(model):
    """Checks an answer against ONNX Runtime's, the padded positions included."""
    reference = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])

    def check(loaded, inputs, precision):
        actual = loaded.run(inputs)["last_hidden_state"]
        (expected,) = reference.run(None, inputs)
        assert ACCURACY["relative_error"](actual, expected) <= BOUNDS[precision], expected.shape

    return check


@pytest.fixture(scope="module")
def text(files):
    """Makes inputs of a given shape from real text. The first row is full, and the rest ever more padded."""
    ids = DEMO["tokenize"](files["tokenizer.json"], [" ".join(DEMO["SENTENCES"])])["input_ids"][0]
    start, words, end = ids[0], ids[1:-1], ids[-1]

    def text(batch, length):
        tokens = np.zeros((batch, length), np.int64)
        for row in range(batch):
            count = (length - 2) * (batch - row) // batch
            tokens[row, : count + 2] = [start, *np.resize(np.roll(words, -7 * row), count), end]
        mask = (tokens != 0).astype(np.int64)
        return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}

    return text


@pytest.mark.parametrize("precision", BOUNDS)
def test_one_model_serves_many_shapes(session, device, precision, model, text, check):
    loaded = session(model, device, precision)
    for batch, length in SHAPES:
        check(loaded, text(batch, length), precision)


def test_lengths_share_programs(session, device, model, text, check):
    loaded = session(model, device)
    lengths = range(17, 27)
    for length in lengths:
        check(loaded, text(2, length), "model")
    assert 1 <= loaded.programs <= len(lengths) // 2


@pytest.mark.parametrize("precision", BOUNDS)
def test_a_row_of_only_padding_stays_finite(session, device, precision, model, text):
    """The mask adds -3.4e38 to every score of that row, which is minus infinity in fp16."""
    inputs = text(3, 37)
    inputs["attention_mask"][1] = 0
    states = session(model, device, precision).run(inputs)["last_hidden_state"]
    assert states.shape == (3, 37, 384)
    assert np.isfinite(states).all()
