"""Checks of optimizer parameters, each failing with one message that names the parameter."""

import math
from collections.abc import Callable, Sequence
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from es.errors import InputError


class ParameterError(InputError):
    """A parameter's value is wrong. A caller that knows it by another name can rename it."""

    def __init__(self, parameter: str, value: object, expected: str) -> None:
        super().__init__(f"{parameter} is {value!r}.", f"It must be {expected}.")
        self.parameter, self.value, self.expected = self.args = parameter, value, expected


def require(holds: bool, name: str, value: object, expected: str) -> None:
    if not holds:
        raise ParameterError(name, value, expected)


def number(name: str, value: float, accepts: Callable[[float], bool], expected: str) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    require(is_number and accepts(value), name, value, f"a number {expected}")


def positive(name: str, value: float) -> None:
    number(name, value, lambda x: x > 0, "above 0")


def not_negative(name: str, value: float) -> None:
    number(name, value, lambda x: x >= 0, "of at least 0")


def decay(name: str, value: float) -> None:
    number(name, value, lambda x: 0 <= x < 1, "of at least 0 and below 1")


def count(name: str, value: int, minimum: int) -> None:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    require(is_whole and value >= minimum, name, value, f"a whole number of at least {minimum}")


def switch(name: str, value: bool) -> None:
    require(isinstance(value, bool), name, value, "True or False")


def choice(name: str, value: str, options: Sequence[str]) -> None:
    require(value in options, name, value, "one of " + ", ".join(map(repr, options)))


def instance(name: str, value: object, *kinds: type) -> None:
    expected = " or ".join(f"{kind.__name__}(...)" for kind in kinds)
    require(isinstance(value, kinds), name, value, expected)


def weight_vector(weights: ArrayLike) -> NDArray[np.float64]:
    """Returns a private float64 copy, so that the caller's array cannot change a state."""
    try:
        vector = np.array(weights, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The weights must be a flat list of numbers: {error}") from None
    if vector.ndim != 1 or vector.size == 0:
        raise InputError(f"The weights have shape {vector.shape}. Pass a flat, non-empty vector.")
    if not np.isfinite(vector).all():
        raise InputError("The weights hold NaN or infinity. Start from finite numbers.")
    return vector
