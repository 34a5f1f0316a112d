"""Taking out of a first guess whatever makes some functions break a rule."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from es.binaries.sizes import OUTLINED
from es.compilers.facts import Linkage
from es.policy.names import Decisions, FunctionKey
from es.policy.options import BuildStep, Reach
from es.policy.policy import Policy
from es.project.build import Build
from es.project.call_graph import CallGraph
from es.safety.violation import STACK
from es.search.options.short_list import fixed_options
from es.search.passes import View

_MINOR_GROWTH = 0.25  # Of the largest. A frame that has grown by less is left for a later repair.
_FEW_FAULTS = 2  # With more, too many options are at fault to find them one by one.


@dataclass
class Repairs:
    """Takes ever more out of a policy, for as long as the same functions break a rule."""

    view: View
    faults: int = 0  # The most places in which one build has broken a rule.
    _blames_outliner: bool = False
    _blamed: Counter[FunctionKey] = field(default_factory=Counter)

    @property
    def is_fragile(self) -> bool:
        return self.faults > _FEW_FAULTS

    def mended(self, policy: Policy, built: Build) -> Policy:
        """Decisions and attributes go first, since they cost only those functions their gain."""
        view, applied = self.view, self.view.limits.protections.applied
        if not (at_fault := _most_at_fault(built, view)):
            return policy
        broken = list(view.limits.protections.broken_rules(built.elf)) if built.elf else []
        self.faults = max(self.faults, len(broken), 1)
        self._blames_outliner = any(
            each.functions and all(name.startswith(OUTLINED) for name in each.functions)
            for each in broken
        )
        given = {f: names for f, names in policy.attributes.items() if f not in at_fault}
        fewer = self._with_fewer_decisions(replace(policy, attributes=given), at_fault, built)
        has_changed = applied(fewer) != applied(policy)
        stubborn = at_fault & self._blamed.keys() if has_changed else at_fault
        if stubborn or (self.is_fragile and view.project.is_lto):
            fewer = self._with_fewer_options(fewer, stubborn, built, has_changed)
        self._blamed.update(at_fault)
        if applied(fewer) == applied(policy) and max(map(self._blamed.__getitem__, at_fault)) < 3:
            return self.mended(policy, built)
        return applied(fewer)

    def _with_fewer_decisions(
        self, policy: Policy, at_fault: set[FunctionKey], built: Build
    ) -> Policy:
        guilty = set(self._suspect_callees(policy, at_fault, CallGraph(built)))
        guilty -= self.view.limits.fixed_decisions.keys()
        kept = {f: inline for f, inline in policy.decisions.callees.items() if f not in guilty}
        return replace(policy, decisions=Decisions(kept))

    def _suspect_callees(
        self, policy: Policy, at_fault: set[FunctionKey], graph: CallGraph
    ) -> Iterator[FunctionKey]:
        """Those whose code has moved, then the neighbours too, then their files' own functions."""
        decided, modules_of = policy.decisions.callees, self.view.project.modules_of
        near = (graph.deciding(at_fault) | at_fault) & decided.keys()
        yield from (f for f in near if _has_moved(f, decided[f], at_fault, graph))
        again = at_fault & self._blamed.keys()
        yield from graph.deciding(again)
        yield from (site.caller for f in again for site in graph.calls_to.get(f, ()))
        files = modules_of(function for function in again if self._blamed[function] > 1)
        linkage = self.view.project.catalog.linkage
        own = (f for f in decided if linkage.get(f) is not Linkage.INLINE)
        yield from (f for f in own if not files.isdisjoint(modules_of([f])))

    def _with_fewer_options(
        self, policy: Policy, stubborn: set[FunctionKey], built: Build, has_changed: bool
    ) -> Policy:
        project = self.view.project
        if project.is_lto:
            rows = project.compiler.options.rows
            # The whole program would lose these, so they wait while decisions may be at fault.
            spared = Reach.SEQUENCES if has_changed and not self._blames_outliner else Reach.LAYOUT
            held = [name for name in policy.options if rows[name].reach > spared]
            return without_options(policy, self._suspect_options(held))
        by_file = dict(policy.file_options)
        for index in sorted(built.modules_giving(stubborn)):
            source = project.catalog.sources[index]
            suspects = self._suspect_options(policy.options_for(source))
            own = {n: v for n, v in by_file.get(source, {}).items() if n not in suspects}
            by_file[source] = own | dict.fromkeys(sorted(policy.options.keys() & suspects))
        return replace(policy, file_options={source: own for source, own in by_file.items() if own})

    def _suspect_options(self, options: Collection[str]) -> set[str]:
        """Those that reach furthest. With many faults under LTO, all that can change a frame."""
        project, spared = self.view.project, {*fixed_options(self.view), "level"}
        held = [project.compiler.options.rows[name] for name in options if name not in spared]
        held = [option for option in held if option.step is not BuildStep.LINKER]
        if self._blames_outliner and (outliners := {o.name for o in held if o.is_outliner}):
            return outliners
        least = max((option.reach for option in held), default=Reach.LAYOUT)
        if project.is_lto and (self.is_fragile or least < Reach.CALLS):
            least = min(least, Reach.REGISTERS)
        return {option.name for option in held if option.reach >= least}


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


def without_options(policy: Policy, names: Collection[str]) -> Policy:
    by_file = {
        source: {name: value for name, value in own.items() if name not in names}
        for source, own in policy.file_options.items()
    }
    return replace(
        policy,
        options={name: value for name, value in policy.options.items() if name not in names},
        file_options={source: own for source, own in by_file.items() if own},
    )
