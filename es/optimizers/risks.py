"""The odds that a choice spoils a trial, from which trials were spoilt and which were not."""

from collections.abc import Mapping, Sequence

import numpy as np

from es.optimizers.effects import Array, ChoiceSpace, Observation, odds_of_acting

_UNNOTICED = 0.02  # The odds that a trial is sound though it has a choice at fault.
_MOST_USUAL = 0.25  # So that a choice which has not been tried still is.


def risks(
    space: ChoiceSpace, observations: Sequence[Observation], dangers: Mapping[str, float]
) -> dict[str, float]:
    """By name, the odds that a change of it fails to build or breaks a rule. Empty if none has."""
    built = [(each, each.size is None and each.is_sound is None) for each in observations]
    checked = [(each, not each.is_sound) for each in observations if each.is_sound is not None]
    safety = (1 - _odds(space, built, {})) * (1 - _odds(space, checked, dangers))
    order = np.argsort(-safety, kind="stable")
    return {space.columns[at][0]: 1 - float(safety[at]) for at in order if safety[at] < 1}


def _odds(
    space: ChoiceSpace, trials: Sequence[tuple[Observation, bool]], dangers: Mapping[str, float]
) -> Array:
    known, rows = set(space.columns), []
    for each, is_spoilt in trials:
        new = each.choices.items() - (each.base or {}).items()
        # A choice that has left the space was found at fault, and explains its trials.
        if new and (new <= known or not is_spoilt):
            rows.append((space.encode(dict(new)), is_spoilt))
    if not any(is_spoilt for _, is_spoilt in rows):
        return np.zeros(len(space.columns))
    changed, spoilt = map(np.array, zip(*rows, strict=True))
    usual = 1 - (1 - spoilt.sum() / (len(spoilt) + 1)) ** (1 / max(changed.sum(axis=1).mean(), 1))
    shares = np.array([dangers.get(name, 1) for name, _ in space.columns])
    return odds_of_acting(
        min(usual, _MOST_USUAL) * shares[None], changed, spoilt[None], _UNNOTICED
    )[0]
