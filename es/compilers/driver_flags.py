"""Taking flags out of a command of gcc or clang, so that it can run again away from its build."""

import re
from collections.abc import Iterable
from itertools import islice

# The paths of programs that autoconf, CMake and Meson compile to try the compiler out.
COMPILER_CHECK = re.compile(
    r"(?:^|/)conftest(?:\.\w+)?$|/CMakeFiles/(?:CMakeTmp|CMakeScratch|\d+\.\d[^/]*)/|/meson-private/"
)
# These write files in the user's tree. Any other by-product lands beside the object.
_OUTPUT_PAIRS = re.compile(r"-o|--output|-M[FTQJ]|-gen-cdb-fragment-path|--?serialize-diagnostics")
_OUTPUT_WORDS = re.compile(
    r"-o(?!bj|pt-|penmp|rder_).+|--output=.*|-M[FTQJ].+|-MM?D|-MP|-Wp,-MM?D,.*"
    r"|-Wa(?:,-a[a-z]*(?:=[^,]*)?)+|--?save-(?:temps|stats).*|-fproc-stat-report.*"
    r"|-f(?:time-trace|optimization-record-file|module-output|thin-link-bitcode)=.*"
)
_PASS_THROUGH = frozenset(
    {"-target-feature", "-mllvm", "-Xclang", "-Xpreprocessor", "-Xassembler", "-Xlinker"}
)


def without_outputs(arguments: Iterable[str]) -> list[str]:
    """A driver's arguments without the flags that name a file to write."""
    return without(arguments, _OUTPUT_PAIRS, _OUTPUT_WORDS)


def without(arguments: Iterable[str], pairs: re.Pattern[str], words: re.Pattern[str]) -> list[str]:
    """Drops flags that match `pairs`, with the value after each, and those that match `words`."""
    kept: list[str] = []
    remaining = iter(arguments)
    for word in remaining:
        if word in _PASS_THROUGH:
            kept += [word, *islice(remaining, 1)]
        elif pairs.fullmatch(word):
            next(remaining, None)
        elif not words.fullmatch(word):
            kept.append(word)
    return kept
