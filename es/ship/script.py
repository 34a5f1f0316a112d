"""The launcher's shell script. A ship folder holds it as `cc`, and es_cc runs it as well."""

import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from es.compilers.gnu_driver import SUFFIXES, WITH_VALUE

_TEMPLATES = Path(__file__).with_name("ship_files")


def script_text(clang: str, main: str = "main", **tables: str) -> str:
    """Returns the script. Its last command is `main`, which gets the build's words as arguments.

    `tables` are the branches of its look-ups. `clang` finds LLVMgold for a linker that the build
    runs itself.
    """
    return filled_template(
        "cc",
        **{"patterns": "", "sources": "", "outputs": "", "link_settings": "", **tables},
        clang=shlex.quote(clang),
        main=main,
        with_value=" | ".join(sorted(WITH_VALUE - {"-o", "--output", "-x", "--language"})),
        code=_suffix_patterns("code", "ir"),
        assembly=_suffix_patterns("assembly"),
    )


def filled_template(name: str, /, **words: str) -> str:
    """Returns a file of ship_files/, with each @NAME@ replaced by the keyword `name`."""
    text = (_TEMPLATES / name).read_text(encoding="utf-8")
    return re.sub(r"@([A-Z_]+)@", lambda found: words[found[1].lower()], text)


def settings_text(settings: Iterable[Sequence[str]]) -> str:
    """Returns settings as the script reads them: one a line, with tabs between its words."""
    return "".join("\t".join(words) + "\n" for words in settings)


def _suffix_patterns(*kinds: str) -> str:
    return " | ".join(f"*{suffix}" for kind in kinds for suffix in SUFFIXES[kind].split())
