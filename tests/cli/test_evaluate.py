import json

import pytest

from es.policy.file import write_policy
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Policy, TrainedOn
from es.ship.policies import load_policy
from tests.support import INLINE_NONE, run


@pytest.fixture
def evaluate(corpus_path, toolchain, tmp_path):
    def evaluate(policy, *flags, thresholds="", **options):
        write_policy(policy, tmp_path / "policy.json")
        places = ["--corpora", corpus_path, "--clang_path", toolchain.clang]
        chosen = ["--policy", tmp_path / "policy.json", f"--thresholds={thresholds}"]
        return run("es_eval", *places, *chosen, *flags, **options)

    return evaluate


@pytest.mark.slow
def test_a_losing_policy_fails_the_job_and_shows_its_worst_modules(evaluate, tmp_path):
    report = tmp_path / "report.html"
    done = evaluate(INLINE_NONE, "--min_gain", 0, "--report", report, thresholds="25", expect=1)
    assert "worse than the default" in done.stdout
    assert "A plain -inline-threshold saves" in done.stdout
    assert "Worst modules" in done.stdout
    assert "-inline-threshold=25" in done.stdout
    assert "below --min_gain" in done.stderr
    assert "worse than the default" in report.read_text()


@pytest.mark.slow
def test_a_stale_policy_for_another_target_gets_one_warning_and_a_count(evaluate):
    decisions = Decisions({FunctionKey("scramble"): False, FunctionKey("long_gone"): True})
    policy = Policy(decisions=decisions, trained_on=TrainedOn("22", "riscv32", "O2"))
    done = evaluate(policy, "--json")
    result = json.loads(done.stdout)
    assert (result["decisions"], result["decisions_applicable"]) == (2, 1)
    assert result["baseline_bytes"] == result["policy_bytes"] < result["baseline_object_bytes"]
    assert done.stderr.count("trained for riscv32 at -O2") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--polcy", "x"], "Did you mean: policy"),
        (["--report", "/nowhere/report.html"], "existing folder"),
        (["--link_command", "ld -o out"], "needs {objects} and {output}"),
        (["--corpora", "/nowhere"], "corpus_description.json"),
    ],
)
def test_bad_input_gets_one_message(evaluate, flags, said):
    (message,) = evaluate(INLINE_NONE, *flags, expect=2).stderr.splitlines()
    assert said in message


@pytest.mark.slow
def test_where_the_pretrained_policy_abstains_it_says_why_and_what_to_try(evaluate):
    said = evaluate(load_policy("pretrained")).stdout
    assert "(little code from the C++ standard library): 4" in said
    assert "saves nothing" in said and "es_tune fits any code" in said
