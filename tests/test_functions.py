"""A model's own functions, which the reader inlines, and what a description says that Kiln lacks."""

import json

import numpy as np
import onnx
import onnx.parser
import pytest
from library import KilnError

X = np.float32([-2, 0.5, 3])
IMPORTS = 'opset_import: ["": 18, "f": 1]'


def function(text, header=IMPORTS):
    return f'<domain: "f", {header}> {text}\n'


def model(body, *functions, outputs="float[N] y", imports=IMPORTS):
    graph = f"main (float[N] x) => ({outputs}) {{ {body} }}\n"
    return onnx.parser.parse_model(f"<ir_version: 10, {imports}> {graph} {''.join(functions)}")


@pytest.fixture
def save(tmp_path):
    def save(proto):
        onnx.save(proto, tmp_path / "m.onnx")
        return tmp_path / "m.onnx"

    return save


@pytest.fixture
def run(session, save):
    return lambda proto, x=X: {k: v.tolist() for k, v in session(save(proto), "cpu").run({"x": x}).items()}


SCALE = function(
    "Scale <by: float = 2.0> (a) => (b) { k = Constant <value_float: float = @by> () b = Mul(a, k) }"
)


def test_attributes_defaults_and_nesting(run):
    outer = function("Outer <k> (a) => (b) { t = f.Scale <by: float = @k> (a) b = f.Scale <by = 10.0> (t) }")
    body = "y = f.Outer <k = 3.0> (x) z = f.Outer(x)"
    got = run(model(body, outer, SCALE, outputs="float[N] y, float[N] z"))
    assert got == {"y": list(30 * X), "z": list(20 * X)}


def test_an_attribute_left_out_leaves_the_operator_its_default(run):
    leaky = function("Leaky <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }")
    assert run(model("y = f.Leaky(x)", leaky))["y"] == pytest.approx([-0.02, 0.5, 3])


def test_overloads(run):
    plain = function("F (a) => (b) { b = Neg(a) }")
    other = function("F (a) => (b) { b = Abs(a) }", f'overload: "other", {IMPORTS}')
    got = run(model("y = f.F(x) z = f.F:other(x)", plain, other, outputs="float[N] y, float[N] z"))
    assert got == {"y": list(-X), "z": list(abs(X))}


def test_a_function_has_its_own_opsets(run):
    old = function("F (a) => (b) { b = Clip <min = 0.0> (a) }", 'opset_import: ["": 10]')
    soft = function(
        """G (a) => (b) { t = Unsqueeze <axes = [0]> (a) u = Softmax <axis = 0> (t)
                          b = Squeeze <axes = [0]> (u) }""",
        'opset_import: ["": 11]',
    )
    expected = np.exp(X.clip(0)) / np.exp(X.clip(0)).sum()
    assert run(model("t = f.F(x) y = f.G(t)", old, soft))["y"] == pytest.approx(expected)


def test_omitted_inputs_and_outputs(run):
    clip = function("F (a, low, high) => (b, c) { b = Clip(a, low, high) c = Neg(b) }")
    proto = model(
        "one = Constant <value_float = 1.0> () unused, y = f.F(x, , one) z = f.F(x, one)",
        clip,
        outputs="float[N] y, float[N] z",
    )
    proto.graph.node[1].output[0] = ""
    assert run(proto) == {"y": [2, -0.5, -1], "z": [1, 1, 3]}


def test_outputs_that_are_inputs_or_repeats(run):
    echo = function("F (a) => (a, b, b) { b = Neg(a) }")
    got = run(model("y, z, w = f.F(x)", echo, outputs="float[N] y, float[N] z, float[N] w"))
    assert got == {"y": list(X), "z": list(-X), "w": list(-X)}


def test_names_never_clash(run):
    twice = function("F (y) => (x) { t = Neg(y) x = Add(t, t) }")
    proto = model("a = f.F(x) t = f.F(a) y = Add(a, t)", twice)
    proto.graph.node[1].output[0] = proto.graph.node[2].input[1] = "F/t"
    assert run(proto) == {"y": list(2 * X)}


CHOOSE = """s = ReduceSum <keepdims = 0> (a) zero = Constant <value_float = 0.0> () c = Greater(s, zero)"""


def test_calls_in_subgraphs_and_subgraphs_in_functions(run):
    choose = function(f"""F (a) => (b) {{ {CHOOSE} n = Neg(a)
        b = If(c) <then_branch = g1 () => (float[N] x) {{ x = f.Scale(a) }},
                   else_branch = g2 () => (float[N] x) {{ x = Add(n, a) }}> }}""")
    proto = model("t = f.F(x) y = f.F(t)", choose, SCALE)
    assert run(proto) == {"y": list(4 * X)}
    assert run(proto, -X) == {"y": [0, 0, 0]}


def test_a_graph_as_an_argument_reads_the_callers_names(run):
    choose = function(f"""F <chosen> (a) => (b) {{ {CHOOSE} x = Abs(a)
        b = If(c) <then_branch: graph = @chosen, else_branch = g2 () => (float[N] r) {{ r = Neg(x) }}> }}""")
    proto = model("y = f.F <chosen = g1 () => (float[N] r) { r = f.Scale(x) }> (x)", choose, SCALE)
    assert run(proto) == {"y": list(2 * X)}
    assert run(proto, -X) == {"y": list(-abs(X))}


def test_nodes_are_named_after_their_calls(session, save):
    inner = function("Inner (a) => (b) { b = Transpose <perm = [5]> (a) }")
    proto = model("y = f.Outer(x)", function("Outer (a) => (b) { b = f.Inner(a) }"), inner)
    proto.graph.node[0].name, proto.functions[1].node[0].name = "layer", "turn"
    with pytest.raises(KilnError, match="node 'layer/Inner/turn'"):
        session(save(proto), "cpu").run({"x": X})


def chain(length, body):
    links = [function(f"F{i} (a) => (b) {{ {body.format(f'f.F{i + 1}')} }}") for i in range(length)]
    return model("y = f.F0(x)", *links, function(f"F{length} (a) => (b) {{ b = Neg(a) }}"))


NEGATE = function("F (a) => (b) { b = Neg(a) }")
REFUSED = {
    "'F' calls itself": model(
        "y = f.F(x)", function("F (a) => (b) { b = f.G(a) }"), function("G (a) => (b) { b = f.F(a) }")
    ),
    "nested more than 64 deep": chain(100, "b = {0}(a)"),
    "expand to more than": chain(50, "t = {0}(a) b = {0}(t)"),
    "'F' is defined more than once": model("y = f.F(x)", NEGATE, NEGATE),
    "has 1 inputs and 1 outputs, but is called with 2 and 1": model("y = f.F(x, x)", NEGATE),
    "reads 'x', which nothing defines": model("y = f.F(x)", function("F (a) => (b) { b = Neg(x) }")),
    "refers to 'k' outside a function": model("y = Elu <alpha: float = @k> (x)"),
}


@pytest.mark.parametrize("words", REFUSED)
def test_refusals(kiln, save, words):
    assert words in kiln("inspect", save(REFUSED[words]), ok=False).stderr


# ---- What is unsupported ----


def unsupported(kiln, path):
    return json.loads(kiln("inspect", path, "--json").stdout)["unsupported"]


def test_a_newer_opset_is_not_guessed_at(kiln, save):
    assert not unsupported(kiln, save(model("y = Neg(x)", imports='opset_import: ["": 29]')))
    newer = model("t = Neg(x) y = Abs(t)", imports='opset_import: ["": 30]')
    assert unsupported(kiln, save(newer)) == ["opset 30 (Kiln knows up to 29), in 2 nodes"]


def test_groups_that_are_left_out_say_so(kiln, save):
    body = """a = ai.onnx.ml.Scaler(x) b = ImageDecoder(a) c = StringConcat(b, b) d = Cast <to = 8> (c)
              e = ai.onnx.preview.training.Adam(d) y = Frobnicate(e)"""
    imports = 'opset_import: ["": 20, "ai.onnx.ml": 3, "ai.onnx.preview.training": 1]'
    lines = unsupported(kiln, save(model(body, imports=imports)))
    assert [line.endswith("left out on purpose") for line in lines] == [True] * 5 + [False]


@pytest.mark.parametrize("kind", ["map(int64, float)", "seq(seq(float))", "sparse_tensor(float[2])"])
def test_values_that_kiln_cannot_hold(kiln, save, kind):
    proto = onnx.parser.parse_model(f"<ir_version: 10, {IMPORTS}> main ({kind} x) => ({kind} x) {{}}")
    assert unsupported(kiln, save(proto)) == [
        "a value that is neither a tensor nor a sequence of tensors, in 'x'"
    ]
