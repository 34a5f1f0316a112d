"""Bubblewrap around each slot: no network, no other process, and only the files a compile needs.

Inline assembly can read any file that the compiler can (`.incbin`), whatever the flags.
"""

import os
import shutil
import site
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from es.compilers.base import Compiler
from es.distributed.slot import PACKAGE, SANDBOX_SCRATCH
from es.errors import EsError

_SYSTEM = ["/usr", "/bin", "/lib", "/lib32", "/lib64", "/etc/ld.so.cache", "/etc/alternatives"]
# Only these parts of a prefix are shown, since a prefix may be someone's home.
_PREFIX_PARTS = ["bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg", "*-conda-*"]
_PASSED_ON = ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME"]
_PROBE = (
    "import importlib.util, os, sys; "
    "importlib.util.find_spec('numpy') or sys.exit('NumPy is out of sight'); "
    "os.execv(sys.argv[1], [sys.argv[1], '--version'])"
)
_PROBE_SECONDS = 60


class SandboxError(EsError):
    """A failure of bubblewrap to confine jobs on this machine."""


def job_environment(toolchain: Compiler, cache: Path) -> dict[str, str]:
    """The variables that Python and the compiler need, without the operator's secrets."""
    names = [*_PASSED_ON, *toolchain.variables]
    passed = {name: os.environ[name] for name in names if name in os.environ}
    own = {"ES_INLINER_CACHE": str(cache), "PYTHONUSERBASE": site.getuserbase(), "LC_ALL": "C"}
    return {**passed, **own, "PYTHONUTF8": "1"}


def bubblewrap(
    toolchain: Compiler, readable: Sequence[Path], cache: Path, environment: Mapping[str, str]
) -> tuple[str, ...]:
    """A command prefix under which Python and the compiler were seen to start."""
    program = shutil.which("bwrap")
    if program is None:
        raise SandboxError("bwrap is not on PATH; install bubblewrap")
    # As process 1, the helper takes every compiler with it when it ends.
    command = [program, "--unshare-all", "--as-pid-1", "--cap-drop", "ALL"]
    command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", SANDBOX_SCRATCH]
    for path in _outermost([*_programs(toolchain), *readable]):
        command += ["--ro-bind", str(path), str(path)]
    command += ["--bind", str(cache), str(cache), "--remount-ro", "/", "--remount-ro", "/dev"]
    command += ["--chdir", SANDBOX_SCRATCH, "--setenv", "TMPDIR", SANDBOX_SCRATCH, "--"]
    probe = [*command, sys.executable, "-P", "-c", _PROBE, str(toolchain.path)]
    try:
        done = subprocess.run(probe, env=environment, capture_output=True, timeout=_PROBE_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxError(f"bwrap does not run: {type(error).__name__}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SandboxError(said or f"bwrap ended with exit code {done.returncode}")
    return tuple(command)


def _programs(toolchain: Compiler) -> Iterator[Path]:
    yield from map(Path, _SYSTEM)
    yield from (PACKAGE, toolchain.path, Path(sys.executable))
    yield from filter(None, [toolchain.tool("ld.lld")])
    for prefix in (sys.prefix, sys.base_prefix, toolchain.path.resolve().parent.parent):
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
