"""Decisions by function name, keyed so that they outlive edits, moves and library updates."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

LIBCXX_TAG = re.compile(r"B(?:6v\d{5}|7v\d{6}|8[a-z]{2}\d{6}|9[a-z]{3}\d{6})")
ANY_LIBCXX_TAG = "B*"
# Where symbols take a prefix, as in Mach-O, the IR starts an `asm` label with this to ask for none.
LITERAL_LABEL = "\x01"
# Namespace std, its abbreviations and libstdc++'s helpers, or something local to one of theirs.
_LIBRARY = re.compile(r"_ZZ?(?:N[rVKRO]*)?(?:S[tabsiod]|9__gnu_cxx)")
# A NUL, or a surrogate that stands for no byte.
IN_NO_PATH = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_RENAMING = re.compile(
    r"(?:(?:\.(?:llvm|__uniq|isra|constprop|part|lto_priv))?\.\d+|\.cold(?!\.)|\.localalias)+$"
)


class FunctionKey(NamedTuple):
    """A function's name, with a suffix of its file's path if it is local to that file."""

    name: str
    source: str = ""


EVERY_CALLER = FunctionKey("")

Choice = tuple[FunctionKey, FunctionKey]  # A caller, or EVERY_CALLER, and a callee.
Choices = Mapping[Choice, bool]  # Decisions of both kinds in one table: whether to inline.


@lru_cache(maxsize=1 << 16)  # The rules ask for the same names in every build.
def stable_name(symbol: str) -> str:
    """The symbol without the suffix of LTO or of a clone, and with libc++'s tag as a wildcard."""
    return LIBCXX_TAG.sub(ANY_LIBCXX_TAG, _RENAMING.sub("", symbol.removeprefix(LITERAL_LABEL)))


def checked_name(value: object) -> str:
    """A function's name from a file. Raises ValueError for one that would break a side file."""
    if not isinstance(value, str) or not re.fullmatch(r"[^\x00-\x1f\ud800-\udfff]+", value):
        raise ValueError(f"{value!r:.80} is not a function's name")
    return value


def checked_path(value: object) -> str:
    """A path from a file, in any encoding. Raises ValueError for one that no file can have."""
    if not isinstance(value, str) or IN_NO_PATH.search(value):
        raise ValueError(f"{value!r:.80} is not a file's name")
    return value


def is_cxx_name(symbol: str) -> bool:
    return symbol.startswith("_Z")


def is_library_name(symbol: str) -> bool:
    """Whether the symbol belongs to the C++ standard library."""
    return bool(_LIBRARY.match(symbol))


def is_mostly_library(symbols: Collection[str]) -> bool:
    """Whether over half of a file's functions come from the C++ standard library's headers."""
    return 2 * sum(map(is_library_name, symbols)) > len(symbols)


def path_suffixes(source: str) -> list[str]:
    """Shortest first."""
    parts = [part for part in source.replace("\\", "/").split("/") if part not in ("", ".")]
    return ["/".join(parts[start:]) for start in reversed(range(len(parts)))]


def shortest_unique_suffixes(sources: Iterable[str]) -> dict[str, str]:
    """For each source path, the fewest trailing components that no other path ends with."""
    suffixes = {source: path_suffixes(source) or [source] for source in sources}
    counts = Counter(suffix for own in suffixes.values() for suffix in own)
    return {
        source: next((suffix for suffix in own if counts[suffix] == 1), own[-1])
        for source, own in suffixes.items()
    }


@dataclass(frozen=True)
class Decisions:
    """Decisions by name: whether to inline every call of a callee, or those of one caller."""

    callees: Mapping[FunctionKey, bool] = field(default_factory=dict)
    pairs: Mapping[tuple[FunctionKey, FunctionKey], bool] = field(default_factory=dict)

    @classmethod
    def of(cls, choices: Choices) -> "Decisions":
        return cls(
            {callee: inline for (caller, callee), inline in choices.items() if not caller.name},
            {pair: inline for pair, inline in choices.items() if pair[0].name},
        )

    def choices(self) -> dict[Choice, bool]:
        callees = {(EVERY_CALLER, callee): inline for callee, inline in self.callees.items()}
        return {**callees, **self.pairs}

    def __len__(self) -> int:
        return len(self.callees) + len(self.pairs)

    def for_source(self, source: str) -> "Decisions":
        """Those that can apply in one source file, the most specific last."""
        visible = {"", *path_suffixes(source)}
        callees = [key for key in self.callees if key.source in visible]
        pairs = [pair for pair in self.pairs if {pair[0].source, pair[1].source} <= visible]
        callees.sort(key=lambda key: (len(key.source), key))
        pairs.sort(key=lambda pair: (len(pair[0].source) + len(pair[1].source), pair))
        return Decisions(
            {key: self.callees[key] for key in callees}, {pair: self.pairs[pair] for pair in pairs}
        )
