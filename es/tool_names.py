"""The one table of the programs that a build runs, by the names that they go by.

Every command that goes through es_cc comes here, so this imports neither `re` nor `enum`.
"""

# ruff: noqa: SIM905
import os

CLANG = frozenset("clang clang++ clang-cl".split())
GCC = frozenset("gcc g++ cc c++".split())
COMPILERS = CLANG | GCC
# The programs whose compiles a recording takes, each with the name of its compiler's folder.
RECORDED_COMPILERS = dict.fromkeys(CLANG, "clang") | dict.fromkeys(GCC, "gcc")
DRIVERS = {"clang": ("clang", "clang++"), "gcc": ("gcc", "g++")}  # For C and for C++.
ASSEMBLER = "as"  # Where gcc runs it, it makes that compiler's objects.
GCC_FRONT_ENDS = frozenset("cc1 cc1plus".split())
# Each linker's name, with that of the linker whose options it shares.
LINKERS = {
    **dict.fromkeys("ld ld.bfd ld.gold ld.mold mold ld.eld ld.wild".split(), "ld"),
    **dict.fromkeys("ld.lld lld".split(), "ld.lld"),
    **dict.fromkeys("ld64 ld64.lld ld64.mold".split(), "ld64.lld"),
    "wasm-ld": "wasm-ld",
    "lld-link": "lld-link",
}
OBJECT_EDITORS = frozenset("objcopy strip".split())
# They name objects and programs, but change the code of none.
BYSTANDERS = frozenset("ar ranlib nm size objdump readelf collect2 ninja".split())
MAKES = frozenset("make gmake".split())
# Caches and distributors may give an object with no compile here. Each has a setting to stop that.
CACHES = {
    "ccache": "CCACHE_DISABLE=1",
    "sccache": "SCCACHE_RECACHE=1",
    "buildcache": "BUILDCACHE_DISABLE=1",
    "distcc": "DISTCC_HOSTS=localhost",
    "icecc": "ICECC=no",
}
# They stand before a compiler in its command.
WRAPPERS = frozenset([*CACHES, *"cmake env es_cc gomacc icerun libtool nice rewrapper".split()])

_TAKE_A_PREFIX = COMPILERS | OBJECT_EDITORS | BYSTANDERS | MAKES | {ASSEMBLER, *LINKERS}
_KNOWN = _TAKE_A_PREFIX | GCC_FRONT_ENDS | WRAPPERS
_VERSION = ".0123456789"


def tool_name(program: str) -> str:
    """A program's name in this table, such as "gcc" for /bin/arm-none-eabi-gcc-13, or else ""."""
    return split_tool_name(program)[1]


def split_tool_name(program: str) -> tuple[str, str]:
    """What stands before a program's name, which is usually a target, and its `tool_name`."""
    if program.startswith("-"):
        return "", ""
    parts = os.path.basename(program).removesuffix(".exe").removesuffix(".real").split("-")
    while len(parts) > 1 and (parts[-1] in ("posix", "win32") or not parts[-1].strip(_VERSION)):
        parts.pop()
    for at in range(len(parts)):
        name = "-".join(parts[at:])
        # Some systems join the version to the name, as in gcc13.
        if (bare := name.rstrip(f"_{_VERSION}")) in (*COMPILERS, *CACHES) and name not in _KNOWN:
            name = bare
        if name in (_TAKE_A_PREFIX if at else _KNOWN):
            return "-".join(parts[:at]), name
    return "", ""


def c_driver(program: str) -> str:
    """The path of clang for that of clang++ or clang-cl, and that of gcc for g++ or c++."""
    folder, name = os.path.split(program)
    if tool_name(real := os.path.realpath(program)) in ("g++", "c++"):
        start, _, end = real.rpartition("++")
        return f"{start[:-1]}gcc{end}" if os.path.exists(f"{start[:-1]}gcc{end}") else program
    plain = os.path.join(folder, name.replace("clang++", "clang").replace("clang-cl", "clang"))
    is_same = os.path.exists(plain) and os.path.exists(program) and os.path.samefile(plain, program)
    return plain if is_same else program


def compiler_position(words: list[str]) -> int:
    """Where the compiler stands, after any of ccache, `env X=1` and the like."""
    first_plain, wrapped = None, False
    for position, word in enumerate(words):
        if "=" in word and word.partition("=")[0].isidentifier():
            continue
        if tool_name(word) in COMPILERS:
            return position
        if tool_name(word) in WRAPPERS:
            wrapped = True
        elif word.startswith("-"):
            if not wrapped or word in ("-c", "-x", "-o", "-I", "-isystem"):
                break
        elif first_plain is None:
            first_plain = position
    return first_plain or 0
