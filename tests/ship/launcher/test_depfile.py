"""Make and Ninja rebuild when the policy changes, and only then, whatever its path."""

import os
from pathlib import Path

import pytest

from tests.ship.launcher.support import RETUNED, TUNED, need, saved, succeed
from tests.support import script

COMPILE = "./launching-clang {phony} -Oz -MMD -c a.c -o a.o && echo >> compiles"
BUILD_FILES = {
    "make": ("Makefile", "a.o: a.c\n\t{compile}\n-include a.d\n"),
    "ninja": (
        "build.ninja",
        "rule cc\n  command = {compile}\n  depfile = a.d\nbuild a.o: cc a.c\n",
    ),
}


@pytest.mark.parametrize(
    "folder", ["2026-12-25T17:30", "a b#c$d é(1),+@~!{}", "lr=0.1;50%|[x]*?\\'\"\t"]
)
@pytest.mark.parametrize(("tool", "phony"), [("make", ""), ("make", "-MP"), ("ninja", "-MP")])
def test_the_next_build_follows_the_policy(tool, phony, folder, monkeypatch):
    need(tool)
    name, rules = BUILD_FILES[tool]
    Path(name).write_text(rules.format(compile=COMPILE.format(phony=phony)))
    Path("a.c").write_text("int f(void) { return 0; }\n")
    Path(folder).mkdir()
    policy = saved(TUNED, Path(folder, "policy.json"))
    monkeypatch.setenv("POLICY", str(policy))
    script(Path("launching-clang"), 'exec es_cc --policy "$POLICY" clang "$@"')

    def compiles():
        succeed(tool)
        return Path("compiles").read_text().count("\n")

    assert [compiles(), compiles()] == [1, 1]
    later = Path("a.o").stat().st_mtime + 1
    os.utime(saved(RETUNED, policy), (later, later))
    assert compiles() == 2
