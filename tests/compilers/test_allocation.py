from dataclasses import replace

import pytest

from es.compilers.clang.allocation import RECORD_COLUMNS
from es.compilers.clang.answers import feature_rows
from es.compilers.clang.apply import apply
from es.compilers.clang.execute import execute
from es.compilers.facts import ModuleFacts
from es.jobs import FailureKind, Output
from es.policy.allocation import MASK
from es.policy.policy import EVICTION, PRIORITY, Allocator, Policy
from tests.allocation_support import BOTH, allocating, noisy_network, upside_down
from tests.support import OZ_RULE

SEEN = Output.OBSERVATIONS | Output.FUNCTION_SIZES | Output.OBJECT


@pytest.fixture(scope="module")
def compiled(c_corpus, toolchain):
    module = c_corpus.module("flash.c")

    def compiled(policy, outputs=SEEN, **changes):
        job = replace(module.job(policy, outputs), problem=policy.problem, **changes)
        return execute(job, toolchain)

    return compiled


def columns(result):
    return dict(
        zip(result.observations.feature_names, feature_rows(result.observations).T, strict=True)
    )


@pytest.mark.parametrize("shift", [0, -1e30, 1e30])
def test_no_masked_candidate_is_ever_evicted(compiled, shift):
    network = upside_down(noisy_network(EVICTION))
    network = network.with_weights([*network.weights[:-1], shift])
    result = compiled(Policy(problem=EVICTION, allocators={EVICTION: Allocator(network)}))
    seen = columns(result)
    assert result.observations.feature_names[:4] == RECORD_COLUMNS
    assert seen["chosen"].sum() == result.decision_count > 5
    assert seen[MASK].all()
    assert len(seen[MASK]) < 33 * result.decision_count


@pytest.mark.parametrize("problem", BOTH)
def test_a_choice_changes_its_own_function_alone(compiled, problem):
    other = upside_down(noisy_network(problem))
    usual = compiled(allocating(problem)).sizes.functions
    changed = compiled(Policy(allocators={problem: Allocator(other)})).sizes.functions
    first, *others = [name for name in usual if usual[name] != changed[name]]
    assert others
    mixed = compiled(allocating(problem, choices={"flash.c": {first: other.weights}}))
    assert mixed.sizes.functions == usual | {first: changed[first]}


def test_three_problems_are_answered_in_one_compile(compiled, monkeypatch):
    monkeypatch.setenv("ES_INLINER_PLUGIN", "0")
    allocators = {problem: Allocator(noisy_network(problem)) for problem in BOTH}
    policies = [replace(OZ_RULE, allocators=allocators, problem=p) for p in ("inlining", *BOTH)]
    results = [compiled(policy) for policy in policies]
    assert len({result.object for result in results}) == 1
    assert len({result.decision_count for result in results} - {0}) == 3


@pytest.mark.parametrize("policy", [*map(allocating, BOTH), OZ_RULE], ids=[*BOTH, "inlining"])
def test_sampled_answers_follow_their_seed(compiled, policy):
    outputs = Output.OBSERVATIONS | Output.TRAJECTORY
    first, again, other, greedy = (
        replace(compiled(policy, outputs, sampling_seed=seed), cpu_seconds=0)
        for seed in (0, 0, 1, None)
    )
    assert first == again
    assert first not in (other, greedy)


def test_a_feature_that_the_compiler_lacks_ends_the_compile(compiled):
    network = noisy_network(PRIORITY)
    features = (replace(network.features[0], name="moon_phase"), *network.features[1:])
    policy = Policy(allocators={PRIORITY: Allocator(replace(network, features=features))})
    failure = compiled(policy).failure
    assert failure.kind is FailureKind.UNSUPPORTED
    assert "moon_phase" in failure.message


@pytest.mark.parametrize(
    ("level", "target", "lto", "applied"),
    [
        ("Oz", "thumbv7em-none-eabi", None, BOTH),
        ("Oz", "aarch64-linux-gnu", None, (PRIORITY,)),
        ("Oz", "arm64-apple-macosx", None, (PRIORITY,)),
        ("Oz", "x86_64-linux-gnu", "thin", ()),
        ("O3", "x86_64-linux-gnu", None, ()),
        ("O0", "x86_64-linux-gnu", None, ()),
    ],
)
def test_where_allocators_apply(level, target, lto, applied):
    policy = Policy(allocators={problem: Allocator(noisy_network(problem)) for problem in BOTH})
    assert tuple(apply(policy, ModuleFacts("a.c", level, target, lto)).policy.allocators) == applied
