import json

import pytest

from es.errors import InputError
from es.runs.runner import JobRunner
from es.trajectories.file import Key, merged, read_repository, store_build, write_repository
from es.trajectories.replay import Trajectory
from tests.support import FIXTURES, INLINE_ALL, INLINE_NONE

STORED = FIXTURES / "best_trajectory_repo.json"
EXPECTED = {
    Key("db/db_impl.cc.o"): Trajectory(20411, b"\1\0\0\1"),
    Key("util/crc 32.c.o"): Trajectory(96, b""),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_ml_compiler_opts_file_opens_however_it_is_saved(tmp_path, encoding):
    path = tmp_path / "repo.json"
    path.write_text(STORED.read_text(), encoding, newline="\r\n")
    assert read_repository(path) == EXPECTED


def test_what_is_written_has_that_format_and_nothing_more(tmp_path):
    write_repository(EXPECTED, tmp_path / "repo.json")
    original = {name: entry for name, entry in json.loads(STORED.read_text()).items() if entry}
    assert json.loads((tmp_path / "repo.json").read_text()) == original


def test_a_merge_keeps_the_smaller_and_of_equals_the_first():
    first = {Key(name): Trajectory(5, b"\0") for name in "abc"}
    second = {
        Key(name): Trajectory(size, b"\1") for name, size in zip("abcd", (4, 5, 6, 7), strict=True)
    }
    assert merged(first, second) == {**first, Key("a"): (4, b"\1"), Key("d"): (7, b"\1")}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("[1]", "not of the form"),
        ('{"default": {"reward": 3}}', "is missing"),
        ('{"default": {"reward": NaN, "action_list": []}}', "nan is not a size"),
        ('{"default": {"reward": -0.02, "action_list": []}}', "not a size"),
        ('{"default": {"reward": "3", "action_list": []}}', "not a size"),
        ('{"default": {"reward": 3, "action_list": [0, 32]}}', "list of 0 and 1"),
        ('{"default": {"reward": 3, "action_list": "01"}}', "list of 0 and 1"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, entry, message):
    (tmp_path / "repo.json").write_text(f'{{"a.o": {entry}}}')
    with pytest.raises(InputError, match=rf"repo\.json.*'a\.o'.*{message}"):
        read_repository(tmp_path / "repo.json")


def test_storing_keeps_each_modules_best_and_other_modules(corpus, pool, tmp_path):
    path, runner, modules = tmp_path / "repo.json", JobRunner(pool), corpus.modules[:2]
    write_repository(EXPECTED, path)
    sizes = []
    for policy in (INLINE_ALL, INLINE_NONE):
        assert store_build(path, modules, policy, runner) == 2
        sizes.append([r.sizes.total for r in runner.run([(m, m.job(policy)) for m in modules])])
    stored = read_repository(path)
    assert sizes[0] != sizes[1]
    assert [stored[Key(m.name)].size for m in modules] == list(map(min, *sizes))
    assert EXPECTED.items() <= stored.items()
