"""Models as people download them give ONNX Runtime's outputs, at several shapes from one loaded model."""

import functools
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
import real_models
from graphs import TEST_ALL
from real_models import MODELS, compare, edits
from real_models.calls import sentences
from real_models.catalogue import FP32
from real_models.sources import Unavailable

ACCURACY = runpy.run_path(str(Path(__file__).parents[1] / "bench" / "accuracy.py"))
# On these inputs, PyTorch's own fp16 is 0.14% to 0.24% off its fp32.
MINILM_BOUNDS = {
    "model": ACCURACY["MODEL_PRECISION_BOUND"],
    "fp16": ACCURACY["REDUCED_PRECISION_FACTOR"] * 2.4e-3,
}

if real_models.PACKS:
    CHOSEN = [name for name in MODELS if real_models.packed(name).exists()]
    assert CHOSEN, f"{real_models.PACKS} holds no packed model"
else:
    CHOSEN = [name for name, model in MODELS.items() if model.small or TEST_ALL]


def folder_of(name):
    try:
        return real_models.folder_of(name)
    except Unavailable as error:
        pytest.skip(str(error))


@functools.cache
def expected(name):
    folder = folder_of(name)
    return compare.answers(MODELS[name], folder, compare.onnx_runtime(folder / "model.onnx"))


def assert_within(errors, bound):
    assert errors
    assert {label: error for label, error in errors.items() if not error <= bound} == {}


def errors_of(session, device, name):
    model, folder = MODELS[name], folder_of(name)
    loaded = session(folder / "model.onnx", device)
    errors = compare.errors(model, compare.answers(model, folder, loaded.run), expected(name))
    print(f"error {max(errors.values()):.1e}, {loaded.kernels} kernels, {loaded.programs} programs")
    return errors


@pytest.mark.parametrize("name", [name for name in CHOSEN if not MODELS[name].chaotic])
def test_model_matches_onnx_runtime(session, device, name):
    assert_within(errors_of(session, device, name), MODELS[name].bound)


@pytest.mark.parametrize("name", [name for name in CHOSEN if MODELS[name].chaotic])
class TestQuantisedActivations:
    """An activation that rounds the other way sets off many more. ONNX Runtime's own answer for a hundred
    tokens often moves by 10% when the norms' weights change in their last bit, so no bound holds for every
    call of the whole model."""

    def test_short_calls_match_as_a_rule(self, session, device, name):
        errors = errors_of(session, device, name).values()
        assert np.median(list(errors)) <= MODELS[name].bound, errors

    def test_every_step_matches_from_the_same_activations(self, session, device, name, tmp_path):
        folder = folder_of(name)
        model = onnx.load(folder / "model.onnx")
        readers = edits.quantised_values(model)
        reference = compare.onnx_runtime(model.SerializeToString())
        replaced = edits.read_from_inputs(model, readers)
        onnx.save(model, tmp_path / "steps.onnx")
        loaded = session(tmp_path / "steps.onnx", device)
        for batch, length in [(3, 37), (2, 64)]:
            inputs = sentences(folder, batch, length)
            right = reference(inputs)
            ours = loaded.run(inputs | {given: right[value] for given, value in replaced.items()})
            assert_within(compare.errors(MODELS[name], [ours], [right]), FP32)


@pytest.fixture(scope="module")
def minilm():
    return folder_of("minilm")


@pytest.fixture(scope="module")
def check(minilm):
    """Checks MiniLM's answers at these batch sizes and lengths, the padded positions included."""
    reference = compare.onnx_runtime(minilm / "model.onnx")

    def check(loaded, shapes, precision):
        calls = [sentences(minilm, batch, length) for batch, length in shapes]
        errors = compare.errors(MODELS["minilm"], map(loaded.run, calls), map(reference, calls))
        assert_within(errors, MINILM_BOUNDS[precision])

    return check


@pytest.mark.parametrize("precision", MINILM_BOUNDS)
def test_minilm_keeps_its_precision(session, device, precision, minilm, check):
    shapes = [(1, 9), (3, 37)] + ([(1, 2), (8, 16), (5, 129), (2, 512), (3, 37)] if TEST_ALL else [])
    check(session(minilm / "model.onnx", device, precision), shapes, precision)


def test_lengths_share_programs(session, device, minilm, check):
    loaded = session(minilm / "model.onnx", device)
    shapes = [(2, length) for length in range(17, 27)]
    check(loaded, shapes, "model")
    assert 1 <= loaded.programs <= len(shapes) // 2


@pytest.mark.parametrize("precision", MINILM_BOUNDS)
def test_a_row_of_only_padding_stays_finite(session, device, precision, minilm):
    """The mask adds -3.4e38 to every score of that row, which is minus infinity in fp16."""
    inputs = sentences(minilm, 3, 37)
    inputs["attention_mask"][1] = 0
    states = session(minilm / "model.onnx", device, precision).run(inputs)["last_hidden_state"]
    assert states.shape == (3, 37, 384)
    assert np.isfinite(states).all()
