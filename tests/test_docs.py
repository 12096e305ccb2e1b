"""The pages that are generated, and the example that one holds."""

import os
import re
import subprocess
from pathlib import Path

from conftest import BUILD
from graphs import Graph

ROOT = Path(__file__).parents[1]


def test_the_operator_page_is_current():
    page = ROOT / "docs/operators.md"
    generated = subprocess.check_output([BUILD / "tools/list_operators"], text=True)
    assert page.read_text() == generated, "docs/operators.md is stale: run `make docs`"


def test_the_library_example_runs(tmp_path, cache):
    (source,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S)
    (tmp_path / "example.c").write_text(source)
    flags = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'include'}"]
    flags += [f"-L{BUILD}", "-lkiln", f"-Wl,-rpath,{BUILD.resolve()}"]
    if "KILN_SANITIZE:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text():
        flags.append("-fsanitize=address,undefined")
    subprocess.run(["cc", tmp_path / "example.c", *flags, "-o", tmp_path / "example"], check=True)

    def run(model):
        environment = {**os.environ, "KILN_CACHE": str(cache)}
        return subprocess.run([tmp_path / "example", model], capture_output=True, text=True, env=environment)

    g = Graph(calls=[{"rows": 2}])
    done = run(g.save(tmp_path / "m.onnx", [g.input("rows", 3) @ [[1.0], [10.0], [100.0]]]))
    assert (done.returncode, done.stdout.split()) == (0, ["321", "654"]), done.stderr
    assert "absent.onnx" in run(tmp_path / "absent.onnx").stderr
