"""Telling linkers apart, and passing flags to them."""

import os
import re
import shutil
from collections.abc import Iterable

from es.policy.options import LinkerKind

_NAMES = {
    LinkerKind.WASM: "wasm-ld",
    LinkerKind.MACHO: r"ld64(?:\.lld)?",
    LinkerKind.COFF: "lld-link",
    LinkerKind.LLD: r"(?:ld\.)?lld",
    LinkerKind.GNU: r"ld(?:\.\w+)?|mold",
}


def linker_kind(program: str) -> LinkerKind | None:
    """The family of a linker, by its name or by what it links to. None for any other program."""
    name = os.path.basename(program)
    for kind, pattern in _NAMES.items():
        if re.fullmatch(rf"(?:.*-)?(?:{pattern})(?:-[\d.]+)?(?:\.exe)?", name):
            real_name = os.path.basename(os.path.realpath(shutil.which(program) or program))
            return LinkerKind.LLD if kind is LinkerKind.GNU and "lld" in real_name else kind
    return None


def usual_linker(target: str) -> LinkerKind:
    """The flavour of lld that links for a target."""
    if target.startswith("wasm"):
        return LinkerKind.WASM
    if re.search("apple|darwin|macos|-ios", target):
        return LinkerKind.MACHO
    return LinkerKind.COFF if "msvc" in target else LinkerKind.LLD


def loads_gold_plugin(command: Iterable[str]) -> bool:
    return any("LLVMgold" in word for word in command)
