"""The main path on each supported clang: what is measured is what each route ships."""

import json
import shutil
from pathlib import Path

import pytest

from es.binaries.image_size import image_bytes
from es.binaries.lto import offered_symbols
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.compilers.clang.toolchain import find_toolchain
from es.jobs import Output
from es.ship.policies import PRETRAINED
from tests.distributed.daemon.test_allow_list import real_commands, refusals
from tests.recording.support import MAKEFILE, SOURCES, write
from tests.ship.launcher.projects import OUTPUT, write_make_project
from tests.ship.launcher.support import (
    RAM_CODE,
    compiled,
    copy_sources,
    es_cc,
    need,
    saved,
    succeed,
)
from tests.support import INLINE_NONE, SIZE_FLAGS, make_corpus, randomised, run
from tests.tools import fetched_tool

pytestmark = pytest.mark.slow


@pytest.fixture(params=[19, 22, 23])
def version(request):
    name = f"clang-{request.param}"
    if request.param != 23:
        need(name)
    found = find_toolchain(shutil.which(name) or fetched_tool(name))
    assert found.major == request.param
    return found


def test_a_network_ships_as_it_was_measured(version, network, tmp_path):
    policy, source = randomised(network, scale=1.0), copy_sources("src").absolute() / "median.cpp"
    (module,) = Corpus(make_corpus(version.clang, tmp_path / "corpus", [source]), version).modules
    shipped = compiled(es_cc(saved(policy, "policy.json"), version.clang), source, SIZE_FLAGS)
    assert shipped == execute(module.job(policy, Output.OBJECT), version).object
    assert shipped != compiled([version.clang], source, SIZE_FLAGS)


def test_a_worker_accepts_its_flags(version):
    assert not refusals(real_commands(version))


def test_code_in_a_named_section_is_left_alone(version):
    Path("ram.c").write_text(RAM_CODE)
    launcher = es_cc(saved(INLINE_NONE, "policy.json"), version.clang)
    assert compiled(launcher, "ram.c") == compiled([version.clang], "ram.c")


def test_the_pretrained_policy_shrinks_library_code(version):
    Path("a.cpp").write_text(
        "#include <map>\nint count(std::map<int, long> &seen, int key) { return ++seen[key]; }"
    )
    under_policy = compiled(es_cc(PRETRAINED, version.clang), "a.cpp")
    assert image_bytes(under_policy) < image_bytes(compiled([version.clang], "a.cpp"))


def test_the_symbols_of_an_lto_object_are_read(version):
    Path("a.c").write_text(
        'static int s;\nint common;\n__attribute__((section("x"))) int f(void) { return s++; }'
    )
    made = compiled([version.clang], "a.c", ["-Oz", "-flto", "-fcommon"])
    assert sorted(offered_symbols(made)) == ["common", "f"]


def test_a_shrunk_program_has_the_reported_size(version):
    need("make")
    write(Path("project"), {**SOURCES, "Makefile": MAKEFILE})
    linker = f"LDFLAGS=--ld-path={version.tool('ld.lld')}"
    build = ["make", "-sBC", "project", f"CC={version.clang}", linker]
    shrink = ["--output_path=small", "--max_builds=4", "--allow=unwind", "--json", "--", *build]
    result = json.loads(run("es_shrink", *shrink).stdout)
    assert result["policy_bytes"] < result["baseline_bytes"]
    succeed(*build, f"CC={Path('small/ship/cc').absolute()} {version.clang}")
    assert succeed("project/app").stdout == "42\n"
    assert Path("project/app").read_bytes() == Path("small/app").read_bytes()


def test_a_tuned_program_ships_by_launcher_and_by_ship_folder(version, monkeypatch):
    need("make")
    monkeypatch.chdir(copy_sources("project"))
    cc, cxx = str(version.clang), f"{version.clang} --driver-mode=g++"
    link_flags = f"--ld-path={version.tool('ld.lld')} -Wl,--gc-sections"
    monkeypatch.setenv("LDFLAGS", link_flags)

    def built(launcher):
        succeed("make", "-B", f"CC={launcher} {cc}", f"CXX={launcher} {cxx}")
        assert succeed("./app").stdout == OUTPUT
        return image_bytes(Path("app").read_bytes())

    write_make_project(f"CFLAGS += {' '.join(SIZE_FLAGS)}")
    plain = built("es_cc --record commands")
    run("es_corpus", "--compile_commands=commands", "--output_path=corpus")
    tune = ["--corpus=corpus", "--output_path=tuned", "--max_compiles=30", "--json"]
    tune += [f"--link_command={cxx} {link_flags} {{objects}} -o {{output}}", f"--clang_path={cc}"]
    result = json.loads(run("es_tune", *tune).stdout)
    assert result["policy_bytes"] < result["baseline_bytes"] == plain
    assert built("es_cc --policy=tuned") == result["policy_bytes"]

    export = ["--policy=tuned", "--format=ship", "--output_path=ship"]
    run("es_export", *export, f"--clang_path={cc}")
    assert built("ship/cc") == result["policy_bytes"]
