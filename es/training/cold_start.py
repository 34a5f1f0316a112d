"""A first network that an optimizer can learn from without the warm start."""

from array import array
from dataclasses import replace
from itertools import pairwise

import numpy as np

from es.policy.arithmetic import unflatten
from es.policy.policy import Network

_COST_PER_UNIT = 20  # Of score.
_SUREST_YES, _SUREST_NO = 4.0, 60.0
# Leaves rounding, and the bucket that holds the threshold, to the rule. It is exact in float32.
_MARGIN = 1 / 64


def with_soft_threshold(network: Network) -> Network:
    """An untrained network that still decides by its rule, but less firmly near the threshold.

    With one margin for every call, noise first flips those with the largest inputs, which are the
    largest callees. All that the optimizer then learns is to leave the rule alone. Here one more
    input holds the distance from the threshold, and one unit a layer carries it to the output.
    """
    rule = network.prior
    assert rule, "only a network that starts from a rule has a threshold to soften"
    index = [feature.name for feature in network.features].index(rule.feature)
    feature = network.features[index]
    edges = pairwise((-np.inf, *feature.boundaries, np.inf))
    distances = np.array([np.clip(rule.below, low, high) - rule.below for low, high in edges])
    table = (distances / _COST_PER_UNIT).clip(-_SUREST_YES, _SUREST_NO).astype(np.float32)
    features = list(network.features)
    features[index] = replace(feature, tables=(*feature.tables, tuple(table.tolist())))
    carrier = sum(each.width for each in features[:index]) + len(feature.tables)

    layers = [[kernel.copy(), bias.copy()] for kernel, bias in unflatten(network)]
    layers[0][0] = np.insert(layers[0][0], carrier, 0, axis=0)
    lift = 0.0  # What has been added to keep the distance above 0, where a ReLU passes it.
    for kernel, bias in layers[:-1]:
        kernel[:, 0], kernel[carrier] = 0, 0
        kernel[carrier, 0], bias[0] = 1, _SUREST_YES - lift
        carrier, lift = 0, _SUREST_YES
    layers[-1][0][carrier], layers[-1][1][:] = -1, lift
    weights = np.concatenate([part.ravel() for layer in layers for part in layer])
    return Network(
        tuple(features),
        network.layers,
        array("f", weights.tolist()),
        replace(rule, margin=_MARGIN),
    )
