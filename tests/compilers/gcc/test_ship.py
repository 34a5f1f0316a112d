"""A build through a ship folder for gcc: its messages, its by-products, and edits."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from es.policy.names import Decisions, FunctionKey
from es.recording.artifact import RecordedBuild
from es.ship.ship import write_ship
from es.workflows.shrink.survey import recorded_survey
from tests.recording.support import project_of, proven, recorded, shell, write

FILES = {
    "inc/same.h": "#define SAME(a, b) ((a) == (b))\nint work(int);",
    "src/main.c": '#include <stdio.h>\n#include "same.h"\n'
    'int main(int n, char **w) { (void)w; printf("%d %s\\n", work(n), __BASE_FILE__); }',
    "src/work.c": """#include "same.h"
static int step(int x) { return x * 7 + 1; }
int work(int x) {
  int sum = SAME(x, x);
  switch (x) {
    case 1: sum += 2; /* fall through */
    case 2: sum += step(x);
  }
  for (int i = 0; i < x + 3; i++) sum += i * sum;
  return sum;
}""",
}
FLAGS = "-Os -g3 -Wall -Wextra -Werror -Iinc -MMD -MP -fstack-usage"
BUILD = f"""for name in main work; do $CC gcc {FLAGS} -c src/$name.c -o $name.o; done
$CC gcc main.o work.o -o app"""
AT_ONCE = "$CC gcc -Os -Wall -Iinc src/main.c src/work.c -o app"


def shipped(folder, pool, script=BUILD, more=b""):
    write(folder, FILES)
    Path("src/work.c").write_bytes(Path("src/work.c").read_bytes() + more)
    proof = proven(pool, script)
    project = project_of(proof, pool)
    policy = replace(
        project.blank_policy,
        options={"tree-ter": "0"},
        decisions=Decisions({FunctionKey("step", "work.c"): False}),
        attributes={FunctionKey("work"): frozenset({"tree-loop-optimize=0"})},
    )
    build = RecordedBuild(proof.link.recording, *[recorded("true").run] * 2)
    survey = recorded_survey(build, proof, 1)
    write_ship(policy, project.modules, folder / "ship", proof.link.linker_words(), survey=survey)
    return project.build(policy)


def build(script=BUILD, launcher="ship/cc"):
    words = ["sh", "-ec", f"CC={launcher}; {script}"]
    return subprocess.run(words, capture_output=True, text=True)


def is_tuned():
    return "step" in shell("nm app")


def with_ship(rules, folder):
    """The folder's script joins the first rule, and -MP gives it an empty rule of its own."""
    return rules.replace("\n", f" {folder}/ship/cc\n", 1) + f"{folder}/ship/cc:\n"


@pytest.mark.parametrize("script", [BUILD, AT_ONCE], ids=["file by file", "at once"])
def test_the_build_is_silent_and_gives_what_was_measured(folder, pool, script):
    measured, printed = shipped(folder, pool, script), shell("./app")
    done = build(script)
    assert (done.returncode, done.stderr) == (0, "")
    assert is_tuned() and shell("./app") == printed and "src/main.c" in printed
    code = "objcopy -O binary -j .text {} /dev/stdout | cksum"
    Path("measured").write_bytes(measured.image)
    assert shell(code.format("app")) == shell(code.format("measured"))


def test_by_products_name_the_users_files(folder, pool):
    shipped(folder, pool)
    rules, lines = Path("work.d").read_text(), "readelf --debug-dump=decodedline work.o"
    files = {line.split()[0] for line in shell(lines).splitlines() if "0x" in line}
    assert not build().returncode
    assert Path("work.d").read_text() == with_ship(rules, folder)
    assert {line.split()[0] for line in shell(lines).splitlines() if "0x" in line} == files
    assert "src/work.c:3:5:work" in Path("work.su").read_text()
    assert "/tmp/tmp." not in shell("readelf --debug-dump=info work.o")


@pytest.mark.parametrize(
    "named", ['-MF"$name.d"', "-MF $name.d", "-MF $name.d -Wa,-a,-ad,-alms=$name.lst"]
)
def test_a_source_with_a_warning_keeps_its_by_products(folder, pool, named):
    shipped(folder, pool, script := BUILD.replace("-Werror", named), b"static int unused;\n")
    rules = Path("work.d").read_text()
    assert "unused" in build(script).stderr and is_tuned()
    assert Path("work.d").read_text() == with_ship(rules, folder)
    listing = Path("work.lst")
    assert "alms" not in named or "step:" in listing.read_text()


def test_a_source_in_another_encoding_is_converted_once(folder, pool):
    script = BUILD.replace("-Werror", "-finput-charset=latin1")
    shipped(folder, pool, script, b'const char word[] = "caf\xe9";\n')
    assert not build(script).returncode and is_tuned()
    assert "caf\xe9\0".encode() in Path("app").read_bytes()


@pytest.mark.parametrize("werror", ["-Werror", ""])
@pytest.mark.parametrize("line", ["int unused;", "return missing;", "#warning soon", "#error now"])
def test_messages_are_those_of_the_plain_build(folder, pool, line, werror):
    shipped(folder, pool, script := BUILD.replace("-Werror", werror))
    write(folder, {"src/work.c": FILES["src/work.c"].replace("  int sum", f"{line}\n  int sum")})
    plain, tuned = build(script, ""), build(script)
    assert "src/work.c:4:" in plain.stderr
    own = "".join(each for each in tuned.stderr.splitlines(True) if "ship/cc: " not in each)
    assert (tuned.returncode, own) == (plain.returncode, plain.stderr)
    assert plain.returncode or is_tuned()


@pytest.mark.parametrize("shown", ["", "-fdiagnostics-color=always"])
def test_a_renamed_function_loses_only_its_own_attribute(folder, pool, shown):
    shipped(folder, pool, script := BUILD.replace("-Werror", f"-Werror {shown}"))
    printed = shell("./app")
    write(folder, {name: text.replace("work(", "labour(") for name, text in FILES.items()})
    done = build(script)
    assert (done.returncode, done.stderr) == (0, "")
    assert is_tuned() and shell("./app") == printed


@pytest.mark.parametrize(
    "addition",
    ['#pragma GCC optimize("O2")', '__attribute__((section(".ram"))) int fast(void) { return 1; }'],
)
def test_a_source_that_gains_a_hazard_is_built_plainly(folder, pool, addition):
    shipped(folder, pool)
    write(folder, {"src/work.c": f"{FILES['src/work.c']}\n{addition}"})
    done = build()
    assert not done.returncode and "built plainly" in done.stderr and not is_tuned()


def test_clang_gets_none_of_the_flags(folder, pool, toolchain):
    shipped(folder, pool, AT_ONCE)
    done = build(AT_ONCE.replace("gcc", str(toolchain.path)))
    assert (done.returncode, done.stderr) == (0, "") and not is_tuned()
