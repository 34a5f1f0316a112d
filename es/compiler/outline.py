"""What a module holds before inlining, read from its textual IR."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from es.policy.names import LIBCXX_TAG

_DEFINITION = re.compile(rb'\ndefine [^@\n]*@(?:"([^"\n]*)"|([^(\n]+))(\([^\n]*)')
_SECTION = re.compile(rb' section "([^"]*)"')
_ESCAPE = re.compile(rb"\\([0-9A-F]{2}|\\)")
# Clang itself puts static initialisers in these.
_COMPILER_SECTION = re.compile(rb"\.text(?:\.(?:startup|exit|hot|unlikely))?|__TEXT,__StaticInit.*")


class Outline(NamedTuple):
    functions: frozenset[str]  # Those with a body.
    named_sections: bool  # Some function lies in a section that the user chose.
    has_decisions: bool  # Some function carries a decision as an attribute.
    libcxx_tag: str  # Empty without libc++.


def outline_of(ir: bytes) -> Outline:
    definitions = _DEFINITION.findall(ir)
    names = [bare or _ESCAPE.sub(_unescaped, quoted) for quoted, bare, _ in definitions]
    functions = [name.decode(errors="replace") for name in names]
    sections = {name for *_, rest in definitions for name in _SECTION.findall(rest)}
    tag = LIBCXX_TAG.search("\n".join(functions))
    return Outline(
        frozenset(functions),
        named_sections=not all(map(_COMPILER_SECTION.fullmatch, sections)),
        has_decisions=b' "function-inline-' in ir,
        libcxx_tag=tag[0] if tag else "",
    )


def dump_flags(folder: Path) -> list[str]:
    """Makes a compile write its IR into `folder`, and leaves its object as it is.

    IPSCCP runs once, before anything is inlined and after a first clean-up has shrunk the text.
    """
    return ["-mllvm", "-print-before=ipsccp", "-mllvm", f"-ir-dump-directory={folder}"]


def read_dump(folder: Path) -> Outline | None:
    """Empties the folder. None if the compile never reached the optimizer."""
    dumps = sorted(folder.glob("*IPSCCP*"))
    ir = b"".join(dump.read_bytes() for dump in dumps)
    for dump in dumps:
        os.unlink(dump)
    return outline_of(ir) if dumps else None


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return b"\\" if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())
