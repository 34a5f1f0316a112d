import shlex
import subprocess

import pytest

from es.compilers.base import PluginUnavailableError
from es.compilers.clang.plugin.link import PluginInLink
from es.compilers.clang.plugin.settings import PluginSettings
from es.errors import InputError
from es.jobs import Output
from es.policy.names import stable_name
from es.policy.policy import COMPILER
from es.project.link import LinkPlan
from es.project.linker import LinkError, LinkRunner
from tests.lto_support import MODES, corpus_of, driver, program_linker, with_lto
from tests.support import INLINE_ALL, script

SHARED = "int io(); __attribute__((noinline)) inline int shared() { return io() + io(); }\n"


def objects_of(corpus, pool, policy=COMPILER, outputs=Output.OBJECT):
    results = pool.run([module.job(policy, outputs) for module in corpus.modules])
    return {m.name: result.object for m, result in zip(corpus.modules, results, strict=True)}


def test_a_shared_inline_function_is_linked_once(toolchain, pool, tmp_path):
    texts = {f"{name}.cpp": f"{SHARED}int {name}() {{ return shared(); }}" for name in "ab"}
    objects = objects_of(corpus_of(toolchain, tmp_path, texts), pool)
    linker = LinkRunner(toolchain)
    alone = [linker.linked_bytes(LinkPlan({name: data})) for name, data in objects.items()]
    assert max(alone) < linker.linked_bytes(LinkPlan(objects)) < sum(alone)


@pytest.mark.parametrize("mode", MODES)
def test_the_default_lto_link_keeps_all_but_inline_functions(toolchain, pool, tmp_path, mode):
    texts = {
        "a.cpp": "inline int small() { return 7; } int never_called() { return small(); }",
        "b.c": '__attribute__((visibility("hidden"))) int hidden_one(void) { return 1; }',
    }
    corpus = with_lto(corpus_of(toolchain, tmp_path, texts), toolchain, mode)
    with LinkRunner(toolchain).linked(LinkPlan(objects_of(corpus, pool))) as (image, *_):
        data = image.read_bytes()
    assert b"never_called" in data and b"hidden_one" in data and b"small" not in data


def test_the_users_link_gets_odd_names_as_they_are(corpus, toolchain, pool):
    objects = {f"a b/$(it's) {name}": data for name, data in objects_of(corpus, pool).items()}
    with program_linker(toolchain).linked(LinkPlan(objects)) as (image, *_):
        said = subprocess.check_output([image])
        assert {
            str(path.relative_to(image.parent / "objects")) for path in image.parent.rglob("*.o")
        } == {f"{name}.o" for name in objects}
    with program_linker(toolchain).linked(LinkPlan(objects_of(corpus, pool))) as (image, *_):
        assert said == subprocess.check_output([image]) != b""


@pytest.mark.parametrize("through_driver", [True, False])
def test_flags_reach_the_linker(corpus, toolchain, pool, tmp_path, through_driver):
    bare = f"true && {shlex.quote(str(toolchain.tool('ld.lld')))} -r {{objects}} -o {{output}}"
    linker = program_linker(toolchain) if through_driver else LinkRunner(toolchain, bare)
    linker.linked_bytes(LinkPlan(objects_of(corpus, pool), (f"-Map={tmp_path}/a, b.map",)))
    assert "median" in (tmp_path / "a, b.map").read_text()


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("echo flash is full; false {objects} {output}", "flash is full\n"),
        (": {objects} {output}", "wrote no"),
    ],
)
def test_a_failed_link_shows_its_own_output(toolchain, command, said):
    with pytest.raises(LinkError, match=said):
        LinkRunner(toolchain, command).linked_bytes(LinkPlan({"a": b""}))


def test_a_command_needs_both_places(toolchain):
    with pytest.raises(InputError, match="output"):
        LinkRunner(toolchain, "clang {objects}")


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_link_reports_its_call_sites(corpus, toolchain, pool, plugin, mode):
    outputs = Output.OBJECT | Output.CALL_SITES
    objects = objects_of(with_lto(corpus, toolchain, mode), pool, COMPILER, outputs)
    linker = program_linker(toolchain)
    with linker.linked(
        LinkPlan(
            objects, plugin=PluginInLink(toolchain, PluginSettings(COMPILER, trace_sites=True))
        )
    ) as (image, _, sites, *_):
        said = subprocess.check_output([image])
        assert {
            str(path.relative_to(image.parent / "objects")) for path in image.parent.rglob("*.o")
        } == {f"{name}.o" for name in objects}
    with program_linker(toolchain).linked(LinkPlan(objects_of(corpus, pool))) as (image, *_):
        assert said == subprocess.check_output([image]) != b""
    assert {"_ZL4picki", "scramble"} <= {stable_name(site.callee) for site in sites}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("refusal", "error"),
    [
        ("unknown argument: --load-pass-plugin", PluginUnavailableError),
        ("region FLASH overflowed", LinkError),
    ],
)
def test_a_linker_that_refuses_the_plugin_is_told_apart(
    toolchain, plugin, tmp_path, refusal, error
):
    link = script(tmp_path / "link", f"echo {refusal}; exit 1")
    linker = LinkRunner(toolchain, f"{link} {{objects}} {{output}}")
    with (
        pytest.raises(error, match=refusal),
        linker.linked(
            LinkPlan({"a": b""}, plugin=PluginInLink(toolchain, PluginSettings(INLINE_ALL)))
        ),
    ):
        pass


@pytest.mark.slow
def test_a_linker_that_never_asks_is_an_error(corpus, toolchain, pool, plugin):
    linker = LinkRunner(
        toolchain, " ".join([*driver(toolchain), "-Wl,--lto-O0 {objects} -o {output}"])
    )
    objects = objects_of(with_lto(corpus, toolchain, "full"), pool)
    with (
        pytest.raises(PluginUnavailableError, match="never asked"),
        linker.linked(
            LinkPlan(objects, plugin=PluginInLink(toolchain, PluginSettings(INLINE_ALL)))
        ),
    ):
        pass
