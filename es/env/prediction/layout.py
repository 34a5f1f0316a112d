"""The sizes of IR types, and the offsets of their fields, where pointers have 64 bits."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from es.env.ir import NAME

_WORD = re.compile(rf"[][{{}}<>]|%?{NAME}")
_STRUCT = re.compile(rf"^(%{NAME}) = type (.*)", re.MULTILINE)
_SCALAR_BYTES = {"ptr": 8, "half": 2, "float": 4, "double": 8, "x86_fp80": 16, "fp128": 16}


class PredictedLayout(NamedTuple):
    """A type's size. A structure has each field with its offset, and an array has its element."""

    size: int
    alignment: int
    fields: Sequence[tuple[int, "PredictedLayout"]] = ()
    element: "PredictedLayout | None" = None

    def offset(self, indices: Sequence[int]) -> int:
        """Where a `getelementptr` of this type leads. Its first index steps over whole values."""
        total, inside = sum(indices[:1]) * self.size, self
        for index in indices[1:]:
            if inside.element:
                total, inside = total + index * inside.element.size, inside.element
            elif 0 <= index < len(inside.fields):
                total, inside = total + inside.fields[index][0], inside.fields[index][1]
        return total


class Types:
    """The named types of one module, whose text has been through `unquoted`."""

    def __init__(self, text: str) -> None:
        self._definitions = dict(_STRUCT.findall(text))
        self._known: dict[str, PredictedLayout] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._definitions

    def layout(self, text: str) -> PredictedLayout:
        """The layout of the type with which the text starts. An unknown type has no size."""
        words = (found[0] for found in _WORD.finditer(text))
        return self._read(next(words, ""), words)

    def _read(self, first: str, words: Iterator[str]) -> PredictedLayout:
        if first == "{":
            return self._struct(words, is_packed=False)
        if first in ("[", "<"):
            if (count := next(words, "")) == "{":
                layout = self._struct(words, is_packed=True)
            else:
                next(words, "")  # The "x".
                element = self._read(next(words, ""), words)
                size = int(count) * element.size if count.isdecimal() else 0
                layout = PredictedLayout(size, element.alignment, element=element)
            next(words, "")
            return layout
        if first in self._definitions:
            if first not in self._known:
                self._known[first] = self.layout(self._definitions[first])
            return self._known[first]
        is_integer = re.fullmatch(r"i\d+", first)
        size = -(-int(first[1:]) // 8) if is_integer else _SCALAR_BYTES.get(first, 0)
        return PredictedLayout(size, max(size, 1))

    def _struct(self, words: Iterator[str], is_packed: bool) -> PredictedLayout:
        total, widest, fields = 0, 1, []
        while (word := next(words, "}")) != "}":
            field = self._read(word, words)
            alignment = 1 if is_packed else field.alignment
            total += -total % alignment
            fields.append((total, field))
            total, widest = total + field.size, max(widest, alignment)
        return PredictedLayout(total + -total % widest, widest, fields)
