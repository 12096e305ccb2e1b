"""Shapes, branches and loops that depend on data, each run several ways from one loaded model."""

import numpy as np
import onnx
import onnxruntime
import pytest
from library import KilnError

HEADER = '<ir_version: 9, opset_import: ["" : %d]>\n'


@pytest.fixture
def compare(session, device, tmp_path):
    def run(text, calls, opset=20):
        path = tmp_path / "model.onnx"
        onnx.save(onnx.parser.parse_model(HEADER % opset + text), path)
        ours, peer = session(path, device), onnxruntime.InferenceSession(path)
        for call in calls:
            feed = {name: np.asarray(value) for name, value in call.items()}
            got = ours.run(feed)
            for info, expected in zip(peer.get_outputs(), peer.run(None, feed), strict=True):
                np.testing.assert_allclose(got[info.name], expected, rtol=1e-5, atol=1e-5, strict=True)
        return ours

    return run


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def test_a_length_from_data_is_a_symbol(compare):
    model = compare(
        """g (float[N] x) => (float[] y, float[] z) {
            e = Abs(x)
            total = ReduceSum<keepdims = 0>(e)
            up = Ceil(total)
            n = Cast<to = 7>(up)
            zero = Constant<value_int = 0>()
            one = Constant<value_int = 1>()
            r = Range(zero, n, one)
            f = Cast<to = 1>(r)
            y = Mul(f, total)
            z = Add(e, up)
        }""",
        [{"x": normal(n)} for n in (5, 9, 5, 30, 17, 2)],
    )
    assert model.programs == 1


def test_nested_branches_keep_their_paths(compare):
    calls = [{"x": normal(4) + shift, "flag": flag} for shift in (9, -9) for flag in (True, False)]
    model = compare(
        """g (float[4] x, bool flag) => (float[] y) {
            t = Tanh(x)
            s = ReduceSum<keepdims = 0>(t)
            zero = Constant<value_float = 0.0>()
            positive = Greater(s, zero)
            r = If(positive) <
                then_branch = a () => (float[] out) {
                    out = If(flag) <
                        then_branch = b () => (float[] p) { p = Concat<axis = 0>(t, x) },
                        else_branch = c () => (float[] q) { q = Neg(t) }>
                },
                else_branch = d () => (float[] other) { other = Mul(t, x) }>
            y = Add(r, s)
        }""",
        calls * 3,
    )
    assert model.programs == 3


LOOP = """g (int64 limit, float[1, 3] x, float stop) => (float[] grown, float[] sums) {
    go = Constant<value = bool {1}>()
    w = Constant<value = float[3, 3] {1, 0, 0.5, 0, 1, 0, 0.25, 0, 1}>()
    bias = Abs(x)
    grown, sums = Loop(limit, go, x) <body = b (int64 i, bool on, float[] rows)
            => (bool again, float[] more, float s) {
        moved = MatMul(bias, w)
        turn = Cast<to = 1>(i)
        row = Add(moved, turn)
        more = Concat<axis = 0>(rows, row)
        s = ReduceSum<keepdims = 0>(more)
        again = Less(s, stop)
    }>
}"""


def test_a_loop_whose_value_grows_and_whose_end_depends_on_data(compare):
    ends = [(3, 1e9), (40, 1e9), (2**63 - 1, 200), (0, 1e9), (1, -1e9)]
    model = compare(LOOP, [{"limit": n, "x": normal(1, 3), "stop": np.float32(stop)} for n, stop in ends])
    assert model.programs <= 8  # not one for each turn or length


def test_no_limit_of_a_loop_compiles_anew(compare):
    def calls(*limits):
        return [{"limit": n, "x": normal(1, 3), "stop": np.float32(60)} for n in limits]

    usual = compare(LOOP, calls(2, 3))
    assert compare(LOOP, calls(2, 3, 2**31, 2**40, 2**63 - 1)).programs == usual.programs


def test_scan_in_both_directions_at_any_length(compare):
    model = compare(
        """g (float[2] h, float[2, T] x, float[T, 2] z) => (float[] last, float[] each) {
            last, each = Scan(h, x, z) <
                num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [1, 0],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[2] state, float[2] p, float[2] q) => (float[2] next, float[2] out) {
                    m = Mul(state, p)
                    a = Add(m, q)
                    next = Tanh(a)
                    out = Neg(next)
                }>
        }""",
        [{"h": normal(2), "x": normal(2, n), "z": normal(n, 2)} for n in (3, 70, 4, 1, 12, 13)],
    )
    assert model.programs <= 7


def test_old_scan_with_a_length_for_each_of_the_batch(compare):
    compare(
        """g (int64[2] lengths, float[2, 3] h, float[2, 4, 3] x) => (float[] last, float[] each) {
            last, each = Scan(lengths, h, x) <num_scan_inputs = 1, directions = [1],
                body = b (float[3] state, float[3] p) => (float[3] next, float[3] out) {
                    next = Add(state, p)
                    out = Mul(next, p)
                }>
        }""",
        [{"lengths": lengths, "h": normal(2, 3), "x": normal(2, 4, 3)} for lengths in ([4, 2], [1, 3])],
        opset=8,
    )


def test_a_bad_shape_from_data_is_an_error_and_the_model_lives_on(compare):
    text = "g (float[6] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }"
    model = compare(text, [{"x": normal(6), "s": s} for s in ([2, 3], [3, 2], [-1, 1])])
    with pytest.raises(KilnError, match="Reshape"):
        model.run({"x": normal(6), "s": np.array([4, 2])})
    assert model.run({"x": normal(6), "s": np.array([1, 6])})["y"].shape == (1, 6)


def test_memory_stays_bounded_when_every_shape_compiles(session, tmp_path):
    text = "g (float[N] x) => (float[] y) { y = Neg(x) }"
    onnx.save(onnx.parser.parse_model(HEADER % 20 + text), tmp_path / "model.onnx")
    model = session(tmp_path / "model.onnx", "cpu", fixed_shapes=True)
    for n in [*range(1, 100), 1]:
        np.testing.assert_array_equal(model.run({"x": normal(n)})["y"], -normal(n))
    assert model.programs == 100  # the first had been dropped
