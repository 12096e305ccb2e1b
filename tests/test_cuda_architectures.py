"""The generated CUDA compiles with the real NVRTC for each architecture. No GPU is needed."""

import subprocess

import numpy as np
import pytest
from conftest import BUILD
from graphs import Graph, convolution, encoder_layer

NO_NVRTC = 77


def text_model(g):
    """Its sizes are symbols, and its lookup can fault."""
    ids = g.input("b", "n", fill=lambda sizes: np.zeros(sizes, np.int64))
    mask = g.Where(g.Equal(ids, 0), -np.inf, 0.0).reshape(0, 1, 1, -1)
    return encoder_layer(g.Gather(g.weight(50, 32), ids), 2, lambda scores: scores + mask)


def image_model(g):
    """Its sizes are literal, and its last product is long enough to split across a cluster."""
    x = g.Relu(convolution(g.input(1, 3, 16, 16), 256, [3, 3], pads=[1] * 4))
    x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    return g.GlobalAveragePool(convolution(x, 32, [3, 3]))


@pytest.mark.parametrize("architecture", [75, 80, 90, 120], ids=["sm_75", "sm_80", "sm_90a", "sm_120"])
@pytest.mark.parametrize(
    ("model", "precision", "templates"),
    [
        (text_model, "fp16", {"gemm", "attention"}),
        (image_model, "bf16", {"gemm"}),
        (image_model, "model", {"gemm"}),
    ],
    ids=["text-fp16", "image-bf16", "image-model"],
)
def test_kernels_compile(tmp_path, architecture, model, precision, templates):
    g = Graph(calls=[{"b": 2, "n": 5}])
    path = g.save(tmp_path / "m.onnx", [model(g)])
    command = [BUILD / "tools" / "compile_cuda", path, str(architecture), precision, tmp_path / "cubins"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == NO_NVRTC:
        pytest.skip(f"there is no NVRTC for sm_{architecture}: {done.stderr.strip()}")
    assert done.returncode == 0, done.stderr
    cubins = list((tmp_path / "cubins").iterdir())
    assert all(cubin.read_bytes().startswith(b"\x7fELF") for cubin in cubins)
    products = templates if architecture >= 80 else templates - {"gemm"} | {"tiled"}
    assert {cubin.name.split("_")[0] for cubin in cubins} - {"map"} == {"fold", *products}
