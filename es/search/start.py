"""Where a search begins: with LTO if that is allowed, and from the policy that the user gave."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TypeVar

from es.policy.names import EVERY_CALLER, Decisions
from es.policy.policy import Policy
from es.project.linker import LinkError
from es.project.project import Project
from es.safety.violation import Violation
from es.search.link_features import for_project
from es.search.loop import Loop, link_failure
from es.search.options.offers import LTO, WITH_LTO, may_add_lto
from es.search.options.short_list import shortened
from es.search.options.space import usable_options
from es.search.passes import (
    FailedBuild,
    Trial,
    View,
)

Value = TypeVar("Value", str, str | None)


def with_lto(loop: Loop) -> Project:
    """The project as LTO builds it, if that is smaller and passes the plain build's checks."""
    view = loop.view
    plain, say = view.project, view.say
    if len(plain.compiler.members) > 1:
        say("LTO needs a result for one compiler, so give another --output_path to try it.")
    if not may_add_lto(plain):
        return plain
    confined = view.limits.protections.applied(Policy(options=WITH_LTO))
    project = replace(plain, given_options=WITH_LTO, given_file_options=confined.file_options)
    if spared := list(confined.file_options):
        say(f"These stay without LTO, which could change what they do: {', '.join(spared)}.")
    try:
        built = project.baseline
    except LinkError as error:
        say(f"{link_failure(error)}\nThat was with -flto, so the search goes on without it.")
        return plain
    before, after = plain.baseline.linked_bytes, built.linked_bytes
    loss = f"It saves nothing ({before:,} -> {after:,})." if after >= before else None
    if fault := Violation(loss) if loss else loop.check_failure(built):
        consent = f" --allow {LTO},{fault.rule} accepts that." if fault.rule else ""
        say(f"The search goes on without -flto. {fault.message}{consent}")
        return plain
    return project


def applicable_policy(start: Policy, view: View, allow: Collection[str]) -> Policy:
    """The part of a policy, perhaps from an older checkout, that applies to this project."""
    project, catalog = view.project, view.project.catalog
    if start.decisions:
        count = catalog.count_applicable(start.decisions)
        view.say(f"{count:,} of the policy's {len(start.decisions):,} decisions still apply.")
    if start.allocators:
        view.say("The policy's register allocation is left out; --levers allocation finds it anew.")
    table, target = project.compiler.options, project.modules[0].target
    needed: set[str] = set()

    def is_granted(consent: str | None) -> bool:
        needed.update([consent] if consent else [])
        return consent in (None, *allow)

    def consented(options: Mapping[str, Value]) -> dict[str, Value]:
        return {
            name: value
            for name, value in options.items()
            if value is None or is_granted(table.rows[name].consent_for(value, target))
            if name != LTO and not (view.limits.is_cautious and table.rows[name].is_structural)
        }

    by_file = {file: consented(changes) for file, changes in start.file_options.items()}
    attributes = {
        stored: frozenset(n for n in names if is_granted(table.attributes[n].consent_for(target)))
        for stored, names in start.attributes.items()
        if not view.limits.is_cautious
    }
    options, lacking = usable_options(consented(start.options), project)
    if consents := sorted(needed - {*allow}):
        view.say(f"The policy's options that need --allow {','.join(consents)} are left out.")
    if lacking:
        view.say(f"This compiler or linker lacks the policy's options {', '.join(lacking)}.")
    if left_out := sorted(options.keys() - (options := shortened(options, view)).keys()):
        view.say(f"--max_options leaves no room for the policy's options {', '.join(left_out)}.")
    return replace(
        project.blank_policy,
        network=for_project(start.network, project),
        decisions=Decisions.of(catalog.resolve(start.decisions)),
        options={**options, **project.given_options},
        file_options={
            file: changes
            for file, changes in by_file.items()
            if file in catalog.sources and changes and not project.is_lto
        }
        | dict(project.given_file_options),
        attributes={
            function: names
            for stored, names in attributes.items()
            if names
            for _, function in catalog.matches((EVERY_CALLER, stored))
        },
    )


def adopt(policy: Policy, loop: Loop) -> str | None:
    """Makes the policy's build the best one, or says why not. No budget is too small for this."""
    before = loop.view.best.linked_bytes
    built = loop.attempt(Trial.of(policy, loop.view.best))
    if isinstance(built, FailedBuild):
        return built.message
    if built.linked_bytes >= before:
        return f"That policy saves nothing here ({before:,} -> {built.linked_bytes:,})."
    return violation.message if (violation := loop.accept(built)) else None
