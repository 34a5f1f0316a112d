import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from es.errors import InputError
from es.policy.arithmetic import BoundNetwork
from es.policy.file import policy_text, write_policy
from es.ship.mlgo import layout, load
from es.ship.policies import load_policy
from tests.support import FIXTURES, INLINE_ALL, run

SAVED = FIXTURES / "mlgo"
WEIGHTS = "variables/variables.data-00000-of-00001"

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(SAVED / "saved_policy", tmp_path / "my pólicy")


@pytest.fixture
def conversions(monkeypatch):
    """Counts the starts of TensorFlow, without starting it."""
    started = []

    def convert(direction, source, target, purpose):
        started.append(source)
        write_policy(INLINE_ALL, target)

    monkeypatch.setattr(load, "convert", convert)
    return started


@pytest.mark.slow
def test_square_root_z_score_and_discarded_inputs(extra, corpus_path, toolchain):
    expected = json.loads((SAVED / "scores.json").read_text())
    network = load_policy(SAVED).network
    assert network.feature_names == ["callee_users", "cost_estimate"]
    scores = BoundNetwork(network, expected["feature_names"]).scores(np.array(expected["features"]))
    np.testing.assert_allclose(scores, expected["scores"], rtol=1e-5, atol=1e-4)

    flags = ["--corpora", corpus_path, "--clang_path", toolchain.clang, "--thresholds=", "--json"]
    result = json.loads(run("es_eval", "--policy", SAVED, *flags).stdout)
    assert result["policy_bytes"] != result["baseline_bytes"]


def test_launchers_that_start_together_convert_once(copy, conversions):
    with ThreadPoolExecutor(8) as launchers:
        assert list(launchers.map(load_policy, [copy] * 8)) == [INLINE_ALL] * 8
    assert len(conversions) == 1


def test_the_cache_follows_content_not_place(copy, conversions):
    load_policy(SAVED)
    load_policy(copy)
    assert len(conversions) == 1
    (copy / WEIGHTS).write_bytes((copy / WEIGHTS).read_bytes()[::-1])
    load_policy(copy)
    assert len(conversions) == 2


def test_a_damaged_or_unwritable_cache_only_costs_time(copy, conversions, own_cache):
    load_policy(copy)
    (entry,) = own_cache.rglob("*.json")
    entry.write_text("{")
    assert load_policy(copy) == INLINE_ALL
    shutil.rmtree(own_cache)
    own_cache.write_text("a file")
    assert load_policy(copy) == INLINE_ALL
    assert len(conversions) == 3


@pytest.mark.parametrize("given", [".", "saved_policies"])
def test_a_whole_run_of_its_es_trainer_is_answered_with_the_last_policy(tmp_path, given):
    for name in ("iteration9", "iteration10", "best_policy_0.25_step_3"):
        (tmp_path / "saved_policies" / name).mkdir(parents=True)
        (tmp_path / "saved_policies" / name / layout.GRAPH_FILE).touch()
    with pytest.raises(InputError, match=r"such as the last, .*saved_policies/iteration10\.$"):
        load_policy(tmp_path / given)


def test_without_the_extra_the_message_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(InputError, match=r"pip install 'es-inliner\[tensorflow\]'"):
        load_policy(SAVED)


def test_a_tensorflow_that_does_not_load_is_reported(tmp_path, monkeypatch):
    (tmp_path / "tensorflow.py").write_text("raise ImportError('no AVX')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(InputError, match=r"no AVX.*pip install"):
        load_policy(SAVED)


def test_an_export_keeps_opening_without_tensorflow(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    assert load_policy(SAVED / "export_v1") == INLINE_ALL


def test_an_export_that_was_cut_short_is_refused(tmp_path):
    (tmp_path / layout.GRAPH_FILE).write_bytes(layout.framed(policy_text(INLINE_ALL))[:-40])
    with pytest.raises(InputError, match=r"saved_model\.pb is damaged"):
        load_policy(tmp_path)
