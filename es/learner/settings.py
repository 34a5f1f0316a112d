"""Everything about a training run that gin or a flag can set."""

from dataclasses import dataclass, field
from typing import Any, Literal

from es.compiler.flags import FlagEdits
from es.optimizers import Momentum, MonteCarlo, Optimizer, Sampling


@dataclass(frozen=True, kw_only=True)
class WarmStart:
    """Rounds that fit the network to per-function rewards, before the optimizer's first step."""

    rounds: int = 12
    compiles_per_round: int = 256
    temperature: float = 0.6


def _default_optimizer() -> MonteCarlo:
    return MonteCarlo(sampling=Sampling(sigma=0.02, directions=24), ascent=Momentum(0.002))


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    optimizer: Optimizer[Any] = field(default_factory=_default_optimizer)
    warm_start: WarmStart = field(default_factory=WarmStart)
    hidden_layers: tuple[int, ...] = (32, 32)
    modules_per_perturbation: int = 1
    reward: Literal["linked", "object"] = "linked"
    normalise_inputs: bool = False  # State normalisation, on top of the fitted preprocessing.
    validate_every: int = 8  # In the optimizer's steps.
    validation_modules: int = 200  # At most, over all corpora.
    total_steps: int | None = None  # The optimizer's; like a budget, it may grow on a resume.
    flag_edits: FlagEdits = field(default_factory=FlagEdits)
