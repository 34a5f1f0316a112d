"""The traits of a module: everything about it that could change what an option does to it.

A trait is a short phrase that a message can show, such as "-fcf-protection=full" or "the calling
convention preserve_mostcc". Whatever the lists here do not call inert is a trait, so a flag or an
attribute that nobody has heard of is one too.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from es.compilers.clang.flags import bitcode_flags
from es.compilers.clang.option_table import OPTIONS
from es.compilers.clang.options import is_table_word, llvm_name

# These name outputs, describe the program to tools, or act only in the front end, whose work shows
# in the module's attributes. A flag stands for all its values, and `*` for more of a name.
_INERT_FLAGS = """
-cc1 -O* -Qn -Qy -S -emit-* -triple -target-cpu -tune-cpu -target-linker-version -x -w
-clear-ast-before-backend -disable-free -disable-llvm-verifier -disable-llvm-passes
-discard-value-names -fno-discard-value-names -disable-O0-optnone -disable-lifetime-markers
-source-date-epoch -fverbose-asm -fno-verbose-asm -fansi-escape-codes -f*caret-diagnostics*
-fno-diagnostics-* -fno-show-* -fshow-* -f*spell-checking* -fmacro-backtrace-limit -ftabstop
-f*file-reproducible -frandom-seed -faddrsig -fstack-size-section -massembler-* -mnoexecstack
-mrelax-relocations -fbinutils-version --crel -flto -flto-unit -flto-jobs -fno-lto-unit
-fsplit-lto-unit -ffat-lto-objects -main-file-name --dependent-lib -mincremental-linker-compatible

-debug-* -debugger-tuning -dwarf-* -g* -fdebug-* -fcoverage-*-map -fno-dwarf-directory-asm
-compress-debug-sections --compress-debug-sections -fsplit-dwarf-inlining -fuse-ctor-homing
-fno-eliminate-unused-debug-types -fdwarf2-cfi-asm

-std -stdlib -nostd* -nobuiltininc -undef -pthread -static-define -fgnuc-version -f*gnu-keywords
-fgnu89-inline -fno-gnu-inline-asm -f*digraphs -f*trigraphs -f*dollars-in-identifiers -f*char8_t
-f*deprecated-macro -fdefine-target-os-macros -fskip-odr-check-in-gmf -fno-implicit-modules
-f*cxx-modules -fno-modules-* -fexperimental-library -fpch-* -building-pch-with-obj -fno-pch-*
-fno-validate-pch -fconstexpr-* -ftemplate-* -fbracket-depth -foperator-arrow-depth -fcoroutines
-fms-extensions -fdeclspec -fdelayed-template-parsing -f*raw-string-literals -fconst-strings
-fno-operator-names -fno-access-control -fno-elide-constructors -flax-vector-conversions
-fexec-charset -finput-charset -fno-signed-char -f*signed-wchar -fwchar-type -fshort-enums
-fpack-struct -fmax-type-align -fnew-alignment -f*aligned-alloc* -f*sized-deallocation -fcheck-new
-fcxx-exceptions -fno-rtti -fno-rtti-data -fno-threadsafe-statics -fno-use-cxa-atexit
-fc++-static-destructors -mconstructor-aliases -fno-assume-* -fassume-* -fvisibility*
-ftype-visibility -f*semantic-interposition -fhalf-no-semantic-interposition -fcommon
-ffreestanding -fno-builtin* -fbuiltin* -relaxed-aliasing -*struct-path-tbaa -*pointer-tbaa
-*enable-noundef-analysis -fwrapv -fwrapv-pointer -fstrict-enums -fstrict-flex-arrays
-fno-delete-null-pointer-checks -f*finite-loops -ftrivial-auto-var-init* -fmerge-all-constants
-fkeep-static-consts -fnative-half-* -faapcs-bitfield-* -fno-aapcs-bitfield-* -fmath-errno
-ffp-contract -fno-rounding-math -ffast-math -ffinite-math-only -funsafe-math-optimizations
-fno-signed-zeros -freciprocal-math -fapprox-func -mreassociate -menable-no-* -*complex-range
-fcomplex-arithmetic -fdenormal-fp-math* -f*-excess-precision -vectorize-* -f*unroll-loops
-floop-interchange -fno-inline* -finline-functions -finline-hint-functions -fno-jump-tables
-stack-protector-buffer-size -fwarn-stack-size -fno-strict-return -fapply-global-visibility-*
-fsanitize-*trap* -fno-sanitize-memory-param-retval -fno-sanitize-address-use-odr-indicator
"""
# What the driver hands to LLVM, or to an LTO link, for flags that are traits of the modules.
_INERT_LLVM_OPTIONS = """
generate-arange-section generate-type-units dwarf-* debugger-tune function-sections data-sections
treat-scalable-fixed-error-as-warning mattr inline-*threshold inlinehint-threshold x86-asm-syntax
arm-add-build-attributes riscv-add-build-attributes stack-size-section arm-implicit-it
enable-tlsdesc
"""
# These state what a function does, or steer the middle end.
_INERT_ATTRIBUTES = """
allockind allocsize alloc-family alloc-variant-zeroed alwaysinline builtin cold convergent hot
inlinehint memory minsize mustprogress nobuiltin nocallback nocreateundeforpoison noduplicate nofree
noinline nomerge nooutline norecurse noreturn nosync nounwind null_pointer_is_valid optdebug optnone
optsize speculatable willreturn vscale_range no-builtin* no-trapping-math no-*-fp-math
unsafe-fp-math approx-func-fp-math denormal-fp-math* denormal_fpenv min-legal-vector-width
target-cpu tune-cpu stack-protector-buffer-size dontcall-* function-inline-* es-inliner
modular-format no-jump-tables disable-tail-calls warn-stack-size no-inline-line-tables noprofile
nosanitize_* disable_sanitizer_instrumentation
"""
# These extensions of x86 only add instructions.
_INERT_FEATURES = """
64bit adx aes amx-* avx* bmi* cldemote clflushopt clwb clzero cmov cmpccxadd crc32 cx16 cx8 enqcmd
evex512 f16c fma* fsgsbase fxsr gfni hreset invpcid kl lzcnt mmx movbe movdir* mwaitx pclmul pconfig
pku popcnt prefetchi prfchw ptwrite rdpid rdpru rdrnd rdseed rtm sahf serialize sgx sha sha512 shstk
sm3 sm4 sse sse2 sse3 sse4* ssse3 tsxldtrk uintr vaes vpclmulqdq waitpkg wbnoinvd widekl x87 xsave*
"""
_INERT_MODULE_FLAGS = (
    "wchar_size", "min_enum_size", "Dwarf Version", "Debug Info Version", "ThinLTO", "CG Profile",
    "debug-info-assignment-tracking", "EnableSplitLTOUnit", "SemanticInterposition",
)  # fmt: skip
# Inlining hands this attribute on to the caller, so sparing one function would not contain it.
_SPREADING = frozenset({"the attribute speculative_load_hardening"})

_VENDORS = ("unknown", "none", "pc", "redhat", "suse", "alpine", "conda", "elf")
_BEFORE_CONVENTION = (
    "private|internal|available_externally|(?:linkonce|weak)(?:_odr)?|extern_weak|dso_local|hidden"
    "|protected|dll(?:im|ex)port|fast|reassoc|nnan|ninf|nsz|arcp|contract|afn"
)
_AFTER_CONVENTION = (
    r"void|ptr|i\d+|half|bfloat|float|double|fp128|x86_fp80|token|noundef|zeroext|signext|noext"
    r"|inreg|noalias|nonnull|align|dereferenceable(?:_or_null)?|range|nofpclass|addrspace"
)
_CONVENTION = (
    r"\n(?:define|declare(?: !\w+ !\d+)*|  (?:%\S+ = )?(?:\w*tail )?(?:call|invoke))"
    rf"(?: (?:{_BEFORE_CONVENTION}))*+ (?!(?:{_AFTER_CONVENTION})\b)([a-z]\w*(?: \d+)?)"
)
_ATTRIBUTE = r'"([^"]*)"(?:="([^"]*)")?|(\w+)(?:\([^)]*\)|=\d+)?'


class CodeTraits(NamedTuple):
    """The traits that a module's IR shows."""

    of_module: frozenset[str]
    of_functions: Mapping[frozenset[str], Sequence[str]]  # The functions that have each set.
    never_outlined: frozenset[str]  # The functions that have that attribute already.


def target_trait(triple: str) -> str:
    """The vendor changes nothing, and neither do the generations of 32-bit x86."""
    parts = re.sub(r"^i[4-6]86", "i386", triple).split("-")
    return "the target " + "-".join(part for part in parts if part not in _VENDORS)


@lru_cache(maxsize=256)
def flag_traits(cc1_flags: tuple[str, ...]) -> frozenset[str]:
    found: set[str] = set()
    words = list(reversed(bitcode_flags(cc1_flags)))
    while words:
        flag = words.pop()
        has_value = words and (flag in ("-mllvm", "-target-feature") or words[-1][:1] != "-")
        value = words.pop() if has_value else ""
        if flag == "-mllvm":
            found |= llvm_option_traits([value])
        elif flag == "-target-feature":
            found.update(_feature_traits(value))
        elif flag[:1] == "-" and not _is_in(_INERT_FLAGS, flag.partition("=")[0]):
            found.add(_any_number(f"{flag} {value}" if _is_value(flag, value) else flag))
    return frozenset(found)


def llvm_option_traits(words: Iterable[str]) -> set[str]:
    """An option of the default class is no trait, since they are all run with each other."""

    def is_inert(word: str) -> bool:
        name = llvm_name(word)
        is_default = name not in OPTIONS or OPTIONS[name].consent != "experimental"
        return _is_in(_INERT_LLVM_OPTIONS, name) or (is_default and is_table_word(word))

    return {_any_number(f"-mllvm {word}") for word in words if not is_inert(word)}


def code_traits(ir: bytes, headers: Iterable[tuple[str, bytes]]) -> CodeTraits:
    """`headers` has each defined function's name, and the rest of its first line.

    A calling convention is a trait of the module, because inlining moves calls between functions.
    """
    text = ir.decode(errors="replace")
    groups = dict(re.findall(r"\nattributes (#\d+) = \{ (.*) \}", text))
    members = defaultdict(list)
    for name, rest in headers:
        for group in re.findall(r" (#\d+)\b", rest.decode(errors="replace"))[:1]:
            members[group].append(name)
    shared = {f"the calling convention {name}" for name in re.findall(_CONVENTION, text)}
    shared.update(_module_flag_traits(text))
    functions: dict[frozenset[str], list[str]] = defaultdict(list)
    for group, attributes in groups.items():
        traits = frozenset(_attribute_traits(attributes))
        if group in members:
            functions[traits] += members[group]
        shared |= traits & _SPREADING if group in members else traits
    spared = (names for group, names in members.items() if "nooutline" in groups.get(group, ""))
    return CodeTraits(frozenset(shared), functions, frozenset().union(*spared))


def _attribute_traits(attributes: str) -> Iterator[str]:
    for key, value, keyword in re.findall(_ATTRIBUTE, attributes):
        if key == "target-features":
            yield from (trait for each in value.split(",") for trait in _feature_traits(each))
        elif not _is_in(_INERT_ATTRIBUTES, key or keyword):
            yield _any_number(f"the attribute {key or keyword}{'=' * bool(value)}{value}")


def _feature_traits(feature: str) -> list[str]:
    """A feature that is turned off only takes instructions away."""
    is_trait = feature[:1] == "+" and not _is_in(_INERT_FEATURES, feature[1:])
    return [f"the target feature {feature}"] if is_trait else []


def _module_flag_traits(text: str) -> Iterator[str]:
    for nodes in re.findall(r"\n!llvm\.module\.flags = !\{(.*)\}", text):
        for node in nodes.split(", "):
            found = re.search(rf'\n{node} = !\{{i32 \d+, !"([^"]*)", (.*)\}}', text)
            if found and found[1] not in _INERT_MODULE_FLAGS and found[2] != "i32 0":
                is_text = found[2].startswith('!"') and found[1] == "target-abi"
                yield f"-target-abi {found[2][2:-1]}" if is_text else f"the module flag {found[1]}"


def _is_value(flag: str, word: str) -> bool:
    """Whether the word after a flag is its value, and not an input file."""
    return bool(word) and "=" not in flag and not re.search(r"[./]", word)


def _any_number(trait: str) -> str:
    return re.sub(r"(?<=[= ])-?\d+$", "N", trait)


def _is_in(names: str, name: str) -> bool:
    return _pattern(names).fullmatch(name) is not None


@cache
def _pattern(names: str) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, names.split())).replace(r"\*", ".*"))
