"""Finding a clang, and proving that it can ask a policy."""

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from subprocess import CompletedProcess

from es.compilers.clang.channel import INLINER, Channel, ChannelError
from es.compilers.clang.flags import single_step_flags
from es.compilers.gnu_driver import printed_jobs
from es.errors import EsError, InputError
from es.files import cache_directory, write_atomically
from es.processes.programs import identity, is_script, llvm_libraries, stamps

HOW_TO_GET_CLANG = (
    "Install clang 19 or later with lld (on Debian: apt-get install clang-19 lld-19) or run "
    "`es_toolchain` to fetch one without root. Name it with --clang_path, or as es_cc's compiler."
)
PLUGIN_SWITCH = "ES_INLINER_PLUGIN"  # Set to 0, it turns the pass plugin off.
FETCHED_VERSION = "22.1.0"
FETCHED_MARK = "installed-packages.txt"

_PROBE_SOURCE = "int g(int);\nint f(int x) { return g(x) + 1; }\nint h(int x) { return f(x); }\n"
_PROBE_SECONDS = 5


@dataclass(frozen=True)
class Installation:
    """A clang that is known to have the interactive inlining channel."""

    clang: Path
    version: str
    identity: str  # Equal on two machines only if their compilers are the same build.
    target: str

    @property
    def major(self) -> int:
        return int(self.version.split(".")[0])

    def tool(self, name: str) -> Path | None:
        """A companion such as `ld.lld`: the one installed with this clang, else any on PATH."""
        beside = os.pathsep.join([str(self.clang.resolve().parent), str(self.clang.parent)])
        found = (
            shutil.which(f"{name}-{self.major}", path=beside)
            or shutil.which(name, path=beside)
            or shutil.which(f"{name}-{self.major}")
            or shutil.which(name)
        )
        return Path(found) if found else None

    def cc1_arguments(self, driver_flags: Sequence[str]) -> list[str]:
        """What the driver would pass to `-cc1` to compile bitcode with these flags."""
        flags = single_step_flags(driver_flags)
        command = [str(self.clang), "-###", *flags, "-c", "-x", "ir", os.devnull]
        done = _run_tool(command)
        said = os.fsdecode(done.stderr)
        jobs = [job for job in printed_jobs(said) if job[1:2] == ["-cc1"]]
        if done.returncode or not jobs:
            errors = [line for line in said.splitlines() if "error: " in line]
            raise ValueError("; ".join(errors) or "they compile nothing")
        return [word for word in jobs[0][1:] if word != os.devnull]


def fetched_prefix() -> Path:
    """The folder into which es_toolchain fetches clang."""
    return cache_directory() / f"clang-{FETCHED_VERSION}"


def fetched_clang() -> Path | None:
    """The clang that es_toolchain fetched, or None until a fetch has run to its end."""
    clang = fetched_prefix() / "bin/clang"
    return clang if (fetched_prefix() / FETCHED_MARK).exists() and clang.exists() else None


def find_installation(
    clang_path: str | Path | None = None, needs_lld: bool = False
) -> Installation:
    """The first candidate that proves fit. If none does, the first refusal is raised."""
    if clang_path:
        named = shutil.which(os.path.expanduser(clang_path))
        if named is None:
            raise InputError(f"{clang_path} is not a program that can be run.", HOW_TO_GET_CLANG)
        candidates: Iterable[str | Path | None] = [named]
    else:
        names = ["clang", *(f"clang-{major}" for major in range(40, 16, -1))]
        candidates = chain(map(shutil.which, names), [fetched_clang()])
    refusals = []
    for found in filter(None, candidates):
        try:
            installation = _probed(Path(found).absolute())
            if needs_lld and installation.tool("ld.lld") is None:
                raise InputError(f"{found} has no ld.lld.", HOW_TO_GET_CLANG)
            return installation
        except InputError as refusal:
            refusals.append(refusal)
    raise refusals[0] if refusals else InputError("No clang is on PATH.", HOW_TO_GET_CLANG)


def _probed(clang: Path) -> Installation:
    """Probes once per build of the compiler: the launcher comes here for every source file."""
    key = hashlib.sha256(os.fsencode(clang)).hexdigest()[:32]
    record = cache_directory() / "probes-2" / f"{key}.json"
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        known = json.loads(record.read_bytes())
        unchanged = known["stamps"] == stamps([str(clang), *known["files"]])
        if unchanged and (not known["is_shim"] or str(_real_compiler(clang)) == known["files"][0]):
            return Installation(clang, known["version"], known["identity"], known["target"])

    banner = _banner(clang)
    version = re.search(r"clang version (\d+(?:\.\d+)*)", banner)
    if version is None:
        said = banner.strip().partition("\n")[0] or "nothing"
        raise InputError(f"{clang} is not clang: --version says {said!r}.", HOW_TO_GET_CLANG)
    if problem := _channel_problem(clang):
        raise InputError(
            f"{clang} (clang {version[1]}) lacks the interactive inlining channel: {problem}.",
            HOW_TO_GET_CLANG,
        )
    real = clang if is_script(clang) else _real_compiler(clang)
    files = [str(real), *llvm_libraries(real)]
    target = re.search(r"Target: (\S+)", banner)
    facts = {
        "version": version[1],
        "identity": identity(banner.partition("\n")[0], files),
        "target": target[1] if target else "",
    }
    # A script may run another compiler tomorrow. And a cache that cannot be written is no fault.
    with contextlib.suppress(OSError, EsError):
        if not is_script(clang):
            record.parent.mkdir(parents=True, exist_ok=True)
            seen = {"files": files, "stamps": stamps([str(clang), *files])}
            write_atomically(record, json.dumps({**facts, **seen, "is_shim": real != clang}))
    return Installation(clang, **facts)


def gold_plugin_flags(installation: Installation) -> list[str]:
    """What lets GNU ld and gold read bitcode. The file is where clang's driver looks for it."""
    root = os.path.dirname(os.path.dirname(os.path.realpath(installation.clang)))
    places = [os.path.join(root, folder, "LLVMgold.so") for folder in ("lib", "lib64")]
    return ["-plugin", next(filter(os.path.exists, places), places[0])]


def _real_compiler(clang: Path) -> Path:
    """The program that does the compiling. It is another file if `clang` is only a shim.

    A shim, such as Xcode's /usr/bin/clang or a link to ccache, can change its target at any time.
    """
    command = [str(clang), "-###", "-fsyntax-only", "-x", "c", os.devnull]
    said = _run_tool(command)
    programs = [Path(job[0]) for job in printed_jobs(os.fsdecode(said.stderr)) if "-cc1" in job]
    return next((path for path in programs if path.is_file() and not path.samefile(clang)), clang)


def _run_tool(command: Sequence[str | Path]) -> CompletedProcess[bytes]:
    """es_cc mostly finds a compiler's record, so what runs a compiler is imported only for use."""
    from es.processes.limited import run_tool

    return run_tool(command)


def _banner(clang: Path) -> str:
    import tempfile

    from es.processes.limited import LimitedProcess

    with tempfile.TemporaryDirectory(prefix="es-probe-") as scratch:
        try:
            with LimitedProcess(
                [str(clang), "--version"], Path(scratch), _PROBE_SECONDS
            ) as process:
                ended = process.wait()
        except OSError as error:
            raise InputError(f"Cannot run {clang}: {error.strerror}.", HOW_TO_GET_CLANG) from None
        if failure := ended.failure:
            raise InputError(f"{clang} does not run: {failure.message}.", HOW_TO_GET_CLANG)
        return ended.output


def _channel_problem(clang: Path) -> str | None:
    import tempfile

    from es.processes.limited import LimitedProcess

    command = [str(clang), "-Oz", "-c", "probe.c", *INLINER.flags("channel")]
    with tempfile.TemporaryDirectory(prefix="es-probe-") as scratch:
        directory = Path(scratch)
        # A new source each time, or a build cache in front of clang would answer in its place.
        (directory / "probe.c").write_text(f"{_PROBE_SOURCE}int v{os.urandom(8).hex()};\n")
        with (
            Channel(directory / "channel") as channel,
            LimitedProcess(command, directory, _PROBE_SECONDS, channel.hang_up) as process,
        ):
            try:
                questions = channel.serve(lambda names: lambda record: True)
            except ChannelError as error:
                return str(error)
            failure = process.wait().failure
    if failure:
        return failure.message.partition("\n")[0]
    return None if questions else "it asked no question"
