"""Attention, rotary embeddings and ONNX Runtime's fused operators, each as a model of one node."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from graphs import ROUNDING, TEST_ALL, assert_close, largest
from library import KilnError
from one_node import SIZES, Case, flags, integers


def compare(model, case, feeds, tolerance):
    for feed, expected in zip(feeds, case.expected(feeds), strict=True):
        got = model.run(feed)
        for k, wanted in enumerate(expected[: case.outputs]):
            result, hidden = got[f"y{k}"], wanted <= np.finfo(np.float32).min
            assert result.shape == wanted.shape and np.all(result[hidden] <= np.finfo(np.float32).min)
            assert_close(
                result[~hidden], wanted[~hidden], tolerance * largest(wanted[~hidden]), f"output {k}"
            )


# ---- Attention ----


def standard(more=lambda b, s, p: [], outputs=1, opset=24, **attributes):
    def inputs(b, s, p):
        return [(b, 4, s, 16), (b, 2, s + 2, 16), (b, 2, s + 2, 8), *more(b, s, p)]

    return Case("Attention", inputs, attributes, outputs, opset)


def past_and_mask(b, s, p):
    return [(b, 1, s, s + 2 + p), (b, 2, p, 16), (b, 2, p, 8)]


def mixed_values(q, k, v, allowed=True):
    """Of [batch, head, token, feature]. A query that is allowed no key gives zeros."""
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    weights = np.exp(q @ k.swapaxes(2, 3) / q.shape[-1] ** 0.5) * allowed
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-30) @ v


def padded(left, right, **attributes):
    """Older releases of onnx.reference know neither windows nor queries without a key."""

    def formula(q, k, v, lengths):
        keys, ends = np.arange(k.shape[2]), lengths[:, None, None, None]
        ahead = keys - (ends - q.shape[2] + np.arange(q.shape[2])[:, None])
        return [mixed_values(q, k, v, (keys < ends) & (-left <= ahead) & (ahead <= right))]

    case = standard(lambda b, s, p: [None, None, None, integers(s + 3, b, dtype=np.int64)], **attributes)
    return replace(case, formula=formula)


def projected(more=lambda b, s, p: [], outputs=1, columns=96, **attributes):
    def inputs(b, s, p):
        return [(b, s, 24), integers(9, 24, columns, start=-8) / 24, (columns,), *more(b, s, p)]

    return Case("Attention", inputs, {"num_heads": 2, **attributes}, outputs)


def multi_head(more=lambda b, s, p: [], outputs=1, extra_keys=0, width=32, **attributes):
    def inputs(b, s, p):
        return [(b, s, 32), (b, s + extra_keys, 32), (b, s + extra_keys, width), *more(b, s, p)]

    return Case("MultiHeadAttention", inputs, {"num_heads": 2, **attributes}, outputs)


def plain_attention(q, k, v):
    """Of [batch, token, head, feature]."""
    mixed = mixed_values(*(x.swapaxes(1, 2) for x in (q, k, v))).swapaxes(1, 2)
    return [mixed.reshape(*q.shape[:2], -1)]


def group_query(more=lambda b, s, p: [], packed=False, room=None, **attributes):
    def inputs(b, s, p):
        fresh = [(b, s, 128), None, None] if packed else [(b, s, 64), (b, s, 32), (b, s, 32)]
        last = (p + s - 1 - np.arange(b) * (p > 0)).astype(np.int32)
        return [*fresh, (b, 2, room or p, 16), (b, 2, room or p, 16), last, np.int32(p + s), *more(b, s, p)]

    sizes = [(3, 1, 7), (2, 9, 0), (1, 18, 21), (3, 1, 8)]
    return Case(
        "GroupQueryAttention", inputs, {"num_heads": 4, "kv_num_heads": 2, **attributes}, 3, sizes=sizes
    )


def tables(b, s, p):
    return [(50, 8), (50, 8)]


ATTENTIONS = {
    "grouped": standard(opset=23),
    "causal": standard(is_causal=1, scale=0.3),
    "boolean-mask": replace(
        standard(lambda b, s, p: [flags(b, 4, s, s + 2) & flags(s, 1)]), formula=lambda *x: [mixed_values(*x)]
    ),
    "short-mask": standard(lambda b, s, p: [(s, s + 1)], softcap=1.5),
    "lengths": padded(np.inf, 0, is_causal=1),
    "past": standard(past_and_mask, 3, is_causal=1),
    "merged": Case(
        "Attention",
        lambda b, s, p: [(b, s, 48), (b, p + 1, 48), (b, p + 1, 24)],
        {"q_num_heads": 3, "kv_num_heads": 3},
        opset=23,
    ),
    "projected-ends": projected(lambda b, s, p: [integers(s + 1, b, start=1)]),
    "projected-starts": projected(lambda b, s, p: [np.int32([s] * b + [s // 2] * b)], scale=0.1),
    "projected-widths": projected(
        lambda b, s, p: [integers(2, b, s, s)],
        columns=80,
        qkv_hidden_sizes=[32, 32, 16],
        mask_filter_value=-3.0,
    ),
    "projected-past": projected(
        lambda b, s, p: [1 - np.eye(b, s + p, 1, np.int32), (2, b, 2, p, 16)], 2, unidirectional=1
    ),
    "lone-query": replace(
        multi_head(lambda b, s, p: [None, integers(3, b, 41)], extra_keys=40), sizes=[(2, 1, 0)]
    ),
    "multi-head-cross": multi_head(lambda b, s, p: [(80,), None, (1, 2, s, s + 3)], extra_keys=3, width=16),
    "multi-head-past": multi_head(
        lambda b, s, p: [(96,), 1 - np.eye(b, s + p, 1, np.int32), None, (b, 2, p, 16), (b, 2, p, 16)],
        3,
        unidirectional=1,
    ),
    "multi-head-cached": Case(
        "MultiHeadAttention",
        lambda b, s, p: [(b, s, 32), (b, 2, p + 1, 16), (b, 2, p + 1, 16), (96,)],
        {"num_heads": 2},
    ),
    "multi-head-packed": Case(
        "MultiHeadAttention",
        lambda b, s, p: [(b, s, 2, 3, 8)],
        {"num_heads": 2},
        formula=lambda x: plain_attention(*np.moveaxis(x, 3, 0)),
    ),
    "multi-head-packed-keys": Case(
        "MultiHeadAttention",
        lambda b, s, p: [(b, s, 16), (b, p + 1, 2, 2, 8)],
        {"num_heads": 2},
        formula=lambda q, x: plain_attention(q.reshape(*q.shape[:2], 2, 8), *np.moveaxis(x, 3, 0)),
    ),
    "group-query": group_query(softcap=2.0),
    "group-query-packed": group_query(tables, packed=True, do_rotary=1),
    "group-query-buffer": group_query(
        tables, room=48, do_rotary=1, rotary_interleaved=1, local_window_size=4
    ),
    "group-query-positions": group_query(
        lambda b, s, p: [*tables(b, s, p), integers(20, b, s, dtype=np.int64), (b, 1, s, s + p)], do_rotary=1
    ),
    "group-query-sink": group_query(lambda b, s, p: [None] * 4 + [(4,)]),
    "group-query-smooth": group_query(smooth_softmax=1, scale=0.1),
}

# ---- The rest ----


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2


def group_norm(x, gamma, beta):
    """Of two groups, with the channels last."""
    groups = x.reshape(len(x), -1, 2, x.shape[-1] // 2)
    groups = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    return groups.reshape(x.shape) * gamma + beta


def skip_group_norm(x, gamma, beta, skip, bias):
    total = x + skip[:, None, None] + bias
    y = group_norm(total, gamma, beta)
    return [y / (1 + np.exp(-y)), total]


def nhwc_conv(x, weights, bias):
    windows = np.lib.stride_tricks.sliding_window_view(x, weights.shape[1:3], (1, 2))
    return [np.einsum("bhwcij,mijc->bhwm", windows, weights) + bias]


def linear_attention(rule, decay=None, rate=None, features=4):
    def inputs(b, s, p):
        keys = integers(5, b, s, 2 * features, start=-4) / 8
        gates = [decay and -integers(9, b, s, decay) / 8, rate and integers(9, b, s, rate) / 8]
        return [(b, s, 4 * features), keys, (b, s, 6), (b, 2, features, 3), *gates]

    attributes = {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": rule}
    return Case("LinearAttention", inputs, attributes, 2, 27, [*SIZES, (2, 0, 0)])


def fused_conv(activation, *parameters):
    attributes = {"activation": activation, "activation_params": parameters or None, "pads": [1] * 4}
    return Case("FusedConv", lambda b, s, p: [(b, 3, s, 4), (5, 3, 3, 3), (5,), (b, 5, s, 4)], attributes)


def rows(*more):
    return lambda b, s, p: [(b, s, 12), *more]


OTHERS = {
    **{
        f"scores-{mode}": standard(past_and_mask, 4, is_causal=1, qk_matmul_output_mode=mode)
        for mode in (0, 2, 3)
    },
    "window": padded(2, 1, opset=25, left_window_size=2, right_window_size=1),
    "empty": Case(
        "Attention",
        lambda b, s, p: [(b, 2, s, 4), (b, 2, p, 4), (b, 2, p, 4)],
        opset=23,
        sizes=[(0, 2, 3), (2, 0, 3), (2, 3, 0)],
        formula=lambda q, k, v: [np.zeros_like(q)],
    ),
    "multi-head-scores": multi_head(lambda b, s, p: [None, integers(2, b, s)], 4),
    "rotary": Case(
        "RotaryEmbedding",
        lambda b, s, p: [(b, s, 30), (9, 3), (9, 3), integers(9, b, s, dtype=np.int64)],
        {"num_heads": 3, "rotary_embedding_dim": 6},
        opset=23,
    ),
    "rotary-by-token": Case(
        "RotaryEmbedding", lambda b, s, p: [(b, 2, s, 6), (b, s, 3), (b, s, 3)], {"interleaved": 1}, opset=23
    ),
    "rotary-from-offset": Case(
        "RotaryEmbedding", lambda b, s, p: [(b, s, 32), np.int64([p]), *tables(b, s, p)]
    ),
    "rotary-positions": Case(
        "RotaryEmbedding",
        lambda b, s, p: [(b, 2, s, 20), integers(50, b, s, dtype=np.int64), *tables(b, s, p)],
        {"interleaved": 1, "num_heads": 2, "rotary_embedding_dim": 16},
    ),
    "causal-conv": Case(
        "CausalConvWithState",
        lambda b, s, p: [(b, 5, s), (5, 1, 4), (5,), (b, 5, 3)],
        {"activation": "silu"},
        2,
        27,
    ),
    "linear": linear_attention("linear"),
    "gated": linear_attention("gated", decay=8),
    "delta": linear_attention("delta", rate=1, features=1),
    "gated-delta": linear_attention("gated_delta", decay=2, rate=2, features=40),
    "rms": Case("RMSNormalization", rows((12,)), {"axis": 1, "epsilon": 0.1}, opset=23),
    "simplified": Case("SimplifiedLayerNormalization", rows((12,)), {}, 2, 17),
    "skip": Case("SkipLayerNormalization", lambda b, s, p: [(b, s, 12), (s, 12), (12,), (12,), (12,)]),
    "skip-simplified": Case(
        "SkipSimplifiedLayerNormalization", lambda b, s, p: [(b, s, 9), (b, s, 9), (9,), (9,)]
    ),
    "embed": Case(
        "EmbedLayerNormalization",
        lambda b, s, p: [
            integers(7, b, s),
            integers(2, b, s),
            (7, 6),
            (20, 6),
            (2, 6),
            (6,),
            (6,),
            integers(2, b, s),
        ],
        outputs=3,
    ),
    "embed-positions": Case(
        "EmbedLayerNormalization",
        lambda b, s, p: [
            integers(7, b, s),
            None,
            (7, 6),
            (20, 6),
            None,
            (6,),
            (6,),
            None,
            integers(20, 1, s),
        ],
        outputs=2,
    ),
    "group-norm": Case(
        "GroupNorm",
        lambda b, s, p: [(b, 6, s, 3), (6,), (6,)],
        {"groups": 2, "activation": 0, "channels_last": 0},
        formula=lambda x, *rest: [np.moveaxis(group_norm(np.moveaxis(x, 1, 3), *rest), 3, 1)],
    ),
    "skip-group-norm": Case(
        "SkipGroupNorm",
        lambda b, s, p: [(b, s, 3, 6), (6,), (6,), (b, 6), (6,)],
        {"groups": 2, "activation": 1},
        2,
        formula=skip_group_norm,
    ),
    "gelu": Case("Gelu", rows()),
    "bias-gelu": Case("BiasGelu", rows((12,))),
    "fast-gelu": Case("FastGelu", rows((12,))),
    "quick-gelu": Case("QuickGelu", rows()),
    "split-gelu": Case(
        "BiasSplitGelu", rows((12,)), formula=lambda x, b: [(x + b)[..., :6] * gelu(x + b)[..., 6:]]
    ),
    "bias-add": Case("BiasAdd", lambda b, s, p: [(b, s, 7), (7,), (b, s, 7)], formula=lambda *x: [sum(x)]),
    "matmul": Case(
        "FusedMatMul", lambda b, s, p: [(b, 5, s), (7, 5)], {"transA": 1, "transB": 1, "alpha": 0.5}
    ),
    "matmul-batches": Case(
        "FusedMatMul",
        lambda b, s, p: [(s, b, 2, 5), (7, b, 2, 5)],
        {"transBatchA": 1, "transBatchB": 1, "transB": 1},
    ),
    "gemm": Case(
        "FusedGemm",
        lambda b, s, p: [(s, 5), (7, 5), (7,)],
        {"transB": 1, "beta": 2.0, "activation": "LeakyRelu", "activation_alpha": 0.3},
    ),
    "conv-relu": fused_conv("Relu"),
    "conv-clip": fused_conv("Clip", -1.0, 2.0),
    "conv-hard-sigmoid": fused_conv("HardSigmoid", 0.1, 0.4),
    "nhwc-conv": Case("NhwcConv", lambda b, s, p: [(b, s + 1, 5, 4), (6, 2, 3, 4), (6,)], formula=nhwc_conv),
}

CASES = ATTENTIONS | OTHERS
# Compiling kernels takes most of the time.
SAMPLE = {"group-query-packed", "gated-delta"}


@pytest.mark.parametrize("name", CASES)
def test_operator(load, device, name):
    if device == "opencl" and not TEST_ALL and name not in SAMPLE:
        pytest.skip("only under KILN_TEST_ALL")
    feeds = CASES[name].feeds()
    compare(load(CASES[name], device, feeds=feeds), CASES[name], feeds, 128 * ROUNDING["model"])


@pytest.mark.parametrize("any_device", ["emulated", "cuda"], indirect=True)
@pytest.mark.parametrize("name", ATTENTIONS if TEST_ALL else ["lengths", "lone-query", "group-query-packed"])
def test_attention_is_one_kernel(load, kiln, tmp_path, any_device, name):
    """Maps may add biases, rotate and fill the cache beside it."""
    case = ATTENTIONS[name]
    feeds = case.feeds(np.float16)
    compare(load(case, any_device, feeds=feeds), case, feeds, 8 * ROUNDING["fp16"])
    np.savez(tmp_path / "inputs.npz", **feeds[0])
    profile = kiln(
        "profile",
        tmp_path / "model.onnx",
        "--input",
        tmp_path / "inputs.npz",
        "--device",
        any_device,
        "--json",
    )
    kinds = [kernel["name"].split("_")[0] for kernel in json.loads(profile.stdout)["kernels"]]
    projects = case.operator == "Attention" and not case.opset
    assert [kind for kind in kinds if kind != "map"] == ["gemm"] * projects + ["attention"]


def test_growing_cache_compiles_once(load):
    case = group_query(tables, do_rotary=1)
    case.sizes = [(1, 1, past) for past in range(3, 12)]
    feeds = case.feeds()
    model = load(case, "cpu", feeds=feeds)
    model.run(feeds[0])
    programs = model.programs
    compare(model, case, feeds, 128 * ROUNDING["model"])
    assert model.programs == programs


@pytest.mark.parametrize(
    ("name", "position", "change", "message"),
    [
        ("group-query", 5, lambda last: last + 1, "range"),
        ("group-query", 5, lambda last: last - 100, "range"),
        ("group-query", 6, lambda total: total * 0, "total_sequence_length"),
        ("rotary", 3, lambda positions: positions + 9, "range"),
        ("embed", 0, lambda ids: ids - 7, "range"),
    ],
)
def test_bad_data_is_refused(load, name, position, change, message):
    feeds = CASES[name].feeds()
    model = load(CASES[name], "cpu", feeds=feeds)
    with pytest.raises(KilnError, match=message):
        model.run(feeds[0] | {f"x{position}": change(feeds[0][f"x{position}"])})


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (projected(do_rotary=1), "'do_rotary' is not supported"),
        (projected(num_heads=5), "multiple of its 5 heads"),
        (projected(qkv_hidden_sizes=[64, 64, 64]), "need 192"),
        (multi_head(lambda b, s, p: [None, integers(2, 5 * b)]), "does not fit a batch"),
        (group_query(k_quant_type="PER_TENSOR"), "quantised cache is not supported"),
        (group_query(lambda b, s, p: [(50, 9), (50, 9)], do_rotary=1), "cannot be rotated"),
        (linear_attention("gated"), "'decay' goes with"),
        (fused_conv("Softmax"), "must be one of"),
    ],
)
def test_bad_model_is_refused(load, case, message):
    feeds = case.feeds()
    with pytest.raises(KilnError, match=message):
        load(case, "cpu", feeds=feeds).run(feeds[0])
