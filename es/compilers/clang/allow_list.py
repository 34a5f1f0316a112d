"""Which `-cc1` flags a client may send. Clang has many that load code or name files."""

import re
from collections.abc import Iterable
from fnmatch import translate
from functools import lru_cache

from es.compilers.clang import known_flags
from es.compilers.clang.options import is_table_pipeline, is_table_word
from es.errors import InputError

_MAX_FLAGS_LENGTH = 128 << 10
# No slash, so whatever a flag makes of such a value, it names no file outside the job's folder.
_PLAIN = r"[\w+.,:=!-]*"
_ANY = r"(?s:.*)"


def _one_of(names: str) -> str:
    """Names split by white space, in which `*` stands for more of a name."""
    return "(?:{})".format("|".join(map(re.escape, names.split())).replace(r"\*", r"[\w+-]*"))


_ALONE = "|".join(
    [
        _one_of(known_flags.SWITCHES),
        f"{_one_of(known_flags.JOINED)}={_PLAIN}",
        f"{_one_of(known_flags.JOINED_TEXT)}={_ANY}",
    ]
)
_WITH_VALUE = [
    (_one_of(known_flags.SEPARATE), _PLAIN),
    (_one_of(known_flags.SEPARATE_TEXT), _ANY),
    ("-mllvm", rf"--?{_one_of(known_flags.LLVM_OPTIONS)}(?:=[\w+.,-]*)?"),
]


class AllowList:
    """The compiler flags that a worker accepts in a job."""

    def __init__(self, extra: Iterable[str] = ()) -> None:
        """Each of the operator's `extra` is a shell pattern, or two for a flag and its value."""
        alone, with_value = [_ALONE], list(_WITH_VALUE)
        for entry in extra:
            match entry.split():
                case [flag] if flag.startswith("-") and flag != "-mllvm":
                    alone.append(translate(flag))
                case [flag, value] if flag.startswith("-"):
                    with_value.append((translate(flag), translate(value)))
                case _:
                    raise InputError(
                        f"--allow_flag takes a flag, or a flag and its value, as in '-fnew=*' or "
                        f"'-mllvm -new-option=*'; not {entry!r}."
                    )
        self._alone = re.compile("|".join(alone), re.ASCII)
        self._operators = re.compile("|".join(["(?!)", *alone[1:]]), re.ASCII)
        self._with_value = [[re.compile(part, re.ASCII) for part in pair] for pair in with_value]
        # Most modules of a project share their flags.
        self._check_once = lru_cache(maxsize=64)(self._check)

    def check(self, flags: tuple[str, ...]) -> None:
        self._check_once(flags)

    def operator_allows(self, flag: str) -> bool:
        return bool(self._operators.fullmatch(flag))

    def allows_lto_option(self, option: str) -> bool:
        """Whether the word may follow `-mllvm`, in a compile or in a link."""
        values = (value for flag, value in self._with_value if flag.fullmatch("-mllvm"))
        return is_table_word(option) or any(value.fullmatch(option) for value in values)

    def allows_lto_pipeline(self, passes: str) -> bool:
        return is_table_pipeline(passes)

    def _check(self, flags: tuple[str, ...]) -> None:
        if not flags or flags[0] != "-cc1":
            raise InputError("A job's flags must start with -cc1.")
        if sum(map(len, flags)) + len(flags) > _MAX_FLAGS_LENGTH:
            raise InputError(f"A job's flags may take at most {_MAX_FLAGS_LENGTH >> 10} KiB.")
        # Clang expands these before it parses, so even a flag's value can be one.
        if response_file := next((word for word in flags if word.startswith("@")), None):
            raise InputError(f"The worker reads no response file, such as {response_file[:200]!r}.")
        words = iter(flags[1:])
        for word in words:
            if values := [value for flag, value in self._with_value if flag.fullmatch(word)]:
                value = next(words, None)
                if value is None:
                    raise InputError(f"The flag {word[:200]!r} lacks its value.")
                in_table = word == "-mllvm" and is_table_word(value)
                if not in_table and not any(pattern.fullmatch(value) for pattern in values):
                    raise _refusal(f"{word} {value}")
            elif not self._alone.fullmatch(word):
                raise _refusal(word)


def _refusal(flag: str) -> InputError:
    return InputError(
        f"The flag {flag[:200]!r} is not on the worker's allow-list. If it is safe, the operator "
        "can add it with --allow_flag."
    )
