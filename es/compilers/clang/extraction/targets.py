"""gcc's names for targets and processors, in clang's spelling.

These are only spellings. Whether clang can build for the result is asked of clang itself.
"""

import re
from collections.abc import Sequence

# The flags that choose the processor or its calling convention, which must never be dropped.
PROCESSOR_FLAG = re.compile(
    r"-m(?:arch|cpu|mcu|abi|fpu|float-abi|processor|dynconfig)=.*|--target=.*|-target|-E[BL]"
    r"|-m(?:16|32|64|x32|thumb|arm|big-endian|little-endian|ips\d\w*|68\d+)"
    r"|-m(?:e[bl]|big|little|int8|short|large|cpu32|5\d{3}\w*|cfv4e)"
)
_BYTE_ORDERS = {
    **dict.fromkeys(["-meb", "-mbig"], "-mbig-endian"),
    **dict.fromkeys(["-mel", "-mlittle"], "-mlittle-endian"),
}
_SAME_CHOICE = {"-mcpu": "-march", "-marm": "-mthumb"}

_BARE_METAL = re.compile(
    r"((?:arm|thumb|aarch64|riscv|powerpc)\w*)(?:-\w+){0,2}-(elf|embed|eabi(?:hf)?)"
)
# C libraries that LLVM does not know, by the names of those with the same ABI.
_ENVIRONMENTS = ((r"uclibc(?:gnu)?", "gnu"), ("muslgnu", "musl"), ("gnuspe$", "gnu"))
# Before Armv8, gcc names the floating-point unit after a + in -march, and clang in -mfpu.
_ARM_FPUS = {
    "armv7e-m": {"fp": "fpv4-sp-d16", "fpv5": "fpv5-sp-d16", "fp.dp": "fpv5-d16"},
    "armv7-a": {"fp": "vfpv3-d16", "simd": "neon"},
    "armv7ve": {"fp": "vfpv4-d16", "simd": "neon-vfpv4"},
    "armv7-r": {"fp": "vfpv3-d16", "fp.sp": "vfpv3xd"},
    "armv7": {"fp": "vfpv3-d16"},
}


def target_flags(gcc_target: str) -> list[str]:
    """The flags that make clang build for a target, given by gcc's name for it."""
    triple = re.sub(r"^riscv-", "riscv32-", gcc_target)  # clang takes the width from -march.
    if (bare := _BARE_METAL.fullmatch(triple)) and not re.search("-unknown-|-nuttx-", triple):
        # With a vendor that it does not know, clang would search this machine's headers.
        is_arm = bare[1].startswith(("arm", "thumb"))
        environment = bare[2] if "eabi" in bare[2] else "eabi" if is_arm else "elf"
        triple = f"{bare[1]}-none-{environment}"
    for gcc_name, llvm_name in _ENVIRONMENTS:
        triple = re.sub(f"(?<=-){gcc_name}", llvm_name, triple)
    flags = [f"--target={triple}"]
    if gcc_target.endswith("spe"):
        flags.append("-mspe")
    if core := re.match(r"xtensa-(\w+)-", gcc_target):  # Each Xtensa core has a gcc of its own.
        flags.append(f"-mcpu={core[1].replace('lx106', 'esp8266')}")
    return flags


def respelt(flag: str, target: str, others: Sequence[str]) -> list[str]:
    """A flag that chooses the processor, as clang spells it. `others` are the rest of them."""
    if flag == "-mfpu=auto" or (flag == "-mabi=lp64" and target.startswith("aarch64")):
        return []  # clang does this unasked.
    if flag in _BYTE_ORDERS:
        return [_BYTE_ORDERS[flag]]
    if flag == "-mfpu=neon-vfpv3":
        return ["-mfpu=neon"]
    if flag.startswith("-mcpu=") and re.match(r"x86_64|i\d86", target):
        return [flag.replace("-mcpu", "-mtune")]
    if flag.startswith("-mcpu=cortex"):
        # What follows a dot only tunes: cortex-m0.small-multiply, cortex-a57.cortex-a53.
        return [re.sub(r"^([^+.]+)\.[^+]+", r"\1", flag)]
    if old_arm := re.fullmatch(r"-march=(armv[5-7][^+]*)\+(.+)", flag):
        units = _ARM_FPUS.get(old_arm[1], {"fp": "vfpv2"})
        extensions = old_arm[2].split("+")
        fpus = [name for name in extensions if name in units or name.startswith(("vfp", "neon"))]
        march = "+".join([f"-march={old_arm[1]}", *(n for n in extensions if n not in fpus)])
        if any(other.startswith("-mfpu=") and other != "-mfpu=auto" for other in others):
            return [march]
        return [march, *(f"-mfpu={units.get(name, name)}" for name in fpus[-1:])]
    return [flag]


def unchosen(defaults: Sequence[str], given: Sequence[str]) -> list[str]:
    """Those of gcc's default flags that choose something which the given flags leave open."""

    def choice(flag: str) -> str:
        name = flag.partition("=")[0]
        return _SAME_CHOICE.get(name, name)

    chosen = set(map(choice, given))
    last = {choice(flag): flag for flag in defaults if PROCESSOR_FLAG.fullmatch(flag)}
    return [flag for name, flag in last.items() if name not in chosen]


def same_platform(first: str, second: str) -> bool:
    """Whether two triples differ only in the vendor, which distributions spell as they like."""

    def essentials(triple: str) -> list[str]:
        parts = triple.split("-")
        if "linux" not in parts:
            return parts
        return [parts[0], *(part for part in parts[parts.index("linux") :] if part != "gnu")]

    return essentials(first) == essentials(second)
