import re
import subprocess

import pytest

from es.distributed.local import usable_cores
from es.errors import InputError
from es.requests import flags
from es.requests import train as trainer
from es.requests.train import (
    load_configuration,
    tell_notices,
    training_request,
)
from tests.support import command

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
    values = flags.Values(trainer.RUN_FLAGS)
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


@pytest.mark.parametrize("threads", [1, 100_000])
def test_a_thread_count_is_held_to_the_cores(threads, corpus_path, toolchain, capsys):
    values = flags.Values(trainer.FLAGS)
    inputs = [f"--train_corpora={corpus_path}", f"--clang_path={toolchain.clang}"]
    values(
        ["", *inputs, "--output_path=x", f"--gin_bindings=InliningWorker.thread_count={threads}"]
    )
    training_request(values, loaded := load_configuration(values), seed=0)
    assert values.num_workers == min(threads, usable_cores())
    tell_notices([loaded])
    assert ("thread_count" in capsys.readouterr().err) == (threads > 1)


@pytest.mark.slow
def test_a_recipe_for_a_cluster_says_so_before_all_else(corpus_path, toolchain, tmp_path):
    inputs = [f"--train_corpora={corpus_path}", f"--clang_path={toolchain.clang}"]
    gin = ["--gin_files=ml_compiler_opt", "--gin_bindings=train.momentum = 0.5"]
    words = command("es_trainer", *inputs, *gin, f"--output_path={tmp_path}")
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        line = process.stderr.readline()
        process.terminate()
        process.communicate()
    assert re.match(r"These settings take over 2,000,000 compiles.*--max_minutes.*momentum", line)
