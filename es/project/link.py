"""Real links, which give every verdict."""

import contextlib
import os
import re
import secrets
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from es.compiler.binaries import lto
from es.compiler.binaries.elf import is_elf
from es.compiler.execute import file_text_bytes
from es.compiler.plugin.build import PluginUnavailableError, linker_flags, require_plugin
from es.compiler.plugin.settings import PluginSettings
from es.compiler.plugin.trace import PluginTrace, read_trace
from es.compiler.toolchain import HOW_TO_GET_CLANG, Toolchain
from es.errors import InputError
from es.policy.policy import Policy

# Joins objects that need not make a whole program, and keeps every function.
_JOIN = (
    "--unresolved-symbols=ignore-all",
    "--allow-multiple-definition",
    "--noinhibit-exec",
    "--entry=0",
    "--threads=1",
)
_EXAMPLE = "--link_command 'clang++ -Wl,--gc-sections {objects} -o {output}'"
_LTO_EXAMPLE = _EXAMPLE.replace("clang++", "clang++ -fuse-ld=lld")
_LINKER_PROGRAM = re.compile(r"(?!-)(?:[^=]*[/-])?(?:ld|ld\.\w+|lld|wasm-ld)(?:-\d+)?")
_PLUGIN_REFUSAL = re.compile(r".*(?:load-pass-plugin|plugin\.so|es-inliner: this plugin).*")
_NOT_ELF = re.compile("wasm|apple|msvc")
OBJECTS_FOLDER = "objects"  # Beside the image.


class LinkError(InputError):
    """The link failed; the message holds the linker's own output."""


@dataclass(frozen=True)
class Linker:
    """`command` is the user's shell command, with `{objects}` and `{output}`; by default, lld."""

    toolchain: Toolchain
    command: str | None = None

    def __post_init__(self) -> None:
        if self.command and not ("{objects}" in self.command and "{output}" in self.command):
            raise InputError(f"--link_command needs {{objects}} and {{output}}, as in {_EXAMPLE}.")

    def size(self, objects: Mapping[str, bytes], flags: Sequence[str] = ()) -> int:
        with self.linked(objects, flags) as image:
            return file_text_bytes(image, self.toolchain)

    @contextlib.contextmanager
    def linked(
        self,
        objects: Mapping[str, bytes],
        flags: Sequence[str] = (),
        settings: PluginSettings | None = None,
    ) -> Iterator[Path]:
        """Links objects, given by module name, with more `flags` for lld; yields the image.

        `settings` go to a plugin that the flags load.
        """
        with tempfile.TemporaryDirectory(prefix="es-link-") as name:
            scratch, output = Path(name), Path(name, "image")
            command = self._command(objects, flags, scratch, output)
            if settings:
                command = settings.handed_to(command, scratch / "settings")
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, check=False
            )
            if done.returncode or not output.exists():
                said = (done.stdout + done.stderr).decode(errors="replace").strip()[:4000]
                raise LinkError(
                    f"The link failed ({self.command or 'ld.lld'}):\n"
                    f"{said or 'It wrote no {output}.'}\nGive a link that works, as in "
                    f"{_LTO_EXAMPLE if has_bitcode(objects) else _EXAMPLE}."
                )
            yield output

    @contextlib.contextmanager
    def under_policy(
        self,
        objects: Mapping[str, bytes],
        policy: Policy,
        all_levels: bool = False,
        call_sites: bool = False,
        flags: Sequence[str] = (),
    ) -> Iterator[tuple[Path, PluginTrace]]:
        """An LTO link in which the plugin applies the policy; yields the image and its trace.

        Raises PluginUnavailableError if the compiler has no plugin or the linker does not ask it.
        """
        plugin = require_plugin(self.toolchain)
        plugin.require_features(policy)
        with contextlib.ExitStack() as stack:
            record = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="es-")), "trace")
            settings = PluginSettings(
                policy, all_levels=all_levels, trace=str(record), trace_sites=call_sites
            )
            flags = [*flags, *linker_flags(plugin.path)]
            try:
                image = stack.enter_context(self.linked(objects, flags, settings))
            except LinkError as error:
                if refusal := _PLUGIN_REFUSAL.search(str(error).partition("):\n")[2]):
                    raise PluginUnavailableError(
                        f"The linker cannot load the pass plugin: {refusal[0]}\n{self._use_lld}"
                    ) from None
                raise
            trace = read_trace(record)
            if trace is None:
                raise PluginUnavailableError(
                    "The linker never asked the pass plugin: it ignores plugins, or optimizes "
                    f"nothing. {self._use_lld}"
                )
            yield image, trace

    @property
    def _use_lld(self) -> str:
        return f"Link with lld {self.toolchain.major}, as in {_LTO_EXAMPLE}."

    def _command(
        self, objects: Mapping[str, bytes], flags: Sequence[str], scratch: Path, output: Path
    ) -> list[str]:
        paths = [_write(scratch / OBJECTS_FOLDER, name, data) for name, data in objects.items()]
        if self.command:
            script = self.command.replace("{objects}", '"$@"')
            script = script.replace("{output}", shlex.quote(str(output)))
            if flags and "thinlto-cache" in self.command:
                # That cache knows neither plugins nor their options, but does know -mllvm.
                flags = [*flags, "-mllvm", f"-rng-seed={secrets.randbits(63)}"]
            flags = _spelt_for_target(flags, objects)
            if not _runs_linker_itself(self.command):
                flags = [word for flag in flags for word in ("-Xlinker", flag)]
            return ["/bin/sh", "-c", script, "sh", *paths, *flags]
        # LTO would drop all that no entry point reaches.
        bitcode = filter(lto.is_bitcode, objects.values())
        kept = [f"--undefined={name}" for data in bitcode for name in lto.offered_symbols(data)]
        listing = scratch / "objects.txt"
        listing.write_bytes(os.fsencode("\n".join(map(_quoted_for_lld, [*kept, *paths]))))
        return [self._lld(objects), *_JOIN, *flags, f"@{listing}", "-o", str(output)]

    def _lld(self, objects: Mapping[str, bytes]) -> str:
        if not all(is_elf(data) or _is_elf_bitcode(data) for data in objects.values()):
            raise InputError(f"Only ELF objects are joined by default. Give yours: {_EXAMPLE}.")
        lld = self.toolchain.tool("ld.lld")
        if lld is None:
            raise InputError(f"Linked sizes need ld.lld, or a --link_command. {HOW_TO_GET_CLANG}")
        return str(lld)


def has_bitcode(objects: Mapping[str, bytes]) -> bool:
    """Whether linking these objects is LTO."""
    return any(map(lto.is_bitcode, objects.values()))


def llvm_option(option: str) -> str:
    """The linker's flag for what the compiler takes after -mllvm. lld and LLVMgold both know it."""
    return f"--plugin-opt={option}"


def _is_elf_bitcode(data: bytes) -> bool:
    return lto.is_bitcode(data) and not _NOT_ELF.search(lto.target_of(data))


def _spelt_for_target(flags: Sequence[str], objects: Mapping[str, bytes]) -> Sequence[str]:
    """Only ELF linkers know `llvm_option` by that name."""
    bitcode = next(filter(lto.is_bitcode, objects.values()), None)
    target = lto.target_of(bitcode) if bitcode and flags else ""
    if not _NOT_ELF.search(target):
        return flags
    spelt = []
    for flag in flags:
        option = flag.removeprefix(llvm_option(""))
        if option == flag:
            spelt.append(flag)
        else:
            spelt += [f"/mllvm:{option}"] if "msvc" in target else ["-mllvm", option]
    return spelt


def _runs_linker_itself(command: str) -> bool:
    before_objects = command.partition("{objects}")[0]
    words = re.split(r"[;&|\n]", before_objects)[-1].split()
    return any(_LINKER_PROGRAM.fullmatch(word.strip("'\"")) for word in words)


def object_name(module_name: str) -> str:
    """The module's name is kept, since linker scripts may choose by file name."""
    return module_name if module_name.endswith(".o") else f"{module_name}.o"


def _write(directory: Path, name: str, data: bytes) -> str:
    path = directory / object_name(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    while path.exists():
        path = path.with_name(f"_{path.name}")
    path.write_bytes(data)
    return str(path)


def _quoted_for_lld(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'
