"""Cheap features of some code, and what a program policy expects of each option there."""

import math
from collections.abc import Collection, Mapping

from es.policy.names import FunctionKey, is_cxx_name
from es.policy.option_prior import Beliefs
from es.policy.options import Belief
from es.policy.program import ProgramPolicy
from es.project.project import Project
from es.project.undefined import is_hosted

Features = Mapping[str, float]

_USUAL_FUNCTION_BYTES, _USUAL_BYTES_PER_CALL = 256, 48


def code_features(project: Project, functions: Collection[FunctionKey]) -> Features:
    """Of some functions of the plain image. Each lies between about -1 and 1."""
    sizes, calls = [max(project.baseline.sizes[f], 1) for f in functions], project.plain_calls
    total = sum(sizes) or 1
    # The size of the function that a byte lies in, on average.
    length = sum(size * math.log2(size / _USUAL_FUNCTION_BYTES) for size in sizes) / total
    made = sum(not site.inlined for function in functions for site in calls.get(function, ()))
    return {
        "always": 1.0,
        "C++": cxx_share(project, functions),
        "LTO": float(project.is_lto),
        "bare metal": float(not is_hosted(project.modules[0].target)),
        "function size": length / 3,
        "call density": min(_USUAL_BYTES_PER_CALL * made / total, 2) - 1,
    }


def cxx_share(project: Project, functions: Collection[FunctionKey] | None = None) -> float:
    """Of the bytes of some functions of the plain image, by default all."""
    plain = project.baseline.sizes
    sizes = {f: max(plain[f], 1) for f in (plain if functions is None else functions)}
    return sum(size for f, size in sizes.items() if is_cxx_name(f.name)) / (
        sum(sizes.values()) or 1
    )


def learned_beliefs(policy: ProgramPolicy, prior: Beliefs, features: Features) -> Beliefs:
    """The prior, with each mean moved by what the policy has learned of such code."""

    def moved(setting: str, belief: Belief) -> Belief:
        shift = sum(w * features[name] for name, w in policy.options.get(setting, {}).items())
        mean, spread = belief
        # In this unit, a weight of a half can overturn any prior.
        return mean + math.hypot(spread, 2 * mean) * shift, spread

    return {
        name: {value: moved(f"{name}={value}", belief) for value, belief in own.items()}
        for name, own in prior.items()
    }
