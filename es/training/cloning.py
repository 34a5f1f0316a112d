"""Behavioural cloning: a general policy, fitted to decisions that were made some other way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from es.errors import InputError
from es.policy.allocation import EVICTS_NOTHING, MASK, SLOTS, first_network, in_steps
from es.policy.arithmetic import BoundNetwork, Rows
from es.policy.initial import initial_network
from es.policy.policy import EVICTION, Network
from es.training.draws import random_stream
from es.training.fitting import Examples, Fit
from es.training.policy_gradient import Likelihood, SampledAnswers, improved
from es.training.settings import Ppo

_FIT = Fit(updates=3000)
_IMITATE = Ppo(updates=2000, batch_size=128, learning_rate=0.01, entropy=0.0)


@dataclass(frozen=True)
class Clone:
    """A network that was fitted to recorded decisions, and how well it repeats them."""

    network: Network
    decisions: int
    agreement: float  # The share of those decisions that the network repeats.
    rule_agreement: float  # The same for the rule that the network starts from.


def clone_inlining(
    names: Sequence[str], rows: Rows, inlined: np.ndarray, hidden_layers: Sequence[int], seed: int
) -> Clone:
    def agreement(network: Network) -> float:
        return float(np.mean((BoundNetwork(network, names).scores(rows) > 0) == inlined))

    rule = initial_network(names, rows, hidden_layers, seed)
    examples = Examples(names, rows, np.where(inlined, 1.0, -1.0))
    fitted = _FIT(rule, examples, random_stream(seed, "clone"))
    before, after = agreement(rule), agreement(fitted)
    return Clone(fitted if after > before else rule, len(rows), max(before, after), before)


def clone_eviction(
    features: Mapping[str, np.ndarray], evicted: np.ndarray, hidden_layers: Sequence[int], seed: int
) -> Clone:
    """Fits an eviction network. A feature has one value for each slot, or one for all slots."""
    rule = first_network(EVICTION, hidden_layers, seed)
    columns = {**features, EVICTS_NOTHING: np.eye(SLOTS, dtype=np.int64)[-1]}
    if missing := [name for name in (MASK, *rule.feature_names) if name not in columns]:
        raise InputError(f"The traces lack {', '.join(missing)}.", "Record them with a later LLVM.")
    allowed, names = features[MASK] != 0, rule.feature_names
    chosen = (np.arange(SLOTS) == evicted[:, None])[allowed]
    if chosen.sum() != len(evicted):
        raise InputError("The traces evict a masked candidate.", "Record them again.")
    values = (np.broadcast_to(columns[name], allowed.shape)[allowed] for name in names)
    rows = np.column_stack([in_steps(v) if v.dtype.kind == "f" else v for v in values])
    scored, ones = np.ones(len(rows), bool), np.ones(len(evicted))
    answers = SampledAnswers(names, rows, chosen, scored, allowed.sum(axis=1), ones, 0 * ones)

    def agreement(network: Network) -> float:
        scores = np.full(allowed.shape, -np.inf)
        scores[allowed] = BoundNetwork(network, names).scores(rows)
        return float(np.mean(scores.argmax(axis=1) == evicted))

    rng = random_stream(seed, "clone")
    fitted = rule.with_weights(improved(_IMITATE, rule, None, answers, rng, Likelihood)[0].weights)
    before, after = agreement(rule), agreement(fitted)
    return Clone(fitted if after > before else rule, len(evicted), max(before, after), before)
