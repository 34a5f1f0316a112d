"""Measures each of gcc's options alone, and writes the prior of the search from that.

python benchmarks/gcc_prior.py

Each of the libraries that have the role "train" gives one source, compiled at -Os for every
family of targets. An option's prior is the mean and the spread of what it adds to a file, and its
attribute's prior is the same for a function. Results are kept, so a new option costs only its own.
"""

import json
import shlex
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import c_programs
import numpy as np
import projects

from es.binaries.sizes import object_sizes
from es.compilers.gcc.options import TABLE
from es.optimizers.part_effects import scale_of
from es.policy.names import stable_name
from es.policy.option_prior import BY_FUNCTION
from es.policy.options import BuildStep

LOG = projects.ROOT / "gcc_prior.json"
TARGETS = {
    "x86": "x86-64",
    "aarch64": "aarch64",
    "arm": "cortex-m4",
    "thumb1": "cortex-m0",
    "riscv": "rv32imc",
}
SOURCES = {
    "yaml": "src/parser.c",
    "deflate": "trees.c",
    "lz4": "lib/lz4frame.c",
    "json-patch": "cJSON_Utils.c",
}
OWN_SHARE = 0.6  # Of a family's prior. The rest comes from all families.
LEAST_SPREAD = {"": 0.1, BY_FUNCTION: 0.15}
FILES_A_PROGRAM = 3  # A program's effect is taken to be the mean of so many files' effects.


def compiled(name: str, family: str, words: list[str]) -> dict[str, int]:
    """The bytes of each function, and under "" those of the object."""
    board = c_programs.TARGETS[TARGETS[family]]
    headers = [] if "linux" in board["flags"] else ["-isystem/usr/include/newlib"]
    flags = [*c_programs.COMMON_FLAGS, *shlex.split(c_programs.PROGRAMS[name]["flags"]), *headers]
    with tempfile.NamedTemporaryFile() as output:
        command = [*board["gcc"].split(), "-Os", *flags, *words, "-c", SOURCES[name]]
        subprocess.run([*command, "-o", output.name], cwd=c_programs.tree(name), check=True)
        sizes = object_sizes(Path(output.name).read_bytes(), by_function=True)
    found = defaultdict(int, {"": sizes.total})
    for symbol, size in sizes.functions.items():
        found[stable_name(symbol)] += size
    return found


def effects(log: dict, family: str, words: list[str]) -> dict[str, list[float]]:
    """What the words add to each file and to each function, in the prior's percent."""
    found: dict[str, list[float]] = {"": [], BY_FUNCTION: []}
    for name in SOURCES:
        keys = [" ".join([name, family, *each]) for each in ([], words)]
        for key, each in zip(keys, ([], words), strict=True):
            log[key] = log.get(key) or compiled(name, family, each)
        plain, tried = (log[key] for key in keys)
        found[""].append(100 * (tried[""] / plain[""] - 1))
        functions = (plain.keys() & tried.keys()) - {""}
        found[BY_FUNCTION] += [(tried[f] - plain[f]) / scale_of(plain[f]) for f in functions]
    return found


def belief(own: list[float], every: list[float], kind: str) -> list[float]:
    """A function keeps only what pays, so a large loss counts as a moderate one."""
    parts = [np.minimum(each, 6 if kind else np.inf) for each in (own or every, every)]
    weights = [OWN_SHARE, 1 - OWN_SHARE]
    mean = np.dot(weights, [each.mean() for each in parts])
    variance = np.dot(weights, [((each - mean) ** 2).mean() for each in parts])
    spread = np.sqrt(variance if kind else variance / FILES_A_PROGRAM + (mean / 2) ** 2)
    return [round(mean, 2), round(max(spread, LEAST_SPREAD[kind]), 2)]


def main() -> None:
    log = json.loads(LOG.read_text()) if LOG.exists() else {}
    prior: dict[str, dict] = {family: {} for family in (*TARGETS, "wasm", "other")}
    for option in TABLE.rows.values():
        if option.step in (BuildStep.LTO, BuildStep.LINKER):
            continue
        for value in option.values:
            setting, families = f"{option.name}={value}", option.targets or TARGETS
            measured = {family: effects(log, family, option.words(value)) for family in families}
            LOG.write_text(json.dumps(log))
            for kind in ("", BY_FUNCTION) if setting in TABLE.attributes else ("",):
                every = [effect for each in measured.values() for effect in each[kind]]
                for family in option.targets or prior:
                    own = measured.get(family, {}).get(kind, [])
                    prior[family][kind + setting] = belief(own, every, kind)
    families = (
        f'"{family}": {{\n' + ",\n".join(f'  "{k}": {json.dumps(own[k])}' for k in sorted(own))
        for family, own in prior.items()
    )
    TABLE.prior_file.write_text("{\n" + "\n},\n".join(families) + "\n}\n}\n")


if __name__ == "__main__":
    main()
