"""Flags that name a compiler, corpora, a policy or a link, and opening what they name."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from es.compilers.base import first_lto, usual_level
from es.compilers.clang.corpus import Clang, Corpus
from es.compilers.clang.flags import FlagEdits
from es.corpus.datasets import DatasetFolder, DatasetName, dataset_names
from es.distributed.local import usable_cores
from es.errors import InputError
from es.policy.policy import Policy
from es.requests import flags
from es.requests.keywords import notice
from es.safety.violation import LIFTABLE_RULES

if TYPE_CHECKING:  # The report loads the whole engine, which a worker does without.
    from es.report.verdict import Verdict

CLANG = flags.text("clang_path", "The compiler; by default, clang on PATH.")
JSON = flags.switch("json", "Print the result as JSON, for scripts.")
ALLOW = flags.listed("allow", f"Rules to lift: {','.join(LIFTABLE_RULES)}.", [])
LINK = flags.text(
    "link_command",
    "Your own link, as in 'clang++ -Wl,--gc-sections {objects} -o {output}'. "
    "Without it, lld joins all objects and keeps every function.",
)
SIZE = flags.text("size_command", "Prints the bytes to count, as in 'gzip -c {output} | wc -c'.")


def print_verdict(verdict: "Verdict", as_json: bool) -> None:
    from es.report.text import verdict_text

    print(json.dumps(verdict.to_json(), indent=1) if as_json else verdict_text(verdict))


def open_corpora(
    paths: Sequence[str], toolchain: Clang, edits: FlagEdits | None = None
) -> list[Corpus]:
    """Opens each folder, and each data set that `dataset:NAME` stands for."""
    named = [DatasetName.spelt_by(path) or Path(path).expanduser() for path in paths if path]
    unique = {folder.resolve(): folder for each in named for folder in _folders(each, toolchain)}
    corpora = [Corpus(path, toolchain, edits or FlagEdits()) for path in unique.values()]
    names = [corpus.name for corpus in corpora]
    for corpus in corpora:
        if names.count(corpus.name) > 1:
            corpus.name = str(corpus.path)
        made_with = corpus.index.get("compiler", {}).get("version")
        if made_with and made_with != toolchain.version:
            notice(
                f"{corpus.path} was made with clang {made_with}, and is now compiled with clang "
                f"{toolchain.version}. Name your build's clang with --clang_path."
            )
    return corpora


def open_corpus(path: str, toolchain: Clang) -> Corpus:
    """Opens a folder or one data set, for work that cannot take a whole split."""
    if named := DatasetName.spelt_by(path):
        named.require_one()
    return open_corpora([path], toolchain)[0]


def _folders(named: DatasetName | Path, toolchain: Clang) -> list[Path]:
    if isinstance(named, Path):
        if os.path.isdir(named / ".recording"):
            raise InputError(
                f"{named} is an output folder of es_shrink, and not a corpus.",
                "Only es_trainer --problem program, and es_eval of such a policy, take one.",
            )
        if not os.path.exists(named) and str(named) in dataset_names():
            raise InputError(f"There is no folder {named}.", f"The data set is dataset:{named}.")
        return [named]
    return DatasetFolder.in_cache().corpora(named, toolchain, usable_cores())


def warn_of_mismatch(policy: Policy, corpora: Sequence[Corpus]) -> None:
    groups = [corpus.modules for corpus in corpora]
    uses = [(modules[0].target, usual_level(modules), first_lto(modules)) for modules in groups]
    if policy.allocators and any(m[0].facts.lto_to_come for m in groups):
        notice("A policy for register allocation does not apply under LTO. Use a build without it.")
    uses = [use for use in uses if not (policy.only_allocates and use[2])]
    for warning in dict.fromkeys(policy.mismatch(*use) for use in uses):
        if warning:
            notice(warning)


def chosen_names(values: flags.Values, flag: str, known: Sequence[str]) -> tuple[str, ...]:
    """The names that a flag lists, in the order of the known ones."""
    given = values[flag].value or []
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"--{flag} has no {unknown[0]!r}.", f"It takes {', '.join(known)}.")
    return tuple(name for name in known if name in given)
