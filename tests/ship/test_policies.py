import subprocess
import sys

import pytest

from es.errors import InputError
from es.policy.file import write_policy
from es.ship import policies
from es.ship.policies import load_policy
from tests.support import INLINE_ALL, INLINE_NONE


def test_a_file_and_a_run_folder_give_the_same_policy(tmp_path):
    write_policy(INLINE_ALL, tmp_path / "policy.json")
    assert load_policy(tmp_path) == load_policy(str(tmp_path / "policy.json")) == INLINE_ALL


def test_words_win_over_files_of_their_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(policies, "PRETRAINED", tmp_path / "shipped.json")
    write_policy(INLINE_ALL, tmp_path / "shipped.json")
    for word in ("compiler", "pretrained"):
        write_policy(INLINE_NONE, tmp_path / word)
        assert load_policy(f"./{word}") == INLINE_NONE
    assert load_policy("compiler").is_compiler
    assert load_policy("pretrained") == INLINE_ALL


@pytest.mark.parametrize(
    ("held", "given", "message"),
    [
        ("notes.txt", ".", "neither policy.json nor saved_model.pb"),
        ("model.tflite", ".", "Give the SavedModel"),
        ("saved_model.pb", "saved_model.pb", "Give the folder"),
        ("notes.txt", "absent.json", "No such file"),
    ],
)
def test_what_is_not_a_policy_is_named(tmp_path, held, given, message):
    (tmp_path / held).write_bytes(b"\x08\x01")
    with pytest.raises(InputError, match=message):
        load_policy(tmp_path / given)


def test_the_launcher_pays_for_no_heavy_import():
    code = "import sys, es.ship.policies, es.ship.mlgo.load; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "tensorflow"} & set(loaded)
