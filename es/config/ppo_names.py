"""The names in ml-compiler-opt's PPO files that set nothing here, and those that are refused."""

from es.config import values as kinds
from es.config.ml_compiler_opt import Ignored, network_setting
from es.config.syntax import Reference

_RECURRENT = "recurrent networks"
_DISTILLATION = "random network distillation"
# What es-inliner lacks, by the name of a configurable or of a reference to one.
LACKING = {
    **dict.fromkeys(("QRnnNetwork", "ActorDistributionRnnNetwork", "ValueRnnNetwork"), _RECURRENT),
    **dict.fromkeys(("DqnAgent", "DQNAgentConfig"), "DQN"),
    "DistributedPPOAgentConfig": "PPO through Reverb; --workers spreads the compiles of any run",
    **dict.fromkeys(
        ("BehavioralCloningAgent", "BCAgentConfig"), "cloning by gin file; es_clone does that"
    ),
}


def _only(lacking: str, *in_effect: object) -> Ignored:
    return Ignored(lacking, in_effect=in_effect, is_refused=True)


_NO_CRITIC = Ignored("the baseline is a measured cost, so there is no value network")
_NO_PENALTY = Ignored("clipping alone limits a step, with no KL penalty")
_REPORTING = Ignored("TensorBoard always gets the same figures")
_UNUSED = Ignored(f"{_DISTILLATION} is off")
_GROUPS = {
    "train_eval": {
        "deploy_policy_name": _only("collecting with the greedy policy", "saved_collect_policy"),
        "use_random_network_distillation": _only(_DISTILLATION, False),
    },
    "RandomNetworkDistillation": dict.fromkeys(
        (
            *("encoding_network", "learning_rate", "update_frequency", "fc_layer_params"),
            *("initial_intrinsic_reward_scale", "half_decay_steps"),
        ),
        _UNUSED,
    ),
    "create_agent": {
        "policy_network": network_setting(
            Reference("ActorDistributionNetwork"), Reference("RegAllocNetwork")
        )
    },
    "RegAllocNetwork": {
        "preprocessing_combiner": network_setting(Reference("Concatenate")),
        "dropout_layer_params": network_setting(None),
        "activation_fn": network_setting(Reference("relu")),
    },
    "RegAllocRunner": {
        "launcher_path": Ignored("--workers and --dask_scheduler pick the pool", in_effect=(None,))
    },
    "ConstantValueNetwork": {"constant_output_val": _only("a value network", 0)},
    "PPOAgent": {
        "optimizer": Ignored("", kinds.reference_to("AdamOptimizer"), in_effect=(None,)),
        "discount_factor": _only("discounting", 0),
        "use_gae": _only("generalised advantage estimation", False),
        "use_td_lambda_return": _only("TD(lambda) returns", False),
        "num_epochs": Ignored("train_eval.num_iterations counts the updates", in_effect=(1,)),
        "normalize_rewards": Ignored("only the advantages' relative sizes count"),
        "reward_norm_clipping": Ignored("only the advantages' relative sizes count"),
        "normalize_observations": Ignored("the features' preprocessing is fixed at the start"),
        "update_normalizers_in_train": Ignored("the features' preprocessing is fixed at the start"),
        "log_prob_clipping": _only("clipping of log probabilities", 0),
        **dict.fromkeys(
            (
                *("lambda_value", "value_function_l2_reg", "shared_vars_l2_reg", "value_clipping"),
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
PPO_IGNORED = {
    f"{configurable}.{parameter}": ignored
    for configurable, parameters in _GROUPS.items()
    for parameter, ignored in parameters.items()
}
