"""Turning features into decisions, with the arithmetic that the policy format fixes.

All values are float32. An output starts at its bias and adds `input * weight` for each input
in order, rounding each product and each sum. The prior is added last. A tie does not inline.

A memory squashes with x / (1 + |x|) in place of tanh and the logistic function, because every
machine rounds a division alike, and no two libraries round an exponential alike.
"""

import copy
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from es.policy.file import MAX_BOUNDARY
from es.policy.policy import Network

Floats = NDArray[np.float32]
Rows = NDArray[np.int64]

MEMORY_GAIN = 4  # Makes the outputs of a memory about as large as the inputs beside them.
_SPAN = 4 * MAX_BOUNDARY
_CHUNK = 2048
_FEW_ROWS = 33


def _chunks(rows: Rows) -> list[Rows]:
    return [rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK)]


def unflatten(network: Network) -> list[tuple[Floats, Floats]]:
    """Each layer's (kernel, bias), as views of the flat weights."""
    return split_layers(network, np.frombuffer(network.weights, np.float32))


def split_layers(network: Network, flat: Floats) -> list[tuple[Floats, Floats]]:
    """The same for other weights of this network's shape."""
    return split_by_shapes(network.shapes, flat)


def split_by_shapes(shapes: Sequence[tuple[int, int]], flat: Floats) -> list[tuple[Floats, Floats]]:
    """The weights lie along the last axis. Any axes before it stack several networks."""
    layers, start = [], 0
    for inputs, outputs in shapes:
        split = start + inputs * outputs
        kernel = flat[..., start:split].reshape(*flat.shape[:-1], inputs, outputs)
        layers.append((kernel, flat[..., split : split + outputs]))
        start = split + outputs
    return layers


def _ordered_sums(starts: Floats, inputs: Floats, kernel: Floats) -> Floats:
    """`starts + inputs @ kernel`, with the terms added in order."""
    if len(inputs) <= _FEW_ROWS:  # A running sum has the same order and rounding.
        terms = np.empty((len(kernel) + 1, len(inputs), kernel.shape[1]), np.float32)
        terms[0], terms[1:] = starts, inputs.T[:, :, None] * kernel[:, None]
        return terms.cumsum(axis=0)[-1]
    sums = np.broadcast_to(starts, (len(inputs), kernel.shape[1])).copy()
    for index, weights in enumerate(kernel):
        sums += inputs[:, index, None] * weights
    return sums


def squashed(values: np.ndarray) -> Floats:
    return values / (1 + np.abs(values))


def _next_states(read: Floats, states: Floats, kernel: Floats) -> Floats:
    """One step of an LSTM. `read` holds its sums so far, which lack only its own last output."""
    units = states.shape[1] // 2
    sums = squashed(_ordered_sums(read, states[:, :units], kernel[-units:]))
    gates, news = (sums[:, : 3 * units] + 1) / 2, sums[:, 3 * units :]
    input_gates, forget_gates, output_gates = (
        gates[:, n * units : (n + 1) * units] for n in range(3)
    )
    contents = forget_gates * states[:, units:] + input_gates * news
    outputs = output_gates * squashed(contents) * MEMORY_GAIN
    return np.concatenate([outputs, contents], axis=1)


class BoundNetwork:
    """A network bound, by name, to the order in which a compiler sends its features."""

    def __init__(self, network: Network, feature_names: Sequence[str]) -> None:
        position = {name: index for index, name in enumerate(feature_names)}
        network.require_features(position)
        self._layers = unflatten(network)
        self._prior, self._memory = network.prior, network.memory
        self._prior_at = position[network.prior.feature] if network.prior else 0
        self._linear: list[int] = []  # The inputs that come from no table.

        # Each input gets a range of the number line to itself, so one search finds all buckets.
        sources: list[int] = []
        edges: list[Rows] = [np.empty(0, np.int64)]
        entries: list[float] = [0.0]
        for feature in network.features:
            own_edges = np.array([-_SPAN // 2, *feature.boundaries], np.int64)
            placeholder = [(0.0,) * len(own_edges)] if feature.linear else []
            for table in [*feature.tables, *placeholder]:
                edges.append(own_edges + len(sources) * _SPAN)
                entries += table
                sources.append(position[feature.name])
            if feature.linear:
                self._linear.append(len(sources) - 1)
        terms = [feature.linear for feature in network.features if feature.linear]
        self._means, self._scales = np.array(terms, np.float32).reshape(-1, 2).T
        self._sources = np.array(sources, np.intp)
        self._offsets = np.arange(len(sources)) * _SPAN
        self._edges = np.concatenate(edges)
        self._entries = np.array(entries, np.float32)

    def with_weights_of(self, network: Network) -> "BoundNetwork":
        """A quick way to bind another network that has the same features and prior."""
        other = copy.copy(self)
        other._layers = unflatten(network)
        return other

    def inputs(self, rows: Rows) -> Floats:
        """The network's inputs, a row for each row of raw features."""
        if len(rows) > _CHUNK:  # Its 64-bit steps take six times the memory of the result.
            return np.concatenate([self.inputs(part) for part in _chunks(rows)])
        keys = rows[:, self._sources].clip(-MAX_BOUNDARY, MAX_BOUNDARY) + self._offsets
        inputs = self._entries[self._edges.searchsorted(keys, "right")]
        if self._linear:
            raw = rows[:, self._sources[self._linear]].astype(np.float32)
            inputs[:, self._linear] = (raw - self._means) * self._scales
        return inputs

    def prior(self, rows: Rows) -> Floats:
        if self._prior is None:
            return np.zeros(len(rows), np.float32)
        margin = np.float32(self._prior.margin)
        return np.where(rows[:, self._prior_at] < self._prior.below, margin, -margin)

    def scores(self, rows: Rows, states: Floats | None = None) -> Floats:
        """The reference arithmetic. `states` has the memory's state before each row.

        Without them, the rows are the questions of one module, in order.
        """
        states = self.states(rows) if states is None else states
        starts = range(0, max(len(rows), 1), _CHUNK)
        parts = (self.step(rows[at : at + _CHUNK], states[at : at + _CHUNK]) for at in starts)
        return np.concatenate([scores for scores, _ in parts])

    def step(self, rows: Rows, states: Floats) -> tuple[Floats, Floats]:
        """Each row's score in its state, and the state after it."""
        values, layers = self._before_memory(rows), self._layers
        if self._memory:
            (kernel, _), *layers = layers[self._memory.depth :]
            states = _next_states(self._read(values), states, kernel)
            values = np.concatenate([values, states[:, : self._memory.units]], axis=1)
        for depth, (kernel, bias) in enumerate(layers):
            values = _ordered_sums(bias, np.maximum(values, 0) if depth else values, kernel)
        output = values[:, 1] - values[:, 0] if values.shape[1] == 2 else values[:, 0]
        return output + self.prior(rows), states

    def first_states(self, count: int) -> Floats:
        """States as a module begins with. They have no columns if the network has no memory."""
        return np.zeros((count, self._memory.state_size if self._memory else 0), np.float32)

    def states(self, rows: Rows, lengths: Sequence[int] | None = None) -> Floats:
        """The state before each row. `lengths` divides the rows among modules."""
        states = self.first_states(len(rows))
        if not states.size:
            return states
        assert self._memory
        kernel = self._layers[self._memory.depth][0]
        read = np.concatenate([self._read(self._before_memory(part)) for part in _chunks(rows)])
        counts = np.array([len(rows)] if lengths is None else lengths)
        ends = counts.cumsum()
        at = ends - counts
        # All modules advance together.
        while (goes_on := at + 1 < ends).any():
            at, ends = at[goes_on], ends[goes_on]
            states[at + 1] = _next_states(read[at], states[at], kernel)
            at += 1
        return states

    def scorer(self) -> Callable[[Rows], float]:
        """A function that scores the questions of one module in turn, and keeps their state."""
        state = self.first_states(1)

        def score(row: Rows) -> float:
            nonlocal state
            scores, state = self.step(row[None], state)
            return scores.item()

        return score

    def _before_memory(self, rows: Rows) -> Floats:
        values = self.inputs(rows)
        for kernel, bias in self._layers[: self._memory.depth if self._memory else 0]:
            values = np.maximum(_ordered_sums(bias, values, kernel), 0)
        return values

    def _read(self, values: Floats) -> Floats:
        assert self._memory
        kernel, bias = self._layers[self._memory.depth]
        return _ordered_sums(bias, values, kernel[: -self._memory.units])

    def decider(self) -> Callable[[Rows], bool]:
        """A quick test of `score > 0` for each of a module's rows in turn, equal to the reference.

        It lets BLAS sum in any order, and turns to the reference where that could matter.
        """
        if self._memory:  # An error in one state would reach all later ones.
            score_of = self.scorer()
            return lambda row: score_of(row) > 0
        doubt = self._rounding_bound()
        sources, offsets, entries = self._sources, self._offsets, self._entries
        search, prior, prior_at = self._edges.searchsorted, self._prior, self._prior_at
        *hidden, (last_kernel, last_bias) = self._layers
        signs = np.array([-1, 1] if len(last_bias) == 2 else [1], np.float32)
        readout, constant = last_kernel @ signs, float(last_bias @ signs)
        zero = np.zeros((), np.float32)
        outputs: dict[bytes, float] = {}

        def decide(row: Rows) -> bool:
            # LLVM's features are counts and 32-bit costs, so they need no clipping here.
            buckets = search(row.take(sources) + offsets, "right")
            key = buckets.tobytes()
            score = outputs.get(key)
            if score is None:
                values = entries.take(buckets)
                for kernel, bias in hidden:
                    values = np.maximum(values.dot(kernel) + bias, zero)
                score = outputs[key] = float(values.dot(readout)) + constant
            if prior:
                score += prior.margin if row.item(prior_at) < prior.below else -prior.margin
            if abs(score) > doubt:
                return score > 0
            return self.scores(row[None]).item() > 0

        return decide

    def _rounding_bound(self) -> float:
        """How far two orders of summation can disagree on any input (Higham 2002, §3.1)."""
        if self._linear:
            return np.inf
        starts = self._edges.searchsorted(self._offsets - _SPAN // 2, "right")
        size = np.maximum.reduceat(np.abs(self._entries), starts).astype(np.float64)
        for kernel, bias in self._layers:
            size = size @ np.abs(kernel) + np.abs(bias)
        roundings = sum(len(kernel) + 2 for kernel, _ in self._layers)
        margin = abs(self._prior.margin) if self._prior else 0.0
        return (float(size.sum()) + margin) * roundings * 2.0**-23
