"""A model of bytes that is fitted to measured effects, and its errors on other projects."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from es.env.prediction.features import Counts, data_features, function_features
from es.errors import InputError, abbreviated_list
from es.policy.options import target_family
from es.trajectories.effects import LoggedEffect, read_effects

DEFAULT_FEATURE = "inlining_default"
Logs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
_CLOSE = 0.03
_SMALLEST_FUNCTION = 16  # Bytes. Below that, an error does not count for more.
_TYPICAL_EFFECT = 8  # Bytes. Far larger effects count by their logarithm.
_HELD_OUT_EVERY = 4


@dataclass(frozen=True)
class ModelErrors:
    """How well a model does on some projects. A figure is None if the log has no rows for it."""

    projects: tuple[str, ...]
    states: int  # Modules before or after a pass, whose bytes were predicted.
    mean_error: float | None  # These two are shares of a module's bytes.
    median_error: float | None
    within_3_percent: float | None
    passes: int  # Those that changed the size.
    pass_signs: float | None  # The share of them whose sign was predicted.
    decisions: int  # Those that changed the size.
    decision_signs: float | None
    compiler_signs: float | None  # The same share for LLVM's cost estimate against its threshold.

    def __str__(self) -> str:
        lines = [f"On {abbreviated_list(list(self.projects))}:"]
        if self.states:
            lines.append(
                f"The bytes of {self.states:,} states are off by {self.mean_error:.1%} on average "
                f"and {self.median_error:.1%} at the median; {self.within_3_percent:.0%} are "
                "within 3%."
            )
        if self.passes:
            lines.append(f"The sign of {self.passes:,} passes is right in {self.pass_signs:.1%}.")
        if self.decisions:
            lines.append(
                f"The sign of {self.decisions:,} decisions is right in {self.decision_signs:.1%}, "
                f"and by LLVM's cost estimate in {self.compiler_signs:.1%}."
            )
        return "\n".join(lines)


class CostModel:
    """Predicts a module's bytes from its IR, and what inlining a call saves from its features.

    It can do the first if its log has rows from Passes, and the second if it has some of Inlining.
    """

    def __init__(self, effects: Sequence[LoggedEffect]) -> None:
        self.errors: ModelErrors | None = None  # On the projects that were held out.
        self.projects = sorted({effect.project for effect in effects})
        self.digest = hashlib.sha256(repr([e[:9] for e in effects]).encode()).hexdigest()[:12]
        self._family, *others = sorted({target_family(effect.target) for effect in effects})
        if others:
            cause = f"The log has effects on both {self._family} and {others[0]}."
            raise InputError(cause, "Fit a model to each kind of processor.")
        states, calls = [e for e in effects if e.ir], [e for e in effects if e.features]
        if not (states or calls):
            cause = "The log has no rows from Passes or Inlining for the projects to fit."
            raise InputError(cause, "Give log_effects one of those two environments.")
        self._prices = _fitted_prices(states) if states else None
        self._feature_names = _shared_features(calls)
        self._forest = self._fitted_forest(calls) if calls else None

    def module_bytes(self, ir: str | bytes) -> float:
        """The predicted bytes of code and read-only data, for IR that is not optimized further."""
        self.require_bytes()
        assert self._prices
        text, (of_code, of_data) = ir.encode() if isinstance(ir, str) else ir, self._prices
        code = sum(_priced(counts, of_code) for counts in function_features(text).values())
        return round(code + _priced(data_features(text), of_data), 1)

    def saved_by_inlining(self, call_sites: Sequence[Mapping[str, int]]) -> list[float]:
        """The predicted bytes that inlining saves, for the features of each call site."""
        self.require_decisions(set.intersection(*map(set, call_sites)) if call_sites else None)
        if not (call_sites and self._forest):
            return []
        scaled = self._forest.predict(self._rows(call_sites))
        return list(map(float, _TYPICAL_EFFECT * np.sinh(scaled)))

    def errors_on(self, logs: Logs) -> ModelErrors:
        """Compares the model with the effects in other logs."""
        return self._errors(_read(logs))

    def require_target(self, triple: str) -> None:
        if (family := target_family(triple)) != self._family:
            cause = f"The cost model was fitted to code for {self._family}, not for {family}."
            raise InputError(cause, "Log effects on a corpus for this target.")

    def require_bytes(self) -> None:
        if not self._prices:
            cause = "The cost model cannot predict a module's bytes."
            raise InputError(cause, "Fit it to a log that has effects from Passes.")

    def require_decisions(self, features: Iterable[str] | None) -> None:
        if not self._forest:
            cause = "The cost model cannot predict what a decision saves."
            raise InputError(cause, "Fit it to a log that has effects from Inlining.")
        if features is not None and (missing := set(self._feature_names).difference(features)):
            cause = f"The cost model needs the feature {min(missing)}, which these calls lack."
            raise InputError(cause, "Log effects with the same release of clang.")

    def _rows(self, call_sites: Iterable[Mapping[str, int]]) -> np.ndarray:
        return np.arcsinh([[site[name] for name in self._feature_names] for site in call_sites])

    def _fitted_forest(self, calls: Sequence[LoggedEffect]) -> Any:
        from sklearn.ensemble import ExtraTreesRegressor  # Slow to import.

        forest = ExtraTreesRegressor(100, min_samples_leaf=2, max_features=0.5, random_state=0)
        saved = np.array([_saved_by_inlining(effect) for effect in calls])
        rows = self._rows(effect.features or {} for effect in calls)
        return forest.fit(rows, np.arcsinh(saved / _TYPICAL_EFFECT))

    def _errors(self, effects: Sequence[LoggedEffect]) -> ModelErrors:
        for target in {effect.target for effect in effects}:
            self.require_target(target)
        shares, pass_signs, before = [], [], 0.0
        # A pass's row follows that of the state which it changed.
        for effect in (effect for effect in effects if effect.ir and self._prices):
            predicted = self.module_bytes(effect.ir)
            if effect.bytes and (effect.action is None or effect.saved):
                shares.append(abs(predicted / effect.bytes - 1))
            if effect.saved:
                pass_signs.append(np.sign(before - predicted) == np.sign(effect.saved))
            before = predicted
        calls = [effect for effect in effects if effect.features and effect.saved and self._forest]
        sites = [effect.features or {} for effect in calls]
        pays = np.array([_saved_by_inlining(effect) > 0 for effect in calls])
        guesses = np.array(self.saved_by_inlining(sites) if sites else []) > 0
        return ModelErrors(
            projects=tuple(sorted({effect.project for effect in effects})),
            states=len(shares),
            mean_error=_mean(shares),
            median_error=float(np.median(shares)) if shares else None,
            within_3_percent=_mean([share <= _CLOSE for share in shares]),
            passes=len(pass_signs),
            pass_signs=_mean(pass_signs),
            decisions=len(calls),
            decision_signs=_mean(guesses == pays),
            compiler_signs=_mean(np.array([site[DEFAULT_FEATURE] for site in sites]) == pays),
        )


def fit_cost_model(logs: Logs, test: Iterable[str] | None = None) -> CostModel:
    """Fits a model to one log of effects or several, and sets its `errors` on the `test` projects.

    Those take no part in the fit. By default they are every fourth project, by name.
    """
    effects = _read(logs)
    projects = sorted({effect.project for effect in effects})
    if test is None:
        test = projects[::-_HELD_OUT_EVERY]
    held_out = {test} if isinstance(test, str) else set(test)
    if unknown := held_out.difference(projects):
        cause = f"The log has no project {min(unknown)!r}."
        raise InputError(cause, f"It has {abbreviated_list(projects)}.")
    if held_out.issuperset(projects):
        cause = f"With {abbreviated_list(projects)} held out, no project is left to fit."
        raise InputError(cause, "Log another project, or pass test=[] to measure no error.")
    model = CostModel([effect for effect in effects if effect.project not in held_out])
    if held_out:
        model.errors = model._errors([effect for effect in effects if effect.project in held_out])
    return model


def _read(logs: Logs) -> list[LoggedEffect]:
    paths = [logs] if isinstance(logs, str | os.PathLike) else list(logs)
    if not (effects := [effect for path in paths for effect in read_effects(path)]):
        where = abbreviated_list([os.fspath(path) for path in paths]) or "no log"
        raise InputError(f"There are no effects in {where}.", "Add some with log_effects.")
    return effects


def _fitted_prices(states: Sequence[LoggedEffect]) -> tuple[Counts, Counts]:
    """The bytes of each count in a function, and of each count in the rest of a module."""
    functions: dict[object, tuple[Counts, int]] = {}  # Each once, however many states it is in.
    for state in states:
        sizes = state.function_bytes or {}
        for name, counts in function_features(state.ir).items():
            if name in sizes:
                functions[frozenset(counts.items()), sizes[name]] = counts, sizes[name]
    if not functions:
        cause = "The log has the size of no function."
        raise InputError(
            cause, "Log effects on a corpus for an ELF target, whose objects tell them."
        )
    rows, sizes_found = zip(*functions.values(), strict=True)
    prices = _regression(rows, sizes_found, _by_size(sizes_found), penalty=5)
    # Weights from the true sizes favour low predictions, so the fit is repeated with its own.
    predicted = [_priced(counts, prices) for counts in rows]
    prices = _regression(rows, sizes_found, _by_size(predicted), penalty=5)
    rest = [state.bytes - sum((state.function_bytes or {}).values()) for state in states]
    data = [data_features(state.ir) for state in states]
    return prices, _regression(data, rest, _by_size([s.bytes for s in states]), penalty=0.01)


def _by_size(sizes: Sequence[float]) -> np.ndarray:
    """Weights for a squared error that grows a little faster than the size."""
    return (np.maximum(sizes, _SMALLEST_FUNCTION) / 100) ** -1.2


def _regression(
    rows: Sequence[Counts], sizes: Sequence[float], weights: np.ndarray, penalty: float
) -> Counts:
    """No price is negative, so no pass can earn a reward by adding code."""
    from sklearn.feature_extraction import DictVectorizer  # Slow to import.
    from sklearn.linear_model import Ridge

    columns = DictVectorizer(sparse=False)
    ridge = Ridge(penalty, fit_intercept=False, positive=True)
    ridge.fit(columns.fit_transform(rows), sizes, weights)
    return dict(zip(columns.feature_names_, ridge.coef_.tolist(), strict=True))


def _priced(counts: Counts, prices: Counts) -> float:
    return sum(count * prices.get(name, 0.0) for name, count in counts.items())


def _shared_features(calls: Sequence[LoggedEffect]) -> list[str]:
    return sorted(set.intersection(*(set(e.features or ()) for e in calls))) if calls else []


def _saved_by_inlining(effect: LoggedEffect) -> int:
    return effect.saved if effect.action == "inline" else -effect.saved


def _mean(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None
