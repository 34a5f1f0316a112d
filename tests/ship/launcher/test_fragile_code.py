"""es_cc sees no link, so a policy that was tuned elsewhere spares the code that it could harm."""

from dataclasses import replace
from pathlib import Path

import pytest

from es.policy.policy import Policy
from es.policy.scope import Scope
from tests.ship.launcher.support import by_callee, compiled, es_cc, saved, succeed

USER = "void use(void *); int user(int n) { use(&n); int r = helper(n); use(&r); return r; }\n"
WORK = "use(&n); use(&n); use(&n); use(&n);"
OTHER = f"int other(int n) {{ {WORK} return n; }} int calls_other(int n) {{ return other(n) + 1; }}"
INLINES = by_callee(("helper", True), ("other", True))


def write(helper_body, more=""):
    Path("a.c").write_text(
        f"void use(void *); {more} int helper(int n) {{ {WORK} {helper_body} }}\n{USER}{OTHER}"
    )


@pytest.mark.parametrize(
    ("body", "flags"),
    [
        ("return n * 0.1 - 1.0;", ["-Oz"]),
        ("return n / 3.0;", ["-Oz", "-ffast-math"]),
        ("int user(int); return n ? user(n - 1) : 0;", ["-Oz"]),
    ],
)
def test_a_file_with_loose_arithmetic_or_a_recursion_is_left_alone(clang, body, flags):
    write(body)
    plain = compiled([clang], "a.c", flags)
    for policy in (INLINES, Policy(options={"inline-threshold": "900"})):
        assert compiled(es_cc(saved(policy, "policy.json"), clang), "a.c", flags) == plain
    tuned = replace(INLINES, scope=Scope(frozenset(["a.c"]), "app"))
    assert compiled(es_cc(saved(tuned, "policy.json"), clang), "a.c", flags) != plain


def test_a_function_with_a_large_buffer_stays_out_of_its_caller_and_the_rest_is_tuned(clang):
    write("struct line held; use(&held); return n;", "struct line { int a; char text[4][200]; };")
    launcher = es_cc(saved(INLINES, "policy.json"), clang)
    text = succeed(*launcher, "-Oz", "-S", "-emit-llvm", "a.c", "-o", "-").stdout
    assert "call i32 @helper(" in text
    assert "call i32 @other(" not in text
