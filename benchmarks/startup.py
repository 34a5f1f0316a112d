"""How long users wait before any real work: each command's start, and the API's first calls.

python benchmarks/startup.py [--repeats 3]

Each figure is the least CPU time of a fresh process and its children, with bytecode cached. The
inputs are the demo's logger and an empty file, so that the figures are the fixed costs.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

from launcher import DEMOS, cpu_seconds, write_options
from tables import markdown

BIN = Path(sys.executable).parent
CLANG = os.environ.get("CLANG", "clang")
EMPTY = [CLANG, "-Oz", "-c", "empty.cpp"]
CALLS = [
    "import es",
    "es.MonteCarlo()",
    "es.load_policy('pretrained')",
    "es.open_corpus('logger')",
    "es.open_pool(num_workers=1).close()",
    "es.decisions('pretrained', es.open_corpus('corpus').modules[0])",
    "es.compare_programs",
    "es.shrink",
]


def cases():
    """Each row's label, and its command."""
    scripts = distribution("es-inliner").entry_points.select(group="console_scripts")
    for name in sorted(scripts.names):
        yield f"`{name} --version`", [BIN / name, "--version"]
    yield "`es_toolchain`", [BIN / "es_toolchain", f"--clang_path={CLANG}"]
    yield "`es_corpus --describe`", [BIN / "es_corpus", "--describe=logger"]
    exporting = ["--policy=options.json", "--corpus=logger", "--format=ship", "--output_path=out"]
    yield "`es_export --format ship`", [BIN / "es_export", *exporting]
    yield "An empty file, plain clang", EMPTY
    yield "An empty file, through `ship/cc`", ["ship/cc", *EMPTY]
    yield "An empty file, through `es_cc`", [BIN / "es_cc", "--policy=options.json", *EMPTY]
    for call in CALLS:
        yield f"`{call}`", [sys.executable, "-c", f"import es; {call}"]


def prepare(folder):
    (folder / "empty.cpp").touch()
    write_options(CLANG, folder)
    sources = shutil.copytree(DEMOS / "logger/src", folder / "src").glob("*.c")
    entries = [
        {"directory": str(folder), "file": str(each), "arguments": [CLANG, "-Oz", "-c", str(each)]}
        for each in sorted(sources)
    ]
    (folder / "logger.json").write_text(json.dumps(entries))
    making = [BIN / "es_corpus", "--compile_commands=logger.json", "--output_path=logger"]
    cpu_seconds(making, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="the first may fill caches")
    repeats = parser.parse_args().repeats
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as name:
        prepare(Path(name))
        rows = [["What", "CPU ms"]]
        for label, command in cases():
            seconds = min(cpu_seconds(command, Path(name)) for _ in range(repeats))
            rows.append([label, f"{1000 * seconds:.0f}"])
        print(markdown(rows))
