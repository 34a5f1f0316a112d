"""A build that leaves nothing to shrink gets one message, and the command in it then works."""

import re
import shlex
from pathlib import Path

import pytest

from es.errors import EsError
from es.recording.build_system import ShrinkCommand
from tests.recording.support import MAKEFILE, recorded, shell, write

CMAKE = """cmake_minimum_required(VERSION 3.18)
project(app C)
add_executable(app main.c lib/answer.c lib/base.c)"""


def refusal(*build, artifact=None):
    with pytest.raises(EsError) as caught:
        recorded(*build).artifact(artifact and Path(artifact))
    return str(caught.value)


def followed(message):
    """The artifact that the message's command finds."""
    words = shlex.split(message.splitlines()[-1])
    assert words[0] == "es_shrink"
    named = Path(words[words.index("--artifact") + 1]) if "--artifact" in words else None
    return recorded(*words[words.index("--") + 1 :]).artifact(named)


def names(artifact):
    return sorted(Path(each.source).name for each in artifact.compiles)


ALL = ["answer.c", "base.c", "main.c"]


@pytest.mark.parametrize("artifact", [None, "app"])
def test_a_build_that_was_up_to_date(project, artifact):
    shell("make && sleep 0.1")
    message = refusal("make", artifact=artifact)
    assert "up to date" in message and message.endswith("es_shrink --output_path ../out -- make -B")
    assert names(followed(message)) == ALL


def test_a_build_that_was_partly_up_to_date(project):
    shell("make && sleep 0.1 && touch main.c")
    message = refusal("make")
    assert "did not compile lib/answer.o, lib/base.o again" in message
    assert names(followed(message)) == ALL


@pytest.mark.parametrize("objects", ["lib/answer.o lib/base.o", "x.a"])
def test_objects_that_a_plain_build_made_since_the_recording(project, objects):
    archive = "x.a: lib/answer.o lib/base.o\n\tar rcs $@ $^"
    write(project, {"Makefile": MAKEFILE.replace("lib/answer.o lib/base.o", objects) + archive})
    recorded("make")
    shell("sleep 0.01; sed -i s/40/41/ lib/base.c; make; sleep 0.1; touch lib/answer.c")
    message = refusal("make")
    assert re.search(r"did not compile \S*base\.o\)? again", message)
    assert names(followed(message)) == ALL


def test_a_prebuilt_library_is_known_as_such_in_later_runs(project):
    shell("clang -c lib/base.c && ar rcs vendor.a base.o && sleep 0.1")
    for _ in range(2):
        build = recorded("sh", "-c", "clang main.c lib/answer.c vendor.a -o app")
        assert list(build.unseen_inputs(build.artifact(None).link)) == ["vendor.a"]


def test_a_later_build_adds_to_the_recording(project):
    first = recorded("make").artifact(None)
    assert recorded("make").artifact(None) == first
    shell("sleep 0.01; sed -i s/40/41/ lib/base.c")
    build = recorded("make")
    assert build.run.compiles == 1
    assert names(build.artifact(None)) == ALL and build.artifact(None).digest != first.digest


def test_a_damaged_recording_is_made_again(project, tmp_path):
    recorded("make")
    next((tmp_path / "out/recording/files").iterdir()).unlink()
    shell("sleep 0.1")
    assert names(followed(refusal("make"))) == ALL


def test_a_build_served_from_a_cache(project, tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    shell("make CC='ccache clang' && make clean")
    message = refusal("make", "CC=ccache clang")
    assert "ccache served objects of app" in message and "CCACHE_DISABLE=1" in message
    assert names(followed(message)) == ALL


def test_a_build_with_gcc(project):
    assert names(recorded("make", "CC=gcc", "CFLAGS=-Os").artifact(None)) == ALL


def test_a_build_that_fails_keeps_what_it_compiled(project):
    shell("mv lib/base.c lib/later.c")
    message = refusal("make")
    assert "The build failed with exit code 2" in message
    shell("mv lib/later.c lib/base.c")
    assert names(followed(message)) == ALL


def test_a_failed_build_names_a_program_that_needs_its_privileges(project, monkeypatch):
    shell("cp /bin/false flasher && chmod u+s flasher")
    assert "privileges" not in refusal("./flasher")
    monkeypatch.setattr("es.recording.artifact.os.geteuid", lambda: 54321)
    assert "flasher, which gains no privileges" in refusal("./flasher")


def test_a_build_that_links_several_files(project):
    write(project, {"tool.c": "int main(void) {}"})
    message = refusal("make", "app", "tool")
    assert "The build linked 2 files. Name one of app, tool" in message
    assert names(followed(message)) == ALL


@pytest.mark.parametrize(
    ("artifact", "said"),
    [("nothing", "left no file nothing"), ("x.a", "static library"), ("main.o", "No link that")],
)
def test_an_artifact_that_was_not_linked(project, artifact, said):
    message = refusal("sh", "-c", "make && ar rcs x.a main.o", artifact=artifact)
    assert said in message
    assert names(followed(message)) == ALL


def test_equal_programs_each_keep_their_own_link(project):
    build = recorded("sh", "-c", "make && clang main.o lib/answer.o lib/base.o -o twin")
    assert Path("app").read_bytes() == Path("twin").read_bytes()
    assert [build.artifact(Path(name)).link.linked for name in ("app", "twin")] == ["app", "twin"]


@pytest.mark.parametrize(
    ("script", "system"),
    [("make", "make"), ("make lib/base.o; clang main.c lib/answer.c lib/base.o", "other")],
)
def test_the_build_system_is_the_one_that_runs_the_link(project, script, system):
    build = recorded("sh", "-c", script)
    assert build.system(build.artifact(None).link).name == system


@pytest.mark.parametrize(
    ("target", "link"),
    [
        ("x86_64-pc-windows-msvc", "lld-link /entry:base /subsystem:console base.o /out:app.exe"),
        ("x86_64-w64-mingw32", "ld.lld -m i386pep -e base base.o -o app.exe"),
    ],
)
def test_a_link_for_windows_is_refused_by_name(project, target, link):
    script = f"clang --target={target} -Oz -c lib/base.c -o base.o; {link}"
    assert "COFF files of Windows" in refusal("sh", "-ec", script)


def test_a_build_that_only_compiles(project):
    assert "linked no program" in refusal("make", "main.o")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "build"),
    [
        ("CC=clang cmake -B build && cmake --build build", "cmake --build build"),
        ("CC=clang meson setup build && ninja -C build", "ninja -C build"),
    ],
)
def test_the_next_command_for_cmake_and_meson(project, setup, build):
    meson = "project('app', 'c')\nexecutable('app', 'main.c', 'lib/answer.c', 'lib/base.c')"
    write(project, {"CMakeLists.txt": CMAKE, "meson.build": meson})
    shell(f"{setup} && sleep 0.1")
    assert names(followed(refusal(*build.split()))) == ALL


def test_a_command_in_one_word_is_sent_to_a_shell(project):
    with pytest.raises(EsError, match="es_shrink -- sh -c 'make clean all'"):
        ShrinkCommand([], ["make clean all"]).require_runnable()


def test_an_image_that_wraps_an_earlier_link(project):
    wrap = "objcopy -O binary app app.bin; ld -e 0 -b binary app.bin -o image"
    message = refusal("sh", "-ec", f"make -B; {wrap}", artifact="image")
    assert message.startswith("The code of image is in app")
    assert names(followed(message)) == ALL


def test_a_map_is_no_program_when_gcc_links_again(project):
    build = "gcc -O{} -c main.c lib/*.c; sh link.sh main.o answer.o base.o -Wl,-Map=app.map -o app"
    write(project, {"link.sh": 'gcc "$@"; true'})
    shell(f"{build.format(1)}; sleep 0.1")
    for level in "0s2":
        assert recorded("sh", "-ec", build.format(level)).artifact(None).path.name == "app"
