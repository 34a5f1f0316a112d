"""ml-compiler-opt's traces: TFRecord files with one SequenceExample for each episode."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from es.errors import InputError
from es.policy.allocation import SLOTS
from es.policy.policy import EVICTION, INLINING
from es.ship.mlgo import layout
from es.ship.mlgo.conversion import convert

MAX_QUESTIONS = {INLINING: 500_000, EVICTION: 40_000}  # From each path. Later ones are not read.
_LENGTHS = "episode lengths"  # No feature's name has a space.
_FIX = "Give what ml-compiler-opt's generate_default_trace wrote, for inlining or eviction."


@dataclass(frozen=True)
class RecordedQuestions:
    """Each feature's values, with a row for each question, and the answers."""

    problem: str
    features: dict[str, np.ndarray]
    answers: np.ndarray
    lengths: list[int]  # How many questions each episode has.


def read_traces(paths: Sequence[Path]) -> RecordedQuestions:
    """A path is a file, or a folder of them. Only the features that all of them have are kept."""
    tables = []
    with tempfile.TemporaryDirectory(prefix="es-traces-") as scratch:
        for path in paths:
            if not path.exists():
                raise InputError(f"There is no {path}.", _FIX)
            convert(
                "traces.write_table", path.absolute(), Path(scratch, "t.npz"), f"Reading {path}"
            )
            with np.load(Path(scratch, "t.npz")) as stored:
                tables.append(dict(stored))
    joined = _joined(tables)
    problem = _problem_of(joined)
    answers, lengths = joined.pop(layout.OUTPUTS[problem])[:, 0], joined.pop(_LENGTHS).tolist()
    return RecordedQuestions(problem, joined, answers, lengths)


def write_table(source: Path, target: Path) -> None:
    """Runs in the child process that has TensorFlow."""
    episodes, count = [], 0
    for episode in _episodes(source):
        problem = _problem_of(episode)
        length = len(episode[layout.OUTPUTS[problem]])
        episodes.append({**episode, _LENGTHS: np.array([length])})
        count += length
        if count >= MAX_QUESTIONS[problem]:
            break
    if not episodes:
        raise InputError("it holds no decisions.", _FIX)
    table: dict[str, Any] = _joined(episodes)
    np.savez(target, **table)


def _episodes(source: Path) -> Iterator[dict[str, np.ndarray]]:
    import tensorflow as tf
    from google.protobuf.message import DecodeError

    files = sorted(source.glob("[!.]*")) if source.is_dir() else [source]
    for file in filter(Path.is_file, files):
        try:
            for record in tf.data.TFRecordDataset(str(file)).as_numpy_iterator():
                lists = tf.train.SequenceExample.FromString(record).feature_lists.feature_list
                tables = {name: _table(each.feature) for name, each in lists.items()}
                if episode := {n: t for n, t in tables.items() if t.shape[1:] in ((1,), (SLOTS,))}:
                    yield episode
        except (DecodeError, ValueError, tf.errors.OpError):
            raise InputError(f"{file.name} is damaged, or is no TFRecord file.", _FIX) from None


def _table(steps: Any) -> np.ndarray:
    if steps and steps[0].HasField("float_list"):
        return np.array([step.float_list.value for step in steps], np.float32)
    return np.array([step.int64_list.value for step in steps], np.int64)


def _joined(tables: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    names = sorted(set.intersection(*map(set, tables)))
    return {name: np.concatenate([table[name] for table in tables]) for name in names}


def _problem_of(table: dict[str, np.ndarray]) -> str:
    for problem in MAX_QUESTIONS:
        if layout.OUTPUTS[problem] in table:
            return problem
    raise InputError("the traces do not all have inlining_decision, or all index_to_evict.", _FIX)
