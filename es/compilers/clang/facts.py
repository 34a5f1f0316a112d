"""What must be known of a module to apply a policy to it, from its bitcode or its textual IR."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from es.binaries import bitcode
from es.compilers.clang.flags import lto_mode, optimization_level, target_triple
from es.compilers.facts import CompilerBuild, ModuleFacts
from es.errors import InputError
from es.policy.names import LIBCXX_TAG

if TYPE_CHECKING:  # es_cc runs no jobs, and starts faster without them.
    from es.compilers.clang.fragile import Fragility
    from es.compilers.clang.traits import CodeTraits
    from es.jobs import Job

_DEFINITION = re.compile(rb'\ndefine [^@\n]*@(?:"([^"\n]*)"|([^(\n]+))(\([^\n]*)')
_SECTION = re.compile(rb' section "([^"]*)"')
_ESCAPE = re.compile(rb"\\([0-9A-F]{2}|\\)")
_COMPILER_SECTION = re.compile(r"|\.text(?:\.(?:startup|exit|hot|unlikely))?|__TEXT,__StaticInit.*")

_T = TypeVar("_T")


def is_named_section(section: str) -> bool:
    """Whether a function's section in the IR is the user's choice, as for code that runs from RAM.

    Clang itself puts static initialisers in a few sections. plugin/scope.h has the same rule.
    """
    return not _COMPILER_SECTION.fullmatch(section)


class ReadableContents(ABC):
    """A module that can be read as textual IR. Each fact is found when it is first asked for."""

    @abstractmethod
    def text(self) -> bytes: ...

    @cached_property
    def source_name(self) -> str:
        """The path of its source, as the compile's command spelt it."""
        found = re.search(rb'^source_filename = "([^"\n]*)"', self.text(), re.MULTILINE)
        return _unescaped(found[1]) if found else ""

    @cached_property
    def traits(self) -> "CodeTraits":
        from es.compilers.clang.traits import code_traits

        ir = self.text()
        return code_traits(ir, function_headers(ir))

    @cached_property
    def fragility(self) -> "Fragility":
        from es.compilers.clang.fragile import fragility

        ir = self.text()
        bodies = dict(function_bodies(ir))
        groups = set(re.findall(rb"\nattributes (#\d+) = [^\n]* alwaysinline ", ir))
        always = {name for name, rest in function_headers(ir) if groups.intersection(rest.split())}
        return fragility(ir, bodies, {name: names_in(bodies[name]) for name in bodies}, always)


class IrContents(ReadableContents):
    """The functions that a module defines before inlining, read from its textual IR."""

    def __init__(self, ir: bytes) -> None:
        self._ir = ir
        sections = {
            _unescaped(bare or quoted): _unescaped(b"".join(_SECTION.findall(rest)))
            for quoted, bare, rest in _DEFINITION.findall(ir)
        }
        self.functions = frozenset(sections)
        self.in_named_sections = frozenset(f for f in sections if is_named_section(sections[f]))
        self.libcxx_tag = _libcxx_tag("\n".join(sections))
        self.has_decisions = b' "function-inline-' in ir

    def text(self) -> bytes:
        return self._ir


def function_headers(ir: bytes) -> Iterator[tuple[str, bytes]]:
    """The name of each function that textual IR defines, and the rest of its first line."""
    for quoted, bare, rest in _DEFINITION.findall(ir):
        yield _unescaped(bare or quoted), rest


def function_bodies(ir: bytes) -> Iterator[tuple[str, bytes]]:
    """The name and the instructions of each function that textual IR defines."""
    for found in _DEFINITION.finditer(ir):
        yield _unescaped(found[2] or found[1]), ir[found.end() : ir.find(b"\n}\n", found.end())]


class BitcodeContents(ReadableContents):
    """The functions that a bitcode file defines. Each fact is read when it is first asked for."""

    def __init__(self, path: Path, printer: Callable[[], bytes] = bytes) -> None:
        """`printer` gives the file as textual IR."""
        self._path, self._printer = path, printer

    def text(self) -> bytes:
        try:
            return self._printer()
        except InputError:
            return b""  # The compiler will report the damage, as this module's failure.

    @cached_property
    def functions(self) -> frozenset[str]:
        return frozenset(f.name for f in self._read(bitcode.function_records) if not f.declared)

    @cached_property
    def in_named_sections(self) -> frozenset[str]:
        if not any(map(is_named_section, self._read(bitcode.section_names))):
            return frozenset()
        records = self._read(bitcode.function_records)
        return frozenset(f.name for f in records if not f.declared and is_named_section(f.section))

    @cached_property
    def valued_attributes(self) -> dict[str, dict[str, str]]:
        return dict(self._read(bitcode.valued_attributes))

    @cached_property
    def libcxx_tag(self) -> str:
        return _libcxx_tag(self._path.read_bytes().decode("latin-1"))

    def _read(self, reader: Callable[[bytes], Iterable[_T]]) -> list[_T]:
        try:
            return list(reader(self._path.read_bytes()))
        except (LookupError, ValueError):
            return []  # The compiler will report the damage, as this module's failure.


def facts_of(job: "Job", compiler: CompilerBuild) -> ModuleFacts:
    level, target = optimization_level(job.flags), target_triple(job.flags)
    has_index, contents = job.thinlto_index is not None, BitcodeContents(job.module.path)
    lto = "thin" if has_index else lto_mode(job.flags)
    return ModuleFacts(job.source, level, target, lto, contents, job.flags, has_index, (), compiler)


def names_in(instructions: bytes) -> set[str]:
    """The functions and variables that some textual IR refers to."""
    found = re.findall(rb'@(?:"([^"\n]*)"|([\w.$-]+))', instructions)
    return {_unescaped(quoted or bare) for quoted, bare in found}


def _libcxx_tag(names: str) -> str:
    """The version tag in libc++'s names, or nothing without that library."""
    found = LIBCXX_TAG.search(names)
    return found[0] if found else ""


def _unescaped(text: bytes) -> str:
    def byte(escape: re.Match[bytes]) -> bytes:
        return b"\\" if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())

    return _ESCAPE.sub(byte, text).decode(errors="replace")
