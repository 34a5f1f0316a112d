"""Stand-ins for the library functions whose meaning a compiler knows.

A compiler may add, move or remove calls of these, so they are carried out and not compared.
"""

from __future__ import annotations

import functools
import math
import re
import struct
from collections.abc import Callable, Sequence
from typing import Protocol

from es.safety.execution.memory import PAGE, AddressMap, Fault

MAX_BYTES = 1 << 19
TEXT = "text"  # The site of every byte that a library function reads.
_MAX_TEXT = 4096
_LANE_BYTES = 1 << 16
_LANES = 32

NEVER_RETURNS = re.compile(
    r"abort|_?[eE]xit|quick_exit|__assert\w*|__stack_chk_fail|_*(?:sig)?longjmp(?:_chk)?|errx?"
    r"|__cxa_(?:throw\w*|rethrow|bad_\w+|pure_virtual)|_Unwind_Resume|_ZSt\d+__throw_.*"
    r"|_ZSt9terminatev|_ZSt21__glibcxx_assert_fail.*|pthread_exit"
)
# A library exports these members of templates, and a compiler may still inline them.
MAY_BE_INLINED = re.compile(r"_ZN?K?S[tsaiod].*|_ZN.*I.+E.*E.*")
# These give the same pointer each time, so a compiler merges their calls.
CONSTANT = re.compile(r"__errno(?:_location)?|__ctype_\w+_loc|__tls_get_addr|pthread_self")
# The compiler's own arithmetic. It takes these for pure, and so moves and merges their calls.
ARITHMETIC = re.compile(
    r"(?:__wrap_)?__(?:aeabi_(?!mem|unwind|atexit|read_tp)\w+|[a-z]+(?:[sdt][if]){1,2}\d?)"
)
# A compiler turns one of these into another once it knows the text, as after inlining.
PRINTS = frozenset({"printf", "fprintf", "puts", "fputs", "fwrite", "putchar", "putc", "fputc"})
# The argument that points to text which the function prints, and those that give its length.
PRINTED = {"puts": (0,), "fputs": (0,), "write": (1, 2), "fwrite": (0, 1, 2)}


class Heap:
    """Small blocks of each size have a lane, so that a removed `malloc` moves few other blocks."""

    def __init__(self, layout: AddressMap) -> None:
        self._layout = layout
        self._used: dict[int, int] = {}
        self.live: dict[int, int] = {}  # The size of each block.
        self.freed: set[int] = set()  # Pointers of the input that were freed.

    def allocate(self, size: int) -> int:
        lane, area = min(size // 8, _LANES), self._layout.allocations
        lane = _LANES if self._used.get(lane, 0) > _LANE_BYTES - 512 else lane
        used = self._used.get(lane, 0)
        self._used[lane] = used + (size + 31 & -16)
        if size > MAX_BYTES or lane * _LANE_BYTES + self._used[lane] > len(area):
            raise Fault(f"asks for {size} bytes, which is too much")
        address = area.start + lane * _LANE_BYTES + used
        self.live[address] = size
        return address

    def free(self, address: int) -> None:
        if address in self._layout.heap and address not in self.freed:
            self.freed.add(address)
        elif address and self.live.pop(address, None) is None:
            raise Fault(f"frees {address:#x}, which is not allocated")


class Host(Protocol):
    """What a stand-in needs of the machine. Each access may raise a Fault."""

    allocator: Heap
    filling: bytes

    def load(self, address: int, size: int, site: str = TEXT) -> bytes: ...
    def store(self, address: int, content: bytes) -> None: ...
    def copy(self, to: int, source: int, size: int) -> None: ...
    def note_unequal(self, left: int, right: int, size: int, is_text: bool) -> None: ...
    def allocation_fails(self, size: int) -> bool: ...


Arguments = Sequence[int]


def checked(size: int) -> int:
    if size > MAX_BYTES:
        raise Fault(f"works on {size} bytes at once, which is too much")
    return size


def text_at(host: Host, address: int, limit: int = _MAX_TEXT) -> bytes:
    text = bytearray()
    while len(text) < min(limit, _MAX_TEXT) and (byte := host.load(address + len(text), 1))[0]:
        text += byte
    return bytes(text)


def _copy(host: Host, arguments: Arguments) -> int:
    if checked(arguments[2]):
        host.copy(*arguments[:3])
    return arguments[0]


def _fill(host: Host, address: int, byte: int, size: int) -> int:
    host.store(address, bytes([byte & 0xFF]) * checked(size))
    return address


def _compare(host: Host, left: int, right: int, size: int, is_text: bool) -> int:
    for offset in range(min(size, _MAX_TEXT)):
        first, second = host.load(left + offset, 1)[0], host.load(right + offset, 1)[0]
        if first != second:
            host.note_unequal(left, right, size, is_text)
            return first - second
        if is_text and not first:
            break
    return 0


def _find(host: Host, address: int, byte: int, size: int, is_text: bool) -> int:
    for place in range(address, address + min(size, _MAX_TEXT)):
        found = host.load(place, 1)[0]
        if found == byte & 0xFF:
            return place
        if is_text and not found:
            break
    return 0


def _copy_text(host: Host, to: int, source: int) -> range:
    text = text_at(host, source)
    host.store(to, text + b"\0")
    return range(to, to + len(text))


def _copy_padded(host: Host, arguments: Arguments) -> int:
    size = checked(arguments[2])
    host.store(arguments[0], text_at(host, arguments[1], size).ljust(size, b"\0"))
    return arguments[0]


def _append(host: Host, to: int, source: int, limit: int = _MAX_TEXT) -> int:
    host.store(to + len(text_at(host, to)), text_at(host, source, limit) + b"\0")
    return to


def new(host: Host, size: int) -> int:
    address = host.allocator.allocate(size)
    host.store(address, host.filling * min(size, PAGE))
    return address


def _malloc(host: Host, size: int) -> int:
    return 0 if host.allocation_fails(size) else new(host, size)


def _calloc(host: Host, arguments: Arguments) -> int:
    size = arguments[0] * arguments[1]
    address = _malloc(host, size)
    return address and _fill(host, address, 0, size)


def _realloc(host: Host, arguments: Arguments) -> int:
    old, size = arguments[:2]
    address = _malloc(host, size)
    if address and old:
        host.copy(address, old, min(size, host.allocator.live.get(old, 256)))
        host.allocator.free(old)
    return address


def _free(host: Host, arguments: Arguments) -> int:
    host.allocator.free(arguments[0])
    return 0


def _change_case(code: int, first: str, last: str, step: int) -> int:
    return code + step if ord(first) <= code & 0xFFFFFFFF <= ord(last) else code


StandIn = Callable[[Host, Arguments], int]
# Each pattern of names has the number of arguments, and the function that gives the result.
_STAND_INS: dict[str, tuple[int, StandIn]] = {
    r"mem(?:cpy|move)|__mem(?:cpy|move)_chk|__aeabi_mem(?:cpy|move)[48]?": (3, _copy),
    r"memset|__memset_chk": (3, lambda host, a: _fill(host, a[0], a[1], a[2])),
    r"__aeabi_memset[48]?": (3, lambda host, a: _fill(host, a[0], a[2], a[1])),
    r"bzero|__aeabi_memclr[48]?": (2, lambda host, a: _fill(host, a[0], 0, a[1])),
    r"memcmp|bcmp": (3, lambda host, a: _compare(host, a[0], a[1], checked(a[2]), False)),
    r"strcmp": (2, lambda host, a: _compare(host, a[0], a[1], _MAX_TEXT, True)),
    r"strncmp": (3, lambda host, a: _compare(host, a[0], a[1], a[2], True)),
    r"strlen": (1, lambda host, a: len(text_at(host, a[0]))),
    r"strnlen": (2, lambda host, a: len(text_at(host, a[0], a[1]))),
    r"memchr": (3, lambda host, a: _find(host, a[0], a[1], a[2], False)),
    r"strchr": (2, lambda host, a: _find(host, a[0], a[1], _MAX_TEXT, True)),
    r"strcpy|__strcpy_chk": (2, lambda host, a: _copy_text(host, a[0], a[1]).start),
    r"stpcpy|__stpcpy_chk": (2, lambda host, a: _copy_text(host, a[0], a[1]).stop),
    r"strncpy|__strncpy_chk": (3, _copy_padded),
    r"strcat|__strcat_chk": (2, lambda host, a: _append(host, a[0], a[1])),
    r"strncat|__strncat_chk": (3, lambda host, a: _append(host, a[0], a[1], a[2])),
    r"tolower": (1, lambda _, a: _change_case(a[0], "A", "Z", 32)),
    r"toupper": (1, lambda _, a: _change_case(a[0], "a", "z", -32)),
    r"malloc": (1, lambda host, a: _malloc(host, a[0])),
    r"_Zn[wa][jm]|__cxa_allocate_exception": (1, lambda host, a: new(host, a[0])),
    r"calloc": (2, _calloc),
    r"realloc": (2, _realloc),
    r"free|_Zd[la]Pv[jm]?": (1, _free),
}
_ANY_STAND_IN = re.compile("|".join(f"({pattern})" for pattern in _STAND_INS))
_ROWS = list(_STAND_INS.values())


@functools.cache
def stand_in(name: str) -> tuple[int, StandIn] | None:
    found = _ANY_STAND_IN.fullmatch(name)
    return _ROWS[found.lastindex - 1] if found and found.lastindex else None


MATHEMATICS = re.compile(
    r"(sqrt|floor|ceil|trunc|fabs|a?sin|a?cos|a?tan|exp|log|log2|log10|(pow|fmod|atan2))(f?)"
)


def calculate(function: re.Match[str], registers: Arguments) -> int:
    """Applies a function of <math.h> to the bits of floating-point registers."""
    real, whole = ("<f", "<I") if function[3] else ("<d", "<Q")
    size = struct.calcsize(whole)
    operands = [struct.unpack(real, r.to_bytes(8, "little")[:size])[0] for r in registers[:2]]
    try:
        result = struct.pack(real, getattr(math, function[1])(*operands[: 2 if function[2] else 1]))
    except (ValueError, OverflowError):
        raise Fault(f"calls {function[0]} outside its domain") from None
    return struct.unpack(whole, result)[0]
