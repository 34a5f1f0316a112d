"""Code whose behaviour other inlining can change, in ways that only the linked program shows.

A search measures the stack and compares the arithmetic of what it links. es_cc cannot, so under a
policy that was not tuned for this code it leaves such code as the compiler builds it.
"""

import re
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

_LARGE_BYTES, _LARGE_BYTES_ON_BARE_METAL = 256, 64
_HOSTED = re.compile(
    rb'\ntarget triple = "[^"]*(?:linux|darwin|macos|ios|windows|bsd|fuchsia|wasi)'
)
_LOOSE_ARITHMETIC = re.compile(
    rb"@llvm\.fmuladd\.| (?:f(?:add|sub|mul|div|rem|neg|cmp)|call) "
    rb"(?:fast|reassoc|nnan|ninf|nsz|arcp|contract|afn) "
)
# x87 rounds a value only when it is stored, and inlining decides when that is.
_X87_ARITHMETIC = re.compile(rb"= f(?:add|sub|mul|div) (?:float|double) ")
# The standard library's balanced trees and sorts nest only as deep as the logarithm of their size.
_SHALLOW_RECURSION = re.compile(
    r"_ZN?K?St(?:\d__\w+?)?\d+(?:_Rb_tree|__tree|__introsort|__merge_|__stable_sort"
    r"|__inplace_stable_sort|__inplace_merge)"
)
_ALLOCATION = re.compile(rb" = alloca (?:inalloca )?([^\n]*?)(?:, i\d+ (\S+))?, align ")
_TYPE_TOKEN = re.compile(rb'%"[^"]*"|%[\w.$-]+|\d+ x|[][<>{}]|[a-z]\w*')
_SCALAR_BYTES = {b"half": 2, b"float": 4, b"x86_fp80": 16, b"fp128": 16}


class Fragility(NamedTuple):
    """What in a module must not change."""

    reason: str | None = None  # Why the whole module must be left alone.
    with_buffers: frozenset[str] = frozenset()  # Inlining one would keep its buffer for longer.
    called: frozenset[str] = frozenset()  # The functions that the module's functions name.


def fragility(
    ir: bytes, bodies: Mapping[str, bytes], named: Mapping[str, set[str]], always_inlined: set[str]
) -> Fragility:
    """`named` has the symbols that each function's body refers to."""
    is_x87 = re.search(rb'\ntarget triple = "i.86', ir) and b"+sse2" not in ir
    if _LOOSE_ARITHMETIC.search(ir) or (is_x87 and _X87_ARITHMETIC.search(ir)):
        return Fragility("holds floating-point arithmetic that inlining can round otherwise")
    callees = {
        name: (symbols & bodies.keys()) - ({name} if _SHALLOW_RECURSION.match(name) else set())
        for name, symbols in named.items()
    }
    try:
        callees_first = list(TopologicalSorter(callees).static_order())
    except CycleError:
        return Fragility("holds a recursion")
    large = _LARGE_BYTES if _HOSTED.search(ir) else _LARGE_BYTES_ON_BARE_METAL
    sizes = _TypeSizes(ir)
    with_buffers = {name for name, body in bodies.items() if sizes.largest_local(body) >= large}
    # The compiler may let two such buffers share their place, which a call between them prevents.
    reach_buffers: set[str] = set()
    for name in callees_first:
        calls_one = not reach_buffers.isdisjoint(callees[name])
        if name in with_buffers and (calls_one or name in always_inlined):
            return Fragility("holds large buffers on the stack")
        if calls_one or name in with_buffers:
            reach_buffers.add(name)
    return Fragility(None, frozenset(with_buffers), frozenset().union(*callees.values()))


class _TypeSizes:
    """Rough sizes of a module's types: padding does not count, and a pointer takes eight bytes."""

    def __init__(self, ir: bytes) -> None:
        self._layouts = dict(re.findall(rb'\n(%"[^"]*"|%[\w.$-]+) = type ([^\n]*)', ir))
        self._known: dict[bytes, int] = {}

    def largest_local(self, body: bytes) -> float:
        """The bytes of the largest variable. One whose length is computed has no bound."""
        sizes = (
            self._size(kind) * (int(count or 1) if (count or b"1").isdigit() else float("inf"))
            for kind, count in _ALLOCATION.findall(body)
        )
        return max(sizes, default=0)

    def _size(self, kind: bytes) -> int:
        if kind not in self._known:
            self._known[kind] = self._sum(iter(_TYPE_TOKEN.findall(kind)))
        return self._known[kind]

    def _sum(self, tokens: Iterable[bytes]) -> int:
        """Adds up the members as far as the closing bracket."""
        total, count = 0, 1
        for token in tokens:
            if token in b"]>}":
                break
            if token.endswith(b" x"):
                count = int(token[:-2])
            elif token in b"[<{":
                total += self._sum(tokens)
            elif token.startswith(b"%"):
                total += self._size(self._layouts.get(token, b""))
            elif re.fullmatch(rb"i\d+", token):
                total += -(-int(token[1:]) // 8)
            else:
                total += _SCALAR_BYTES.get(token, 8)
        return total * count
