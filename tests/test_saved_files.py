"""Each file that people edit gives the same value however it was saved, or one clear refusal."""

import json

import pytest
from absl import flags

from es.cli.command import with_flag_files
from es.config.load import configure
from es.corpus.database import read_database
from es.errors import InputError
from es.policy.file import policy_to_json, read_policy
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Policy


def as_json(value):
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"


POLICY = Policy(decisions=Decisions({FunctionKey("café"): True}))
# The text of a file, how to read it, and what that must give.
FILES = {
    "database": (
        as_json([{"directory": "/", "file": "a.c", "command": "cc -DA=café -c a.c"}]),
        lambda path: list(read_database(path)[0].arguments),
        ["cc", "-DA=café", "-c", "a.c"],
    ),
    "gin": (
        "WarmStart.rounds = 3\n# café\nWarmStart.patience = 2\n",
        lambda path: [(warm := configure([str(path)]).settings.warm_start).rounds, warm.patience],
        [3, 2],
    ),
    "flags": (
        "--output_path=café\n--json\n",
        lambda path: list(with_flag_files(flags.FlagValues(), [f"--flagfile={path}"])),
        ["--output_path=café", "--json"],
    ),
    "policy": (as_json(policy_to_json(POLICY)), read_policy, POLICY),
}
SAVINGS = {
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "no last line end": lambda text: text.rstrip().encode(),
    "stray spaces": lambda text: f"\n{text}\n".replace("\n", " \t\n").encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("kind", FILES)
def test_it_is_read_rightly(tmp_path, kind, saving):
    text, read, expected = FILES[kind]
    (tmp_path / "my file").write_bytes(SAVINGS[saving](text))
    assert read(tmp_path / "my file") == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("kind", FILES)
def test_another_encoding_is_refused_and_not_guessed(tmp_path, kind, encoding):
    text, read, _ = FILES[kind]
    (tmp_path / "file").write_bytes(text.encode(encoding))
    with pytest.raises(InputError, match=r"file is not UTF-8 text.* Save it as UTF-8"):
        read(tmp_path / "file")
