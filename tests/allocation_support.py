"""Policies for register allocation, for tests."""

import numpy as np

from es.policy.allocation import first_network, varied
from es.policy.policy import EVICTION, PRIORITY, Allocator, Policy

BOTH = (EVICTION, PRIORITY)


def noisy_network(problem, seed=0):
    return varied(first_network(problem, (4,), 0), np.random.default_rng(seed))


def allocating(problem, seed=0, choices=None):
    allocator = Allocator(noisy_network(problem, seed), choices)
    return Policy(problem=problem, allocators={problem: allocator})


def upside_down(network):
    """The network with every score negated, which gives the answers that it likes least."""
    weights = np.array(network.weights)
    weights[-network.shapes[-1][0] - 1 :] *= -1
    return network.with_weights(weights)
