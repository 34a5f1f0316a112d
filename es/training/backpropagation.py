"""A network's scores and gradients on many questions at once, summed in BLAS's own order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from es.policy.arithmetic import MEMORY_GAIN, BoundNetwork, Floats, Rows, squashed
from es.policy.policy import Network, RecurrentCell
from es.training.histories import NO_QUESTION, Histories, Indices

Layers = Sequence[tuple[Floats, Floats]]  # Each kernel, with its bias.
_CHUNK = 4096  # Questions that a memory is unrolled for at once.


class _Past(NamedTuple):
    """`Histories`, with the network's inputs in place of raw features."""

    memory: RecurrentCell
    inputs: Floats
    windows: Indices
    states: Floats


@dataclass(frozen=True)
class Inputs:
    """Questions as a network takes them. Indexing gives some of them."""

    values: Floats
    priors: Floats
    past: _Past | None = None

    @staticmethod
    def of(
        network: Network, names: Sequence[str], rows: Rows, histories: Histories | None = None
    ) -> "Inputs":
        bound, past = BoundNetwork(network, names), None
        values = bound.inputs(rows)
        if network.memory:
            assert histories, "a network with memory needs the questions that came before"
            blank = np.zeros((1, values.shape[1]), np.float32)  # NO_QUESTION finds this row.
            earlier = np.concatenate([bound.inputs(histories.rows), blank])
            past = _Past(network.memory, earlier, histories.windows, histories.states)
        return Inputs(values, bound.prior(rows), past)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: slice | np.ndarray) -> "Inputs":
        past = self.past and self.past._replace(
            windows=self.past.windows[which], states=self.past.states[which]
        )
        return Inputs(self.values[which], self.priors[which], past)

    def with_noise(self, noise: Floats) -> "Inputs":
        return replace(self, values=self.values + noise)


def quick_scores(layers: Layers, inputs: Inputs) -> Floats:
    """The scores with their priors. They may differ from the reference in rounding.

    Layers that stack several networks give a row for each, equal to what it gives alone.
    """
    if inputs.past and layers[0][0].ndim > 2:
        return np.array([quick_scores(each, inputs) for each in unstacked(layers)])
    if inputs.past and len(inputs) > _CHUNK:
        parts = (inputs[start : start + _CHUNK] for start in range(0, len(inputs), _CHUNK))
        return np.concatenate([quick_scores(layers, part) for part in parts])
    return _Pass(layers, inputs).scores


def unstacked(layers: Layers) -> Iterator[Layers]:
    """The layers at each place along their first axis."""
    return zip(*(zip(*layer, strict=True) for layer in layers), strict=True)


def weight_gradient(
    layers: Layers, inputs: Inputs, slopes: Callable[[Floats], Floats]
) -> NDArray[np.float64]:
    """The gradient of a mean over questions, in the order of the flat weights.

    `slopes` takes the questions' `quick_scores`, and gives the derivative by each.
    """
    forward = _Pass(layers, inputs)
    return np.concatenate(forward.gradients(slopes(forward.scores)), dtype=np.float64)


class DensePass:
    """Inputs sent through dense layers with ReLU between them."""

    def __init__(self, layers: Layers, inputs: Floats) -> None:
        self._layers, self._activations = layers, [inputs]
        for kernel, bias in layers[:-1]:
            sums = self._activations[-1] @ kernel
            sums += bias[..., None, :]
            self._activations.append(np.maximum(sums, 0, out=sums))
        kernel, bias = layers[-1]
        self.outputs: Floats = self._activations[-1] @ kernel + bias[..., None, :]

    def gradients(self, errors: np.ndarray) -> tuple[list[Floats], Floats]:
        """From the derivative by the outputs, that by each weight and by the first layer's sums."""
        parts: list[Floats] = []
        for (kernel, _), below in zip(self._layers[::-1], self._activations[::-1], strict=True):
            parts = [(below.T @ errors).ravel(), errors.sum(axis=0), *parts]
            if below is not self._activations[0]:
                errors = (errors @ kernel.T) * (below > 0)
        return parts, errors


class _Pass:
    """Questions sent through a whole network."""

    def __init__(self, layers: Layers, inputs: Inputs) -> None:
        values, self._unrolled = inputs.values, None
        if past := inputs.past:
            first = past.memory.depth + 1
            self._unrolled, layers = _Unrolled(layers[:first], values, past), layers[first:]
            values = self._unrolled.outputs
        self._dense, self._first_kernel = DensePass(layers, values), layers[0][0]
        self._signs = np.array([-1, 1] if layers[-1][1].shape[-1] == 2 else [1], np.float32)
        self.scores: Floats = self._dense.outputs @ self._signs + inputs.priors

    def gradients(self, slopes: Floats) -> list[Floats]:
        parts, errors = self._dense.gradients(np.outer(slopes, self._signs) / len(slopes))
        if self._unrolled:
            return [*self._unrolled.gradients(errors @ self._first_kernel.T), *parts]
        return parts


class _Step(NamedTuple):
    """What one step of a memory leaves for the way back. Each is held as [unit, question]."""

    last_output: Floats
    last_contents: Floats
    sums: Floats  # After squashing.
    gates: Floats
    contents: Floats  # After squashing.


class _Unrolled:
    """The layers up to and with the memory, run through each question's window and then itself."""

    def __init__(self, layers: Layers, values: Floats, past: _Past) -> None:
        *encoder, (kernel, bias) = layers
        self._units = units = past.memory.units
        self._reading, self._recurrent = kernel[:-units], kernel[-units:]
        # This is held as [step, question, input].
        read = np.concatenate([past.inputs[past.windows.T], values[None]])
        self._encoder = None
        if encoder:
            self._encoder = DensePass(encoder, read.reshape(-1, read.shape[2]))
            read = np.maximum(self._encoder.outputs, 0).reshape(*read.shape[:2], -1)
        self._read = read
        # Before its module starts a state is zero, and closed gates keep it so.
        is_asked = np.vstack([past.windows.T != NO_QUESTION, np.ones(len(values))])
        self._openings = (is_asked / 2).astype(np.float32)
        output, contents = past.states[:, :units].T, past.states[:, units:].T
        self._steps: list[_Step] = []
        drives = self._reading.T @ read.transpose(0, 2, 1) + bias[:, None]
        for drive, opening in zip(drives, self._openings, strict=True):
            sums = squashed(drive + self._recurrent.T @ output)
            gates = ((sums[: 3 * units] + 1) * opening).reshape(3, units, -1)
            kept = gates[1] * contents + gates[0] * sums[3 * units :]
            self._steps.append(step := _Step(output, contents, sums, gates, squashed(kept)))
            output, contents = gates[2] * step.contents * MEMORY_GAIN, kept
        self.outputs: Floats = np.concatenate([read[-1], output.T], axis=1)

    def gradients(self, errors: Floats) -> list[Floats]:
        """From the derivative by `outputs`, that by each weight."""
        units, count = self._units, len(errors)
        by_output, by_contents = errors[:, -units:].T, np.zeros((units, count), np.float32)
        by_sums = np.empty((len(self._steps), 4 * units, count), np.float32)
        for index, step in reversed(list(enumerate(self._steps))):
            by_output = by_output * MEMORY_GAIN
            by_contents = by_contents + by_output * step.gates[2] * _squash_slopes(step.contents)
            own = by_sums[index].reshape(4, units, count)
            own[0], own[1] = by_contents * step.sums[3 * units :], by_contents * step.last_contents
            own[2], own[3] = by_output * step.contents, by_contents * step.gates[0]
            own[:3] *= self._openings[index]
            by_sums[index] *= _squash_slopes(step.sums)
            by_output, by_contents = self._recurrent @ by_sums[index], by_contents * step.gates[1]
        outputs = np.array([step.last_output.T for step in self._steps])
        kernels = [(by_sums @ each).sum(axis=0).T.ravel() for each in (self._read, outputs)]
        parts = [*kernels, by_sums.sum(axis=(0, 2))]
        if not self._encoder:
            return parts
        by_read = by_sums.transpose(0, 2, 1) @ self._reading.T
        by_read[-1] += errors[:, :-units]
        by_read *= self._read > 0
        return [*self._encoder.gradients(by_read.reshape(-1, by_read.shape[2]))[0], *parts]


def _squash_slopes(results: Floats) -> Floats:
    """The derivative of `squashed`, from its results."""
    return np.square(1 - np.abs(results))
