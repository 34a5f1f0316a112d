"""Real projects for the benchmarks: the named data sets, kept in the benchmarks' own folder.

python benchmarks/projects.py re2 lua    # prints each corpus's folder
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from es.corpus.datasets import PROJECTS, DatasetFolder

ROOT = Path(os.environ.get("ES_BENCH_DIR", Path(__file__).parents[1] / "build" / "bench"))
_FOLDER = DatasetFolder(ROOT)
tree, commands, _apt = _FOLDER.tree, _FOLDER.commands, _FOLDER.apt
package_tree = _FOLDER.package_tree


def named(role: str) -> list[str]:
    return [name for name, project in PROJECTS.items() if project["role"] == role]


def corpus(name: str, target: str = "host") -> Path:
    folder = ROOT / "corpora" / target / name
    if not (folder / "corpus_description.json").exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        database = folder.with_name(f"{name}.json")
        database.write_text(json.dumps(commands(name, target)))
        making = ["es_corpus", "--compile_commands", database, "--output_path", folder]
        subprocess.run(making, check=True, stdout=sys.stderr)
    return folder


if __name__ == "__main__":
    for argument in sys.argv[1:] or PROJECTS:
        print(corpus(*argument.split("@")))
