"""Finds LLVM's options that change the size of programs, and measures the table's for the prior.

python benchmarks/option_screen.py list     # what is worth a row, from LLVM's whole list
python benchmarks/option_screen.py table 40 # 40 visits to random programs, for option_prior.py

No held-out program is used. Results add up in the log, so the second can be run many times.
"""

import random
import re
import sys
from collections.abc import Iterator

import c_programs
import option_builds
from option_builds import Fragment

from es.compilers.clang.option_table import OPTIONS
from es.compilers.clang.options import TABLE, llvm_name
from es.linkers.linker import linker_of_kind
from es.policy.option_prior import expected_saving, measured
from es.policy.options import in_compile

LINKS_A_VISIT = 12
COMPILES_A_VISIT = 7
LARGE = 0.002
GROUP = 16
VISITED = ["x86-64", "aarch64", "cortex-m4", "cortex-m0", "rv32imc"] * 2 + ["wasm32"]

# Options for other targets, for tools that are not run, or that only print, check or instrument.
_IRRELEVANT = re.compile(
    r"amdg|amdhsa|r600|hexagon|hexbit|hvc|hsdr|ppc|mips|nvptx|nvvm|systemz|sparc|lanai|bpf|avr"
    r"|msp430|loongarch|m68k|xcore|spirv|spv|polly|xtensa|aix|xcoff|zos|^mv\d|^m(?:no|warn|error)"
    r"|san\b|sanitiz|sancov|prof|pgo|sample|print|debug|dump|view|verif|dot-|dwarf|remark|stress"
    r"|openmp|attributor|sbvec|matrix|ir2vec|coverage|gcov|xray|statepoint|thinlto|import|stats"
    r"|time|trace|bisect|abort|fatal|warn|verbose|color|-fp-math|hardening|track|^(?:help|version)"
)
_TARGET_PREFIXES = {
    "cortex-m4": "arm|t2|thumb",
    "cortex-m0": "arm|thumb",
    "x86-64": "x86",
    "aarch64": "aarch64",
    "rv32imc": "riscv",
    "wasm32": "wasm",
}


def screen_list() -> None:
    """Tests many settings in each build, and halves the groups that change the size."""
    found: set[str] = set()
    settings = list(_settings())
    for target, own in _TARGET_PREFIXES.items():
        fragment = Fragment("json-tree", target, "cJSON_Parse|cJSONUtils_SortObject")
        others = "|".join(set("|".join(_TARGET_PREFIXES.values()).split("|")) - set(own.split("|")))
        words = [w for w in settings if w not in found and not re.search(rf"\b(?:{others})\b", w)]
        random.Random(target).shuffle(words)
        plain = _built(fragment, [])
        width = 3 * GROUP if found else GROUP
        for start in range(0, len(words), width):
            for word, built in _active(fragment, words[start : start + width], plain):
                found.add(word)
                change = f"{built / plain - 1:+.2%}" if built else "fails"
                print(target, word, change, flush=True)


def _settings() -> Iterator[str]:
    """Each switch turned over, each number made small and large, and each named value."""
    tabled = {llvm_name(w) for o in OPTIONS.values() for v in o.values for w in o.words(v)}
    known = option_builds.run("clang", "-mllvm", "--help-list-hidden", "-c", "-xc", "/dev/null")
    listing = option_builds.run("llc", "-print-all-options", "/dev/null", "-o", "/dev/null")
    defaults = dict(re.findall(r"--(\S+)\s+= (\S+)\s+\(default", listing))
    for name, kind, named in re.findall(r"^  --([\w-]+)(=<\w+>)?.*\n((?: +=.*\n)*)", known, re.M):
        default = defaults.get(name)
        if default is None or name in tabled or _IRRELEVANT.search(name):
            continue
        if named:
            values = set(re.findall(r"^ +=([\w-]+)", named, re.M))
        elif kind:
            values = {"0", str(min(8 * int(default) or 8, 2**30))} if default.isdigit() else set()
        else:
            values = {"0", "1"}
        yield from (f"-{name}={value}" for value in sorted(values - {default}))


def _active(fragment: Fragment, words: list[str], plain: int, built: object = ()) -> list[tuple]:
    built = _built(fragment, words) if built == () else built
    if built and abs(built / plain - 1) < LARGE:
        return []
    if len(words) == 1:
        return [(words[0], built)]
    half = len(words) // 2
    first = _active(fragment, words[:half], plain)
    # If the first half does nothing, the second did all that the whole did.
    return first + _active(fragment, words[half:], plain, () if first else built)


def _built(fragment: Fragment, words: list[str]) -> int | None:
    """The link runs the compile's pipeline too, so that one process tests both steps."""
    pipeline = [] if fragment.target == "wasm32" else ["--lto-newpm-passes=default<Oz>"]
    linking = [*linker_of_kind(fragment.linker).llvm_flags(words), *pipeline]
    return fragment.build(["-Xclang", "-disable-llvm-passes"], linking, "full")


def measure_table(visits: int) -> None:
    """Each visit builds the prior's best guess, and then that guess with a few values changed."""
    rng = random.Random()
    programs = [name for name, program in c_programs.PROGRAMS.items() if "roots" in program]
    for _ in range(visits):
        program, target = rng.choice(programs), rng.choice(VISITED)
        if not c_programs.PROGRAMS[program]["sources"][0].endswith(".c"):
            target = "x86-64"  # Only the host has C++ headers.
        fragment = Fragment(program, target)
        beliefs = measured(
            TABLE, TABLE.offered(fragment.triple, "full", fragment.linker), fragment.triple
        )
        beliefs.get("level", {}).pop("Oz", None)
        best = {name: min(values, key=values.get) for name, values in beliefs.items() if values}
        centre = fragment.log({n: v for n, v in best.items() if beliefs[n][v][0] < -0.05})
        # Builds that change only the link come first, as they share the centre's compile.
        for compiles, count in ((False, LINKS_A_VISIT), (True, COMPILES_A_VISIT)):
            some = {n: v for n, v in beliefs.items() if in_compile(OPTIONS[n], "full") == compiles}
            for group in _groups(some, rng)[: count if centre["size"] else 0]:
                _attribute(fragment, centre, group)


def _attribute(fragment: Fragment, centre: dict, group: dict[str, str], size: int = 0) -> int:
    """Changes a group of values, and halves it while it has a large effect. Returns the size."""
    changed, own = {**centre["options"], **group}, centre["options"]
    options = {name: value for name, value in changed.items() if own.get(name) != group.get(name)}
    size = size or fragment.log(options, centre)["size"] or 1
    if len(group) > 1 and abs(size / centre["size"] - 1) > LARGE:
        items = list(group.items())
        first = _attribute(fragment, centre, dict(items[: len(items) // 2]))
        _attribute(fragment, centre, dict(items[len(items) // 2 :]), size - first + centre["size"])
    return size


def _groups(beliefs: dict, rng: random.Random) -> list[dict[str, str]]:
    """Values to change together, favouring those that could still pay on some program.

    A large effect would hide a small one, so a group's members have similar spreads.
    """
    columns = [(name, value, *beliefs[name][value]) for name in beliefs for value in beliefs[name]]
    # Efraimidis and Spirakis's weighted shuffle.
    columns.sort(key=lambda c: rng.expovariate(min(expected_saving(*c[2:]) + 0.002, 0.3) ** 1.5))
    groups = []
    while columns:
        group, lead = {}, max(columns[0][3], 0.05)
        for column in list(columns):
            name, value, _, spread = column
            alike = 0.5 < max(spread, 0.05) / lead < 2
            if alike and name not in group and len(group) < (1 if lead > 0.4 else 3):
                group[name] = value
                columns.remove(column)
        groups.append(group)
    return groups


if __name__ == "__main__":
    screen_list() if sys.argv[1] == "list" else measure_table(int(sys.argv[2]))
