"""The warm start: policy iteration on rewards by function, which tell far more than a total."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from es.compiler.corpus import Corpus, Module
from es.compiler.job import Result
from es.policy.names import Decisions
from es.policy.policy import OZ_RULE, Network
from es.runs.runner import JobRunner
from es.training.fitting import Examples, Fit
from es.training.probing import Probe
from es.training.settings import WarmStart

_MAX_EXAMPLES = 60_000
# Past this many bytes a weight grows as its square root, so that one call cannot rule the fit.
_FULL_WEIGHT = 500.0
# Estimates speed up the start. Later they hold the network back, most of all on unseen code.
_ESTIMATED_ROUNDS = 3


@dataclass(frozen=True)
class WarmStartMemory:
    """What the earlier rounds of the warm start measured."""

    examples: Examples
    tried: Sequence[int]  # The tag of each flip made.


def warm_round(
    settings: WarmStart,
    network: Network,
    references: Mapping[Module, Result],
    earlier: WarmStartMemory | None,
    runner: JobRunner,
    rng: np.random.Generator,
    round_number: int = 0,
    held: Decisions | None = None,
) -> tuple[Network, WarmStartMemory | None]:
    """A better network, and the memory for the next round, or None if nothing can be measured."""
    projects: dict[Corpus, dict[Module, Result]] = defaultdict(dict)
    for module, result in references.items():
        projects[module.corpus][module] = result
    probes = list(filter(None, (Probe(network, results, held) for results in projects.values())))
    if not probes:
        return network, earlier

    found: list[Examples] = []
    tried: list[int] = []
    if earlier:
        found.append(replace(earlier.examples, worth=earlier.examples.worth * settings.memory))
        tried += earlier.tried
    repeats = Counter(tried)
    for _ in range(settings.probes_per_round):
        chosen = [(probe, probe.choose(repeats, rng)) for probe in probes]
        tasks = [task for probe, flips in chosen for task in probe.tasks(flips)]
        results = dict(zip((module for module, _ in tasks), runner.run(tasks), strict=True))
        found += [
            _weighted(probe.examples(flips, results), settings.caution) for probe, flips in chosen
        ]
        tried += [flip.tag for _, flips in chosen for flip in flips]
    examples = _latest(_joined(found))
    estimating = probes if round_number < _ESTIMATED_ROUNDS else []
    estimates = [_weighted(probe.estimates(), settings.caution) for probe in estimating]
    anchors = [_anchors(probe, settings.inertia) for probe in probes]
    fitted = Fit()(network, _joined([examples, *estimates, *anchors]), rng)
    return fitted, WarmStartMemory(examples, tried[-_MAX_EXAMPLES:])


def _weighted(examples: Examples, caution: float) -> Examples:
    """The examples with their worth turned from bytes into weights for the fit."""
    sizes = np.abs(examples.worth)
    worth = np.sign(examples.worth) * np.minimum(sizes, np.sqrt(sizes * _FULL_WEIGHT))
    # A call that -Oz leaves alone may have copies in modules or projects that were not seen.
    costs = examples.rows[:, examples.feature_names.index(OZ_RULE.feature)]
    worth[(worth < 0) & (costs >= OZ_RULE.below)] *= caution
    return replace(examples, worth=worth)


def _anchors(probe: Probe, inertia: float) -> Examples:
    """Today's decisions at a small weight, so that those not probed do not drift."""
    return Examples(probe.feature_names, probe.rows, np.where(probe.scores > 0, inertia, -inertia))


def _joined(parts: Sequence[Examples]) -> Examples:
    rows = np.concatenate([part.rows for part in parts])
    return Examples(parts[0].feature_names, rows, np.concatenate([part.worth for part in parts]))


def _latest(examples: Examples) -> Examples:
    latest = slice(-_MAX_EXAMPLES, None)
    return Examples(examples.feature_names, examples.rows[latest], examples.worth[latest])
