"""Writes nanopb's tables for ONNX's schema. Usage: generate_schema.py OPTIONS_FILE OUTPUT_FOLDER"""

import subprocess
import sys
from importlib.metadata import distribution


def main(options: str, output: str) -> None:
    schema_folder = str(distribution("onnx").locate_file("onnx"))
    generator = [sys.executable, "-m", "nanopb.generator.nanopb_generator", "--quiet"]
    subprocess.run([*generator, "-f", options, "-D", output, "onnx.proto"], cwd=schema_folder, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
