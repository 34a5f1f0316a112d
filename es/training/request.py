"""What a training run is asked to do, and what of that a resume may not change."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from es.compilers.base import Compiler
from es.compilers.clang.corpus import Corpus
from es.optimizers.base import is_optimizer
from es.policy.file import short_digest
from es.policy.policy import INLINING, Network, Policy
from es.runs.directory import RunDirectory
from es.training.migration import migrated_identity
from es.training.settings import TrainingSettings

_WRITES = ("last_policy.json", "config.gin", "policies/step-*.json")


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """The inputs of a training run."""

    corpora: Sequence[Corpus]
    eval_corpora: Sequence[Corpus] = ()
    settings: TrainingSettings
    seed: int
    output_path: Path
    start: Policy | None = None
    base: Policy | None = None  # A policy that stays in force while the network is trained.
    link_command: str | None = None
    size_command: str | None = None
    allow: Sequence[str] = ()  # The rules that the user has lifted.
    config_text: str = ""
    keeps_step_policies: bool = False
    dumps_trajectories: bool = True
    saves_models: bool = True  # Whether a run of PPO ends by writing its two SavedModels.

    @property
    def first_network(self) -> Network | None:
        """The starting policy's network for this run's problem."""
        if not self.start or self.settings.problem == INLINING:
            network = self.start.network if self.start else None
            return network and replace(network, link_facts=None)  # Those are of another link.
        allocator = self.start.allocators.get(self.settings.problem)
        return allocator.network if allocator else None

    @property
    def reads_link(self) -> bool:
        """Whether the run's network reads facts of the link. A given one keeps its inputs."""
        return self.first_network.reads_link if self.first_network else self.settings.link_facts

    def identity(self, toolchain: Compiler) -> dict[str, Any]:
        """What a resume may not change, under the names that a refusal shows."""
        settings = _flattened("setting ", self.settings)
        del settings["setting total_steps"]
        return {
            "kind of run": "training",
            "network": settings.pop("setting hidden_layers"),
            **settings,
            "training corpus": [corpus.fingerprint[:12] for corpus in self.corpora],
            "validation corpus": [corpus.fingerprint[:12] for corpus in self.eval_corpora],
            "seed": self.seed,
            "starting policy": self.start and short_digest(self.start),
            "base policy": self.base and short_digest(self.base),
            "link command": self.link_command,
            "size command": self.size_command,
            "--allow": list(self.allow),
            "clang": toolchain.version,
        }

    def directory(self, toolchain: Compiler) -> RunDirectory:
        return RunDirectory(self.output_path, self.identity(toolchain), migrated_identity, _WRITES)


def _flattened(prefix: str, record: Any) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for each in fields(record):
        name, value = prefix + each.name, getattr(record, each.name)
        flat[name] = _plain(value)
        if is_dataclass(value) and not isinstance(value, type):
            flat |= {name: type(value).__name__, **_flattened(f"{name}.", value)}
        elif is_optimizer(value):
            held = getattr(value, "__dict__", {}).items()
            flat |= {f"{name}.{key}": _plain(item) for key, item in held if key[0] != "_"}
    return flat


def _plain(value: Any) -> Any:
    """The value as JSON can hold it. A user's own function or object goes by its name."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, str | int | float | None):
        return value
    return getattr(value, "__qualname__", type(value).__qualname__)
