import os
import shutil
import subprocess
from pathlib import Path

import pytest

from es.compilers.clang.corpus import Corpus
from es.errors import InputError
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Policy
from es.ship.attribute_export import default_corpus_paths, export_attributes
from es.ship.attribute_includes import cmake_include, make_include
from tests.lto_support import with_lto
from tests.ship.launcher.projects import OUTPUT, write_cmake_project, write_make_project
from tests.ship.launcher.support import (
    ADD,
    MEDIAN,
    PICK,
    RAM_CODE,
    RETUNED,
    TUNED,
    by_callee,
    compiled,
    copy_sources,
    es_cc,
    need,
    recipe,
    saved,
    succeed,
)
from tests.support import FIXTURES, INLINE_ALL, make_corpus, script

AWKWARD = ["my dir/é $(x).c", "a#b:c=d.c", 'q"$HOME@x@.c', "b/util.c", "util.c"]


@pytest.fixture
def export(corpus, toolchain):
    def export(policy, corpora=(corpus,), **options):
        return export_attributes(policy, corpora, toolchain, Path("inlining"), **options)

    return export


@pytest.fixture
def project(monkeypatch):
    monkeypatch.chdir(copy_sources("project"))
    monkeypatch.setenv("CC", "clang")
    monkeypatch.setenv("CXX", "clang++")
    monkeypatch.setenv("LDFLAGS", "-fuse-ld=lld")


def side_files():
    return {p.name.split("-")[0]: p.read_text() for p in Path("inlining").glob("*/*-*.csv")}


def launched(policy, source="median.cpp"):
    return compiled(es_cc(saved(policy, "policy.json"), "clang++"), source)


def test_a_source_gets_only_the_names_it_defines(export):
    assert "2 of 3 decisions apply, in 2 of 5 sources" in export(TUNED)
    names = {name: text.count("\n") for name, text in side_files().items()}
    assert names == {"main.cpp": 1, "median.cpp": 2}


def test_make_builds_quietly_after_a_move_and_follows_a_new_export(project, export, monkeypatch):
    write_make_project(recipe("include inlining/attributes.mk"))
    export(TUNED)
    os.rename(Path.cwd(), "../moved here")
    assert succeed("make").stderr == ""
    assert succeed("./app").stdout == OUTPUT
    assert Path("median.o").read_bytes() == launched(TUNED)
    export(TUNED)
    succeed("make", "--question")
    export(RETUNED)
    succeed("make", "median.o")
    assert Path("median.o").read_bytes() == launched(RETUNED)
    assert len(list(Path("inlining").glob("*/median*"))) == 1


def test_an_export_of_format_1_still_builds(project):
    shutil.copytree(FIXTURES / "attributes_v1", "inlining")
    write_make_project(recipe("include inlining/attributes.mk"))
    succeed("make", "median.o")
    assert Path("median.o").read_bytes() == launched(TUNED)


@pytest.mark.slow
def test_cmake_behind_ccache_follows_a_new_export(project, export):
    need("cmake", "ccache")
    other = "add_library(untuned OBJECT median.cpp)"
    write_cmake_project(other, recipe("es_inliner_attributes"))
    export(TUNED)
    os.rename(Path.cwd(), "../moved here")
    succeed("cmake", "-B", "build", "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache")
    for policy in (TUNED, RETUNED):
        export(policy)
        assert succeed("cmake", "--build", "build").stderr == ""
        assert Path("build/CMakeFiles/app.dir/median.cpp.o").read_bytes() == launched(policy)
    untuned = Path("build/CMakeFiles/untuned.dir/median.cpp.o").read_bytes()
    assert untuned == compiled(["clang++"], "median.cpp")


@pytest.mark.parametrize("tool", ["make", pytest.param("cmake", marks=pytest.mark.slow)])
def test_a_compiler_that_ignores_the_attributes_is_an_error(project, export, monkeypatch, tool):
    need(tool)
    swap = 'case "$word" in -forceattrs*) word=-stats=false;; esac; set -- "$@" "$word"'
    deaf = script(Path("deaf").absolute(), f'for word; do shift; {swap}; done; exec clang++ "$@"')
    monkeypatch.setenv("CXX", str(deaf))
    export(TUNED)
    write_make_project(recipe("include inlining/attributes.mk"))
    write_cmake_project(recipe("es_inliner_attributes"))
    words = ["make"] if tool == "make" else ["cmake", "-B", "build"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode
    assert "ignores es-inliner's attributes" in " ".join(done.stderr.split())


def test_make_refuses_flags_that_are_expanded_before_a_source_is_known(export):
    export(TUNED)
    Path("Makefile").write_text("include inlining/attributes.mk\nFLAGS := $(ES_INLINER_FLAGS)\n")
    assert "compile recipe" in subprocess.run(["make"], capture_output=True, text=True).stderr


@pytest.mark.parametrize("number", range(len(AWKWARD)))
def test_a_file_name_stays_text_in_make(number):
    Path("table.mk").write_text(make_include({n: f"{at}.csv" for at, n in enumerate(AWKWARD)}, []))
    rule = "include table.mk\nall:\n\t@echo $(call es_inliner_flags,$(value SOURCE))\n"
    Path("Makefile").write_text(rule)
    said = succeed("make", "CC=false", env={**os.environ, "SOURCE": f"src/{AWKWARD[number]}"})
    assert f"attributes/{number}.csv" in said.stdout


@pytest.mark.slow
def test_a_file_name_stays_text_in_cmake(export, monkeypatch):
    need("cmake")
    monkeypatch.setenv("CC", "clang")
    export(TUNED)
    table = {name: f"{number}.csv" for number, name in enumerate(AWKWARD)}
    Path("inlining/attributes.cmake").write_text(cmake_include(table, []))
    for name in AWKWARD:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    lines = ["cmake_minimum_required(VERSION 3.18)", "project(app C)"]
    lines += ["add_library(app OBJECT " + " ".join(f"[[{name}]]" for name in AWKWARD) + ")"]
    lines += [recipe("es_inliner_attributes")]
    for name in AWKWARD:
        lines += [f"get_property(flags SOURCE [[{name}]] PROPERTY COMPILE_OPTIONS)"]
        lines += ['string(REGEX MATCH "[0-9]+.csv" csv "${flags}")', 'message("${csv}")']
    Path("CMakeLists.txt").write_text("\n".join(lines))
    said = subprocess.run(["cmake", "-B", "build"], capture_output=True, text=True).stderr
    assert said.split()[: len(table)] == list(table.values()), said


def test_named_sections_and_o3_are_left_alone(export, toolchain, clang):
    Path("ram.c").write_text(RAM_CODE)
    folders = [
        make_corpus(clang, Path("small"), [Path("ram.c"), MEDIAN], ["-Oz"]),
        make_corpus(clang, Path("fast"), [MEDIAN.with_name("main.cpp")], ["-O3"]),
    ]
    corpora = [Corpus(folder, toolchain) for folder in folders]
    policy = by_callee(("helper", False), (ADD, False))
    assert "2 left alone" in export(policy, corpora)
    assert set(side_files()) == {"median.cpp"}
    export(policy, corpora, all_levels=True)
    assert set(side_files()) == {"median.cpp", "main.cpp"}


def test_under_lto_only_decisions_that_reach_code_in_ram_are_left_out(export, toolchain, clang):
    leaf = '__attribute__((section(".ramfunc"), noinline)) int fast(int x) { return %s; }'
    Path("rest.c").write_text("int near(int x) { return x * 7; } int far(int x) { return x / 9; }")
    policy = by_callee(("near", False), ("far", False))
    for name, body, said in [("leaf", "x", "2 of 2"), ("calling", "near(x)", "1 of 2")]:
        Path("ram.c").write_text("int near(int);" + leaf % body)
        folder = make_corpus(clang, Path(name), [Path("ram.c"), Path("rest.c")], ["-Oz"])
        corpus = with_lto(Corpus(folder, toolchain), toolchain, "full")
        assert f"{said} decisions apply" in export(policy, [corpus])
    assert "near" not in side_files()["rest.c"]


@pytest.mark.parametrize(
    ("policy", "said"),
    [
        (INLINE_ALL, "holds a network"),
        (
            Policy(decisions=Decisions({}, {(FunctionKey("f"), FunctionKey(PICK)): True})),
            "by caller",
        ),
        (by_callee(("absent", True)), "None of the policy's decisions"),
    ],
)
def test_what_attributes_cannot_carry_is_refused(export, policy, said):
    with pytest.raises(InputError, match=said):
        export(policy)
    assert not Path("inlining").exists()


def test_the_corpus_of_a_run_is_found(export, corpus_path):
    assert default_corpus_paths("policy.json") == []
    with pytest.raises(InputError, match="Give --corpus"):
        export(TUNED, [])
    Path("corpus_path.txt").write_text(f"{corpus_path}\r\n")
    assert default_corpus_paths("policy.json") == default_corpus_paths(".") == [str(corpus_path)]
