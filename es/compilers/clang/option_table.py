"""The rows of clang's table of options. docs/options.md says what earns a row.

Every option acts after the front end, so a corpus module and its source give the same bytes.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from es.policy.options import BuildStep, FunctionAttribute, Hazard, LinkerKind, Option

USUAL_PIPELINE = "lto<O2>"
NO_OUTLINE, NO_INLINE = PROTECTING_ATTRIBUTES = ("no-outline", "no-inline")

_INLINER: dict[str, Any] = {
    "hazards": Hazard.MOVES_CODE,
    "conflicting_flags": r"-fno-inline(?:-functions)?|-finline-hint-functions",
}
_OUTLINER: dict[str, Any] = {
    "hazards": Hazard.MOVES_CODE | Hazard.DEEPENS_STACK | Hazard.NOT_ON_WINDOWS,
    "conflicting_flags": r"-mno-outline|.*-enable-machine-outliner=never",
}
_TABLES: dict[str, Any] = {
    "hazards": Hazard.MOVES_DATA,
    "conflicting_flags": r"-f(?:no-)?jump-tables",
}
_MERGING: dict[str, Any] = {
    "hazards": Hazard.MOVES_DATA,
    "conflicting_flags": r"-m(?:no-)?global-merge",
}
_LIBRARY_CALLS: dict[str, Any] = {"hazards": Hazard.MOVES_CODE}
_VECTORS: dict[str, Any] = {"conflicting_flags": r"-f(?:no-)?(?:tree-)?(?:slp-)?vectorize"}
_UNROLLING: dict[str, Any] = {"conflicting_flags": r"-funroll-loops"}
_TAIL_CALLS: dict[str, Any] = {
    "hazards": Hazard.DEEPENS_STACK,
    "conflicting_flags": r"-foptimize-sibling-calls",
    "consent": "stack",
}
# These leave as branches what would be a select, a merged condition or a predicated instruction.
_BRANCHES: dict[str, Any] = {"consent": "timing"}
_PIPELINE: dict[str, Any] = {
    "hazards": Hazard.MOVES_CODE | Hazard.MOVES_DATA | Hazard.DROPS_SUMMARY,
    "linkers": (LinkerKind.LLD, LinkerKind.MACHO),
    "conflicting_flags": r"--lto-newpm-passes.*|--lto-O\d|--?plugin-opt=O[01]",
}
_FRAME_POINTER = r"-f(?:no-)?omit-frame-pointer|-mframe-pointer=(?!none).*"
_JUMP_WEIGHTS = [f"{w}-weight-{c}" for w in ("forward", "backward") for c in ("cond", "uncond")]
_LLD = (LinkerKind.LLD, LinkerKind.WASM, LinkerKind.MACHO)
_ELF_LLD = (LinkerKind.LLD,)


def _middle(name: str, values: str, targets: str = "", **rest: Any) -> Option:
    return _llvm(name, values, BuildStep.MIDDLE_END, targets, **rest)


def _back(name: str, values: str, targets: str = "", **rest: Any) -> Option:
    return _llvm(name, values, BuildStep.BACK_END, targets, **rest)


def _llvm(name: str, values: str, step: BuildStep, targets: str, **rest: Any) -> Option:
    spelling = f"-{name}={{}}"
    return Option(name, tuple(values.split()), step, spelling, tuple(targets.split()), **rest)


def _in_link(name: str, values: str, **rest: Any) -> Option:
    """A middle-end option for the link alone. It comes later, so it overrides the plain one."""
    spelling = f"-{name}={{}}"
    return Option(
        f"link-{name}", tuple(values.split()), BuildStep.LINK_MIDDLE_END, spelling, **rest
    )


def _skip(name: str, step: BuildStep, **rest: Any) -> Option:
    return Option(f"skip-{name}", ("1",), step, f"-opt-disable={name}", **rest)


def _then(name: str, passes: str, **rest: Any) -> Option:
    """Passes to run after the link's pipeline."""
    return Option(f"then-{name}", ("1",), BuildStep.PIPELINE, passes, **_PIPELINE, **rest)


def _named(name: str, step: BuildStep, spelling: dict[str, str], **rest: Any) -> Option:
    return Option(name, tuple(spelling), step, spelling, **rest)


_ROWS = [
    # Passes read the level from these attributes. The flag itself would change the front end too.
    _named(
        "level",
        BuildStep.LEVEL,
        {
            "Os": "-force-remove-attribute=minsize",
            "Oz": "-force-attribute=minsize -force-attribute=optsize",
        },
        hazards=Hazard.MOVES_CODE | Hazard.MOVES_DATA | Hazard.DEEPENS_STACK,
        consent_values=("Os",),
        consent_targets=("aarch64",),
        **_BRANCHES,
    ),
    Option(
        "no-red-zone",
        ("1",),
        BuildStep.LEVEL,
        "-force-attribute=noredzone",
        targets=("x86",),
        conflicting_flags="-mred-zone",
    ),
    Option(
        "no-implicit-float",
        ("1",),
        BuildStep.LEVEL,
        "-force-attribute=noimplicitfloat",
        targets=("x86", "aarch64"),
        conflicting_flags="-mimplicit-float",
    ),
    # A function with a frame pointer needs a much shorter entry in the unwind table.
    Option(
        "frame-pointer",
        ("non-leaf",),
        BuildStep.FRONT_END,
        "-mframe-pointer={}",
        targets=("x86",),
        hazards=Hazard.TAKES_REGISTER,
        conflicting_flags=_FRAME_POINTER,
    ),
    Option(
        "save-restore",
        ("1",),
        BuildStep.FRONT_END,
        "-target-feature +save-restore",
        targets=("riscv",),
        hazards=Hazard.MOVES_CODE,
        conflicting_flags=r"-m(?:no-)?save-restore|[+-]save-restore|.*-enable-shrink-wrap(?:=.*)?",
        # LLVM may move the call to a place where t1 is live, and the routine overwrites t1.
        requires=(("enable-shrink-wrap", "0"),),
    ),
    _middle("inline-threshold", "0 15 25 40", any_integer=True, **_INLINER),
    _middle("inline-call-penalty", "10", **_INLINER),
    _middle("inline-instr-cost", "8", **_INLINER),
    _middle("inline-memaccess-cost", "2 5", **_INLINER),
    _middle("enable-pre", "0"),
    _middle("enable-load-pre", "0"),
    _middle("enable-load-in-loop-pre", "0"),
    _middle("gvn-max-num-deps", "2"),
    _middle("jump-threading-threshold", "2"),
    # LLVM's help says that this one is for testing.
    _middle("jump-threading-across-loop-headers", "1", consent="experimental"),
    _middle("bonus-inst-threshold", "0 3", consent_values=("0",), **_BRANCHES),
    _middle("phi-node-folding-threshold", "0 1", **_BRANCHES),
    _middle("two-entry-phi-node-folding-threshold", "1 8", consent_values=("1",), **_BRANCHES),
    _middle("sink-common-insts", "1"),
    _middle("simplifycfg-branch-fold-threshold", "0", **_BRANCHES),
    _middle(
        "simplifycfg-branch-fold-common-dest-vector-multiplier", "0", "x86 aarch64", **_BRANCHES
    ),
    _middle("simplifycfg-hoist-common", "0", **_BRANCHES),
    _middle("simplifycfg-max-small-block-size", "0"),
    _middle("max-speculation-depth", "0", **_BRANCHES),
    _middle("switch-to-lookup", "0", **_TABLES, **_BRANCHES),
    _middle("keep-loops", "0"),
    _middle("switch-range-to-icmp", "0", **_BRANCHES),
    _middle("max-switch-cases-per-result", "0", **_BRANCHES),
    _middle("max-phi-entries-increase-after-removing-empty-block", "0", **_BRANCHES),
    _middle("instcombine-code-sinking", "0"),
    _middle("instcombine-negator-enabled", "0"),
    _middle("available-load-scan-limit", "1"),
    _middle("scev-cheap-expansion-budget", "0"),
    _middle("replexitval", "never"),
    _middle("indvars-widen-indvars", "0"),
    _middle("rotation-max-header-size", "0"),
    _middle("licm-max-num-uses-traversed", "0"),
    _middle("licm-mssa-optimization-cap", "0"),
    _middle("disable-loop-idiom-all", "1"),
    _middle("vectorize-slp", "0", **_VECTORS),
    _middle("slp-threshold", "5", **_VECTORS),
    _middle("memdep-block-scan-limit", "10"),
    _middle("aggressive-instcombine-max-scan-instrs", "0"),
    _middle("reassociate-use-cse-local", "0"),
    _skip("licm", BuildStep.MIDDLE_END),
    _skip("indvars", BuildStep.MIDDLE_END),
    _skip("tailcallelim", BuildStep.MIDDLE_END, **_TAIL_CALLS),
    _skip("early-cse", BuildStep.MIDDLE_END),
    _skip("slp-vectorizer", BuildStep.MIDDLE_END, **_VECTORS),
    _skip("correlated-propagation", BuildStep.MIDDLE_END),
    _skip("reassociate", BuildStep.MIDDLE_END),
    _skip("simple-loop-unswitch", BuildStep.MIDDLE_END),
    _skip("loop-unroll-full", BuildStep.MIDDLE_END, **_UNROLLING),
    _skip("mldst-motion", BuildStep.MIDDLE_END),
    _skip("argpromotion", BuildStep.MIDDLE_END),
    _skip("memcpyopt", BuildStep.MIDDLE_END),
    _skip("aggressive-instcombine", BuildStep.MIDDLE_END),
    _in_link("inline-threshold", "5 15 30", any_integer=True, **_INLINER),
    _back("disable-lsr", "1"),
    _back("lsr-drop-solution", "1"),
    _back("lsr-insns-cost", "0"),
    _back("lsr-preferred-addressing-mode", "postindexed none"),
    _back("enable-lsr-phielim", "0"),
    _back("disable-cgp-branch-opts", "1"),
    _back("disable-cgp-select2branch", "1"),
    _back("addr-sink-new-phis", "1"),
    _back("cgp-freq-ratio-to-skip-merge", "1000"),
    _back("cgp-icmp-eq2icmp-st", "1"),
    _back("cgp-split-large-offset-gep", "0"),
    _back("disable-constant-hoisting", "1"),
    _back("consthoist-gep", "1"),
    _back("consthoist-with-block-frequency", "0"),
    _back("consthoist-min-num-to-rebase", "2"),
    _back("disable-type-promotion", "1", "arm thumb1 aarch64 riscv"),
    _back("disable-machine-licm", "1"),
    _back("disable-postra-machine-licm", "1"),
    _back("hoist-const-loads", "0"),
    _back("disable-machine-sink", "1"),
    _back("machine-sink-split", "0"),
    _back("machine-sink-bfi", "0"),
    _back("disable-machine-cse", "1"),
    _back("aggressive-machine-cse", "1"),
    _back("aggressive-ext-opt", "1"),
    _back("disable-block-placement", "1"),
    _back("apply-ext-tsp-for-size", "1"),
    # The next three change how that layout scores a jump.
    Option(
        "ext-tsp-distance",
        ("200",),
        BuildStep.BACK_END,
        "-ext-tsp-forward-distance={0} -ext-tsp-backward-distance={0}",
    ),
    Option(
        "ext-tsp-jump-weight",
        ("0.3",),
        BuildStep.BACK_END,
        " ".join(f"-ext-tsp-{kind}={{0}}" for kind in _JUMP_WEIGHTS),
    ),
    _back("ext-tsp-fallthrough-weight-uncond", "0.8"),
    _back("enable-ext-tsp-block-placement", "1"),
    _back("huge-size-for-split", "0"),
    _back("disable-early-taildup", "1"),
    _back("tail-dup-placement", "0"),
    _back("tail-dup-size", "0"),
    _back("branch-fold-placement", "0"),
    _back("tail-merge-size", "1 2"),
    _back("tail-merge-threshold", "1000"),
    _back("enable-misched", "0"),
    _back("disable-post-ra", "1"),
    _back("enable-post-misched", "0"),
    _back("misched-prera-direction", "bottomup bidirectional"),
    _back("misched-cluster", "0"),
    _back("misched-regpressure", "0"),
    # The last scheduler crashes clang on AArch64.
    _back(
        "pre-RA-sched",
        "source list-burr list-ilp",
        consent="experimental",
        consent_values=("list-ilp",),
        consent_targets=("aarch64",),
    ),
    _back("split-spill-mode", "size default"),
    _back("join-globalcopies", "0 1"),
    _back("join-splitedges", "1"),
    _back("terminal-rule", "0"),
    _back("twoaddr-reschedule", "0"),
    _back("disable-phi-elim-edge-splitting", "1"),
    _back("phi-elim-split-all-critical-edges", "1"),
    _back("no-phi-elim-live-out-early-exit", "1"),
    _back("regalloc-csr-first-time-cost", "10"),
    _back("greedy-reverse-local-assignment", "1"),
    _back("grow-region-complexity-budget", "0"),
    _back("enable-shrink-wrap", "0"),
    _back("enable-shrink-wrap-region-split", "0"),
    _back("enable-machine-outliner", "always never", **_OUTLINER),
    # The outliner does not count the unwind entry of each function that it makes.
    _back("outliner-benefit-threshold", "4 8 12 16 24", "arm thumb1 aarch64 riscv", **_OUTLINER),
    Option(
        "x86-outliner-threshold",
        ("4", "6", "12", "24"),
        BuildStep.BACK_END,
        "-enable-machine-outliner=always -outliner-benefit-threshold={}",
        targets=("x86",),
        **_OUTLINER,
    ),
    _back("enable-linkonceodr-outlining", "1", **_OUTLINER),
    _back("min-jump-table-entries", "3 6 8 16", **_TABLES),
    _back("optsize-jump-table-density", "70", **_TABLES),
    _back("min-bit-test-cmps", "6", **_TABLES, **_BRANCHES),
    _back("combiner-global-alias-analysis", "0 1"),
    _back("combiner-store-merging", "0"),
    _back("max-store-memset", "1 8", **_LIBRARY_CALLS),
    # On x86, a low limit crashes instruction selection.
    _back("max-store-memcpy", "1 8", "arm thumb1 aarch64 riscv wasm other", **_LIBRARY_CALLS),
    _back("enable-global-merge", "0", "arm thumb1 aarch64 riscv", **_MERGING),
    _back("global-merge-on-const", "1", "arm thumb1 aarch64 riscv", **_MERGING),
    _back("global-merge-all-const", "1", "arm thumb1 aarch64 riscv", **_MERGING),
    _back("disable-ifcvt-diamond", "1", "arm", **_BRANCHES),
    _back("disable-ifcvt-simple", "1", "arm", **_BRANCHES),
    _back("arm-prera-ldst-opt-reorder-limit", "32", "arm thumb1"),
    _back("arm-atomic-cfg-tidy", "0", "arm thumb1"),
    # Outside Thumb code, this one crashes instruction selection.
    _back("disable-shifter-op", "1", "arm", conflicting_flags=r"-marm|arm(?:eb)?v\d[\w.]*-\w+-.*"),
    _back("arm-use-mulops", "0", "arm"),
    _back("x86-br-merging-base-cost", "-1 6", "x86", consent_values=("-1",), **_BRANCHES),
    _back("x86-cmov-converter-force-all", "1", "x86", **_BRANCHES),
    _back("x86-cmov-converter-force-mem-operand", "0", "x86"),
    _back("x86-disable-avoid-SFB", "1", "x86"),
    _back("x86-promote-anyext-load", "0", "x86"),
    _back("disable-x86-lea-opt", "1", "x86"),
    _back("mul-constant-optimization", "0", "x86", **_LIBRARY_CALLS),
    _back("aarch64-min-jump-table-entries", "4 7", "aarch64", **_TABLES),
    _back("aarch64-enable-atomic-cfg-tidy", "0", "aarch64"),
    _back("aarch64-load-store-scan-limit", "100", "aarch64"),
    _back("aarch64-use-aa", "0", "aarch64"),
    _back("aarch64-order-frame-objects", "0", "aarch64"),
    _back("riscv-enable-global-merge", "1", "riscv", **_MERGING),
    _back("riscv-max-build-ints-cost", "2", "riscv", **_TABLES),
    _back("riscv-min-jump-table-entries", "4 8 12", "riscv", **_TABLES),
    _back("riscv-disable-cost-per-use", "1", "riscv"),
    _back("riscv-enable-machine-combiner", "0", "riscv"),
    _back("riscv-use-aa", "0", "riscv"),
    _named(
        "link-pipeline",
        BuildStep.PIPELINE,
        {
            "Oz": "default<Oz>",
            "lto+Oz": "lto<O2>,default<Oz>",
            "lto+O1": "lto<O2>,default<O1>",
            "lto+lto": "lto<O2>,lto<O2>",
            "Oz+lto": "default<Oz>,lto<O2>",
        },
        **_PIPELINE,
    ),
    _then("gvn", "function(gvn<no-pre;no-load-pre>)"),
    _then("early-cse", "function(early-cse<memssa>)"),
    _then("jump-threading", "function(jump-threading,correlated-propagation)"),
    _then("reassociate", "function(reassociate)"),
    _then("nary-reassociate", "function(nary-reassociate)"),
    _then(
        "simplifycfg", "function(simplifycfg<no-keep-loops;hoist-common-insts;sink-common-insts>)"
    ),
    _then("sink", "function(sink)"),
    _then("mergereturn", "function(mergereturn)"),
    Option(
        "lto-O",
        ("3",),
        BuildStep.LINK_LEVEL,
        "--lto-O{}",
        linkers=_LLD,
        conflicting_flags=r"--lto-O\d",
    ),
    Option(
        "lto-CGO",
        ("1",),
        BuildStep.LINK_LEVEL,
        "--lto-CGO{}",
        linkers=_LLD,
        conflicting_flags=r"--lto-CGO\d",
    ),
    # One instruction makes an address, not two. The link fails if the image passes 1 MB.
    Option(
        "code-model",
        ("tiny",),
        BuildStep.LINK_LEVEL,
        "--plugin-opt=-code-model={}",
        targets=("aarch64",),
        linkers=(LinkerKind.LLD, LinkerKind.GNU),
        conflicting_flags=r"-mcmodel=.*|.*-code-model=.*",
    ),
    # Strings that end alike share their bytes.
    Option(
        "linker-O", ("2",), BuildStep.LINKER, "-O{}", linkers=_ELF_LLD, conflicting_flags=r"-O\d"
    ),
    Option(
        "compress-relocations",
        ("1",),
        BuildStep.LINKER,
        "--compress-relocations",
        linkers=(LinkerKind.WASM,),
        conflicting_flags="--(?:no-)?compress-relocations|--emit-relocs",
    ),
    # The rest need consent.
    Option("lto", ("full",), BuildStep.LTO, "", consent="lto", conflicting_flags="-fno-lto"),
    Option(
        "icf",
        ("all",),
        BuildStep.LINKER,
        "--icf={}",
        consent="icf",
        hazards=Hazard.MOVES_CODE,
        linkers=(LinkerKind.LLD, LinkerKind.MACHO),
        conflicting_flags="--icf=(?:all|none)",
    ),
    Option(
        "no-unwind-tables",
        ("1",),
        BuildStep.LEVEL,
        "-force-remove-attribute=uwtable",
        consent="unwind",
        hazards=Hazard.NOT_ON_WINDOWS,
        conflicting_flags=r"-f(?:asynchronous-)?unwind-tables",
    ),
    Option(
        "omit-frame-pointer",
        ("1",),
        BuildStep.FRONT_END,
        "-mframe-pointer=none",
        targets=("aarch64",),
        consent="frames",
        hazards=Hazard.NOT_ON_WINDOWS,
        conflicting_flags=r"-f(?:no-)?omit-frame-pointer|-mframe-pointer=(?:none|all)|arm64\w*-apple-.*",
    ),
    Option(
        "pack-dyn-relocs",
        ("relr",),
        BuildStep.LINKER,
        "-z pack-relative-relocs",
        consent="relr",
        linkers=_ELF_LLD,
        conflicting_flags=r"--pack-dyn-relocs.*|(?:-z)?(?:no)?pack-relative-relocs",
    ),
    Option(
        "relax-gp",
        ("1",),
        BuildStep.LINKER,
        "--relax-gp",
        targets=("riscv",),
        consent="relax-gp",
        linkers=_ELF_LLD,
        conflicting_flags=r"--no-relax(?:-gp)?|--relax-gp",
    ),
    _middle("enable-merge-functions", "1", consent="experimental", hazards=Hazard.MOVES_CODE),
    _middle("enable-gvn-sink", "1", consent="experimental"),
    _middle("enable-gvn-hoist", "1", consent="experimental"),
    _middle("enable-newgvn", "1", consent="experimental"),
    _middle("ir-outliner", "1", consent="experimental", **_OUTLINER),
    _back("sink-insts-to-avoid-spills", "1", consent="experimental"),
    _back("enable-global-merge-func", "1", consent="experimental", hazards=Hazard.MOVES_CODE),
    _back("aarch64-enable-gep-opt", "1", "aarch64", consent="experimental"),
    _then("separate-offsets", "function(separate-const-offset-from-gep)", consent="experimental"),
    # With this one, libyaml on a Cortex-M4 gives wrong results.
    _back("machine-outliner-reruns", "1", consent="experimental", **_OUTLINER),
    _back("enable-ipra", "1", consent="experimental"),
    _back("homogeneous-prolog-epilog", "1", "aarch64", consent="experimental", **_OUTLINER),
    _back("arm-promote-constant", "1", "arm thumb1", consent="experimental", **_MERGING),
]
_AFTER_FRAMES = re.compile(
    r".*ext-tsp.*|.*-placement|tail-merge-.*|disable-post-?ra.*|enable-post-misched"
    r"|aarch64-load-store-scan-limit"
)
OPTIONS = {o.name: replace(o, after_frames=bool(_AFTER_FRAMES.fullmatch(o.name))) for o in _ROWS}


# Each text follows `NAME,` in -forceattrs-csv-path, or `NAME:` in -force-remove-attribute.
FUNCTION_ATTRIBUTES = {
    "no-minsize": FunctionAttribute(
        "minsize",
        removed=True,
        hazards=Hazard.MOVES_DATA,
        consent_targets=("aarch64",),
        **_BRANCHES,
    ),
    "no-jump-tables": FunctionAttribute(
        "no-jump-tables=true", conflicting_flags="-fjump-tables", **_BRANCHES
    ),
    "no-tail-calls": FunctionAttribute("disable-tail-calls=true", **_TAIL_CALLS),
    NO_OUTLINE: FunctionAttribute("nooutline=true", other_spellings=("nooutline",)),
    NO_INLINE: FunctionAttribute("noinline", is_searched=False),
    "frame-pointer": FunctionAttribute(
        "frame-pointer=non-leaf",
        hazards=Hazard.TAKES_REGISTER,
        targets=("x86",),
        conflicting_flags=_FRAME_POINTER,
    ),
    # Its conflicting flags leave this one only the frame pointers that the option put there.
    "no-frame-pointer": FunctionAttribute(
        "frame-pointer=none", targets=("x86",), conflicting_flags=_FRAME_POINTER
    ),
    "no-implicit-float": FunctionAttribute("noimplicitfloat", targets=("x86", "aarch64")),
}
