"""Autophase's features, the sizes by level, and several observations at once."""

import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from es.compilers.clang.execute import file_text_bytes
from es.env import LogTransitions, autophase
from tests.support import C_SOURCES, SIZE_FLAGS, make_corpus

# What CompilerGym's own pass counts in autophase.ll, when it is built against LLVM 19.
COUNTS = {
    "BBNumArgsHi": 1,
    "onePred": 1,
    "onePredOneSuc": 1,
    "oneSuccessor": 1,
    "twoPred": 1,
    "twoSuccessor": 2,
    "morePreds": 2,
    "BB03Phi": 1,
    "BBNoPhi": 5,
    "BeginPhi": 1,
    "BranchCount": 2,
    "returnInt": 2,
    "CriticalCount": 7,
    "NumEdges": 9,
    "const32Bit": 10,
    "const64Bit": 9,
    "numConstZeroes": 8,
    "numConstOnes": 13,
    "UncondBranches": 1,
    "binaryConstArg": 3,
    "NumAddInst": 1,
    "NumAllocaInst": 2,
    "BlockLow": 6,
    "NumBrInst": 2,
    "NumCallInst": 7,
    "NumGetElementPtrInst": 1,
    "NumICmpInst": 1,
    "NumLoadInst": 1,
    "NumPHIInst": 2,
    "NumRetInst": 2,
    "NumStoreInst": 1,
    "NumSubInst": 1,
    "NumXorInst": 1,
    "NumZExtInst": 1,
    "TotalBlocks": 6,
    "TotalInsts": 28,
    "TotalMemInst": 13,
    "TotalFuncs": 6,
    "ArgsPhi": 6,
    "testUnary": 5,
}


def test_autophase_counts_what_compilergym_does():
    found = autophase.features(Path(__file__).with_name("autophase.ll").read_bytes())
    assert len(found) == 56
    assert {name: n for name, n in zip(autophase.NAMES, found, strict=True) if n} == COUNTS


def test_several_observations_come_as_a_dict(started, tmp_path):
    kinds = list(started.observations)
    with LogTransitions(started.fork(observation=kinds), tmp_path / "log.db") as env:
        seen, names = env.unwrapped.observe(), env.unwrapped.observation_names
        assert seen in env.observation_space
        assert np.array_equal(seen[kinds[0]], started.observe())
        total = seen["autophase"][names["autophase"].index("TotalInsts")]
        assert total == seen["instructions"].sum() > 0
        assert set(env.step(started.legal_actions()[0])[0]) == set(kinds)
    with closing(sqlite3.connect(tmp_path / "log.db")) as database:
        logged = database.execute("SELECT autophase_TotalInsts, ir FROM transitions").fetchall()
    assert logged == [(total, seen["ir"])]


def test_the_sizes_at_two_levels_do_not_depend_on_the_corpus_own(make, toolchain, tmp_path):
    def sizes(**settings):
        env = make("Passes", observation="sizes", modules=[source.name], **settings)
        seen, info = env.reset()
        assert np.array_equal(env.step("sroa")[0], seen)
        return dict(zip(env.unwrapped.observation_names, seen, strict=True)), info["baseline_bytes"]

    (source,) = (each for each in C_SOURCES if each.name == "frame.c")
    at_oz, baseline = sizes(corpus=make_corpus(toolchain.clang, tmp_path / "Oz", [source]))
    assert at_oz["bytes_O0"] > at_oz["bytes_Oz"] == baseline
    assert at_oz["instructions_O0"] > at_oz["instructions_Oz"] > 0
    at_o3, baseline = sizes(
        corpus=make_corpus(toolchain.clang, tmp_path, [source], [*SIZE_FLAGS, "-O3"])
    )
    subprocess.run([toolchain.clang, *SIZE_FLAGS, "-c", source, "-o", tmp_path / "a.o"], check=True)
    assert at_oz["bytes_Oz"] == file_text_bytes(tmp_path / "a.o", toolchain)
    assert at_o3["bytes_Oz"] == pytest.approx(at_oz["bytes_Oz"], rel=0.03)
    assert at_o3["bytes_Oz"] < 0.9 * baseline
