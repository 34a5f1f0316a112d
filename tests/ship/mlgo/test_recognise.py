import numpy as np
import pytest

from es.errors import InputError
from es.policy.arithmetic import BoundNetwork
from es.ship.mlgo.recognise import Node, network_of

COST = Node("Feature", setting="cost_estimate")


def constant(value):
    return Node("Const", setting=np.array(value, np.float32))


def as_float(node):
    return Node("Cast", (node,), "float32")


def rank(quantiles):
    return as_float(Node("Bucketize", (COST,), np.array(quantiles, np.float32)))


def dense(node, inputs, outputs, weight=1.0):
    product = Node("MatMul", (node, constant(np.full((inputs, outputs), weight))), False)
    return Node("BiasAdd", (product, constant(np.zeros(outputs))))


def decision(*columns, activation="Relu", outputs=2, weight=1.0):
    hidden = dense(Node("ConcatV2", (*columns, constant(1))), len(columns), 3, weight)
    return Node("ArgMax", (dense(Node(activation, (hidden,)), 3, outputs),))


def inputs(root, values):
    return BoundNetwork(network_of(root), ["cost_estimate"]).inputs(np.array(values)[:, None])


def test_buckets_are_those_of_a_float32_comparison():
    quantiles = [-(2**31), -(2**25) - 4, -2.5, 0, 0, 0.5, 7, 2**24 + 2, 2**24 + 4, 2**31]
    values = [int(quantile) + step for quantile in quantiles for step in range(-140, 140)]
    expected = np.searchsorted(np.float32(quantiles), np.float32(values), "right")
    assert inputs(decision(rank(quantiles)), values)[:, 0].tolist() == expected.tolist()


def test_columns_keep_their_order():
    z_score = Node("RealDiv", (Node("Sub", (as_float(COST), constant(4))), constant(2)))
    columns = (z_score, rank([5]), Node("ZerosLike", (COST,)), Node("Sqrt", (rank([1] * 4),)))
    assert inputs(decision(*columns), [0, 10]).tolist() == [[-2, 0, 0], [3, 1, 2]]


@pytest.mark.parametrize(
    ("root", "message"),
    [
        (decision(rank([1]), activation="Tanh"), "uses Tanh where Relu"),
        (decision(Node("Log", (as_float(COST),))), "with Log"),
        (decision(Node("Sqrt", (as_float(COST),))), "cost_estimate with Sqrt"),
        (decision(Node("Mul", (rank([1]), rank([2])))), "where Const"),
        (decision(rank([1]), outputs=33), "two logits"),
        (decision(rank([1]), weight=np.nan), "not finite"),
        (decision(rank([np.inf])), "out of range"),
        (Node("Minimum", (decision(rank([1])), constant(0))), "uses Minimum"),
    ],
)
def test_another_network_is_refused_not_misread(root, message):
    with pytest.raises(InputError, match=message):
        network_of(root)
