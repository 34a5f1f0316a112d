"""Compares the search over options with OpenTuner.

python benchmarks/option_peers.py [BUILDS [PROGRAM...]]

Both searches get the same options and the same quick builds with full LTO. OpenTuner runs its
default ensemble for BUILDS builds, starting from the plain build; ours gets a third as many. Every
build's size is kept in the benchmarks' folder, so a second run reuses it.
"""

import argparse
import json
import logging
import os
import random
import sys
import warnings

import c_programs
import numpy as np
import option_builds
import tables

from es.compilers.clang.options import TABLE
from es.optimizers.thompson import Thompson
from es.policy.option_prior import prior

UNSET = "default"


class Subject:
    """One of the C programs, and the size that it has under any options."""

    def __init__(self, name: str) -> None:
        self._fragment = option_builds.Fragment(name, c_programs.PROGRAMS[name]["target"])
        self.folder, triple = self._fragment.folder, self._fragment.triple
        self.prior = prior(TABLE, TABLE.offered(triple, "full"), triple, "full")
        self._log = self.folder / "sizes.jsonl"
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        self._known = dict(map(json.loads, lines))

    def size(self, options: dict[str, str]) -> int | None:
        key = json.dumps(options, sort_keys=True)
        if key not in self._known:
            self._known[key] = self._fragment.size(options)
            with self._log.open("a") as log:
                log.write(json.dumps([key, self._known[key]]) + "\n")
        return self._known[key]


def ours(subject: Subject, builds: int, seed: int = 0) -> list[int | None]:
    search = Thompson(subject.prior, seed)
    state = search.tell(search.init(), [{}], [subject.size({})])
    for _ in range(builds - 1):
        asked = search.ask(state)
        state = search.tell(state, asked, [subject.size(options) for options in asked])
    return [each.size for each in state.observations]


def opentuner(subject: Subject, builds: int, seed: int = 0) -> list[int | None]:
    import opentuner as tuner
    from opentuner.api import TuningRunManager
    from opentuner.measurement.interface import DefaultMeasurementInterface

    warnings.filterwarnings("ignore", module="opentuner")
    random.seed(seed)
    np.random.seed(seed)
    space = tuner.ConfigurationManipulator()
    for name, values in subject.prior.items():
        space.add_parameter(tuner.EnumParameter(name, [UNSET, *values]))
    flags = argparse.ArgumentParser(parents=tuner.argparsers())
    arguments = flags.parse_args(["--database", "sqlite://", "--no-dups", "--parallelism", "1"])
    interface = DefaultMeasurementInterface(arguments, manipulator=space, program_name="size")
    interface.seed_configurations = lambda: [dict.fromkeys(subject.prior, UNSET)]
    manager = TuningRunManager(interface, arguments)
    logging.disable(logging.INFO)
    sizes: list[int | None] = []
    while len(sizes) < builds:
        if wanted := manager.get_next_desired_result():
            options = {n: v for n, v in wanted.configuration.data.items() if v != UNSET}
            sizes.append(subject.size(options))
            manager.report_result(wanted, tuner.Result(time=sizes[-1] or float("inf")))
    manager.finish()
    return sizes


def main(builds: int, names: list[str]) -> None:
    rows = [["Program", "Bytes", f"OpenTuner, {builds} builds", f"Ours, {builds // 3} builds"]]
    rows[0].append("Our builds to match it")
    for name in names:
        subject = Subject(name)
        os.chdir(subject.folder)  # OpenTuner writes its log in the current folder.
        plain, found = subject.size({}), ours(subject, builds // 3)
        theirs = min(filter(None, opentuner(subject, builds)))
        matched = next((i for i, size in enumerate(found, 1) if size and size <= theirs), "never")
        gains = [tables.percent(1 - size / plain) for size in (theirs, min(filter(None, found)))]
        label = f"{name}, {c_programs.PROGRAMS[name]['target']}"
        rows.append([label, f"{plain:,}", *gains, str(matched)])
        print(rows[-1], flush=True)
    tables.replace_table("option peers", rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 150, sys.argv[2:] or c_programs.runnable("held_out"))
