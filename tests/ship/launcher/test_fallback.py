"""es_cc passes every compile that plain clang passes, and says so where the policy had to go."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from es.policy.names import Decisions
from es.policy.policy import TrainedOn
from tests.ship.launcher.support import by_callee, compiled, es_cc, saved, succeed
from tests.support import INLINE_NONE, script

NEEDS_INLINING = {
    "operand": 'static void put(int n) { __asm__ volatile("/* %0 */" :: "i"(n)); }',
    "assertion": """
        __attribute__((error("not a constant"))) void bug(void);
        static void put(int n) { if (!__builtin_constant_p(n)) bug(); }""",
}
CALLS = "\nvoid f(void) { put(1); put(2); }\n"
BY_NAME = by_callee(("put", "a.c", False))
POLICIES = {"attributes": BY_NAME, "channel": INLINE_NONE}


def falls_back(policy, compiler, clang, flags=("-Oz",)):
    """The one warning of a compile that gave plain clang's object."""
    done = succeed(*es_cc(saved(policy, "p.json"), compiler), *flags, "-c", "a.c", "-o", "a.o")
    assert Path("a.o").read_bytes() == compiled([clang], "a.c", flags)
    (warning,) = done.stderr.splitlines()
    assert "a.c" in warning
    assert "so it is built without" in warning
    return warning


@pytest.mark.parametrize("route", POLICIES)
@pytest.mark.parametrize(("kind", "cause"), [("operand", "'i'"), ("assertion", "not a constant")])
def test_code_that_needs_a_call_inlined(clang, route, kind, cause):
    Path("a.c").write_text(NEEDS_INLINING[kind] + CALLS)
    assert cause in falls_back(POLICIES[route], clang, clang)


@pytest.mark.slow
def test_the_same_through_the_plugin(clang, plugin):
    Path("a.c").write_text(NEEDS_INLINING["operand"] + CALLS)
    (put,) = BY_NAME.decisions.callees
    by_caller = replace(BY_NAME, decisions=Decisions(pairs={(put._replace(name="f"), put): False}))
    falls_back(by_caller, clang, clang)


def test_a_compiler_that_crashes_under_the_policy(clang):
    Path("a.c").write_text("static void put(int n) {}" + CALLS)
    body = f'case "$*" in *a.c*forceattrs*) kill -SEGV $$;; esac; exec {clang} "$@"'
    falls_back(BY_NAME, script(Path("clang").absolute(), f"ulimit -c 0; {body}"), clang)


def test_flags_of_the_users_own_that_clash_with_ours(clang):
    Path("a.c").write_text("static void put(int n) {}" + CALLS)
    flags = ["-Oz", "-mllvm", "-filter-print-funcs=none"]
    assert "-mllvm" in falls_back(BY_NAME, clang, clang, flags)


def test_only_the_plain_compile_writes_to_stdout(clang):
    Path("a.c").write_text(NEEDS_INLINING["operand"] + CALLS)
    flags = ["-Oz", "-S", "a.c", "-o", "-"]
    launched = succeed(*es_cc(saved(BY_NAME, "p.json"), clang), *flags)
    assert launched.stdout == succeed(clang, *flags).stdout


def test_a_full_disk_gives_no_other_object(clang):
    Path("a.c").write_text("static void put(int n) {}" + CALLS)
    full = 'echo "error: No space left on device" >&2; exit 1'
    wrapper = script(
        Path("clang"), f'case "$*" in *a.c*forceattrs*) {full};; esac; exec {clang} "$@"'
    )
    words = [*es_cc(saved(BY_NAME, "p.json"), wrapper.absolute()), "-Oz", "-c", "a.c"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "error: No space left on device\n")
    assert not Path("a.o").exists()


def test_a_policy_made_without_lto_warns_once_under_lto(toolchain, monkeypatch, tmp_path):
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path / "cache"))
    Path("a.c").write_text("static void put(int n) {}" + CALLS)
    made_for = TrainedOn(toolchain.version, toolchain.target, "Oz", lto="none")
    launcher = es_cc(saved(replace(BY_NAME, trained_on=made_for), "p.json"), toolchain.clang)
    compiled(launcher, "a.c")
    (warning,) = succeed(*launcher, "-Oz", "-flto", "-c", "a.c").stderr.splitlines()
    assert "without LTO" in warning
    compiled(launcher, "a.c", ["-Oz", "-flto"])
