"""Logging measured effects, fitting a model to them, and using that as a reward."""

import pickle
import shutil

import pytest

from es import InputError
from es.env import InliningEnv, PassesEnv, fit_cost_model, log_effects, random_walk
from es.env.prediction.features import data_features, function_features
from es.env.prediction.layout import Types
from es.trajectories.effects import EffectLog, read_effects
from tests.support import FIXTURES

SLOW = pytest.mark.slow
PASSES = ["sroa", "instcombine", "inline"]


@pytest.fixture(scope="module")
def log(corpus, c_corpus, tmp_path_factory):
    """Effects on two projects, which are named small and logger."""
    path = tmp_path_factory.mktemp("effects") / "effects.db"
    for each in (corpus, c_corpus):
        with PassesEnv(each, passes=PASSES) as env:
            log_effects(env, path, steps=2)
        with InliningEnv(each, modules=[m.name for m in each.modules[:3]]) as env:
            log_effects(env, path, steps=4)
    return path


@pytest.mark.parametrize("agent", [None, random_walk])
@pytest.mark.parametrize(
    "kind",
    ["Inlining", "Passes", *(pytest.param(k, marks=SLOW) for k in ("Eviction", "GccOptions"))],
)
def test_a_logged_effect_is_the_gap_between_two_compiles(started, agent, make, tmp_path):
    env = make(started.name, modules=[started.module.name]).unwrapped
    count = log_effects(env, tmp_path / "log.db", steps=2, agent=agent)
    effects = [each for each in read_effects(tmp_path / "log.db") if each.action]
    assert count >= len(effects) == 2
    for effect in effects:
        while (step := len(started.actions)) < effect.step:
            drawn = started.default_action() if started.must_finish else effects[step].action
            started.step(env.actions[step] if agent else drawn)
        total = started.lookahead(effect.action)
        assert effect.saved == total - started.lookahead()
        assert effect.bytes == started.baseline.size - total
        assert started.action_numbers(effect.action) != [started.default_action()]
        assert effect.features == (started.call_site() if started.name == "Inlining" else None)


@SLOW
def test_the_error_is_that_on_projects_which_were_not_fitted(log):
    model = fit_cost_model(log)
    assert (model.projects, model.errors.projects) == (["logger"], ("small",))
    states = [
        e for e in read_effects(log) if e.project == "small" and e.ir and (e.saved or not e.action)
    ]
    shares = [abs(model.module_bytes(state.ir) / state.bytes - 1) for state in states]
    assert model.errors.mean_error == pytest.approx(sum(shares) / len(shares))
    calls = [e for e in read_effects(log) if e.project == "small" and e.features and e.saved]
    assert model.errors.compiler_signs == sum(e.saved < 0 for e in calls) / len(calls)
    assert "by LLVM's cost estimate in" in str(model.errors)
    seen = fit_cost_model(log, test=[]).errors_on(log)
    assert seen.mean_error < min(model.errors.mean_error, 0.1)
    assert seen.decision_signs > 0.8


@SLOW
def test_a_model_rewards_passes_without_generating_code(log, make, monkeypatch):
    env = make("Passes", reward=f"model:{log}", observation="ir").unwrapped
    env.reset(options={"module": "median.cpp"})
    model = env.settings["reward"]
    with monkeypatch.context() as patch:
        patch.setattr(PassesEnv, "_built", lambda *_: pytest.fail("It made an object."))
        ir, reward, *_ = env.step("sroa")
    assert reward == pytest.approx(env.baseline.cost - model.module_bytes(ir))
    assert model.module_bytes(ir) == pytest.approx(env.size(), rel=0.2)
    with pickle.loads(pickle.dumps(env)) as other:
        assert other.total_reward == reward


@SLOW
def test_a_model_rewards_each_decision_and_the_sum_stays_exact(log, make):
    model = fit_cost_model(log, test=[])
    env = make("Inlining", reward=model).unwrapped
    env.reset(options={"module": "median.cpp"})
    (saved,), default = model.saved_by_inlining([env.call_site()]), env.default_action()
    assert env.step(1 - default)[1] == round(-saved if default else saved) != 0
    assert env.finish() == env.baseline.size - env.size()


def test_a_log_of_format_1_is_fitted_and_takes_more_rows(tmp_path):
    path = shutil.copy(FIXTURES / "effects_v1.db", tmp_path)
    stored = list(read_effects(path))
    EffectLog(path).add(effect._replace(project="other") for effect in stored)
    assert list(read_effects(path))[: len(stored)] == stored
    errors = fit_cost_model(path, test=["other"]).errors
    assert errors.states
    assert errors.decisions


def test_what_cannot_be_fitted_or_used_is_refused(make, tmp_path):
    stored = list(read_effects(FIXTURES / "effects_v1.db"))

    def log_of(name, effects):
        EffectLog(tmp_path / name).add(effects)
        return tmp_path / name

    calls = log_of("calls.db", [effect for effect in stored if effect.features])
    arm = log_of("arm.db", [effect._replace(target="thumbv7em-none-eabi") for effect in stored])
    for call, message in (
        (lambda: fit_cost_model(tmp_path / "absent.db"), "Cannot read"),
        (lambda: fit_cost_model(FIXTURES / "transitions_v1.db"), "not a log of effects"),
        (lambda: fit_cost_model(log_of("empty.db", [])), "no effects"),
        (lambda: fit_cost_model(calls), "no project is left"),
        (lambda: fit_cost_model(calls, test=["zlib"]), "no project 'zlib'"),
        (lambda: fit_cost_model([calls, arm], test=[]), "both arm and x86"),
        (lambda: EffectLog(shutil.copy(FIXTURES / "transitions_v1.db", tmp_path)), "other data"),
        (lambda: make("Passes", reward=f"model:{arm}"), "fitted to code for arm"),
        (lambda: make("Eviction", reward=f"model:{calls}"), "Use 'bytes', 'runtime'"),
        (lambda: fit_cost_model(calls, test=[]).module_bytes(""), "effects from Passes"),
    ):
        with pytest.raises(InputError, match=message):
            call()
    assert not (tmp_path / "absent.db").exists()


def test_types_are_laid_out_as_c_does():
    types = Types("%a = type { i8, i32, [3 x i16] }\n%b = type <{ i8, %a }>\n")
    assert [types.layout(text).size for text in ("%a", "%b", "[2 x %a] zeroinitializer")] == [
        16,
        17,
        32,
    ]
    assert types.layout("%b").offset([1, 1, 2, 2]) == 17 + 1 + 8 + 4


def test_the_features_follow_what_becomes_code():
    ir = b"""
@text = private unnamed_addr constant [6 x i8] c"a@b;}\\00"

define available_externally void @elsewhere() {
  ret void
}

define i32 @far(ptr %0) {
  %2 = getelementptr inbounds i8, ptr %0, i64 200
  call void @elsewhere()
  %3 = load i32, ptr %2, align 4
  ret i32 %3
}
"""
    ((name, counts),) = function_features(ir).items()
    assert (name, counts["long offset"], counts["saved parameter"]) == ("far", 1, 1)
    assert "address" not in counts
    assert data_features(ir)["constants"] == 6
