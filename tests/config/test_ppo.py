"""The settings of PPO and of register allocation, and ml-compiler-opt's files for them.

Set ML_COMPILER_OPT to a checkout of google/ml-compiler-opt to test its own files as well.
"""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from es.config.load import configure
from es.errors import InputError
from es.training.settings import Distillation, Ppo

PORTED = """
import compiler_opt.rl.constant
get_configuration.implementation = @configs.RegallocEvictionConfig
create_agent.policy_network = @regalloc_network.RegAllocNetwork
RegAllocNetwork.fc_layer_params = (80, 40)
RandomNetworkDistillation.update_frequency = 2
tf.train.AdamOptimizer.learning_rate = 0.0003
tf.train.AdamOptimizer.epsilon = 0.0003125
train_eval:
  agent_config_type = @agents.PPOAgentConfig
  warmstart_policy_dir = ''
  num_policy_iterations = 3000
  num_modules = 512
  num_iterations = 200
  batch_size = 256
  train_sequence_length = 16
  moving_average_decay_rate = 0.8
  use_random_network_distillation = False

PPOAgent:
  optimizer = @tf.train.AdamOptimizer()
  importance_ratio_clipping = 0.2
  entropy_regularization = 0.005
  policy_l2_reg = 0.00001
  kl_cutoff_coef = 1000.0
  gradient_clipping = None
"""
ITS_PPO = Ppo(
    modules_per_step=512,
    updates=200,
    sequence_length=16,
    learning_rate=0.0003,
    epsilon=0.0003125,
    entropy=0.005,
    l2=0.00001,
)


def upstream(name):
    if not os.environ.get("ML_COMPILER_OPT"):
        pytest.skip("ML_COMPILER_OPT does not name a checkout of google/ml-compiler-opt")
    problem, file = name.split("/")
    return str(
        Path(os.environ["ML_COMPILER_OPT"], f"compiler_opt/rl/{problem}/gin_configs/{file}.gin")
    )


@pytest.mark.parametrize("is_real", [False, True])
def test_its_file_for_eviction_sets_what_it_says(is_real):
    loaded = configure([upstream("regalloc/ppo_nn_agent")]) if is_real else configure([], [PORTED])
    settings = loaded.settings
    # What is off keeps the values that the file gives it.
    ppo = replace(settings.ppo, distillation=Distillation(), gae_lambda=Ppo.gae_lambda)
    assert (settings.problem, settings.method, ppo) == ("eviction", "ppo", ITS_PPO)
    assert (settings.total_steps, settings.hidden_layers) == (3000, (80, 40))
    assert not loaded.notices
    assert "PPOAgent.kl_cutoff_coef was ignored" in loaded.text
    assert configure([], [loaded.text]).settings.ppo == replace(
        settings.ppo, distillation=Distillation()
    )


def test_its_file_for_inlining_loads():
    settings = configure([upstream("inlining/ppo_nn_agent")]).settings
    assert (settings.problem, settings.method, settings.parts) == ("inlining", "ppo", False)
    assert (settings.hidden_layers, settings.warm_start.rounds) == ((40, 40, 20), 0)


@pytest.mark.parametrize(
    ("given", "lacking"),
    [
        ("train_eval.agent_config_type = @agents.DQNAgentConfig", "DQN"),
        ("train_eval.agent_config_type = @agents.DistributedPPOAgentConfig", "Reverb"),
        ("inlining/dqn_rnn_agent", "DQN"),
    ],
)
def test_what_is_lacking_is_refused_by_name(given, lacking):
    files, bindings = ([], [PORTED, given]) if "=" in given else ([upstream(given)], [])
    with pytest.raises(InputError, match=f"does not have: .*{lacking}") as refusal:
        configure(files, bindings)
    assert "Did you mean" not in str(refusal.value)


def test_its_file_for_priority_loads():
    loaded = configure([upstream("regalloc_priority/ppo_nn_agent")])
    assert (loaded.settings.problem, loaded.settings.method, loaded.notices) == (
        "priority",
        "ppo",
        (),
    )


def test_distillation_goes_by_its_names_and_takes_its_defaults():
    bindings = [
        "train_eval.use_random_network_distillation = True",
        "RandomNetworkDistillation.fc_layer_params = [32, 128]",
    ]
    loaded = configure([], [PORTED, *bindings])
    its = Distillation(layers=(32, 128), learning_rate=1e-4, update_frequency=2, half_life=10_000)
    assert loaded.settings.ppo == replace(ITS_PPO, distils=True, distillation=its)
    assert configure([], [loaded.text]).settings.ppo == loaded.settings.ppo
    with pytest.raises(InputError, match=r"RandomNetworkDistillation\.half_decay_steps is 0"):
        configure(["distillation"], ["RandomNetworkDistillation.half_decay_steps = 0"])


def test_a_discount_asks_for_whole_trajectories():
    assert not configure(["ppo"], ["PPOAgent.discount_factor = 0.9"]).settings.parts
    forced = configure(["ppo"], ["PPOAgent.discount_factor = 0.9", "Training.parts = True"])
    assert forced.notices == ("Parts have no order, so nothing is discounted.",)


def test_a_setting_of_the_other_method_gets_a_notice():
    (notice,) = configure(["ppo"], ["BlackboxLearnerConfig.step_size = 0.1"]).notices
    assert notice.endswith("no effect with PPO.")
    (notice,) = configure([], ["train_eval.batch_size = 8"]).notices
    assert "no effect with MONTE_CARLO" in notice


@pytest.mark.parametrize("binding", ["Training.validate_every = 3", "Training.reward = 'object'"])
def test_settings_that_were_written_for_whole_modules_keep_them(binding):
    assert configure().settings.parts
    assert not configure([], [binding]).settings.parts
    assert configure([], [binding, "Training.parts = True"]).settings.parts
