"""What each option's values did to other programs, by family of targets."""

import json
import math
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from es.policy.option import BuildStep, Option, target_family

PATH = Path(__file__).with_suffix(".json")
UNMEASURED = (0.0, 0.5)
_ELSEWHERE_SHARE = 0.7  # Of a mean that is used on a build unlike those that were measured.


def prior(
    options: Iterable[Option], triple: str, lto: str | None, level: str = "Oz"
) -> dict[str, dict[str, tuple[float, float]]]:
    """The mean and spread of the percent that each value adds to the size.

    The prior was measured at -Oz with full LTO, so other builds get a vaguer one.
    """
    measured = _stored()[target_family(triple)]
    beliefs: dict[str, dict[str, tuple[float, float]]] = {}
    for option in options:
        for value in option.values:
            mean, spread = measured.get(f"{option.name}={value}", UNMEASURED)
            if option.name == "level":
                if value == level:
                    continue
                mean, spread = (-5.0, 3.0) if value == "Oz" else (mean, spread)
            elif lto != "full" and option.step is not BuildStep.LINKER:
                mean, spread = _ELSEWHERE_SHARE * mean, math.hypot(spread, mean / 2)
            beliefs.setdefault(option.name, {})[value] = (mean, spread)
    return beliefs


@cache
def _stored() -> dict[str, dict[str, list[float]]]:
    return json.loads(PATH.read_bytes())
