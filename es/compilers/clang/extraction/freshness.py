"""Telling whether a corpus is older than the sources that it was made from."""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from typing import Any

from es.compilers.base import Corpus
from es.compilers.clang.corpus import read_index
from es.machine import raise_if_exhausted

SizeAndTime = tuple[int, int]
_DIGEST_DIGITS = 16


def changed_source(corpus: Corpus) -> str | None:
    """A source or header that has changed or gone since es_corpus read it.

    A file counts as changed only if its content has. The answer is None if nothing has changed,
    if the sources are not on this machine, or if the corpus does not record them.
    """
    index = read_index(corpus.path)
    sources, headers = (_recorded(index, kind) for kind in ("sources", "headers"))
    if not any(map(os.path.exists, sources)):
        return None
    for path, (size, time, digest) in (sources | headers).items():
        now = size_and_time(path)
        if now != (size, time) and (not now or now[0] != size or _digest(path) != digest):
            return path
    return None


def describe_inputs(
    sources: Mapping[str, SizeAndTime | None],
    headers: Mapping[str, SizeAndTime | None],
    earlier_index: Mapping[str, Any],
) -> dict[str, dict[str, list[Any]]]:
    """The index's "inputs", from the size and time that each file had when it was compiled."""
    earlier = _recorded(earlier_index, "sources") | _recorded(earlier_index, "headers")

    def row(path: str, compiled: SizeAndTime | None) -> list[Any]:
        if compiled and tuple(earlier.get(path, ())[:2]) == compiled:
            return earlier[path]
        digest = _digest(path)
        # A file that was edited meanwhile gets a row that nothing matches.
        return [*compiled, digest] if compiled and size_and_time(path) == compiled else [-1, 0, ""]

    return {
        kind: {path: row(path, files[path]) for path in sorted(files)}
        for kind, files in (("sources", sources), ("headers", headers))
    }


def size_and_time(path: str) -> SizeAndTime | None:
    """A file's size and time of modification, or None if it is gone."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    return None


def _recorded(index: Mapping[str, Any], kind: str) -> dict[str, list[Any]]:
    inputs = index.get("inputs")
    rows = inputs.get(kind) if isinstance(inputs, dict) else None
    if not isinstance(rows, dict):
        return {}
    return {path: row for path, row in rows.items() if isinstance(row, list) and len(row) == 3}


def _digest(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_DIGITS]
    except OSError as error:
        raise_if_exhausted(error)
        return None
