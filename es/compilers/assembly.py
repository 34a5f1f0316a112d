"""What a statement of inline assembly shows of its function, whichever compiler has read it."""

import re

_RETURN = re.compile(rb"\bbx\s+lr\b", re.IGNORECASE)
# Start-up code clears the return address, so that a backtrace ends there.
_CLEARED = re.compile(rb"\b(?:movs?|li|mv)\s+(?:lr|ra|x30)\s*,\s*(?:#?0|zero|xzr)\b", re.IGNORECASE)
_LINK_REGISTER = re.compile(rb"\b(?:lr|ra|x30|mflr)\b", re.IGNORECASE)
_STACK_REGISTER = re.compile(rb"\b(?:[er]?[sb]p|fp|x29|msr\s+(?:[mp]sp|control))\b", re.IGNORECASE)
_X86_FRAME_REGISTER = re.compile(rb"(?:\b|\\0[9A])[er]?bpl?\b", re.IGNORECASE)


def frames_seen_by_assembly(words: bytes) -> list[int]:
    """[1] if it may read the return address, [0] if it needs its own frame, or else nothing."""
    words, cleared = _CLEARED.subn(b"", _RETURN.sub(b"", words))
    if _LINK_REGISTER.search(words):
        return [1]
    return [0] if cleared or _STACK_REGISTER.search(words) else []


def names_frame_register(text: bytes, constraints: bytes) -> bool:
    """Whether it names x86's rbp."""
    return bool(_X86_FRAME_REGISTER.search(text + b" " + constraints))
