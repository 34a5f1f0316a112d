import json

import pytest

from es.corpus import database
from es.corpus.database import read_database
from es.errors import InputError

ENTRY = {"directory": "/p", "file": "a.c", "command": "cc -c a.c -o out/a.o"}


def read(tmp_path, content):
    path = tmp_path / "compile_commands.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return read_database(path)


def test_paths_start_at_the_entry_and_then_at_the_database(tmp_path):
    (entry,) = read(tmp_path, [{**ENTRY, "directory": "."}])
    assert (entry.file, entry.output) == (f"{tmp_path}/a.c", f"{tmp_path}/out/a.o")
    assert read_database(tmp_path) == [entry]


def test_the_compile_is_taken_out_of_a_shell_line(tmp_path):
    line = "mkdir -p o && cd sub && X=1 ccache cc '-DA=>' -c ../a.c > log 2>&1 && touch done"
    (entry,) = read(tmp_path, [{**ENTRY, "command": line}])
    assert (entry.directory, entry.arguments) == ("/p/sub", ("cc", "-DA=>", "-c", "../a.c"))


@pytest.mark.parametrize("form", ["{},\n{},\n", "[\n{},\n{},\n]\n"])
def test_joined_fragments_of_clang_mj_are_read(tmp_path, form):
    assert read(tmp_path, form.format(*[json.dumps(ENTRY)] * 2)) == read(tmp_path, [ENTRY] * 2)


def test_a_folder_of_databases_is_read_as_one(tmp_path):
    # The release ec4ab7b gave the second of these endings to the links that it recorded.
    for name, file in (("1.compile.json", "b.c"), ("2.link.json", "a.o"), ("c.o.json", "c.c")):
        (tmp_path / name).write_text(json.dumps([{**ENTRY, "file": f"/{file}"}]))
    assert [entry.file for entry in read_database(tmp_path)] == ["/a.o", "/b.c", "/c.c"]
    (tmp_path / "package.json").write_text("{}")
    with pytest.raises(InputError, match=r"package\.json .* has no compile_commands\.json"):
        read_database(tmp_path)


def test_one_unreadable_command_spoils_no_other(tmp_path):
    good, bad = read(tmp_path, [ENTRY, {**ENTRY, "command": "cc @gone.rsp -c a.c"}])
    assert not good.problem
    assert "/p/gone.rsp" in bad.problem


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("[]", "lists none"),
        ("// mine\n[]", "not valid JSON"),
        ("```json\n[]\n```", "line 1, column 1:"),
        ('[{"file": ', "line 1, column 11"),
        ("[" * 100_000, "nests too deeply"),
        (ENTRY, "not a list"),
        ([ENTRY, 3], "Entry 2 of .* is not an object"),
        ([{"file": "a.c", "command": "cc"}], 'no "directory"'),
        ([{"directory": "/", "file": "a.c"}], "neither"),
        ([{**ENTRY, "arguments": ["cc", 2]}], "not text"),
        ([{**ENTRY, "file": "a\0.c"}], "NUL"),
        ([{**ENTRY, "file": "\ud800.c"}], "no path or command can"),
    ],
    ids=lambda value: str(value)[:20].encode("ascii", "replace").decode(),
)
def test_a_faulty_database_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(tmp_path, content)
    assert "compile_commands.json" in str(refusal.value)


def test_limits(tmp_path, monkeypatch):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(database.MAX_DATABASE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 2048 MiB"):
        read_database(tmp_path / "huge.json")
    monkeypatch.setattr(database, "MAX_MODULES", 2)
    with pytest.raises(InputError, match="over 2 entries"):
        read(tmp_path, [ENTRY] * 3)
