"""Everything about a training run that gin or a flag can set."""

from dataclasses import dataclass, field
from typing import Any, Literal

from es.compiler.costs import Cost
from es.compiler.flags import FlagEdits
from es.optimizers import Adam, MonteCarlo, Optimizer, Sampling, checks

SizeMeasure = Literal["linked", "object", "relative"]
MAX_LAYERS, MAX_LAYER_WIDTH = 8, 1024  # Of the hidden layers that a user may ask for.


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

    @property
    def own_cost(self) -> Cost | None:
        """The user's own measure of an object, if the reward is one."""
        return self.reward if callable(self.reward) else None

    def __post_init__(self) -> None:
        for name in ("modules_per_perturbation", "validate_every", "validation_modules"):
            checks.count(name, getattr(self, name), minimum=1)
        for width in self.hidden_layers:
            checks.count("A layer's width", width, minimum=1)
        checks.positive("hidden_scale", self.hidden_scale)
