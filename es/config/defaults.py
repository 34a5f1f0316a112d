"""The defaults that depend on what else a gin file says: its optimizer, problem and method."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from es.config.imports import Imported
from es.optimizers import Adam, Momentum, Regression, Sampling, TrustRegion
from es.policy.allocation import USUAL_LAYERS
from es.training.settings import TrainingSettings

# Lengths in weight space, as multiples of the default perturbation's deviation.
_ADAM_STEP = 0.3
_INITIAL_RADIUS = 15.0
_MINIMUM_RADIUS = 3.0
_TRUST_REGION_DIRECTIONS = 12  # Each costs four compiles, not two.
_REGRESSION_DIRECTIONS = 24
_TYPICAL_INPUTS = 60
# On parts, one test of a short step is mostly noise, so it must be clear before it counts.
_ROUND_REGION: dict[str, Any] = {
    "init_radius": 0.3,
    "minimum_radius": 0.25,
    "reject_threshold": 1.0,
    "grow_factor": 1.05,
}
_ROUND_SIGMA, _ROUND_STEP = 0.05, 0.006
_PROGRAM_SIGMA, _PROGRAM_STEP, _PROGRAM_DIRECTIONS, _PROGRAM_VALIDATION = 0.35, 0.05, 8, 20
_PROGRAM_REGION: dict[str, Any] = {
    "init_radius": 0.5,
    "minimum_radius": 0.3,
    "dense_hessian": False,
}


# These count in steps that compile each point, so a file that sets one was written for those.
OF_WHOLE_MODULES = (
    "BlackboxLearnerConfig.total_num_perturbations",
    "BlackboxLearnerConfig.total_steps",
    "BlackboxLearnerConfig.hyperparameters_update_method",
    "SamplingBlackboxEvaluator.num_ir_repeats_within_worker",
    "Training.validate_every",
)
_LENGTHS = (
    *("BlackboxLearnerConfig.precision_parameter", "BlackboxLearnerConfig.step_size"),
    *("TrustRegion.init_radius", "TrustRegion.minimum_radius"),
)
_FOR_ALLOCATION = {
    "ActorDistributionNetwork.fc_layer_params": USUAL_LAYERS,
    "Training.hidden_scale": 0.3,
    "Training.validate_every": 6,
    "WarmStart.rounds": 0,
    "AdamOptimizer.learning_rate": 0.005,
    "train_eval.num_iterations": 60,
}
_FOR_PPO_ROUNDS = {"AdamOptimizer.learning_rate": 0.001, "PPOAgent.upper_clipping": 3.0}
_WARM_ROUNDS = 100  # Where the optimizer's rounds can take over, they decide when it ends.


def implied_values(
    given: Mapping[str, Any], is_for_ml_compiler_opt: bool, whole_modules: bool
) -> dict[str, Any]:
    """The values, by gin name, that follow from the given ones. The given ones win over them."""
    reward, is_ppo = given.get("Training.reward", "linked"), given.get("Training.method") == "ppo"
    is_own = isinstance(reward, Imported)
    if given.get("Training.problem") == "program":
        return {"Training.parts": False, "Training.validate_every": _PROGRAM_VALIDATION}
    if given.get("Training.problem", "inlining") != "inlining":
        return {**_FOR_ALLOCATION, "Training.parts": not is_own}
    has_own_optimizer = isinstance(given.get("BlackboxLearnerConfig.blackbox_optimizer"), Imported)
    is_whole = is_for_ml_compiler_opt or reward != "linked" or has_own_optimizer
    is_whole |= not is_ppo and (whole_modules or any(n in given for n in OF_WHOLE_MODULES))
    is_whole |= is_ppo and bool(given.get("PPOAgent.discount_factor"))  # Parts have no order.
    implied: dict[str, Any] = {"Training.parts": not is_whole, **unrolled_steps(given)}
    if is_own or is_ppo:  # The warm start knows only bytes, and PPO is asked for in its place.
        implied["WarmStart.rounds"] = 0
    elif given.get("Training.parts", not is_whole):
        implied["WarmStart.rounds"] = _WARM_ROUNDS
    if not is_whole and any(name in given for name in _LENGTHS):
        implied["Training.first_stride"] = 1.0  # So that the lengths hold as they are written.
    if is_ppo and given.get("Training.parts", not is_whole):
        implied |= _FOR_PPO_ROUNDS
    return implied


def unrolled_steps(given: Mapping[str, Any]) -> dict[str, int]:
    """In ml-compiler-opt, a recurrent network learns through the length of a batch's sequences."""
    length = given.get("train_eval.train_sequence_length")
    is_recurrent = given.get("Training.network") == "recurrent"
    return {"Training.unrolled_steps": length} if length and is_recurrent else {}


def default_optimizer(
    algorithm: type, ascent: type | None = None, run: TrainingSettings | None = None
) -> Any:
    """The default run's optimizer, or another with its noise and steps of a like length."""
    if run and run.problem == "program":
        return _program_optimizer(algorithm, ascent)
    usual: Any = TrainingSettings().optimizer
    is_in_rounds = run and run.parts and run.problem == "inlining"
    if is_in_rounds:  # A round has hundreds of steps, so each is short.
        sampling = replace(usual.sampling, sigma=_ROUND_SIGMA)
        usual = replace(
            usual, sampling=sampling, ascent=replace(usual.ascent, step_size=_ROUND_STEP)
        )
    length = _ROUND_STEP / _ROUND_SIGMA / _ADAM_STEP if is_in_rounds else 1.0
    sampling, sigma = usual.sampling, usual.sampling.sigma
    if algorithm is type(usual) and ascent in (None, type(getattr(usual, "ascent", None))):
        return usual
    # Ranks, because a few perturbations lose far more than any gains.
    if algorithm is TrustRegion:
        region = TrustRegion(
            sampling=replace(sampling, directions=_TRUST_REGION_DIRECTIONS),
            normalisation="rank",
            init_radius=_round(_INITIAL_RADIUS * sigma),
            minimum_radius=_round(_MINIMUM_RADIUS * sigma),
        )
        return replace(region, **_ROUND_REGION) if is_in_rounds else region
    if algorithm is Regression:
        sampling = replace(sampling, directions=_REGRESSION_DIRECTIONS)
    adam = Adam(_round(_ADAM_STEP * sigma * length))
    rule = _momentum(algorithm, sampling, length) if ascent is Momentum else adam
    return algorithm(sampling=sampling, normalisation="rank", ascent=rule)


def _program_optimizer(algorithm: type, ascent: type | None) -> Any:
    """A build is dear, so steps are small batches. Noise must be wide enough to flip choices."""
    sampling = Sampling(sigma=_PROGRAM_SIGMA, directions=_PROGRAM_DIRECTIONS)
    if algorithm is TrustRegion:
        return TrustRegion(sampling=sampling, normalisation="rank", **_PROGRAM_REGION)
    rule = Momentum(_PROGRAM_STEP, 0.5) if ascent is Momentum else Adam(_PROGRAM_STEP, beta1=0.5)
    return algorithm(sampling=sampling, normalisation="rank", ascent=rule)


def _momentum(algorithm: type, sampling: Sampling, length: float) -> Momentum:
    # Each weight's normalised Monte Carlo gradient is about 1 / (sigma * sqrt(directions)).
    step = length * _ADAM_STEP * sampling.sigma**2 * sampling.directions**0.5
    if algorithm is Regression:  # Its gradient is shorter, by weights / directions.
        sizes = (_TYPICAL_INPUTS, *TrainingSettings().hidden_layers, 1)
        step *= sum(a * b for a, b in pairwise(sizes)) / sampling.directions
    return Momentum(_round(step))


def _round(value: float) -> float:
    return float(f"{value:.2g}")
