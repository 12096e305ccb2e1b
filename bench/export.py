"""Exports the benchmark's models to ONNX, each with its input and PyTorch's fp32 answer."""

import argparse
import hashlib
import json
import logging
import shutil
import sys
import warnings
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import floor
import models
import torch

EXPORTERS = ("dynamo", "legacy")


def folder_of(work: Path, name: str, exporter: str, batch: int) -> Path:
    return work / (f"{name}-{exporter}" if batch == 1 else f"{name}-{exporter}-batch{batch}")


def recipe() -> str:
    """Changes whenever an export could, so that a stale one is never reused."""
    sources = b"".join(Path(file).read_bytes() for file in (models.__file__, floor.__file__, __file__))
    libraries = [version(name) for name in ("torch", "torchvision", "timm", "transformers", "onnxscript")]
    return " ".join([hashlib.sha256(sources).hexdigest(), *libraries])


def is_current(folder: Path) -> bool:
    stamp = folder / "recipe.txt"
    return stamp.exists() and stamp.read_text() == recipe()


def cost_of(folder: Path) -> floor.Cost:
    return floor.Cost(**json.loads((folder / "cost.json").read_text()))


def without_packed_sequences() -> AbstractContextManager[object]:
    """When traced, GPT-2 looks for several sequences packed into one row, with a diff and a running sum
    of booleans that the legacy exporter cannot translate. Answer as it does untraced: there are none."""
    if "transformers.masking_utils" not in sys.modules:
        return nullcontext()
    return patch("transformers.masking_utils.find_packed_sequence_indices", return_value=None)


def export(work: Path, name: str, exporter: str, batch: int) -> None:
    """Writes model.onnx, inputs.npz, expected.npz and cost.json."""
    warnings.simplefilter("ignore")  # the exporters warn at length of tracing and deprecation
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)

    folder = folder_of(work, name, exporter, batch)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    model, x = models.build(name, batch)
    with torch.no_grad():
        expected = model.module(x)
        if not 0 < expected.norm() < torch.inf:
            raise ValueError("PyTorch's answer is all zeros, or not finite")
        if name not in models.BUILDERS and not torch.equal(expected, model.module(x)):
            raise ValueError("PyTorch's answer changes from call to call")
    models.save(folder / "inputs.npz", model.input_name, x)
    models.save(folder / "expected.npz", model.output_name, expected)
    (folder / "cost.json").write_text(json.dumps(asdict(floor.measure(model.module, x, expected))))
    with without_packed_sequences() if exporter == "legacy" else nullcontext():
        torch.onnx.export(
            model.module,
            (x,),
            folder / "model.onnx",
            input_names=[model.input_name],
            output_names=[model.output_name],
            dynamo=exporter == "dynamo",
            verbose=False,
        )
    (folder / "recipe.txt").write_text(recipe())  # last, so that it also marks the folder as complete


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("build/bench"))
    parser.add_argument("--models", nargs="+", type=models.known_name, default=models.SEVEN)
    parser.add_argument("--exporter", nargs="+", choices=EXPORTERS, default=EXPORTERS)
    parser.add_argument("--batch", type=int, default=1)
    options = parser.parse_args()
    for name in options.models:
        for exporter in options.exporter:
            export(options.work, name, exporter, options.batch)


if __name__ == "__main__":
    main()
