"""How a network answers the register allocator, and the network that training starts from.

A question becomes rows of whole numbers, one row for each candidate, so that the arithmetic is the
inliner's. docs/formats.md gives the rules.
"""

from array import array
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from es.policy.arithmetic import Floats, Rows
from es.policy.policy import EVICTION, Feature, Network

SLOTS = 33  # 32 registers, and last the choice to evict nothing.
USUAL_LAYERS = (16,)  # Small, since a policy may store many variants of its network.
MASK = "mask"
EVICTS_NOTHING = "evicts_nothing"  # Not one of LLVM's features: 1 in the last slot.
UNIT = 1 << 20  # A real feature counts in steps of 1 / UNIT.
LARGEST_REAL = 1 << 19
# LLVM casts a priority to an unsigned integer, so a score is moved and stretched into that range.
PRIORITY_SHIFT, PRIORITY_STRETCH, HIGHEST_PRIORITY = 64.0, float(1 << 17), float(1 << 24)
PRIORITY_SPREAD = 0.5  # The deviation of the noise on a score, where PPO draws a priority.

REAL_FEATURES = (
    *("nr_urgent", "nr_broken_hints", "nr_rematerializable", "nr_defs_and_uses"),
    *("weighed_reads_by_max", "weighed_writes_by_max", "weighed_read_writes_by_max"),
    *("weighed_indvars_by_max", "hint_weights_by_max", "start_bb_freq_by_max"),
    *("end_bb_freq_by_max", "hottest_bb_freq_by_max", "liverange_size", "use_def_density"),
    *("progress", "weight"),
)
_SPLIT_STAGE, _STAGES = 2, 7
_VARIATIONS, _HIDDEN_VARIATION = (0.15, 0.4, 0.8), 0.3
_LIFT = 16.0  # Keeps the rule above 0, where a ReLU passes it.


def in_steps(values: np.ndarray) -> Rows:
    """A range that cannot be spilled has an infinite weight, which LLVM scales to NaN."""
    return (np.where(np.isnan(values), 1, values).clip(0, LARGEST_REAL) * UNIT).astype(np.int64)


def priority_of(score: Floats) -> Floats:
    stretched = (score + np.float32(PRIORITY_SHIFT)) * np.float32(PRIORITY_STRETCH)
    return np.nan_to_num(stretched).clip(0, HIGHEST_PRIORITY)


def first_network(problem: str, hidden_layers: Sequence[int], seed: int) -> Network:
    """Random hidden layers, through which one unit a layer carries a rule like the compiler's."""
    features, rule = _eviction_inputs() if problem == EVICTION else _priority_inputs()
    carried = np.concatenate([rule.get(each.name, [0.0] * each.width) for each in features])
    rng, lift = np.random.default_rng(seed), _LIFT
    weights: list[float] = []
    for inputs, outputs in pairwise([len(carried), *hidden_layers]):
        kernel, bias = rng.normal(0, np.sqrt(2 / inputs), (inputs, outputs)), np.zeros(outputs)
        if weights:
            kernel[0] = 0  # The lift would drown the other units' inputs.
        kernel[:, 0], bias[0] = carried, lift
        carried, lift = np.eye(outputs)[0], 0.0
        weights += [*kernel.ravel(), *bias]
    weights += [*carried, lift - _LIFT]
    return Network(tuple(features), (*hidden_layers, 1), array("f", weights))


def varied(network: Network, rng: np.random.Generator) -> Network:
    """The network with noise that changes many answers, most of it in the last layer."""
    noise = rng.normal(0, rng.choice(_VARIATIONS), network.weight_count)
    noise[: -network.shapes[-1][0] - 1] *= _HIDDEN_VARIATION
    return network.with_weights(np.array(network.weights) + noise)


def _eviction_inputs() -> tuple[list[Feature], Mapping[str, list[float]]]:
    """The rule keeps the ranges with the most uses in registers, since each reload costs bytes."""
    scales = {name: 1 / UNIT for name in REAL_FEATURES if name != "weight"}
    scales |= {"is_free": 1, "is_hint": 1, "is_local": 1, "max_stage": 0.25, "min_stage": 0.25}
    scales[EVICTS_NOTHING] = 1
    features = [Feature(name, (), (), (0.0, float(scale))) for name, scale in scales.items()]
    rule = {"use_def_density": -1.5, "nr_defs_and_uses": -4.0, EVICTS_NOTHING: 0.4}
    return features, {name: [factor] for name, factor in rule.items()}


def _priority_inputs() -> tuple[list[Feature], Mapping[str, list[float]]]:
    """The rule places long ranges first, and those that wait to be split last."""
    stages = tuple(tuple(row) for row in np.eye(_STAGES)[1:5].tolist())
    features = [
        _logarithm("li_size", 2, 20, centre=8),
        _logarithm("weight", 4, 22, centre=13),
        Feature("stage", tuple(range(1, _STAGES)), stages),
    ]
    return features, {"li_size": [1.0], "stage": [-4.0 * (s == _SPLIT_STAGE) for s in range(1, 5)]}


def _logarithm(name: str, lowest: int, highest: int, centre: int) -> Feature:
    """Four buckets to each power of two. A factor of four makes a difference of 1."""
    edges = np.unique(np.round(2 ** np.arange(lowest, highest, 0.25)).astype(np.int64))
    table = (np.log2([edges[0] / 2, *edges]) - centre) / 2
    return Feature(name, tuple(edges.tolist()), (tuple(table.astype(np.float32).tolist()),))
