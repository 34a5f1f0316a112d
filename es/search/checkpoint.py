"""How a checkpoint holds the best policy, and the migration of those that releases wrote."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from es.policy.file import PRETRAINED_DIGESTS
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Network, Policy
from es.runs.directory import Checkpoint
from es.search.inlining.state import from_rows, to_rows
from es.search.settings import INLINING, ORDER


def policy_values(policy: Policy) -> dict[str, Any]:
    attributes = [[*function, sorted(names)] for function, names in policy.attributes.items()]
    return {
        "uses_network": policy.network is not None,
        "best": to_rows(policy.decisions.choices()),
        "best_options": [policy.options, policy.file_options, attributes],
    }


def stored_policy(values: Mapping[str, Any], blank: Policy, network: Network | None) -> Policy:
    """The network is not stored, since a run resumes only with the policy that it began with."""
    options, file_options, rows = values["best_options"]
    return replace(
        blank,
        network=network if values["uses_network"] else None,
        decisions=Decisions.of(from_rows(values["best"])),
        options=options,
        file_options=file_options,
        attributes={FunctionKey(name, source): frozenset(names) for name, source, names in rows},
    )


def migrate(checkpoint: Checkpoint, modules: int) -> Checkpoint:
    """A checkpoint of any release, in the present form. `modules` are those that a build compiles.

    The first release searched inlining alone, and counted no builds. The first two measured plain
    thresholds and LTO between rounds. The end of a run measures those, so their cost is given back.
    """
    values = {"confined_options": [], "costly_options": {}, "oz_bytes": None, **checkpoint.values}
    if "schedule" not in values:
        values |= {"schedule": {}, "rounds": values["progress"]["rounds"], "builds": 0}
        values |= {"best_options": [{}, {}, []], "dropped_options": {}}
    if "thresholds" in values:
        flags = values.pop("unused_options") or ()
        builds = len(values.pop("thresholds")) + values.pop("tried_lto", "-flto" in flags)
        values["compiles"] -= builds * modules
        values["builds"] = max(values["builds"] - builds, 0)
    return replace(checkpoint, values=values)


def migrate_identity(stored: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """The identity of a run of any release, in the present form."""
    migrated = {"--levers": [INLINING], "--allow": [], **stored}
    if {*migrated["--levers"], ORDER} == {*wanted.get("--levers", ())}:
        migrated["--levers"] = wanted["--levers"]  # The order is found after the last checkpoint.
    if "--max_options" in wanted:
        migrated.setdefault("--max_options", None)
    if (stored.get("--policy"), wanted["--policy"]) == PRETRAINED_DIGESTS:
        migrated["--policy"] = wanted["--policy"]
    return migrated
