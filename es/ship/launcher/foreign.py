"""Recognising the compilers of other languages, whose commands es_cc would pass on in silence."""

import os

from es.compilers.gnu_driver import Command
from es.errors import InputError

_PROGRAMS = ("rustc", "rustdoc", "clippy-driver", "swiftc", "swift", "go", "ldc2", "dmd")
_SUFFIXES = (".rs", ".swift", ".zig", ".go")


def refuse_foreign_compiler(command: Command) -> None:
    """Goes by names. Where a policy applies to a source, the compiler itself is asked as well."""
    name, given = os.path.basename(command.compiler), command.invocation
    inputs = (word for word in given.words if word[:1] != "-" and word != given.output)
    has_no_c = not (given.sources or given.other_sources or "clang" in name)
    if name in _PROGRAMS or (has_no_c and any(word.endswith(_SUFFIXES) for word in inputs)):
        raise InputError(
            f"{command.compiler} is not clang, and es_cc can neither record its compiles nor apply "
            "a policy to them.",
            "Put es_cc only in front of the C and C++ compilers.",
        )
