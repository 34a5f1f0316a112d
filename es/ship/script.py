"""The launcher's shell script. A ship folder holds it as `cc`, and es_cc runs it as well."""

import os
import re
import shlex
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from es.compilers.gnu_driver import SUFFIXES, WITH_VALUE

_TEMPLATES = Path(__file__).with_name("ship_files")
_WITH_VALUE = " | ".join(sorted(WITH_VALUE - {"-o", "--output", "-x", "--language"}))
_COMMON_PARTS = (
    *("result.sh", "sources.sh", "links.sh", "configurations.sh"),
    *("source.awk", "link.awk", "marks.awk", "checksum.awk"),
)
_COMPILER_PART = "compiler.sh"
SCRIPT_PARTS = (*_COMMON_PARTS, _COMPILER_PART)


def script_text(clang: str, main: str = "main", digest: str = "") -> str:
    """Returns the script. Its last command is `main`, which gets the build's words as arguments.

    `clang` finds LLVMgold for a linker that the build runs itself.
    """
    return filled_template(
        "cc",
        digest=digest,
        clang=shlex.quote(clang),
        main=main,
        with_value=_WITH_VALUE,
        code=_suffix_patterns("code", "ir"),
        assembly=_suffix_patterns("assembly"),
    )


def script_files(clang: str, compiler_part: Path | None = None, **tables: str) -> dict[str, str]:
    """Returns the script of a ship folder and its parts, by name. `tables` fill result.sh."""
    words = dict.fromkeys(("variables", "sources", "outputs", "link_settings"), "") | tables
    parts = {name: filled_template(name, with_value=_WITH_VALUE, **words) for name in _COMMON_PARTS}
    if compiler_part:
        parts[_COMPILER_PART] = compiler_part.read_text(encoding="utf-8")
    digest = f"{zlib.crc32(os.fsencode(''.join(parts.values()))):08x}"
    return {**parts, "cc": script_text(clang, digest=digest)}


def shell_variables(values: Mapping[str, str]) -> str:
    return "\n".join(f"{name}={shlex.quote(value)}" for name, value in values.items())


def filled_template(name: str, /, **words: str) -> str:
    """Returns a file of ship_files/, with each @NAME@ replaced by the keyword `name`."""
    text = (_TEMPLATES / name).read_text(encoding="utf-8")
    return re.sub(r"@([A-Z_]+)@", lambda found: words[found[1].lower()], text)


def settings_text(settings: Iterable[Sequence[str]]) -> str:
    """Returns settings as the script reads them: one a line, with tabs between its words."""
    return "".join("\t".join(words) + "\n" for words in settings)


def _suffix_patterns(*kinds: str) -> str:
    return " | ".join(f"*{suffix}" for kind in kinds for suffix in SUFFIXES[kind].split())
