import pytest
from absl import flags

from es.cli.training_flags import define_training_flags, load_configuration
from es.distributed.local import usable_cores
from es.errors import InputError

TRUST_REGION = {
    "init_radius": 3.0,
    "grow_threshold": 0.31,
    "grow_factor": 1.32,
    "shrink_neg_threshold": 0.33,
    "shrink_factor": 0.34,
    "reject_threshold": 0.35,
    "reject_factor": 0.36,
    "dense_hessian": False,
    "sub_termination": 0.37,
    "subproblem_maxiter": 38,
    "minimum_radius": 0.39,
}


def load(*arguments):
    values = flags.FlagValues()
    define_training_flags(values)
    values(["es_trainer", *arguments])
    return load_configuration(values)


def test_every_trust_region_flag_sets_its_field_and_is_recorded():
    gradient = {"grad_type": "regression", "grad_reg_type": "lasso", "grad_reg_alpha": 0.4}
    loaded = load(
        "--gin_files=trust_region",
        "--gin_bindings=TrustRegion.init_radius = 9",
        *(f"--tr_{name}={value}" for name, value in TRUST_REGION.items()),
        *(f"--{name}={value}" for name, value in gradient.items()),
    )
    assert (TRUST_REGION | gradient).items() <= vars(loaded.settings.optimizer).items()
    assert not loaded.notices
    assert load(f"--gin_bindings={loaded.text}") == loaded


def test_the_regression_flags_reach_the_regression_optimizer():
    loaded = load("--gin_files=regression", "--grad_reg_type=LINEAR", "--grad_reg_alpha=2")
    assert (loaded.settings.optimizer.method, loaded.settings.optimizer.alpha) == ("linear", 2)


def test_a_bad_value_names_its_flag():
    with pytest.raises(InputError, match=r"^--tr_grow_factor: .* at least 1"):
        load("--gin_files=trust_region", "--tr_grow_factor=0.5")


def test_a_thread_count_is_held_to_the_cores():
    assert load("--gin_bindings=InliningWorker.thread_count=1").num_workers == 1
    loaded = load("--gin_bindings=InliningWorker.thread_count=100000")
    assert loaded.num_workers == usable_cores()
    assert "thread_count" in loaded.notices[0]
