"""Which `-cc1` flags a client may send. Clang has many that load code or name files."""

import re
from collections.abc import Iterable

from es.compilers import allow_list
from es.compilers.clang import known_flags
from es.compilers.clang.options import is_table_pipeline, is_table_word
from es.errors import InputError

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


class ClangAllowList(allow_list.AllowList):
    """The flags of clang that a worker accepts in a job."""

    def __init__(self, extra: Iterable[str] = ()) -> None:
        super().__init__(_ALONE, _WITH_VALUE, extra)

    def check(self, flags: tuple[str, ...]) -> None:
        if not flags or flags[0] != "-cc1":
            raise InputError("A job's flags must start with -cc1.")
        super().check(flags[1:])

    def allows_value(self, flag: str, value: str) -> bool:
        return (flag == "-mllvm" and is_table_word(value)) or super().allows_value(flag, value)

    def allows_lto_option(self, option: str) -> bool:
        return self.allows_value("-mllvm", option)

    def allows_lto_pipeline(self, passes: str) -> bool:
        return is_table_pipeline(passes)
