"""Flags as data. A command lists its flags, and absl parses and checks them."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from absl import flags

from es.errors import InputError

Flag = Callable[..., object]  # It defines itself in the `flag_values` that it is given.


class Values(flags.FlagValues):
    """The values of one command's flags, as attributes."""

    def __init__(self, defined: Iterable[Flag]) -> None:
        super().__init__()
        for define in defined:
            define(flag_values=self)

    def require(self, *names: str) -> None:
        if missing := [f"--{name}" for name in names if not self[name].value]:
            raise InputError(f"{' and '.join(missing)} must be given. --help shows an example.")

    def refuse_empty(self, *names: str) -> None:
        """An unset shell variable must not quietly turn off a check, or change what is counted."""
        for name in names:
            if name in self and self[name].value == "":
                raise InputError(f"--{name} is empty.", "Give it a value, or leave it out.")


def text(name: str, meaning: str, default: str | None = None) -> Flag:
    return partial(flags.DEFINE_string, name, default, meaning)


def switch(name: str, meaning: str, default: bool | None = False) -> Flag:
    return partial(flags.DEFINE_bool, name, default, meaning)


def choice(name: str, meaning: str, among: Sequence[str], default: str | None = None) -> Flag:
    return partial(flags.DEFINE_enum, name, default, among, meaning, case_sensitive=False)


def listed(name: str, meaning: str, default: Sequence[str] | None = None) -> Flag:
    """A flag whose values are joined by commas."""
    return partial(flags.DEFINE_list, name, default, meaning)


def repeated(name: str, meaning: str) -> Flag:
    return partial(flags.DEFINE_multi_string, name, [], meaning)


def whole(name: str, meaning: str, default: Any = None, least: Any = 0, most: Any = None) -> Flag:
    return partial(flags.DEFINE_integer, name, default, meaning, least, most)


def number(name: str, meaning: str, default: Any = None, least: Any = 0, most: Any = None) -> Flag:
    return partial(flags.DEFINE_float, name, default, meaning, least, most)
