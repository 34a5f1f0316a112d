"""Reading a module's functions: their linkage, and whether they look at frames or serve interrupts.

Neither an object nor a remark tells the linkage of a function that was inlined away.
"""

import os
import re
import tempfile
from collections import defaultdict
from pathlib import Path

from es.binaries.bitcode import function_records
from es.binaries.bitstream import spells_out
from es.compilers.assembly import frames_seen_by_assembly, names_frame_register
from es.compilers.clang.facts import function_bodies, function_headers, names_in
from es.compilers.facts import (
    RETURNS_TWICE,
    CallShape,
    Definition,
    Linkage,
    PointerUse,
    Rounding,
    Signature,
)
from es.errors import InputError
from es.jobs import DEFAULT_CPU_SECONDS
from es.processes.limited import LimitedProcess

_LINKAGES = {
    3: Linkage.LOCAL,
    9: Linkage.LOCAL,
    12: Linkage.AVAILABLE_EXTERNALLY,
    18: Linkage.INLINE,
    19: Linkage.INLINE,
}
_SEES_CALLER = rb"llvm\.(?:addressof)?returnaddress"
_SEES_ITSELF = (
    rb"llvm\.(?:frameaddress|stackaddress|sponentry|(?:read_(?:volatile_)?|write_)register"
    rb"|eh\.(?:dwarf\.cfa|unwind\.init))|backtrace|_Unwind_Backtrace"
)
_SETJMP = re.compile(rb"@(?:llvm\.eh\.sjlj\.setjmp|_{0,2}(?:sig)?setjmp|getcontext|vfork)\(")
_MENTION = re.compile(
    rb"llvm\.(?:\w*address|sponentry|read_|write_|eh\.[dsu])|acktrace|setjmp|getcontext|vfork"
)
_CALL = re.compile(rb"@(?:(%b)|%b)(?:\.\w+)*\((?:i32 (\d+))?" % (_SEES_CALLER, _SEES_ITSELF))
_ASSEMBLY = re.compile(rb' asm [a-z ]*"([^"]*)", "([^"]*)"')
_CLOBBER = re.compile(rb"~\{\w+\}")
_REARRANGED = re.compile(
    rb"= (?:f[a-z]+|(?:tail )?call) [a-z ]*?(?:fast|reassoc|contract|arcp|afn) "
)
# LLVM evaluates these itself where their operands are known, and may not round as the target does.
_EVALUATED = re.compile(
    rb"@(?:llvm\.)?(?:fmuladd|a?(?:sin|cos|tan)h?|atan2|exp(?:2|10|m1)?|log(?:2|10|1p)?|powi?"
    rb"|cbrt|erf)[fl]?(?:\.\w+)*\((?:half|float|double|x86_fp80|fp128|<)"
)
# These become instructions, or calls under names that the check of a linked file does not know.
_EXPANDED = re.compile(rb"fmuladd|powi|\((?:half|fp128|<)")
_LLVM_LISTS = re.compile(rb"\n@llvm\.[^\n]*")
_ASSEMBLY_TEXT = re.compile(rb'\basm [a-z ]*"([^"\n]*)"')
_NOT_CALLED = re.compile(rb'@(?:"[^"\n]*"|[\w.$-]++)(?!\()')
_RESULT = re.compile(rb"\ndefine ([^@\n]*)@")
_INDIRECT = re.compile(rb"\b(?:call|invoke) ([^@\n]*?) %[\w.]+(\([^\n]*)")
_DIRECT = re.compile(rb'\b(?:call|invoke) [^@%\n]*(@"[^"\n]*"|@[\w.$-]+)\(([^\n]*)\)')
_VALUE = re.compile(rb" (?:(%)[\w.]+|-?\d[\w.+]*|true|false|null|@[^ ,]+)(?:, |$)")
_INTERRUPT_GROUP = re.compile(rb'\nattributes (#\d+) = [^\n]* "interrupt"')


class BitcodeFunctions:
    """The functions of one bitcode file. It is printed as text only where that is needed."""

    def __init__(self, path: Path, clang: Path, target: str) -> None:
        self._path, self._clang, self._target = path, clang, target

    def definitions(self) -> list[Definition]:
        try:
            records = function_records(self._path.read_bytes())
        except (LookupError, ValueError):
            raise InputError(
                f"{self._path} is damaged. Rebuild the corpus with es_corpus."
            ) from None
        return [
            Definition(
                name.lstrip("\x01"),
                Linkage.DECLARED if declared else _LINKAGES.get(linkage, Linkage.EXTERNAL),
            )
            for name, declared, linkage, _ in records
        ]

    def frame_readers(self) -> dict[str, int]:
        data = self._path.read_bytes()
        # Clang marks inline assembly with metadata of the kind "srcloc".
        if not _MENTION.search(data) and not spells_out(data, "srcloc"):
            return {}
        depths = {name: _depths(body) for name, body in function_bodies(self.text())}
        return {name.lstrip("\x01"): max(found) for name, found in depths.items() if found}

    def rounding_functions(self) -> dict[str, Rounding]:
        found = {}
        for name, body in function_bodies(self.text()):
            if _REARRANGED.search(body):
                found[name.lstrip("\x01")] = Rounding.LOOSE
            elif calls := _EVALUATED.findall(body):
                is_fused = any(map(_EXPANDED.search, calls))
                found[name.lstrip("\x01")] = Rounding.FUSED if is_fused else Rounding.LIBRARY_CALLS
        return found

    def assembly_uses_frame_register(self) -> bool:
        if not spells_out(self._path.read_bytes(), "srcloc"):
            return False
        statements = _ASSEMBLY.findall(self.text())
        return any(names_frame_register(*parts) for parts in statements)

    def pointer_use(self) -> PointerUse:
        ir = self.text()
        taken = names_in(b" ".join(_NOT_CALLED.findall(_LLVM_LISTS.sub(b"", ir))))
        assembly = re.sub(rb"\\..", b" ", b" ".join(_ASSEMBLY_TEXT.findall(ir)))
        taken |= set(re.findall(r"\w+", os.fsdecode(assembly)))
        defined = zip(function_headers(ir), _RESULT.findall(ir), strict=True)
        return PointerUse(
            frozenset(name.lstrip("\x01") for name in taken),
            {name.lstrip("\x01"): _signature(result, rest) for (name, rest), result in defined},
            {
                name.lstrip("\x01"): {_signature(*call) for call in _INDIRECT.findall(body)}
                for name, body in function_bodies(ir)
            },
        )

    def call_shapes(self) -> dict[str, CallShape]:
        ir, calls = self.text(), defaultdict(list)
        pads = {name: body.count(b" landingpad ") for name, body in function_bodies(ir)}
        for callee, arguments in _DIRECT.findall(ir):
            calls[callee].append(_VALUE.findall(arguments))
        return {
            name.lstrip("\x01"): CallShape(
                len(own), sum(map(len, own)), sum(v.count(b"") for v in own), pads.get(name, 0)
            )
            for callee, own in calls.items()
            for name in names_in(callee)
        }

    def interrupt_handlers(self) -> list[str]:
        if not spells_out(self._path.read_bytes(), "interrupt"):
            return []
        ir = self.text()
        groups = set(_INTERRUPT_GROUP.findall(ir))
        headers = function_headers(ir)
        return [
            name.lstrip("\x01") for name, header in headers if groups.intersection(header.split())
        ]

    def named_by_functions(self) -> dict[str, set[str]]:
        bodies = function_bodies(self.text())
        return {
            name.lstrip("\x01"): {n.lstrip("\x01") for n in names_in(body)} for name, body in bodies
        }

    def text(self) -> bytes:
        """The module as textual IR."""
        command = [str(self._clang), "-cc1", "-triple", self._target]
        command += [
            "-disable-llvm-passes",
            "-emit-llvm",
            "-x",
            "ir",
            str(self._path),
            "-o",
            "module.ll",
        ]
        with tempfile.TemporaryDirectory(prefix="es-ir-") as folder:
            with LimitedProcess(command, Path(folder), 10 * DEFAULT_CPU_SECONDS) as process:
                failure = process.wait().failure
            if failure:
                raise InputError(
                    f"{self._clang} cannot read {self._path}: {failure.message}",
                    "\nRebuild the corpus with es_corpus.",
                )
            return Path(folder, "module.ll").read_bytes()


def _signature(result: bytes, rest: bytes) -> Signature:
    """`rest` starts with the parameters in parentheses, whose types and attributes have more."""
    depth, outermost = 0, b""
    for piece in re.split(rb"([][(){}<>])", rest)[1:]:
        depth += (piece in (b"(", b"[", b"{", b"<")) - (piece in (b")", b"]", b"}", b">"))
        if not depth:
            break
        outermost += piece if depth == 1 else b" "
    count = outermost.count(b",") + (outermost != b"(")
    return Signature(b"void" not in result.split(), None if b"..." in outermost else count)


def _depths(body: bytes) -> list[int]:
    depths = [bool(call[1]) + int(call[2] or 0) for call in _CALL.finditer(body)]
    depths += [RETURNS_TWICE] if _SETJMP.search(body) else []
    for text, constraints in _ASSEMBLY.findall(body):
        words = _CLOBBER.sub(b"", re.sub(rb"\\0[9A]", b" ", text) + b" " + constraints)
        depths += frames_seen_by_assembly(words)
    return depths
