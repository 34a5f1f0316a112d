from dataclasses import replace

from es.compilers.clang.corpus import Corpus
from es.jobs import Output
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import COMPILER, Policy
from es.runs.runner import JobRunner
from es.trajectories.replay import COMPILES_PER_MODULE, disagreement, record_build, replay_job
from tests.support import make_corpus

# Once `fail` is inlined, the call after it is dead. The compiler's own inliner still weighs it.
DEAD_CALL = """
void use(int);
static void fail(void) { __builtin_unreachable(); }
void big(int x) { use(x); use(x + 1); use(x + 2); use(x + 3); }
static int small(int x) { return x + 1; }
void first(int x) { if (x > 9) { fail(); big(x); } use(x); }
int second(int x) { first(x); return small(x) * small(x + 2); }
void third(int x) { big(second(x)); big(x); }
"""


def test_decisions_by_callee_replay_to_the_same_object(corpus, pool):
    runner = JobRunner(pool)
    plain = runner.run([(m, m.job(COMPILER, Output.CALL_SITES)) for m in corpus.modules])
    sites = [site for result in plain for site in result.call_sites if site.optional]
    flips = {FunctionKey(site.callee): not site.inlined for site in sites[::3]}
    policy = Policy(decisions=Decisions(flips))
    built = runner.run([(m, m.job(policy, Output.OBJECT)) for m in corpus.modules])
    assert [result.sizes for result in built] != [result.sizes for result in plain]

    runner = JobRunner(pool)
    recorded = record_build(corpus.modules, policy, runner, Output.OBJECT)
    assert [each.replayed.object for each in recorded.values()] == [r.object for r in built]
    assert runner.compiles <= COMPILES_PER_MODULE * len(corpus.modules)


def test_calls_that_the_channel_skips_do_not_shift_the_answers(toolchain, pool, tmp_path):
    (tmp_path / "dead.c").write_text(DEAD_CALL)
    (module,) = Corpus(
        make_corpus(toolchain.clang, tmp_path, [tmp_path / "dead.c"]), toolchain
    ).modules
    runner = JobRunner(pool)
    recording = record_build([module], COMPILER, runner)[module]
    assert runner.compiles == COMPILES_PER_MODULE, "the first guess should not have been enough"
    assert recording.gap == 0


def test_a_wrong_size_or_length_is_a_disagreement(corpus, pool):
    runner, module = JobRunner(pool), corpus.modules[1]
    trajectory = record_build([module], COMPILER, runner)[module].trajectory
    (result,) = runner.run([(module, replay_job(module, trajectory.answers))])
    assert disagreement(trajectory, result) is None
    assert "are recorded" in disagreement(trajectory._replace(size=trajectory.size - 1), result)
    assert "questions for" in disagreement(trajectory, replace(result, decision_count=0))
