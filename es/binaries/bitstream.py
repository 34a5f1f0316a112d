"""LLVM's bitstream container: blocks of records. Damaged input raises LookupError."""

from collections.abc import Iterator

MAGIC = b"BC\xc0\xde"
WRAPPER_MAGIC = b"\xde\xc0\x17\x0b"

_END_BLOCK, _ENTER_BLOCK, _DEFINE_ABBREVIATION, _UNABBREVIATED = range(4)
_LITERAL, _FIXED, _VBR, _ARRAY, _CHAR6, _BLOB = range(6)
_BLOCK_HEADER_BYTES = 8

_Abbreviation = list[tuple[int, int]]


def unwrapped(data: bytes | memoryview) -> memoryview:
    """The stream itself. For Apple's targets, a header comes before it."""
    view = memoryview(data)
    if view[:4] != WRAPPER_MAGIC:
        return view
    start, size = (int.from_bytes(view[at : at + 4], "little") for at in (8, 12))
    return view[start : start + size]


def top_level_blocks(data: bytes | memoryview) -> Iterator[tuple[int, "BlockReader"]]:
    """Each block and its kind, up to the end of the data or the start of another stream."""
    outer = BlockReader(unwrapped(data)[len(MAGIC) :], 2)
    while outer.at // 8 + _BLOCK_HEADER_BYTES < len(outer.data) and outer.fixed(2) == _ENTER_BLOCK:
        yield outer.inner_block()


def stream_bytes(data: memoryview) -> int:
    """The length of the stream that `data` starts with."""
    blocks = top_level_blocks(data)
    return len(MAGIC) + sum(_BLOCK_HEADER_BYTES + len(block.data) for _, block in blocks)


def spells_out(data: bytes, word: str) -> bool:
    """Whether an unabbreviated record holds this word, of letters only. It parses no block."""
    # Each letter takes two six-bit chunks, and a record may start at any bit.
    chunks = [ord(letter) & 31 | 32 | ord(letter) >> 5 << 6 for letter in word]
    bits, whole_bytes = (
        sum(chunk << 12 * at for at, chunk in enumerate(chunks)),
        12 * len(word) // 8,
    )
    shifted = ((bits << shift).to_bytes(whole_bytes + 2, "little") for shift in range(8))
    return any(pattern[1:whole_bytes] in data for pattern in shifted)


class BlockReader:
    """A reader of one block of LLVM's bitstream format. It skips the blocks inside it."""

    def __init__(self, data: memoryview, width: int) -> None:
        self.data, self.at, self._width = data, 0, width
        self.passed: dict[int, BlockReader] = {}  # The last inner block of each kind, unread.

    def fixed(self, width: int) -> int:
        at, self.at = self.at, self.at + width
        piece = self.data[at >> 3 : (self.at + 7) >> 3]
        if not piece and width:
            raise IndexError
        return int.from_bytes(piece, "little") >> (at & 7) & (1 << width) - 1

    def vbr(self, width: int) -> int:
        more, value, shift = 1 << width - 1, 0, 0
        while (chunk := self.fixed(width)) & more:
            value |= (chunk ^ more) << shift
            shift += width - 1
        return value | chunk << shift

    def inner_block(self) -> tuple[int, "BlockReader"]:
        kind, width = self.vbr(8), self.vbr(4)
        words = int.from_bytes(self._aligned_bytes(4), "little")
        self.passed[kind] = BlockReader(self._aligned_bytes(4 * words), width)
        return kind, self.passed[kind]

    def records(self) -> Iterator[tuple[int, list[int], bytes]]:
        """Each record's code, operands and blob."""
        abbreviations: list[_Abbreviation] = []
        while (entry := self.fixed(self._width)) != _END_BLOCK:
            if entry == _ENTER_BLOCK:
                self.inner_block()
            elif entry == _DEFINE_ABBREVIATION:
                abbreviations.append([self._operand_type() for _ in range(self.vbr(5))])
            elif entry == _UNABBREVIATED:
                yield self.vbr(6), [self.vbr(6) for _ in range(self.vbr(6))], b""
            else:
                yield self._abbreviated(abbreviations[entry - 4])

    def _aligned_bytes(self, count: int) -> memoryview:
        start = (self.at + 31) // 32 * 4
        self.at = 8 * (start + (count + 3) // 4 * 4)
        if start + count > len(self.data):
            raise IndexError
        return self.data[start : start + count]

    def _operand_type(self) -> tuple[int, int]:
        if self.fixed(1):
            return _LITERAL, self.vbr(8)
        encoding = self.fixed(3)
        return encoding, self.vbr(5) if encoding in (_FIXED, _VBR) else 6

    def _scalar(self, encoding: int, value: int) -> int:
        if encoding == _LITERAL or not value:
            return value
        return self.vbr(value) if encoding == _VBR else self.fixed(value)

    def _abbreviated(self, abbreviation: _Abbreviation) -> tuple[int, list[int], bytes]:
        values, blob = [], b""
        for encoding, value in abbreviation:
            if encoding == _ARRAY:
                values += [self._scalar(*abbreviation[-1]) for _ in range(self.vbr(6))]
                break
            if encoding == _BLOB:
                blob = bytes(self._aligned_bytes(self.vbr(6)))
            else:
                values.append(self._scalar(encoding, value))
        return values[0], values[1:], blob
