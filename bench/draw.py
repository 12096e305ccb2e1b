"""Prints the architectures of one library in the order that a seed gives, one for each line that it reads.

It passes over, with a line on the standard error, those that are too large and those that PyTorch cannot
build or run on one tensor. Both are found on the meta device, which holds no data. Kiln has no say.
"""

import argparse
import os
import random
import sys
import warnings

import models
import torch

MOST_PARAMETERS = 200_000_000


def architectures(library: str) -> list[str]:
    if library == "timm":
        import timm

        return sorted(timm.list_models(exclude_filters="test_*"))  # those are toys for timm's own tests
    from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

    return sorted(MODEL_MAPPING_NAMES)


def objection(name: str) -> str | None:
    try:
        with torch.device("meta"), torch.no_grad():
            model = models.construct(name)
            parameters = sum(parameter.numel() for parameter in model.module.parameters())
            if parameters >= MOST_PARAMETERS:
                return f"it has {parameters / 1e6:.0f}M parameters"
            model.module.eval()(model.draw_input(1))
    except Exception as error:
        # Code that looks at values cannot run here. The export will tell.
        if "meta" not in str(error).lower():
            return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0][:160]
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=models.LIBRARIES)
    parser.add_argument("seed", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ["TRANSFORMERS_VERBOSITY"] = "critical"
    replies, sys.stdout = sys.stdout, sys.stderr
    names = [f"{options.library}.{name}" for name in architectures(options.library)]
    random.Random(options.seed).shuffle(names)
    for name in names:
        if reason := objection(name):
            print(f"passed over {name}: {reason}", file=sys.stderr)
            continue
        print(name, file=replies, flush=True)
        if not sys.stdin.readline():
            return


if __name__ == "__main__":
    main()
