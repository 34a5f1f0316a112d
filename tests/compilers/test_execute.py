"""Jobs on the routes that every clang has. plugin/ compares the plugin with these."""

from array import array
from dataclasses import replace

import pytest

from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.jobs import Blob, FailureKind, Output
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Feature, Network, Policy
from tests.lto_support import MODES, corpus_of, with_lto
from tests.support import INLINE_ALL, INLINE_NONE, NEEDS_INLINING, OZ_RULE, make_corpus

PICK = "_ZL4picki"


@pytest.fixture(autouse=True)
def without_plugin(monkeypatch):
    monkeypatch.setenv("ES_INLINER_PLUGIN", "0")


@pytest.fixture
def median(corpus):
    return next(module for module in corpus.modules if module.name == "median.cpp")


def test_a_job_returns_only_what_it_asks_for_and_leaves_nothing(median, toolchain, tmp_path):
    result = execute(median.job(OZ_RULE), toolchain, tmp_path)
    assert result.sizes.total > 0 and result.decision_count > 0
    assert not (result.object or result.trajectory or result.observations or result.call_sites)
    assert not list(tmp_path.iterdir())


def test_the_rule_gives_the_compilers_object(median, toolchain):
    plain = execute(median.job(outputs=Output.OBJECT), toolchain)
    assert execute(median.job(OZ_RULE, Output.OBJECT), toolchain).object == plain.object
    assert execute(median.job(INLINE_NONE, Output.OBJECT), toolchain).object != plain.object


def test_a_trajectory_matches_its_call_sites_and_replays(median, toolchain):
    outputs = Output.OBJECT | Output.TRAJECTORY | Output.CALL_SITES
    first = execute(median.job(OZ_RULE, outputs), toolchain)
    assert set(first.trajectory) == {0, 1}
    assert bytes(site.inlined for site in first.call_sites if site.optional) == first.trajectory
    again = execute(replace(median.job(outputs=outputs), replay=first.trajectory), toolchain)
    assert again.object == first.object


@pytest.mark.parametrize("base", [Policy(), INLINE_ALL, INLINE_NONE])
@pytest.mark.parametrize("inline", [True, False])
def test_a_decision_by_callee_comes_first(median, toolchain, base, inline):
    policy = replace(base, decisions=Decisions({FunctionKey(PICK, "median.cpp"): inline}))
    result = execute(median.job(policy, Output.FUNCTION_SIZES), toolchain)
    assert (PICK not in result.sizes.functions) == inline


def test_decisions_by_caller_say_what_they_lack(median, toolchain):
    pairs = {(FunctionKey("_Z6medianii"), FunctionKey(PICK)): True}
    failure = execute(median.job(Policy(decisions=Decisions(pairs=pairs))), toolchain).failure
    assert failure.kind is FailureKind.UNSUPPORTED and "plugin" in failure.message


def test_a_missing_feature_is_named(median, toolchain):
    network = Network((Feature("moon_phase", (), ((0.0,),)),), (1,), array("f", [0, 0]))
    failure = execute(median.job(Policy(network)), toolchain).failure
    assert failure.kind is FailureKind.UNSUPPORTED and "moon_phase" in failure.message


def test_damaged_bitcode_is_a_result(median, toolchain, tmp_path):
    (tmp_path / "cut.bc").write_bytes(median.bitcode.path.read_bytes()[:400])
    result = execute(replace(median.job(OZ_RULE), module=Blob.of(tmp_path / "cut.bc")), toolchain)
    assert result.failure.kind is FailureKind.COMPILE_ERROR and result.sizes is None


def test_stack_frames_come_by_function(toolchain, tmp_path):
    (source := tmp_path / "frames.c").write_text(
        "void use(char *);\n"
        "void large(void) { char bytes[4000]; use(bytes); }\n"
        "void small(void) { char bytes[200]; use(bytes); }\n"
    )
    (module,) = Corpus(make_corpus(toolchain.clang, tmp_path / "c", [source]), toolchain).modules
    frames = execute(module.job(outputs=Output.STACK_FRAMES), toolchain).stack_frames
    assert frames == pytest.approx({"large": 4032, "small": 232}, abs=32)


@pytest.mark.parametrize("mode", MODES)
def test_before_an_lto_link_there_is_no_code_but_sections_show(toolchain, tmp_path, mode):
    texts = {
        "ram.c": '__attribute__((section(".ramfunc"))) int fast(void) { return 1; }',
        "data.cpp": 'int f(); __attribute__((section(".config"))) int started = f();',
    }
    corpus = with_lto(corpus_of(toolchain, tmp_path, texts), toolchain, mode)
    sizes = [execute(module.job(OZ_RULE), toolchain).sizes for module in corpus.modules]
    assert [each.total for each in sizes] == [0, 0]
    assert [bool(each.contents.in_named_sections) for each in corpus.modules] == [True, False]


def test_a_failure_names_the_source_and_quotes_no_bitcode(toolchain, tmp_path):
    source = tmp_path / "io.cpp"
    source.write_text(NEEDS_INLINING)
    corpus = make_corpus(toolchain.clang, tmp_path / "corpus", [source])
    (module,) = Corpus(corpus, toolchain).modules
    message = execute(module.job(INLINE_NONE), toolchain).failure.message
    assert f"{module.source}: error: invalid operand for inline asm" in message
    assert "module.bc" not in message
    assert message.replace("\n", "").isprintable() and "<U+" not in message
