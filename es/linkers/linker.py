"""What sets one linker apart from another: how it spells options, and what it can do."""

import os
import re
import shutil
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from es.policy.options import LinkerKind
from es.tool_names import LINKERS, tool_name


@dataclass(frozen=True)
class Linker:
    """A linker, which also stands for the others that take the same options."""

    kind: LinkerKind
    llvm_spelling: tuple[str, ...]  # The words that pass it one of LLVM's options, which is `{}`.
    has_own_lto: bool = True  # Otherwise it reads bitcode only through LLVMgold.
    loads_pass_plugins: bool = False
    needs_archive_index: bool = True
    drops_unused: str = "--gc-sections"  # The flag that leaves out what nothing refers to.
    driver_choice: str = "-fuse-ld={}"  # Makes a compiler's driver run it, from the path `{}`.
    probe_flags: tuple[str, ...] = ()  # What the link of a tiny test program needs.

    def llvm_flags(self, options: Iterable[str]) -> list[str]:
        """The flags that pass on what the compiler takes after `-mllvm`."""
        return [word.format(option) for option in options for word in self.llvm_spelling]

    def pipeline_flag(self, passes: Iterable[str]) -> str:
        """The flag that sets the passes of a full LTO link."""
        return f"--lto-newpm-passes={','.join(passes)}"

    def plugin_flags(self, plugin: Path) -> list[str]:
        """The flags that load a pass plugin, or none if this linker cannot."""
        return [f"--load-pass-plugin={plugin}"] if self.loads_pass_plugins else []

    def lacks_lto(self, arguments: Iterable[str]) -> bool:
        """Whether a link with these arguments has yet to be given LLVMgold to read bitcode."""
        return not (self.has_own_lto or any("LLVMgold" in word for word in arguments))

    def cache_key_flags(self, added: Sequence[str], arguments: Iterable[str]) -> list[str]:
        """The flags that keep a ThinLTO cache from ignoring the flags that were `added`."""
        folders = [word.partition("cache-dir=")[2] for word in arguments if "cache-dir=" in word]
        if not (added and folders):
            return []
        key = zlib.crc32(" ".join(added).encode())
        if self is GNU:  # LLVMgold's cache overlooks all options, so each set gets a folder.
            return [f"--plugin-opt=cache-dir={folders[-1]}/options-{key}"]
        # The cache overlooks --plugin-opt, but knows -mllvm. This option changes no code.
        return [f"-mllvm=-rng-seed={key}"] if self is LLD else []


LLD = Linker(
    LinkerKind.LLD, ("--plugin-opt={}",), loads_pass_plugins=True, needs_archive_index=False
)
GNU = Linker(LinkerKind.GNU, ("--plugin-opt={}",), has_own_lto=False)
WASM = Linker(
    LinkerKind.WASM, ("-mllvm={}",), needs_archive_index=False, probe_flags=("--strip-debug",)
)
MACHO = Linker(
    LinkerKind.MACHO, ("-mllvm", "{}"), loads_pass_plugins=True, drops_unused="-dead_strip"
)
COFF = Linker(LinkerKind.COFF, ("/mllvm:{}",), driver_choice="-fuse-ld=lld")
_BY_KIND = {linker.kind.value: linker for linker in (LLD, GNU, WASM, MACHO, COFF)}
_PASSED_TO_LLVM = re.compile(r"(?:--?plugin-opt=(?=-)|--?mllvm=|[-/]mllvm:)(.*)")


def linker_of_kind(kind: LinkerKind) -> Linker:
    return _BY_KIND[kind.value]


def linker_named(program: str) -> Linker | None:
    """The linker that a program is, or None for any other program. `ld` may lead to lld."""
    kind = LINKERS.get(tool_name(program), "")
    real = os.path.realpath(shutil.which(program) or program) if kind == "ld" else ""
    return LLD if LINKERS.get(tool_name(real)) == "ld.lld" else _BY_KIND.get(kind)


def lld_for(target: str) -> Linker:
    """The flavour of lld that links for a target."""
    if target.startswith("wasm"):
        return WASM
    if re.search("apple|darwin|macos|-ios", target):
        return MACHO
    return COFF if "msvc" in target else LLD


def linker_of(words: Sequence[str], target: str) -> Linker:
    """The linker of a command. gcc hides it behind collect2, and then the target decides."""
    named, usual = linker_named(words[0]) if words else None, lld_for(target)
    return named or (GNU if usual is LLD else usual)


def is_elf_target(target: str) -> bool:
    return lld_for(target) is LLD and "windows" not in target


def through_driver(flags: Iterable[str]) -> list[str]:
    """A linker's flags as a compiler's driver takes them. `-Wl,` would cut one at its commas."""
    return [word for flag in flags for word in ("-Xlinker", flag)]


def passed_to_llvm(command: Sequence[str]) -> list[str]:
    """LLVM's own options in a command, in any linker's spelling."""
    passed = [word for before, word in pairwise(command) if before in ("-mllvm", "--mllvm")]
    return passed + [found[1] for found in map(_PASSED_TO_LLVM.fullmatch, command) if found]
