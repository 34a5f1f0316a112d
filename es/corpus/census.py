"""What a corpus holds, and a quick trial of what it may gain. Neither opens every module."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from es.compilers.clang.corpus import Corpus, Module
from es.compilers.clang.extraction.notes import Skip
from es.policy.initial import RULE_ONLY
from es.policy.policy import Policy
from es.runs.runner import JobRunner, require_some_success

_FLAG_SAMPLE = 2_000
_CALL_SITE_SAMPLE, _CALL_SITE_SAMPLE_BYTES = 24, 8 << 20
_TRIAL_SAMPLE, _TRIAL_SAMPLE_BYTES = 40, 24 << 20
_FEWEST_SAMPLED = 4


@dataclass(frozen=True)
class CallSites:
    """A count of the calls that the inliner asks about when it decides as at -Oz."""

    total: int  # An estimate, unless every module was compiled.
    sampled_modules: int
    modules_without_any: int
    failures: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Census:
    """A summary of a corpus: its size, its flags, and what es_corpus skipped."""

    modules: int
    bitcode_bytes: int
    compiler: str | None
    sampled_modules: int  # Those whose flags give the next three counts.
    targets: Mapping[str, int]
    levels: Mapping[str, int]
    lto: Mapping[str, int]
    has_thinlto: bool
    notes: Sequence[str]
    skipped: Sequence[Skip]


def take_census(corpus: Corpus) -> Census:
    """Summarises a corpus. A missing or empty file in any module is an error."""
    bitcode_bytes = sum(corpus.file_sizes(".bc"))
    if not corpus.override:
        corpus.file_sizes(".cmd")
    if corpus.has_thinlto:
        corpus.file_sizes(".thinlto.bc")
    sample = _shuffled(corpus, _FLAG_SAMPLE)
    return Census(
        len(corpus.modules),
        bitcode_bytes,
        corpus.index.get("compiler", {}).get("version"),
        len(sample),
        targets=_counts(module.target for module in sample),
        levels=_counts(module.level for module in sample),
        lto=_counts("thin" if corpus.has_thinlto else module.lto or "none" for module in sample),
        has_thinlto=corpus.has_thinlto,
        notes=corpus.index.get("notes", []),
        skipped=[Skip(row["file"], row["reason"]) for row in corpus.index.get("skipped", [])],
    )


def count_call_sites(corpus: Corpus, bitcode_bytes: int, runner: JobRunner) -> CallSites:
    """Counts the call sites of a sample, and scales the count by bytes of bitcode."""
    sample = _capped_sample(corpus, _CALL_SITE_SAMPLE, _CALL_SITE_SAMPLE_BYTES)
    results = runner.run([(module, module.job(Policy(RULE_ONLY))) for module in sample])
    require_some_success(sample, results)
    pairs = list(zip(sample, results, strict=True))
    counts = {module: result.decision_count for module, result in pairs if not result.failure}
    share = sum(module.bitcode.size for module in counts) / bitcode_bytes
    return CallSites(
        round(sum(counts.values()) / share),
        len(sample),
        list(counts.values()).count(0),
        {module.name: result.failure.message for module, result in pairs if result.failure},
    )


def trial_sample(corpus: Corpus) -> list[Module]:
    """The modules that a quick trial builds."""
    return _capped_sample(corpus, _TRIAL_SAMPLE, _TRIAL_SAMPLE_BYTES)


def _capped_sample(corpus: Corpus, count: int, max_bytes: int) -> list[Module]:
    """A sample in the corpus's order, capped in bytes since a large module takes seconds."""
    chosen: set[Module] = set()
    for module in _shuffled(corpus, count):
        chosen.add(module)
        max_bytes -= module.bitcode.size
        if max_bytes <= 0 and len(chosen) >= _FEWEST_SAMPLED:
            break
    return [module for module in corpus.modules if module in chosen]


def _shuffled(corpus: Corpus, count: int) -> list[Module]:
    return random.Random(0).sample(corpus.modules, min(count, len(corpus.modules)))


def _counts(values: Iterable[str]) -> dict[str, int]:
    return dict(Counter(values).most_common())
