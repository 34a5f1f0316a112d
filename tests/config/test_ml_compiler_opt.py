"""Gin files written for ml-compiler-opt mean here what they mean there.

Set ML_COMPILER_OPT to a checkout of google/ml-compiler-opt to test its own files as well.
"""

import ast
import json
import os
import re
import shlex
from pathlib import Path

import pytest

from es.config.load import configure
from es.config.names import NAMES
from es.config.syntax import read_statements
from es.errors import InputError
from es.optimizers import Adam, Momentum, MonteCarlo, Sampling
from es.runs.directory import read_metrics
from tests.support import FIXTURES, run

FOLDER = "compiler_opt/es/inlining/gin_configs"
FILES = [f"{FOLDER}/inlining.gin", f"{FOLDER}/blackbox_learner.gin"]
COMMON = "compiler_opt/rl/inlining/gin_configs/common.gin"
PORTED = "import compiler_opt.es.es_trainer_lib"
ITS_OPTIMIZER = MonteCarlo(
    sampling=Sampling(sigma=0.5, directions=100),
    normalisation="standardise",
    ascent=Adam(step_size=0.5, beta1=0.9, beta2=0.999, epsilon=1e-7),
)

# Every name that its three files set, with the same values, as blocks.
STAND_INS = {
    COMMON: """
ir2vec_vocab_path = None
clang_path = None
launcher_path = None
llvm_size_path = None
InliningRunner:
  clang_path = %clang_path
  ir2vec_vocab_path = %ir2vec_vocab_path
  launcher_path = %launcher_path
  llvm_size_path = %llvm_size_path

InliningForSizeTask.llvm_size_path = %llvm_size_path
get_inlining_env.clang_path = %clang_path
get_configuration.implementation = @InliningConfig
flags_to_add.add_flags = ()
flags_to_delete.delete_flags = ['-split-dwarf-file']
flags_to_replace.replace_flags = {}
""",
    FILES[0]: f"""
{PORTED}
include '{COMMON}'
ActorDistributionNetwork:
  activation_fn = @activations.relu
  dropout_layer_params = None
  fc_layer_params = [64, 64, 64, 64]
  preprocessing_combiner = @layers.Concatenate()

get_observation_processing_layer_creator:
  quantile_file_dir = 'vocab'
  with_sqrt = False
  with_z_score_normalization = False

InliningWorker:
  clang_path = %clang_path
  llvm_size_path = %llvm_size_path
  thread_count = 128

create_actor_policy.actor_network_ctor = @ActorDistributionNetwork
train.worker_class = @InliningWorker
""",
    FILES[1]: f"""
{PORTED}
BlackboxLearnerConfig:
  blackbox_optimizer = %Algorithm.MONTE_CARLO
  estimator_type = %EstimatorType.ANTITHETIC
  evaluator = @SamplingBlackboxEvaluator
  fvalues_normalization = True
  hyperparameters_update_method = %UpdateMethod.NO_METHOD
  num_top_directions = 0
  precision_parameter = 0.5
  save_best_policy = True
  step_size = 0.5
  total_num_perturbations = 100
  total_steps = 10000

SamplingBlackboxEvaluator:
  num_ir_repeats_within_worker = 1
  total_num_perturbations = 100

train.delete_compilation_flags = ['-fdebug-compilation-dir', '-split-dwarf-file']
""",
}


@pytest.fixture
def real():
    if not os.environ.get("ML_COMPILER_OPT"):
        pytest.skip("ML_COMPILER_OPT does not name a checkout of google/ml-compiler-opt")
    return Path(os.environ["ML_COMPILER_OPT"])


@pytest.fixture
def stand_in(tmp_path):
    for name, text in STAND_INS.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.fixture(params=["stand_in", "real"])
def checkout(request):
    return request.getfixturevalue(request.param)


def files_in(checkout):
    return [str(checkout / name) for name in FILES]


def test_its_files_give_its_settings_and_need_no_action(checkout):
    loaded = configure(files_in(checkout), ["clang_path = '/a/clang'", "llvm_size_path = '/a/b'"])
    settings = loaded.settings
    assert settings.optimizer == ITS_OPTIMIZER
    assert (settings.hidden_layers, settings.total_steps) == ((64, 64, 64, 64), 10_000)
    assert settings.perturbation_scale_epsilon == 0.01
    assert "-split-dwarf-file" in settings.flag_edits.delete
    assert (loaded.machine.clang_path, loaded.notices) == ("/a/clang", ())
    assert "# InliningWorker.llvm_size_path was ignored: sizes" in loaded.text
    assert configure([], [loaded.text]).settings == settings


def test_its_common_file_may_be_absent(stand_in):
    present = configure(files_in(stand_in))
    (stand_in / COMMON).unlink()
    absent = configure(files_in(stand_in))
    assert (absent.settings, absent.notices) == (present.settings, ())


def test_the_stand_ins_set_every_name_that_its_files_set(real, stand_in):
    def names(checkout):
        statements = read_statements(files_in(checkout), [])
        return {*statements.macros, *(tuple(b.name.split(".")[-2:]) for b in statements.bindings)}

    assert names(stand_in) == names(real)


def test_every_parameter_of_its_configurable_functions_has_a_name(real):
    sources = ["es/es_trainer_lib.py", "es/policy_utils.py", "rl/inlining/config.py"]
    found = {
        f"{node.name}.{parameter.arg}"
        for source in sources
        for node in ast.parse((real / "compiler_opt" / source).read_text()).body
        if isinstance(node, ast.FunctionDef) and node.decorator_list
        for parameter in node.args.args
    }
    assert "train.beta1" in found
    assert found <= set(NAMES)


def test_the_bundled_recipe_is_its_algorithm():
    settings = configure(["ml_compiler_opt"]).settings
    assert settings.optimizer == ITS_OPTIMIZER
    assert (settings.reward, settings.hidden_scale) == ("relative", 1)
    assert settings.warm_start.rounds == 0


def test_its_defaults_fill_in_only_what_is_left_unset():
    momentum = "train.gradient_ascent_optimizer_type = 'MOMENTUM'"
    loaded = configure([], [PORTED, momentum, "BlackboxLearnerConfig.step_size = 0.1"])
    assert (loaded.settings.optimizer.ascent, loaded.notices) == (Momentum(0.1, momentum=0), ())
    assert configure([], [PORTED, "train.beta1 = 0.5"]).settings.optimizer.ascent.beta1 == 0.5
    assert configure().settings.perturbation_scale_epsilon is None


@pytest.mark.parametrize(
    "binding",
    [
        "ir2vec_vocab_path = 'vocab.json'",
        "ActorDistributionNetwork.activation_fn = @tf.keras.activations.tanh",
        "ActorDistributionNetwork.dropout_layer_params = (0.1, 0.1)",
    ],
)
def test_a_wish_for_another_kind_of_policy_gets_a_notice(stand_in, binding):
    (notice,) = configure(files_in(stand_in), [binding]).notices
    assert f"{binding.split()[0]} is ignored" in notice


def test_another_problem_is_refused():
    with pytest.raises(InputError, match="must be one of 'inlining'"):
        configure([], ["get_configuration.implementation = @configs.SchedulingConfig"])


@pytest.mark.slow
def test_the_manuals_command_runs_after_one_line_of_notices(
    checkout, corpus_path, toolchain, tmp_path
):
    page = (FIXTURES.parents[1] / "docs/migration.md").read_text(encoding="utf-8")
    example = re.search(r"```sh\n(es_trainer .*?)```", page, re.DOTALL)[1]
    words = shlex.split(example.replace("\\\n", ""))
    places = {"corpus": str(corpus_path), "run": str(tmp_path / "run")}
    words = [places.get(w, w).replace("/usr/bin/clang", str(toolchain.clang)) for w in words]
    small = "WarmStart.rounds = 0\nBlackboxLearnerConfig.total_num_perturbations = 4"
    more = ["--max_compiles=30", "--json", f"--gin_bindings={small}\ntrain.momentum = 0.5"]
    done = run(*words, *more, "--gin_bindings=train.beta2 = 0.99", cwd=checkout)
    assert json.loads(done.stdout)["optimizer_steps"] == len(read_metrics(tmp_path / "run")) > 0
    (line,) = (line for line in done.stderr.splitlines() if " compiles" not in line)
    assert re.fullmatch(r"train\.momentum has no effect .* it ignores 6 gin names\.", line)
