"""Reading a module's `-cc1` arguments, and keeping those that matter for its bitcode."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise

from es.compilers.driver_flags import without, without_outputs

# Preprocessing is over, outputs are ours to name, and a corpus must not run code.
# These three are compiled on first use, since es_cc never needs them.
_DROPPED_WITH_VALUE = (
    r"-(?:[IDUFox]|M[TQ]|include(?:-pch)?|imacros|i(?:system|quote|dirafter|sysroot|framework)"
    r"|iprefix|iwithprefix(?:before)?|iwithsysroot|ivfsoverlay|vfsoverlay|(?:c|cxx)-isystem"
    r"|internal-(?:externc-)?isystem|internal-iframework|resource-dir|main-file-name"
    r"|dependency-(?:file|dot)|header-include-file|split-dwarf-(?:file|output)|dumpdir"
    r"|opt-record-(?:file|passes|format)|serialize-diagnostic-file|diagnostic-log-file"
    r"|stack-usage-file|coverage-(?:notes|data)-file|dwarf-debug-flags|record-command-line"
    r"|ferror-limit|load|plugin|add-plugin|plugin-arg-.*|fmodules-user-build-path)"
)
_DROPPED = (
    r"-[IDUFWR].*|@.*|-w|-v|-MP|-pedantic(?:-errors)?|-sys-header-deps|-module-file-deps.*"
    r"|-(?:fembed-bitcode|fpass-plugin|fplugin|ftime-trace|fmodule|fimplicit-module|stats-file"
    r"|fprebuilt-module|fdiagnostics-|fcolor-diagnostics|fmessage-length|object-file-name"
    r"|fthinlto-index|fthin-link-bitcode|fdepfile-entry|fcoverage-compilation-dir|save-temps"
    r"|coverage-(?:notes|data)-file|fcrash-diagnostics|fmacro-prefix-map"
    r"|fsanitize-(?:system-)?ignorelist|-warning-suppression-mappings|fprofile-list"
    r"|fxray-(?:attr-list|always-instrument|never-instrument)|frandomize-layout-seed-file).*"
)
_DROPPED_LLVM = (
    r"--?(?:exec-on-ir-change|load|info-output-file|ir-dump-directory|print-changed.*"
    r"|print-on-crash-path|enable-ml-inliner|inliner-interactive-.*|training-log"
    r"|forceattrs-csv-path)(?:=.*)?"
)
# Driver flags that split a compile into several steps, load code, or make errors of warnings.
_EXTRA_STEPS = re.compile(
    r"-fembed-bitcode.*|-emit-llvm|-f?no-integrated-(?:as|cpp)|-f(?:pass-)?plugin.*|-Werror.*"
)
_LTO_OR_OUTPUT = (
    r"-flto(?:=.*|-unit)?|-f(?:split-lto-unit|unified-lto|whole-program-vtables)"
    r"|-fvirtual-function-elimination|-ffat-lto-objects|-emit-(?:llvm-bc|obj)"
)


def bitcode_flags(arguments: Iterable[str]) -> tuple[str, ...]:
    """The `-cc1` arguments that matter when bitcode is compiled to an object."""
    kept: list[str] = []
    words = iter(arguments)
    dropped, dropped_with_value = re.compile(_DROPPED), re.compile(_DROPPED_WITH_VALUE)
    for word in words:
        if word == "-mllvm":
            option = next(words, "")
            if not re.fullmatch(_DROPPED_LLVM, option) and not option.startswith("@"):
                kept += [word, option]
        elif word == "-target-feature":  # Its value looks like a flag: RISC-V has `-v`.
            kept += [word, *islice(words, 1)]
        elif dropped_with_value.fullmatch(word):
            next(words, None)
        elif not dropped.fullmatch(word):
            kept.append(word)
    return tuple(kept)


def single_step_flags(driver_flags: Iterable[str]) -> list[str]:
    """Driver flags without those that name outputs or split the compile into steps.

    With the rest, `clang -###` prints one job and deletes no file.
    """
    return without(without_outputs(driver_flags), re.compile("-dumpdir"), _EXTRA_STEPS)


def code_flags(flags: Iterable[str], output: str = "-emit-obj") -> tuple[str, ...]:
    """The same `-cc1` flags without LTO, so that they compile all the way to `output`."""
    return (*without(flags, re.compile("(?!)"), re.compile(_LTO_OR_OUTPUT)), output)


def optimization_level(flags: Sequence[str]) -> str:
    """The level in effect, such as "Oz": the last one given."""
    levels = [flag[1:] for flag in flags if re.fullmatch(r"-O(?:[0-4szg]|fast)?", flag)]
    return {"O": "O1"}.get(levels[-1], levels[-1]) if levels else "O0"


def target_triple(flags: Sequence[str]) -> str:
    triples = [value for flag, value in pairwise(flags) if flag == "-triple"]
    return triples[-1] if triples else ""


def lto_mode(flags: Sequence[str]) -> str | None:
    """The LTO mode, "thin" or "full", if these flags leave code generation to the linker."""
    modes = [flag for flag in flags if flag in ("-flto", "-fno-lto") or flag.startswith("-flto=")]
    if not modes or modes[-1] == "-fno-lto":
        return None
    return "thin" if modes[-1] == "-flto=thin" else "full"


@dataclass(frozen=True)
class FlagEdits:
    """Changes to every module's flags, as ml-compiler-opt's three options describe them."""

    add: tuple[str, ...] = ()
    delete: tuple[str, ...] = ()
    replace: Mapping[str, str] = field(default_factory=dict)

    def apply(self, flags: Sequence[str]) -> tuple[str, ...]:
        """Edits a flag in any of its forms: `-flag`, `-flag=x`, `-flag x` or `-mllvm -flag`."""
        edited: list[str] = []
        index = 0
        while index < len(flags):
            word, following = flags[index], flags[index + 1 : index + 2]
            name, joined, _ = word.partition("=")
            separate = not joined and bool(following) and not following[0].startswith("-")
            separate |= word == "-target-feature"
            if name in self.delete or word in self.delete:
                if edited[-1:] in (["-mllvm"], ["-target-feature"]):
                    edited.pop()
                index += separate or word == "-mllvm"
            elif name in self.replace:
                value = self.replace[name]
                edited += [name, value] if separate else [f"{name}={value}"]
                index += separate
            else:
                edited.append(word)
            index += 1
        return (*edited, *self.add)
