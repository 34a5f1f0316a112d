"""gcc's table of options. Most of them can also be set on one function, by its attribute."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from es.policy.options import (
    Belief,
    BuildStep,
    FunctionAttribute,
    Hazard,
    LinkerKind,
    Option,
    OptionTable,
)

# Passes that -Os runs, and that only choose among ways to compute the same within one function.
_OFF = """
    tree-loop-optimize ivopts move-loop-invariants move-loop-stores tree-loop-im
    tree-dominator-opts tree-pre code-hoisting tree-sink tree-ter tree-coalesce-vars tree-forwprop
    tree-reassoc tree-slsr tree-sra tree-vrp tree-fre tree-ccp tree-copy-prop tree-scev-cprop
    tree-ch thread-jumps gcse forward-propagate cprop-registers cse-follow-jumps
    rerun-cse-after-loop schedule-insns2 reorder-blocks guess-branch-probability caller-saves
    ira-hoist-pressure ira-share-spill-slots shrink-wrap bit-tests expensive-optimizations
    split-wide-types auto-inc-dec tree-tail-merge store-merging tree-loop-ivcanon crossjumping
    peephole2 tree-dse dse tree-bit-ccp tree-phiprop lra-remat tree-pta schedule-fusion
    branch-count-reg function-cse
"""
_ON = """
    gcse-las gcse-sm gcse-after-reload ira-loop-pressure rename-registers web live-range-shrinkage
    tree-partial-pre sched-pressure tree-lrs split-wide-types-early
"""
_CHOICES = {
    "ira-algorithm": "priority",
    "ira-region": "all mixed",
    "reorder-blocks-algorithm": "stc",
}
_PARAMETERS = {
    "min-crossjump-insns": "1 2 3",
    "gcse-unrestricted-cost": "0 10",
    "gcse-cost-distance-ratio": "0 100",
    "max-jump-thread-duplication-stmts": "0 4",
    "max-tail-merge-iterations": "8",
    "max-tail-merge-comparisons": "100",
    "sink-frequency-threshold": "0 100",
    "iv-consider-all-candidates-bound": "0",
    "max-combine-insns": "2",
    "sra-max-scalarization-size-Osize": "0 64",
    "max-cse-path-length": "1 30",
}
# These decide what is inlined or cloned, and so act between functions.
_BETWEEN_FUNCTIONS = """
    inline-functions-called-once inline-small-functions inline-functions early-inlining
    partial-inlining ipa-sra ipa-cp ipa-vrp ipa-bit-cp ipa-modref ipa-pure-const
    devirtualize-speculatively
"""
_INLINING_PARAMETERS = {
    "early-inlining-insns": "0 2 12",
    "max-inline-insns-size": "1 2 4 8",
    "uninlined-function-insns": "0 4 6 8 12",
    "max-early-inliner-iterations": "2",
    "large-stack-frame-growth": "0",
    "ipa-sra-ptr-growth-factor": "1",
    "comdat-sharing-probability": "0",
}
_TUNINGS = {
    "x86": "k8 core2 atom znver2",
    "aarch64": "cortex-a53 cortex-a72 thunderx",
    "arm": "cortex-m7 cortex-a7",
    "riscv": "rocket sifive-7-series",
}
# These leave as branches what would be a select, a merged condition or a predicated instruction.
_BRANCHES = "if-conversion if-conversion2 ssa-phiopt tree-cselim"
_PRICE_OF_A_FLAG = 0.03  # In percent. It keeps those that seldom act out of the first guess.
_NOT_X86 = ("aarch64", "arm", "riscv")  # There, early scheduling can exhaust the registers.


def _switch(name: str, value: str, **rest: Any) -> Option:
    spelling = {"0": f"-fno-{name}", "1": f"-f{name}"}
    return _row(name, value, spelling, conflicting_flags=f"-f(?:no-)?{name}", **rest)


def _parameter(name: str, values: str, **rest: Any) -> Option:
    return _row(
        name, values, f"--param={name}={{}}", conflicting_flags=f"--param={name}=.*", **rest
    )


def _row(name: str, values: str, spelling: str | dict[str, str], **rest: Any) -> Option:
    return Option(name, tuple(values.split()), BuildStep.COMPILE, spelling, **rest)


_BY_FUNCTION = [
    *(_switch(name, "0") for name in _OFF.split()),
    *(_switch(name, "1") for name in _ON.split()),
    *(
        _row(name, values, f"-f{name}={{}}", conflicting_flags=f"-f{name}=.*")
        for name, values in _CHOICES.items()
    ),
    *(_parameter(name, values) for name, values in _PARAMETERS.items()),
    _switch("schedule-insns", "1", targets=_NOT_X86),
    _switch("jump-tables", "0", hazards=Hazard.MOVES_DATA),
    _switch("tree-switch-conversion", "0", hazards=Hazard.MOVES_DATA),
    _parameter("case-values-threshold", "3 8 16", hazards=Hazard.MOVES_DATA),
    _switch("tree-loop-distribute-patterns", "0"),
    _switch("section-anchors", "0", targets=("aarch64", "arm", "thumb1", "riscv")),
    *(_switch(name, "0", consent="timing") for name in _BRANCHES.split()),
    _parameter("logical-op-non-short-circuit", "0", consent="timing"),
    _switch("optimize-sibling-calls", "0", consent="stack", hazards=Hazard.DEEPENS_STACK),
]
_BY_FILE = [
    Option("level", ("Os", "Oz"), BuildStep.LEVEL, "-{}"),
    *(_switch(name, "0", hazards=Hazard.MOVES_CODE) for name in _BETWEEN_FUNCTIONS.split()),
    *(_parameter(n, v, hazards=Hazard.MOVES_CODE) for n, v in _INLINING_PARAMETERS.items()),
    *(
        _row(f"tune-{family}", cpus, "-mtune={}", targets=(family,), conflicting_flags="-mtune=.*")
        for family, cpus in _TUNINGS.items()
    ),
    _row(
        "save-restore",
        "1",
        "-msave-restore",
        targets=("riscv",),
        hazards=Hazard.MOVES_CODE | Hazard.DEEPENS_STACK,
        conflicting_flags="-m(?:no-)?save-restore",
    ),
    Option("lto", ("full",), BuildStep.LTO, "-flto -ffat-lto-objects", consent="lto",
           conflicting_flags="-fno-lto"),
    _switch("omit-frame-pointer", "1", targets=("aarch64",), consent="frames",
            hazards=Hazard.DEEPENS_STACK),
    _row("no-unwind-tables", "1", "-fno-asynchronous-unwind-tables -fno-unwind-tables",
         targets=("x86", "aarch64"), consent="unwind",
         conflicting_flags="-f(?:no-)?(?:asynchronous-)?unwind-tables"),
    Option("pack-dyn-relocs", ("relr",), BuildStep.LINKER, "-z pack-relative-relocs",
           targets=("x86",), consent="relr", linkers=(LinkerKind.GNU, LinkerKind.LLD),
           conflicting_flags=r"--pack-dyn-relocs.*|(?:-z)?(?:no)?pack-relative-relocs"),
]  # fmt: skip


def _attributes(option: Option) -> Iterator[tuple[str, FunctionAttribute]]:
    """One for each value. A switch also has the other, which takes it back in one function."""
    is_switch = isinstance(option.spelling, dict)
    for value in ("0", "1") if is_switch else option.values:
        yield (
            f"{option.name}={value}",
            FunctionAttribute(
                option.words(value)[0],
                hazards=option.hazards,
                targets=option.targets,
                conflicting_flags=option.conflicting_flags,
                consent=option.consent if value in option.values else None,
                setting=(option.name, value),
            ),
        )


class _GccTable(OptionTable):
    def belief(
        self, option: Option, value: str, measured: Belief, lto: str | None, level: str
    ) -> Belief | None:
        """The prior was measured at -Os, and either size level is a large gain on any other."""
        if option.name != "level":
            return measured[0] + _PRICE_OF_A_FLAG, measured[1]
        if level in (value, "Oz") or (level, value) == ("Os", "Os"):
            return None
        return measured if level == "Os" else (measured[0] - 10.0, 3.0)


TABLE = _GccTable(
    {option.name: option for option in (*_BY_FILE, *_BY_FUNCTION)},
    dict(pair for option in _BY_FUNCTION for pair in _attributes(option)),
    Path(__file__).with_name("option_prior.json"),
)
