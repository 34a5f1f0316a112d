"""Every gin name, and the one field that it sets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import get_type_hints

from es.compilers.clang.flags import FlagEdits
from es.config import ml_compiler_opt
from es.config import values as kinds
from es.config.ml_compiler_opt import AGENTS_IGNORED
from es.config.values import ValueKind
from es.errors import InputError
from es.optimizers import Adam, Momentum, MonteCarlo, Regression, Sampling, TrustRegion
from es.training.settings import (
    Cloning,
    Distillation,
    Ppo,
    Recurrence,
    SizeMeasure,
    TrainingSettings,
    WarmStart,
)

MAX_PERTURBATIONS = 20_000
MAX_FITTED_PERTURBATIONS = 4096  # A fit takes time in their cube.


@dataclass(frozen=True)
class OptimizerChoice:
    """The classes of optimizer and ascent rule that the other settings fill in."""

    algorithm: type
    ascent: type | None


@dataclass(frozen=True)
class Machine:
    """The settings that describe the machine and its files. A resume may change them."""

    clang_path: str | None = None
    num_workers: int | None = None
    start: str | None = None  # Where the starting policy lies.
    dumps_trajectories: bool | None = None  # By default it does.


@dataclass(frozen=True, eq=False)
class Setting:
    """A gin name, with the type of its value and the dataclass fields that it sets."""

    name: str
    kind: ValueKind
    fields: Mapping[type, str]  # The field that it sets in each class that has it.


def _setting(name: str, field: str, *owners: type, kind: ValueKind | None = None) -> Setting:
    kind = kind or kinds.of_type(get_type_hints(owners[0])[field])
    return Setting(name, kind, dict.fromkeys(owners, field))


def _learner(name: str, field: str, *owners: type, kind: ValueKind | None = None) -> Setting:
    return _setting(f"BlackboxLearnerConfig.{name}", field, *owners, kind=kind)


def _distillation(name: str, field: str, kind: ValueKind | None = None) -> Setting:
    return _setting(f"RandomNetworkDistillation.{name}", field, Distillation, kind=kind)


def _enum(name: str, **meanings: object) -> ValueKind:
    return kinds.constants("blackbox_optimizers", name, meanings)


_ALGORITHMS = _enum(
    "Algorithm", MONTE_CARLO=MonteCarlo, TRUST_REGION=TrustRegion, SKLEARN_REGRESSION=Regression
)
_ESTIMATORS = _enum("EstimatorType", ANTITHETIC="antithetic", FORWARD_FD="forward")
_UPDATES = _enum("UpdateMethod", NO_METHOD=False, STATE_NORMALIZATION=True)
_GRADIENTS = _enum("GradientType", MC="mc", REGRESSION="regression")
_REGRESSIONS = _enum("RegressionType", RIDGE="ridge", LASSO="lasso", LINEAR="linear")
_ASCENTS = kinds.constants(
    "es_trainer_lib", "GradientAscentOptimizerType", {"MOMENTUM": Momentum, "ADAM": Adam}
)
_PROBLEMS = kinds.references(
    {
        "InliningConfig": "inlining",
        "RegallocEvictionConfig": "eviction",
        "RegallocPriorityConfig": "priority",
        "ProgramConfig": "program",
    }
)
CLONING = "cloning"  # The method that is es_clone's, and not es_trainer's.
_METHODS = kinds.references(
    {"BlackboxLearner": "es", "PPOAgentConfig": "ppo", "BCAgentConfig": CLONING}
)
_RECURRENT_NETWORKS = ("ActorDistributionRnnNetwork", "QRnnNetwork")
_DENSE_NETWORKS = ("ActorDistributionNetwork", "QNetwork", "RegAllocNetwork")
_NETWORKS = kinds.references(
    dict.fromkeys(_DENSE_NETWORKS, "dense") | dict.fromkeys(_RECURRENT_NETWORKS, "recurrent")
)
_OPTIMIZERS = (MonteCarlo, Regression, TrustRegion)

_NAMED = (
    _learner("blackbox_optimizer", "algorithm", OptimizerChoice, kind=kinds.or_own(_ALGORITHMS)),
    _setting(
        "Training.reward", "reward", TrainingSettings, kind=kinds.or_own(kinds.of_type(SizeMeasure))
    ),
    _learner("total_steps", "total_steps", TrainingSettings),
    _learner("estimator_type", "estimator", Sampling, kind=_ESTIMATORS),
    _learner(
        "total_num_perturbations", "directions", Sampling, kind=kinds.whole(1, MAX_PERTURBATIONS)
    ),
    _learner("precision_parameter", "sigma", Sampling),
    _learner("fvalues_normalization", "normalisation", *_OPTIMIZERS, kind=kinds.NORMALISATION),
    _learner("hyperparameters_update_method", "normalise_inputs", TrainingSettings, kind=_UPDATES),
    _learner("num_top_directions", "top_directions", MonteCarlo),
    _learner("step_size", "step_size", Momentum, Adam),
    _setting(
        "SamplingBlackboxEvaluator.num_ir_repeats_within_worker",
        "modules_per_perturbation",
        TrainingSettings,
        kind=kinds.whole(1, 10_000),
    ),
    _setting("train.gradient_ascent_optimizer_type", "ascent", OptimizerChoice, kind=_ASCENTS),
    _setting("train.momentum", "momentum", Momentum),
    _setting("train.beta1", "beta1", Adam),
    _setting("train.beta2", "beta2", Adam),
    _setting("train.epsilon", "epsilon", Adam),
    _setting("train.perturbation_scale_epsilon", "perturbation_scale_epsilon", TrainingSettings),
    _setting("train.additional_compilation_flags", "add", FlagEdits, kind=kinds.FLAGS),
    _setting("train.delete_compilation_flags", "delete", FlagEdits, kind=kinds.FLAGS),
    _setting("train.replace_compilation_flags", "replace", FlagEdits, kind=kinds.REPLACEMENTS),
    _setting(
        "ActorDistributionNetwork.fc_layer_params",
        "hidden_layers",
        TrainingSettings,
        Cloning,
        kind=kinds.LAYERS,
    ),
    _setting("Training.network", "network", TrainingSettings, Cloning, kind=_NETWORKS),
    _setting("Training.link_facts", "link_facts", TrainingSettings),
    _setting(
        "Training.unrolled_steps",
        "unrolled_steps",
        TrainingSettings,
        Cloning,
        kind=kinds.whole(1, 64),
    ),
    _setting(
        "ActorDistributionRnnNetwork.input_fc_layer_params",
        "input_layers",
        Recurrence,
        kind=kinds.LAYERS,
    ),
    _setting("ActorDistributionRnnNetwork.lstm_size", "units", Recurrence, kind=kinds.ONE_LAYER),
    _setting("InliningWorker.clang_path", "clang_path", Machine),
    _setting(
        "InliningWorker.thread_count", "num_workers", Machine, kind=kinds.optional(kinds.whole(1))
    ),
    Setting(
        "Regression.method", _REGRESSIONS, {Regression: "method", TrustRegion: "grad_reg_type"}
    ),
    Setting(
        "Regression.alpha",
        kinds.of_type(float),
        {Regression: "alpha", TrustRegion: "grad_reg_alpha"},
    ),
    _setting("TrustRegion.grad_type", "grad_type", TrustRegion, kind=_GRADIENTS),
    _setting("Training.problem", "problem", TrainingSettings, kind=_PROBLEMS),
    _setting("Training.method", "method", TrainingSettings, kind=_METHODS),
    _setting("train_eval.warmstart_policy_dir", "start", Machine),
    _setting("train_eval.dump_best_trajectory", "dumps_trajectories", Machine),
    _setting("train_eval.evaluation_interval", "evaluation_interval", Cloning),
    _setting("train_eval.num_modules", "modules_per_step", Ppo),
    _setting("train_eval.num_iterations", "updates", Ppo, Cloning),
    _setting("train_eval.batch_size", "batch_size", Ppo, Cloning, kind=kinds.whole(1, 1 << 16)),
    _setting(
        "train_eval.train_sequence_length", "sequence_length", Ppo, Cloning, kind=kinds.whole(1, 64)
    ),
    _setting("train_eval.moving_average_decay_rate", "average_decay", Ppo),
    _setting("AdamOptimizer.learning_rate", "learning_rate", Ppo, Cloning),
    _setting("AdamOptimizer.epsilon", "epsilon", Ppo, Cloning),
    _setting("PPOAgent.importance_ratio_clipping", "clip", Ppo),
    _setting("PPOAgent.upper_clipping", "upper_clip", Ppo),
    _setting("PPOAgent.entropy_regularization", "entropy", Ppo),
    _setting("PPOAgent.policy_l2_reg", "l2", Ppo),
    _setting("PPOAgent.gradient_clipping", "longest_gradient", Ppo),
    _setting("PPOAgent.samples_per_module", "samples_per_module", Ppo, kind=kinds.whole(1, 1000)),
    _setting("PPOAgent.discount_factor", "discount", Ppo),
    _setting("PPOAgent.use_gae", "uses_gae", Ppo),
    _setting("PPOAgent.lambda_value", "gae_lambda", Ppo),
    _setting("BehavioralCloningAgent.gradient_clipping", "longest_gradient", Cloning),
    _setting("train_eval.use_random_network_distillation", "distils", Ppo),
    _distillation("fc_layer_params", "layers", kinds.LAYERS),
    _distillation("learning_rate", "learning_rate"),
    _distillation("update_frequency", "update_frequency"),
    _distillation("initial_intrinsic_reward_scale", "first_scale"),
    _distillation("half_decay_steps", "half_life"),
)


def _other_fields(configurable: str, owner: type) -> Iterator[Setting]:
    """A field that has no name above goes by its own, so a new field needs no entry here."""
    taken = {setting.fields.get(owner) for setting in _NAMED} | {"optimizer"}
    types = get_type_hints(owner)
    for name in (field.name for field in fields(owner)):
        if name not in taken and not is_dataclass(types[name]):
            yield _setting(f"{configurable}.{name}", name, owner)


SETTINGS = {
    setting.name: setting
    for setting in (
        *_NAMED,
        *_other_fields("TrustRegion", TrustRegion),
        *_other_fields("Sampling", Sampling),
        *_other_fields("WarmStart", WarmStart),
        *_other_fields("Training", TrainingSettings),
    )
}

ALIASES = {
    "SamplingBlackboxEvaluator.total_num_perturbations": (
        "BlackboxLearnerConfig.total_num_perturbations"
    ),
    "BlackboxLearnerConfig.est_type": "BlackboxLearnerConfig.estimator_type",
    "BlackboxLearnerConfig.num_ir_repeats_within_worker": (
        "SamplingBlackboxEvaluator.num_ir_repeats_within_worker"
    ),
    "get_configuration.implementation": "Training.problem",
    "train_eval.agent_config_type": "Training.method",
    "train_eval.num_policy_iterations": "BlackboxLearnerConfig.total_steps",
    "create_agent.policy_network": "Training.network",
    "create_actor_policy.actor_network_ctor": "Training.network",
    **dict.fromkeys(
        (
            *("QNetwork.fc_layer_params", "RegAllocNetwork.fc_layer_params"),
            *(f"{network}.output_fc_layer_params" for network in _RECURRENT_NETWORKS),
        ),
        "ActorDistributionNetwork.fc_layer_params",
    ),
    "QRnnNetwork.input_fc_layer_params": "ActorDistributionRnnNetwork.input_fc_layer_params",
    "QRnnNetwork.lstm_size": "ActorDistributionRnnNetwork.lstm_size",
    "RegAllocRunner.clang_path": "InliningWorker.clang_path",
    "RegAllocPriorityRunner.clang_path": "InliningWorker.clang_path",
}

IGNORED = ml_compiler_opt.IGNORED | AGENTS_IGNORED
NAMES = (*SETTINGS, *ALIASES, *IGNORED)


def short_name(written: str, where: str) -> str:
    """`Configurable.parameter`, without the Python modules that may stand before it."""
    name = ".".join(written.split(".")[-2:])
    if name not in NAMES:
        guess = with_parameter(name.split(".")[-1], 0.8, name) or kinds.nearest(name, NAMES)
        raise InputError(f"{where}: there is no setting {written[:200]}. Did you mean {guess}?")
    return name


def with_parameter(parameter: str, cutoff: float, like: str = "") -> str | None:
    """The name whose parameter is nearest; among several, the one nearest to `like`."""
    found = kinds.nearest(parameter, (name.split(".")[1] for name in NAMES), cutoff)
    names = [name for name in NAMES if name.split(".")[1] == found]
    return kinds.nearest(like, names) if like else next(iter(names), None)
