"""Finding functions by what their bodies do: look at a stack frame, or name certain symbols."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from es.compiler.binaries.bitstream import spells_out
from es.compiler.corpus import Module
from es.compiler.facts import function_bodies
from es.compiler.job import DEFAULT_CPU_SECONDS
from es.compiler.process import LimitedProcess
from es.compiler.toolchain import Toolchain
from es.errors import InputError

_SEES_CALLER = rb"llvm\.(?:addressof)?returnaddress|backtrace|_Unwind_Backtrace"
# After longjmp, a local that inlining moved from memory to a register has an older value.
_SEES_ITSELF = (
    rb"llvm\.(?:frameaddress|stackaddress|sponentry|read_(?:volatile_)?register"
    rb"|eh\.(?:dwarf\.cfa|unwind\.init|sjlj\.setjmp))|_{0,2}(?:sig)?setjmp|getcontext|vfork"
)
_MENTION = re.compile(
    rb"llvm\.(?:\w*address|sponentry|read_|eh\.[dsu])|acktrace|setjmp|getcontext|vfork"
)
_CALL = re.compile(rb"@(?:(%b)|%b)(?:\.\w+)*\((?:i32 (\d+))?" % (_SEES_CALLER, _SEES_ITSELF))
_ASSEMBLY = re.compile(rb' asm [a-z ]*"([^"]*)", "([^"]*)"')
_RETURN_OR_CLOBBER = re.compile(rb"\bbx\s+lr\b|~\{\w+\}", re.IGNORECASE)
_LINK_REGISTER = re.compile(rb"\b(?:lr|ra|x30|mflr)\b", re.IGNORECASE)
_STACK_REGISTER = re.compile(rb"\b(?:[er]?[sb]p|fp|x29)\b", re.IGNORECASE)


def frame_readers(module: Module, toolchain: Toolchain) -> dict[str, int]:
    """Each function that looks at its own frame, with the number of callers that it sees."""
    data = module.bitcode.path.read_bytes()
    # Clang marks inline assembly with metadata of the kind "srcloc".
    if not _MENTION.search(data) and not spells_out(data, "srcloc"):
        return {}
    depths = {name: _depths(body) for name, body in function_bodies(_ir(module, toolchain))}
    return {name.lstrip("\x01"): max(found) for name, found in depths.items() if found}


def users_of(symbols: Iterable[str], module: Module, toolchain: Toolchain) -> dict[str, str]:
    """Each function that names one of the symbols, with the first that it names."""
    mention = re.compile(rb'@"?(%b)(?![\w.$])' % b"|".join(re.escape(s.encode()) for s in symbols))
    found = {name: mention.search(body) for name, body in function_bodies(_ir(module, toolchain))}
    return {name.lstrip("\x01"): first[1].decode() for name, first in found.items() if first}


def _depths(body: bytes) -> list[int]:
    depths = [bool(call[1]) + int(call[2] or 0) for call in _CALL.finditer(body)]
    for text, constraints in _ASSEMBLY.findall(body):
        words = _RETURN_OR_CLOBBER.sub(b"", re.sub(rb"\\0[9A]", b" ", text) + b" " + constraints)
        if _LINK_REGISTER.search(words):
            depths.append(1)
        elif _STACK_REGISTER.search(words):
            depths.append(0)
    return depths


def _ir(module: Module, toolchain: Toolchain) -> bytes:
    command = [str(toolchain.clang), "-cc1", "-triple", module.target, "-disable-llvm-passes"]
    command += ["-emit-llvm", "-x", "ir", str(module.bitcode.path), "-o", "module.ll"]
    with tempfile.TemporaryDirectory(prefix="es-ir-") as folder:
        with LimitedProcess(command, Path(folder), 10 * DEFAULT_CPU_SECONDS) as process:
            failure = process.wait().failure
        if failure:
            raise InputError(
                f"{toolchain.clang} cannot read {module.bitcode.path}: {failure.message}",
                "\nRebuild the corpus with es_corpus.",
            )
        return Path(folder, "module.ll").read_bytes()
