"""Compares the search over options with OpenTuner.

python benchmarks/option_peers.py [BUILDS [PROGRAM...]]

Both searches get the same options and the same quick builds with full LTO, on each of three seeds.
OpenTuner runs its default ensemble for BUILDS builds, starting from the plain build; ours gets half
as many. Every build's sizes are kept in the benchmarks' folder, so a second run reuses them.
"""

import argparse
import json
import logging
import os
import random
import sys
import warnings
from collections import deque

import c_programs
import numpy as np
import option_builds
import tables

from es.binaries.sizes import object_sizes
from es.compilers.clang.options import TABLE
from es.optimizers.effects import Choices, Observation
from es.optimizers.thompson import Thompson
from es.policy.names import FunctionKey
from es.policy.option_prior import prior
from es.policy.options import in_compile
from es.search.options.groups import GROUPS_OF_A_PROGRAM, FunctionGroups, Sizes

UNSET = "default"


class Subject:
    """One of the C programs, and the size that it has under any options."""

    def __init__(self, name: str, target: str | None = None) -> None:
        self._fragment = option_builds.Fragment(name, target or c_programs.PROGRAMS[name]["target"])
        self.folder, triple = self._fragment.folder, self._fragment.triple
        self.prior = prior(TABLE, TABLE.offered(triple, "full"), triple, "full")
        self._log = self.folder / "function_sizes.jsonl"
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        self._known = dict(map(json.loads, lines))

    def size(self, options: Choices) -> int | None:
        return self._measured(options)[0]

    def functions(self, options: Choices) -> Sizes:
        return {FunctionKey(name): size for name, size in self._measured(options)[1].items()}

    def _measured(self, options: Choices) -> tuple[int | None, dict[str, int]]:
        key = json.dumps(options, sort_keys=True)
        if key not in self._known:
            size = self._fragment.size(options)
            functions = object_sizes(self._fragment.image, True).functions if size else {}
            self._known[key] = size, functions
            with self._log.open("a") as log:
                log.write(json.dumps([key, self._known[key]]) + "\n")
        return self._known[key]


def ours(subject: Subject, builds: int, seed: int = 0) -> list[int | None]:
    """As on two cores, a trial is asked for while two others are still being built."""
    groups = FunctionGroups(subject.functions({}), subject.size({}), GROUPS_OF_A_PROGRAM)
    costly = {name for name in subject.prior if in_compile(TABLE.rows[name], "full")}
    search = Thompson(subject.prior, seed, groups.part_bytes, costly)
    state, flying = search.tell(search.init(), [{}], [subject.size({})]), deque[Observation]()
    for left in range(builds - 1, 0, -1):
        is_alone = left in (1, builds - 2)  # The first guess ends first, and the last trial waits.
        while flying and (is_alone or len(flying) > 2):
            state = state.after(flying.popleft())
        base, pending = state.best.choices, [each.choices for each in flying]
        (asked,) = search.ask(state, 1, base, pending) if left > 1 else [search.surest(state, base)]
        growth = (size := subject.size(asked)) and size - state.best.size
        growths = groups.growths(subject.functions(base), subject.functions(asked), growth or 0)
        flying.append(Observation(asked, size, 0, base, growths))
    return [each.size for each in (*state.observations, *flying)]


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
    rows = [["Program", "Bytes", f"OpenTuner, {builds} builds", f"Ours, {builds // 2} builds"]]
    rows[0].append("Our builds to match it")
    for name in names:
        subject = Subject(name)
        os.chdir(subject.folder)  # OpenTuner writes its log in the current folder.
        plain, cells = subject.size({}), []
        for seed in range(3):
            found = ours(subject, builds // 2, seed)
            theirs = min(filter(None, opentuner(subject, builds, seed)))
            matched = next(
                (i for i, size in enumerate(found, 1) if size and size <= theirs), "never"
            )
            sizes = (theirs, min(filter(None, found)))
            cells.append([*(tables.percent(1 - size / plain) for size in sizes), str(matched)])
        label = f"{name}, {c_programs.PROGRAMS[name]['target']}"
        rows.append([label, f"{plain:,}", *map(", ".join, zip(*cells, strict=True))])
        print(rows[-1], flush=True)
    tables.replace_table("option peers", rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 90, sys.argv[2:] or ["gif", "json-stream", "bignum"])
