"""The public API, and the examples on its page."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import es

PAGE = (Path(__file__).parents[1] / "docs/research.md").read_text(encoding="utf-8")


def test_the_examples_print_what_the_page_says(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    _, reference = PAGE.split("\n## The Python API\n")
    examples = re.findall(r"```python\n(.*?)```", reference, re.DOTALL)
    assert examples
    names = {}
    for example in examples:
        exec(example, names)
        promised = re.findall(r"print\(.*\)  # (.*)", example)
        assert promised
        assert capsys.readouterr().out.splitlines() == promised


@pytest.mark.parametrize("name", es.__all__)
def test_a_public_name_exists_and_is_on_the_page(name):
    assert getattr(es, name).__name__ == name
    assert name in dir(es)
    assert re.search(rf"`{name}\b", PAGE)


def test_other_names_are_not_public():
    inner = {name for module in es._MODULES for name in vars(importlib.import_module(module))}
    inner = {name for name in inner - set(es.__all__) if name[0].isupper()}
    assert "FunctionObjective" in inner
    assert not [name for name in inner - {"TYPE_CHECKING"} if hasattr(es, name)]


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from es import InputError", {"numpy", "scipy", "sklearn"}),
        (
            "from es import BlackboxLearner, MonteCarlo, TrustRegion\n"
            "for o in MonteCarlo(), TrustRegion(): list(BlackboxLearner(o, sum, [0]).steps(2))",
            {"scipy", "sklearn", "gin", "grpc", "es.compilers.clang"},
        ),
    ],
)
def test_imports_are_lazy(code, unwanted):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    assert not unwanted & set(subprocess.check_output(command, text=True).split())
