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

# The names that each module provides. Only the one that is asked for is loaded.
_MODULES = {
    "es.api.calls": "DecidedCall decisions log_transitions",
    "es.api.inputs": "CompilePool dataset dataset_names open_corpus open_pool save_policy",
    "es.api.runs": "evaluate shrink train tune",
    "es.compilers.clang.corpus": "Corpus Module",
    "es.compilers.costs": "ObjectFile",
    "es.errors": "EsError InputError",
    "es.learner.blackbox": "BlackboxLearner Context Evaluation LearnerState Objective Step "
    "state_from_arrays state_to_arrays",
    "es.optimizers": "Adam Moments Momentum MonteCarlo Optimizer Regression Sampling TrustRegion",
    "es.policy.policy": "Policy",
    "es.report.verdict": "Verdict",
    "es.safety.execution": "compare_programs",
    "es.ship.policies": "load_policy",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
