"""Building the first guess, and taking out of it whatever breaks a rule."""

from collections.abc import Collection
from dataclasses import replace

from es.policy.names import Decisions, FunctionKey
from es.policy.options import BuildStep, Hazard, Option
from es.policy.policy import Policy
from es.policy.program import ProgramPolicy
from es.project.build import Build
from es.project.call_graph import CallGraph
from es.safety.violation import STACK
from es.search.guess.guesser import FirstGuesser
from es.search.options.space import changed, changes_between
from es.search.passes import OptionChange, Steps, Trial, View, build, keep, second_try

FIRST_GUESS = "first guess"
_MINOR_GROWTH = 0.25  # Of the largest. A frame that has grown by less is left for a later repair.
_MOST_REPAIRS, _MOST_OPTIONS_AT_FAULT = 4, 3


def first_guess(policy: ProgramPolicy, guesser: FirstGuesser, view: View) -> Steps[None]:
    """Makes the policy's build the best one, if it is smaller and passes every check."""
    if not (built := (yield from _built(guesser.first(policy), view.best, view))):
        return
    if second := guesser.second(policy, built):
        again = yield from _built(_without_faults(second, built, view), built, view)
        built = again if again and again.linked_bytes < built.linked_bytes else built
    for _ in range(_MOST_REPAIRS):
        if (mended := _without_faults(built.policy, built, view)) == built.policy:
            break
        if not (built := (yield from _built(mended, built, view))):
            return
    whole = built.policy
    if whole.decisions and (violation := view.limits.violation(built)):
        view.say(f"{violation.message} The first guess goes on without its decisions.")
        # The loop traces a fault to an option, so nothing else may be left to blame.
        fewer = replace(whole, decisions=Decisions(), attributes={})
        built = yield from _built(fewer, built, view)
    yield from _keep_sound_options(built, view)
    best = view.best
    if (
        whole.decisions
        and best.policy.options.keys() < whole.options.keys()
        and best.policy.options
    ):
        # An option was at fault, so the decisions may have been sound.
        again = yield from _built(replace(best.policy, decisions=whole.decisions), best, view)
        if again and again.linked_bytes < best.linked_bytes:
            yield from keep(Trial.of(again.policy, best), again)


def _keep_sound_options(built: Build | None, view: View) -> Steps[None]:
    for _ in range(_MOST_OPTIONS_AT_FAULT + 1):
        if not built or built.linked_bytes >= view.best.linked_bytes:
            return
        trial = _by_option(built.policy, built, view)
        if not (failure := (yield from keep(trial, built))) or failure.culprit is None:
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
        return _without_options(replace(policy, options=options), left_out)

    return Trial(changes_between(held, policy.options), policy_with, reuse_from)


def _without_faults(policy: Policy, built: Build, view: View) -> Policy:
    """The policy, less what has most likely made some functions of the build break a rule.

    Decisions and attributes go first, since they cost only those functions their gain.
    """
    if not (at_fault := _most_at_fault(built, view)):
        return policy
    graph, decided = CallGraph(built), policy.decisions.callees
    near = (graph.deciding(at_fault) | at_fault) - view.limits.fixed_decisions.keys()
    guilty = {f for f in near & decided.keys() if _has_moved(f, decided[f], at_fault, graph)}
    given = {f: names for f, names in policy.attributes.items() if f not in at_fault}
    fewer = replace(
        policy,
        decisions=Decisions({f: inline for f, inline in decided.items() if f not in guilty}),
        attributes=given,
    )
    applied = view.limits.protections.applied
    if guilty or applied(fewer) != applied(policy):
        return fewer
    rows = view.project.compiler.options.rows
    suspects = {name for name in policy.options if _shapes_frames(rows[name])}
    suspects -= {*view.project.given_options, "level"}
    if view.project.is_lto:
        return _without_options(policy, suspects)
    by_file = dict(policy.file_options)
    for index in sorted(built.modules_giving(at_fault)):
        source = view.project.catalog.sources[index]
        by_file[source] = {**by_file.get(source, {}), **dict.fromkeys(sorted(suspects))}
    return replace(policy, file_options={source: own for source, own in by_file.items() if own})


def _most_at_fault(built: Build, view: View) -> set[FunctionKey]:
    """A deep chain names every frame that has grown, though a few may account for most."""
    at_fault, usual = view.limits.functions_at_fault(built), view.project.baseline.frames
    growth = {f: built.frames.get(f, 0) - usual.get(f, 0) for f in at_fault}
    needed: set[FunctionKey] = set()
    for broken in view.limits.protections.broken_rules(built.elf) if built.elf else ():
        own = [function for function in at_fault if function.name in broken.functions]
        least = max(map(growth.__getitem__, own), default=0) * _MINOR_GROWTH
        needed.update(f for f in own if broken.rule != STACK or growth[f] >= least)
    return needed or at_fault


def _has_moved(
    function: FunctionKey, inline: bool, at_fault: set[FunctionKey], graph: CallGraph
) -> bool:
    """Whether the decision has put code into one of the functions at fault, or taken some out."""
    return not inline or bool(at_fault & graph.holders.get(function, frozenset()) - {function})


def _shapes_frames(option: Option) -> bool:
    moves = option.hazards & (Hazard.MOVES_CODE | Hazard.DEEPENS_STACK)
    return bool(moves) and option.step not in (BuildStep.FRONT_END, BuildStep.LINKER)


def _without_options(policy: Policy, names: Collection[str]) -> Policy:
    by_file = {
        source: {name: value for name, value in own.items() if name not in names}
        for source, own in policy.file_options.items()
    }
    return replace(
        policy,
        options={name: value for name, value in policy.options.items() if name not in names},
        file_options={source: own for source, own in by_file.items() if own},
    )
