"""The functions that a bitcode file defines and declares.

Neither an object nor a remark tells the linkage of a function that was inlined away.
"""

import enum
from typing import NamedTuple

from es.binaries.bitcode import function_records
from es.compilers.clang.corpus import Module
from es.errors import InputError


class Linkage(enum.IntEnum):
    """The kinds of linkage that matter to inlining."""

    DECLARED = 0
    AVAILABLE_EXTERNALLY = 1  # The body is there only to be inlined, as with `extern template`.
    LOCAL = 2
    INLINE = 3  # Emitted where it is still called; the linker keeps one copy.
    EXTERNAL = 4


_LINKAGES = {
    3: Linkage.LOCAL,
    9: Linkage.LOCAL,
    12: Linkage.AVAILABLE_EXTERNALLY,
    18: Linkage.INLINE,
    19: Linkage.INLINE,
}


class Definition(NamedTuple):
    """A function of a module, with or without a body."""

    name: str
    linkage: Linkage


def definitions_in(module: Module) -> list[Definition]:
    path = module.bitcode.path
    try:
        records = function_records(path.read_bytes())
    except (LookupError, ValueError):
        raise InputError(f"{path} is damaged. Rebuild the corpus with es_corpus.") from None
    return [
        Definition(
            name.lstrip("\x01"),
            Linkage.DECLARED if declared else _LINKAGES.get(linkage, Linkage.EXTERNAL),
        )
        for name, declared, linkage, _ in records
    ]
