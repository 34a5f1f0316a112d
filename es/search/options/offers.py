"""Options that need consent: taking those that have it, and measuring what the others offer."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from es.policy.option_prior import prior
from es.policy.options import CONSENT
from es.project.build import Build
from es.project.project import Project
from es.search.options.space import available_options
from es.search.trials import Trials

LTO = "lto"
EXPERIMENTAL = "experimental"
WITH_LTO = {LTO: "full"}
_BUILDS_PER_OFFER = 12  # Of the budget. A smaller one measures fewer offers, and says which.


@dataclass
class ConsentMenu:
    """The bytes that each name for --allow would save, and the names that were not measured."""

    savings: dict[str, int] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)


def may_add_lto(project: Project) -> bool:
    """Joined objects have no entry point, so LTO would leave nothing of them."""
    is_back_end = project.modules[0].corpus.has_thinlto
    has_own_link = project.linker.takes_options and not project.linker.link.keeps_every_function
    return has_own_link and not (project.is_lto or is_back_end)


def take_allowed(trials: Trials, allow: Collection[str]) -> None:
    """Tries each allowed name at once, so that it pays off however small the budget is."""
    for name, options in _bundles(trials).items():
        if name in allow and trials.meter.has_room(1):
            built = _build_with(options, trials)
            if isinstance(built, Build) and built.linked_bytes < trials.best.linked_bytes:
                trials.accept(built)


def menu_builds(trials: Trials, allow: Collection[str]) -> int:
    """The builds to set aside. LTO often saves more than all else, so it is always measured."""
    affordable, offers = trials.meter.affordable_builds(), _offers(trials, allow)
    others = min(len(offers.keys() - {LTO}), max(affordable // _BUILDS_PER_OFFER - 1, 0))
    return others + (LTO in offers and affordable > 1)


def measure_menu(trials: Trials, allow: Collection[str]) -> ConsentMenu:
    menu, size = ConsentMenu(), trials.best.linked_bytes
    offers = _offers(trials, allow)
    names = [name for count, name in enumerate(offers, 1) if trials.meter.has_room(count)]
    menu.skipped = [name for name in offers if name not in names]
    builds = trials.project.build_each(lambda name: _build_with(offers[name], trials), names)
    for name, built in zip(names, builds, strict=True):
        if isinstance(built, Build) and built.linked_bytes < size:
            menu.savings[name] = size - built.linked_bytes
    return menu


def _offers(trials: Trials, allow: Collection[str]) -> dict[str, Mapping[str, str]]:
    offers = {**({LTO: WITH_LTO} if may_add_lto(trials.project) else {}), **_bundles(trials)}
    return {name: options for name, options in offers.items() if name not in allow}


def _build_with(options: Mapping[str, str], trials: Trials) -> Build | str:
    best = trials.best
    policy = replace(best.policy, options={**best.policy.options, **options})
    if LTO in options:  # Inlining was tuned for calls that LTO changes.
        policy = replace(trials.project.blank_policy, options=policy.options)
    return trials.attempt(policy, best)


def _bundles(trials: Trials) -> dict[str, Mapping[str, str]]:
    """For each name, the options of its class that are not in use and are expected to save."""
    project = trials.project
    options = [option for option in available_options(trials, CONSENT) if option.consent]
    table = project.compiler.options
    beliefs = prior(table, options, project.modules[0].target, project.lto)
    bundles: dict[str, dict[str, str]] = defaultdict(dict)
    for name, values in beliefs.items():  # It lacks the values that seldom pay.
        value = min(values, key=values.__getitem__)
        if name not in trials.best.policy.options and values[value][0] <= 0:
            bundles[table.rows[name].consent or ""][name] = value
    return dict(bundles)
