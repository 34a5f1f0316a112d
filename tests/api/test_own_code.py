"""A user's own reward and optimizer, from Python and by name in a gin file."""

import json
from pathlib import Path

import numpy as np
import pytest

import es
from es.compilers.clang.execute import execute
from es.config.imports import imported
from es.config.load import configure
from es.runs.directory import read_metrics
from tests.support import run

MINE = """
from dataclasses import dataclass
import numpy as np

@dataclass
class Point:
    weights: np.ndarray
    told: int = 0

    def diagnostics(self):
        return {"told": float(self.told)}

class BestOfThree:
    def init(self, weights):
        return Point(weights)

    def ask(self, state, rng):
        return [[state.weights + rng.normal(0, 0.5, state.weights.size) for _ in range(3)]]

    def tell(self, state, batch, rewards):
        scores = [-np.inf if reward is None else reward for reward in rewards[0]]
        return Point(batch[0][np.argmax(scores)], state.told + 1)

def prefers_large(file):
    return 100_000 - file.size

not_a_function = 3
"""
SHORT = "Training.validate_every = 2\nBlackboxLearnerConfig.total_steps = {}"
BOTH = [
    "Training.reward = 'mine.py:prefers_large'",
    "BlackboxLearnerConfig.blackbox_optimizer = 'mine.py:BestOfThree'",
]


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(MINE)


def test_a_class_that_follows_the_protocol_learns_and_resumes():
    def learner(state=None):
        def reward(x):
            return None if x[0] < -0.1 else -np.sum((x - 3) ** 2)

        return es.BlackboxLearner(imported("mine.py:BestOfThree")(), reward, [0, 0], state=state)

    whole, half = learner(), learner()
    *_, last = whole.steps(30)
    assert np.abs(last.weights - 3).max() < 1
    list(half.steps(10))
    np.savez("state.npz", **es.state_to_arrays(half.state))
    with np.load("state.npz") as arrays:
        *_, resumed = learner(es.state_from_arrays(arrays)).steps(20)
    assert (resumed.weights.tolist(), resumed.diagnostics["told"]) == (last.weights.tolist(), 30)


@pytest.mark.parametrize(("method", "wrong"), [("init", None), ("ask", [1.0]), ("tell", [0, 0])])
def test_a_method_that_breaks_the_protocol_is_named(method, wrong):
    optimizer = imported("mine.py:BestOfThree")()
    setattr(optimizer, method, lambda *_: wrong)
    with pytest.raises(es.InputError, match=f"optimizer's {method}"):
        next(es.BlackboxLearner(optimizer, sum, [0, 0]).steps())


def test_the_written_settings_name_the_same_code():
    first = configure([], BOTH)
    again = configure([], [first.text])
    assert again.text == first.text
    assert again.settings.reward is imported("mine.py:prefers_large")
    assert (again.settings.warm_start.rounds, list(again.notices)) == (0, [])


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("Training.reward = 'absent.py:cost'", "Cannot import absent.py"),
        ("Training.reward = 'mine.py:cost'", "defines no cost"),
        ("Training.reward = 'mine.py:not_a_function'", "not a function"),
        ("BlackboxLearnerConfig.blackbox_optimizer = 'mine.py:Point'", "without arguments"),
        ("BlackboxLearnerConfig.blackbox_optimizer = 'mine.py:not_a_function'", "not an optimizer"),
    ],
)
def test_a_wrong_name_is_explained(binding, message):
    with pytest.raises(es.InputError, match=message):
        configure([], [binding])


@pytest.mark.slow
def test_training_follows_both_and_resumes_by_either_route(corpus, toolchain):
    """The reward asks for larger objects, which training for size would never return."""
    own = {"reward": imported("mine.py:prefers_large"), "num_workers": 1}
    own["optimizer"] = imported("mine.py:BestOfThree")()
    verdict = es.train(corpus, "python", gin_bindings=[SHORT.format(4)], **own)
    sizes = [
        sum(execute(module.job(policy), toolchain).sizes.total for module in corpus.modules)
        for policy in (verdict.policy, es.load_policy("compiler"))
    ]
    assert verdict.json_keys["own_reward"] == sizes[0] - sizes[1] > 0
    flags = ["--train_corpora", corpus.path, "--output_path=gin", "--num_workers=1", "--json"]
    for steps in (2, 4):
        bindings = "\n".join([*BOTH, SHORT.format(steps)])
        said = json.loads(run("es_trainer", *flags, "--gin_bindings", bindings).stdout)
    assert said["own_reward"] == verdict.json_keys["own_reward"]
    assert es.load_policy("gin/last_policy.json") == es.load_policy("python/last_policy.json")
    assert [line["told"] for line in read_metrics(Path("gin"))] == [1, 2, 3, 4]
