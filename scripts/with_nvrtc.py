"""Runs a command where it can load NVRTC: the system's, or else NVIDIA's wheel, installed on first need."""

import argparse
import ctypes
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NEWEST, OLDEST = 13, 12


def load(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


def driver_version() -> int | None:
    """The major CUDA version of the driver, which cannot load code from a later one."""
    driver, version = load("libcuda.so.1"), ctypes.c_int()
    if driver is None or driver.cuDriverGetVersion(ctypes.byref(version)) != 0:
        return None
    return version.value // 1000


def provide_nvrtc(venv: Path, version: int) -> None:
    if any(load(f"libnvrtc.so.{major}") for major in range(OLDEST, version + 1)):
        return
    requirements = ROOT / f"requirements/nvrtc-{version}.txt"
    subprocess.run([ROOT / "scripts/install-python", venv, requirements], check=True)
    library = next(venv.glob(f"lib/*/site-packages/nvidia/*/lib/libnvrtc.so.{version}"))
    folders = [str(library.parent), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--venv", type=Path, required=True, help="where to install the wheel")
    parser.add_argument("--if-driver", action="store_true", help="only if there is a CUDA driver")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    driver = driver_version()
    if driver or not arguments.if_driver:
        provide_nvrtc(arguments.venv, OLDEST if driver and driver < NEWEST else NEWEST)
    os.execvp(arguments.command[0], arguments.command)


if __name__ == "__main__":
    main()
