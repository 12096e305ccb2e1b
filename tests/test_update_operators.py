"""Prefix folds, sorting, scatters, selections, recurrent layers and random numbers, as models of one node."""

import math
from dataclasses import replace

import numpy as np
import onnx
import pytest
from graphs import TEST_ALL, largest
from library import KilnError
from one_node import Case, flags, integers

# Round the edges of the blocks that folds and sorts work in, and of their levels.
LENGTHS = [(5,), (1,), (0,), (32,), (33,), (256,), (257,), (1025,), (5000,)]
SMALL = [(5,), (1,), (0,), (12,)]


def node(operator, inputs, sizes=LENGTHS, outputs=1, opset=18, formula=None, **attributes):
    return Case(operator, inputs, attributes, outputs, opset, sizes, formula)


def longs(end, *shape, start=0):
    return integers(end, *shape, start=start, dtype=np.int64)


def ties(*shape):
    return integers(20, *shape, start=-20) / 4


def with_extremes(*shape):
    return np.array([np.nan, np.inf, -np.inf, 0.0, 1.0, -2.0])[integers(6, *shape)]


# ---- Prefix folds and sorting ----


def log_sums(x):
    with np.errstate(invalid="ignore"):
        return [np.logaddexp.accumulate(x.astype(np.float64), 1).astype(x.dtype)]


def far_apart(n):
    x = ties(3, n) * 100
    x[0, : n // 2], x[1, n // 2 : n // 2 + 2], x[2, n // 2 : n // 2 + 1] = -np.inf, np.inf, np.nan
    return [x]


def top(fill, k, largest):
    """Only recent releases of ONNX Runtime order NaN."""

    def formula(x, _=None):
        ranks = np.where(np.isnan(x), 2e9, np.clip(x, -1e9, 1e9))
        order = np.argsort(-ranks if largest else ranks, 1, kind="stable")[:, :k]
        return [np.take_along_axis(x, order, 1), order]

    sizes = [(k,), (k + 3,), (700,)]
    return node("TopK", lambda n: [fill(2, n, 3)], sizes, 2, 9, formula, axis=1, k=k, largest=largest)


ORDERED = {
    "sum": node("CumSum", lambda n: [(2, n), np.int64(1)]),
    "sum backwards": node("CumSum", lambda n: [longs(1 << 40, n, 3), np.int32(-2)], exclusive=1, reverse=1),
    "sum of four levels": node("CumSum", lambda n: [integers(9, n), np.int64(0)], [(40000,)], exclusive=1),
    "product": node(
        "CumProd",
        lambda n: [1 + ties(2, n) / 64, np.int64(1)],
        opset=26,
        formula=lambda x, _: [np.cumprod(x, 1, np.float64).astype(x.dtype)],
    ),
    "log of sums": node("LogCumSumExp", far_apart, opset=29, formula=log_sums, axis=1),
    "whole sort": node("TopK", lambda n: [ties(2, n), [n]], [*LENGTHS[3:], (2,), (1,)], 2),
    "least half": node("TopK", lambda n: [longs(99, n, 2), [n // 2]], LENGTHS[3:], 2, axis=0, largest=0),
    "fixed sort": node("TopK", lambda n: [ties(n), [300]], [(1500,)], 2),
    **{
        f"{k} {'largest' if way else 'least'} of {fill.__name__}": top(fill, k, way)
        for fill, k in [(ties, 1), (with_extremes, 6), (with_extremes, 40)]
        for way in (0, 1)
    },
}


# ---- Scatters ----


def elements(reduction, fill=ties):
    def inputs(n):
        return [fill(4, 6, 3), longs(6, 3, n, 3, start=-6), fill(3, n, 3)]

    return node("ScatterElements", inputs, SMALL, axis=1, reduction=reduction)


def means(x, picks, updates):
    sums, counts = x.astype(np.float64), np.ones(x.shape)
    np.add.at(sums, tuple(picks.T), updates)
    np.add.at(counts, tuple(picks.T), 1)
    return [(sums / counts if x.dtype.kind == "f" else sums // counts).astype(x.dtype)]


def tuples(reduction, fill=ties, **options):
    def inputs(n):
        return [fill(3, 2, 8), longs(2, n, 2, start=-2), fill(n, 8)]

    return node("ScatterND", inputs, SMALL, reduction=reduction, **options)


def backwards(n):
    return np.arange(n)[::-1]


def cache(starts, mode):
    def formula(past, new, first):
        present = past.copy()
        for b, start in enumerate(first):
            present[b][:, (start + np.arange(new.shape[2])) % past.shape[2]] = new[b]
        return [present]

    def inputs(n):
        return [(2, 3, n + 4, 8), (2, 3, n, 8), starts]

    return node("TensorScatter", inputs, SMALL, opset=24, formula=formula, mode=mode)


def pooled(n):
    return [(2, 1, n, 2), backwards(4 * n).reshape(2, 1, n, 2) * 2]


SCATTERS = {
    "old": node("Scatter", lambda n: [(n + 1, 1), backwards(n)[:, None], (n, 1)], SMALL, opset=9),
    **{f"elements {how}": elements(how) for how in ("add", "mul", "max", "min")},
    "elements of bools": elements("add", flags),
    "rows": node("ScatterND", lambda n: [(2 * n, 4), backwards(2 * n).reshape(2, n, 1), (2, n, 4)], SMALL),
    "tuples add": tuples("add"),
    "tuples mean": tuples("mean", opset=29, formula=means),
    "whole mean": tuples("mean", lambda *shape: integers(9, *shape, start=-9), opset=29, formula=means),
    "linear cache": cache([4, 1], "linear"),
    "circular cache": cache([3, 1 << 40], "circular"),
    "unpool": node("MaxUnpool", pooled, [(1,), (3,)], kernel_shape=[2, 3], strides=[2, 2], pads=[0, 1, 0, 0]),
    "unpool to a shape": node(
        "MaxUnpool", lambda n: [*pooled(n), [2, 1, 2 * n + 1, 5]], [(1,), (3,)], kernel_shape=[2, 2]
    ),
}


# ---- Selections ----


def unique(fill, **attributes):
    def formula(x):
        _, firsts, inverse, counts = np.unique(x, True, True, True, axis=attributes.get("axis"))
        order = np.arange(len(firsts)) if attributes.get("sorted", 1) else np.argsort(firsts)
        values = np.take(x, firsts[order], attributes.get("axis"))
        return [values, firsts[order], np.argsort(order)[inverse.ravel()], counts[order]]

    sizes = [(5,), (1,), (0,), (300,)]
    return node("Unique", lambda n: [fill(n)], sizes, 4, formula=formula, **attributes)


def suppression(*settings, **attributes):
    def inputs(b, n):
        random = np.random.default_rng(n)
        return [random.uniform(0, 4, (b, n, 4)), random.integers(0, 50, (b, 3, n)) / 50, *settings]

    return node("NonMaxSuppression", inputs, [(2, 30), (1, 1), (1, 0), (2, 300)], **attributes)


def determinants(x):
    return [np.linalg.det(x.astype(np.float64)).astype(x.dtype)]


SELECTIONS = {
    "non-zero": node("NonZero", lambda n: [integers(2, 2, n, 3) / 2], [*SMALL, (700,)]),
    "all zero": node("NonZero", lambda n: [np.zeros(n, bool)], SMALL),
    "compress": node("Compress", lambda n: [(2, n + 2, 3), flags(n)], SMALL, axis=-2),
    "compress flat": node("Compress", lambda n: [(2, n), flags(2 * n + 1)], SMALL),
    "unique": unique(lambda n: with_extremes(n, 2)),
    "unique as met": unique(lambda n: longs(400, n), sorted=0),
    "unique slices": unique(lambda n: integers(2, 3, n, 2), axis=1),
    "suppression": suppression([7], [0.3], [0.5]),
    "suppression without limit": suppression([(1 << 63) - 1], [0.4], center_point_box=1),
    "suppression of all": suppression([7], [0.3], [2.0]),
    "determinant": node("Det", lambda n: [(2, 3, n, n)], [*SMALL, (2,)], formula=determinants),
    "singular": node("Det", lambda n: [integers(2, 9, n, n) / 1], [(3,), (4,)], formula=determinants),
}


# ---- Recurrent layers ----

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(operator, given=3, hidden=8, **attributes):
    """With the first `given` inputs."""
    ways, width = 1 + (attributes.get("direction") == "bidirectional"), GATES[operator] * hidden

    def inputs(t, b):
        lengths, state = np.int32([t, t // 2, 0][:b]), (ways, b, hidden)
        weights = [ties(ways, width, 5) / 9, ties(ways, width, hidden) / 12]
        return [(t, b, 5), *weights, (ways, 2 * width), lengths, state, state, (ways, 3 * hidden)][:given]

    outputs = 3 if operator == "LSTM" else 2
    return node(operator, inputs, [(4, 3), (1, 1), (9, 2)], outputs, hidden_size=hidden, **attributes)


BOTH = {"direction": "bidirectional"}
LAYERS = {
    "rnn": layer("RNN", hidden=1),
    "rnn both ways": layer("RNN", 6, clip=2.0, activations=["Relu", "Softsign"], **BOTH),
    "gru": layer("GRU", 4, direction="reverse"),
    "gru both ways": layer("GRU", 6, 5, clip=1.5, **BOTH),
    "gru reset last": layer("GRU", 6, linear_before_reset=1, **BOTH),
    "lstm": layer("LSTM", hidden=40),
    "lstm both ways": layer("LSTM", 8, clip=1.5, **BOTH),
    "lstm coupled": layer("LSTM", 7, 3, input_forget=1, direction="reverse"),
    "lstm activations": layer(
        "LSTM",
        4,
        activations=["HardSigmoid", "tanh", "LeakyRelu", "Sigmoid", "ScaledTanh", "Affine"],
        activation_alpha=[0.3, 0.1, 1.5, 0.5],
        activation_beta=[0.4, 0.7, 0.2],
        **BOTH,
    ),
}

CASES = ORDERED | SCATTERS | SELECTIONS | LAYERS
# Compiling is slow, so kernels are tried on one case for each form of update.
KERNEL_CASES = ["6 least of with_extremes", "fixed sort", "tuples add", "suppression", "gru both ways"]


def compare(got, expected):
    for k, wanted in enumerate(expected):
        result = got[f"y{k}"]
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(result, wanted, 0, 1e-5 * largest(wanted[np.isfinite(wanted)]))
        else:
            np.testing.assert_array_equal(result, wanted)


def check(model, case, calls=None):
    feeds = case.feeds()
    for feed, expected in list(zip(feeds, case.expected(feeds), strict=True))[:calls]:
        compare(model.run(feed), expected)


@pytest.mark.parametrize("name", CASES)
def test_on_the_host(load, name):
    for device in ("reference", "cpu"):
        check(load(CASES[name], device), CASES[name])


@pytest.mark.parametrize("name", CASES if TEST_ALL else KERNEL_CASES)
@pytest.mark.parametrize("any_device", ["opencl", "cuda", *["emulated"] * TEST_ALL], indirect=True)
def test_kernels(load, any_device, name):
    check(load(CASES[name], any_device), CASES[name], None if TEST_ALL else 1)


@pytest.mark.parametrize("name", ["gru both ways", "lstm both ways"])
def test_batch_first(load, name):
    def swapped(*sizes):
        feed = replace(case, sizes=[sizes]).feeds()[0]
        return [x.swapaxes(0, 1) if k in (0, 5, 6) else x for k, x in enumerate(feed.values())]

    case = CASES[name]
    other = replace(case, inputs=swapped, attributes=case.attributes | {"layout": 1})
    model = load(other)
    for sizes, feed in zip(case.sizes, other.feeds(), strict=True):
        y, *states = case.expected(replace(case, sizes=[sizes]).feeds())[0]
        compare(model.run(feed), [y.transpose(2, 0, 1, 3), *(x.swapaxes(0, 1) for x in states)])


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("lstm both ways", [(t, 2) for t in (6, 2, 17, 40)]),
        ("sum", [(3,), (31,), (100,), (1024,)]),
        ("whole sort", [(300,), (700,), (4000,)]),
        ("non-zero", [(20,), (50,), (90,)]),
    ],
)
def test_a_new_length_compiles_nothing(load, name, sizes):
    case = replace(CASES[name], sizes=sizes)
    model = load(case)
    check(model, case)
    assert model.programs == 1


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (node("ScatterElements", lambda n: [(n,), [n], (1,)]), "out of range"),
        (node("ScatterElements", lambda n: [(1, n), [[1]], (1, 1)], reduction="add"), "out of range"),
        (node("ScatterND", lambda n: [(n,), [[0]], (2,)]), "'updates' has shape 2"),
        (node("MaxUnpool", lambda n: [(1, 1, 1), [[[-1]]]], kernel_shape=[2]), "out of range"),
        (cache([5, 0], "linear"), "out of range"),
        (node("TopK", lambda n: [(n,), [n + 1]], outputs=2), "'k' is 6"),
        (node("Det", lambda n: [(n, 2)]), "not square"),
        (node("NonMaxSuppression", lambda n: [(1, n, 4), (n,)]), "do not go with"),
        (node("RNN", lambda n: [(n, 1, 1), (1, 1, 1), (1, 1, 1), None, np.int32([n + 1])]), "out of range"),
        (node("RNN", lambda n: [(n, 1, 2), (1, 1, 1), (1, 1, 1)]), "must have 1x1x2"),
        (layer("RNN", activations=["Conv"]), "holds 'Conv'"),
    ],
)
def test_errors(load, case, message):
    with pytest.raises(KilnError, match=message):
        load(case).run(case.feeds()[0])


# ---- Random numbers ----

DRAWS = 40000


def draw(load, device, operator, *inputs, **attributes):
    case = node(operator, lambda: inputs, [()], seed=1.0, **attributes)
    return load(case, device).run(case.feeds()[0])["y0"]


def normal_share(x):
    return np.array([(1 + math.erf((each - 3) / 2 / 2**0.5)) / 2 for each in x])


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "share_below"),
    [
        ("RandomUniform", [], {"shape": [4, DRAWS // 4], "low": -1.0, "high": 3.0}, lambda x: (x + 1) / 4),
        ("RandomUniformLike", [np.zeros(DRAWS, np.int32)], {"dtype": onnx.TensorProto.DOUBLE}, lambda x: x),
        ("RandomNormal", [], {"shape": [DRAWS], "mean": 3.0, "scale": 2.0}, normal_share),
        ("RandomNormalLike", [(DRAWS // 8, 8)], {"mean": 3.0, "scale": 2.0}, normal_share),
    ],
)
def test_distributions(load, device, operator, inputs, attributes, share_below):
    x = draw(load, device, operator, *inputs, **attributes).ravel()
    # Kolmogorov's bound, which chance passes once in a thousand times.
    assert largest(share_below(np.sort(x)) - np.arange(DRAWS) / DRAWS) < 1.95 / DRAWS**0.5
    assert all(abs(np.corrcoef(x[:-lag], x[lag:])[0, 1]) < 4 / DRAWS**0.5 for lag in (1, 2, 8))


def assert_frequencies(got, chances):
    assert np.all(np.abs(got - chances) <= 4.5 * np.sqrt(chances * (1 - chances) / DRAWS))


def test_bernoulli(load, device):
    chances = np.array([0, 0.01, 0.5, 0.9, 1])
    drawn = draw(load, device, "Bernoulli", np.tile(chances, (DRAWS, 1)), dtype=onnx.TensorProto.BOOL)
    assert_frequencies(drawn.mean(0), chances)


def test_multinomial(load, device):
    weights = integers(4, 2, 50)
    with np.errstate(divide="ignore"):
        drawn = draw(load, device, "Multinomial", np.log(weights) + 200, sample_size=DRAWS)
    for row, own in zip(drawn, weights, strict=True):
        assert_frequencies(np.bincount(row, minlength=50) / DRAWS, own / own.sum())


@pytest.mark.parametrize("seed", [{}, {"seed": 7.0}])
def test_runs_differ_and_a_seed_repeats_them(load, seed):
    case = node("RandomUniform", list, [()], shape=[16], **seed)
    first, second = ([model.run({})["y0"] for _ in range(2)] for model in (load(case), load(case)))
    assert not np.array_equal(*first)
    assert np.array_equal(first, second) == bool(seed)
