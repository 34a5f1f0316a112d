"""Measures each of gcc's options alone, and writes the prior of the search from that.

python benchmarks/gcc_prior.py [C] [C++]

Each of the libraries that have the role "train" gives one source, compiled at -Os for every
family of targets. An option's prior is the mean and the spread of what it adds to a file, and its
attribute's prior is the same for a function. Results are kept, so a new option costs only its own.

In C++, what is inlined decides which copies of a template the link needs. So the options that act
between functions are measured on a link of several sources, for x86-64.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import c_programs
import numpy as np
import projects
from option_builds import file_size

from es.binaries.sizes import object_sizes
from es.compilers.gcc.options import TABLE
from es.optimizers.part_effects import scale_of
from es.policy.names import stable_name
from es.policy.option_prior import BY_FUNCTION, IN_CXX
from es.policy.options import BuildStep, Hazard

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
CXX_SOURCES = {
    "sheet": "lexer.cpp parser.cpp sheet.cpp",
    "leveldb": "db/version_edit.cc db/write_batch.cc table/table_builder.cc table/filter_block.cc",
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


def cxx_bytes(name: str, words: list[str]) -> int:
    if name == "sheet":
        folder, flags = Path(__file__).parents[1] / "demo" / "sheet" / "src", ["-std=c++17"]
    else:
        folder, flags = projects.tree(name), projects.commands(name)[0]["arguments"][1:-1]
    flags = [word for word in flags if word not in ("-Oz", "-c")]
    with tempfile.NamedTemporaryFile() as output:
        command = ["g++", "-Os", *c_programs.COMMON_FLAGS, *flags, *words, "-o", output.name]
        command += [*CXX_SOURCES[name].split(), "-no-pie", "-Wl,--unresolved-symbols=ignore-all"]
        subprocess.run(command, cwd=folder, check=True)
        return file_size(Path(output.name))


def cxx_prior(log: dict) -> dict[str, dict]:
    def measured(name: str, words: list[str]) -> int:
        key = " ".join([name, *words])
        log[key] = log.get(key) or cxx_bytes(name, words)
        LOG.write_text(json.dumps(log))
        return log[key]

    prior = {}
    for option in TABLE.rows.values():
        for value in option.values if option.hazards == Hazard.MOVES_CODE else ():
            words = option.words(value)
            added = [100 * (measured(name, words) / measured(name, []) - 1) for name in CXX_SOURCES]
            spread = max(np.hypot(np.std(added), np.mean(added) / 2), LEAST_SPREAD[""])
            prior[f"{option.name}={value}"] = [round(np.mean(added), 2), round(spread, 2)]
    return {IN_CXX: prior}


def c_prior(log: dict) -> dict[str, dict]:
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
    return prior


def main() -> None:
    log = json.loads(LOG.read_text()) if LOG.exists() else {}
    prior = json.loads(TABLE.prior_files[0].read_text())
    for language in sys.argv[1:] or ("C", IN_CXX):
        prior |= {"C": c_prior, IN_CXX: cxx_prior}[language](log)
    families = (
        f'"{family}": {{\n' + ",\n".join(f'  "{k}": {json.dumps(own[k])}' for k in sorted(own))
        for family, own in prior.items()
    )
    TABLE.prior_files[0].write_text("{\n" + "\n},\n".join(families) + "\n}\n}\n")


if __name__ == "__main__":
    main()
