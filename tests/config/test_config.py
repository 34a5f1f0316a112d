"""Gin files and bindings: every name does its job, and a mistake gets one clear message."""

import re
import sys
from dataclasses import fields, replace

import pytest

from es.compilers.clang.flags import FlagEdits
from es.config.load import configure
from es.config.names import NAMES
from es.config.syntax import bundled_names
from es.errors import InputError
from es.optimizers import Adam, Momentum, MonteCarlo, Regression, TrustRegion
from es.training.settings import TrainingSettings, WarmStart
from tests.support import FIXTURES

LEARNER = "BlackboxLearnerConfig"
ALGORITHMS = {
    "MONTE_CARLO": MonteCarlo,
    "SKLEARN_REGRESSION": Regression,
    "TRUST_REGION": TrustRegion,
}


def choose(name):
    return f"{LEARNER}.blackbox_optimizer = %blackbox_optimizers.Algorithm.{name}"


def settings(*bindings):
    return configure([], bindings).settings


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return str(path)


def test_no_settings_give_the_defaults():
    loaded = configure()
    assert loaded.settings.parts
    assert configure(whole_modules=True).settings == TrainingSettings()
    assert (loaded.machine.clang_path, loaded.machine.num_workers, loaded.notices) == (
        None,
        None,
        (),
    )


def test_each_of_ml_compiler_opts_names_sets_its_field():
    loaded = configure(
        bindings=[
            """
            BlackboxLearnerConfig.total_steps = 1e3
            BlackboxLearnerConfig.estimator_type = %blackbox_optimizers.EstimatorType.FORWARD_FD
            BlackboxLearnerConfig.fvalues_normalization = False
            BlackboxLearnerConfig.hyperparameters_update_method = %UpdateMethod.STATE_NORMALIZATION
            BlackboxLearnerConfig.num_top_directions = 3
            BlackboxLearnerConfig.precision_parameter = 0.25
            BlackboxLearnerConfig.step_size = 1
            BlackboxLearnerConfig.evaluator = @blackbox_evaluator.SamplingBlackboxEvaluator
            BlackboxLearnerConfig.save_best_policy = True
            blackbox_evaluator.SamplingBlackboxEvaluator.total_num_perturbations = 7
            SamplingBlackboxEvaluator.num_ir_repeats_within_worker = 2
            compiler_opt.es.es_trainer_lib.train.additional_compilation_flags = ('-fno-builtin')
            train.delete_compilation_flags = ['-fpic', '-g']
            train.replace_compilation_flags = {'-target-cpu': 'znver2'}
            train.gradient_ascent_optimizer_type = %es_trainer_lib.GradientAscentOptimizerType.ADAM
            train.beta1 = 0.5
            train.beta2 = 0.6
            ActorDistributionNetwork.fc_layer_params = (8, 4)
            InliningWorker.clang_path = '/opt/llvm/clang'
            InliningWorker.thread_count = 3
            """.replace("    ", "")
        ]
    )
    got, optimizer = loaded.settings, loaded.settings.optimizer
    assert (got.total_steps, got.modules_per_perturbation, got.hidden_layers) == (1000, 2, (8, 4))
    assert got.normalise_inputs
    assert got.flag_edits == FlagEdits(
        ("-fno-builtin",), ("-fpic", "-g"), {"-target-cpu": "znver2"}
    )
    sampling = optimizer.sampling
    assert (sampling.sigma, sampling.directions, sampling.estimator) == (0.25, 7, "forward")
    assert (optimizer.normalisation, optimizer.top_directions) == ("none", 3)
    assert optimizer.ascent == Adam(1.0, 0.5, 0.6)
    assert (loaded.machine.clang_path, loaded.machine.num_workers, loaded.notices) == (
        "/opt/llvm/clang",
        3,
        (),
    )
    assert configure(bindings=[loaded.text]) == loaded


def test_every_field_of_the_warm_start_has_a_name():
    assert {f"WarmStart.{field.name}" for field in fields(WarmStart)} <= set(NAMES)
    assert settings("WarmStart.rounds = 0").warm_start == replace(WarmStart(), rounds=0)


@pytest.mark.parametrize("ascent", ["", "MOMENTUM", "ADAM"])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_text_gives_the_same_settings_and_no_notice(name, ascent):
    rule = f"train.gradient_ascent_optimizer_type = '{ascent}'" if ascent else ""
    loaded = configure([], [choose(name), rule])
    again = configure([], [loaded.text])
    assert type(loaded.settings.optimizer) is ALGORITHMS[name]
    assert (again.settings, again.text, again.notices) == (loaded.settings, loaded.text, ())


@pytest.mark.parametrize("name", bundled_names())
def test_a_bundled_file_loads_by_any_of_its_names(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()  # As an earlier --output_path may be called.
    loaded = configure([name])
    assert not loaded.notices
    assert loaded == configure([f"{name}.gin"]) == configure([f"configs/{name}.gin"])


def test_the_manuals_example_loads():
    page = (FIXTURES.parents[1] / "docs/training.md").read_text(encoding="utf-8")
    got = settings(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    assert (got.hidden_layers, got.optimizer.method) == ((32, 32), "linear")


def test_a_stored_file_of_format_1_still_loads():
    path = FIXTURES / "config_v1.gin"
    loaded = configure([str(path)])
    assert not loaded.notices
    assert set(path.read_text().splitlines()) <= set(loaded.text.splitlines())


@pytest.mark.parametrize(
    ("bindings", "rule"),
    [
        (["train.beta1 = 0.5"], Adam),
        (["train.momentum = 0.5"], Momentum),
        (["import compiler_opt.es.blackbox_learner", f"{LEARNER}.step_size = 0.5"], Adam),
    ],
)
def test_the_ascent_rule_follows_from_its_parameters(bindings, rule):
    loaded = configure([], bindings)
    assert type(loaded.settings.optimizer.ascent) is rule
    assert not loaded.notices


def test_two_names_of_one_setting_follow_the_later():
    both = [f"{n}.total_num_perturbations" for n in (LEARNER, "SamplingBlackboxEvaluator")]
    for first, second in (both, both[::-1]):
        assert settings(f"{first} = 100", f"{second} = 5").optimizer.sampling.directions == 5


def test_includes_macros_and_blocks(tmp_path):
    write(tmp_path / "a b/base.gin", "WIDTH = 4\nWarmStart:\n  rounds = %WIDTH\n")
    top = write(
        tmp_path / "a b/top.gin",
        "include 'base.gin'\ninclude 'trust_region'\n"
        "ActorDistributionNetwork.fc_layer_params = (%WIDTH, %WIDTH)",
    )
    got = configure([top], ["WIDTH = 9"]).settings
    assert (got.hidden_layers, got.warm_start.rounds) == ((9, 9), 9)
    assert isinstance(got.optimizer, TrustRegion)


def test_an_empty_file_gets_a_notice(tmp_path):
    assert "is empty" in configure([write(tmp_path / "a.gin", "")]).notices[0]


def test_files_may_be_joined_by_commas():
    assert configure(["regression,network_4x64"]) == configure(["regression", "network_4x64"])


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", " \t\n\n").encode(),
        lambda text: text.replace("\n", "\n    ").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    text = "# Größe\nWarmStart.rounds = 3\nTraining.reward = 'object'  # Don't link.\n"
    (tmp_path / "a.gin").write_bytes(saved(text))
    assert configure([str(tmp_path / "a.gin")]) == configure([], [text])


def test_a_gin_file_runs_no_code(tmp_path, monkeypatch):
    write(tmp_path / "local_module.py", "raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    loaded = configure([], ["import local_module", "train.worker_manager_class = @sys.exit()"])
    assert "local_module" not in sys.modules
    assert loaded.ignored == ("train.worker_manager_class", "import local_module")


@pytest.mark.parametrize(
    ("bindings", "notice"),
    [
        (
            [choose("TRUST_REGION"), f"{LEARNER}.step_size = 1"],
            "step_size has no effect with TRUST",
        ),
        ([choose("TRUST_REGION"), "Regression.alpha = 1"], "alpha has no effect .* grad_type mc"),
        (["TrustRegion.init_radius = 1"], "init_radius has no effect with MONTE_CARLO"),
        (["OWNER = 'me'"], "nothing uses the macro OWNER"),
    ],
)
def test_a_setting_with_no_effect_gets_one_line(bindings, notice):
    (line,) = configure([], bindings).notices
    assert re.search(notice, line)
    assert "\n" not in line


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{LEARNER}.stepsize = 1", f"Did you mean {LEARNER}.step_size"),
        ("BlackBoxLearnerConfig.total_steps = 1", f"Did you mean {LEARNER}.total_steps"),
        ("train.step_size = 1", f"Did you mean {LEARNER}.step_size"),
        ("step_size = 1", f"Did you mean {LEARNER}.step_size"),
        ("clang_pth = 'a'", "Did you mean InliningWorker.clang_path"),
        (choose("TRUST_REGON"), "nearest is %blackbox_optimizers.Algorithm.TRUST_REGION"),
        (f"{LEARNER}.estimator_type = %Algorithm.ANTITHETIC", "EstimatorType"),
        (f"{LEARNER}.step_size = 0", f"{LEARNER}.step_size is 0.0. It must be a number above 0"),
        (f"{LEARNER}.step_size = 1e999", "must be a number"),
        (f"{LEARNER}.step_size = '0.1'", "must be a number"),
        (f"{LEARNER}.step_size = 0,1", "decimal point"),
        (f"{LEARNER}.step_size = %RATE", "%RATE, which is not defined"),
        (f"{LEARNER}.total_steps = 2.5", "whole number"),
        (f"{LEARNER}.total_steps = True", "whole number"),
        (f"{LEARNER}.total_num_perturbations = 1000000", "from 1 to 20,000"),
        (f"{LEARNER}.fvalues_normalization = true", "True, False and None"),
        (f"{LEARNER}.evaluator = @TraceBlackboxEvaluator", "@SamplingBlackboxEvaluator"),
        ("ActorDistributionNetwork.fc_layer_params = (64, 0)", "widths"),
        ("ActorDistributionNetwork.fc_layer_params = (64, 64", "cannot read"),
        ("train.replace_compilation_flags = ['-O2']", "new values"),
        ("train.replace_compilation_flags = {[]: 1}", "cannot read"),
        ("Training.reward = \u201cobject\u201d", "curly quotes"),
        ("WarmStart.rounds\xa0= 1", r"rounds\\xa0= 1.*plain spaces"),
        ("\x1a", r"cannot read '\\x1a'"),
        ("Training.validate_every = 0", "Training.validate_every is 0.* at least 1"),
        ("clang_path = /usr/bin/clang", "text in quotes"),
        ("clang_path = 'C:\\bin'", "backslash"),
        ("eval/WarmStart.rounds = 1", "Remove 'eval/'"),
        ("WarmStart.rounds = %A\nA = [%A]", "defined by itself"),
        ("WarmStart.rounds = " + "[" * 3000, "cannot read"),
        ("include 'bad.gin'", "includes itself"),
        ("include 'absent.gin'", "no gin file absent.gin.*monte_carlo"),
    ],
    ids=lambda text: text[:60],
)
def test_a_mistake_is_named_with_its_line(tmp_path, line, message):
    path = write(tmp_path / "bad.gin", f"Training.validation_modules = 9\n# A comment.\n{line}\n")
    with pytest.raises(InputError, match=rf"bad\.gin, line 3: .*{message}"):
        configure([path])


def test_a_clash_of_two_settings_is_told_in_gin_names():
    with pytest.raises(InputError, match=r"total_num_perturbations is 1.* at least 2"):
        settings(choose("SKLEARN_REGRESSION"), f"{LEARNER}.total_num_perturbations = 1")


def test_only_monte_carlo_takes_a_huge_batch():
    huge = f"{LEARNER}.total_num_perturbations = 8192"
    assert settings(huge).optimizer.sampling.directions == 8192
    with pytest.raises(InputError, match="at most 4,096"):
        settings(huge, choose("TRUST_REGION"))


def test_includes_that_multiply_are_refused(tmp_path):
    for depth in range(40):
        write(tmp_path / f"{depth}.gin", f"include '{depth + 1}.gin'\n" * 2)
    write(tmp_path / "40.gin", "")
    with pytest.raises(InputError, match="over 100 gin files"):
        configure([str(tmp_path / "0.gin")])


def test_a_runs_own_file_takes_the_place_of_the_defaults(tmp_path):
    begun = configure(["trust_region"], ["BlackboxLearnerConfig.total_steps = 2"])
    (tmp_path / "config.gin").write_text(begun.text)
    assert configure(run_folder=tmp_path) == configure()
    (tmp_path / "checkpoint.npz").touch()
    resumed = configure([], ["WarmStart.patience = 9"], run_folder=tmp_path)
    assert resumed.settings.optimizer == begun.settings.optimizer
    assert (resumed.settings.warm_start.patience, resumed.settings.total_steps) == (9, None)
