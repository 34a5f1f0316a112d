"""Building the first guess, and mending it until it keeps the rules."""

import math
from collections.abc import Collection
from dataclasses import replace

from es.policy.names import Decisions
from es.policy.policy import Policy
from es.policy.program import ProgramPolicy
from es.project.build import Build
from es.search.guess.guesser import FirstGuesser
from es.search.guess.repairs import Repairs, without_options
from es.search.options.space import beliefs_about, changed, changes_between
from es.search.passes import OptionChange, Steps, Trial, View, build, keep, second_try

FIRST_GUESS = "first guess"
_MOST_REPAIRS, _MOST_OPTIONS_AT_FAULT = 6, 3


def first_guess(policy: ProgramPolicy, guesser: FirstGuesser, view: View) -> Steps[None]:
    """Makes the policy's build the best one, if it is smaller and passes every check."""
    if not (built := (yield from _built(guesser.first(policy), view.best, view))):
        return
    wanted, repairs = built.policy, Repairs(view)
    if second := guesser.second(policy, built):
        again = yield from _built(repairs.mended(second, built), built, view)
        if again and (repairs.faults or again.linked_bytes < built.linked_bytes):
            built = again
    for _ in range(_MOST_REPAIRS):
        if (mended := repairs.mended(built.policy, built)) == built.policy:
            break
        if not (built := (yield from _built(mended, built, view))):
            return
    if built.policy.decisions and (violation := view.limits.violation(built)):
        view.say(f"{violation.message} The first guess goes on without its decisions.")
        # The loop traces a fault to an option, so nothing else may be left to blame.
        fewer = replace(built.policy, decisions=Decisions(), attributes={})
        built = yield from _built(fewer, built, view)
    yield from _keep_sound_options(built, view, _MOST_OPTIONS_AT_FAULT)
    best, dropped = view.best, view.dropped_options
    options = {name: v for name, v in wanted.options.items() if f"{name}={v}" not in dropped}
    if repairs.faults and options.keys() - best.policy.options.keys():
        view.unsound_guess = options
        if not repairs.is_fragile or not best.policy.options:
            # One option may have been at fault, where the repairs took many.
            again = yield from _built(replace(best.policy, options=options), best, view)
            yield from _keep_sound_options(again, view, most_faults=1)


def _keep_sound_options(built: Build | None, view: View, most_faults: int) -> Steps[None]:
    for tries_left in range(most_faults, -1, -1):
        if not built or built.linked_bytes >= view.best.linked_bytes:
            return
        trial = _by_option(built.policy, built, view)
        # The last try is not bisected, since its result would not be built.
        failure = yield from keep(trial if tries_left else replace(trial, changes=()), built)
        if not failure or failure.culprit is None:
            return
        rest = trial.policy_with(second_try(trial, failure).changes)
        built = yield from _built(rest, built, view)


def _built(policy: Policy, reuse_from: Build, view: View) -> Steps[Build | None]:
    """Its build, without any option that makes the compiler or the linker fail."""
    trial = _by_option(policy, reuse_from, view)
    while policy != view.best.policy:
        (built,) = yield from build(trial)
        if isinstance(built, Build):
            return built
        if not (trial := second_try(trial, built)).changes:
            break
    return None


def _by_option(policy: Policy, reuse_from: Build, view: View) -> Trial:
    """A trial that the loop can bisect to one of the policy's options."""
    held = view.best.policy.options

    def policy_with(changes: Collection[OptionChange]) -> Policy:
        options = changed(held, changes)
        left_out = policy.options.keys() - options.keys()
        return without_options(replace(policy, options=options), left_out)

    # A bisection keeps the options before the one at fault, so those that save most come first.
    rows = view.project.compiler.options.rows
    beliefs = beliefs_about([rows[name] for name in policy.options], view.project)

    def usual_growth(change: OptionChange) -> float:
        own = beliefs.get(change.name, {})
        return own.get(change.value, (0.0,))[0] if change.value else -math.inf

    changes = sorted(changes_between(held, policy.options), key=usual_growth)
    return Trial(changes, policy_with, reuse_from)
