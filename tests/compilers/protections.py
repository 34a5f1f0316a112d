"""How the crossed program shows that a protection works: by an attack, or by marks in its code."""

import re
from signal import SIGILL, SIGTRAP
from typing import NamedTuple


class Attack(NamedTuple):
    arguments: int  # How many make the program try it.
    statuses: tuple[int, ...]  # With which a protected program ends.


ATTACKS = {
    "canary": Attack(1, (77,)),
    "types": Attack(2, (-SIGILL, -SIGTRAP)),
    "targets": Attack(3, (-SIGILL,)),
}
_RETURN = r"retq?|reta[ab]"
_SAVES_LINK = r"st[rp] .*x30.*\[sp|push.*\blr\b|str lr, \[sp|s[wd] (?:ra|t0), .*\(sp\)"


def _count(pattern):
    return lambda lines: sum(bool(re.match(pattern, line)) for line in lines)


def _each(pattern, neighbour, offsets):
    """The test that every instruction of one kind has one of another kind nearby."""

    def holds(lines):
        near = {at for at, line in enumerate(lines) if re.match(neighbour, line)}
        found = (at for at, line in enumerate(lines) if re.match(pattern, line))
        return all(any(at + offset in near for offset in offsets) for at in found)

    return holds


# Each holds for every function, outlined ones too.
_EVERYWHERE = {
    "returns": lambda lines: not _count(r"retq$")(lines),
    "indirect": lambda lines: not _count(r"(?:callq|jmpq) \*|blr ")(lines),
    "barriers": _each(rf"(?:{_RETURN})$", r"int3|dsb|sb$", [1]),
    "signing": lambda lines: (
        not _count(_SAVES_LINK)(lines)
        or (_count(r"pac")(lines) and _count(r"aut|reta[ab]|b.* <OUTLINED")(lines))
    ),
    "shadow": lambda lines: (
        not _count(_SAVES_LINK)(lines) or _count(r"str x30, \[x18\]|s[wd] ra, .*\(gp\)")(lines)
    ),
    "zeroing": _each(rf"(?:{_RETURN})$", r"xorl|mov x\d+, #0x0|mov x\d+, xzr", [-1, -2, -3]),
}
# Each holds for some functions of the plain build, and must hold for the same ones afterwards.
_WHERE_IT_WAS = {
    "pads": lambda name, lines: (
        name[:4] in ("leaf", "tail") and re.match(r"endbr|bti|pac", lines[0])
    ),
    "probes": lambda name, lines: name == "frame4" and _count(r"subq \$0x1000, %rsp")(lines),
    "fences": lambda name, lines: _count("lfence")(lines),
}


def lost_marks(protections, plain, tuned):
    """Each protection with a function that lacks its marks. The code is by function."""
    lost = []
    for protection in protections.split():
        if holds := _EVERYWHERE.get(protection):
            lost += [(protection, name) for name, lines in tuned.items() if not holds(lines)]
        elif had := _WHERE_IT_WAS.get(protection):
            marked = [name for name in plain if name in tuned and had(name, plain[name])]
            lost += [(protection, name) for name in marked if not had(name, tuned[name])]
            lost += [] if marked else [(protection, "every function")]
    return lost
