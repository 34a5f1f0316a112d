import json
import os
import shutil

import pytest

from es.compilers.clang.corpus import Corpus
from es.corpus.census import count_call_sites, take_census, trial_sample
from es.errors import InputError
from es.report.corpus import describe, warnings
from es.runs.runner import JobRunner
from tests.support import FIXTURES


def copies(path, toolchain, count, **description):
    """Of a module with two call sites."""
    for suffix in (".bc", ".cmd"):
        first = shutil.copy(FIXTURES / f"corpus_v1/lib/step.c{suffix}", path / f"0{suffix}")
        for number in range(1, count):
            os.link(first, path / f"{number}{suffix}")
    description["modules"] = list(map(str, range(count)))
    (path / "corpus_description.json").write_text(json.dumps(description))
    return Corpus(path, toolchain)


def test_a_large_corpus_is_only_sampled(tmp_path, toolchain, pool):
    corpus, runner = copies(tmp_path, toolchain, 2_100), JobRunner(pool)
    census = take_census(corpus)
    sites = count_call_sites(corpus, census.bitcode_bytes, runner)
    assert (sites.total, runner.compiles, len(trial_sample(corpus))) == (4_200, 24, 40)
    text = describe("corpus", census, sites)
    assert "about 4,200, from 24 modules" in text
    assert "-Oz, in a sample of 2,000" in text
    assert warnings(census) == []


def test_link_step_modules_need_their_indexes(tmp_path, toolchain):
    corpus = copies(tmp_path, toolchain, 1, has_thinlto=True)
    with pytest.raises(InputError, match=r"0\.thinlto\.bc"):
        take_census(corpus)
    shutil.copy(tmp_path / "0.bc", tmp_path / "0.thinlto.bc")
    (route,) = warnings(take_census(corpus))
    assert "the linker's inlining" in route


def test_mixed_architectures_are_warned_of(tmp_path, toolchain):
    corpus = copies(tmp_path, toolchain, 2)
    (tmp_path / "1.cmd").unlink()
    (tmp_path / "1.cmd").write_bytes(b"-cc1\0-triple\0thumbv7em-none-eabi\0-Oz\0")
    (warning,) = warnings(take_census(corpus))
    assert "several architectures" in warning
