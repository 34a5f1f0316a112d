"""Brings what earlier releases stored for a training run or a sweep into today's form."""

import re
from typing import Any

from es.learner.blackbox import LearnerState
from es.policy.file import PRETRAINED_DIGESTS

# How every run of the first release trained. It had no settings for these.
_FIRST_SETTINGS = {
    "setting problem": "inlining",
    "setting method": "es",
    "setting parts": False,
    "setting perturbation_scale_epsilon": None,
}
# The same for the settings that came after the second release.
_ADDED_SETTINGS: dict[str, Any] = {
    "setting network": "dense",
    "setting link_facts": False,
    "setting ppo.distils": False,
    "setting ppo.discount": 0.0,
}


def migrated_identity(stored: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """The stored identity, with the keys and the spelling that `wanted` has."""
    if "link command" not in stored:
        return stored
    stored = _ADDED_SETTINGS | stored
    if "base policy" in stored:
        return stored
    size, link = None, stored["link command"]
    if both := re.fullmatch(r"--size_command (.*), after (.*)", link or "", re.DOTALL):
        size, link = both[1], None if both[2] == "the default link" else both[2]
    start, _, base = str(stored["starting policy"]).partition(" under --base_policy ")
    if (start, wanted["starting policy"]) == PRETRAINED_DIGESTS:
        start = wanted["starting policy"]
    return {
        **_FIRST_SETTINGS,
        "--allow": [],
        **stored,
        "kind of run": "sweep" if stored["kind of run"] == "sweep" else "training",
        "starting policy": None if start == "None" else start,
        "base policy": base or None,
        "link command": link,
        "size command": size,
    }


def migrated_values(stored: dict[str, Any], learner: LearnerState | None) -> dict[str, Any]:
    """A checkpoint's values, with the tables that the first release did not keep."""
    optimizer_steps = learner.step if learner else 0
    steps = {"warm_start": stored["step"] - optimizer_steps, "optimizer": optimizer_steps}
    return {"phase_steps": steps, "gains": {}, "averages": {}, "held": [[], []], **stored}
