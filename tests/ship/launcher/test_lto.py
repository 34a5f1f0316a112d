"""Decisions that only the link can take: `scramble` lies in a module of its own."""

from pathlib import Path

import pytest

from es.binaries.elf import Elf
from es.compilers.clang.plugin.build import find_plugin
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Policy
from tests.ship.launcher.support import by_callee, compiled, es_cc, saved, succeed
from tests.support import INLINE_ALL, run

SOURCES = {
    "main.c": "int mix(int);\nint main(int n, char** v) { return mix(n) + mix(n + 1) == 7; }\n",
    "mix.c": "volatile int v = 1;\nint mix(int x) { return (x * v + v) / v * (x - v) % v; }\n",
}
BY_CALLER = Policy(decisions=Decisions({}, {(FunctionKey("main"), FunctionKey("mix")): True}))


@pytest.fixture(autouse=True)
def sources():
    for name, text in SOURCES.items():
        Path(name).write_text(text)


def keeps_mix():
    succeed("./app")
    elf = Elf(Path("app").read_bytes())
    return "mix" in map(elf.symbol_name, elf.symbols)


def build(compiler, lto):
    said = [succeed(*compiler, "-Oz", "-Werror", lto, "-c", name).stderr for name in SOURCES]
    link = [lto, "-Werror", "-fuse-ld=lld", "-Wl,--gc-sections", "main.o", "mix.o", "-o", "app"]
    return "".join([*said, succeed(*compiler, *link).stderr])


@pytest.mark.slow
@pytest.mark.parametrize("lto", ["-flto", "-flto=thin"])
@pytest.mark.parametrize(
    "policy",
    [
        by_callee(("mix", True)),
        pytest.param(BY_CALLER, marks=pytest.mark.slow),
        pytest.param(INLINE_ALL, marks=pytest.mark.slow),
    ],
)
def test_the_policy_holds_in_the_link(clang, toolchain, policy, lto):
    if not policy.decisions.callees and find_plugin(toolchain) is None:
        pytest.skip("this clang cannot build the plugin")
    build([clang], lto)
    assert keeps_mix()
    assert build(es_cc(saved(policy, "policy.json"), clang), lto) == ""
    assert not keeps_mix()


@pytest.mark.slow
@pytest.mark.parametrize("lto", ["-flto", "-flto=thin"])
def test_decisions_by_callee_hold_in_the_other_clangs_link(second_toolchain, lto):
    build(es_cc(saved(by_callee(("mix", True)), "policy.json"), second_toolchain.clang), lto)
    assert not keeps_mix()


def test_without_a_plugin_a_network_says_so_once_and_pairs_are_refused(clang, monkeypatch):
    monkeypatch.setenv("ES_INLINER_PLUGIN", "0")
    said = build(es_cc(saved(INLINE_ALL, "policy.json"), clang), "-flto")
    assert said.count("compile step only") == 1
    assert keeps_mix()
    words = ["--policy", saved(BY_CALLER, "policy.json"), clang, "-Oz", "-c", "main.c"]
    assert "decides by caller" in run("es_cc", *words, expect=2).stderr


@pytest.mark.slow
def test_decisions_by_caller_apply_without_lto_too(clang, toolchain):
    if find_plugin(toolchain) is None:
        pytest.skip("this clang cannot build the plugin")
    Path("both.c").write_text("".join(SOURCES.values()))
    assert compiled(es_cc(saved(BY_CALLER, "p.json"), clang), "both.c") != compiled(
        [clang], "both.c"
    )
