"""A result that behaves differently is caught by running it, with no tests from the user."""

import json
import subprocess

import pytest

from es.compilers.clang.tested import STRUCTURAL
from es.policy.file import read_policy, write_policy
from es.policy.policy import Policy
from tests.recording.support import write
from tests.support import run
from tests.tuning_support import choice, deciding

# Inlined, `weigh` knows its argument, and so returns another number.
FILES = {
    "a.c": """
int note(int);
int weigh(int x) { return note(note(note(x) * 3) - x) + __builtin_constant_p(x); }
int count(int x) { return note(note(note(x + 2) * 5) - x) ^ note(x); }
int total(void) { return weigh(7) * 2 + count(note(1)); }
""",
    "main.c": """
int total(void); volatile int cell;
int note(int x) { cell = x; return x; }
int main(void) { return total() & 127; }
""",
    "build.sh": """clang $TARGET -Oz -ffunction-sections -c a.c main.c
clang $TARGET $LINK -fuse-ld=lld -Wl,--gc-sections a.o main.o -o app""",
}


@pytest.fixture
def shrink(tmp_path):
    write(tmp_path, FILES)

    def shrink(*flags, target="", expect=0):
        variables = [f"TARGET={target}", "LINK=-nostdlib -Wl,-e,main"] if target else []
        flags = ["--output_path=small", "--num_workers=1", "--levers=inlining", "--json", *flags]
        build = ["env", *variables, "sh", "-e", "build.sh"]
        return run("es_shrink", *flags, "--", *build, cwd=tmp_path, expect=expect)

    return shrink


@pytest.mark.slow
def test_the_decision_at_fault_is_dropped_and_the_rest_is_kept(shrink, tmp_path):
    verdict = json.loads(shrink("--max_builds=4").stdout)
    plain, small = (subprocess.call([tmp_path / name]) for name in ("app", "small/app"))
    assert small == plain
    assert verdict["policy_bytes"] < verdict["baseline_bytes"]
    (said,) = verdict["running"]["differences"]
    assert "At fault: inlining weigh" in said
    assert verdict["running"]["changed_code_run"] > 0.9
    (folder,) = (tmp_path / "small/failures").iterdir()
    assert {"plain.elf", "tuned.elf", "message.txt"} <= {path.name for path in folder.iterdir()}
    subprocess.run([folder / "a.c/reproduce.sh"], check=True)


@pytest.mark.slow
def test_of_many_decisions_the_bisection_tries_those_on_the_code_that_ran(shrink, tmp_path):
    others = "".join(
        f"int leaf{n}(int x) {{ return note(note(note(x + {n}) * 3) - x); }}"
        f"__attribute__((used, retain)) int root{n}(int x) {{ return leaf{n}(x) + 1; }}"
        for n in range(40)
    )
    write(tmp_path, {"a.c": FILES["a.c"] + others})
    verdict = json.loads(shrink("--policy=first_guess", "--max_builds=0").stdout)
    (said,) = verdict["running"]["differences"]
    assert "At fault: inlining weigh" in said
    kept = {key.name for key in read_policy(tmp_path / "small/policy.json").decisions.callees}
    assert kept >= {f"leaf{n}" for n in range(40)} and "weigh" not in kept


@pytest.mark.slow
@pytest.mark.parametrize("target", ["thumbv6m-none-eabi", "riscv32-none-elf", "aarch64-none-elf"])
def test_a_policy_that_is_only_measured_is_run_too(shrink, tmp_path, target):
    write_policy(deciding({choice("weigh"): True}), tmp_path / "p.json")
    flags = ["--max_builds=0", "--policy=p.json"]
    assert "behaves differently" in shrink(*flags, target=f"--target={target}", expect=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("target", ["powerpc-linux-gnu", "i386-linux-gnu", "armv7a-linux-gnueabi"])
def test_only_cautious_options_are_used_where_nothing_can_be_run(shrink, tmp_path, target):
    start = Policy(options={"level": "Os", "frame-pointer": "non-leaf"})
    write_policy(start, tmp_path / "p.json")
    flags = ["--max_builds=12", "--levers=options", "--policy=p.json"]
    verdict = json.loads(shrink(*flags, target=f"--target={target}").stdout)
    assert verdict["running"]["changed_code_run"] is None
    result = read_policy(tmp_path / "small/policy.json")
    used = {name for own in (result.options, *result.file_options.values()) for name in own}
    assert not used & STRUCTURAL
    assert not any(names - {"no-outline"} for names in result.attributes.values())
