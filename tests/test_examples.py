"""The researchers' walk-through and the programs in examples/, run as a reader would run them."""

import importlib.util
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import es
import es.env
from tests.dataset_support import install_programs

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/research.md").read_text(encoding="utf-8")
WALK_THROUGH, REFERENCE = PAGE.split("\n## The Python API\n")
EXAMPLES = dict(
    re.findall(r"## ([^\n]*)\n(?:(?!## ).)*?```python\n(.*?)```", WALK_THROUGH, re.DOTALL)
)
# What must hold after each example, among its own names.
OUTCOMES = {
    "Evaluate a policy": lambda verdict, calls, **_: verdict.policy_bytes > 0 and calls,
    "Write a reward": lambda verdict, **_: es.load_policy("mine.json") == verdict.policy,
    "Log transitions": lambda frame, **_: set(frame.action) == {0, 1} and frame.callee.all(),
    "Step through a compile": lambda info, **_: "error" not in info,
    "Compare agents": lambda standing, **_: (standing.modules, standing.problems) == (5, 0),
    "Learn what actions save": lambda predicted, real, **_: real / 2 < predicted < 2 * real,
}
SLOW = ("Write a reward", "Compare agents", "Learn what actions save")


@pytest.mark.parametrize(
    "title", [pytest.param(t, marks=[pytest.mark.slow] * (t in SLOW)) for t in EXAMPLES]
)
def test_an_example_of_the_walk_through_works(title, corpus_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("corpus").symlink_to(corpus_path)
    exec(EXAMPLES[title], names := {})
    assert OUTCOMES[title](**names)


def test_the_examples_are_short_and_use_only_public_names():
    assert set(EXAMPLES) == set(OUTCOMES)
    for code in EXAMPLES.values():
        assert len(code.splitlines()) < 15
        assert set(re.findall(r"\bes\.(\w+)", code)) <= {"env", *es.__all__}


def test_the_reference_names_all_that_the_environments_export():
    assert [name for name in es.env.__all__ if not re.search(rf"`{name}\b", REFERENCE)] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "needs", "arguments", "printed"),
    [
        ("q_learning.py", "numpy", ["scramble.c", "4"], r"\d+ bytes against \d+"),
        ("optuna_search.py", "optuna", ["median.cpp", "4"], r"saves -?\d+ bytes"),
        ("ppo.py", "stable_baselines3", ["board", "1"], r"agent='trained', modules=4.*problems=0"),
    ],
)
def test_a_program_runs(file, needs, arguments, printed, corpus_path, tmp_path):
    if not importlib.util.find_spec(needs):
        pytest.skip(f"{needs} is not installed")
    command = [sys.executable, ROOT / "examples" / file, corpus_path, *arguments]
    assert re.search(printed, subprocess.check_output(command, cwd=tmp_path, text=True))


@pytest.mark.slow
def test_a_newcomer_reaches_the_leaderboard_in_under_20_lines(tmp_path, monkeypatch):
    """Two small programs stand in for those of the split, so that no mirror is needed."""
    install_programs(tmp_path / "cache", monkeypatch)
    monkeypatch.chdir(tmp_path)
    example = ROOT / "examples/leaderboard.py"
    assert len(example.read_text().splitlines()) < 20
    runpy.run_path(str(example))
    header, row = (line.split(",") for line in Path("board/leaderboard.csv").read_text().split())
    standing = dict(zip(header, row, strict=True))
    assert (standing["agent"], standing["modules"], standing["problems"]) == ("tidy_up", "3", "0")
    assert float(standing["speedup"]) > 0
