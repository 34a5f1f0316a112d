"""What each option's values did to other programs, by family of targets."""

import json
import math
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from statistics import NormalDist

from es.policy.option import BuildStep, Option, target_family

PATH = Path(__file__).with_suffix(".json")
UNMEASURED = (0.0, 0.5)
NEGLIGIBLE = 0.02  # A value whose expected saving is fewer percent is left out of a search.
_ELSEWHERE_SHARE = 0.7  # Of a mean that is used on a build unlike those that were measured.
_IDLE_UNDER_LTO = {"enable-linkonceodr-outlining"}  # Full LTO makes such functions internal.

Beliefs = dict[str, dict[str, tuple[float, float]]]


def prior(options: Iterable[Option], triple: str, lto: str | None, level: str = "Oz") -> Beliefs:
    """The mean and spread of the percent that each value adds, less the values that seldom pay.

    The prior was measured at -Oz with full LTO, so other builds get a vaguer one.
    """
    options = list(options)
    known = measured(options, triple)
    beliefs: Beliefs = {}
    for option in options:
        for value, (mean, spread) in known[option.name].items():
            if option.name == "level":
                if value == level:
                    continue
                mean, spread = (-5.0, 3.0) if value == "Oz" else (mean, spread)
            elif lto != "full" and option.name in _IDLE_UNDER_LTO:
                mean, spread = UNMEASURED
            elif lto != "full" and option.step is not BuildStep.LINKER:
                mean, spread = _ELSEWHERE_SHARE * mean, math.hypot(spread, mean / 2)
            if expected_saving(mean, spread) >= NEGLIGIBLE:
                beliefs.setdefault(option.name, {})[value] = (mean, spread)
    return beliefs


def measured(options: Iterable[Option], triple: str) -> Beliefs:
    """The stored mean and spread of every value."""
    stored = _stored()[target_family(triple)]
    return {
        option.name: {v: stored.get(f"{option.name}={v}", UNMEASURED) for v in option.values}
        for option in options
    }


def expected_saving(mean: float, spread: float) -> float:
    """The percent that a value saves on average, if it is used only where it saves."""
    normal = NormalDist()
    return spread * normal.pdf(mean / spread) - mean * normal.cdf(-mean / spread)


@cache
def _stored() -> dict[str, dict[str, tuple[float, float]]]:
    stored = json.loads(PATH.read_bytes())
    return {family: {c: (e[0], e[1]) for c, e in stored[family].items()} for family in stored}
