"""Bubblewrap or Landlock around each slot: no network, and only the files that a compile needs.

Inline assembly can read any file that the compiler can (`.incbin`), whatever the flags.
"""

import os
import shutil
import site
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from es.compilers.base import Compiler
from es.distributed.slot import PACKAGE, SANDBOX_SCRATCH, Confinement
from es.errors import EsError, MachineError
from es.processes.limited import run_tool
from es.processes.sandbox import Sandbox, why_unavailable

_SYSTEM = ["/bin", "/lib", "/lib32", "/lib64", "/etc/ld.so.cache", "/etc/alternatives"]
# Only these parts of a prefix are shown, since it may be a home or hold sources and settings.
_PREFIX_PARTS = ["bin", "lib", "lib32", "lib64", "libexec", "include", "pyvenv.cfg", "*-conda-*"]
_PASSED_ON = ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME"]
_PROBE = (
    "import importlib.util, os, sys; "
    "importlib.util.find_spec('numpy') or sys.exit('NumPy is out of sight'); "
    "os.execv(sys.argv[1], [sys.argv[1], '--version'])"
)
_PROBE_SECONDS = 60


class SandboxError(EsError):
    """A failure to confine jobs on this machine."""


def job_environment(toolchain: Compiler, cache: Path) -> dict[str, str]:
    """The variables that Python and the compiler need, without the operator's secrets."""
    names = [*_PASSED_ON, *toolchain.variables]
    passed = {name: os.environ[name] for name in names if name in os.environ}
    own = {"ES_INLINER_CACHE": str(cache), "PYTHONUSERBASE": site.getuserbase(), "LC_ALL": "C"}
    return {**passed, **own, "PYTHONUTF8": "1"}


def with_sandbox(
    plain: Confinement, toolchain: Compiler, readable: Sequence[Path], cache: Path
) -> Confinement:
    """Adds the first sandbox in which Python and the compiler are seen to start."""
    programs = (path for each in toolchain.members for path in _programs(each))
    shown = _outermost([*programs, *readable])
    faults = []
    for add in (_with_bubblewrap, _with_landlock):
        try:
            confinement = add(replace(plain, readable=shown), cache)
            for each in toolchain.members:
                _probe(confinement, each)
        except SandboxError as error:
            faults.append(error.cause)
        else:
            return confinement
    raise SandboxError("; ".join(faults))


def _with_bubblewrap(plain: Confinement, cache: Path) -> Confinement:
    program = shutil.which("bwrap")
    if program is None:
        raise SandboxError("bwrap is not on PATH")
    # As process 1, the helper takes every compiler with it when it ends.
    command = [program, "--unshare-all", "--as-pid-1", "--cap-drop", "ALL"]
    command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", SANDBOX_SCRATCH]
    for path in plain.readable:
        command += ["--ro-bind", str(path), str(path)]
    command += ["--bind", str(cache), str(cache), "--remount-ro", "/", "--remount-ro", "/dev"]
    command += ["--chdir", SANDBOX_SCRATCH, "--setenv", "TMPDIR", SANDBOX_SCRATCH, "--"]
    return replace(plain, bubblewrap=tuple(command))


def _with_landlock(plain: Confinement, cache: Path) -> Confinement:
    if reason := why_unavailable():
        raise SandboxError(reason)
    # Python lists a folder before it imports a package from there.
    return replace(plain, landlock=Sandbox([cache], plain.readable, listable=[PACKAGE.parent]))


def _probe(confinement: Confinement, toolchain: Compiler) -> None:
    words = [*confinement.bubblewrap, sys.executable, "-P", "-c", _PROBE, str(toolchain.path)]
    name, sandbox = confinement.sandbox_name, confinement.landlock
    try:
        done = run_tool(words, sandbox=sandbox, env=confinement.environment, timeout=_PROBE_SECONDS)
    except (OSError, MachineError, subprocess.TimeoutExpired) as error:
        raise SandboxError(f"nothing runs under {name} ({type(error).__name__})") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SandboxError(f"under {name}, {said or f'the exit code is {done.returncode}'}")


def _programs(toolchain: Compiler) -> Iterator[Path]:
    yield from map(Path, _SYSTEM)
    yield from (PACKAGE, toolchain.path, Path(sys.executable))
    yield from filter(None, [toolchain.tool("ld.lld")])
    own_prefix = toolchain.path.resolve().parent.parent
    for prefix in ("/usr", "/usr/local", sys.prefix, sys.base_prefix, own_prefix):
        for part in _PREFIX_PARTS:
            yield from Path(prefix).glob(part)
    yield from (Path(entry) for entry in sys.path if entry.endswith("-packages"))
    yield from map(Path, filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(":")))


def _outermost(paths: Sequence[Path]) -> list[Path]:
    """Each path that exists, as named and as resolved, unless it lies within another."""
    kept: list[Path] = []
    for path in sorted({*map(Path.absolute, paths), *map(Path.resolve, paths)}):
        if path.exists() and not any(map(path.is_relative_to, kept)):
            kept.append(path)
    return kept
