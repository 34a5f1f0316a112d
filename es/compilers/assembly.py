"""What a statement of inline assembly shows of its function, whichever compiler has read it."""

import re

_RETURN = re.compile(rb"\bbx\s+lr\b", re.IGNORECASE)
_LINK_REGISTER = re.compile(rb"\b(?:lr|ra|x30|mflr)\b", re.IGNORECASE)
_STACK_REGISTER = re.compile(rb"\b(?:[er]?[sb]p|fp|x29|msr\s+(?:[mp]sp|control))\b", re.IGNORECASE)
_X86_FRAME_REGISTER = re.compile(rb"(?:\b|\\0[9A])[er]?bpl?\b", re.IGNORECASE)


def frames_seen_by_assembly(words: bytes) -> list[int]:
    """[1] if it names the return address, [0] if it names the stack, and otherwise nothing."""
    words = _RETURN.sub(b"", words)
    return [1] if _LINK_REGISTER.search(words) else [0] if _STACK_REGISTER.search(words) else []


def names_frame_register(text: bytes, constraints: bytes) -> bool:
    """Whether it names x86's rbp."""
    return bool(_X86_FRAME_REGISTER.search(text + b" " + constraints))
