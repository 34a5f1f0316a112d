"""es_shrink from end to end. Every figure is checked against a rebuild that is then run."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from es.binaries.image_size import image_bytes
from es.policy.file import write_policy
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Policy
from tests.recording.support import MAKEFILE, shell, write
from tests.support import command, run

# Clang does not see that these calls fold to constants, so inlining them is a sure gain.
BASE = """\
static unsigned mix(unsigned rounds) {
  unsigned sum = 0;
  for (unsigned i = 0; i < rounds; i++) sum = (sum * 2654435761u >> 7 ^ i * 40503u) % 1000003 + i;
  return sum;
}
int base(void) { return mix(7) - mix(6) == 0 ? 0 : 40; }"""
CHECK = ["--check_command", 'test "$({output})" = 42']
# LTO folds those calls by itself. It cannot drop the unwind tables, which is another sure gain.
NO_UNWIND = ["--allow", "unwind"]
ES_CC = f"{command('es_cc')[0]} --policy=small/policy.json"


@pytest.fixture
def project(project):
    write(project, {"lib/base.c": BASE})
    return project


def shrink(*flags, build="make", builds=3, levers="inlining", expect=0):
    search = [
        "--output_path",
        "small",
        "--num_workers",
        1,
        "--max_builds",
        builds,
        "--levers",
        levers,
    ]
    return run("es_shrink", *search, *flags, "--", *build.split(), expect=expect)


def verdict(*flags, **options):
    return json.loads(shrink("--json", *flags, **options).stdout)


def size(path):
    return image_bytes(Path(path).read_bytes(), with_data=True)


def assert_is_the_result(path, result):
    assert size(path) == result["policy_bytes"] < result["baseline_bytes"]
    assert subprocess.check_output([Path(path).absolute()], text=True) == "42\n"


def moved(project, monkeypatch):
    """Goes to a checkout elsewhere, which has only the two things that a user commits."""
    junk = shutil.ignore_patterns("*.o", "*.d", "app", "build", ".recording", "*.npz")
    monkeypatch.chdir(shutil.copytree(project, project.with_name("elsewhere"), ignore=junk))


@pytest.mark.slow
def test_a_make_project_is_shrunk_and_shipped_with_one_line(project, monkeypatch):
    said = shrink(*CHECK).stdout
    before, after = map(int, re.search(r"; (\d+) -> (\d+)\)", said.replace(",", "")).groups())
    result = {"baseline_bytes": before, "policy_bytes": after}
    assert size("app") == before
    assert_is_the_result("small/app", result)
    assert said.endswith("Makefile:\n  include small/ship/ship.mk\n")
    assert str(project) not in Path("small/policy.json").read_text()

    moved(project, monkeypatch)
    shell(f"make CC='{ES_CC} clang'")
    assert_is_the_result("app", result)
    shell("make clean; echo include small/ship/ship.mk >>Makefile; make")
    assert_is_the_result("app", result)


@pytest.mark.slow
def test_a_run_resumes_and_then_refreshes_in_a_build_that_has_adopted_it(project):
    first = verdict()
    Path("Makefile").write_text(Path("Makefile").read_text() + "include small/ship/ship.mk\n")
    shell("make && sleep 0.1")
    assert shrink(expect=2).stderr.endswith("-- make -B\n")
    again = shrink("--json", build="make -B", builds=4)
    assert "Resuming" in again.stderr
    assert json.loads(again.stdout)["baseline_bytes"] == first["baseline_bytes"]

    write(project, {"lib/base.c": BASE.replace("mix", "blend")})
    earlier = Path("small/policy.json").read_bytes()
    assert "plain build" in shrink("--check_command", "false {output}", expect=2).stderr
    assert Path("small/policy.json").read_bytes() == earlier
    refreshed = shrink()
    assert "A new search of today's sources" in refreshed.stderr
    assert "- inline mix" in refreshed.stdout and "+ inline blend" in refreshed.stdout
    assert "does not exist" not in refreshed.stderr
    shell("make")
    assert size("app") == size("small/app") < first["baseline_bytes"]
    assert "Resuming" in shrink(build="make -B").stderr


@pytest.mark.slow
def test_ci_checks_a_committed_result_against_todays_sources(project, monkeypatch):
    result = verdict()
    moved(project, monkeypatch)
    committed = Path("small/policy.json").read_bytes()
    flags = ["--policy", "small/policy.json", "--max_bytes", result["policy_bytes"]]
    assert_is_the_result("small/app", verdict(*flags, builds=0))

    write(Path(), {"lib/base.c": BASE.replace("mix", "blend")})
    assert "more than --max_bytes" in shrink(*flags, builds=0, expect=1).stderr
    assert Path("small/policy.json").read_bytes() == committed


@pytest.mark.slow
def test_with_no_builds_the_plain_build_is_measured_though_it_uses_es_cc(project):
    write_policy(Policy(decisions=Decisions({FunctionKey("mix", "base.c"): True})), Path("p.json"))
    write(
        project,
        {"Makefile": MAKEFILE.replace("clang", f"{command('es_cc')[0]} --policy=p.json clang")},
    )
    shell("make")
    tuned = size("app")
    result = verdict(builds=0, build="make -B")
    assert result["baseline_bytes"] == result["policy_bytes"] == size("app") > tuned
    assert Path("small/app").read_bytes() == Path("app").read_bytes()


CMAKE = """\
cmake_minimum_required(VERSION 3.21)
project(app C)
add_library(core STATIC lib/answer.c lib/base.c lib/unused.c)
add_executable(app main.c)
add_executable(tool tools/main.c)
target_link_libraries(app core)
target_link_libraries(tool core)"""
MESON = "project('app', 'c')\nexecutable('app', 'main.c', 'lib/answer.c', 'lib/base.c')"
THIN = "CFLAGS='-Oz -flto=thin' LDFLAGS=-fuse-ld=lld"


@pytest.mark.slow
def test_cmake_with_thinlto_and_two_programs(project, monkeypatch):
    write(project, {"CMakeLists.txt": CMAKE, "tools/main.c": Path("main.c").read_text()})
    configure = f"CC=clang {THIN} cmake -B build -G Ninja"
    shell(configure)
    result = verdict(
        "--artifact", "build/app", *NO_UNWIND, build="cmake --build build", levers="options"
    )
    assert result["other_programs"] == ["build/tool"]
    assert size("build/app") == result["baseline_bytes"]
    moved(project, monkeypatch)
    write(Path(), {"CMakeLists.txt": "\n".join([CMAKE, *result["ship_lines"]])})
    assert shell(f"({configure} && cmake --build build) >&2; build/tool") == "42\n"
    assert_is_the_result("build/app", result)


@pytest.mark.slow
def test_adopting_the_result_in_cmake_is_no_change_of_the_sources(project):
    write(project, {"CMakeLists.txt": CMAKE, "tools/main.c": Path("main.c").read_text()})
    shell("CC=clang CFLAGS=-Oz cmake -B build -G Ninja")
    flags, build = ["--artifact", "build/app"], "cmake --build build --clean-first"
    lines = verdict(*flags, build=build)["ship_lines"]
    write(project, {"CMakeLists.txt": "\n".join([CMAKE, *lines])})
    assert "Resuming" in shrink(*flags, build=build).stderr


@pytest.mark.slow
def test_meson_with_full_lto(project, monkeypatch):
    write(project, {"meson.build": MESON})
    setup = "CFLAGS=-Oz CC_LD=lld meson setup build --buildtype=plain -Db_lto=true"
    shell(f"CC=clang {setup}")
    result = verdict(*NO_UNWIND, build="ninja -C build", levers="options")
    moved(project, monkeypatch)
    shell(f"{result['ship_lines'][0]} {setup} && ninja -C build")
    assert_is_the_result("build/app", result)


AUTOTOOLS = {
    "configure.ac": "AC_INIT([x], [1])\nAM_INIT_AUTOMAKE([foreign subdir-objects])\n"
    "LT_INIT\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT",
    "Makefile.am": "lib_LTLIBRARIES = libx.la\nlibx_la_SOURCES = lib/answer.c lib/base.c\n"
    "bin_PROGRAMS = app\napp_SOURCES = main.c\napp_LDADD = libx.la",
}


@pytest.mark.slow
def test_a_shared_library_of_autotools_and_libtool(project, monkeypatch):
    monkeypatch.chdir(project.rename(project.with_name("plain")))  # Libtool takes no spaces.
    write(Path(), AUTOTOOLS)
    shell("autoreconf -i && ./configure -C CC=clang CFLAGS=-Oz")
    check = 'test "$(LD_LIBRARY_PATH=$(dirname {output}) .libs/app)" = 42'
    result = verdict("--artifact", "libx.la", "--check_command", check)
    assert size("small/libx.so.0") == result["policy_bytes"] < size(".libs/libx.so")
    shell(f"make clean && make {result['ship_lines'][0]}")
    assert size(".libs/libx.so") == result["policy_bytes"]
    assert shell("./app") == "42\n"


FREESTANDING = "int answer(void);\nint start(void) { return answer(); }"
SCRIPTS = {
    "wasm": "clang --target=wasm32 -Oz -nostdlib -Wl,--no-entry,--export=start $SOURCES -o app",
    "mach-o": "clang --target=arm64-apple-macos12 -Oz -nostdlib -fuse-ld=lld -shared "
    "$SOURCES -o app",
    "raw image": "clang --target=thumbv7em-none-eabi -Oz -c $SOURCES\n"
    "arm-none-eabi-ld -e start main.o answer.o base.o -o app.elf\n"
    "llvm-objcopy -O binary app.elf app",
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", SCRIPTS)
def test_a_script_for_another_target(project, monkeypatch, kind):
    script = f"SOURCES='main.c lib/answer.c lib/base.c'\n{SCRIPTS[kind]}"
    write(project, {"main.c": FREESTANDING, "build.sh": script})
    result = verdict("--artifact", "app", build="sh -e build.sh")
    measured = "app.elf" if kind == "raw image" else "app"
    assert size(measured) == result["baseline_bytes"] > result["policy_bytes"]
    handed_over = Path("small/app").read_bytes()
    moved(project, monkeypatch)
    shell(f"{result['ship_lines'][0]}; sh -e build.sh")
    assert size(measured) == result["policy_bytes"]
    assert Path("app").read_bytes() == handed_over


@pytest.mark.slow
def test_users_commands_get_the_file_as_the_build_strips_it(project):
    write(project, {"build.sh": "make -B && strip app"})
    result = verdict("--size_command", "wc -c <{output}", *CHECK, build="sh build.sh")
    assert result["baseline_bytes"] == Path("app").stat().st_size
    assert result["policy_bytes"] == Path("small/app").stat().st_size


@pytest.mark.slow
def test_a_link_that_gcc_runs_gets_no_options_that_could_not_ship(project):
    write(project, {"build.sh": "clang -Oz -c main.c lib/answer.c lib/base.c && gcc *.o -o app"})
    allowed = ["--allow", "lto,relr,unwind"]
    result = verdict(*allowed, build="sh build.sh", levers="options", builds=4)
    shell(f"{result['ship_lines'][0]}; sh build.sh")
    assert_is_the_result("app", result)


@pytest.mark.slow
def test_lto_is_added_by_consent(project):
    result = verdict("--allow", "lto", levers="options", builds=2)
    shell(f"echo {result['ship_lines'][0]} >>Makefile; make")
    assert_is_the_result("app", result)
    assert Path("main.o").read_bytes().startswith(b"BC")


@pytest.mark.slow
def test_a_build_that_does_not_optimise_is_told_so(project):
    said = shrink(build="make CFLAGS=", levers="inlining,options").stdout
    assert "3 of 3 modules with -O0" in said and "nothing to ship" in said


@pytest.mark.slow
def test_the_builds_own_file_is_never_overwritten(project):
    flags = ["--output_path", ".", "--num_workers", 1, "--", "make"]
    assert "would overwrite" in run("es_shrink", *flags, expect=2).stderr
    assert shell("./app") == "42\n"


@pytest.mark.slow
def test_the_result_for_another_artifact_is_not_overwritten(project):
    write(project, {"tool.c": "int main(void) {}"})
    verdict("--artifact", "app", build="make app tool")
    refusal = shrink("--artifact", "tool", build="make -B app tool", expect=2)
    assert "small holds the result for app" in refusal.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--output_path", "small"], "No build command was given"),
        (["--output_path", "small", "make"], "Your build command goes after --"),
        (["--output_path", "small", "--size_command", "wc", "--", "make"], "needs {output}"),
    ],
)
def test_a_faulty_command_line_runs_no_build(project, words, said):
    assert said in run("es_shrink", *words, expect=2).stderr
    assert not Path("app").exists() and not Path("small").exists()


@pytest.mark.slow
def test_a_file_named_like_the_artifact_is_replaced_only_if_it_is_ours(project):
    write(project, {"small/app": "mine"})
    for _ in range(2):  # The first refusal must not make the folder look like ours.
        assert "small/app would be replaced" in shrink(builds=0, expect=2).stderr
    assert Path("small/app").read_text() == "mine\n"
    Path("small/app").unlink()
    for _ in range(2):
        shrink(builds=0)
    assert subprocess.check_output(["small/app"], text=True) == "42\n"
