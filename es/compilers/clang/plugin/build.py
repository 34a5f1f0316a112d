"""Building the plugin, once for each build of the compiler, and putting a policy inside it."""

import contextlib
import hashlib
import json
import os
import re
import sys
import tempfile
import time
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from es.compilers.base import PluginUnavailableError
from es.compilers.clang.installation import PLUGIN_SWITCH, Installation
from es.compilers.clang.plugin.settings import PluginSettings
from es.compilers.clang.plugin.trace import read_trace
from es.errors import EsError, InputError, MachineError
from es.files import cache_directory, locked, write_atomically
from es.jobs import FailureKind
from es.machine import raise_if_exhausted
from es.policy.policy import LINK_FEATURES, Network, Policy
from es.processes.limited import LimitedProcess

SOURCES = Path(__file__).parent
COMPILE_FLAGS = (
    *("-std=c++17", "-O2", "-DNDEBUG", "-fPIC", "-fno-rtti", "-fno-exceptions"),
    *("-fvisibility=hidden", "-ffp-contract=off"),
)
# LLVM's symbols come from whichever program loads the plugin. Bound lazily, they let the plugin
# start under another LLVM and say so.
_LINK_FLAGS = ("-Wl,-undefined,dynamic_lookup",) if sys.platform == "darwin" else ("-Wl,-z,lazy",)
_WITHOUT = "es_cc and `es_export --format ship` need no plugin."
_RETRY_SECONDS = 600
_STEP_SECONDS = 300
_PROBE_SOURCE = "int g(int);\nint f(int x) { return g(x) + 1; }\nint h(int x) { return f(x); }\n"


class _RefusedError(PluginUnavailableError):
    """A failure that would come again, unlike that of a compiler which was killed."""


@dataclass(frozen=True)
class Plugin:
    """The pass plugin, as built for one compiler."""

    toolchain: Installation
    directory: Path
    feature_names: tuple[str, ...]

    @property
    def path(self) -> Path:
        """The plugin that holds no policy: `PluginSettings.handed_to` gives it one."""
        return self.directory / "plugin.so"

    def require_features(self, policy: Policy) -> None:
        if policy.lacks_link_facts:
            raise InputError(
                "This policy reads facts of a program's link, and holds none.",
                "Give it to es_shrink or es_tune as --policy, and use the result.",
            )
        if policy.network:
            policy.network.require_features((*self.feature_names, *LINK_FEATURES))

    def with_policy(self, policy: Policy, all_levels: bool = False) -> Path:
        """A plugin that needs nothing else. Its file name changes with what it does."""
        self.require_features(policy)
        settings = PluginSettings(policy, all_levels=all_levels).encode()
        digest = hashlib.sha256(self.directory.name.encode() + settings).hexdigest()[:16]
        path = self.directory / f"plugin-{digest}.so"
        if not _is_whole(path):
            with _locked(self.directory):
                if not _is_whole(path):
                    _link(self.toolchain, path, settings, digest)
        return path


def compile_flags(plugin: Path) -> list[str]:
    return [f"-fpass-plugin={plugin}"]


def find_plugin(toolchain: Installation) -> Plugin | None:
    """The plugin, if this compiler can have one and ES_INLINER_PLUGIN=0 does not forbid it."""
    try:
        return require_plugin(toolchain)
    except PluginUnavailableError:
        return None


def require_plugin(toolchain: Installation, retry: bool = False) -> Plugin:
    """The first call builds it. A failure is remembered for some minutes, unless `retry`."""
    if os.environ.get(PLUGIN_SWITCH) == "0":
        raise PluginUnavailableError(f"{PLUGIN_SWITCH}=0 turns the pass plugin off. Unset it.")
    directory = _directory(toolchain)
    if plugin := _built(toolchain, directory):
        return plugin
    headers = find_headers(toolchain)
    with _locked(directory):
        return _built(toolchain, directory) or _build(toolchain, directory, headers, retry)


def will_be_built(toolchain: Installation) -> bool:
    """Whether the next job on this machine that wants the plugin must wait for its build."""
    with contextlib.suppress(PluginUnavailableError):
        is_possible = os.environ.get(PLUGIN_SWITCH) != "0" and find_headers(toolchain)
        return bool(is_possible) and not _directory(toolchain).exists()
    return False


def find_headers(toolchain: Installation) -> Path:
    """The include folder of this compiler's own LLVM."""
    prefixes = [toolchain.clang.resolve().parents[1], Path(f"/usr/lib/llvm-{toolchain.major}")]
    if llvm_config := toolchain.tool("llvm-config"):
        prefixes.insert(1, llvm_config.resolve().parents[1])
    for include in (prefix / "include" for prefix in prefixes):
        with contextlib.suppress(OSError):
            config = (include / "llvm/Config/llvm-config.h").read_text()
            if re.search(rf'LLVM_VERSION_STRING "{re.escape(toolchain.version)}\D', config):
                return include
    raise PluginUnavailableError(
        f"The pass plugin needs the headers of LLVM {toolchain.version}, and {prefixes[0]}/include "
        f"lacks them. Install llvm-{toolchain.major}-dev (Debian, Ubuntu), llvm-devel (Fedora) or "
        f"llvmdev={toolchain.version} (conda-forge).",
        _WITHOUT,
    )


def _directory(toolchain: Installation) -> Path:
    key = hashlib.sha256(toolchain.identity.encode() + _sources_digest()).hexdigest()[:16]
    return (cache_directory() / "plugins" / f"{toolchain.version}-{key}").absolute()


@cache
def _sources_digest() -> bytes:
    files = sorted([*SOURCES.glob("*.h"), *SOURCES.glob("*.cpp")])
    flags = " ".join([*COMPILE_FLAGS, *_LINK_FLAGS]).encode()
    return hashlib.sha256(flags + b"".join(file.read_bytes() for file in files)).digest()


@contextlib.contextmanager
def _locked(directory: Path) -> Iterator[None]:
    try:
        with locked(directory / "lock"):
            yield
    except (InputError, MachineError):
        raise
    except (OSError, EsError) as error:
        raise_if_exhausted(error, directory)
        raise PluginUnavailableError(
            f"Cannot build the pass plugin in {directory}: {error}. "
            "Set ES_INLINER_CACHE to a folder that can be written."
        ) from None


def _built(toolchain: Installation, directory: Path) -> Plugin | None:
    with contextlib.suppress(OSError, ValueError):
        names = json.loads((directory / "features.json").read_bytes())
        if all(_is_whole(directory / name) for name in ("plugin.so", "plugin.o", "features.json")):
            return Plugin(toolchain, directory, tuple(names))
    return None


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def _mark_whole(path: Path) -> None:
    write_atomically(Path(f"{path}.sha256"), _checksum(path))


def _is_whole(path: Path) -> bool:
    """Whether a cached file is as it was built. A damaged plugin would crash every compile."""
    try:
        return Path(f"{path}.sha256").read_bytes() == _checksum(path)
    except OSError:
        return False


def _build(toolchain: Installation, directory: Path, headers: Path, retry: bool) -> Plugin:
    # Without this note, every source file of a build would wait for the same failure.
    failure = directory / "failure.txt"
    if not retry and failure.exists() and time.time() - failure.stat().st_mtime < _RETRY_SECONDS:
        raise PluginUnavailableError(failure.read_text(), _WITHOUT)
    (directory / "features.json").unlink(missing_ok=True)
    try:
        command = [*_cxx(toolchain), *COMPILE_FLAGS, "-isystem", str(headers), "-c"]
        _step([*command, str(SOURCES / "plugin.cpp"), "-o", "plugin.o"], directory, "compile")
        _mark_whole(directory / "plugin.o")
        _link(toolchain, directory / "plugin.so", b"", "")
        names = _probe(toolchain, directory / "plugin.so")
    except _RefusedError as error:
        write_atomically(failure, error.cause)
        raise
    write_atomically(directory / "features.json", json.dumps(names))
    _mark_whole(directory / "features.json")
    return Plugin(toolchain, directory, names)


def _cxx(toolchain: Installation) -> list[str]:
    return [str(toolchain.clang), "--driver-mode=g++"]


def _link(toolchain: Installation, path: Path, settings: bytes, digest: str) -> None:
    escaped = "".join(f"\\{byte:o}" for byte in settings)
    source = (
        f'extern "C" {{ extern const char EsSettings[] = "{escaped}", EsDigest[] = "{digest}";\n'
        f"extern const __SIZE_TYPE__ EsSettingsSize = {len(settings)}; }}\n"
    )
    with tempfile.TemporaryDirectory(prefix="link-", dir=path.parent) as scratch:
        Path(scratch, "policy.cpp").write_text(source)
        command = [*_cxx(toolchain), *COMPILE_FLAGS, "-shared", "-s", *_LINK_FLAGS]
        if lld := toolchain.tool("ld.lld") if sys.platform == "linux" else None:
            command.append(f"--ld-path={lld}")
        _step([*command, "policy.cpp", "../plugin.o", "-o", "plugin.so"], Path(scratch), "link")
        Path(scratch, "plugin.so").replace(path)
    _mark_whole(path)


def _probe(toolchain: Installation, plugin: Path) -> tuple[str, ...]:
    """Proves that the compiler asks the plugin, and gives the features that it supplies."""
    settings = PluginSettings(Policy(Network((), (1,), array("f", [1]))), trace="trace")
    command = [str(toolchain.clang), "-Oz", "-c", "probe.c", *compile_flags(plugin)]
    with tempfile.TemporaryDirectory(prefix="probe-", dir=plugin.parent) as name:
        scratch = Path(name)
        (scratch / "probe.c").write_text(_PROBE_SOURCE)
        _step(settings.handed_to(command, scratch / "settings"), scratch, "load")
        trace = read_trace(scratch / "trace")
    if trace is None or not trace.answers:
        raise _RefusedError(f"{toolchain.clang} ignores pass plugins.", _WITHOUT)
    return trace.observations.feature_names


def _step(command: Sequence[str], directory: Path, verb: str) -> None:
    with LimitedProcess(command, directory, _STEP_SECONDS) as process:
        failure = process.wait().failure
    if failure is None:
        return
    error = _RefusedError if failure.kind is FailureKind.COMPILE_ERROR else PluginUnavailableError
    cause = f"This clang cannot {verb} the pass plugin:\n{failure.message[:2000]}"
    raise error(cause, f"\n{_WITHOUT}")
