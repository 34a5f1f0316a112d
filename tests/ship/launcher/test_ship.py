"""ship/ in real build systems, adopted with the line that es_shrink prints."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from es.compilers.recorded import RecordedCommand
from es.errors import InputError
from es.policy.policy import Policy
from es.ship.adoption import adoption_lines
from es.ship.ship import write_ship
from es.ship.survey import BuildSurvey, ShippedCompile, source_records
from tests.ship.launcher.support import compiled, need, succeed
from tests.ship.launcher.two_programs import APP, POLICY, Measured
from tests.support import FIXTURES, INLINE_ALL, run

MAKEFILE = """\
CC = clang
CFLAGS = -Oz -flto
LDFLAGS = -fuse-ld=lld -Wl,-s
all: app tool
app: src/main.o src/util.o checksum.o
\t$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@
tool: tools/util.o checksum.o
\t$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@
"""
CMAKE_LISTS = """\
cmake_minimum_required(VERSION 3.21)
project(two C)
add_compile_options(-Oz -flto -Werror)
add_link_options(-Oz -flto -fuse-ld=lld -Wl,-s)
add_library(checksum STATIC checksum.c)
add_executable(app src/main.c src/util.c)
target_link_libraries(app checksum)
add_subdirectory(tools)
"""
CMAKE_TOOL = "add_executable(tool util.c)\ntarget_link_libraries(tool checksum)\n"
MESON_BUILD = """\
project('two', 'c', default_options: ['buildtype=plain', 'b_asneeded=false', 'b_lundef=false'])
executable('app', 'src/main.c', 'src/util.c', 'checksum.c',
           c_args: ['-Oz', '-flto'], link_args: ['-Oz', '-flto', '-fuse-ld=lld', '-Wl,-s'])
"""
CONFIGURE_AC = """\
AC_INIT([two], [1])
AC_PROG_CC
AC_CHECK_FUNC([printf], [], [AC_MSG_ERROR([a check failed])])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
"""
slow = pytest.mark.slow


@pytest.fixture
def measured(toolchain, monkeypatch):
    """Under full LTO, so that both the compiles and the link must get their flags."""
    monkeypatch.setenv("CC", "clang")
    monkeypatch.setenv("TMPDIR", os.getcwd())  # ship/cc marks there what it has said.
    return Measured(toolchain, ["-Oz", "-flto"])


def line_for(system, folder="ship"):
    (line,) = adoption_lines(system, folder).lines
    return line


def shell(text):
    return succeed("sh", "-ec", text)


def append(name, line):
    Path(name).write_text(f"{Path(name).read_text()}{line}\n")


def follows_the_result(build, program, measured, folder="ship"):
    """No change means no work, and a new result is built with no cleaning."""
    shell(build)
    assert Path(program).read_bytes() == measured.image
    built = os.stat(program).st_mtime_ns
    shell(build)
    assert os.stat(program).st_mtime_ns == built
    measured.ship(folder, Policy(scope=POLICY.scope))
    shell(build)
    assert Path(program).read_bytes() == measured.build(output="plain")


def test_make_with_objects_from_before_and_no_depfiles(measured):
    Path("Makefile").write_text(MAKEFILE)
    shell("make")
    append("Makefile", line_for("make"))
    measured.ship("ship")
    follows_the_result("make", "app", measured)


@slow
@pytest.mark.parametrize(
    "makefile",
    [
        "include ship/ship.mk\n" + MAKEFILE,
        MAKEFILE.replace("$(CC)", "clang").replace("CC = clang\n", "CC := clang\n")
        + "include ship/ship.mk\n",
        "CC := $(shell command -v clang)\nCOMPILE.c := $(CC) -Oz -flto -c\n"
        + MAKEFILE.replace("CC = clang\n", "")
        + "include ship/ship.mk\n",
        "all:\n\t$(MAKE) -f inner.mk\ninclude ship/ship.mk\n",
        "export CC = ccache clang\nall:\n\t$(MAKE) -e -f inner.mk\ninclude ship/ship.mk\n",
    ],
    ids=["at the top", "named in a recipe", "a copied path", "recursive", "exported with ccache"],
)
def test_other_makefiles(measured, makefile):
    need("ccache")
    Path("Makefile").write_text(makefile)
    Path("inner.mk").write_text(MAKEFILE)
    shell("make")
    assert Path("app").read_bytes() == measured.image


@slow
@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_cmake_in_a_folder_that_was_built_before(measured, generator):
    need("cmake", "ninja")
    folder = "small & 'quick'/ship"
    Path("CMakeLists.txt").write_text(CMAKE_LISTS)
    Path("tools/CMakeLists.txt").write_text(CMAKE_TOOL)
    shell(f"cmake -B build -G '{generator}' && cmake --build build")
    measured.ship(folder)
    append("CMakeLists.txt", line_for("cmake", folder))
    follows_the_result("cmake --build build", "build/app", measured, folder)


def test_make_does_not_expand_a_variable_twice(measured):
    lines = ["LD := clang -Wl,-rpath,'$$ORIGIN'", "all: ; $(LD)", line_for("make")]
    Path("Makefile").write_text("\n".join(lines))
    assert shell("make -n").stdout.endswith("/cc' clang -Wl,-rpath,'$ORIGIN'\n")


@slow
def test_cmake_with_a_rule_launcher_and_an_external_project(measured):
    need("cmake", "ccache")
    Path("inner").mkdir()
    head = "".join(CMAKE_LISTS.splitlines(keepends=True)[:4])
    Path("inner/CMakeLists.txt").write_text(f"{head}add_library(checksum ../checksum.c)\n")
    Path("CMakeLists.txt").write_text(f"""{head}include(ExternalProject)
set_property(GLOBAL PROPERTY RULE_LAUNCH_COMPILE ccache)
ExternalProject_Add(inner SOURCE_DIR ${{CMAKE_SOURCE_DIR}}/inner
  BINARY_DIR inner INSTALL_COMMAND "")
add_executable(app src/main.c src/util.c)
add_dependencies(app inner)
target_link_libraries(app ${{CMAKE_BINARY_DIR}}/inner/libchecksum.a)
{line_for("cmake")}
""")
    shell("cmake -B build && cmake --build build && cmake --build build --clean-first")
    assert Path("build/app").read_bytes() == measured.image
    assert "direct_cache_hit\t2" in shell("ccache --print-stats").stdout


@slow
def test_meson(measured):
    need("meson", "ninja")
    Path("meson.build").write_text(MESON_BUILD)
    shell(f"{line_for('meson')} meson setup build")
    follows_the_result("ninja -C build", "build/app", measured)


@slow
def test_autoconf(measured):
    need("autoconf")
    Path("configure.ac").write_text(CONFIGURE_AC)
    Path("Makefile.in").write_text(MAKEFILE.replace("CC = clang", "CC = @CC@"))
    shell(f"autoconf && ./configure {line_for('autotools')} && make")
    assert Path("app").read_bytes() == measured.image


def test_a_script_and_turning_it_off(measured):
    build = f"clang {' '.join(measured.link_flags)} {' '.join(APP)} -o app"
    shell(f"{line_for('other')}\n{build}")
    assert Path("app").read_bytes() == measured.image
    shell(f"{line_for('other')}\nES_SHIP=off {build}")
    assert Path("app").read_bytes() == measured.build(output="plain")


def test_it_holds_no_path_of_this_checkout_and_needs_no_python(measured):
    held = b"".join(path.read_bytes() for path in Path("ship").rglob("*") if path.is_file())
    for text in (held, Path("policy.json").read_bytes()):
        assert os.fsencode(Path.cwd().name) not in text
        assert b"python" not in text.lower()


def test_gcc_builds_as_before(measured):
    need("gcc")
    assert compiled(["ship/cc", "gcc"], "checksum.c", ["-Os"]) == compiled(
        ["gcc"], "checksum.c", ["-Os"]
    )


def test_a_compile_that_the_tuned_flags_break_is_made_plainly(toolchain):
    text = (
        'static void note(int x) { __asm__ volatile("" :: "i"(x)); }\n'
        "void classify(void) { note(1); note(2); }\n"
    )
    measured = Measured(toolchain, policy=Policy(), edits={"src/util.c": text})
    measured.ship("ship", POLICY)
    done = succeed("ship/cc", "clang", "-Oz", "-c", "src/util.c")
    assert "built without them" in done.stderr
    assert Path("util.o").read_bytes() == compiled(["clang"], "src/util.c")


def test_a_name_is_text_to_the_script(toolchain, measured):
    name = "it's $(touch hit) *;).c"
    shutil.copy("checksum.c", name)
    command = RecordedCommand([shutil.which("clang"), "-Oz", "-c", name], os.getcwd(), {})
    records, _ = source_records(
        Path.cwd(), [ShippedCompile(APP[2], command, os.path.abspath(name))]
    )
    measured.survey = BuildSurvey(Path.cwd(), records)
    measured.ship("ship", Policy(options={"level": "Os"}))
    assert compiled(["ship/cc", "clang"], name) != compiled(["clang"], name)
    assert not Path("hit").exists()


def test_a_new_result_replaces_a_folder_of_the_second_release(measured):
    (earlier,) = (FIXTURES / "releases").glob("**/ship/cc")
    fresh = {path: path.read_bytes() for path in Path("ship/flags").iterdir()}
    shutil.rmtree("ship")
    shutil.copytree(earlier.parent, "ship")
    measured.ship("ship")
    assert {path: path.read_bytes() for path in Path("ship/flags").iterdir()} == fresh
    assert measured.build("ship/cc") == measured.image


def test_a_network_is_refused(measured):
    with pytest.raises(InputError, match="holds a network"):
        write_ship(INLINE_ALL, measured.modules, Path("other"))
    assert "a network" in run("es_export", "--format=ship", "--output_path=other", expect=2).stderr


@slow
def test_es_export(measured):
    shutil.rmtree("ship")
    export = ["es_export", "--policy=policy.json", "--format=ship", "--output_path=ship"]
    assert "Give --corpus" in run(*export, expect=2).stderr
    from_corpus = [word.replace("=", "=../") for word in export if word != "--format=ship"]
    run(*from_corpus, "--format=ship", "--corpus=corpus", cwd="measured")
    Path("Makefile").write_text(f"{MAKEFILE}include ship/ship.mk\n")
    shell("make app")
    assert Path("app").read_bytes() == measured.image
    assert "other flags" in shell("make -B app CFLAGS='-Oz -flto -fstack-protector'").stderr
    append("checksum.c", "void *caller(void) { return __builtin_return_address(0); }")
    assert "checksum.c has changed" in shell("make -B checksum.o").stderr
    Path("checksum.c").write_text(Path("measured/checksum.c").read_text() + "int more;")
    wrapping = subprocess.run(["make", "-B", "LDFLAGS=-Wl,--wrap=mix"], capture_output=True)
    assert b"--link_command" in wrapping.stderr
    assert wrapping.returncode


def test_asking_for_attributes_names_ship():
    done = run("es_export", "--format=attributes", "--output_path=inlining", expect=2)
    (line,) = done.stderr.splitlines()
    assert "--format ship" in line
    assert not Path("inlining").exists()
