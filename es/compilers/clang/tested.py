"""Which options a module must do without, because they have not been run on code like it.

Some options change frames, calls, sections or the code model. tested_traits.json lists the traits
with which those have been run, by compiler and architecture; tests/compilers/crossing.py writes it.
"""

import json
import re
from collections.abc import Collection, Iterable
from functools import cache, lru_cache
from pathlib import Path

from es.compilers.clang.facts import ReadableContents
from es.compilers.clang.installation import Installation
from es.compilers.clang.option_probe import attribute_spelling
from es.compilers.clang.option_table import NO_OUTLINE, OPTIONS
from es.compilers.clang.traits import flag_traits, target_trait
from es.compilers.facts import ModuleFacts, Untested
from es.policy.options import BuildStep, target_family

TESTED_TRAITS = Path(__file__).with_name("tested_traits.json")


STRUCTURAL = frozenset(name for name, option in OPTIONS.items() if option.is_structural)
MACHINE_OUTLINERS = frozenset(
    name for name, o in OPTIONS.items() if o.is_outliner and o.step is BuildStep.BACK_END
)
# The options on whose lists a trait is missing, though the others have been run with it. Each row
# has an architecture, a pattern for traits, and those options.
_EXCEPTIONS = [
    # The outliner moves landing pads out of their functions.
    ("x86_64", r"-fcf-protection.*|the module flag cf-protection-.*", MACHINE_OUTLINERS),
    # Position-independent code does not assemble once the outliner has moved its labels.
    ("i386", r"the target i386.*", MACHINE_OUTLINERS),
    # A handler does not save the register that links to outlined code.
    ("arm|riscv", r"the attribute interrupt.*", MACHINE_OUTLINERS),
    # LLVM and libgcc disagree on the size of the saved registers.
    ("riscv", r"-target-abi ilp32e|the target feature \+e", {"save-restore"}),
    # The guard's address is taken for the canary.
    ("aarch64", r"-stack-protector N|the attribute ssp.*", {"code-model"}),
]


def architecture(triple: str) -> str:
    family = target_family(triple)
    if family == "x86":
        return "i386" if triple.startswith("i") else "x86_64"
    return "arm" if family == "thumb1" else family


def outlining_options(triple: str) -> frozenset[str]:
    """Those that can make the machine outliner run. On some targets, -Oz turns it on."""
    at_oz = architecture(triple) in ("aarch64", "arm", "riscv")
    return MACHINE_OUTLINERS | ({"level"} if at_oz else set())


def module_traits(facts: ModuleFacts) -> frozenset[str]:
    """The traits that hold for all of a module's functions."""
    triple = _triple(facts)
    found = flag_traits(facts.flags) | ({target_trait(triple)} if triple else set())
    if isinstance(facts.contents, ReadableContents):
        return found | facts.contents.traits.of_module
    return found


def untested(facts: ModuleFacts) -> Untested:
    """What the module must do without. Until its contents are known, only its flags count."""
    triple, compiler = _triple(facts), facts.compiler
    if not triple:
        return Untested()
    target, outlining = architecture(triple), outlining_options(triple)
    causes, options = map(set, obstacles(target, module_traits(facts)))
    if isinstance(compiler, Installation):
        versions = [int(version) for version in _tested()]
        if not min(versions) <= compiler.major <= max(versions):
            causes, options = {f"clang {compiler.major}"}, set(STRUCTURAL)
        elif not attribute_spelling(compiler, NO_OUTLINE):
            causes.add("a clang that cannot keep its outliner out of a function")
            options |= outlining
    takes_attributes = not options >= STRUCTURAL
    spared: list[str] = []
    if takes_attributes and isinstance(facts.contents, ReadableContents):
        for traits, functions in facts.contents.traits.of_functions.items():
            own_causes, own_options = obstacles(target, traits)
            causes |= own_causes
            options |= own_options - MACHINE_OUTLINERS
            spared += functions if own_options & MACHINE_OUTLINERS else ()
    return Untested(frozenset(causes), frozenset(options), takes_attributes, frozenset(spared))


@lru_cache(maxsize=1024)
def obstacles(target: str, traits: frozenset[str]) -> tuple[frozenset[str], frozenset[str]]:
    """Those of the traits that rule out an option on this architecture, and those options."""
    if unknown := traits - _tested_on(target):
        # On an unknown target everything is unknown, and naming the target says it all.
        targets = frozenset(
            trait for trait in unknown if trait.startswith("the target ") and "+" not in trait
        )
        return targets or unknown, STRUCTURAL
    found: list[tuple[str, Collection[str]]] = [
        (trait, options)
        for targets, pattern, options in _EXCEPTIONS
        if re.fullmatch(targets, target)
        for trait in traits
        if re.fullmatch(pattern, trait)
    ]
    # Only an LTO link takes a code model, and most builds would be told of it in vain.
    told = frozenset(trait for trait, options in found if options != {"code-model"})
    return told, _union(options for _, options in found)


def _triple(facts: ModuleFacts) -> str:
    return facts.target or (
        facts.compiler.target if isinstance(facts.compiler, Installation) else ""
    )


def _union(sets: Iterable[Collection[str]]) -> frozenset[str]:
    return frozenset(member for each in sets for member in each)


@cache
def _tested_on(target: str) -> frozenset[str]:
    return _union(by_target.get(target, ()) for by_target in _tested().values())


@cache
def _tested() -> dict[str, dict[str, list[str]]]:
    return json.loads(TESTED_TRAITS.read_bytes())
