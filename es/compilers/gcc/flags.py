"""Reading gcc's flags: which of them a job needs, and which are known to be safe to tune beside."""

import re
from collections.abc import Iterable, Sequence

from es.compilers.driver_flags import without, without_outputs

C, CXX = "cpp-output", "c++-cpp-output"  # The languages of preprocessed text, as -x names them.

# These act before or after the compile proper, or only on messages and by-products.
_NEEDLESS_PAIRS = re.compile(
    r"-[DUILlTeuzx]|-i(?:nclude|macros|system|quote|dirafter|sysroot|prefix|withprefix\w*|multilib)"
    r"|--(?:include|language|sysroot)|-X(?:linker|preprocessor)|-dump(?:dir|base(?:-ext)?)|-aux-info"
)
# Without these, gcc 14 and later refuse old code even under -w.
_LENIENT = (
    r"-Wno-(?:error=)?(?:implicit(?:-int|-function-declaration)?|int-conversion|return-mismatch"
    r"|incompatible-pointer-types|declaration-missing-parameter-type|narrowing|changes-meaning"
    r"|template-body)"
)
_NEEDLESS_WORDS = re.compile(
    r"-[DUILlTx].+|-i(?:nclude|macros|system|quote|dirafter|sysroot|prefix|withprefix).+|-u_.+"
    rf"|--(?:sysroot|include)=.*|-[cSCHPsvw]|(?!{_LENIENT}$)-W(?!a,).*"
    r"|-pedantic.*|-pipe|-nostd.*|-nostartfiles|-nodefaultlibs|-undef|-trigraphs"
    r"|-static.*|-shared.*|-rdynamic|-(?:no-)?pie|-f(?:no-)?use-(?:ld=.*|linker-plugin)"
    r"|-f(?:no-)?diagnostics-.*|-fmessage-length=.*|-fmax-errors=.*|-fmacro-prefix-map=.*"
    r"|-fstack-usage|-fcallgraph-info.*|-fcyclomatic-complexity|-fdump-.*|-fopt-info.*"
    r"|-f(?:no-)?analyzer.*|-ftime-report|-fverbose-asm|-fpch-.*|-finput-charset=.*"
    r"|-f(?:no-)?canonical-system-headers|-ftrack-macro-expansion.*|-f(?:no-)?show-column"
)
# They mostly say where headers and libraries lie, and then a job does without them.
_LOCATING_PAIRS, _LOCATING_WORDS = re.compile("-B|--?specs"), re.compile("-B.+|--?specs=.*")

_SWITCHES = """
    aggressive-loop-optimizations asynchronous-unwind-tables builtin(?:-\\w+)? char8_t check-new
    common concepts coroutines data-sections delete-null-pointer-checks dollars-in-identifiers
    dwarf2-cfi-asm eliminate-unused-debug-\\w+ enforce-eh-specs exceptions fat-lto-objects
    finite-loops freestanding function-sections gnu-unique gnu89-inline hosted ident
    implicit-templates inline isolate-erroneous-paths-\\w+ keep-inline-functions keep-static-consts
    lifetime-dse lto math-errno merge-(?:all-)?constants ms-extensions omit-frame-pointer
    optimize-sibling-calls permissive pic PIC pie PIE plt record-gcc-switches reorder-functions
    rtti semantic-interposition short-enums short-wchar (?:un)?signed-(?:char|bitfields)
    single-precision-constant sized-deallocation stack-clash-protection
    stack-protector(?:-strong|-all|-explicit)? strict-(?:aliasing|overflow|volatile-bitfields|enums)
    threadsafe-statics toplevel-reorder trapping-math unroll-loops unwind-tables use-cxa-atexit
    var-tracking(?:-assignments)? visibility-inlines-hidden wrapv(?:-pointer)?
    zero-initialized-in-bss align-(?:functions|jumps|labels|loops) (?:tree|ipa|ira|sched)-[\\w-]+
    allow-store-data-races conserve-stack defer-pop plan9-extensions printf-return-value
    strength-reduce fast-math finite-math-only rounding-math signed-zeros unsafe-math-optimizations
"""
_SETTINGS = """
    abi-version align-(?:functions|jumps|labels|loops) cf-protection excess-precision fp-contract
    inline-limit lto lto-partition random-seed strict-flex-arrays template-depth tls-model
    trivial-auto-var-init visibility
"""
_MACHINE = """
    (?:arch|cpu|tune|abi|fpu|float-abi|fp16-format|cmodel|small-data-limit|branch-protection)=.*
    thumb (?:no-)?thumb-interwork little-endian (?:no-)?unaligned-access (?:no-)?strict-align
    (?:no-)?long-calls (?:no-)?relax (?:no-)?save-restore (?:no-)?f?div 32 64 (?:no-)?red-zone
    general-regs-only (?:no-)?omit-leaf-frame-pointer (?:no-)?outline-atomics fpmath=sse
    apcs(?:-frame)? cmse (?:soft|hard)-float isa-spec=.* stack-protector-guard=global tp=soft
    word-relocations
    (?:no-)?(?:mmx|s?sse[\\d.a]*|avx\\w*|aes|pclmul|bmi2?|fma|popcnt|lzcnt|crc32|cx16)
"""
_PLAIN = r"[\w+.,:=-]*"  # No slash, so such a value names no file outside a job's folder.


def _one_of(patterns: str) -> str:
    return f"(?:{'|'.join(patterns.split())})"


# Flags that describe the code or its debug information, and neither load a program nor read a file.
KNOWN = "|".join(
    [
        r"-O[0-3sgz]?|-Ofast|-ansi|-pthread|-g[\w=-]*|-f(?:debug|file)-prefix-map=(?s:.*)",
        rf"{_LENIENT}|-fno-stack-check|-ffixed-(?:r9|x18|gp)",
        rf"--?std={_PLAIN}|--param={_PLAIN}|-f(?:no-)?{_one_of(_SWITCHES)}",
        rf"-f{_one_of(_SETTINGS)}={_PLAIN}|-m(?={_PLAIN}$){_one_of(_MACHINE)}",
        r"-Wa,(?:--noexecstack|--fatal-warnings|-mimplicit-it=\w+|-mthumb|-g[\w-]*)",
    ]
)
# Others that are as harmless to a worker, though no result has been run beside them.
HARMLESS = rf"-m{_PLAIN}|-f(?:no-)?(?:sanitize|call-|fixed-|pack-struct|zero-call-used){_PLAIN}"


def code_flags(arguments: Iterable[str], source: str) -> list[str]:
    """Those of a compile's arguments that act on its preprocessed text."""
    kept = without(without_outputs(arguments), _NEEDLESS_PAIRS, _NEEDLESS_WORDS)
    text = "\0".join(word for word in kept if word != source)
    text = re.sub(r"(^|\0)-X(?:linker|preprocessor)\0[^\0]*", "", text)
    return list(filter(None, text.replace("--param\0", "--param=").split("\0")))


def without_locations(flags: Iterable[str]) -> list[str]:
    return without(flags, _LOCATING_PAIRS, _LOCATING_WORDS)


def for_probe(flags: Iterable[str]) -> list[str]:
    """A job's flags, less those that would keep a small C program from showing its code."""
    return without(flags, re.compile("-x"), re.compile(r"-g.*|-flto.*|-ffat-.*|-frandom-seed=.*"))


def level_of(flags: Sequence[str]) -> str:
    level = next((flag[1:] for flag in reversed(flags) if flag.startswith("-O")), "O0")
    return {"O": "O1", "Og": "O0"}.get(level, level)  # Code for the debugger is left alone.


def lto_of(flags: Sequence[str]) -> str | None:
    chosen = [flag for flag in flags if flag.partition("=")[0] in ("-flto", "-fno-lto")]
    return "full" if chosen and chosen[-1] != "-fno-lto" else None
