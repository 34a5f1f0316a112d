"""What es_corpus costs beside a plain build, and whether its modules give the build's objects.

python benchmarks/corpus_extraction.py [PROJECT[@TARGET] ...]
"""

import json
import sys
import tempfile
from pathlib import Path

import projects
from corpus_scale import cost_of

from es.binaries.image_size import image_bytes
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.compilers.clang.toolchain import find_toolchain
from es.jobs import Output


def measure(name: str, scratch: Path) -> str:
    entries, toolchain = projects.commands(*name.split("@")), find_toolchain()
    (scratch / "compile_commands.json").write_text(json.dumps(entries))
    making = ["es_corpus", "--compile_commands", scratch, "--output_path", scratch / "corpus"]
    first, second = (cost_of(making).cpu_seconds for _ in range(2))
    build, identical, same_size = 0.0, 0, 0
    for entry, module in zip(entries, Corpus(scratch / "corpus", toolchain).modules, strict=True):
        command = [*entry["arguments"], "-o", scratch / "built.o"]
        build += cost_of(command, cwd=entry["directory"]).cpu_seconds
        built = (scratch / "built.o").read_bytes()
        replayed = execute(module.job(outputs=Output.OBJECT), toolchain).object
        identical += built == replayed
        same_size += image_bytes(built) == image_bytes(replayed)
    return (
        f"{name}: build {build:.1f} CPU s, es_corpus {first:.1f}, second run {second:.1f}; "
        f"of {len(entries)} objects, {same_size} have the same size and {identical} are identical"
    )


if __name__ == "__main__":
    for project in sys.argv[1:] or ["re2", "lua", "zlib@cortex-m4"]:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(project, Path(folder)), flush=True)
