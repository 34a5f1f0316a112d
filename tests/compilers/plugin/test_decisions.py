"""The plugin decides as the other routes do."""

from array import array
from dataclasses import replace

import numpy as np
import pytest

from es.compilers.base import PluginUnavailableError
from es.compilers.clang.answers import feature_rows
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.compilers.clang.plugin.build import find_headers
from es.jobs import Output
from es.policy.arithmetic import BoundNetwork
from es.policy.names import Decisions, FunctionKey, stable_name
from es.policy.policy import Feature, Network, Policy
from tests.lto_support import corpus_of, link_stage_corpus
from tests.support import (
    INLINE_ALL,
    INLINE_NONE,
    OZ_RULE,
    SOURCES,
    make_corpus,
    randomised,
    remembering,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("plugin")]

EVERYTHING = Output.OBJECT | Output.TRAJECTORY | Output.OBSERVATIONS | Output.CALL_SITES
# A decision by caller, though it matches nothing, sends a job to the plugin.
ANY_PAIR = {(FunctionKey("no_caller"), FunctionKey("no_callee")): True}
HELPER = "int io(int);\n{0} int {1}(int x) {{ return io(x) + io(x + 1) + io(x + 2); }}\n"
CALLERS = "int one(int x) {{ return {0}(x) + 1; }}\nint two(int x) {{ return {0}(x) + 2; }}\n"


@pytest.fixture
def both(monkeypatch):
    def run(job, toolchain):
        results = []
        for switch in "10":
            monkeypatch.setenv("ES_INLINER_PLUGIN", switch)
            results.append(replace(execute(job, toolchain), cpu_seconds=0))
            assert not results[-1].failure
        monkeypatch.delenv("ES_INLINER_PLUGIN")
        return results

    return run


def inlined_into(module, toolchain, callees=None, pairs=ANY_PAIR, base=INLINE_NONE):
    policy = replace(base, decisions=Decisions(callees or {}, pairs))
    sites = execute(module.job(policy, Output.CALL_SITES), toolchain).call_sites
    return {site.caller for site in sites if site.inlined}


@pytest.mark.parametrize("seed", range(3))
def test_results_equal_the_channels(corpus, network, toolchain, both, seed):
    for module in corpus.modules:
        by_plugin, by_channel = both(
            module.job(randomised(network, seed, 0.3 + 0.2 * seed), EVERYTHING), toolchain
        )
        assert by_plugin == by_channel


@pytest.mark.parametrize("depth", [0, 1])
def test_a_memory_decides_as_over_the_channel(corpus, network, toolchain, both, depth):
    policy, module = remembering(network, depth), max(corpus.modules, key=lambda m: m.bitcode.size)
    by_plugin, by_channel = both(module.job(policy, EVERYTHING), toolchain)
    assert by_plugin == by_channel
    seen, answers = by_plugin.observations, [*map(bool, by_plugin.trajectory)]
    bound, rows = BoundNetwork(policy.network, seen.feature_names), feature_rows(seen)
    assert (bound.scores(rows) > 0).tolist() == answers
    assert (bound.scores(rows, bound.first_states(len(rows))) > 0).tolist() != answers

    # The channel cannot show a named call's true features, so no route lets the memory see it.
    asked = [site for site in by_plugin.call_sites if site.optional][::5]
    named = Decisions({FunctionKey(stable_name(site.callee)): not site.inlined for site in asked})
    job = module.job(replace(policy, decisions=named), Output.OBJECT | Output.TRAJECTORY)
    by_plugin, by_channel = both(job, toolchain)
    assert by_plugin == by_channel


def test_network_jobs_go_to_the_plugin(corpus, toolchain, monkeypatch):
    monkeypatch.delattr("es.compilers.clang.execute.Episode")
    assert execute(corpus.modules[0].job(OZ_RULE), toolchain).decision_count


def test_results_equal_the_channels_on_a_second_clang(second_toolchain, network, both, tmp_path):
    try:
        find_headers(second_toolchain)
    except PluginUnavailableError:
        pytest.skip("the second clang's headers are not installed")
    path = make_corpus(second_toolchain.clang, tmp_path / "plain", SOURCES[:2])
    corpora = [Corpus(path, second_toolchain), link_stage_corpus(second_toolchain, tmp_path / "x")]
    for module in [module for corpus in corpora for module in corpus.modules[:2]]:
        job = module.job(randomised(network), Output.OBJECT | Output.TRAJECTORY)
        by_plugin, by_channel = both(job, second_toolchain)
        assert by_plugin == by_channel and by_plugin.trajectory
    assert inlined_into(corpora[0].modules[1], second_toolchain, base=INLINE_ALL)


def test_a_module_with_a_thinlto_index_equals_the_channels(toolchain, both, tmp_path):
    module = link_stage_corpus(toolchain, tmp_path / "corpus").modules[0]
    by_plugin, by_channel = both(module.job(INLINE_ALL, EVERYTHING), toolchain)
    assert by_plugin == by_channel and by_plugin.trajectory


def test_two_outputs_tables_and_linear_inputs(corpus, network, toolchain):
    features = tuple(
        replace(f, tables=(*f.tables, tuple(np.square(f.tables[0]))), linear=(3.0, 0.01))
        for f in network.features
    )
    wide = Network(features, (7, 2), array("f"))
    answers = set()
    for seed in range(4):
        wide = wide.with_weights(np.random.default_rng(seed).normal(size=wide.weight_count))
        result = execute(corpus.modules[1].job(Policy(wide), EVERYTHING), toolchain)
        bound = BoundNetwork(wide, result.observations.feature_names)
        assert result.trajectory == bytes(bound.scores(feature_rows(result.observations)) > 0)
        answers |= set(result.trajectory)
    assert answers == {0, 1}


@pytest.mark.parametrize(
    ("inputs", "weights", "bias", "inline"),
    [
        ([1], [1], -1, False),  # A tie.
        ([1e8, -1e8], [1, 1], 1, False),  # The bias comes first, and float32 loses it.
        ([1e8, -1e8, 1], [1, 1, 1], 0, True),  # In any other order the 1 is lost.
        ([1 + 2**-12], [1 + 2**-12], -(1 + 2**-11), False),  # A fused product keeps 2**-24.
    ],
)
def test_rounding_is_the_formats(corpus, toolchain, both, inputs, weights, bias, inline):
    feature = Feature("cost_estimate", (), tuple((value,) for value in inputs))
    policy = Policy(Network((feature,), (1,), array("f", [*weights, bias])))
    for result in both(corpus.modules[1].job(policy, Output.TRAJECTORY), toolchain):
        assert set(result.trajectory) == {inline}


@pytest.mark.parametrize("base", [Policy(), OZ_RULE])
def test_decisions_by_callee_give_the_attributes_objects(corpus, toolchain, monkeypatch, base):
    module = corpus.modules[1]
    before = execute(module.job(base, Output.CALL_SITES | Output.OBJECT), toolchain)
    flips = {FunctionKey(stable_name(s.callee)): not s.inlined for s in before.call_sites[::3]}
    job = module.job(replace(base, decisions=Decisions(flips, ANY_PAIR)), Output.OBJECT)
    by_plugin = execute(job, toolchain).object
    monkeypatch.setenv("ES_INLINER_PLUGIN", "0")
    job = module.job(replace(base, decisions=Decisions(flips)), Output.OBJECT)
    assert by_plugin == execute(job, toolchain).object != before.object


@pytest.mark.parametrize("base", [Policy(), INLINE_NONE])
def test_the_most_specific_key_wins(toolchain, tmp_path, base):
    text = HELPER.format("static", "help") + CALLERS.format("help")
    module = corpus_of(toolchain, tmp_path, {"util.c": text}).modules[0]
    module.corpus.index = {"modules": {"util.c": {"source": "src/net/util.c"}}}

    def inlined(callees, pairs=ANY_PAIR):
        keys = {FunctionKey("help", source): inline for source, inline in callees.items()}
        return inlined_into(module, toolchain, keys, pairs, base)

    assert inlined({"": True}) == inlined({"util.c": False, "net/util.c": True}) == {"one", "two"}
    assert inlined({"disk/util.c": True}) == inlined({"til.c": True}) == set()
    assert inlined({"util.c": False}, {(FunctionKey("two"), FunctionKey("help")): True}) == {"two"}


@pytest.mark.parametrize(
    "symbol",
    ["f.llvm.123", "f.__uniq.45.6", "f.llvm", "fB8ne220108Ev", "fB6v15007xB9nqe220108", "fB8ne22"],
)
def test_names_are_stable_as_in_python(toolchain, tmp_path, symbol):
    text = f'static int help(int) __asm__("{symbol}");\n' + HELPER.format("static", "help")
    module = corpus_of(toolchain, tmp_path, {"a.c": text + CALLERS.format("help")}).modules[0]
    assert inlined_into(module, toolchain, {FunctionKey(stable_name(symbol)): True})


@pytest.mark.parametrize("base", [Policy(), INLINE_ALL])
@pytest.mark.parametrize("attribute", ["noinline", 'target("avx2")', 'section(".ramfunc")'])
def test_no_decision_overrides_the_source(toolchain, tmp_path, base, attribute):
    text = HELPER.format(f"__attribute__(({attribute})) static", "help") + CALLERS.format("help")
    flags = ["-Oz", "--target=x86_64-linux-gnu"]
    module = corpus_of(toolchain, tmp_path, {"a.c": text}, flags).modules[0]
    assert not inlined_into(module, toolchain, {FunctionKey("help"): True}, base=base)


def test_at_o0_nothing_is_asked(toolchain, tmp_path, both):
    text = HELPER.format("static", "help") + CALLERS.format("help")
    module = corpus_of(toolchain, tmp_path, {"a.c": text}, ["-O0"]).modules[0]
    by_plugin, by_channel = both(module.job(INLINE_ALL, EVERYTHING), toolchain)
    assert by_plugin == by_channel and not by_plugin.decision_count
