"""The small element types and the quantised operators, each as a model of one node."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import pytest
from graphs import TEST_ALL
from library import KilnError
from one_node import Input, node_model, onnx_runtime
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

ROWS = [5, 2, 0, 19]
random = np.random.default_rng(0)


def dtype_of(name):
    return helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))


def needs(operator):
    return pytest.mark.skipif(not onnx.defs.has(operator), reason=f"this onnx has no {operator}")


def reals(*shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


def scales(*shape, size=0.02, dtype=np.float32):
    return np.asarray(size * random.uniform(0.5, 1.5, shape), dtype)


def codes(name, *shape):
    """Any bits at all."""
    bits = int(name[-1]) if name[-2:] in ("T2", "T4") else 8 * dtype_of(name).itemsize
    data = random.bytes(-(-int(np.prod(shape)) * bits // 8))
    return numpy_helper.to_array(TensorProto(data_type=getattr(TensorProto, name), dims=shape, raw_data=data))


def u8(*shape):
    return codes("UINT8", *shape)


def i8(*shape):
    return codes("INT8", *shape)


@dataclass
class Case:
    """An input is a weight, None, or a function from a number of rows to an array."""

    operator: str
    inputs: list
    attributes: dict = field(default_factory=dict)
    opset: int = 0  # none for com.microsoft
    outputs: int = 1
    rows: list = field(default_factory=lambda: ROWS)
    slack: int = 0  # in codes, where ONNX Runtime rounds in another order

    def feeds(self):
        return [{f"x{k}": x(rows) for k, x in enumerate(self.inputs) if callable(x)} for rows in self.rows]

    def model(self):
        def described(x):
            return Input(
                x(3).dtype, [a if a == b else None for a, b in zip(x(3).shape, x(64).shape, strict=True)]
            )

        operands = [described(x) if callable(x) else x for x in self.inputs]
        return node_model(self.operator, operands, self.attributes, self.opset, self.outputs)

    def peer(self):
        return (ReferenceEvaluator if self.opset >= 21 else onnx_runtime)(self.model())


def assert_same(got, expected, slack=0, relative=0):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(got, expected, rtol=0, atol=slack + relative * scale)


def compare(loaded, case):
    peer = case.peer()
    for feed in case.feeds():
        with np.errstate(all="ignore"):
            wanted = peer.run(None, feed)
        for got, expected in zip(loaded.run(feed).values(), wanted, strict=True):
            relative = {"float32": 2e-6, "float16": 2e-3}.get(expected.dtype.name, 0)
            assert_same(got, np.asarray(expected), case.slack, relative)


# ---- Casts ----

BYTE_FLOATS = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]
NARROW_FLOATS = [name for name in ("FLOAT4E2M1", "FLOAT6E2M3", "FLOAT6E3M2") if hasattr(TensorProto, name)]
SMALL_INTEGERS = ["INT4", "UINT4", "INT2", "UINT2"]


def every_value(name):
    bits = int(name[5]) if name.startswith("FLOAT") else int(name[-1])
    return np.arange(1 << bits, dtype=np.uint8).view(dtype_of(name))


def hard_numbers(name):
    """Each value, each tie between two, the floats on either side of those, and some out of range."""
    values = np.unique(every_value(name).astype(np.float32))
    values = values[np.isfinite(values)]
    ties = values[1:] / 2 + values[:-1] / 2
    last_tie = values[-1] + (values[-1] - ties[-1])
    points = np.concatenate([values, ties, np.float32([last_tie, -last_tie, 1e30, -1e30, np.inf, -np.inf])])
    return np.concatenate(
        [points, np.nextafter(points, np.float32(9e9)), np.nextafter(points, np.float32(-9e9))]
    )


def cast(x, name, **attributes):
    return Case(
        "Cast", [lambda rows: x[rows:]], {"to": getattr(TensorProto, name), **attributes}, 25, rows=[0, 1]
    )


@pytest.mark.parametrize("name", [*BYTE_FLOATS, *NARROW_FLOATS, "FLOAT8E8M0", *SMALL_INTEGERS])
def test_every_code_decodes(load, name):
    x = np.tile(every_value(name), 40)
    assert_same(load(cast(x, "FLOAT")).run({"x0": x[1:]})["y0"], x[1:].astype(np.float32))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", BYTE_FLOATS + NARROW_FLOATS)
def test_floats_round_to_even(load, name, saturate):
    x = np.append(hard_numbers(name), np.float32([np.nan] if name in BYTE_FLOATS else []))
    case = cast(x, name, saturate=saturate)
    compare(load(case), case)


def test_doubles_are_rounded_once(load, any_device):
    x = np.array([1.0625, 1.0625 + 1e-12, -1.1875 + 1e-12, 1e300, 2.0**-10 + 1e-15])
    got = load(cast(x, "FLOAT8E4M3FN"), any_device).run({"x0": x})["y0"]
    np.testing.assert_array_equal(got.astype(np.float64), [1, 1.125, -1.125, 448, 2.0**-9])


@pytest.mark.parametrize(("mode", "first_raised"), [("up", 1), ("nearest", 3), ("down", 5)])
def test_powers_of_two(load, mode, first_raised):
    powers = every_value("FLOAT8E8M0").astype(np.float32)[:-1]
    x = np.outer(np.float32([1, 1.001, 1.499, 1.5, 1.999]), powers)
    expected = np.minimum(np.arange(255) + (np.arange(5)[:, None] >= first_raised), 254)
    got = load(cast(x.ravel(), "FLOAT8E8M0", round_mode=mode)).run({"x0": x.ravel()})["y0"]
    np.testing.assert_array_equal(got.view(np.uint8), expected.ravel())


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("FLOAT16", "INT16"),
        ("UINT16", "FLOAT16"),
        ("BFLOAT16", "FLOAT16"),
        ("INT16", "BFLOAT16"),
        ("INT8", "FLOAT8E5M2"),
        ("INT4", "UINT4"),
        ("UINT4", "FLOAT4E2M1"),
    ],
)
def test_bit_casts(load, source, target):
    x = codes(source, 999)
    with np.errstate(invalid="ignore"):
        x = x[~np.isnan(x.astype(np.float32))]
        case = Case("BitCast", [lambda rows: x[rows:]], {"to": getattr(TensorProto, target)}, 26)
        bits = x.view(np.uint8) & 15 if source.endswith("4") else x
        assert_same(load(case).run({"x0": x})["y0"], bits.view(dtype_of(target)))


def test_the_command_carries_small_types_in_wider_ones(kiln, tmp_path):
    model, given, written = (tmp_path / name for name in ("model.onnx", "x.npy", "y.npz"))
    onnx.save(cast(codes("INT4", 70), "FLOAT4E2M1").model(), model)
    np.save(given, np.int8([-8, -3, 0, 5, 7]))
    kiln("run", model, "--device", "cpu", "--input", given, "--output", written)
    with np.load(written) as archive:
        np.testing.assert_array_equal(archive["y0"], np.float32([-6, -3, 0, 4, 6]), strict=True)
    np.save(given, np.int8([1, 8]))
    assert (
        "int4 cannot hold element 1"
        in kiln("run", model, "--device", "cpu", "--input", given, ok=False).stderr
    )


# ---- Operators ----


def rows_of(make, *shape):
    return lambda rows: make(rows, *shape)


def quantize(name, *shape, opset=25, **attributes):
    zero = codes(name, *shape) if "INT" in name else np.zeros(shape, dtype_of(name))
    return Case("QuantizeLinear", [rows_of(reals, 7, 3), scales(*shape, size=0.3), zero], attributes, opset)


def dequantize(name, *shape, opset=25, dtype=np.float32, **attributes):
    inputs = [lambda rows: codes(name, rows, 7, 3), scales(*shape, dtype=dtype), codes(name, *shape)]
    return Case("DequantizeLinear", inputs, attributes, opset)


def blocked(operator, x, name):
    """The blocks lie along the axis whose size changes."""
    inputs = [x, lambda rows: scales(-(-rows // 3), 5), lambda rows: codes(name, -(-rows // 3), 5)]
    return Case(operator, inputs, {"axis": 0, "block_size": 3}, 25, rows=[7, 9, 2])


def nbits(bits, zero=None, k=80, block=32, dtype=np.float32, extra=()):
    n, blocks = 6, -(-k // block)
    zeros = {
        None: None,
        "packed": u8(n, -(-blocks * bits // 8)),
        "real": scales(n, blocks, size=5, dtype=dtype),
    }
    a = lambda rows: reals(2, rows, k, dtype=dtype)  # noqa: E731
    inputs = [a, u8(n, blocks, block * bits // 8), scales(n, blocks, dtype=dtype), zeros[zero], *extra]
    return Case("MatMulNBits", inputs, {"K": k, "N": n, "bits": bits, "block_size": block})


def bnb4(kind):
    attributes = {"K": 21, "N": 5, "block_size": 16, "quant_type": kind}
    return Case("MatMulBnb4", [rows_of(reals, 21), u8(53), scales(7)], attributes)


def gather(data, scale, zero, **attributes):
    picks = lambda rows: random.integers(-9, 9, (rows, 2))  # noqa: E731
    return Case("GatherBlockQuantized", [data, picks, scale, zero], {"block_size": 16, **attributes})


def coded(*shape, make=u8):
    return [rows_of(make, *shape), scales(), make()]


def qlinear(operator, inputs, size=0.04, **attributes):
    return Case(operator, [*inputs, scales(size=size), np.uint8(100)], attributes, rows=[5, 2], slack=1)


def small(*shape):
    """Without VNNI, ONNX Runtime saturates the sum of two products of uint8 and int8."""
    return i8(*shape) // 2


def packing(operator, inputs, **attributes):
    return pytest.param(Case(operator, inputs, attributes, 29), marks=needs(operator))


def digits(radix, *shape):
    return random.integers(0, radix, shape, np.uint8)


def triples(rows):
    """What 'radix' 3 and 'group_size' 5 make of 23 digits."""
    return random.integers(0, 3**5, (rows, 5), np.uint8)


WINDOW = {"pads": [1, 0, 2, 1], "strides": [2, 1], "group": 2}
POOL = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}
CASES = {
    "quantize_10": quantize("UINT8", opset=10),
    "quantize_axis": quantize("INT8", 3, opset=13, axis=-1),
    "quantize_int16": quantize("INT16", 7),
    "quantize_int4": quantize("INT4", 7),
    "quantize_uint2": quantize("UINT2"),
    "quantize_float8": quantize("FLOAT8E5M2FNUZ", 7),
    "quantize_float4": quantize("FLOAT4E2M1"),
    "quantize_microsoft": quantize("UINT16", 7, opset=0, axis=1),
    "quantize_blocks": blocked("QuantizeLinear", lambda rows: reals(rows, 5) / 9, "UINT4"),
    "dequantize_10": dequantize("INT8", opset=10),
    "dequantize_int4": dequantize("INT4", 7),
    "dequantize_int2": dequantize("INT2", 3, axis=2),
    "dequantize_half": dequantize("UINT8", 7, dtype=np.float16),
    "dequantize_microsoft": dequantize("INT16", opset=0),
    "dequantize_blocks": blocked("DequantizeLinear", lambda rows: codes("INT4", rows, 5), "INT4"),
    "dynamic": Case("DynamicQuantizeLinear", [rows_of(reals, 33)], opset=11, outputs=3, rows=[5, 1, 19]),
    "dynamic_zeros": Case("DynamicQuantizeLinear", [lambda rows: 0 * reals(rows)], opset=11, outputs=3),
    "integer_matmul": Case("MatMulInteger", [rows_of(u8, 3, 40), small(40, 9), u8(), small(9)], opset=10),
    "integer_long": Case("MatMulInteger", [lambda rows: u8(rows, 3000) | 192, u8(3000, 5) | 192], opset=10),
    "integer_vector": Case("MatMulInteger", [rows_of(u8, 40), u8(40), u8(), u8()], opset=10),
    "integer_conv": Case("ConvInteger", [rows_of(u8, 4, 6, 5), u8(6, 2, 3, 2), u8(), u8()], WINDOW, 10),
    "qlinear_matmul": Case(
        "QLinearMatMul", [*coded(40), small(40, 9), scales(9), small(9), scales(size=1), u8()], opset=10
    ),
    "qlinear_conv": Case(
        "QLinearConv",
        [
            *coded(4, 6, 5),
            u8(6, 2, 3, 2),
            scales(6),
            np.full(6, 120, np.uint8),
            scales(size=0.3),
            u8(),
            i8(6) * np.int32(50),
        ],
        WINDOW,
        10,
    ),
    "dynamic_matmul": Case(
        "DynamicQuantizeMatMul", [rows_of(reals, 40), small(40, 9), scales(9), small(9), reals(9)]
    ),
    "to_float": Case(
        "MatMulIntegerToFloat", [rows_of(u8, 40), u8(40, 9), scales(), scales(9), u8(), u8(9), reals(9)]
    ),
    "gemm_reals": Case("QGemm", [*coded(40), u8(9, 40), scales(9), u8(9)], {"transB": 1, "alpha": 0.5}),
    "gemm_codes": qlinear("QGemm", [*coded(40), u8(40, 9), scales(), u8(), i8(9) * np.int32(50)], size=2),
    "nbits_2": nbits(2, "packed"),
    "nbits_4": nbits(4),
    "nbits_4_packed": nbits(4, "packed", extra=(None, reals(6))),
    "nbits_4_real": nbits(4, "real", block=16),
    "nbits_4_half": nbits(4, "packed", dtype=np.float16),
    # With groups, ONNX Runtime overlooks packed zero points.
    "nbits_4_groups": nbits(4, "real", k=96, extra=[random.integers(0, 3, 96, np.int32)]),
    "nbits_8": nbits(8, "packed"),
    "bnb4_fp4": bnb4(0),
    "bnb4_nf4": bnb4(1),
    "gather_int4": gather(codes("INT4", 9, 40), scales(9, 3), codes("INT4", 9, 3)),
    "gather_uint4": gather(codes("UINT4", 20, 9), scales(2, 9), None, gather_axis=1, quantize_axis=0),
    "gather_along_blocks": gather(codes("INT4", 20, 3), scales(2, 3), None, quantize_axis=0),
    "gather_nibbles": gather(u8(9, 24), scales(9, 3), u8(9, 2)),
    "gather_bytes": gather(u8(9, 32), scales(9, 2), None, bits=8),
    "add": qlinear("QLinearAdd", [*coded(3, 4), u8(4), scales(), u8()]),
    "mul": qlinear("QLinearMul", [*coded(3, 4), *coded(1, 4)]),
    "sigmoid": qlinear("QLinearSigmoid", coded(9), size=0.01),
    "leaky_relu": qlinear("QLinearLeakyRelu", coded(9), alpha=0.2),
    "softmax": qlinear("QLinearSoftmax", coded(3, 4), size=1 / 256, axis=1, opset=13),
    "softmax_11": qlinear("QLinearSoftmax", coded(3, 4), size=1 / 256, axis=1, opset=11),
    "pool": qlinear("QLinearAveragePool", coded(3, 6, 5), **POOL),
    "pool_channels_last": qlinear("QLinearAveragePool", coded(6, 5, 3), channels_last=1, **POOL),
    "global_pool": qlinear("QLinearGlobalAveragePool", coded(3, 6, 5)),
    "where": qlinear("QLinearWhere", [u8(4) > 128, *coded(4), *coded(4)]),
    "concat": Case("QLinearConcat", [scales(), u8(), *coded(3), *coded(4)], {"axis": -1}, rows=[5, 2]),
    "pack_bits": packing("Pack", [lambda rows: digits(8, rows, 2)], bits=3, axis=0),
    "pack_words": packing("Pack", [lambda rows: digits(5, 2, rows)], radix=5, group_size=17, output_type=12),
    "unpack_words": packing("Unpack", [lambda rows: codes("UINT32", rows, 3), np.int64(13)], bits=7),
    "unpack_digits": packing("Unpack", [triples, np.int64(23)], radix=3, group_size=5),
}
ON_DEVICES = ["quantize_int4", "quantize_float8", "dequantize_blocks", "integer_matmul", "gather_nibbles"]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_operator(load, case):
    compare(load(case), case)


@pytest.mark.parametrize("name", [n for n in CASES if isinstance(CASES[n], Case)] if TEST_ALL else ON_DEVICES)
def test_operator_on_a_device(load, any_device, name):
    compare(load(CASES[name], any_device), CASES[name])


def test_precision_and_output_type(load):
    attributes = {"precision": TensorProto.FLOAT16, "output_dtype": TensorProto.INT16}
    case = Case("QuantizeLinear", [rows_of(reals), np.float32(1)], attributes, 23)
    assert_same(load(case).run({"x0": np.float32([4097, -9e4])})["y0"], np.int16([4096, -32768]))
    case = Case("DequantizeLinear", [rows_of(i8), np.float32(0.5)], {"output_dtype": TensorProto.FLOAT16}, 23)
    assert_same(load(case).run({"x0": np.int8([-3, 4])})["y0"], np.float16([-1.5, 2]))


# Elements and bytes in a block.
GGUF = {
    **{"q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22), "q5_1": (32, 24), "q8_0": (32, 34)},
    **{"q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176)},
    **{"q6_k": (256, 210), "q8_k": (256, 292), "iq4_nl": (32, 18), "iq4_xs": (256, 136), "tq1_0": (256, 54)},
    **{"tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36), "q1_0": (128, 18), "q2_0": (64, 18)},
}


@needs("DequantizePacked")
@pytest.mark.parametrize("name", GGUF)
def test_gguf_blocks(load, name):
    elements, size = GGUF[name]
    x = u8(600 * size)
    case = Case(
        "DequantizePacked", [lambda _: x], {"format": f"gguf:{name}", "shape": [200, 3 * elements]}, 29
    )
    with np.errstate(all="ignore"):
        assert_same(load(case).run({"x0": x})["y0"], case.peer().run(None, {"x0": x})[0])


FAULTS = {
    "do not fit axis 1": quantize("INT8", 3),
    "in blocks of 2": Case("DequantizeLinear", [rows_of(i8, 7), scales(1, 3)], {"block_size": 2}, 21),
    "cannot be of type int8": Case("DequantizeLinear", [rows_of(u8), scales(), i8()], opset=13),
    "cannot be of type int4": Case("Equal", [lambda rows: codes("INT4", rows), codes("INT4", 1)], opset=19),
    "differ in width": Case("BitCast", [rows_of(u8)], {"to": TensorProto.INT4}, 26),
    "'B' has shape": Case(
        "MatMulNBits", [rows_of(reals, 64), u8(6, 1, 16), scales(12)], {"K": 64, "N": 6, "block_size": 32}
    ),
    "out of range": nbits(4, k=96, extra=[np.arange(96, dtype=np.int32)]),
    "9 codes take 4 words": Case("Unpack", [rows_of(u8, 3), np.int64(9)], {"bits": 3}, 29),
    "must be 18 bytes": Case("DequantizePacked", [rows_of(u8)], {"format": "gguf:q4_0", "shape": [32]}, 29),
    "'gguf:iq1_s' is not supported": Case("DequantizePacked", [rows_of(u8)], {"format": "gguf:iq1_s"}, 29),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_node_is_refused(load, message):
    with pytest.raises(KilnError, match=message):
        load(FAULTS[message]).run(FAULTS[message].feeds()[0])
