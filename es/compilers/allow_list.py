"""Which flags a client may send to a worker. Compilers have many that load code or name files."""

import re
from collections.abc import Iterable
from fnmatch import translate
from functools import lru_cache

from es.errors import InputError

_MAX_FLAGS_LENGTH = 128 << 10


class AllowList:
    """The compiler flags that a worker accepts in a job."""

    def __init__(
        self, alone: str, with_value: Iterable[tuple[str, str]], extra: Iterable[str] = ()
    ) -> None:
        """The first two are patterns, for flags without and with a value of their own.

        Each of the operator's `extra` is a shell pattern, or two for a flag and its value.
        """
        added, pairs = ["(?!)"], list(with_value)
        for entry in extra:
            match entry.split():
                case [flag] if flag.startswith("-") and flag != "-mllvm":
                    added.append(translate(flag))
                case [flag, value] if flag.startswith("-"):
                    pairs.append((translate(flag), translate(value)))
                case _:
                    raise InputError(
                        f"--allow_flag takes a flag, or a flag and its value, as in '-fnew=*' or "
                        f"'-mllvm -new-option=*'; not {entry!r}."
                    )
        self._alone = re.compile("|".join([alone, *added]), re.ASCII)
        self._operators = re.compile("|".join(added), re.ASCII)
        self._with_value = [[re.compile(part, re.ASCII) for part in pair] for pair in pairs]
        # Most modules of a project share their flags.
        self._check_once = lru_cache(maxsize=64)(self._check)

    def check(self, flags: tuple[str, ...]) -> None:
        """Raises InputError unless a job may have these flags."""
        self._check_once(flags)

    def operator_allows(self, flag: str) -> bool:
        return bool(self._operators.fullmatch(flag))

    def allows_value(self, flag: str, value: str) -> bool:
        return any(name.fullmatch(flag) and own.fullmatch(value) for name, own in self._with_value)

    def allows_lto_option(self, option: str) -> bool:
        """Whether a link may pass this option on to the compiler inside the linker."""
        return False

    def allows_lto_pipeline(self, passes: str) -> bool:
        return False

    def _check(self, flags: tuple[str, ...]) -> None:
        if sum(map(len, flags)) + len(flags) > _MAX_FLAGS_LENGTH:
            raise InputError(f"A job's flags may take at most {_MAX_FLAGS_LENGTH >> 10} KiB.")
        # A compiler expands these before it parses, so even a flag's value can be one.
        if response_file := next((word for word in flags if word.startswith("@")), None):
            raise InputError(f"The worker reads no response file, such as {response_file[:200]!r}.")
        words = iter(flags)
        for word in words:
            if any(flag.fullmatch(word) for flag, _ in self._with_value):
                value = next(words, None)
                if value is None:
                    raise InputError(f"The flag {word[:200]!r} lacks its value.")
                if not self.allows_value(word, value):
                    raise _refusal(f"{word} {value}")
            elif not self._alone.fullmatch(word):
                raise _refusal(word)


def _refusal(flag: str) -> InputError:
    return InputError(
        f"The flag {flag[:200]!r} is not on the worker's allow-list. If it is safe, the operator "
        "can add it with --allow_flag."
    )
