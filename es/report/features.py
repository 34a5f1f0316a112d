"""The features that drive a network's decisions, by permutation importance (Breiman 2001)."""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from es.compilers.base import Module
from es.compilers.clang.answers import feature_rows
from es.jobs import Observations, Output
from es.policy.arithmetic import BoundNetwork, Rows
from es.policy.policy import OZ_RULE, Network, Policy
from es.report.blocks import Block, Ranking, Row, Text, counted
from es.report.content import Report
from es.runs.runner import JobRunner

_MOST_MODULES = 8
_MOST_ROWS = 1500
_CLEAR_MAJORITY = 0.75
_MEANINGS = {
    "call_argument_setup": "Cost of arguments in the callee's indirect calls",
    "call_penalty": "Cost of the callee's own calls",
    "callee_basic_block_count": "Basic blocks in the callee",
    "callee_conditionally_executed_blocks": "Callee's blocks behind a branch",
    "callee_users": "Uses of the callee",
    "caller_basic_block_count": "Basic blocks in the caller",
    "caller_conditionally_executed_blocks": "Caller's blocks behind a branch",
    "caller_users": "Uses of the caller",
    "callsite_cost": "Cost of the call itself, negated",
    "callsite_height": "Height of the caller in the call graph",
    "constant_args": "Arguments known to be constant",
    "constant_offset_ptr_args": "Pointer arguments at a known offset",
    "cost_estimate": "LLVM's estimate of what inlining costs",
    "dead_blocks": "Callee's blocks that inlining would remove",
    "edge_count": "Calls in the module",
    "is_callee_avail_external": "The callee is emitted elsewhere",
    "is_caller_avail_external": "The caller is emitted elsewhere",
    "is_multiple_blocks": "The callee branches",
    "jump_table_penalty": "Cost of the callee's jump tables",
    "last_call_to_static_bonus": "The only call of a local function",
    "link_bytes": "The callee's bytes in the plain link",
    "link_calls": "Calls of the callee in the whole link",
    "link_can_leave": "The link drops the callee once its calls are gone",
    "link_copies": "Inlined copies of the callee in the whole link",
    "link_exception_table": "The callee has an exception table",
    "link_twins": "Functions that the link folds into the callee's body",
    "load_elimination": "Repeated loads in the callee cannot be removed",
    "lowered_call_arg_setup": "Cost of arguments in the callee's direct calls",
    "node_count": "Functions in the module",
    "nr_ctant_params": "Constant arguments",
    "num_loops": "Cost of the callee's loops",
    "simplified_instructions": "Instructions that inlining would fold away",
    "sroa_losses": "Cost of locals that must stay in memory",
    "sroa_savings": "Saving from locals that move to registers",
    "switch_penalty": "Cost of the callee's switches",
    "threshold": "LLVM's own threshold for this call",
    "unsimplified_common_instructions": "Cost of the instructions that stay",
}


class Influence(NamedTuple):
    """How much one feature drives a network's decisions, and in which direction."""

    feature: str
    flipped: float  # The share of decisions that change when this feature is shuffled.
    rising: float  # Of those, the share in which the higher value is the one that inlines.


def influences(network: Network, names: Sequence[str], rows: Rows) -> list[Influence]:
    """The features that change any decision, the strongest first."""
    bound = BoundNetwork(network, names)
    inlined = bound.scores(rows, bound.first_states(len(rows))) > 0
    order = np.random.default_rng(0).permutation(len(rows))
    found = []
    for name in network.feature_names:
        column = names.index(name)
        old, new = rows[:, column], rows[order, column]
        moved = old != new
        shuffled = rows[moved]
        shuffled[:, column] = new[moved]
        now_inlined = bound.scores(shuffled, bound.first_states(len(shuffled))) > 0
        flipped = now_inlined != inlined[moved]
        if flipped.any():
            rising = (now_inlined == (new > old)[moved])[flipped].mean()
            found.append(Influence(name, flipped.sum() / len(rows), rising))
    return sorted(found, key=lambda influence: -influence.flipped)


def sample_observations(
    modules: Sequence[Module], policy: Policy, runner: JobRunner
) -> list[Observations]:
    """What the network sees in a few modules, for a command that has kept none."""
    if policy.network is None:
        return []
    chosen = random.Random(0).sample(modules, min(len(modules), _MOST_MODULES))
    results = runner.run([(m, m.job(Policy(policy.network), Output.OBSERVATIONS)) for m in chosen])
    return [result.observations for result in results if result.observations]


def driving_features(report: Report) -> Iterator[Block]:
    policy = report.verdict.policy if report.verdict else None
    seen = [observations for observations in report.observations if observations.data]
    if policy is None or policy.network is None or not seen:
        return
    names, rows = _sample(seen)
    bound = BoundNetwork(policy.network, names)
    inlined = bound.scores(rows, bound.first_states(len(rows))) > 0
    facts = f"In a sample of {counted(len(rows), 'call')}, the network inlines {inlined.mean():.0%}"
    if OZ_RULE.feature in names:
        by_rule = rows[:, names.index(OZ_RULE.feature)] < OZ_RULE.below
        facts += f" and -Oz {by_rule.mean():.0%}. They differ on {(inlined != by_rule).mean():.1%}"
    yield Text(f"{facts}.")
    if policy.network.memory:
        yield Text("Each call is scored here as if the network's memory were empty.", aside=True)
    if found := influences(policy.network, names, rows):
        note = "share of decisions that change when the feature is shuffled"
        yield Ranking("Strongest features", list(map(_row, found)), note)
    if policy.decisions:
        by_name = counted(len(policy.decisions), "decision")
        yield Text(f"The policy's {by_name} by name come before the network.", aside=True)


def _sample(seen: Sequence[Observations]) -> tuple[tuple[str, ...], Rows]:
    names = seen[0].feature_names
    rows = np.concatenate([feature_rows(each) for each in seen if each.feature_names == names])
    chosen = np.random.default_rng(0).choice(len(rows), min(len(rows), _MOST_ROWS), replace=False)
    return names, rows[chosen]


def _row(influence: Influence) -> Row:
    effect = "Works both ways."
    if influence.rising >= _CLEAR_MAJORITY:
        effect = "Higher: more inlining."
    elif influence.rising <= 1 - _CLEAR_MAJORITY:
        effect = "Higher: less inlining."
    meaning = _MEANINGS.get(influence.feature)
    detail = f"{meaning}. {effect}" if meaning else effect
    return Row(influence.feature, f"{influence.flipped:.1%}", influence.flipped, detail=detail)
