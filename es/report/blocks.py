"""The pieces that page.html lays out. Every string in them is plain text."""

from collections.abc import Mapping, Sequence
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


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


@dataclass(frozen=True)
class Headline:
    figure: str
    sentence: str
    tone: Tone


@dataclass(frozen=True)
class Text:
    text: str
    aside: bool = False  # Small print.


@dataclass(frozen=True)
class Row:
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
    """Side by side where the window is wide enough."""

    rankings: Sequence[Ranking]


@dataclass(frozen=True)
class Chart:
    """A plotly figure. Users' names go into it only through `charts.label` or `charts.hover`."""

    description: str
    traces: Sequence[Mapping[str, Any]]
    layout: Mapping[str, Any]


@dataclass(frozen=True)
class Command:
    caption: str
    text: str


@dataclass(frozen=True)
class FailedCompile:
    module: str
    message: str
    reproducer: str | None = None  # A shell command.


Block = Headline | Text | Ranking | Columns | Chart | Command | FailedCompile


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    blocks: Sequence[Block]
