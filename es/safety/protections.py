"""Protections: what no policy may change, and a check that a build has kept them.

`es.safety.protecting` finds them once, from the baseline. `applied` makes a policy keep to them,
and `violation` catches whatever slips through, whichever lever caused it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from es.binaries.elf import Elf
from es.jobs import Output
from es.policy.names import EVERY_CALLER, Choices, Decisions, FunctionKey
from es.policy.options import CONSENT, OptionTable
from es.policy.policy import Policy
from es.project.build import Build
from es.project.call_graph import CallGraph
from es.project.linker import LinkError
from es.project.project import Project
from es.safety.confinement import OptionExceptions
from es.safety.hazards import Hazards
from es.safety.rules import ImageRules
from es.safety.violation import FLOAT, LIFTABLE_RULES, STACK, Violation

TRACED = Output.FUNCTION_SIZES | Output.CALL_SITES
_NAMES_SHOWN = 3
ROUNDING = "doing floating-point arithmetic that could round otherwise"


@dataclass(frozen=True, kw_only=True)
class Protections:
    """What a project's builds must leave as the baseline has it."""

    project: Project  # Its builds have call sites, if any function is protected.
    hazards: Hazards
    # Functions whose inlining the program could notice, each with the reason.
    protected: Mapping[FunctionKey, str] = field(default_factory=dict)
    # Functions whose own code no pass may touch: the placed, those near a frame reader, the kept.
    protected_bodies: frozenset[FunctionKey] = frozenset()
    # The callees that no pass may decide on. None where the baseline's call sites disagree.
    fixed_decisions: Mapping[FunctionKey, bool | None] = field(default_factory=dict)
    by_caller: Choices = field(default_factory=dict)  # The baseline's decisions on the latter.
    undecided: frozenset[FunctionKey] = frozenset()  # The protected functions among those.
    confinement: OptionExceptions = field(default_factory=OptionExceptions)
    kept: Collection[FunctionKey] = ()  # Those of --keep_functions.
    rules: ImageRules | None = None  # None where the image is not ELF, or has no symbols.
    other_rules: Mapping[str, ImageRules] = field(default_factory=dict)  # By program.
    allow: frozenset[str] = frozenset()  # The rules that the user has lifted.

    def applied(self, policy: Policy) -> Policy:
        """The policy with the fixed decisions, and with its options confined. It is idempotent."""
        policy = self.confinement.applied(policy)
        if not (policy.changes_code and self.fixed_decisions):
            return policy
        given = policy.decisions.choices()
        choices = {
            choice: inline
            for choice, inline in given.items()
            if choice[1] not in self.fixed_decisions
        }
        choices |= {
            (EVERY_CALLER, f): usual
            for f, usual in self.fixed_decisions.items()
            if usual is not None
        }
        # Where a network takes the compiler's place, only the plugin can tell callers apart.
        if policy.network and self.by_caller and self.project.compiler.decides_by_caller():
            choices |= self.by_caller
        return replace(policy, decisions=Decisions.of(choices))

    @cached_property
    def _plain_calls(self) -> CallGraph:
        """This builds the baseline again, if it has no call sites."""
        project = self.project
        if TRACED not in project.outputs:
            project = replace(project, outputs=project.outputs | TRACED)
        return linked_calls(project, project.baseline)

    @property
    def protected_sources(self) -> set[str]:
        """The files that a policy for register allocation must leave to the compiler."""
        catalog = self.project.catalog
        return {
            catalog.sources[i]
            for f in (*self.protected_bodies, *self.confinement.unframed)
            for i in catalog.defining_modules.get(f, ())
        }

    @property
    def outputs(self) -> Output:
        """What a build must tell, so that checking it takes no further compile."""
        return TRACED if self.protected else Output.NONE

    def violation(self, build: Build) -> str | None:
        """The first way in which the build changes what is protected."""
        return next((each.message for each in self.violations(build)), None)

    def violations(self, build: Build) -> Iterator[Violation]:
        """Every way in which it does. This may link once more."""
        images = self.hazards.images
        yield from self._changed_calls(build)
        try:
            linked = images.of(build)
        except LinkError as error:
            yield Violation(error.cause)
            return
        yield from map(Violation, images.violations(build))
        for name in sorted(self.confinement.banned.intersection(build.policy.options)):
            yield Violation(f"{name} can rearrange floating-point arithmetic.", rule=FLOAT)
        for name in sorted(self.confinement.unconfined.intersection(build.policy.options)):
            yield Violation(f"{name} acts in the LTO link, and so on --keep_functions too.")
        table, target = self.project.compiler.options, self.project.modules[0].target
        for setting, rule in _consents(build.policy, table, target):
            if rule in LIFTABLE_RULES and rule not in self.allow:
                yield Violation(f"{setting} needs --allow {rule}. {CONSENT[rule]}", rule=rule)
        for name, _, tuned in linked:
            yield from self.broken_rules(tuned, name)

    def broken_rules(self, image: Elf, program: str = "") -> Iterator[Violation]:
        """The violations that an image with symbols of this program shows by its code."""
        rules = self.other_rules.get(program) if program else self.rules
        for each in rules.violations(image) if rules else ():
            if each.rule not in self.allow:
                yield each._replace(message=f"In {program}: {each.message}") if program else each

    def confining(self, option: str, functions: Collection[str]) -> "Protections | None":
        """These protections with an option kept from the functions. None if it cannot be."""
        catalog = self.project.catalog
        narrowed = self.confinement.without(option, catalog.keys_named(functions), catalog)
        return replace(self, confinement=narrowed) if narrowed else None

    def restrains(self, rule: str, policy: Policy) -> bool:
        """Whether keeping this rule has changed the policy."""
        if rule == FLOAT:
            return ROUNDING in self.protected.values()
        return rule == STACK and any(map(policy.attributes.get, self.confinement.unframed))

    def holding(self, functions: Collection[str]) -> Choices:
        """The decisions that make these functions as the baseline has them."""
        graph = self._plain_calls
        keys = self.project.catalog.keys_named(functions)
        # A function that only this build has was inlined in the baseline.
        usual = {callee for callee in graph.deciding(keys) if graph.sites((EVERY_CALLER, callee))}
        callees = sorted(usual | {key for key in keys if key not in graph.live})
        return {(EVERY_CALLER, callee): bool(settled_outcome(graph, callee)) for callee in callees}

    def notices(self) -> Iterator[str]:
        """What a run should say of its protections."""
        if not (self.rules and self.rules.chains):
            yield (
                "This program's machine code cannot be read, so each stack frame is bounded in "
                "place of whole chains, and no option that deepens the stack is used."
            )
        if self.confinement.unconfined:
            yield "Options that act in the LTO link are left out, since --keep_functions is given."
        by_reason = defaultdict(list)
        for function, reason in self.protected.items():
            by_reason[reason].append(function.name)
        for reason, names in by_reason.items():
            more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
            yield f"Calls stay as they are for {', '.join(names[:_NAMES_SHOWN])}{more}: {reason}."

    def _changed_calls(self, build: Build) -> Iterator[Violation]:
        if not self.protected:
            return
        if TRACED not in build.outputs or not any(part.calls for part in build.parts):
            if self._holds_by_name(build):
                return
            build = self.project.build(build.policy)
        usual, now = (linked_calls(self.project, each) for each in (self.project.baseline, build))
        for function, reason in self.protected.items():
            before, after = (_inlined_into(graph, function) for graph in (usual, now))
            if before and not usual.remaining(function):
                # All its calls were inlined. Copies of its callers may bring further ones.
                changes = [("no longer", site.caller.name) for site in now.remaining(function)]
            else:
                changes = [("now", name) for name in after if name not in before]
                changes += [("no longer", name) for name in before if name not in after]
            for when, caller in changes:
                message = f"{function.name} is {reason}, and is {when} inlined in {caller}."
                yield Violation(message, frozenset({caller}))

    def _holds_by_name(self, build: Build) -> bool:
        """Whether decisions by callee settle every protected call, so that none can change."""
        policy = build.policy
        is_settled = not (self.undecided or build.caveat or policy.has_options)
        is_settled &= self.project.catalog.without_decisions.isdisjoint(self.protected)
        return not policy.changes_code or (is_settled and self.applied(policy) == policy)


def _consents(policy: Policy, table: OptionTable, target: str) -> Iterator[tuple[str, str | None]]:
    """Each option and attribute of the policy, with the name that --allow must give for it."""
    for options in (policy.options, *policy.file_options.values()):
        for name, value in options.items():
            if value is not None:
                yield f"The option {name}={value}", table.rows[name].consent_for(value, target)
    for name in sorted(set().union(*policy.attributes.values())):
        yield f"The attribute {name}", table.attributes[name].consent_for(target)


def is_link_unseen(graph: CallGraph) -> bool:
    """An LTO link that keeps no record may have inlined the calls that the compile step left."""
    return graph.build.link.is_lto and graph.build.link_calls is None


def linked_calls(project: Project, build: Build) -> CallGraph:
    """If an LTO link does not show which functions it kept, all of them count.

    So do those of the objects that other programs take, though the artifact may drop them.
    """
    if build.sizes and (shared := project.linker.shared_modules):
        pairs = zip(project.modules, build.parts, strict=True)
        emitted = [f for module, part in pairs if module.name in shared for f in part.sizes]
        elsewhere = list(project.catalog.linkage) if build.link.is_lto else emitted
        build = replace(build, sizes={**dict.fromkeys(elsewhere, 0), **build.sizes})
    every_function = dict.fromkeys(project.catalog.linkage, 0)
    return CallGraph(build if build.sizes else replace(build, sizes=every_function))


def settled_outcome(graph: CallGraph, callee: FunctionKey) -> bool | None:
    outcome = graph.outcome((EVERY_CALLER, callee))
    return None if is_link_unseen(graph) and not outcome else outcome


def _inlined_into(graph: CallGraph, callee: FunctionKey) -> list[str]:
    return sorted({site.caller.name for site in graph.calls_to.get(callee, ()) if site.inlined})
