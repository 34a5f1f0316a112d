"""Time and memory of `es_corpus --describe` on a corpus the size of a browser's.

python benchmarks/corpus_scale.py [MODULES]
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import projects


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float  # With its children's.
    peak_megabytes: float  # Of its largest process.

    def __str__(self) -> str:
        return "{:.1f} s, {:.1f} CPU s, {:.0f} MB".format(*self)


def cost_of(command: list, **options) -> Cost:
    started = time.monotonic()
    process = subprocess.Popen(command, stdout=sys.stderr, **options)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def large_corpus(count: int = 50_000, project: str = "leveldb") -> Path:
    """A real project's modules, hard-linked under `count` names. It takes next to no disk."""
    folder = projects.ROOT / "corpora" / f"{project}-{count}"
    if (folder / "corpus_description.json").exists():
        return folder
    small = projects.corpus(project)
    index = json.loads((small / "corpus_index.json").read_text())
    originals, names = list(index["modules"]), []
    for number in range(count):
        copy, position = divmod(number, len(originals))
        names.append(f"third_party/component_{copy}/{originals[position]}")
        (folder / names[-1]).parent.mkdir(parents=True, exist_ok=True)
        for suffix in (".bc", ".cmd"):
            if not (link := folder / f"{names[-1]}{suffix}").exists():
                link.hardlink_to(small / f"{originals[position]}{suffix}")
    index["modules"] = {name: {"source": name} for name in names}
    (folder / "corpus_index.json").write_text(json.dumps(index, indent=1))
    description = {"modules": names, "has_thinlto": False}
    (folder / "corpus_description.json").write_text(json.dumps(description, indent=1))
    return folder


if __name__ == "__main__":
    corpus = large_corpus(*map(int, sys.argv[1:]))
    print(f"--describe on {corpus}: {cost_of(['es_corpus', '--describe', corpus])}")
