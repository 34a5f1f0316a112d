"""An episode so far as plain data, and as a row of a CSV file."""

import csv
import io
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from es.errors import InputError
from es.files import read_text, write_atomically

STATE_COLUMNS = ("module", "actions", "reward", "seconds")
_MAX_BYTES = 1 << 30
_FIX = f"Give a CSV file with the columns {', '.join(STATE_COLUMNS)}, as write_states makes it."


@dataclass(frozen=True)
class EpisodeState:
    """A module, the names of the actions taken on it, their summed reward, and the time taken."""

    module: str
    actions: tuple[str, ...] = ()
    reward: float = 0.0
    seconds: float = 0.0

    def to_row(self) -> dict[str, str]:
        values = (self.module, " ".join(self.actions), repr(self.reward), f"{self.seconds:.3f}")
        return dict(zip(STATE_COLUMNS, values, strict=True))

    @classmethod
    def from_row(cls, row: Mapping[str, str], path: Path) -> "EpisodeState":
        reward, seconds = (number_in(row, column, path) for column in ("reward", "seconds"))
        return cls(row["module"], tuple(row["actions"].split()), reward, seconds)


def write_states(path: str | os.PathLike[str], states: Iterable[EpisodeState]) -> None:
    write_rows(Path(path), STATE_COLUMNS, (state.to_row() for state in states))


def read_states(path: str | os.PathLike[str]) -> list[EpisodeState]:
    """The states in a CSV file. Other columns are ignored."""
    return [EpisodeState.from_row(row, Path(path)) for row in read_rows(Path(path), STATE_COLUMNS)]


def append_state(path: Path, state: EpisodeState) -> None:
    """Adds a row to a file of states. It refuses a file with other columns too."""
    rows = read_rows(path, STATE_COLUMNS) if path.exists() else []
    if rows and len(rows[0]) > len(STATE_COLUMNS):
        raise InputError(f"{path} holds more than states.", "Choose another file.")
    write_rows(path, STATE_COLUMNS, [*rows, state.to_row()])


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_atomically(path, text.getvalue())


def read_rows(path: Path, columns: Sequence[str]) -> list[dict[str, str]]:
    text = read_text(path, _FIX, _MAX_BYTES)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # An episode can be long.
    reader = csv.DictReader(io.StringIO(text))
    rows = []
    try:
        if missing := [name for name in columns if name not in (reader.fieldnames or ())]:
            raise InputError(f"{path} has no column {missing[0]}.", _FIX)
        for row in reader:
            if None in row or None in row.values():
                cause = f"{path}, line {reader.line_num}, does not have one value for each column."
                raise InputError(cause, "Mend or remove that line.")
            rows.append(row)
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}, is not CSV: {error}.", _FIX) from None
    return rows


def number_in(row: Mapping[str, str], column: str, path: Path) -> float:
    try:
        value = float(row[column])
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        cause = f"{path} has {row[column]!r:.40} in the column {column}, which is not a number."
        raise InputError(cause, f"Mend or remove the row of {row['module']}.")
    return value
