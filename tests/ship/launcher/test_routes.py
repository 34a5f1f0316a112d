"""What ships through es_cc is what was measured."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from es.binaries.image_size import image_bytes
from es.binaries.sizes import object_sizes
from es.compilers.clang.execute import execute, plain_command
from es.depfile import prerequisites
from es.jobs import Output
from es.policy.policy import TrainedOn
from es.ship.policies import PRETRAINED
from tests.ship.launcher.support import (
    MEDIAN,
    TUNED,
    by_callee,
    compiled,
    es_cc,
    need,
    saved,
    succeed,
)
from tests.support import (
    INLINE_ALL,
    INLINE_NONE,
    SIZE_FLAGS,
    command,
    randomised,
    remembering,
    run,
    script,
)


@pytest.fixture(params=["network", "callees", "both", "memory"])
def policy(request, network):
    noisy = randomised(network, scale=1.0)
    both = replace(TUNED, network=INLINE_NONE.network)
    policies = {"network": noisy, "callees": TUNED, "both": both, "memory": remembering(network)}
    return policies[request.param]


@pytest.fixture
def module(corpus):
    return next(module for module in corpus.modules if module.name == MEDIAN.name)


@pytest.mark.slow
def test_the_object_equals_the_measured_one(policy, module, toolchain, clang):
    measured = execute(module.job(policy, Output.OBJECT), toolchain).object
    launcher = es_cc(saved(policy, "policy.json"), clang)
    assert compiled(launcher, flags=[*SIZE_FLAGS, "-Werror"]) == measured
    assert measured != compiled([clang], flags=SIZE_FLAGS)

    shutil.copy(module.bitcode.path, "module.bc")
    replay = plain_command(module.job(), toolchain)
    succeed(*es_cc("policy.json", "--source", module.source, *replay))
    assert Path("module.o").read_bytes() == measured


@pytest.mark.slow
def test_the_other_clang_takes_every_route(policy, second_toolchain):
    other = second_toolchain.clang
    assert compiled(es_cc(saved(policy, "policy.json"), other)) != compiled([other])


def test_a_level_is_found_wherever_it_is_given(clang):
    launcher = es_cc(saved(TUNED, "policy.json"), clang)
    Path("flags").write_text("-Oz\n")
    expected = compiled(launcher)
    assert compiled(launcher, flags=["@flags"]) == expected
    assert compiled(launcher, flags=["--config=./flags"]) == expected


@pytest.mark.slow
def test_clang_cl():
    need("clang-cl")
    Path("a.c").write_text("int v;\nstatic int tiny() { return v; }\nint g() { return tiny(); }\n")
    launcher = es_cc(saved(by_callee(("tiny", False)), "policy.json"), "clang-cl")
    for compiler, kept in ((["clang-cl"], False), (launcher, True)):
        succeed(*compiler, "/O1", "/WX", "/c", "a.c")
        assert (b"tiny" in Path("a.obj").read_bytes()) == kept
    assert "tiny" in succeed(*launcher, "/O1", "/E", "a.c").stdout


def test_a_policy_for_cxx_leaves_c_files_alone(clang, toolchain):
    trained_on = TrainedOn(toolchain.version, toolchain.target, "Oz", cxx_only=True)
    launcher = es_cc(saved(replace(INLINE_NONE, trained_on=trained_on), "policy.json"), clang)
    for name, is_plain in (("a.c", True), ("a.cpp", False)):
        Path(name).write_text("int v;\nstatic int f() { return v; }\nint g() { return f(); }\n")
        assert (compiled(launcher, name) == compiled([clang], name)) == is_plain


def test_without_a_policy_the_pretrained_one_applies(clang):
    Path("a.cpp").write_text(
        "#include <map>\nint count(std::map<int, long> &seen, int key) { return ++seen[key]; }"
    )
    succeed("es_cc", clang, "-Oz", "-MMD", "-c", "a.cpp")
    assert PRETRAINED.name in Path("a.d").read_text()
    assert image_bytes(Path("a.o").read_bytes()) < image_bytes(compiled([clang], "a.cpp"))
    assert compiled(command("es_cc", clang)) == compiled([clang])


def test_a_recorded_command_line_is_the_same_each_time(clang):
    launcher, flags = es_cc(saved(TUNED, "policy.json"), clang), ["-Oz", "-frecord-command-line"]
    first = compiled(launcher, flags=flags)
    assert b"forceattrs" in first
    assert compiled(launcher, flags=flags) == first


def test_the_policy_is_a_dependency_even_where_it_does_nothing_yet(clang):
    Path("run").mkdir()
    policy = saved(by_callee(), Path("run/policy.json").absolute())
    compiled(es_cc("run", clang), flags=["-Oz", "-MMD"])
    assert str(policy) in prerequisites(Path("compiled.d"))


def test_libcxx_names_match_whatever_their_version_tag(clang, monkeypatch, tmp_path):
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path / "cache"))
    Path("a.cpp").write_text(
        "[[gnu::abi_tag(TAG)]] inline int next(int x) { return x + 1; }\n"
        "int f(int x) { return next(x); }\n"
    )
    launcher = es_cc(saved(by_callee(("_Z4nextB*i", False)), "policy.json"), clang)
    for tag in ("ne190107", "nqe220100", "ne190107"):
        made = compiled(launcher, "a.cpp", ["-Oz", f'-DTAG="{tag}"'])
        assert f"_Z4nextB{len(tag)}{tag}i" in object_sizes(made, by_function=True).functions


def test_a_mismatch_is_named_once_and_not_in_a_configure_check(clang, monkeypatch, tmp_path):
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path / "cache"))
    saved(replace(TUNED, trained_on=TrainedOn("22.1.0", "riscv32-none-elf", "Oz")), "policy.json")
    shutil.copy(MEDIAN.with_name("scramble.c"), "conftest.c")
    launcher = es_cc("policy.json", clang, "--target=thumbv7em-none-eabi", "-O2", "-c")
    said = [succeed(*launcher, source).stderr for source in ("conftest.c", MEDIAN, MEDIAN)]
    assert said[0] == said[2] == ""
    assert "riscv32 at -Oz and is used for thumbv7em at -O2" in said[1]


@pytest.mark.parametrize(
    ("policy", "dropped"),
    [(INLINE_ALL, "-enable-ml-inliner*"), (TUNED, "-forceattrs*"), (TUNED, "-print-before*")],
)
def test_a_compiler_that_ignores_the_policy_is_an_error(clang, policy, dropped):
    # It is honest while it is probed, and then swaps one flag for a harmless one.
    swap = f'case "$word" in {dropped}) word=-stats=false;; esac; set -- "$@" "$word"'
    body = f'case "$*" in *median*) for word; do shift; {swap}; done;; esac\nexec "{clang}" "$@"'
    wrapper = script(Path("wrapper").absolute(), body)
    words = ["--policy", saved(policy, "policy.json"), wrapper, "-Oz", "-c", MEDIAN]
    assert "ignored the policy" in run("es_cc", *words, "-o", "a.o", expect=2).stderr
    assert not os.path.exists("a.o")


@pytest.mark.slow
@pytest.mark.parametrize(
    "target", ["riscv32-none-elf", "wasm32", "arm64-apple-macos13", "x86_64-windows-msvc"]
)
def test_other_targets(clang, target):
    if target[:4] not in succeed(clang, "--print-targets").stdout.replace("-", "_"):
        pytest.skip(f"this clang has no back end for {target}")
    Path("a.c").write_text("int v;\nstatic int f() { return v; }\nint g() { return f(); }\n")
    policy = saved(by_callee(("f", False)), "policy.json")
    flags = ["-Oz", f"--target={target}", "-S", "-emit-llvm", "-Werror", "-o", "-", "a.c"]
    assert "@f(" in succeed(*es_cc(policy, clang), *flags).stdout
    assert "@f(" not in succeed(clang, *flags).stdout
