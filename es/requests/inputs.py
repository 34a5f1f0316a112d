"""Flags that name a compiler, corpora, a policy or a link, and opening what they name."""

import json
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from es.compilers.base import first_lto, usual_level
from es.compilers.clang.corpus import Clang, Corpus
from es.compilers.clang.flags import FlagEdits
from es.policy.policy import Policy
from es.report.text import verdict_text
from es.report.verdict import Verdict
from es.requests.keywords import notice


def define_clang_flag(values: flags.FlagValues) -> None:
    flags.DEFINE_string("clang_path", None, "The compiler; by default, clang on PATH.", values)


def define_json_flag(values: flags.FlagValues) -> None:
    flags.DEFINE_bool("json", False, "Print the result as JSON, for scripts.", values)


def print_verdict(verdict: Verdict, as_json: bool) -> None:
    print(json.dumps(verdict.to_json(), indent=1) if as_json else verdict_text(verdict))


def define_link_flag(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "link_command",
        None,
        "Your own link, as in 'clang++ -Wl,--gc-sections {objects} -o {output}'. "
        "Without it, lld joins all objects and keeps every function.",
        values,
    )


def define_size_flag(values: flags.FlagValues) -> None:
    meaning = "Prints the bytes to count, as in 'gzip -c {output} | wc -c'."
    flags.DEFINE_string("size_command", None, meaning, values)
    # An unset shell variable must not quietly change what is counted.
    flags.register_validator("size_command", lambda text: text != "", "it is empty", values)


def open_corpora(
    paths: Sequence[str], toolchain: Clang, edits: FlagEdits | None = None
) -> list[Corpus]:
    unique = {Path(path).expanduser().resolve(): Path(path).expanduser() for path in paths if path}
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


def warn_of_mismatch(policy: Policy, corpora: Sequence[Corpus]) -> None:
    groups = [corpus.modules for corpus in corpora]
    uses = [(modules[0].target, usual_level(modules), first_lto(modules)) for modules in groups]
    if policy.allocators and any(m[0].facts.lto_to_come for m in groups):
        notice("A policy for register allocation does not apply under LTO. Use a build without it.")
    uses = [use for use in uses if not (policy.only_allocates and use[2])]
    for warning in dict.fromkeys(policy.mismatch(*use) for use in uses):
        if warning:
            notice(warning)
