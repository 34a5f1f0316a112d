"""The pieces that reports are laid out from. Every string in them is plain text."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Tone = Literal["good", "bad", "plain"]


def tone_of(saved: float) -> Tone:
    return "good" if saved > 0 else "bad" if saved < 0 else "plain"


def smaller_by(gain: float) -> str:
    """Says the direction in words, since a bare sign reads both ways."""
    if not gain:
        return "no change"
    amount = f"{abs(gain):.2%}" if abs(gain) >= 0.00005 else "under 0.01%"
    return f"{amount} {'smaller' if gain > 0 else 'larger'}"


def signed(number: int) -> str:
    return f"{number:+,}".replace("-", "−")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 8) -> str:
    """The names as part of a sentence. A long list ends with a count of the rest."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def plain_table(rows: Sequence[Sequence[str]], figures: Container[int]) -> list[str]:
    """Lines with the cells in columns. The columns numbered in `figures` are set to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'>' if index in figures else '<'}{width}" for index, width in enumerate(widths)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]


@dataclass(frozen=True)
class Headline:
    """The main figure of a page, and the sentence that explains it."""

    figure: str
    sentence: str
    tone: Tone


@dataclass(frozen=True)
class Text:
    """A paragraph."""

    text: str
    aside: bool = False  # Small print.


@dataclass(frozen=True)
class Row:
    """One line of a ranking: a name, a value and a bar."""

    name: str
    value: str
    length: float  # Of its bar, relative to the other rows'.
    tone: Tone = "plain"
    detail: str = ""
    full_name: str = ""  # Shown on a click.


@dataclass(frozen=True)
class Ranking:
    """A table with a bar under each row. Rows past `shown` are folded away."""

    title: str
    rows: Sequence[Row]
    note: str = ""
    shown: int = 8

    @property
    def longest(self) -> float:
        return max(abs(row.length) for row in self.rows) or 1


@dataclass(frozen=True)
class Columns:
    """A group of rankings, set side by side where the window is wide enough."""

    rankings: Sequence[Ranking]


@dataclass(frozen=True)
class Chart:
    """A plotly figure. Users' names go into it only through `charts.label` or `charts.hover`."""

    description: str
    traces: Sequence[Mapping[str, Any]]
    layout: Mapping[str, Any]


@dataclass(frozen=True)
class Snippet:
    """A command or some lines for the user to copy, under a caption."""

    caption: str
    text: str


@dataclass(frozen=True)
class FailedCompile:
    """A module that did not compile, with the compiler's message."""

    module: str
    message: str
    reproducer: str | None = None  # A shell command.


Advice = Text | Snippet
Block = Headline | Advice | Ranking | Columns | Chart | FailedCompile


@dataclass(frozen=True)
class PageSection:
    """A part of the page, with a title and a link in the header."""

    anchor: str
    title: str
    blocks: Sequence[Block]
