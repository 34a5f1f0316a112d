"""Keywords read as a command's flags, so that both have one meaning and the same checks."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from absl import flags

from es.errors import InputError
from es.policy.policy import Policy
from es.requests.flags import Flag, Values

StrPath = str | os.PathLike[str]


def notice(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def as_flags(defined: Iterable[Flag], function: str, keywords: Mapping[str, Any]) -> Values:
    """A keyword that is None is left out. A list stands for a list, or for a repeated flag.

    A flag that names a policy also takes the policy itself.
    """
    values = Values(defined)
    values.mark_as_parsed()
    for name, given in keywords.items():
        if name not in values or name == "json":
            from es.config.values import nearest  # It loads gin and NumPy.

            guess = nearest(name, set(values) - {"json"})
            raise InputError(f"{function} takes no argument {name}.", f"Did you mean {guess}?")
        if isinstance(given, Policy) and "policy" in name:
            values[name].value, values[name].present = given, 1
        elif given is not None:
            try:
                values[name].parse(_spelt(given))
                values.validate_all_flags()
            except (flags.Error, TypeError) as error:
                raise InputError(f"{function} cannot take {name}={given!r:.80}: {error}.") from None
    values.refuse_empty("size_command")
    return values


def flag_words(keywords: Mapping[str, Any], values: Values) -> list[str]:
    """The same keywords as the words of a command line."""
    given = (values[n] for n, value in keywords.items() if not isinstance(value, Policy | None))
    return [word for flag in given for word in flag.serialize().split("\n") if word]


def _spelt(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return [os.fspath(each) if isinstance(each, os.PathLike) else str(each) for each in given]
    return os.fspath(given) if isinstance(given, os.PathLike) else given
