"""What counts as a right answer."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MODEL_PRECISION_BOUND = 1e-4
REDUCED_PRECISION_FACTOR = 2  # times the error of PyTorch's own run at that precision


class BenchError(Exception):
    """Ends the work on one model, and is reported with the results of the others."""


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The relative L2 error, which is NaN if any element is."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise BenchError(f"got {actual.dtype} {actual.shape}, expected {expected.dtype} {expected.shape}")
    reference = expected.astype(np.float64)
    return float(np.linalg.norm(actual - reference) / np.linalg.norm(reference))


def file_error(actual_file: Path, expected_file: Path) -> float:
    """The largest relative error among the outputs in an .npz file."""
    with np.load(actual_file) as actual, np.load(expected_file) as expected:
        if set(actual) != set(expected):
            raise BenchError(f"got the outputs {list(actual)}, expected {list(expected)}")
        return float(np.max([relative_error(actual[name], expected[name]) for name in expected]))


def require_within(error: float, bound: float, whose: str) -> None:
    if not error <= bound:  # written so that NaN fails
        raise BenchError(f"{whose} answer is wrong: its error is {error:.2e}, the bound {bound:.2e}")
