"""The processors that can be emulated: their registers and their calling conventions."""

from __future__ import annotations

import io
from dataclasses import dataclass

import capstone
import unicorn
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import ARMAttributesSection
from unicorn import arm64_const, arm_const, riscv_const, x86_const

FLAGS = "flags"  # The condition flags, treated as one more register.
_RISCV_EMBEDDED = 0x8  # The bit of the ELF header's flags that marks RV32E.
_RISCV_FLOAT_ABI = 0x6
_ARM_V8_M = 16  # The first value of Tag_CPU_arch that means ARMv8-M.


@dataclass(frozen=True, eq=False)
class Target:
    """A processor and its calling convention. Registers go by the names of their widest form."""

    name: str
    family: str
    word: int  # The bytes in a pointer.
    emulator: tuple[int, int, int | None]  # Unicorn's architecture, mode and model.
    disassembler: tuple[int, int]  # Capstone's architecture and mode.
    ids: dict[str, int]  # Unicorn's number for each register, and for "pc".
    aliases: dict[str, tuple[tuple[str, int], ...]]  # The registers and bytes that a name covers.
    arguments: tuple[str, ...]  # In the order in which the convention fills them.
    other_arguments: tuple[str, ...]  # For floating point, and for the address of a large result.
    results: tuple[str, ...]
    saved: tuple[str, ...]  # A function must leave these as it found them.
    scratch: tuple[str, ...]  # A call may overwrite these.
    floats: frozenset[str]
    link: str | None  # None if a call pushes the return address.
    thread_pointer: int | None
    setup: tuple[tuple[int, int], ...]  # Register values that turn floating point on.
    undefined: bytes  # An instruction that the processor refuses.

    @property
    def code_bit(self) -> int:
        """The bit that is set in every pointer to a function."""
        return int(self.family == "arm")

    @property
    def mask(self) -> int:
        return (1 << 8 * self.word) - 1


def _numbered(prefix: str, first: int, last: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{number}" for number in range(first, last + 1))


def _ids(module: object, prefix: str, names: tuple[str, ...]) -> dict[str, int]:
    return {name: getattr(module, prefix + name.upper()) for name in names}


def _cortex_m(name: str, model: int) -> Target:
    floats = _numbered("s", 0, 31)
    names = (*_numbered("r", 0, 12), "sp", "lr", "pc", *floats)
    aliases: dict = {each: ((each, 4),) for each in names}
    aliases |= {a: aliases[f"r{n}"] for n, a in enumerate(("sb", "sl", "fp", "ip"), 9)}
    aliases |= {f"d{n}": ((f"s{2 * n}", 4), (f"s{2 * n + 1}", 4)) for n in range(16)}
    return Target(
        name=name,
        family="arm",
        word=4,
        emulator=(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB, model),
        disassembler=(
            capstone.CS_ARCH_ARM,
            capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS | capstone.CS_MODE_V8,
        ),
        ids=_ids(arm_const, "UC_ARM_REG_", names),
        aliases=aliases,
        arguments=_numbered("r", 0, 3),
        other_arguments=floats[:8],
        results=("r0", "r1", "s0", "s1"),
        saved=(*_numbered("r", 4, 11), *floats[16:]),
        scratch=(*_numbered("r", 0, 3), "r12", *floats[:16]),
        floats=frozenset(floats),
        link="lr",
        thread_pointer=None,
        setup=(),
        undefined=b"\x00\xde",
    )


def _riscv(word: int, embedded: bool, hard_float: bool) -> Target:
    arguments = _numbered("a", 0, 5 if embedded else 7)
    saved = _numbered("s", 0, 1 if embedded else 11)
    temporaries = _numbered("t", 0, 2 if embedded else 6)
    float_arguments, float_saved = _numbered("fa", 0, 7), _numbered("fs", 0, 11)
    floats = (*float_arguments, *float_saved, *_numbered("ft", 0, 11)) if hard_float else ()
    names = (*arguments, *saved, *temporaries, "ra", "sp", "gp", "pc", *floats)
    wide = word == 8
    return Target(
        name=f"RV{8 * word}{'E' if embedded else ''}",
        family="riscv",
        word=word,
        emulator=(
            unicorn.UC_ARCH_RISCV,
            unicorn.UC_MODE_RISCV64 if wide else unicorn.UC_MODE_RISCV32,
            None,
        ),
        disassembler=(
            capstone.CS_ARCH_RISCV,
            capstone.CS_MODE_RISCVC
            | (capstone.CS_MODE_RISCV64 if wide else capstone.CS_MODE_RISCV32),
        ),
        ids=_ids(riscv_const, "UC_RISCV_REG_", names),
        aliases={each: ((each, word),) for each in names},
        arguments=arguments,
        other_arguments=float_arguments if hard_float else (),
        results=("a0", "a1", *(("fa0",) if hard_float else ())),
        saved=(*saved, *(float_saved if hard_float else ())),
        scratch=(*arguments, *temporaries, *(each for each in floats if each not in float_saved)),
        floats=frozenset(floats),
        link="ra",
        thread_pointer=riscv_const.UC_RISCV_REG_TP,
        setup=((riscv_const.UC_RISCV_REG_MSTATUS, 0x6000),),
        undefined=b"\x00\x00",
    )


def _aarch64() -> Target:
    floats = _numbered("d", 0, 31)
    names = (*_numbered("x", 0, 30), "sp", "pc", *floats)
    aliases: dict = {each: ((each, 8),) for each in names}
    aliases |= {f"w{n}": ((f"x{n}", 4),) for n in range(31)}
    aliases |= {"fp": aliases["x29"], "lr": aliases["x30"]}
    for letter, size in zip("bhsqv", (1, 2, 4, 8, 8), strict=True):
        aliases |= {f"{letter}{n}": ((f"d{n}", size),) for n in range(32)}
    return Target(
        name="AArch64",
        family="aarch64",
        word=8,
        emulator=(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM, arm64_const.UC_CPU_ARM64_MAX),
        disassembler=(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
        ids=_ids(arm64_const, "UC_ARM64_REG_", names),
        aliases=aliases,
        arguments=_numbered("x", 0, 7),
        other_arguments=("x8", *floats[:8]),
        results=("x0", "x1", "d0"),
        saved=(*_numbered("x", 19, 29), *floats[8:16]),
        scratch=(*_numbered("x", 0, 17), *floats[:8]),
        floats=frozenset(floats),
        link="x30",
        thread_pointer=arm64_const.UC_ARM64_REG_TPIDR_EL0,
        setup=((arm64_const.UC_ARM64_REG_CPACR_EL1, 3 << 20),),
        undefined=b"\x00\x00\x00\x00",
    )


def _x86() -> Target:
    floats = _numbered("xmm", 0, 15)
    forms = {f"r{c}x": (f"{c}l", f"{c}x", f"e{c}x") for c in "abcd"}
    forms |= {f"r{stem}": (f"{stem}l", stem, f"e{stem}") for stem in ("si", "di", "bp")}
    forms |= {each: (f"{each}b", f"{each}w", f"{each}d") for each in _numbered("r", 8, 15)}
    aliases: dict = {each: ((each, 8),) for each in (*forms, *floats)}
    for whole, parts in forms.items():
        aliases |= {part: ((whole, 1 << n),) for n, part in enumerate(parts)}
    aliases |= {f"{c}h": ((f"r{c}x", 2),) for c in "abcd"} | {"rsp": (("sp", 8),)}
    ids = _ids(x86_const, "UC_X86_REG_", (*forms, *floats))
    return Target(
        name="x86-64",
        family="x86",
        word=8,
        emulator=(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64, None),
        disassembler=(capstone.CS_ARCH_X86, capstone.CS_MODE_64),
        ids=ids | {"sp": x86_const.UC_X86_REG_RSP, "pc": x86_const.UC_X86_REG_RIP},
        aliases=aliases,
        arguments=("rdi", "rsi", "rdx", "rcx", "r8", "r9"),
        other_arguments=floats[:8],
        results=("rax", "rdx", "xmm0"),
        saved=("rbx", "rbp", *_numbered("r", 12, 15)),
        scratch=("rax", "rcx", "rdx", "rsi", "rdi", *_numbered("r", 8, 11), *floats),
        floats=frozenset(floats),
        link=None,
        thread_pointer=x86_const.UC_X86_REG_FS_BASE,
        setup=((x86_const.UC_X86_REG_MXCSR, 0x1F80), (x86_const.UC_X86_REG_FPCW, 0x37F)),
        undefined=b"\x06",
    )


_ARM_V7 = _cortex_m("Cortex-M", arm_const.UC_CPU_ARM_CORTEX_M7)
_ARM_V8 = _cortex_m("Cortex-M (ARMv8-M)", arm_const.UC_CPU_ARM_CORTEX_M33)
_RISCV = {(w, e, f): _riscv(w, e, f) for w in (4, 8) for e in (False, True) for f in (False, True)}
_WIDE = {"EM_AARCH64": _aarch64(), "EM_X86_64": _x86()}


def target_of(elf: ELFFile) -> Target | None:
    """The target of a linked file, or None if it cannot be emulated."""
    machine, flags = elf["e_machine"], elf["e_flags"]
    if not elf.little_endian or elf["e_type"] not in ("ET_EXEC", "ET_DYN"):
        return None
    if machine == "EM_RISCV":
        embedded, hard_float = bool(flags & _RISCV_EMBEDDED), bool(flags & _RISCV_FLOAT_ABI)
        return _RISCV[elf.elfclass // 8, embedded, hard_float]
    if machine == "EM_ARM":
        tags = {
            attribute.tag: attribute.value
            for section in elf.iter_sections()
            if isinstance(section, ARMAttributesSection)
            for vendor in section.iter_subsections("aeabi")
            for scope in vendor.iter_subsubsections()
            for attribute in scope.iter_attributes()
        }
        if tags.get("TAG_CPU_ARCH_PROFILE") != ord("M"):
            return None
        return _ARM_V8 if tags.get("TAG_CPU_ARCH", 0) >= _ARM_V8_M else _ARM_V7
    return _WIDE.get(machine) if elf.elfclass == 64 else None


def supports(image: bytes) -> bool:
    """Tells whether the bytes are a linked ELF file, with symbols, that can be emulated."""
    try:
        elf = ELFFile(io.BytesIO(image))
        return target_of(elf) is not None and any(True for _ in elf.iter_sections("SHT_SYMTAB"))
    except (ELFError, ValueError, OverflowError):
        return False
