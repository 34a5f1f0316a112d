"""The tokens that workers and their clients share. Their file may change while both run."""

import hmac
import re
from pathlib import Path

from es.errors import EsError, InputError
from es.files import read_text

_MIN_LENGTH, _MAX_LENGTH = 16, 1024
_FILE_BYTES = 1 << 20
_FIX = "Make a token with `openssl rand -hex 32 > FILE`."


class TokenFile:
    """A file with one token a line. A client sends the first, and a worker accepts any.

    It is read for each use. While it is unusable, as during an edit, its last tokens hold.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._tokens = self._read()
        self._can_change = path.is_file()  # A pipe can be read only once.
        self.problem: str | None = None  # Why it could not be read the last time.

    def current(self) -> tuple[str, ...]:
        if self._can_change:
            try:
                self._tokens, self.problem = self._read(), None
            except EsError as error:
                self.problem = error.cause
        return self._tokens

    def _read(self) -> tuple[str, ...]:
        lines = map(str.strip, read_text(self._path, _FIX, _FILE_BYTES).splitlines())
        tokens = tuple(filter(None, lines))
        word = rf"[!-~]{{{_MIN_LENGTH},{_MAX_LENGTH}}}"
        if not tokens or not all(re.fullmatch(word, token) for token in tokens):
            raise InputError(
                f"Each line of {self._path} should hold one word of {_MIN_LENGTH} to "
                f"{_MAX_LENGTH} ASCII characters.",
                _FIX,
            )
        return tokens


def authorization(token: str) -> str:
    """The value of the metadata that carries the token."""
    return f"Bearer {token}"


def is_among(given: str, tokens: tuple[str, ...]) -> bool:
    """Whether a call's metadata carries one of the tokens."""
    return any(hmac.compare_digest(given.encode(), authorization(t).encode()) for t in tokens)
