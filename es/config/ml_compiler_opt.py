"""What ml-compiler-opt's gin files take for granted, and their names that set nothing here."""

from dataclasses import dataclass

from es.config import values as kinds
from es.config.syntax import Reference
from es.config.values import ValueKind

# Its values for names that are left unset. They hold in files that import one of its modules.
DEFAULTS = {
    "BlackboxLearnerConfig.fvalues_normalization": "standardise",
    "train.beta1": 0.9,
    "train.beta2": 0.999,
    "train.momentum": 0.0,
    "train.perturbation_scale_epsilon": 0.01,
}
DISTILLATION_DEFAULTS = {
    "RandomNetworkDistillation.learning_rate": 0.0001,
    "RandomNetworkDistillation.half_decay_steps": 10_000,
}


@dataclass(frozen=True)
class Ignored:
    """A name of ml-compiler-opt's with nothing to set here."""

    reason: str
    kind: ValueKind = kinds.ANYTHING
    in_effect: tuple[object, ...] = ()  # Values that hold here anyway, and need no notice.
    changes_policy: bool = False  # Whether any other value asks for another kind of policy.


def network_setting(*in_effect: object) -> Ignored:
    reason = "the network always reads all features, and its dense layers have ReLU and no dropout"
    return Ignored(reason, in_effect=in_effect, changes_policy=True)


_FITTED = Ignored("the features' preprocessing is fitted to the corpus")
_IR2VEC = Ignored("policies here read no IR2Vec embeddings", in_effect=(None,), changes_policy=True)
_RUNNER = Ignored("it sets up ml-compiler-opt's own compile runner", in_effect=(None, (), {}))
IGNORED = {
    "BlackboxLearnerConfig.evaluator": Ignored(
        "", kinds.reference_to("SamplingBlackboxEvaluator"), in_effect=(None,)
    ),
    "BlackboxLearnerConfig.save_best_policy": Ignored(
        "the best policy is always saved", kinds.SWITCH, in_effect=(True,)
    ),
    "train.worker_class": Ignored("", kinds.reference_to("InliningWorker"), in_effect=(None,)),
    "train.worker_manager_class": Ignored(
        "--num_workers, --workers or --dask_scheduler picks the pool"
    ),
    "InliningWorker.llvm_size_path": Ignored("sizes are read from the objects", in_effect=(None,)),
    "create_actor_policy.greedy": Ignored("policies are always greedy", kinds.SWITCH, (True,)),
    "get_observation_processing_layer_creator.quantile_file_dir": _FITTED,
    "get_observation_processing_layer_creator.with_sqrt": _FITTED,
    "get_observation_processing_layer_creator.with_z_score_normalization": _FITTED,
    "get_observation_processing_layer_creator.ir2vec_with_z_score_normalization": _FITTED,
    "get_observation_processing_layer_creator.eps": _FITTED,
    "get_inlining_signature_spec.ir2vec_vocab_path": _IR2VEC,
    "get_nonnormalized_features.ir2vec_vocab_path": _IR2VEC,
    "InliningRunner.ir2vec_vocab_path": _IR2VEC,
    "InliningRunner.llvm_size_path": _RUNNER,
    "InliningRunner.clang_path": _RUNNER,
    "InliningRunner.launcher_path": _RUNNER,
    "InliningRunner.moving_average_decay_rate": _RUNNER,
    "InliningRunner.create_observer_fns": _RUNNER,
    "InliningForSizeTask.llvm_size_path": _RUNNER,
    "InliningForSizeTask.default_reward_key": _RUNNER,
    "get_inlining_env.clang_path": _RUNNER,
    "flags_to_add.add_flags": _RUNNER,
    "flags_to_delete.delete_flags": _RUNNER,
    "flags_to_replace.replace_flags": _RUNNER,
}

# Macros that mean something though no binding mentions them, and the name that each stands for.
MACROS = {
    "clang_path": "InliningWorker.clang_path",
    "llvm_size_path": "InliningWorker.llvm_size_path",
    "launcher_path": "InliningRunner.launcher_path",
    "ir2vec_vocab_path": "InliningRunner.ir2vec_vocab_path",
}


# What es-inliner lacks, by the name of a configurable or of a reference to one.
LACKING = {
    **dict.fromkeys(("DqnAgent", "DQNAgentConfig"), "DQN"),
    "DistributedPPOAgentConfig": "PPO through Reverb; --workers spreads the compiles of any run",
}


def _only(reason: str, *in_effect: object) -> Ignored:
    return Ignored(reason, in_effect=in_effect, changes_policy=True)


# The names in its files for PPO and for cloning that set nothing here.
_CRITIC_REASON = "the baseline is a measured cost, so there is no value network"
_NO_CRITIC = Ignored(_CRITIC_REASON)
_NO_PENALTY = Ignored("clipping alone limits a step, with no KL penalty")
_REPORTING = Ignored("TensorBoard always gets the same figures")
_ADAM = Ignored("", kinds.reference_to("AdamOptimizer"), in_effect=(None,))
_LAUNCHER = Ignored("--workers and --dask_scheduler pick the pool", in_effect=(None,))
_NETWORK = {
    "preprocessing_combiner": network_setting(Reference("Concatenate")),
    "activation_fn": network_setting(Reference("relu")),
}
_DENSE_NETWORK = {**_NETWORK, "dropout_layer_params": network_setting(None)}
_GROUPS = {
    **dict.fromkeys(("ActorDistributionNetwork", "QNetwork", "RegAllocNetwork"), _DENSE_NETWORK),
    **dict.fromkeys(("ActorDistributionRnnNetwork", "QRnnNetwork"), _NETWORK),
    "train_eval": {
        "deploy_policy_name": _only("PPO always draws its answers", "saved_collect_policy"),
        "evaluation_logging_interval": _REPORTING,
    },
    "RandomNetworkDistillation": {
        "encoding_network": Ignored(
            "distillation's networks are dense layers over the policy's own inputs",
            in_effect=(Reference("EncodingNetwork"), Reference("RegAllocRNDEncodingNetwork")),
        )
    },
    "RegAllocRunner": {"launcher_path": _LAUNCHER},
    "RegAllocPriorityRunner": {"launcher_path": _LAUNCHER},
    "NormalProjectionNetwork": {"mean_transform": _only("a priority is its score", None)},
    "ConstantValueNetwork": {"constant_output_val": _only(_CRITIC_REASON, 0)},
    "BehavioralCloningAgent": {
        "optimizer": _ADAM,
        "epsilon_greedy": Ignored("a clone always gives its likeliest answer"),
        **dict.fromkeys(("debug_summaries", "summarize_grads_and_vars"), _REPORTING),
    },
    "PPOAgent": {
        "optimizer": _ADAM,
        "use_td_lambda_return": Ignored(_CRITIC_REASON, in_effect=(False,)),
        "num_epochs": Ignored("train_eval.num_iterations counts the updates", in_effect=(1,)),
        "normalize_rewards": Ignored("only the advantages' relative sizes count"),
        "reward_norm_clipping": Ignored("only the advantages' relative sizes count"),
        "normalize_observations": Ignored("the features' preprocessing is fixed at the start"),
        "update_normalizers_in_train": Ignored("the features' preprocessing is fixed at the start"),
        "log_prob_clipping": _only("log probabilities are never clipped", 0),
        **dict.fromkeys(
            (
                *("value_function_l2_reg", "shared_vars_l2_reg", "value_clipping"),
                *("value_pred_loss_coef", "compute_value_and_advantage_in_train"),
            ),
            _NO_CRITIC,
        ),
        **dict.fromkeys(
            (
                *("kl_cutoff_factor", "kl_cutoff_coef", "initial_adaptive_kl_beta"),
                *("adaptive_kl_target", "adaptive_kl_tolerance"),
            ),
            _NO_PENALTY,
        ),
        **dict.fromkeys(
            ("check_numerics", "debug_summaries", "summarize_grads_and_vars"), _REPORTING
        ),
    },
}
AGENTS_IGNORED = {
    f"{configurable}.{parameter}": ignored
    for configurable, parameters in _GROUPS.items()
    for parameter, ignored in parameters.items()
}
