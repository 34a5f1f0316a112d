"""Running the result of a search, and taking out of it whatever makes it behave differently."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from es.binaries.symbols import demangled, short_name
from es.policy.names import Choice, Decisions, FunctionKey
from es.policy.policy import Policy
from es.project.build import Build
from es.project.call_graph import CallGraph
from es.project.project import Project
from es.runs.budget import Budget
from es.runs.reproducers import save_difference
from es.safety.running import Alarm, RunningCheck
from es.search.loop import Loop
from es.search.passes import OptionChange, Steps, Trial, View, build, keep

_MOST_FAULTS = 6  # After so many, all that follows the last one goes untried.
_MANY_DECISIONS = 32


class _Decision(NamedTuple):
    choice: Choice
    inline: bool

    def __str__(self) -> str:
        verb = "inlining" if self.inline else "not inlining"
        return f"{verb} {short_name(demangled(self.choice[1].name))}"


class _Distant(NamedTuple):
    decisions: tuple[_Decision, ...]

    def __str__(self) -> str:
        return "a decision on code that did not run"


class _Attribute(NamedTuple):
    function: FunctionKey
    name: str

    def __str__(self) -> str:
        return f"the attribute {self.name} on {short_name(demangled(self.function.name))}"


class _Whole(NamedTuple):
    """A part of a policy that is kept or dropped as one."""

    field: str
    description: str

    def __str__(self) -> str:
        return self.description


def check_by_running(loop: Loop, check: RunningCheck, folder: Path) -> None:
    """Leaves a best build in which running shows no difference. No budget limits this."""
    view = loop.view
    if not check.violation(view.best, view.limits.protections.hazards.images):
        return
    meter, suspect = view.meter, view.best
    budget, spent = meter.budget, (view.project.runner.compiles, meter.builds)
    meter.budget, view.best, check.last = Budget(), view.project.baseline, None
    try:
        replace(loop, running=check).run(_without_faults(suspect, view, check, folder))
    finally:
        meter.budget = budget
        meter.resume_at(*spent)


def _without_faults(suspect: Build, view: View, check: RunningCheck, folder: Path) -> Steps[None]:
    project, policy = view.project, suspect.policy
    assert check.last_alarm
    changes = _with_distant_as_one(list(_settings(policy, project)), check.last_alarm, project)

    def policy_with(chosen: Sequence[Any]) -> Policy:
        return _policy_with(_singly(chosen), policy, project)

    faults = 0
    while faults <= _MOST_FAULTS:
        (built,) = yield from build(trial := Trial(changes, policy_with, suspect))
        check.last_alarm = None
        failure = (yield from keep(trial, built)) if isinstance(built, Build) else built
        if failure is None or failure.culprit is None:
            return
        if isinstance(failure.culprit, _Distant):
            changes = _singly(changes)
            continue
        if alarm := check.last_alarm:
            saved = _save_reproducer(alarm, str(failure.culprit), project, check, folder)
            view.measured.differences.append(
                f"{alarm.message} At fault: {failure.culprit}, which is left out."
                + (f" {saved} shows the fault." if saved else "")
            )
        place, faults = changes.index(failure.culprit), faults + 1
        changes = changes[:place] + (changes[place + 1 :] if faults < _MOST_FAULTS else [])


def _with_distant_as_one(changes: list[Any], alarm: Alarm, project: Project) -> list[Any]:
    """Only a few decisions can have changed the code that ran, so a bisection starts there."""
    details, graph = alarm.comparison.details, CallGraph(alarm.build)
    ran = project.catalog.keys_named(n for each in details for n in (each.function, *each.suspects))
    near = graph.deciding(ran) | {*ran}
    distant = [c for c in changes if isinstance(c, _Decision) and c.choice[1] not in near]
    if len(distant) < _MANY_DECISIONS:
        return changes
    apart = set(distant)
    return [_Distant(tuple(distant)), *(change for change in changes if change not in apart)]


def _singly(changes: Sequence[Any]) -> list[Any]:
    return [one for c in changes for one in (c.decisions if isinstance(c, _Distant) else [c])]


def _settings(policy: Policy, project: Project) -> Iterator[Any]:
    """Options come last, so that a fault which needs both is laid to an option."""
    yield from [_Whole("network", "the network")] * bool(policy.network)
    yield from (_Decision(*each) for each in sorted(policy.decisions.choices().items()))
    for function, names in sorted(policy.attributes.items()):
        yield from (_Attribute(function, name) for name in sorted(names))
    every = (policy.options, *policy.file_options.values())
    options = {OptionChange(*each) for own in every for each in own.items() if each[1] is not None}
    yield from sorted((o for o in options if o.name not in project.given_options), key=str)
    yield from [_Whole("allocators", "the register allocation")] * bool(policy.allocators)
    yield from [_Whole("order", "the order of the link")] * bool(policy.order)


def _policy_with(changes: Sequence[Any], whole: Policy, project: Project) -> Policy:
    blank, chosen = project.blank_policy, set(changes)
    chosen |= {OptionChange(*each) for each in blank.options.items()}
    options = {name: value for name, value in whole.options.items() if (name, value) in chosen}
    by_file = {
        source: {n: v for n, v in own.items() if (n, v) in chosen or (v is None and n in options)}
        for source, own in whole.file_options.items()
    }
    attributes = {
        function: frozenset(name for name in names if (function, name) in chosen)
        for function, names in whole.attributes.items()
    }
    return replace(
        blank,
        decisions=Decisions.of(dict(each for each in changes if isinstance(each, _Decision))),
        options=options,
        file_options={source: own for source, own in by_file.items() if own},
        attributes={function: names for function, names in attributes.items() if names},
        **{each.field: getattr(whole, each.field) for each in changes if isinstance(each, _Whole)},
    )


def _save_reproducer(
    alarm: Alarm, culprit: str, project: Project, check: RunningCheck, folder: Path
) -> Path | None:
    first, catalog = alarm.comparison.details[0], project.catalog
    functions = map(catalog.linked_key, (first.function, *first.suspects))
    modules = sorted({i for each in functions for i in catalog.defining_modules.get(each, ())})
    lines = [
        alarm.message,
        f"At fault: {culprit}",
        f"Compiler: {project.compiler.identity}",
        f"Flags added to the link: {' '.join(alarm.build.link.flags) or 'none'}",
        f"Changed functions that ran: {', '.join(first.suspects)}",
        f"What {first.function} read:",
        *(f"  {line}" for line in first.input),
    ]
    return save_difference(
        folder,
        first.function,
        "\n".join(lines),
        {"plain.elf": check.plain or b"", "tuned.elf": alarm.image},
        {project.modules[i]: project.modules[i].job(alarm.build.parts[i].policy) for i in modules},
    )
