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


@dataclass(frozen=True)
class Ignored:
    """A name of ml-compiler-opt's with nothing to set here."""

    reason: str
    kind: ValueKind = kinds.ANYTHING
    in_effect: tuple[object, ...] = ()  # Values that hold here anyway, and need no notice.
    changes_policy: bool = False  # Whether any other value asks for another kind of policy.
    is_refused: bool = False  # Whether any other value is an error. `reason` names what is lacking.


def network_setting(*in_effect: object) -> Ignored:
    reason = "the network is always dense ReLU layers over all features"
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
    "ActorDistributionNetwork.preprocessing_combiner": network_setting(Reference("Concatenate")),
    "ActorDistributionNetwork.dropout_layer_params": network_setting(None),
    "ActorDistributionNetwork.activation_fn": network_setting(Reference("relu")),
    "create_actor_policy.actor_network_ctor": network_setting(
        Reference("ActorDistributionNetwork")
    ),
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
