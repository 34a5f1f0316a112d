"""Sets es_shrink with gcc beside OpenTuner's search of gcc's flags, in the same number of builds.

python benchmarks/gcc_peers.py [BUILDS [PROGRAM...]]

OpenTuner runs its default ensemble twice from the plain build: over every switch that
`gcc --help=optimizers` lists, and over our own table, which is a smaller and better space. Its
results need only print the plain checksum. Ours come from levers.py, and keep all the rules.
"""

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence

import c_programs
import levers
from option_builds import file_size
from option_peers import opentuner
from tables import percent, replace_table

from es.compilers.base import find_compiler, supported

Space = Mapping[str, Sequence[str]]  # For each choice, the flags that it can give.


class Subject:
    """One of the C programs, and the size that it has under any of these flags."""

    def __init__(self, name: str, space: Space) -> None:
        self.prior, self.folder = space, levers.WORK / f"{name}-opentuner"
        levers.lay_out(name, self.folder)
        self.plain = self._least = self._built({})
        self._output = self._printed()

    def size(self, chosen: Mapping[str, str]) -> int | None:
        """None if the build fails, or is the smallest so far and prints something else."""
        try:
            size = self._built(chosen)
            if size < self._least and self._printed() != self._output:
                return None
        except subprocess.SubprocessError:
            return None
        self._least = min(self._least, size)
        return size

    def _built(self, chosen: Mapping[str, str]) -> int:
        self._run("build.sh", GCC="1", LTO="", CFLAGS=" ".join(chosen.values()))
        return file_size(self.folder / levers.ARTIFACT)

    def _printed(self) -> bytes:
        return self._run("run.sh")

    def _run(self, script: str, **variables: str) -> bytes:
        command = ["timeout", "60", "sh", script]
        options = {"cwd": self.folder, "env": os.environ | variables, "stderr": subprocess.DEVNULL}
        return subprocess.check_output(command, **options)


def spaces(name: str) -> list[Space]:
    program, *flags = c_programs.TARGETS[c_programs.PROGRAMS[name]["target"]]["gcc"].split()
    gcc = find_compiler("gcc", program)
    listed = subprocess.check_output([program, "--help=optimizers"], text=True)
    switches = {
        each: [f"-f{each}", f"-fno-{each}"] for each in re.findall(r"(?m)^  -f([\w-]+)\s", listed)
    }

    def is_taken(flag: str) -> bool:
        command = [program, *flags, "-Os", flag, "-S", "-xc", os.devnull, "-o", "-"]
        return not subprocess.run(command, capture_output=True).returncode

    every = {n: kept for n, both in switches.items() if (kept := list(filter(is_taken, both)))}
    table = supported(gcc.options.offered(gcc.target(flags), None), gcc, None)
    own = {row.name: [" ".join(row.words(value)) for value in row.values] for row in table}
    return [every | {"level": ["-Oz"]}, own]


def main(builds: int, names: list[str]) -> None:
    rows = [["Program", "OpenTuner, all switches", "OpenTuner, our table", "Ours"]]
    for name in names:
        gains = []
        for space in spaces(name):
            subject = Subject(name, space)
            os.chdir(subject.folder)  # OpenTuner writes its log in the current folder.
            gains.append(1 - min(filter(None, opentuner(subject, builds))) / subject.plain)
        ours = levers.measure(name, builds, lto=False, gcc=True, workers=1)
        label = f"{name}, {c_programs.PROGRAMS[name]['target']}"
        rows.append([label, *map(percent, [*gains, levers.gain(ours)])])
        print(*rows[-1], sep=" | ", flush=True)
    replace_table("gcc peers", rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 60, sys.argv[2:] or ["gif", "bignum", "json-stream"])
