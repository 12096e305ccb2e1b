"""Tiny graphs of the kinds that fusing compilers get wrong, with answers that follow from the definitions."""

import numpy as np
import onnx
import pytest

HEADER = '<ir_version: 9, opset_import: ["" : 19]>\n'
NAN = float("nan")


def floats(values):
    return np.array(values, np.float32)


# The graph, its inputs in order, and its outputs in order.
TRAPS = {
    "pool-counts-pads-but-not-overhang": (
        """(float[1, 1, 7] x) => (float[] y) {
            y = AveragePool<kernel_shape = [4], strides = [3], pads = [0, 1], ceil_mode = 1,
                            count_include_pad = 1>(x)
        }""",
        [floats([[[1, 2, 3, 4, 5, 6, 7]]])],
        [floats([[[10 / 4, 22 / 4, 7 / 2]]])],
    ),
    "casts-do-not-merge": (
        "(float[4] x) => (bool[] y) { whole = Cast<to = 6>(x)  y = Cast<to = 9>(whole) }",
        [floats([0.7, -0.99, -1, 2.5])],
        [np.array([False, False, True, True])],
    ),
    "output-padding-holds-real-sums": (
        """(float[1, 1, 2] x, float[1, 1, 3] w) => (float[] y) {
            y = ConvTranspose<strides = [2], pads = [1, 1], output_padding = [1]>(x, w)
        }""",
        [floats([[[1, 2]]]), floats([[[1, 10, 100]]])],
        [floats([[[10, 102, 20, 200]]])],
    ),
    "identity-transpose-transposes-nothing": (
        "(float[2, 2] a, float[2, 2] b) => (float[] y) { t = Transpose<perm = [0, 1]>(a)  y = MatMul(t, b) }",
        [floats([[1, 2], [3, 4]]), floats([[1, 0], [10, 1]])],
        [floats([[21, 2], [43, 4]])],
    ),
    "norm-with-a-large-mean": (
        "(float[1, 2] x, float[2] s) => (float[] y) { y = LayerNormalization<epsilon = 0.0>(x, s) }",
        [floats([[50000, 50001]]), floats([1, 2])],
        [floats([[-1, 2]])],
    ),
    "empty-sum-is-zero": (
        "(float[3, 0] a, float[0, 2] b) => (float[] y) { y = MatMul(a, b) }",
        [np.zeros((3, 0), np.float32), np.zeros((0, 2), np.float32)],
        [np.zeros((3, 2), np.float32)],
    ),
    "min-and-max-keep-nan": (
        "(float[3] a, float[3] b) => (float[] y, float[] z) { y = Min(a, b)  z = Max(a, b) }",
        [floats([NAN, 5, 1]), floats([4, NAN, 2])],
        [floats([NAN, NAN, 1]), floats([NAN, NAN, 2])],
    ),
    "remainders-beyond-float32": (
        "(int64[4] a, int64[4] b) => (int64[] y) { y = Mod(a, b) }",
        [np.array([2**24 + 1, 2**62 + 5, -7, 7]), np.array([2, 16, 3, -3])],
        [np.array([1, 5, 2, -2])],
    ),
    "one-value-in-several-outputs": (
        """(float[2] x) => (float[] y, float[] z, float[] w) {
            n = Neg(x)  y = Identity(n)  z = Identity(n)  w = Identity(x)
        }""",
        [floats([1, -2])],
        [floats([-1, 2]), floats([-1, 2]), floats([1, -2])],
    ),
    "padding-follows-the-activation": (
        """(float[1, 1, 3] x, float[1, 1, 3] w) => (float[] y) {
            s = Sigmoid(x)  y = Conv<pads = [1, 1]>(s, w)
        }""",
        [floats([[[0, 0, 0]]]), floats([[[2, 4, 8]]])],
        [floats([[[6, 7, 3]]])],
    ),
    "slice-backwards-to-the-least-integer": (
        """(float[5] x) => (float[] y)
            <int64[1] start = {4}, int64[1] end = {-9223372036854775808}, int64[1] axis = {0},
             int64[1] step = {-2}> { y = Slice(x, start, end, axis, step) }""",
        [floats([0, 1, 2, 3, 4])],
        [floats([4, 2, 0])],
    ),
    "tanh-far-out": (
        "(float[4] x) => (float[] y) { y = Tanh(x) }",
        [floats([50, -90, 1e4, -3e38])],
        [floats([1, -1, 1, -1])],
    ),
}


@pytest.mark.parametrize("name", TRAPS)
def test_trap(session, tmp_path, any_device, name):
    text, inputs, outputs = TRAPS[name]
    model = onnx.parser.parse_model(f"{HEADER}trap {text}")
    onnx.save(model, tmp_path / "model.onnx")
    feed = {info.name: array for info, array in zip(model.graph.input, inputs, strict=True)}
    got = session(tmp_path / "model.onnx", any_device).run(feed)
    for info, expected in zip(model.graph.output, outputs, strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(got[info.name], expected, rtol=1e-6, strict=True)
        else:
            np.testing.assert_array_equal(got[info.name], expected, strict=True)
