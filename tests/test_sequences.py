"""Sequences and optional values: their operators against ONNX Runtime, and the command's handling of them."""

import json

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from library import KilnError
from onnx import numpy_helper


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def integer(value):
    return np.array(value, np.int64)


@pytest.fixture
def save(tmp_path):
    def save(signature, body):
        text = f'<ir_version: 9, opset_import: ["": 18]> main {signature} {{ {body} }}'
        onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    return None if value is None else (value.dtype, value.shape, value.tolist())


@pytest.fixture
def compare(session, save, device):
    def compare(signature, body, feeds):
        path = save(signature, body)
        model, peer = session(path, device), onnxruntime.InferenceSession(path)
        for feed in feeds:
            assert plain(list(model.run(feed).values())) == plain(peer.run(None, feed))
        return model

    return compare


RAGGED = [floats(2, 3), floats(0, 3), floats(5, 3)]


def test_insert_erase_at_and_length(compare):
    compare(
        "(seq(float[?, 3]) s, float[N, 3] x, int64 p)"
        " => (seq(float[?, 3]) t, seq(float[?, 3]) u, seq(float[?, 3]) v, float[?, 3] y, int64 n)",
        """r = Neg(x) t = SequenceInsert(s, r, p) w = SequenceInsert(s, x) u = SequenceErase(w, p)
           e = SequenceErase(t) v = Identity(e) y = SequenceAt(t, p) n = SequenceLength(t)""",
        [{"s": RAGGED, "x": floats(4, 3), "p": integer(p)} for p in (-3, -1, 0, 3)]
        + [{"s": [], "x": floats(1, 3), "p": integer(0)}],
    )


def test_a_position_among_equal_shapes_needs_one_program(compare):
    model = compare(
        "(float[N] x, int64 p) => (float[N] y)",
        "a = Neg(x) b = Abs(x) s = SequenceConstruct(x, a, b) y = SequenceAt(s, p)",
        [{"x": floats(7 + p), "p": integer(p)} for p in range(-3, 3)],
    )
    assert model.programs == 1
    for bad in (3, -4):
        with pytest.raises(KilnError, match="out of range"):
            model.run({"x": floats(4), "p": integer(bad)})


@pytest.mark.parametrize(
    ("attributes", "split"),
    [("", None), ("<axis = -1, keepdims = 0>", None), ("<axis = 1>", 3), ("", [1, 0, 3])],
)
def test_split(compare, attributes, split):
    declared, given = "", {}
    if split is not None:
        declared, given = f", int64{'[3]' * np.ndim(split)} k", {"k": integer(split)}
    compare(
        f"(float[A, B] x{declared}) => (seq(float[]) s)",
        f"s = SplitToSequence {attributes} ({', '.join(['x', *given])})",
        [{"x": floats(4, width), **given} for width in (6, 7, 1, 0)],
    )


@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (-1, 0), (0, 1), (2, 1), (-2, 1)])
def test_concat(compare, axis, new_axis):
    lists = [[floats(2, 3), -floats(2, 3)], [floats(1, 4)], [floats(0, 3)] * 3]
    compare(
        "(seq(float[?, ?]) s) => (float[] y)",
        f"y = ConcatFromSequence <axis = {axis}, new_axis = {new_axis}> (s)",
        [{"s": items} for items in lists + [RAGGED] * (axis == new_axis == 0)],
    )


def test_a_loop_gathers_a_sequence(compare):
    compare(
        "(int32[N] x, int64 n) => (seq(int32[N]) s)",
        """e = SequenceEmpty <dtype = 6> () go = Constant <value = bool {1}> ()
           last, s = Loop(n, go, x, e) <body = g (int64 i, bool c, int32[N] a, seq(int32[N]) t)
                   => (bool d, int32[N] b, seq(int32[N]) u) {
               d = Identity(c) b = Add(a, x) u = SequenceInsert(t, b) }>""",
        [{"x": np.int32([1, -2, 5]), "n": integer(n)} for n in (3, 0, 5)],
    )


OPTIONAL = (
    "(optional(float[N]) o, float[N] x) => (float[N] y, optional(float[N]) same, optional(float[N]) wrapped)",
    """has = OptionalHasElement(o) same = Identity(o) wrapped = Optional(x)
       y = If(has) <then_branch = a () => (float[N] r) { v = OptionalGetElement(o) r = Add(v, x) },
                    else_branch = b () => (float[N] r) { r = Neg(x) }>""",
)


def test_optionals(compare):
    model = compare(*OPTIONAL, [{"o": o, "x": floats(3)} for o in (floats(3), None, -floats(3))])
    assert model.run({"x": floats(3)})["same"] is None


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = SequenceAt(s, p)", "position 4 is out of range for a sequence of 3"),
        ("y = SequenceInsert(s, x, p)", "position 4 is out of range"),
        ("y = SequenceInsert(s, p)", "a sequence of float32 cannot hold a tensor of int64"),
        ("e = SequenceEmpty() y = SequenceErase(e)", "the sequence is empty"),
        ("e = SequenceEmpty() y = ConcatFromSequence <axis = 0> (e)", "the sequence is empty"),
        ("y = ConcatFromSequence <axis = 1> (s)", "cannot be joined"),
        ("y = ConcatFromSequence <axis = 0, new_axis = 1> (s)", "cannot be stacked"),
        ("y = SequenceLength(x)", "must be a sequence"),
        ("y = SequenceConstruct(s)", "must be a tensor"),
        ("z = Sub(p, p) y = SplitToSequence(x, z)", "'split' must be positive"),
        ("o = Optional() y = OptionalGetElement(o)", "'o' is absent"),
    ],
)
def test_misuse(session, save, body, words):
    model = session(save("(seq(float[?, 3]) s, float[N] x, int64 p) => (float[] y)", body), "cpu")
    with pytest.raises(KilnError, match=words):
        model.run({"s": RAGGED, "x": floats(2), "p": integer(4)})


# ---- The command ----

CPU = ("--device", "cpu")
COPIES = (
    "(seq(float[N, 3]) s, optional(seq(float[N, 3])) o)"
    " => (seq(float[N, 3]) t, optional(seq(float[N, 3])) p)",
    "t = Identity(s) p = Identity(o)",
)


def write(path, proto):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(proto.SerializeToString())
    return path


def test_run_and_inspect(kiln, save, tmp_path):
    model, items = save(*COPIES), write(tmp_path / "s.pb", numpy_helper.from_list(RAGGED))
    kiln("run", model, f"--input=s={items}", "--output", tmp_path / "out.npz", *CPU)
    saved = np.load(tmp_path / "out.npz")
    assert list(saved) == ["t/0", "t/1", "t/2"]
    assert plain(list(saved.values())) == plain(RAGGED)
    rows = [line.split()[:2] for line in kiln("run", model, f"--input=s={items}", *CPU).stdout.splitlines()]
    assert rows == [["t", "sequence"], *([name, "float32"] for name in saved), ["p", "nothing"]]
    inputs = json.loads(kiln("inspect", model, "--json").stdout)["inputs"]
    assert inputs[1] == {"name": "o", "type": "optional sequence of float32", "shape": ["N", 3]}


@pytest.mark.parametrize("command", ["check", "bench", "profile"])
def test_inputs_are_made_up(kiln, save, command):
    runs = ["--runs=2"] * (command == "bench")
    assert "a sequence of one" in kiln(command, save(*COPIES), *runs, *CPU).stderr


def test_files_of_the_wrong_kind(kiln, save, tmp_path):
    model, whole = save(*COPIES), numpy_helper.from_list(RAGGED)
    np.save(tmp_path / "a.npy", RAGGED[0])
    (tmp_path / "cut.pb").write_bytes(whole.SerializeToString()[:-5])
    for name, path, words in [
        ("s", write(tmp_path / "a.pb", numpy_helper.from_array(RAGGED[0])), "not a SequenceProto"),
        ("s", tmp_path / "cut.pb", "damaged"),
        ("s", tmp_path / "a.npy", "needs a .pb file"),
        ("o", write(tmp_path / "b.pb", whole), "not an OptionalProto of a sequence"),
    ]:
        assert words in kiln("run", model, f"--input={name}={path}", *CPU, ok=False).stderr


@pytest.mark.parametrize(
    ("sequence", "optional", "words"),
    [
        (RAGGED, RAGGED, "1 passed"),
        (RAGGED[:2], RAGGED, "output 't': the length is 3, expected 2"),
        (RAGGED, [*RAGGED[:2], -RAGGED[2]], "output 'p': item 2: 15 of 15 values differ"),
        (RAGGED, None, "the type is sequence of float32, expected nothing"),
    ],
)
def test_check(kiln, save, tmp_path, sequence, optional, words):
    save(*COPIES)
    for kind, first, second in [("input", RAGGED, RAGGED), ("output", sequence, optional)]:
        write(tmp_path / f"test_data_set_0/{kind}_0.pb", numpy_helper.from_list(first))
        write(tmp_path / f"test_data_set_0/{kind}_1.pb", numpy_helper.from_optional(second))
    assert words in kiln("check", tmp_path, *CPU, ok=False).stdout
