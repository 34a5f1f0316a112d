"""Options that need consent: taking those that have it, and measuring what the others offer."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from es.policy.option_prior import prior
from es.policy.options import CONSENT
from es.project.build import Build
from es.project.project import Project
from es.safety.protecting import with_rule_lifted
from es.safety.violation import LIFTABLE_RULES
from es.search.options.short_list import shortened
from es.search.options.space import available_options, changes_between, options_trial
from es.search.passes import (
    UNAFFORDABLE,
    Steps,
    Trial,
    View,
    build,
    keep_if_smaller,
)

LTO = "lto"
EXPERIMENTAL = "experimental"
WITH_LTO = {LTO: "full"}
_BUILDS_PER_OFFER = 12  # Of the budget. A smaller one measures fewer offers, and says which.


@dataclass(frozen=True)
class OffersPass:
    """A final pass that measures what each name for --allow would save on top of the result."""

    allow: Collection[str]
    name = "offers"

    def reserve(self, view: View) -> int:
        """LTO often saves more than all else, so it is always measured."""
        affordable, offers = view.meter.affordable_builds(), self._offers(view)
        others = min(len(offers.keys() - {LTO}), max(affordable // _BUILDS_PER_OFFER - 1, 0))
        return others + (LTO in offers and affordable > 1)

    def finish(self, view: View) -> Steps[None]:
        best, trials, protections = view.best, {}, view.limits.protections
        for name, options in self._offers(view).items():
            # Inlining was tuned for calls that LTO changes.
            base = view.project.blank_policy if name == LTO else best.policy
            policy = replace(base, options={**best.policy.options, **options})
            if name in LIFTABLE_RULES:
                lifted = with_rule_lifted(protections, name, policy)
                trials[name] = Trial.of(lifted, best, protected=False)
            else:
                trials[name] = Trial.of(policy, best)
        in_time = [n for n in range(len(trials) + 1) if view.meter.allows(n)]
        asked = list(trials.values())[: max([self.reserve(view), *in_time])]
        outcomes = (yield from build(*asked)) + [UNAFFORDABLE] * (len(trials) - len(asked))
        for name, built in zip(trials, outcomes, strict=True):
            if name == LTO and not isinstance(built, Build):
                view.measured.unmeasured_flags.append("-flto")
            if built is UNAFFORDABLE:
                view.measured.skipped.append(f"--allow {name}")
            elif isinstance(built, Build) and built.linked_bytes < best.linked_bytes:
                broken = protections.broken_rules(built.elf) if built.elf else ()
                also = sorted({each.rule for each in broken if each.rule} - {name})
                names = ",".join([name, *also])
                view.measured.offers[names] = best.linked_bytes - built.linked_bytes
                if built.fits and not best.fits:
                    view.measured.fitting_offers.add(names)
        project = view.project
        has_lto = LTO in project.compiler.options.rows
        if has_lto and not (project.lto or project.is_lto or project.linker.takes_options):
            view.measured.unmeasured_flags.append("-flto")

    def _offers(self, view: View) -> dict[str, Mapping[str, str]]:
        offers = {**({LTO: WITH_LTO} if may_add_lto(view.project) else {}), **_bundles(view)}
        for setting, rule in view.costly_options.items():
            name, _, value = setting.partition("=")
            offers[rule] = {**offers.get(rule, {}), name: value}
        for rule in LIFTABLE_RULES:
            if view.limits.protections.restrains(rule, view.best.policy):
                offers.setdefault(rule, {})
        return {name: options for name, options in offers.items() if name not in self.allow}


def may_add_lto(project: Project) -> bool:
    """Joined objects have no entry point, so LTO would leave nothing of them."""
    is_back_end = project.modules[0].corpus.has_thinlto
    has_own_link = project.linker.takes_options and not project.linker.link.keeps_every_function
    is_offered = LTO in project.compiler.options.rows
    return has_own_link and is_offered and not (project.is_lto or is_back_end)


def take_allowed(view: View, allow: Collection[str]) -> Steps[None]:
    """Tries each allowed name at once, so that it pays off however small the budget is."""
    for name, options in _bundles(view).items():
        if name in allow:
            held = view.best.policy.options
            changes = changes_between(held, shortened({**held, **options}, view))
            yield from keep_if_smaller(options_trial(view.best, changes), view)


def _bundles(view: View) -> dict[str, Mapping[str, str]]:
    """For each name, the options of its class that are not in use and are expected to save."""
    project = view.project
    target = project.modules[0].target
    options = [
        replace(option, values=tuple(v for v in option.values if option.consent_for(v, target)))
        for option in available_options(view, CONSENT)
    ]
    table = project.compiler.options
    beliefs = prior(table, options, target, project.lto)
    bundles: dict[str, dict[str, str]] = defaultdict(dict)
    for name, values in beliefs.items():  # It lacks the values that seldom pay.
        value = min(values, key=values.__getitem__)
        if name not in view.best.policy.options and values[value][0] <= 0:
            bundles[table.rows[name].consent or ""][name] = value
    return dict(bundles)
