"""A SQLite file of what single actions were measured to save, from which cost models learn."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from es.errors import InputError
from es.trajectories.transitions import storable, transaction

FORMAT_VERSION = 1
_TABLE = (
    "CREATE TABLE effects (project TEXT, module TEXT, target TEXT, environment TEXT, step INTEGER, "
    "action TEXT, saved INTEGER, bytes INTEGER, features TEXT, function_bytes TEXT, ir BLOB)"
)
_FIX = "Give a file that log_effects wrote."


class LoggedEffect(NamedTuple):
    """What one action saved in one module's object, against not choosing at that step."""

    project: str
    module: str
    target: str
    environment: str
    step: int
    action: str | None  # None in a row that only describes the module before its first pass.
    saved: int
    bytes: int  # With the action.
    features: Mapping[str, int] | None = None  # Of a call site.
    function_bytes: Mapping[str, int] | None = None  # After a pass that changed the module.
    ir: Any = None  # The text from which those functions were generated, as bytes.


class EffectLog:
    """A file to which the effects on one module are added at a time."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()
        with transaction(self._path) as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                database.execute(_TABLE)
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            if not _holds_effects(database):
                raise InputError(f"{self._path} already holds other data.", "Log to another file.")

    def add(self, effects: Iterable[LoggedEffect]) -> None:
        with transaction(self._path) as database:
            insert = f"INSERT INTO effects VALUES ({', '.join('?' * len(LoggedEffect._fields))})"
            database.executemany(insert, map(_row, effects))


def read_effects(path: str | os.PathLike[str]) -> Iterator[LoggedEffect]:
    """The rows in the order in which they were added."""
    file = Path(path).expanduser()
    try:
        database = sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)
        try:
            if not _holds_effects(database):
                raise InputError(f"{file} is not a log of effects that this version reads.", _FIX)
            yield from map(_effect, database.execute("SELECT * FROM effects ORDER BY rowid"))
        finally:
            database.close()
    except (sqlite3.Error, zlib.error, ValueError, TypeError) as error:
        raise InputError(f"Cannot read {file}: {error}.", _FIX) from None


def _holds_effects(database: sqlite3.Connection) -> bool:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    columns = tuple(row[1] for row in database.execute("PRAGMA table_info(effects)"))
    return version == FORMAT_VERSION and columns == LoggedEffect._fields


def _row(effect: LoggedEffect) -> LoggedEffect:
    plain: dict[str, Any] = {
        key: None if value is None else json.dumps(value)
        for key, value in (("features", effect.features), ("function_bytes", effect.function_bytes))
    }
    plain |= {key: storable(getattr(effect, key)) for key in ("project", "module")}
    return effect._replace(**plain, ir=effect.ir and zlib.compress(effect.ir))


def _effect(row: tuple[Any, ...]) -> LoggedEffect:
    *first, features, function_bytes, ir = row
    mappings = (None if each is None else json.loads(each) for each in (features, function_bytes))
    return LoggedEffect._make([*first, *mappings, ir and zlib.decompress(ir)])
