"""Smaller C and C++ binaries than `clang -Oz`, by learning which calls to inline."""

# `es_cc` starts once per source file, so this module imports nothing, not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from es.errors import EsError, InputError
    from es.learner.blackbox import (
        BlackboxLearner,
        Context,
        Evaluation,
        LearnerState,
        Objective,
        Step,
        state_from_arrays,
        state_to_arrays,
    )
    from es.optimizers import Adam, Moments, Momentum, MonteCarlo, Regression, Sampling, TrustRegion

__all__ = [
    "Adam",
    "BlackboxLearner",
    "Context",
    "EsError",
    "Evaluation",
    "InputError",
    "LearnerState",
    "Moments",
    "Momentum",
    "MonteCarlo",
    "Objective",
    "Regression",
    "Sampling",
    "Step",
    "TrustRegion",
    "state_from_arrays",
    "state_to_arrays",
]

_MODULES = ("es.errors", "es.optimizers", "es.learner.blackbox")  # Lightest first.


def __getattr__(name: str) -> object:
    if name in __all__:
        from importlib import import_module

        for module in map(import_module, _MODULES):
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
