"""Packs models into a folder, which KILN_TEST_PACKS then names on a machine with no network."""

import argparse
import sys
from pathlib import Path

from . import MODELS, folder_of, packs
from .sources import Unavailable

parser = argparse.ArgumentParser(prog="PYTHONPATH=tests python -m real_models", description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("models", nargs="+", choices=MODELS, metavar="model", help=", ".join(MODELS))
options = parser.parse_args()
options.folder.mkdir(parents=True, exist_ok=True)
complete = True
for name in options.models:
    file = options.folder / f"{name}.zip"
    try:
        packs.pack(folder_of(name), MODELS[name].audio is not None, file)
    except Unavailable as error:
        print(f"{name} is left out: {error}", file=sys.stderr)
        complete = False
    else:
        print(f"{file.stat().st_size / 1e6:5.1f} MB  {file}")
sys.exit(0 if complete else 1)
