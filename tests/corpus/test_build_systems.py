"""Databases as the real tools write them."""

import os
import shlex
import shutil
import subprocess

import pytest

from es.binaries.image_size import image_bytes
from es.corpus.commands import plan_commands
from es.corpus.objects import plan_objects
from tests.corpus.support import EMBED, EVERYTHING, names, notes, skips
from tests.support import command

pytestmark = pytest.mark.slow


def need(*tools):
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"{', '.join(missing)} is not installed")


@pytest.fixture(params=["clang", "gcc"])
def project(request, tree, monkeypatch):
    compiler = tree.clang if request.param == "clang" else "gcc"
    need(compiler)
    monkeypatch.setenv("CC", compiler)
    tree.write("pch/all.h", "static inline int three(void) { return 3; }\n")
    tree.write("my src/a.c", "int a(void) { return three() + sizeof TEXT; }\n")
    tree.write("main.c", "int a(void);\nint main(void) { return a() - three(); }\n")
    return tree


def check(tree, database):
    before = tree.listing()
    corpus = tree.extract(database)
    assert sorted(names(corpus)) == ["main.c", "my src/a.c"], skips(corpus)
    assert all(image_bytes(tree.replay(module)) for module in corpus.modules)
    assert tree.listing() == before
    return corpus


def test_cmake_before_and_after_the_build(project):
    need("cmake", "ninja")
    project.write(
        "CMakeLists.txt",
        """cmake_minimum_required(VERSION 3.16)
        project(app C)
        add_executable(app main.c "my src/a.c")
        target_compile_definitions(app PRIVATE TEXT="a b")
        target_precompile_headers(app PRIVATE pch/all.h)""",
    )
    options = ["-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", "-DCMAKE_BUILD_TYPE=MinSizeRel"]
    project.run("cmake", "-GNinja", "-Bbuild", *options)
    check(project, project.path / "build")
    project.run("ninja", "-Cbuild")
    shutil.rmtree(project.output)
    check(project, project.path / "build")
    every_step = subprocess.check_output(["ninja", "-t", "compdb"], cwd=project.path / "build")
    check(project, project.write("ninja.json", every_step.decode()))


def test_meson_before_and_after_the_build(project):
    need("meson", "ninja")
    project.write(
        "meson.build",
        """project('app', 'c')
        executable('app', 'main.c', 'my src/a.c', c_args: '-DTEXT="a b"', c_pch: 'pch/all.h')""",
    )
    project.run("meson", "setup", "build", "--buildtype=minsize")
    check(project, project.path / "build")
    project.run("ninja", "-Cbuild")
    shutil.rmtree(project.output)
    check(project, project.path / "build")


MAKEFILE = """FLAGS = -Os -include pch/all.h -DTEXT='"a b"'
app:
\t$(CC) $(FLAGS) -c main.c
\t$(CC) $(FLAGS) main.o "my src/a.c" -o app
"""


def test_make_under_the_launcher(project):
    project.write("Makefile", MAKEFILE)
    recording = project.path / "commands"
    launcher = shlex.join(command("es_cc", "--record", recording, os.environ["CC"]))
    project.run("make", f"CC={launcher}")
    check(project, recording)


def test_make_under_bear(project):
    need("bear")
    project.write("Makefile", MAKEFILE)
    project.run("bear", "--", "make")
    check(project, project.path)


def test_a_cross_gcc_lends_its_headers(tree):
    need("arm-none-eabi-g++")
    probe = ["arm-none-eabi-g++", "-fsyntax-only", "-xc++", "-include", "cstdlib", "/dev/null"]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("arm-none-eabi-g++ has no headers of a C++ library")
    tree.write("board/board.h", "#include <stdio.h>\n#include <arm_acle.h>\n")
    tree.write("board.specs", "*cpp:\n+ -isystem board\n\n")
    tree.write("a.c", '#include <board.h>\nint f(uint32_t x) { return printf("%u", __rev(x)); }')
    tree.write("b.cpp", "#include <cstdlib>\nint f(int x) { return std::abs(x); }")
    flags = ["-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "--specs=board.specs"]
    entries = [
        tree.entry("a.c", *flags, compiler="arm-none-eabi-gcc"),
        tree.entry("b.cpp", *flags[:3], "--specs=gone.specs", compiler="arm-none-eabi-g++"),
    ]
    corpus = tree.extract(entries)
    assert names(corpus) == ["a.c", "b.cpp"], skips(corpus)
    assert {module.target for module in corpus.modules} == {"thumbv7em-unknown-none-eabihf"}
    assert all(image_bytes(tree.replay(module)) for module in corpus.modules)
    assert "--target=arm-none-eabi" in notes(corpus)


def test_the_builds_own_version_of_clang_is_chosen(tree, second_toolchain):
    tree.write("a.c")
    entry = tree.entry("a.c", *EMBED, compiler=str(second_toolchain.clang))
    plan = plan_commands(tree.database([entry]), EVERYTHING)
    assert plan.toolchain.version == second_toolchain.version
    tree.run(*entry["arguments"])
    plan = plan_objects(tree.path, tree.output, EVERYTHING)
    assert plan.toolchain.version == second_toolchain.version
    corpus = tree.extract([entry], clang_path=tree.clang)
    assert corpus.index["compiler"]["version"] == tree.toolchain.version
