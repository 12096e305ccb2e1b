"""ONNX's own node cases, for every case whose operators and types Kiln supports."""

import json
import os
import random
import re
from itertools import islice
from pathlib import Path

import onnx

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
SAMPLE = 60
# Fewer would mean that operators had gone missing, and their cases with them.
LEAST_SUPPORTED = 900
# These draw random masks.
TRAINING = {f"test_training_dropout{kind}" for kind in ("", "_mask", "_default", "_default_mask")}


def is_supported(kiln, case):
    result = kiln("inspect", case / "model.onnx", "--json")
    return case.name not in TRAINING and not json.loads(result.stdout)["unsupported"]


def choose_cases(kiln, device):
    cases = sorted(CASES.iterdir())
    random.Random(0).shuffle(cases)
    everything = device == "cpu" or os.environ.get("KILN_TEST_ALL") == "1"
    chosen = list(
        islice((case for case in cases if is_supported(kiln, case)), None if everything else SAMPLE)
    )
    assert len(chosen) >= (LEAST_SUPPORTED if everything else SAMPLE)
    return chosen


def check(kiln, device, cases):
    """The cause of each failure, by case."""
    result = kiln("check", *cases, "--device", device, ok=False)
    failures = {Path(case): cause for case, cause in re.findall(r"^FAIL (.+?): (.*)$", result.stdout, re.M)}
    summary = f"{len(cases) - len(failures)} passed, {len(failures)} failed"
    assert summary in result.stdout.splitlines(), result.stdout[-2000:] + result.stderr
    assert result.returncode == (1 if failures else 0), result.stderr
    return failures


def with_constant_lists(case, folder):
    """A copy of the case in which short lists, such as shapes and axes, are weights as in a real model."""
    model = onnx.load(case / "model.onnx")
    source, target = case / "test_data_set_0", folder / case.name / "test_data_set_0"
    target.mkdir(parents=True)
    kept = []
    for position, value in enumerate(model.graph.input):
        tensor = onnx.load_tensor(source / f"input_{position}.pb")
        tensor.name = value.name
        if len(tensor.dims) <= 1 and sum(tensor.dims) <= 16:
            model.graph.initializer.append(tensor)
        else:
            onnx.save_tensor(tensor, target / f"input_{len(kept)}.pb")
            kept.append(value)
    del model.graph.input[:]
    model.graph.input.extend(kept)
    onnx.save(model, target.parent / "model.onnx")
    for output in source.glob("output_*.pb"):
        (target / output.name).write_bytes(output.read_bytes())
    return target.parent


def test_node_cases(kiln, device, tmp_path):
    failures = check(kiln, device, choose_cases(kiln, device))
    shaped_by_data = [case for case, cause in failures.items() if "depends on data" in cause]
    for case in shaped_by_data:
        del failures[case]
    if shaped_by_data:
        failures |= check(kiln, device, [with_constant_lists(case, tmp_path) for case in shaped_by_data])
    assert not failures, "\n".join(sorted(f"{case.name}: {cause}" for case, cause in failures.items()))
