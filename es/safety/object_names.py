"""Making sure that a typed link's scripts choose the same files as in the user's own build."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from es.compilers.base import Module
from es.errors import InputError
from es.project.link import Link, ShellLink, object_name

_TOOLCHAINS_OWN = re.compile(
    r"[*/]*(?:S?crt[\w?*]*\.o|lib(?:c|g|m|gcc|nosys|stdc\+\+|supc\+\+|c\+\+\w*|clang_rt[\w.*-]*)"
    r"(?:_\w+)?\*?\.a(?::.*)?|lib(?:c|m|)_a-.*|clang_rt\.crt.*)"
)
_ARCHIVE = re.compile(r"(?:.*[*/])?(?:lib)?([^*/:]+)\.(?:a|lib)(?::.*)?")
_OR_SHRINK = "Or use es_shrink, which links as your build does."


def require_faithful_names(link: Link, modules: Sequence[Module]) -> None:
    """Raises InputError if a script picks code by a name that the objects may lack here."""
    if not isinstance(link, ShellLink):
        return
    unnamed = [module for module in modules if not module.object_path]
    named = {os.path.basename(word) for word in link.words}
    for pattern, script in link.file_patterns.items():
        if _TOOLCHAINS_OWN.fullmatch(pattern):
            continue
        cause = f"{script} chooses code by the file name {pattern}"
        if archive := _ARCHIVE.fullmatch(pattern):
            stem = archive[1]
            if named.isdisjoint([f"lib{stem}.a", f"{stem}.a", f"{stem}.lib", f"-l{stem}"]):
                raise InputError(
                    f"{cause}, but --link_command takes no such archive.",
                    f"Have it pack that archive's objects, and link the archive. {_OR_SHRINK}",
                )
            continue
        base = os.path.basename(pattern).lstrip("*")
        # The link may be given that file, or the build may name it as is done here.
        is_plain = base in named or any(
            os.path.basename(name) == base and fnmatchcase(name, pattern)
            for name in map(object_name, map(link.object_key, modules))
        )
        if unnamed and not is_plain:
            raise InputError(
                f"{cause}, and the corpus does not say what the build calls the object of "
                f"{unnamed[0].source}.",
                f"Make it again with es_corpus --compile_commands. {_OR_SHRINK}",
            )
        if pattern.startswith("/") and any(
            fnmatchcase(m.object_path or "", pattern) for m in modules
        ):
            raise InputError(
                f"{cause}, and a trial's objects cannot lie at that path.",
                f"Start the pattern with *. {_OR_SHRINK}",
            )
