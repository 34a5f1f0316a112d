"""The limits that end a run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """The most that a run may spend. A limit that is None does not apply."""

    max_compiles: int | None = None  # Over the whole run, resumes included.
    max_seconds: float | None = None  # For this call.
    max_builds: int | None = None  # Trials of the whole artifact, resumes included.
