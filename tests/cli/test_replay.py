import json

import pytest

from es.policy.file import write_policy
from tests.support import FIXTURES, INLINE_NONE, run


@pytest.fixture
def replay(corpus_path, toolchain):
    common = ["--corpus", corpus_path, "--clang_path", toolchain.clang, "--num_workers", 1]
    return lambda *flags, expect=0: run("es_replay", *common, *flags, expect=expect)


@pytest.mark.slow
def test_record_check_and_merge(replay, tmp_path):
    good, stale, both = (tmp_path / f"{name}.json" for name in ("good", "stale", "both"))
    write_policy(INLINE_NONE, tmp_path / "policy.json")
    done = replay("--trajectories", good, "--record", tmp_path / "policy.json")
    assert "5 of 5 trajectories replay to their recorded size" in done.stdout

    true = json.loads(good.read_text())
    wrong = {"median.cpp": {"default": {**true["median.cpp"]["default"], "reward": 1}}}
    foreign = {"other.o": {"default": {"reward": 7, "action_list": [1]}}}
    stale.write_text(json.dumps(wrong | foreign))
    done = replay("--trajectories", f"{stale},{good}", "--output_path", both, "--json", expect=1)
    result = json.loads(done.stdout)
    size = true["median.cpp"]["default"]["reward"]
    assert (result["trajectories"], result["confirmed"]) == (7, 5)
    assert {problem["module"]: problem["reason"] for problem in result["problems"]} == {
        "median.cpp": f"{size:,} bytes where 1 are recorded",
        "other.o": "not in the corpus",
    }
    assert json.loads(both.read_text()) == true | foreign


def test_a_file_for_another_corpus_is_refused(replay):
    done = replay("--trajectories", FIXTURES / "best_trajectory_repo.json", expect=2)
    assert "Give the corpus that it was recorded on" in done.stderr
