"""What a training run is asked to do, and what of that a resume may not change."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from es.compiler.corpus import Corpus
from es.compiler.toolchain import Toolchain
from es.optimizers.base import is_optimizer
from es.policy.file import short_digest
from es.policy.policy import Policy
from es.training.settings import TrainingSettings


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """The inputs of a training run."""

    corpora: Sequence[Corpus]
    eval_corpora: Sequence[Corpus] = ()
    settings: TrainingSettings
    seed: int
    output_path: Path
    start: Policy | None = None
    link_command: str | None = None
    size_command: str | None = None
    config_text: str = ""

    def identity(self, toolchain: Toolchain) -> dict[str, Any]:
        """What a resume may not change, under the names that a refusal shows."""
        settings = _flattened("setting ", self.settings)
        del settings["setting total_steps"]
        link = self.link_command
        if self.size_command:  # Under a key of its own, a run stored without one would match any.
            link = f"--size_command {self.size_command}, after {link or 'the default link'}"
        return {
            "kind of run": "training",
            "network": settings.pop("setting hidden_layers"),
            **settings,
            "training corpus": [corpus.fingerprint[:12] for corpus in self.corpora],
            "validation corpus": [corpus.fingerprint[:12] for corpus in self.eval_corpora],
            "seed": self.seed,
            "starting policy": self.start and short_digest(self.start),
            "link command": link,
            "clang": toolchain.version,
        }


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
        return tuple(map(_plain, value))  # A stored sweep's digest holds the text of a tuple.
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, str | int | float | None):
        return value
    return getattr(value, "__qualname__", type(value).__qualname__)
