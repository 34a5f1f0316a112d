"""A network as a TensorFlow graph that rounds exactly as `es.policy.arithmetic` does."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from es.deploy.mlgo import layout
from es.deploy.mlgo.graph import meta_graph
from es.policy.arithmetic import Floats, unflatten
from es.policy.file import policy_text
from es.policy.policy import Feature, Network, Policy


def write_model(policy: Policy, directory: Path) -> None:
    network = policy.network
    assert network
    # Only what is read is declared. LLVM gives its other features scratch space, whereas its
    # TFLite runner refuses a model with an input that it lacks.
    inputs = {name: tf.TensorSpec([1], tf.int64, name) for name in network.feature_names}
    action = tf.function(lambda row: {layout.DECISION: _decision(network, row)}, autograph=False)
    text = layout.framed(policy_text(policy))
    module = tf.Module()
    module.policy = tf.function(lambda: tf.constant(text), input_signature=[], autograph=False)
    signatures = {layout.SIGNATURE: action.get_concrete_function(inputs)}
    tf.saved_model.save(module, str(directory), signatures)

    converter = tf.lite.TFLiteConverter.from_saved_model(str(directory), [layout.SIGNATURE])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    (directory / layout.TFLITE_FILE).write_bytes(converter.convert())
    (directory / layout.OUTPUT_SPEC_FILE).write_text(_output_spec(directory))


def _output_spec(directory: Path) -> str:
    saved = meta_graph(directory / layout.GRAPH_FILE)
    name, port = saved.signature_def[layout.SIGNATURE].outputs[layout.DECISION].name.split(":")
    tensor = {"name": name, "port": int(port), "type": "int64_t", "shape": [1]}
    return json.dumps([{"logging_name": layout.DECISION, "tensor_spec": tensor}], indent=1) + "\n"


def _decision(network: Network, row: Mapping[str, tf.Tensor]) -> tf.Tensor:
    columns = [part for feature in network.features for part in _inputs(feature, row[feature.name])]
    values = tf.concat([tf.zeros([0]), *columns], 0)
    for depth, (kernel, bias) in enumerate(unflatten(network)):
        values = _dense(tf.nn.relu(values) if depth else values, kernel, bias)
    score = values[1:] - values[:1] if network.layers[-1] == 2 else values
    if prior := network.prior:
        score += tf.where(row[prior.feature] < prior.below, prior.margin, -prior.margin)
    return tf.cast(score > 0, tf.int64)


def _inputs(feature: Feature, value: tf.Tensor) -> list[tf.Tensor]:
    parts = []
    if feature.tables:
        # Bucketize compares as float32, which cannot tell large costs apart.
        edges = np.array([np.iinfo(np.int64).min, *feature.boundaries], np.int64)
        bucket = tf.reduce_sum(tf.cast(value >= edges, tf.int32)) - 1
        parts.append(tf.gather(np.array(feature.tables, np.float32).T, bucket))
    if feature.linear:
        mean, scale = feature.linear
        parts.append((tf.cast(value, tf.float32) - mean) * scale)
    return parts


def _dense(inputs: tf.Tensor, kernel: Floats, bias: Floats) -> tf.Tensor:
    """MatMul may sum in any order, and optimizers regroup additions and constants.

    So the bias becomes the first product, and each later one is negated and subtracted.
    """
    products = tf.concat([[1.0], inputs], 0)[:, None] * np.vstack([bias, -kernel])
    total, *rest = tf.unstack(products)
    for negated in rest:
        total = total - negated
    return total
