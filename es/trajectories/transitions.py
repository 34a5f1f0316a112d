"""A SQLite file of transitions, with one column for each feature."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from es.errors import EsError, InputError

FORMAT_VERSION = 1
_WAIT_SECONDS = 60  # The environments of a vector share one file.
_EPISODES = (
    "CREATE TABLE episodes (episode INTEGER PRIMARY KEY, environment TEXT, module TEXT, "
    "reward REAL, baseline_bytes INTEGER, bytes INTEGER, error TEXT)"
)
_FIRST_COLUMNS = {
    "episode": "INTEGER",
    "module": "TEXT",
    "step": "INTEGER",
    "action": "INTEGER",
    "reward": "REAL",
    "done": "INTEGER",
    "caller": "TEXT",
    "callee": "TEXT",
}


class Transition(NamedTuple):
    """One action, with the observation that it answered."""

    observation: Sequence[Any]
    action: int
    reward: float
    done: bool
    caller: str | None = None
    callee: str | None = None


@dataclass
class LoggedEpisode:
    """An episode's transitions and its outcome. An unfinished one may have no size."""

    environment: str
    module: str
    baseline_bytes: int | None
    bytes: int | None = None
    error: str | None = None
    transitions: list[Transition] = field(default_factory=list)


class TransitionLog:
    """A file to which whole episodes are added. All its observations have the same columns."""

    def __init__(self, path: str | os.PathLike[str], columns: Sequence[str]) -> None:
        self._path, self._columns = Path(path).expanduser(), [*_FIRST_COLUMNS, *columns]
        with transaction(self._path) as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                typed = [f"{_quoted(c)} {_FIRST_COLUMNS.get(c, '')}" for c in self._columns]
                database.execute(_EPISODES)
                database.execute(f"CREATE TABLE transitions ({', '.join(typed)})")
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            found = [row[1] for row in database.execute("PRAGMA table_info(transitions)")]
        if version != FORMAT_VERSION or found != self._columns:
            held = "other observations" if version == FORMAT_VERSION and found else "other data"
            raise InputError(f"{self._path} already holds {held}.", "Log to another file.")

    def add(self, episodes: Sequence[LoggedEpisode]) -> None:
        insert = f"INSERT INTO transitions VALUES ({', '.join('?' * len(self._columns))})"
        with transaction(self._path) as database:
            for each in episodes:
                module, total = storable(each.module), sum(t.reward for t in each.transitions)
                sizes = each.baseline_bytes, each.bytes
                number = database.execute(
                    "INSERT INTO episodes VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                    (each.environment, module, total, *sizes, each.error and storable(each.error)),
                ).lastrowid
                steps = enumerate(each.transitions)
                rows = ((number, module, step, *t[1:], *t.observation) for step, t in steps)
                database.executemany(insert, rows)


@contextlib.contextmanager
def transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """Opens a log, or makes it, for changes that take effect together or not at all."""
    try:
        opened = sqlite3.connect(path, _WAIT_SECONDS, isolation_level=None)
        with contextlib.closing(opened) as database, database:
            database.execute("BEGIN IMMEDIATE")
            yield database
    except sqlite3.Error as error:
        is_path = error.sqlite_errorname in ("SQLITE_CANTOPEN", "SQLITE_NOTADB")
        raise (InputError if is_path else EsError)(
            f"Cannot log to {path}: {error}.",
            "Name a new file in a folder that can be written. Earlier episodes are intact.",
        ) from None


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def storable(name: str) -> str:
    """A file's name need not be text, and SQLite takes only text."""
    return name.encode(errors="backslashreplace").decode()
