"""Recognising ml-compiler-opt's network in a graph. Any operation not understood is refused."""

import math
from array import array
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from es.errors import InputError
from es.policy.arithmetic import Floats
from es.policy.file import MAX_BOUNDARY
from es.policy.policy import Feature, Network

_RESHAPES = ("Reshape", "ExpandDims", "Squeeze", "BroadcastTo", "EnsureShape")
_SAMPLERS = ("Multinomial", "StatelessMultinomial")
_ON_TABLES: dict[str, Callable[..., Floats]] = {
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "Sqrt": np.sqrt,
    "Square": np.square,
}


@dataclass(frozen=True, eq=False)
class Node:
    """One operation of a saved model's graph, with the nodes that feed it."""

    op: str  # TensorFlow's name for it, or "Feature".
    inputs: tuple["Node", ...] = ()
    setting: Any = None  # A constant's value, a feature's name, or the one attribute that matters.


def unsupported(reason: str) -> InputError:
    return InputError(
        f"{reason}. es-inliner reads ml-compiler-opt's inlining network (quantile, square, "
        "square-root and z-score inputs; dense ReLU layers) and its own exports."
    )


def network_of(decision: Node) -> Network:
    layers, joined = _dense_layers(_logits(decision))
    columns = _columns(joined)
    kernel, bias = layers[0]
    if len(columns) != len(kernel):
        raise unsupported(f"it has {len(columns)} inputs for a layer that takes {len(kernel)}")
    # A discarded feature, such as inlining_default, is a column of zeros.
    layers[0] = (kernel[[column is not None for column in columns]], bias)
    features = _merged([column for column in columns if column])
    weights = np.concatenate([part.ravel() for layer in layers for part in layer])
    entries = [x for f in features for table in (*f.tables, f.linear or ()) for x in table]
    if not (np.isfinite(weights).all() and np.isfinite(entries).all()):
        raise InputError("it holds numbers that are not finite. Give an earlier checkpoint.")
    sizes = tuple(len(bias) for _, bias in layers)
    network = Network(features, sizes, array("f", weights.tolist()))
    if sizes[-1] != 2 or network.weight_count != len(weights):
        raise unsupported("its layers do not lead to two logits")
    return network


def _plain(node: Node) -> Node:
    """With one row of inputs, a change of shape changes nothing."""
    while node.op in _RESHAPES:
        node = node.inputs[0]
    return node


def _expect(node: Node, op: str) -> Node:
    node = _plain(node)
    if node.op != op:
        raise unsupported(f"it uses {node.op} where {op} was expected")
    return node


def _scalar(node: Node) -> np.float32:
    value = _expect(node, "Const").setting
    if value.size != 1:
        raise unsupported("it scales an input by more than one number")
    return np.float32(value.item())


def _logits(node: Node) -> Node:
    """Looks past the choice, and past the casts and the clip to [0, 1] that follow it.

    A policy that samples its choice from the logits is read as one that takes the likeliest.
    """
    node = _plain(node)
    clip = {"Minimum": 1, "Maximum": 0}
    if node.op in ("Cast", "Transpose") or (
        node.op in clip and _scalar(node.inputs[1]) == clip[node.op]
    ):
        return _logits(node.inputs[0])
    return (node if node.op in _SAMPLERS else _expect(node, "ArgMax")).inputs[0]


def _dense_layers(node: Node) -> tuple[list[tuple[Floats, Floats]], Node]:
    """Each layer's (kernel, bias), and what the first layer takes."""
    layers: list[tuple[Floats, Floats]] = []
    while True:
        product, bias = _expect(node, "BiasAdd").inputs
        product = _expect(product, "MatMul")
        kernel, bias = _expect(product.inputs[1], "Const"), _expect(bias, "Const")
        if product.setting or kernel.setting.dtype != np.float32:
            raise unsupported("a layer is transposed or not float32")
        layers.insert(0, (kernel.setting, bias.setting))
        node = _plain(product.inputs[0])
        if node.op == "ConcatV2":
            return layers, node
        node = _expect(node, "Relu").inputs[0]


def _columns(node: Node) -> list[Feature | None]:
    """Each input of the first layer, as a feature of width one; None where it is always zero."""
    node = _plain(node)
    if node.op == "ConcatV2":
        return [column for part in node.inputs[:-1] for column in _columns(part)]
    if node.op == "ZerosLike":
        return [None]
    if node.op == "Const" and not node.setting.any():
        return [None] * node.setting.size
    return [_column(node)]


def _column(node: Node) -> Feature:
    node = _plain(node)
    if node.op == "Cast" and node.setting == "float32":
        source = _plain(node.inputs[0])
        if source.op == "Bucketize":
            return _buckets(_expect(source.inputs[0], "Feature").setting, source.setting)
        return Feature(_expect(source, "Feature").setting, (), (), (0.0, 1.0))
    if node.op not in ("Sub", *_ON_TABLES):
        raise unsupported(f"it prepares an input with {node.op}")
    first, *others = node.inputs
    column = _column(first)
    if column.linear is None and node.op in _ON_TABLES:
        table = np.array(column.tables[0], np.float32)
        operands = [table if other is first else _scalar(other) for other in others]
        with np.errstate(all="ignore"):
            return replace(column, tables=(tuple(_ON_TABLES[node.op](table, *operands).tolist()),))
    if node.op == "Sub" and column.linear == (0.0, 1.0):
        return replace(column, linear=(float(_scalar(others[0])), 1.0))
    if node.op == "RealDiv" and column.linear:
        mean, scale = column.linear
        with np.errstate(all="ignore"):
            return replace(column, linear=(mean, float(np.float32(scale) / _scalar(others[0]))))
    raise unsupported(f"it prepares {column.name} with {node.op} in an unknown way")


def _buckets(name: str, quantiles: Floats) -> Feature:
    """The number of quantiles at or below a value, as a table over distinct integer boundaries."""
    if not (np.abs(quantiles) < MAX_BOUNDARY / 2).all():
        raise unsupported(f"a quantile of {name} is out of range")
    boundaries, counts = np.unique([_first_at_or_above(q) for q in quantiles], return_counts=True)
    return Feature(name, tuple(boundaries.tolist()), ((0.0, *np.cumsum(counts).tolist()),))


def _first_at_or_above(quantile: np.float32) -> int:
    """Bucketize rounds a value to float32 before it compares, which matters past 2**24."""
    previous = np.nextafter(quantile, np.float32(-np.inf))
    halfway = math.ceil((float(previous) + float(quantile)) / 2)
    return halfway if np.float32(halfway) >= quantile else halfway + 1


def _merged(columns: list[Feature]) -> tuple[Feature, ...]:
    """Joins neighbouring columns of one feature, wherever that keeps their order."""
    features = []
    for _, (feature, *rest) in groupby(columns, lambda column: column.name):
        for column in rest:
            if feature.linear or (column.tables and column.boundaries != feature.boundaries):
                features.append(feature)
                feature = column
            else:
                tables = feature.tables + column.tables
                feature = replace(feature, tables=tables, linear=column.linear)
        features.append(feature)
    return tuple(features)
