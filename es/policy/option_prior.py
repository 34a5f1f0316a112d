"""What each option's values did to other programs, by family of targets."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from statistics import NormalDist

from es.policy.options import UNMEASURED, Belief, Option, OptionTable, target_family

NEGLIGIBLE = 0.02  # A value whose expected saving is fewer percent is left out of a search.
BY_FUNCTION = "in a function: "  # Starts the key of a value's effect there.
IN_CXX = "C++"  # Beside the families: what a value does to such code, where that differs.
_UNMEASURED_IN_FUNCTION = (0.0, 1.0)

Beliefs = dict[str, dict[str, Belief]]


def prior(
    table: OptionTable,
    options: Iterable[Option],
    triple: str,
    lto: str | None,
    level: str = "Oz",
    cxx_share: float = 0.0,
) -> Beliefs:
    """The mean and spread of the percent that each value adds, less the values that seldom pay.

    `cxx_share` is the part of the program's code that is C++.
    """
    beliefs: Beliefs = {}
    in_cxx = _stored(table.prior_files).get(IN_CXX, {})
    for name, values in measured(table, options, triple).items():
        for value, usual in values.items():
            pairs = zip(usual, in_cxx.get(f"{name}={value}", usual), strict=True)
            mean, spread = (each + cxx_share * (other - each) for each, other in pairs)
            stored = (mean, spread)
            belief = table.belief(table.rows[name], value, stored, lto, level)
            if belief and expected_saving(*belief) >= NEGLIGIBLE:
                beliefs.setdefault(name, {})[value] = belief
    return beliefs


def measured(table: OptionTable, options: Iterable[Option], triple: str) -> Beliefs:
    """The stored mean and spread of every value."""
    stored = _stored(table.prior_files)[target_family(triple)]
    return {
        option.name: {v: stored.get(f"{option.name}={v}", UNMEASURED) for v in option.values}
        for option in options
    }


def function_prior(
    table: OptionTable, settings: Iterable[tuple[str, str]], triple: str
) -> list[Belief]:
    """The mean and spread of what each option's value adds to one function."""
    stored = _stored(table.prior_files)[target_family(triple)]
    return [stored.get(f"{BY_FUNCTION}{n}={v}", _UNMEASURED_IN_FUNCTION) for n, v in settings]


def expected_saving(mean: float, spread: float) -> float:
    """The percent that a value saves on average, if it is used only where it saves."""
    normal = NormalDist()
    return spread * normal.pdf(mean / spread) - mean * normal.cdf(-mean / spread)


@cache
def _stored(paths: tuple[Path, ...]) -> Beliefs:
    """Each family's beliefs. Of two files that have the same value, the first counts."""
    found: Beliefs = {}
    for path in paths:
        for family, own in json.loads(path.read_bytes()).items():
            beliefs = {name: (each[0], each[1]) for name, each in own.items()}
            found[family] = beliefs | found.get(family, {})
    return found
