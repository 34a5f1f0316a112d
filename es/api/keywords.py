"""Reading keyword arguments as a command's flags, so that both have one meaning and one check."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from absl import flags

from es.config.values import nearest
from es.errors import InputError

StrPath = str | os.PathLike[str]


def as_flags(
    define: Callable[[flags.FlagValues], None], function: str, keywords: Mapping[str, Any]
) -> flags.FlagValues:
    """A keyword that is None is left out. A list stands for a list, or for a repeated flag."""
    values = flags.FlagValues()
    define(values)
    values.mark_as_parsed()
    for name, given in keywords.items():
        if name not in values or name == "json":
            guess = nearest(name, set(values) - {"json"})
            raise InputError(f"{function} takes no argument {name}.", f"Did you mean {guess}?")
        if given is not None:
            try:
                values[name].parse(_spelt(given))
                values.validate_all_flags()
            except (flags.Error, TypeError) as error:
                raise InputError(f"{function} cannot take {name}={given!r:.80}: {error}.") from None
    return values


def flag_words(keywords: Mapping[str, Any], values: flags.FlagValues) -> list[str]:
    """The same keywords as the words of a command line."""
    given = (values[name] for name, value in keywords.items() if value is not None)
    return [word for flag in given for word in flag.serialize().split("\n") if word]


def _spelt(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return [os.fspath(each) if isinstance(each, os.PathLike) else str(each) for each in given]
    return os.fspath(given) if isinstance(given, os.PathLike) else given
