"""The first policy: preprocessing fitted to a corpus, and weights that decide as `-Oz` does."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from es.policy.arithmetic import Rows, unflatten
from es.policy.policy import LINK_FEATURES, OZ_RULE, Feature, Network, RecurrentCell

# These describe the module, not the call: they tell projects apart, and LTO changes them wholly.
_MODULE_WIDE = ("node_count", "edge_count")
_ALWAYS_READ = (OZ_RULE.feature, *LINK_FEATURES)  # Even if they never vary.
_MAX_BUCKETS = 64
_MAX_INPUT = 8.0
_LONGEST_HOLD = 8.0  # A forget gate's largest first bias. It keeps a value for 18 questions.

# The -Oz rule alone, for compiles that come before any preprocessing is fitted.
RULE_ONLY = Network((Feature(OZ_RULE.feature, (), ((0.0,),)),), (1,), array("f", [0, 0]), OZ_RULE)


def fit_feature(name: str, values: Rows) -> Feature:
    """Buckets that follow the values seen. One input tells a value's size, another its rank."""
    levels = np.unique(values)
    if len(levels) > _MAX_BUCKETS:
        # Quantiles by count resolve common values; those by level keep rare ones apart.
        by_count = np.quantile(values, np.linspace(0, 1, 40), method="lower")
        by_level = np.quantile(levels, np.linspace(0, 1, 24), method="lower")
        levels = np.unique(np.concatenate([by_count, by_level]))
    tables = [_sizes(levels, values)]
    if len(levels) > 2:
        tables.append(_ranks(levels, values))
    rounded = tuple(tuple(table.astype(np.float32).tolist()) for table in tables)
    return Feature(name, tuple(levels[1:].tolist()), rounded)


def _sizes(levels: Rows, values: Rows) -> np.ndarray:
    """Linear up to a typical value and logarithmic past it; squashed, so that order survives."""
    magnitudes = np.abs(values[values != 0])
    unit = np.quantile(magnitudes, 0.25) if magnitudes.size else 1.0
    table = 1.5 * (np.arcsinh(levels / unit) - np.median(np.arcsinh(values / unit)))
    return _MAX_INPUT * table / (_MAX_INPUT + np.abs(table))


def _ranks(levels: Rows, values: Rows) -> np.ndarray:
    shares = np.bincount(levels.searchsorted(values, "right") - 1) / len(values)
    ranks = shares.cumsum() - shares / 2 - 0.5
    # The floor keeps a feature that is nearly always the same from drowning the others.
    return ranks / max(np.sqrt((shares * ranks**2).sum()), 0.15)


def initial_network(
    feature_names: Sequence[str], rows: Rows, hidden_layers: Sequence[int], seed: int
) -> Network:
    """Random hidden layers under a last layer of zeros, which leaves only the `-Oz` rule."""
    fitted = [
        fit_feature(name, rows[:, index])
        for index, name in enumerate(feature_names)
        if name not in _MODULE_WIDE
    ]
    features = tuple(f for f in fitted if f.boundaries or f.name in _ALWAYS_READ)
    sizes = [sum(feature.width for feature in features), *hidden_layers]
    rng = np.random.default_rng(seed)
    weights: list[float] = []
    for inputs, outputs in pairwise(sizes):
        weights += rng.normal(0, np.sqrt(1 / inputs), inputs * outputs).tolist() + [0.0] * outputs
    weights += [0.0] * (sizes[-1] + 1)
    return Network(features, (*hidden_layers, 1), array("f", weights), OZ_RULE)


def with_memory(network: Network, memory: RecurrentCell, rng: np.random.Generator) -> Network:
    """The network with a random memory that nothing reads yet, so that it decides as before."""
    layers: list[tuple[np.ndarray, np.ndarray]] = [*unflatten(network)]
    (kernel, bias), units = layers[memory.depth], memory.units
    inputs = len(kernel) + units
    cell = rng.normal(0, np.sqrt(1 / inputs), (inputs, 4 * units))
    cell[:-units, 3 * units :] *= 3  # So that the new contents use most of their range.
    # Each unit starts with its own span, and takes in as much as it lets go.
    holds = np.linspace(0, _LONGEST_HOLD, units)
    biases = np.concatenate([-holds, holds, np.ones(units), np.zeros(units)])
    widened = np.vstack([kernel, np.zeros((units, len(bias)))])
    layers[memory.depth : memory.depth + 1] = [(cell, biases), (widened, bias)]
    weights = np.concatenate([np.append(*layer) for layer in layers])
    return replace(network, memory=memory).with_weights(weights)
