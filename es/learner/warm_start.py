"""The warm start: policy iteration on rewards by function, which tell far more than a total."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from es.compiler.corpus import Corpus, Module
from es.compiler.job import Result
from es.learner.fitting import Examples, Fit
from es.learner.probing import Probe
from es.learner.settings import WarmStart
from es.measure.runner import JobRunner
from es.policy.policy import Network

_MAX_EXAMPLES = 60_000
# Past this many bytes a stake grows as its square root, so that one call cannot rule the fit.
_FULL_STAKE = 64.0


def warm_round(
    settings: WarmStart,
    network: Network,
    references: Mapping[Module, Result],
    earlier: Examples | None,
    runner: JobRunner,
    rng: np.random.Generator,
) -> tuple[Network, Examples | None]:
    """A better network, and all examples so far. These are None if nothing can be measured."""
    projects: dict[Corpus, dict[Module, Result]] = defaultdict(dict)
    for module, result in references.items():
        projects[module.corpus][module] = result
    probes = list(filter(None, (Probe(network, results) for results in projects.values())))
    if not probes:
        return network, earlier

    found = [Examples(earlier.feature_names, earlier.rows, earlier.worth * settings.memory)
             ] if earlier else []  # fmt: skip
    for _ in range(settings.probes_per_round):
        chosen = [(probe, probe.choose(rng)) for probe in probes]
        tasks = [task for probe, flips in chosen for task in probe.tasks(flips)]
        results = dict(zip((module for module, _ in tasks), runner.run(tasks), strict=True))
        found += [_tempered(probe.examples(flips, results)) for probe, flips in chosen]
    examples = _latest(_joined(found))
    anchors = [_anchors(probe, settings.inertia) for probe in probes]
    return Fit()(network, _joined([examples, *anchors]), rng), examples


def _tempered(examples: Examples) -> Examples:
    stakes = np.abs(examples.worth)
    worth = np.sign(examples.worth) * np.minimum(stakes, np.sqrt(stakes * _FULL_STAKE))
    return Examples(examples.feature_names, examples.rows, worth)


def _anchors(probe: Probe, inertia: float) -> Examples:
    """Today's decisions at a small stake, so that those not probed do not drift."""
    return Examples(probe.feature_names, probe.rows, np.where(probe.scores > 0, inertia, -inertia))


def _joined(parts: Sequence[Examples]) -> Examples:
    rows = np.concatenate([part.rows for part in parts])
    return Examples(parts[0].feature_names, rows, np.concatenate([part.worth for part in parts]))


def _latest(examples: Examples) -> Examples:
    latest = slice(-_MAX_EXAMPLES, None)
    return Examples(examples.feature_names, examples.rows[latest], examples.worth[latest])
