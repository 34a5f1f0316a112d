"""The rules that --allow can lift, on programs that show the difference when they run."""

import json
import platform
import subprocess
from dataclasses import replace

import pytest

from es.policy.names import FunctionKey
from es.safety.protecting import find_protections, with_rule_lifted
from tests.protection_support import SECTIONS, deciding_all, hosted_link, output_of, project_of
from tests.recording.support import write
from tests.support import run

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the programs are for x86")
MODES = [None, pytest.param("full", marks=pytest.mark.slow)]

ROUNDING = {
    "scale.c": """
#include <stdio.h>
__attribute__((used)) void show(float gain, float raw, float zero) {
  printf("%a ", gain * raw - zero); printf("%g ", gain); printf("%g %g ", raw, zero); puts("");
}
int main(void) { show(0.1f, 30, 3); }
"""
}
WALKING = {
    "walk.c": """
#include <stdio.h>
__attribute__((used)) void label(int n) {
  char text[120]; snprintf(text, sizeof text, "%d", n); puts(text); fputs(text, stderr);
}
int walk(int n) { if (!n) return 0; label(n); return walk(n - 1) * 3 ^ n; }
""",
    "main.c": "int walk(int); int main(int n, char **words) { return walk(n) - 1; }",
}


@pytest.fixture
def make(toolchain, pool, tmp_path):
    def make(files, *flags, lto=None):
        flags, link = ["-Oz", *SECTIONS, *flags], hosted_link(toolchain, "lld")
        return project_of(toolchain, pool, tmp_path, files, flags, link, lto)

    return make


def test_inlining_changes_no_rounding(make):
    project = make(ROUNDING)
    protections, policy = find_protections(project), deciding_all(project, True)
    loose, kept = project.build(policy), project.build(protections.applied(policy))
    assert output_of(project, loose) != output_of(project, project.baseline)
    assert "show is doing floating-point" in protections.violation(loose)
    assert output_of(project, kept) == output_of(project, project.baseline)
    assert protections.violation(kept) is None
    assert find_protections(project, allow=["float"]).violation(loose) is None


def test_a_function_that_takes_in_fused_arithmetic_has_all_its_operations_counted(make):
    text = """
#include <math.h>
volatile double cell;
static inline __attribute__((always_inline)) double fused(void) { return cell * cell + cell; }
static double once(void) { return cell * cell - cell; }
__attribute__((noinline)) double exact(void) { return pow(cell, cell) + cell; }
__attribute__((noinline)) double own(void) { return pow(cell, cell) + fused(); }
__attribute__((noinline)) double taken_in(void) { return pow(cell, cell) + once(); }
double pow(double base, double exponent) { return cell; }
int main(void) { return exact() + own() + taken_in(); }
"""
    rounding = find_protections(make({"a.c": text})).rules.rounding
    assert rounding == {"exact": False, "own": True, "taken_in": True}


@pytest.mark.parametrize("lto", MODES)
def test_no_option_reaches_arithmetic_that_may_be_rearranged(make, lto):
    project = make(ROUNDING | {"other.c": "int other;"}, "-ffast-math", lto=lto)
    policy = replace(project.blank_policy, options={"skip-reassociate": "1"})
    confined = find_protections(project).applied(policy)
    assert not confined.options_for("scale.c")
    assert bool(confined.options) == (lto is None)


def test_a_recursion_gets_its_own_calls_back(make):
    project = make(WALKING)
    protections, policy = find_protections(project), deciding_all(project, True)
    (violation,) = protections.violations(project.build(policy))
    assert (violation.rule, violation.functions) == ("stack", {"walk"})
    choices = {**policy.decisions.choices(), **protections.holding(violation.functions)}
    mended = project.build(replace(policy, decisions=policy.decisions.of(choices)))
    assert protections.violation(mended) is None
    assert find_protections(project, allow=["stack"]).violation(project.build(policy)) is None


def test_a_recursion_gains_no_frame_pointer_and_the_rest_does(make):
    project = make(WALKING)
    protections = find_protections(project)
    policy = replace(project.blank_policy, options={"frame-pointer": "non-leaf"})
    confined = protections.applied(policy)
    assert confined.attributes == {FunctionKey("walk"): {"no-frame-pointer"}}
    assert protections.violation(project.build(confined)) is None
    assert with_rule_lifted(protections, "stack", confined) == policy


def test_an_option_is_kept_from_the_file_that_it_harmed(make):
    project = make(WALKING)
    policy = replace(project.blank_policy, options={"inline-threshold": "900"})
    protections = find_protections(project)
    (violation,) = protections.violations(project.build(policy))
    narrowed = protections.confining("inline-threshold", violation.functions)
    assert narrowed.applied(policy).file_options == {"walk.c": {"inline-threshold": None}}
    assert narrowed.violation(project.build(narrowed.applied(policy))) is None
    assert narrowed.confining("inline-threshold", violation.functions) is None


@pytest.mark.slow
def test_es_shrink_keeps_a_rule_until_it_is_lifted(tmp_path):
    files = {"a.c": ROUNDING["scale.c"].replace("__attribute__((used))", "")}
    build = (
        "clang -Oz -ffunction-sections -c a.c && clang -fuse-ld=lld -Wl,--gc-sections a.o -o app"
    )
    write(tmp_path, files)

    def shrunk(*flags):
        flags = ["--output_path=small", "--max_builds=8", "--json", *flags]
        verdict = json.loads(run("es_shrink", *flags, "--", "sh", "-c", build, cwd=tmp_path).stdout)
        return verdict, subprocess.check_output([tmp_path / "small/app"])

    kept, printed = shrunk()
    assert printed == subprocess.check_output([tmp_path / "app"])
    assert len(kept["deepest_stack"]) == 2
    lifted, other = shrunk("--allow=float")
    assert other != printed
    assert lifted["policy_bytes"] < kept["policy_bytes"]


def test_a_stored_option_that_a_rule_forbids_is_named(make):
    project = make({"main.c": "int main(void) { return 0; }"})
    build = project.build(replace(project.blank_policy, options={"skip-tailcallelim": "1"}))
    assert "skip-tailcallelim=1 needs --allow stack" in find_protections(project).violation(build)
    assert find_protections(project, allow=["stack"]).violation(build) is None
