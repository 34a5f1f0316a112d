"""The settings of cloning and of recurrent networks, and ml-compiler-opt's files for them."""

import pytest

from es.config.load import configure, configure_cloning
from es.errors import InputError
from es.training.settings import Cloning, Recurrence
from tests.config.test_ppo import upstream

# The values of ml-compiler-opt's recurrent cloning file.
RECURRENT_CLONING = """
import compiler_opt.rl.constant
create_agent.policy_network = @q_rnn_network.QRnnNetwork
tf.train.AdamOptimizer.learning_rate = 0.001
tf.train.AdamOptimizer.epsilon = 0.0003125
BehavioralCloningAgent.epsilon_greedy = 0.1
train_eval:
  agent_config_type = @agents.BCAgentConfig
  train_sequence_length = 16
  batch_size = 512
  num_iterations = 100000

QRnnNetwork:
  lstm_size = (10,)
  input_fc_layer_params = (20, 10)
  output_fc_layer_params = ()
"""
ITS_RECURRENCE = Recurrence(input_layers=(20, 10), units=10)


@pytest.mark.parametrize("is_real", [False, True])
def test_its_recurrent_cloning_file_sets_what_it_says(is_real):
    given = (
        [[upstream("inlining/behavioral_cloning_rnn_agent")]]
        if is_real
        else [[], [RECURRENT_CLONING]]
    )
    loaded = configure_cloning(*given)
    assert not loaded.notices
    assert loaded.settings == Cloning(
        network="recurrent",
        recurrence=ITS_RECURRENCE,
        hidden_layers=(),
        unrolled_steps=16,
        sequence_length=16,
        updates=100_000,
        batch_size=512,
        learning_rate=0.001,
        epsilon=0.0003125,
    )
    training = configure(*given)
    assert (training.settings.recurrence, training.settings.method) == (ITS_RECURRENCE, "es")
    assert training.notices == (
        "These settings are for es_clone. es_trainer takes their network alone.",
    )


@pytest.mark.parametrize(
    ("name", "problem", "layers"),
    [
        ("inlining/behavioral_cloning_nn_agent", "inlining", (40, 40, 20)),
        ("inlining/actor_behavioral_cloning_nn_agent", "inlining", (40, 20)),
        ("regalloc/behavioral_cloning_nn_agent", "eviction", (80, 40)),
    ],
)
def test_its_other_cloning_files_load(name, problem, layers):
    loaded = configure_cloning([upstream(name)])
    assert (loaded.problem, loaded.settings.hidden_layers) == (problem, layers)


@pytest.mark.parametrize("other", ["monte_carlo", "trust_region", "distillation"])
def test_a_run_with_memory_is_repeated_by_its_own_gin_file(other):
    loaded = configure(["recurrent", other], ["ActorDistributionRnnNetwork.lstm_size = (5,)"])
    assert (loaded.settings.network, loaded.settings.recurrence.units) == ("recurrent", 5)
    assert not loaded.notices
    assert configure([], [loaded.text]).settings == loaded.settings


def test_settings_that_cannot_take_effect_are_named():
    (notice,) = configure([], ["QRnnNetwork.lstm_size = (4,)"]).notices
    assert notice == "QRnnNetwork.lstm_size has no effect with a dense network."
    (notice,) = configure_cloning([], ["WarmStart.rounds = 2"]).notices
    assert notice == "WarmStart.rounds has no effect on this clone."
    with pytest.raises(InputError, match="eviction cannot carry a state"):
        configure(["recurrent"], ["Training.problem = 'eviction'"])
    with pytest.raises(InputError, match="must be one width"):
        configure(["recurrent"], ["QRnnNetwork.lstm_size = (4, 4)"])
    with pytest.raises(InputError, match="not cloning"):
        configure_cloning(["ppo"])
