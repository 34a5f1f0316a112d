"""Finding functions by what they do: look at a frame, serve an interrupt, or name a symbol."""

import re
import tempfile
from pathlib import Path

from es.binaries.bitstream import spells_out
from es.compilers.clang.corpus import Module
from es.compilers.clang.facts import function_bodies, function_headers, names_in
from es.compilers.clang.toolchain import Toolchain
from es.errors import InputError
from es.jobs import DEFAULT_CPU_SECONDS
from es.processes.limited import LimitedProcess

# Not a depth. After longjmp, a local that inlining moved to a register has an older value.
RETURNS_TWICE = -1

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
_RETURN_OR_CLOBBER = re.compile(rb"\bbx\s+lr\b|~\{\w+\}", re.IGNORECASE)
_LINK_REGISTER = re.compile(rb"\b(?:lr|ra|x30|mflr)\b", re.IGNORECASE)
_STACK_REGISTER = re.compile(rb"\b(?:[er]?[sb]p|fp|x29|msr\s+(?:[mp]sp|control))\b", re.IGNORECASE)
_X86_FRAME_REGISTER = re.compile(rb"(?:\b|\\0[9A])[er]?bpl?\b", re.IGNORECASE)
_INTERRUPT_GROUP = re.compile(rb'\nattributes (#\d+) = [^\n]* "interrupt"')


def frame_readers(module: Module, toolchain: Toolchain) -> dict[str, int]:
    """Each function that looks at its own frame, with the number of callers that it sees."""
    data = module.bitcode.path.read_bytes()
    # Clang marks inline assembly with metadata of the kind "srcloc".
    if not _MENTION.search(data) and not spells_out(data, "srcloc"):
        return {}
    depths = {name: _depths(body) for name, body in function_bodies(module_text(module, toolchain))}
    return {name.lstrip("\x01"): max(found) for name, found in depths.items() if found}


def assembly_uses_rbp(module: Module, toolchain: Toolchain) -> bool:
    """Whether inline assembly names x86's frame register, in its text or in its constraints."""
    if not spells_out(module.bitcode.path.read_bytes(), "srcloc"):
        return False
    statements = _ASSEMBLY.findall(module_text(module, toolchain))
    return any(_X86_FRAME_REGISTER.search(b" ".join(parts)) for parts in statements)


def interrupt_handlers(module: Module, toolchain: Toolchain) -> list[str]:
    """The functions that have the `interrupt` attribute."""
    if not spells_out(module.bitcode.path.read_bytes(), "interrupt"):
        return []
    ir = module_text(module, toolchain)
    groups = set(_INTERRUPT_GROUP.findall(ir))
    headers = function_headers(ir)
    return [name.lstrip("\x01") for name, header in headers if groups.intersection(header.split())]


def named_by_functions(module: Module, toolchain: Toolchain) -> dict[str, set[str]]:
    """The symbols that each function names in the source, before anything is inlined."""
    bodies = function_bodies(module_text(module, toolchain))
    return {
        name.lstrip("\x01"): {n.lstrip("\x01") for n in names_in(body)} for name, body in bodies
    }


def _depths(body: bytes) -> list[int]:
    depths = [bool(call[1]) + int(call[2] or 0) for call in _CALL.finditer(body)]
    depths += [RETURNS_TWICE] if _SETJMP.search(body) else []
    for text, constraints in _ASSEMBLY.findall(body):
        words = _RETURN_OR_CLOBBER.sub(b"", re.sub(rb"\\0[9A]", b" ", text) + b" " + constraints)
        if _LINK_REGISTER.search(words):
            depths.append(1)
        elif _STACK_REGISTER.search(words):
            depths.append(0)
    return depths


def module_text(module: Module, toolchain: Toolchain) -> bytes:
    """The module as textual IR."""
    command = [str(toolchain.clang), "-cc1", "-triple", module.target or toolchain.target]
    command += [
        "-disable-llvm-passes",
        "-emit-llvm",
        "-x",
        "ir",
        str(module.bitcode.path),
        "-o",
        "module.ll",
    ]
    with tempfile.TemporaryDirectory(prefix="es-ir-") as folder:
        with LimitedProcess(command, Path(folder), 10 * DEFAULT_CPU_SECONDS) as process:
            failure = process.wait().failure
        if failure:
            raise InputError(
                f"{toolchain.clang} cannot read {module.bitcode.path}: {failure.message}",
                "\nRebuild the corpus with es_corpus.",
            )
        return Path(folder, "module.ll").read_bytes()
