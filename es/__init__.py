"""Smaller C and C++ binaries than `clang -Oz`, by learning which calls to inline."""

__version__ = "0.2.0"

# `es_cc` starts once per source file, so this module imports nothing, not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from es.api.calls import DecidedCall, decisions, log_transitions
    from es.api.inputs import (
        CompilePool,
        dataset,
        dataset_names,
        open_corpus,
        open_pool,
        save_policy,
    )
    from es.api.runs import evaluate, shrink, train, tune
    from es.compilers.clang.corpus import Corpus, Module
    from es.compilers.costs import ObjectFile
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
    from es.optimizers import (
        Adam,
        Moments,
        Momentum,
        MonteCarlo,
        Optimizer,
        Regression,
        Sampling,
        TrustRegion,
    )
    from es.policy.policy import Policy
    from es.report.verdict import Verdict
    from es.safety.execution import compare_programs
    from es.ship.policies import load_policy

__all__ = [
    "Adam",
    "BlackboxLearner",
    "CompilePool",
    "Context",
    "Corpus",
    "DecidedCall",
    "EsError",
    "Evaluation",
    "InputError",
    "LearnerState",
    "Module",
    "Moments",
    "Momentum",
    "MonteCarlo",
    "ObjectFile",
    "Objective",
    "Optimizer",
    "Policy",
    "Regression",
    "Sampling",
    "Step",
    "TrustRegion",
    "Verdict",
    "compare_programs",
    "dataset",
    "dataset_names",
    "decisions",
    "evaluate",
    "load_policy",
    "log_transitions",
    "open_corpus",
    "open_pool",
    "save_policy",
    "shrink",
    "state_from_arrays",
    "state_to_arrays",
    "train",
    "tune",
]

# The first of these that has a name provides it. Lightest first.
_MODULES = (
    *("es.errors", "es.optimizers", "es.learner.blackbox", "es.compilers.costs"),
    *(
        "es.compilers.clang.corpus",
        "es.ship.policies",
        "es.api.inputs",
        "es.api.calls",
        "es.api.runs",
        "es.safety.execution",
    ),
)


def __getattr__(name: str) -> object:
    if name in __all__:
        from importlib import import_module

        for module in map(import_module, _MODULES):
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
