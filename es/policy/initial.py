"""The first policy: preprocessing fitted to a corpus, and weights that decide as `-Oz` does."""

from array import array
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from es.policy.arithmetic import Rows
from es.policy.policy import OZ_RULE, Feature, Network

# These describe the module, not the call: they tell projects apart, and LTO changes them wholly.
_MODULE_WIDE = ("node_count", "edge_count")
_MAX_BUCKETS = 64
_MAX_INPUT = 4.0

# The -Oz rule alone, for compiles that come before any preprocessing is fitted.
RULE_ONLY = Network((Feature(OZ_RULE.feature, (), ((0.0,),)),), (1,), array("f", [0, 0]), OZ_RULE)


def fit_feature(name: str, values: Rows) -> Feature:
    """Buckets that follow the values seen, each mapped to a standardised asinh."""
    levels = np.unique(values)
    if len(levels) > _MAX_BUCKETS:
        # Quantiles by count resolve common values; those by level keep rare ones apart.
        by_count = np.quantile(values, np.linspace(0, 1, 40), method="lower")
        by_level = np.quantile(levels, np.linspace(0, 1, 24), method="lower")
        levels = np.unique(np.concatenate([by_count, by_level]))
    squashed = np.arcsinh(values)
    table = (np.arcsinh(levels) - squashed.mean()) / (squashed.std() or 1.0)
    # A rare value lies many deviations out. Squash it softly, so that the order survives.
    table = _MAX_INPUT * table / (_MAX_INPUT + np.abs(table))
    return Feature(name, tuple(levels[1:].tolist()), (tuple(table.astype(np.float32).tolist()),))


def initial_network(
    feature_names: Sequence[str], rows: Rows, hidden_layers: Sequence[int], seed: int
) -> Network:
    """Random hidden layers under a last layer of zeros, which leaves only the `-Oz` rule."""
    fitted = [
        fit_feature(name, rows[:, index])
        for index, name in enumerate(feature_names)
        if name not in _MODULE_WIDE
    ]
    features = tuple(f for f in fitted if f.boundaries or f.name == OZ_RULE.feature)
    sizes = [len(features), *hidden_layers]
    rng = np.random.default_rng(seed)
    weights: list[float] = []
    for inputs, outputs in pairwise(sizes):
        weights += rng.normal(0, np.sqrt(2 / inputs), inputs * outputs).tolist() + [0.0] * outputs
    weights += [0.0] * (sizes[-1] + 1)
    return Network(features, (*hidden_layers, 1), array("f", weights), OZ_RULE)
