"""Decisions by callee as function attributes, which any clang takes without a plugin.

They move only the inliner's threshold, so `noinline` and target-feature checks still hold.
"""

import re
from collections.abc import Mapping, Sequence

from es.policy.names import ANY_LIBCXX_TAG, LIBCXX_TAG, Decisions

THRESHOLD_ATTRIBUTE = {
    True: "function-inline-threshold=100000",
    False: "function-inline-threshold=-100000",
}
# Questions carry no names, but an attribute on a callee sets its cost_estimate. No real call
# costs this much, so these costs tell a network's answerer of a decision by name.
MARKED_COSTS = {-1_000_000_007: True, 1_000_000_007: False}
MARKING_ATTRIBUTE = {
    inline: f"function-inline-cost={cost}" for cost, inline in MARKED_COSTS.items()
}
# Without the full cost, the inliner gives up at its usual threshold before it reads ours.
FULL_COST = "-inline-cost-full"
_NOISE = re.compile(rb"Function in CSV file at line \d+ does not exist\.\n")


def attribute_flags(csv_path: str) -> list[str]:
    return ["-mllvm", f"-forceattrs-csv-path={csv_path}", "-mllvm", FULL_COST]


def link_flags(target: str) -> list[str]:
    """For the driver, in a link with LTO. The attributes themselves travel in the bitcode."""
    if target.startswith("wasm") or re.search("darwin|macos|ios|apple", target):
        return [f"-Wl,-mllvm,{FULL_COST}"]
    return [f"-Wl,/mllvm:{FULL_COST}" if "msvc" in target else f"-Wl,-plugin-opt={FULL_COST}"]


def attribute_csv(
    decisions: Decisions,
    source: str,
    libcxx_tag: str = "",
    attribute: Mapping[bool, str] = THRESHOLD_ATTRIBUTE,
) -> str:
    """The side file for one source. `libcxx_tag` is the version tag in its library's names."""
    return csv_text(chosen_callees(decisions, source, [libcxx_tag]), attribute)


def chosen_callees(
    decisions: Decisions, source: str, libcxx_tags: Sequence[str]
) -> dict[str, bool]:
    """Whether to inline each symbol in one source. A libc++ name is spelt with each tag."""
    tags = [tag for tag in libcxx_tags if tag]
    return {
        key.name.replace(ANY_LIBCXX_TAG, tag): inline
        for key, inline in decisions.for_source(source).callees.items()
        for tag in (tags if ANY_LIBCXX_TAG in key.name else [""])
    }


def csv_text(
    chosen: Mapping[str, bool], attribute: Mapping[bool, str] = THRESHOLD_ATTRIBUTE
) -> str:
    # LLVM ends the name at the first comma, and would read the rest as an attribute.
    return "".join(
        f"{name},{attribute[inline]}\n" for name, inline in chosen.items() if "," not in name
    )


def without_noise(messages: bytes) -> bytes:
    """Drops the line that clang prints for each name in a side file that the module lacks."""
    return _NOISE.sub(b"", messages)


def libcxx_tag_in(bitcode: bytes) -> str:
    found = LIBCXX_TAG.search(bitcode.decode("latin-1"))
    return found[0] if found else ""
