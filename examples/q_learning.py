"""Tabular Q-learning of an order of passes, for one module at a time.

python examples/q_learning.py CORPUS MODULE [EPISODES]
"""

import sys
from collections import defaultdict

import gymnasium
import numpy as np


def q_learning(env, episodes=40, length=12, exploration=0.3, rate=0.5, discount=0.9):
    """Learns a table for the environment's module, and then plays the best episode that it saw."""
    inner = env.unwrapped
    rng, module = inner.np_random, {"module": inner.module.name}
    table = defaultdict(lambda: np.zeros(env.action_space.n))
    best_total, best_actions = -np.inf, []
    for _ in range(episodes):
        observation, _ = env.reset(options=module)
        total = inner.lookahead()  # What the module earns with no pass at all.
        while not inner.done and len(inner.actions) < length:
            values = table[observation.tobytes()]  # A state is the counts of instructions.
            choices = np.flatnonzero((values == values.max()) | (rng.random() < exploration))
            action = int(rng.choice(choices))
            observation, *_ = env.step(action)
            gain, total = inner.total_reward - total, inner.total_reward
            # A step costs one byte, so that an untried pass is preferred to an idle one.
            target = gain - 1 + discount * table[observation.tobytes()].max()
            values[action] += rate * (target - values[action])
            if total > best_total and not inner.failure:
                best_total, best_actions = total, list(inner.actions)
    env.reset(options=module)
    env.step(best_actions)


if __name__ == "__main__":
    corpus, name, *episodes = sys.argv[1:]
    with gymnasium.make("es.env:es/Passes-v0", corpus=corpus) as env:
        env.reset(seed=0, options={"module": name})
        q_learning(env, *map(int, episodes))
        print(" ".join(env.unwrapped.state.actions))
        print(f"{env.unwrapped.size()} bytes against {env.unwrapped.baseline.size}")
