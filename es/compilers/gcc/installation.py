"""Finding a gcc, and asking it what it is."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from es.errors import InputError
from es.processes.limited import run_tool
from es.processes.programs import identity

OLDEST_VERSION = 10  # Earlier ones do not report their calls and frames.
_HOW_TO_GET = f"Install gcc {OLDEST_VERSION} or later, or build with clang 19 or later."
# The first that a target defines decides its architecture, where the compiler's own name does not.
_ARCHITECTURES = {
    "__i386__ 1": "i386",
    "__x86_64__ 1": "x86_64",
    "__riscv_xlen 32": "riscv32",
    "__riscv_xlen 64": "riscv64",
    "__thumb2__ 1": "thumbv7",
    "__thumb__ 1": "thumbv6m",
}


@dataclass(frozen=True)
class Installation:
    """A gcc that is new enough."""

    path: Path
    version: str
    identity: str  # Equal on two machines only if their compilers are the same build.
    machine: str  # The target that it was configured for.

    @property
    def major(self) -> int:
        return int(self.version.split(".")[0])

    def tool(self, name: str) -> Path | None:
        """gcc's wrapper of a tool such as `ranlib`, which reads its LTO objects, or else any."""
        name = name.removeprefix("llvm-")
        wrapper = re.sub(r"gcc(?!.*gcc)", f"gcc-{name}", self.path.resolve().name)
        beside = shutil.which(wrapper, path=self.path.resolve().parent)
        found = (beside if name in wrapper else None) or shutil.which(name)
        return Path(found) if found else None

    def run(
        self, *words: str, source: str = "", folder: str | None = None
    ) -> "subprocess.CompletedProcess[bytes]":
        """Runs it with messages in English. `source` is its standard input."""
        return _run(self.path, words, source, folder)

    def macros(self, flags: Sequence[str]) -> frozenset[str]:
        """What it defines under these flags, each as a name and a value."""
        return _macros(self.path, tuple(flags))

    def target(self, flags: Sequence[str]) -> str:
        """The triple that code with these flags is for."""
        macros, (own, _, system) = self.macros(flags), self.machine.partition("-")
        architecture = next((name for key, name in _ARCHITECTURES.items() if key in macros), own)
        return f"{architecture}-{system or 'none'}"


def find_installation(path: str | Path | None = None) -> Installation:
    named = shutil.which(os.path.expanduser(path or "gcc"))
    if named is None:
        raise InputError(f"{path or 'gcc'} is not a program that can be run.", _HOW_TO_GET)
    program = Path(named).absolute()
    said = os.fsdecode(_run(program, ["-v"]).stderr)
    banner = re.search(r"^gcc version ((\d+)[\d.]*).*", said, re.MULTILINE)
    machine = re.search(r"^Target: (\S+)", said, re.MULTILINE)
    if not (banner and machine):
        raise InputError(f"{program} is not gcc.", _HOW_TO_GET)
    if int(banner[2]) < OLDEST_VERSION:
        raise InputError(f"{program} is gcc {banner[1]}, which is too old.", _HOW_TO_GET)
    parts = (_run(program, [f"-print-prog-name={name}"]).stdout for name in ("cc1", "as"))
    files = filter(None, (shutil.which(os.fsdecode(part).strip()) for part in parts))
    return Installation(
        program, banner[1], identity(f"{machine[1]} {banner[0]}", [*files]), machine[1]
    )


def _run(
    program: Path, words: Sequence[str], source: str = "", folder: str | None = None
) -> "subprocess.CompletedProcess[bytes]":
    english = {**os.environ, "LC_ALL": "C"}
    return run_tool([program, *words], input=source.encode(), env=english, cwd=folder)


@cache
def _macros(program: Path, flags: tuple[str, ...]) -> frozenset[str]:
    listing = os.fsdecode(_run(program, [*flags, "-w", "-E", "-dM", "-x", "c", "-"]).stdout)
    return frozenset(line.removeprefix("#define ") for line in listing.splitlines())
