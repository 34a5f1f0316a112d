"""The recipes of docs/shipping.md, as the page gives them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from es.binaries.elf import Elf
from es.binaries.image_size import image_bytes
from es.compilers.clang.plugin.build import find_plugin
from tests.ship.launcher.projects import OUTPUT, write_cmake_project, write_make_project
from tests.ship.launcher.support import (
    PROGRAMS,
    RETUNED,
    TUNED,
    compiled,
    copy_sources,
    need,
    recipe,
    saved,
    succeed,
)
from tests.support import INLINE_ALL, INLINE_NONE, run


@pytest.fixture(autouse=True)
def project(monkeypatch):
    monkeypatch.chdir(copy_sources("project"))
    monkeypatch.setenv("CC", "clang")
    monkeypatch.setenv("CXX", "clang++")
    monkeypatch.setenv("LDFLAGS", "-fuse-ld=lld")
    monkeypatch.setenv("EsInliner_DIR", run("es_cc", "--cmake_dir").stdout.strip())


def shell(script):
    return succeed("sh", "-ec", script)


def follows_the_policy(build, program, policies=(TUNED, RETUNED)):
    """The first policy is in place. A change gives another program, and no change no work."""
    images = []
    for policy in policies:
        if images:
            saved(policy, "policy.json")
        shell(build)
        assert succeed(program).stdout == OUTPUT
        images.append(Path(program).read_bytes())
    assert len(set(images)) == len(policies)
    built = os.stat(program).st_mtime_ns
    shell(build)
    assert os.stat(program).st_mtime_ns == built


@pytest.mark.slow
def test_make():
    write_make_project()
    saved(TUNED, "policy.json")
    follows_the_policy(recipe('make CC="es_cc --policy'), "./app")


@pytest.mark.slow
def test_recording_a_make_build():
    write_make_project()
    shell(recipe("--record"))
    assert len(list(Path("corpus").rglob("*.bc"))) == 5


@pytest.mark.slow
def test_cmake_with_launchers():
    need("cmake")
    write_cmake_project()
    saved(TUNED, "policy.json")
    shell(recipe("CMAKE_CXX_LINKER_LAUNCHER"))
    follows_the_policy("cmake --build build", "build/app")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "lto"), [("launcher", False), ("plugin", False), ("plugin", True)]
)
def test_the_cmake_function(route, lto, toolchain):
    need("cmake", "ninja")
    if route == "plugin" and find_plugin(toolchain) is None:
        pytest.skip("this clang cannot build the plugin")
    call = recipe("find_package").replace("policy.json", f"policy.json ROUTE {route}")
    write_cmake_project(
        f"set_target_properties(app PROPERTIES INTERPROCEDURAL_OPTIMIZATION {lto})", call
    )
    saved(TUNED, "policy.json")
    shell("cmake -G Ninja -B 'the build'")
    follows_the_policy("ninja -C 'the build'", "the build/app")
    assert ("--load-pass-plugin" in Path("the build/build.ninja").read_text()) == lto


@pytest.mark.slow
def test_cmakes_own_checks_pass_with_es_cc_as_the_compiler(monkeypatch):
    need("cmake")
    policy = saved(INLINE_ALL, Path("policy.json").absolute())
    monkeypatch.setenv("CC", f"es_cc --policy={policy} clang")
    monkeypatch.setenv("CFLAGS", "-Oz -Werror")
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(checks C)\ninclude(CheckSymbolExists)\n"
        "check_symbol_exists(puts stdio.h REAL)\ncheck_symbol_exists(no_such stdio.h MADE_UP)\n"
        'message(STATUS "${CMAKE_C_COMPILER_ID} [${REAL}] [${MADE_UP}]")\n'
    )
    assert "Clang [1] []" in shell("cmake -B build").stdout


@pytest.mark.slow
def test_autoconfs_checks_pass():
    need("autoconf")
    saved(TUNED, "policy.json")
    Path("configure.ac").write_text(
        "AC_INIT([checks], [1])\nAC_PROG_CC\nAC_LANG_WERROR\n"
        "AC_CHECK_FUNC([getpid])\nAC_CHECK_FUNC([no_such])\n"
    )
    configure = './configure CC="es_cc --policy=$PWD/policy.json clang" CFLAGS="-Oz -Werror"'
    said = shell(f"autoconf && {configure}").stdout
    assert "getpid... yes" in said
    assert "no_such... no" in said


@pytest.mark.slow
def test_meson():
    need("meson", "ninja")
    sources = [path.name for path in sorted(Path().glob("*.c*"))]
    Path("meson.build").write_text(f"project('app', 'c', 'cpp')\nexecutable('app', {sources})\n")
    saved(TUNED, "policy.json")
    shell(recipe("meson setup"))
    follows_the_policy("ninja -C build", "build/app")


@pytest.mark.slow
def test_a_cortex_m_image():
    shutil.copytree(PROGRAMS / "firmware", ".", dirs_exist_ok=True)
    Path("Makefile").write_text(recipe("firmware.elf"))
    images, printed = [], set()
    for policy in (INLINE_NONE, INLINE_ALL):
        saved(policy, "policy.json")
        shell("make")
        images.append(Path("firmware.elf").read_bytes())
        if shutil.which("qemu-system-arm"):
            board = ["-M", "mps2-an386", "-semihosting", "-display", "none", "-nic", "none"]
            done = succeed(
                "qemu-system-arm",
                *board,
                "-kernel",
                "firmware.elf",
                timeout=120,
                stdin=subprocess.DEVNULL,
            )
            printed.add(tuple(line for line in done.stderr.splitlines() if line.isdigit()))
    assert image_bytes(images[0]) != image_bytes(images[1])

    flags = shell("make -n -B board.o CXX=cxx").stdout.split("-c ")[0].split()[1:]
    assert Path("board.o").read_bytes() == compiled(["clang++"], "board.cpp", flags)
    for elf in map(Elf, images):
        (ram,) = [section for section in elf.sections if elf.section_name(section) == ".ramfunc"]
        assert (ram.address, ram.size > 0) == (0x20000000, True)
    need("qemu-system-arm")
    ((median, total),) = printed
    assert {str(int(median)), str(int(total))} <= set(OUTPUT.split())
