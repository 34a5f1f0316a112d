"""How a policy applies to a module and to a link.

This is the one place that decides it. Jobs, es_cc and the exports only carry it out, so what is
measured is what ships. es_cc imports it for every source file, so it must stay light.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from es.compiler import attributes
from es.compiler.facts import ModuleFacts
from es.policy.names import ANY_LIBCXX_TAG, is_mostly_library
from es.policy.policy import COMPILER, Network, Policy

BUILT_WITH_LTO = "built with LTO"
_MACH_O_OR_WASM = re.compile("^wasm|apple|darwin|macos|-ios")


@dataclass(frozen=True)
class Application:
    """What one compile must do to follow a policy. `policy` is the part that applies to it."""

    policy: Policy
    facts: ModuleFacts
    left_alone: str | None = None  # Why the compiler decides what to inline here.

    @property
    def flags(self) -> list[str]:
        """The policy's options, as both the driver and `-cc1` take them."""
        return [word for option in _llvm_options(self.policy) for word in ("-mllvm", option)]

    @property
    def network(self) -> Network | None:
        """Without the plugin, this answers the compiler's questions over the channel."""
        return self.policy.network

    @property
    def needs_plugin(self) -> bool:
        """Whether only the plugin does all that the policy says. It then takes the decisions."""
        return _needs_plugin(self.policy, self.facts.lto)

    def attribute_rows(self, guessed_tags: Sequence[str] = ()) -> list[tuple[str, str]]:
        """Each function and its attribute, for a compile without the plugin.

        libc++'s names carry a version tag, which must be guessed until the module has been read.
        """
        callees = self.policy.decisions.for_source(self.facts.source).callees
        spelling = attributes.MARKING_ATTRIBUTE if self.network else attributes.THRESHOLD_ATTRIBUTE
        contents = self.facts.contents
        rows: dict[str, str] = {}
        for key, inline in callees.items():
            tags: Sequence[str] = [ANY_LIBCXX_TAG]
            if ANY_LIBCXX_TAG in key.name:
                tags = [contents.libcxx_tag] if contents else guessed_tags
            rows |= {key.name.replace(ANY_LIBCXX_TAG, tag): spelling[inline] for tag in tags if tag}
        return list(rows.items())

    def write_attributes(self, path: Path, guessed_tags: Sequence[str] = ()) -> list[str]:
        """Writes the side file, if one is needed, and returns the flags that name it."""
        if not self.policy.decisions:
            return []
        path.write_bytes(attributes.attribute_file(self.attribute_rows(guessed_tags)))
        return attributes.attribute_flags(str(path))


@dataclass(frozen=True)
class LinkApplication:
    """What a link must do to follow a policy. `flags` are for the linker itself."""

    flags: tuple[str, ...] = ()
    needs_plugin: bool = False  # Where it cannot be loaded, the flags still hold.


def reason_to_leave_alone(
    policy: Policy, facts: ModuleFacts, all_levels: bool = False
) -> str | None:
    """Why the policy must not decide what is inlined in this module, if it must not."""
    contents = facts.contents
    if not policy.applies_at(facts.level, all_levels):
        return f"built at -{facts.level}"
    if not policy.applies_to(facts.source):
        return "written in C"
    if policy.is_library_only and facts.lto:
        return BUILT_WITH_LTO
    if policy.is_library_only and contents and not is_mostly_library(contents.functions):
        return "little code from the C++ standard library"
    # A new call could leave code that must run from RAM.
    if contents and contents.in_named_sections:
        return "holds code in a named section"
    return None


def apply(policy: Policy, facts: ModuleFacts, all_levels: bool = False) -> Application:
    reason = reason_to_leave_alone(policy, facts, all_levels)
    return Application(COMPILER if reason else policy, facts, reason)


def apply_to_link(policy: Policy, target: str, lto: bool) -> LinkApplication:
    """Under LTO the linker runs the inliner again, so the policy must reach it too."""
    if not lto or policy.is_library_only:
        return LinkApplication()
    options, needs_plugin = _llvm_options(policy), _needs_plugin(policy, lto)
    if policy.decisions and not needs_plugin:
        options.append(attributes.FULL_COST)  # The attributes themselves travel in the bitcode.
    flags = tuple(flag for option in options for flag in llvm_linker_flags(option, target))
    return LinkApplication(flags, needs_plugin)


def is_elf_target(target: str) -> bool:
    return not _MACH_O_OR_WASM.search(target) and "windows" not in target


def llvm_linker_flags(option: str, target: str) -> list[str]:
    """How the target's linker takes what the compiler takes after `-mllvm`."""
    if _MACH_O_OR_WASM.search(target):
        return ["-mllvm", option]
    # Both lld and LLVMgold know the last spelling.
    return [f"/mllvm:{option}" if "msvc" in target else f"--plugin-opt={option}"]


def through_driver(linker_flags: Iterable[str]) -> list[str]:
    """The same flags for clang's driver. `-Wl,` would cut a flag at its commas."""
    return [word for flag in linker_flags for word in ("-Xlinker", flag)]


def _llvm_options(policy: Policy) -> list[str]:
    return [f"-{name}={value}" for name, value in sorted(policy.options.items())]


def _needs_plugin(policy: Policy, lto: bool) -> bool:
    """Attributes cannot name a caller, and a linker has no channel."""
    return bool(policy.decisions.pairs or (policy.network and lto))
