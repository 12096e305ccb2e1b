"""Models as people download them, the calls that check them, and packs for machines with no network."""

import functools
import os
import zlib
from pathlib import Path

from . import packs, sources
from .catalogue import MODELS

# A folder that `python -m real_models` has filled. If it is given, nothing is downloaded.
PACKS = os.environ.get("KILN_TEST_PACKS")


def packed(name):
    return Path(PACKS, f"{name}.zip")


def folder_of(name):
    """Holds model.onnx. Raises sources.Unavailable if this machine cannot get it."""
    if not PACKS:
        return sources.cached(name, MODELS[name].source)
    if not packed(name).exists():
        raise sources.Unavailable(f"{name} is not in {PACKS}")
    checksum = zlib.crc32(packed(name).read_bytes())
    return sources.cached(f"{name}-{checksum:08x}", functools.partial(packs.unpack, packed(name)))
