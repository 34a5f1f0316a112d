"""The kinds of value that a gin name takes: how each is checked, and how it is written back."""

import difflib
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from es.config.imports import Imported, is_import
from es.config.syntax import Macro, Reference
from es.training.settings import MAX_LAYER_WIDTH, MAX_LAYERS


class Expected(Exception):
    """A wrong value. The message ends the sentence "It must be ..."."""


@dataclass(frozen=True)
class ValueKind:
    """A type of gin value: `read` checks and converts one, and `write` spells it again."""

    read: Callable[[Any], Any]
    write: Callable[[Any], str] = repr


def nearest(name: str, known: Iterable[str], cutoff: float = 0.0) -> str | None:
    spellings = {each.lower(): each for each in known}
    matches = difflib.get_close_matches(name[:200].lower(), spellings, 1, cutoff)
    return spellings[matches[0]] if matches else None


def brief(value: Any) -> str:
    shortener = reprlib.Repr()
    shortener.maxother, shortener.maxstring, shortener.maxlevel = 100, 100, 2
    try:
        return shortener.repr(value)
    except ValueError:
        return "a huge number"


def checked(
    expected: str, accepts: Callable[[Any], bool], convert: Callable[[Any], Any]
) -> ValueKind:
    """The values that pass a test. `expected` describes them."""

    def read(value: Any) -> Any:
        if not accepts(value):
            raise Expected(expected)
        return convert(value)

    return ValueKind(read)


def whole(least: int = 0, most: int = 10**9) -> ValueKind:
    expected = f"a whole number from {least} to {most:,}"
    return checked(expected, lambda x: _is_number(x, least, most) and not x % 1, int)


def optional(kind: ValueKind) -> ValueKind:
    return ValueKind(lambda value: None if value is None else kind.read(value), kind.write)


def or_own(kind: ValueKind) -> ValueKind:
    """A value of this kind, or the name of something in the user's own code."""

    def read(value: Any) -> Any:
        if is_import(value) or isinstance(value, Imported):
            return value if isinstance(value, Imported) else Imported.named(value)
        try:
            return kind.read(value)
        except Expected as expected:
            raise Expected(f"{expected}, or your own, as in 'mine.py:name'") from None

    def write(value: Any) -> str:
        return repr(value.name) if isinstance(value, Imported) else kind.write(value)

    return ValueKind(read, write)


def constants(module: str, enum: str, meanings: Mapping[str, Any]) -> ValueKind:
    """`%module.Enum.NAME`, which may be shortened from the left, or the name in quotes."""
    spelt = {name: f"%{module}.{enum}.{name}" for name in meanings}

    def read(value: Any) -> Any:
        text = value.name if isinstance(value, Macro) else value if isinstance(value, str) else ""
        *path, name = text.strip().split(".")
        if path[-1:] not in ([], [enum]) or name.upper() not in meanings:
            guess = nearest(name, meanings, cutoff=0.6)
            hint = f"; the nearest is {spelt[guess]}" if guess else ""
            raise Expected(f"one of {', '.join(meanings)}, as %{module}.{enum}.NAME{hint}")
        return meanings[name.upper()]

    names = {meaning: spelt[name] for name, meaning in meanings.items()}
    return ValueKind(read, names.__getitem__)


def references(meanings: Mapping[str, str]) -> ValueKind:
    """`@Name` as ml-compiler-opt has it, or its meaning here in quotes."""

    def read(value: Any) -> str:
        given = value.name if isinstance(value, Reference) else value
        if isinstance(given, str) and (given in meanings or given in meanings.values()):
            return meanings.get(given, given)
        raise Expected("one of " + ", ".join(f"{m!r} (@{name})" for name, m in meanings.items()))

    return ValueKind(read)


def reference_to(name: str) -> ValueKind:
    expected = f"@{name}, the only one that there is here"
    return checked(expected, lambda x: x in (Reference(name), name, None), lambda _: None)


def of_type(annotation: Any) -> ValueKind:
    """The kind for a field of a settings dataclass."""
    options = get_args(annotation)
    if get_origin(annotation) is Literal:
        expected = "one of " + ", ".join(map(repr, options))
        return checked(expected, lambda x: isinstance(x, str) and x.lower() in options, str.lower)
    if get_origin(annotation) is tuple:
        return ValueKind(lambda value: tuple(map(of_type(options[0]).read, _sequence(value))))
    if type(None) in options:
        return optional(of_type(options[0]))
    return {int: whole(), float: _NUMBER, bool: SWITCH, str: TEXT}[annotation]


def _is_number(value: Any, least: float, most: float) -> bool:
    return type(value) in (int, float) and least <= value <= most


def _sequence(value: Any) -> tuple[Any, ...]:
    """Takes a single value for a list of one, since gin reads `(64)` as 64."""
    if value is None:
        return ()
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _layers(value: Any) -> tuple[int, ...]:
    widths = _sequence(value)
    fit = all(type(width) is int and 1 <= width <= MAX_LAYER_WIDTH for width in widths)
    if not fit or len(widths) > MAX_LAYERS:
        raise Expected(f"up to {MAX_LAYERS} widths from 1 to {MAX_LAYER_WIDTH}, such as (32, 32)")
    return widths


def _one_layer(value: Any) -> int:
    widths = _sequence(value)
    if len(widths) != 1 or type(widths[0]) is not int or not 1 <= widths[0] <= MAX_LAYER_WIDTH:
        raise Expected(f"one width from 1 to {MAX_LAYER_WIDTH}, such as (8,)")
    return widths[0]


def _flags(value: Any) -> tuple[str, ...]:
    if not all(isinstance(flag, str) and flag for flag in _sequence(value)):
        raise Expected("a list of flags in quotes, such as ('-mllvm', '-enable-machine-outliner')")
    return tuple(map(TEXT.read, _sequence(value)))


def _replacements(value: Any) -> dict[str, str]:
    pairs = tuple(value.items()) if isinstance(value, dict) else _sequence(value)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise Expected("flags with their new values, such as {'-target-cpu': 'x86-64-v2'}")
    return {TEXT.read(flag): TEXT.read(new) for flag, new in pairs}


def _normalisation(value: Any) -> str:
    if value == "rank":
        return "rank"
    if value not in (True, False):
        raise Expected("True, False or 'rank'")
    return "standardise" if value else "none"


ANYTHING = ValueKind(lambda value: value)
_NUMBER = checked("a number from 0 to 1e12", lambda x: _is_number(x, 0, 1e12), float)
SWITCH = checked("True or False", lambda x: type(x) in (bool, int) and x in (0, 1), bool)
TEXT = checked(
    "one line of text in quotes, with each backslash doubled",
    lambda x: isinstance(x, str) and x.isprintable(),
    str,
)
LAYERS = ValueKind(_layers)
ONE_LAYER = ValueKind(_one_layer, lambda width: repr((width,)))
FLAGS = ValueKind(_flags)
REPLACEMENTS = ValueKind(_replacements)
NORMALISATION = ValueKind(
    _normalisation, {"standardise": "True", "none": "False", "rank": "'rank'"}.__getitem__
)
