"""Everything about a training run that gin or a flag can set."""

from dataclasses import dataclass, field
from typing import Any, Literal

from es.compilers.clang.flags import FlagEdits
from es.compilers.costs import Cost
from es.errors import InputError
from es.optimizers import Adam, MonteCarlo, Optimizer, Sampling, checks
from es.policy.policy import RecurrentCell

SizeMeasure = Literal["linked", "object", "relative"]
Problem = Literal["inlining", "eviction", "priority", "program"]
NetworkKind = Literal["dense", "recurrent"]
MAX_LAYERS, MAX_LAYER_WIDTH = 8, 1024  # Of the hidden layers that a user may ask for.
UNROLLED_STEPS = 4


@dataclass(frozen=True, kw_only=True)
class WarmStart:
    """The settings of the rounds that fit the network to per-function rewards."""

    rounds: int = 14
    patience: int = 5  # It ends early after this many rounds with no new best.
    modules_per_round: int = 200  # At most, over all corpora.
    probes_per_round: int = 2  # Compiles of each module with decisions flipped.
    memory: float = 0.9  # The share of its weight that an example keeps for the next round.
    inertia: float = 0.3  # The bytes that a change must save to overturn a call's decision.
    caution: float = 2.0  # How many times a loss counts, where the compiler would not inline.

    def __post_init__(self) -> None:
        checks.count("rounds", self.rounds, minimum=0)
        for name in ("patience", "modules_per_round", "probes_per_round"):
            checks.count(name, getattr(self, name), minimum=1)
        checks.number("memory", self.memory, lambda x: 0 <= x <= 1, "from 0 to 1")
        checks.not_negative("inertia", self.inertia)
        checks.positive("caution", self.caution)


@dataclass(frozen=True, kw_only=True)
class Recurrence:
    """What a recurrent network has in front of its hidden layers."""

    input_layers: tuple[int, ...] = ()  # Dense layers, which come before the memory.
    units: int = 8

    @property
    def memory(self) -> RecurrentCell:
        return RecurrentCell(self.units, len(self.input_layers))


@dataclass(frozen=True, kw_only=True)
class Distillation:
    """The settings of random network distillation, which rewards PPO for unfamiliar questions."""

    layers: tuple[int, ...] = (32,)  # Of the random network, and of the one that predicts it.
    learning_rate: float = 0.001
    update_frequency: int = 4  # The predictor's batch is this many times smaller than PPO's.
    first_scale: float = 1.0  # A usual error's bonus, as a multiple of the mean advantage's size.
    half_life: int = 1000  # The updates after which the bonus has halved.

    def __post_init__(self) -> None:
        if not self.layers:
            raise checks.ParameterError("layers", self.layers, "at least one width")
        for name in ("update_frequency", "half_life"):
            checks.count(name, getattr(self, name), minimum=1)
        checks.positive("learning_rate", self.learning_rate)


@dataclass(frozen=True, kw_only=True)
class Ppo:
    """The settings of proximal policy optimization."""

    modules_per_step: int = 200  # At most, over all corpora.
    samples_per_module: int = 2
    updates: int = 300  # Of Adam, in each step.
    batch_size: int = 256
    sequence_length: int = 1  # With no memory, a batch holds this many times `batch_size` answers.
    learning_rate: float = 0.0003
    epsilon: float = 1e-7
    clip: float = 0.2  # How far an answer's chance may change in a step, as a share of itself.
    upper_clip: float | None = None  # How far it may rise, if that is to be more.
    entropy: float = 0.003
    l2: float = 1e-6
    longest_gradient: float | None = None
    average_decay: float = 0.8  # The share of a moving average that outlasts a step.
    discount: float = 0.0  # How much the next answer's reward counts for this one.
    uses_gae: bool = False  # If so, `gae_lambda` multiplies the discount.
    gae_lambda: float = 0.95
    distils: bool = False
    distillation: Distillation = field(default_factory=Distillation)

    def __post_init__(self) -> None:
        for name in ("discount", "gae_lambda"):
            checks.number(name, getattr(self, name), lambda x: 0 <= x <= 1, "from 0 to 1")
        counts = ("modules_per_step", "samples_per_module", "updates", "batch_size")
        for name in (*counts, "sequence_length"):
            checks.count(name, getattr(self, name), minimum=1)
        for name in ("learning_rate", "epsilon", "clip"):
            checks.positive(name, getattr(self, name))
        checks.decay("average_decay", self.average_decay)


@dataclass(frozen=True, kw_only=True)
class Cloning:
    """The settings of behavioural cloning. A None takes the default of the traces' problem."""

    network: NetworkKind = "dense"
    recurrence: Recurrence = field(default_factory=Recurrence)
    hidden_layers: tuple[int, ...] | None = None
    unrolled_steps: int = UNROLLED_STEPS
    sequence_length: int = 1  # With no memory, a batch holds this many times `batch_size` answers.
    updates: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    epsilon: float = 1e-7
    longest_gradient: float | None = None
    evaluation_interval: int | None = None  # The updates between two points of the curve.

    def __post_init__(self) -> None:
        for name in ("updates", "evaluation_interval"):
            if getattr(self, name) is not None:
                checks.count(name, getattr(self, name), minimum=1)
        for name in ("learning_rate", "epsilon"):
            if getattr(self, name) is not None:
                checks.positive(name, getattr(self, name))


def require_state_can_be_carried(network: NetworkKind, problem: str) -> None:
    if network == "recurrent" and problem != "inlining":
        raise InputError(
            f"A policy for --problem {problem} cannot carry a state: only the inliner's questions "
            "pass through a memory.",
            "Leave out the recurrent network.",
        )


def _default_optimizer() -> MonteCarlo:
    # Rewards have heavy tails, since modules differ so much in size.
    sampling = Sampling(sigma=0.1, directions=12)
    return MonteCarlo(sampling=sampling, normalisation="rank", ascent=Adam(0.03, beta1=0.7))


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """The settings of a run. Its field names are part of gin names and of stored runs."""

    optimizer: Optimizer[Any] = field(default_factory=_default_optimizer)
    warm_start: WarmStart = field(default_factory=WarmStart)
    hidden_layers: tuple[int, ...] = (64, 64)
    network: NetworkKind = "dense"
    recurrence: Recurrence = field(default_factory=Recurrence)
    link_facts: bool = False  # Whether the network also reads what the link shows of a callee.
    unrolled_steps: int = UNROLLED_STEPS  # The questions that a memory's gradient goes through.
    hidden_scale: float = 0.1  # How far the optimizer moves hidden layers, against the last.
    # If set, a starting policy's weight w is perturbed in proportion to |w| plus this.
    perturbation_scale_epsilon: float | None = None
    modules_per_perturbation: int = 1
    reward: SizeMeasure | Cost = "linked"
    normalise_inputs: bool = False  # State normalisation, on top of the fitted preprocessing.
    validate_every: int = 12  # In the optimizer's steps.
    validation_modules: int = 200  # At most, over all corpora.
    total_steps: int | None = None  # The optimizer's; like a budget, it may grow on a resume.
    flag_edits: FlagEdits = field(default_factory=FlagEdits)
    problem: Problem = "inlining"
    method: Literal["es", "ppo"] = "es"
    ppo: Ppo = field(default_factory=Ppo)
    parts: bool = False  # Whether parts of a module earn their own rewards. `configure` sets it.
    steps_per_round: int = 600  # The optimizer's, where parts of modules are rewarded for inlining.
    first_stride: float = 3.0  # How much longer its noise and steps are in the first such round.
    choices_by_name: bool = True  # For register allocation, after the network has stopped gaining.

    @property
    def modules_per_round(self) -> int:
        is_ppo = self.method == "ppo"
        return self.ppo.modules_per_step if is_ppo else self.warm_start.modules_per_round

    @property
    def own_cost(self) -> Cost | None:
        """The user's own measure of an object, if the reward is one."""
        return self.reward if callable(self.reward) else None

    def __post_init__(self) -> None:
        counts = ("modules_per_perturbation", "validate_every", "validation_modules")
        for name in (*counts, "steps_per_round"):
            checks.count(name, getattr(self, name), minimum=1)
        for width in self.hidden_layers:
            checks.count("A layer's width", width, minimum=1)
        for name in ("hidden_scale", "first_stride"):
            checks.positive(name, getattr(self, name))


def require_callees_for_link_facts(settings: TrainingSettings) -> None:
    if settings.link_facts and settings.problem != "inlining":
        raise InputError(
            f"Training.link_facts is for inlining, and not for --problem {settings.problem}.",
            "Leave it out.",
        )
