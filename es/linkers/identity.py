"""Making sure that a link runs on the same build of ld.lld everywhere."""

import functools
import os
from pathlib import Path

from es.errors import InputError
from es.processes.limited import run_tool
from es.processes.programs import identity, is_script, llvm_libraries, stamps


def lld_identity(lld: Path | None) -> str | None:
    """Equal on two machines only if their ld.lld is the same build. A script has none."""
    if lld is None or is_script(lld):
        return None
    return _identity(lld, *stamps([str(lld)])[0])


def require_lld(lld: Path | None, wanted: str) -> None:
    """For a worker, whose linker must be the client's as its compiler is."""
    if (own := lld_identity(lld)) != wanted:
        raise InputError(
            f"Its linker is {own or 'missing'}, and the client's is {wanted[:200]}.",
            "Install the same lld beside both compilers.",
        )


@functools.cache
def _identity(lld: Path, *stamp: int) -> str:
    banner = os.fsdecode(run_tool([lld, "--version"]).stdout).partition(" (")[0]
    return identity(banner, [str(lld), *llvm_libraries(lld)])
