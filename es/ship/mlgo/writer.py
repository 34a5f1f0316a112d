"""A network as a TensorFlow graph that rounds exactly as `es.policy.arithmetic` does."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from es.policy import allocation
from es.policy.arithmetic import MEMORY_GAIN, Floats, unflatten
from es.policy.file import policy_text, read_policy
from es.policy.policy import EVICTION, INLINING, PRIORITY, Feature, Network, Policy
from es.ship.mlgo import layout
from es.ship.mlgo.graph import meta_graph

Row = Mapping[str, tf.Tensor]  # A question's features, by name.
_LOWEST_SCORE = -1e38


def write_model(policy: Policy, directory: Path, sampling: bool = False) -> None:
    problem, output = policy.problem, layout.OUTPUTS[policy.problem]
    network = policy.network if problem == INLINING else policy.allocators[problem].network
    assert network
    answer = {INLINING: _decision, EVICTION: _index_to_evict, PRIORITY: _priority}[problem]
    # Only what is read is declared. LLVM gives its other features scratch space, whereas its
    # TFLite runner refuses a model with an input that it lacks.
    names = [name for name in network.feature_names if name != allocation.EVICTS_NOTHING]
    names += [allocation.MASK] * (problem == EVICTION)
    inputs = {name: _input_spec(problem, name) for name in names}
    action = tf.function(lambda row: answer(network, row, sampling), autograph=False)
    text = layout.framed(policy_text(policy))
    module = tf.Module()
    module.policy = tf.function(lambda: tf.constant(text), input_signature=[], autograph=False)
    signatures = {}
    if network.memory:
        shape = [1, network.memory.state_size]
        inputs[layout.STATE] = tf.TensorSpec(shape, tf.float32, layout.STATE)
        first = tf.function(lambda: {layout.STATE: tf.zeros(shape)}, autograph=False)
        signatures[layout.FIRST_STATE_SIGNATURE] = first.get_concrete_function()
    signatures[layout.SIGNATURE] = action.get_concrete_function(inputs)
    tf.saved_model.save(module, str(directory), signatures)

    converter = tf.lite.TFLiteConverter.from_saved_model(str(directory), [layout.SIGNATURE])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    (directory / layout.TFLITE_FILE).write_bytes(converter.convert())
    (directory / layout.OUTPUT_SPEC_FILE).write_text(_output_spec(directory, output))


def _input_spec(problem: str, name: str) -> tf.TensorSpec:
    shape = [1, allocation.SLOTS] if problem == EVICTION and name != "progress" else [1]
    is_real = problem != INLINING and name in allocation.REAL_FEATURES
    return tf.TensorSpec(shape, tf.float32 if is_real else tf.int64, name)


def _output_spec(directory: Path, output: str) -> str:
    found = (
        meta_graph(directory / layout.GRAPH_FILE).signature_def[layout.SIGNATURE].outputs[output]
    )
    name, port = found.name.split(":")
    kind = "int64_t" if found.dtype == tf.int64 else "float"
    tensor = {"name": name, "port": int(port), "type": kind, "shape": [1]}
    return json.dumps([{"logging_name": output, "tensor_spec": tensor}], indent=1) + "\n"


def _decision(network: Network, row: Row, sampling: bool) -> Row:
    score, state = _scores(network, row, 1)
    decision = _drawn(tf.concat([[0.0], score], 0)) if sampling else tf.cast(score > 0, tf.int64)
    return {layout.DECISION: decision, **state}


def _index_to_evict(network: Network, row: Row, sampling: bool) -> Row:
    slots = allocation.SLOTS
    columns = {name: tf.broadcast_to(tf.reshape(each, [-1]), [slots]) for name, each in row.items()}
    columns[allocation.EVICTS_NOTHING] = tf.constant(np.eye(slots, dtype=np.int64)[-1])
    scores, _ = _scores(network, _whole(columns), slots)
    # A score that overflowed must not lose to a masked one.
    scores = tf.where(scores > _LOWEST_SCORE, scores, _LOWEST_SCORE)
    scores = tf.where(columns[allocation.MASK] > 0, scores, 2 * _LOWEST_SCORE)
    index = _drawn(scores) if sampling else tf.argmax(scores[None], axis=1)
    return {layout.OUTPUTS[EVICTION]: index}


def _priority(network: Network, row: Row, sampling: bool) -> Row:
    score, _ = _scores(network, _whole(row), 1)
    if sampling:
        score += tf.random.normal([1], stddev=allocation.PRIORITY_SPREAD)
    stretched = (score + allocation.PRIORITY_SHIFT) * allocation.PRIORITY_STRETCH
    return {layout.OUTPUTS[PRIORITY]: tf.clip_by_value(stretched, 0, allocation.HIGHEST_PRIORITY)}


def _drawn(scores: tf.Tensor) -> tf.Tensor:
    """A draw from the softmax, by Gumbel noise, which is too small to lift a masked score."""
    uniform = tf.maximum(tf.random.uniform(scores.shape), 1e-20)
    return tf.argmax((scores - tf.math.log(-tf.math.log(uniform)))[None], axis=1)


def _whole(row: Row) -> Row:
    """Real features in steps, as `allocation.in_steps` has them."""

    def in_steps(value: tf.Tensor) -> tf.Tensor:
        known = tf.where(tf.logical_or(value >= 0, value < 0), value, 1.0)  # NaN is neither.
        clipped = tf.clip_by_value(known, 0, allocation.LARGEST_REAL)
        return tf.cast(clipped * allocation.UNIT, tf.int64)

    return {name: in_steps(each) if each.dtype.is_floating else each for name, each in row.items()}


def _scores(network: Network, row: Row, count: int) -> tuple[tf.Tensor, Row]:
    """One for each of `count` candidates, and any next state. Values are [unit, candidate]."""
    columns = [part for feature in network.features for part in _inputs(feature, row[feature.name])]
    values = tf.concat([tf.zeros([0, count]), *columns], 0)
    layers, next_state = iter(unflatten(network)), {}
    for depth in range(len(network.layers)):
        values = tf.nn.relu(values) if depth else values
        if network.memory and depth == network.memory.depth:
            output, contents = _remembered(values, row[layout.STATE], *next(layers))
            next_state = {layout.NEXT_STATE: tf.reshape(tf.concat([output, contents], 0), [1, -1])}
            values = tf.concat([values, output], 0)
        values = _dense(values, *next(layers))
    score = values[1] - values[0] if network.layers[-1] == 2 else values[0]
    if prior := network.prior:
        score += tf.where(row[prior.feature] < prior.below, prior.margin, -prior.margin)
    return score, next_state


def _remembered(
    values: tf.Tensor, state: tf.Tensor, kernel: Floats, bias: Floats
) -> tuple[tf.Tensor, tf.Tensor]:
    """One step of the memory, which gives its output and its contents."""

    def squashed(sums: tf.Tensor) -> tf.Tensor:
        return sums / (1 + tf.abs(sums))

    output, contents = tf.split(tf.reshape(state, [-1, 1]), 2)
    *sums, news = tf.split(squashed(_dense(tf.concat([values, output], 0), kernel, bias)), 4)
    input_gate, forget_gate, output_gate = ((each + 1) / 2 for each in sums)
    contents = forget_gate * contents + input_gate * news
    return output_gate * squashed(contents) * MEMORY_GAIN, contents


def _inputs(feature: Feature, value: tf.Tensor) -> list[tf.Tensor]:
    parts = []
    if feature.tables:
        # Bucketize compares as float32, which cannot tell large costs apart.
        edges = np.array([np.iinfo(np.int64).min, *feature.boundaries], np.int64)
        bucket = tf.reduce_sum(tf.cast(value[:, None] >= edges, tf.int32), axis=1) - 1
        parts.append(tf.gather(np.array(feature.tables, np.float32), bucket, axis=1))
    if feature.linear:
        mean, scale = feature.linear
        parts.append(((tf.cast(value, tf.float32) - mean) * scale)[None])
    return parts


def _dense(inputs: tf.Tensor, kernel: Floats, bias: Floats) -> tf.Tensor:
    """MatMul may sum in any order, and optimizers regroup additions and constants.

    So the bias becomes the first product, and each later one is negated and subtracted.
    """
    ones = tf.ones([1, inputs.shape[1]])
    products = tf.concat([ones, inputs], 0)[:, None, :] * np.vstack([bias, -kernel])[:, :, None]
    total, *rest = tf.unstack(products)
    for negated in rest:
        total = total - negated
    return total


def write_models(policy_file: Path, target: Path, *kinds: str) -> None:
    """Writes the policy's model of each kind, greedy or sampling, to a folder of that name."""
    for kind in kinds:
        write_model(read_policy(policy_file), target / kind, kind == layout.SAMPLING)
