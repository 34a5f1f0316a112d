"""Decisions by callee as function attributes, which any clang takes without a plugin.

They move only the inliner's threshold, so `noinline` and target-feature checks still hold.
"""

from collections.abc import Mapping

from es.policy.names import ANY_LIBCXX_TAG, LIBCXX_TAG, Decisions

_ATTRIBUTE = {True: "function-inline-threshold=100000", False: "function-inline-threshold=-100000"}


def attribute_flags(csv_path: str) -> list[str]:
    # Without the full cost, the inliner gives up at its usual threshold before it reads ours.
    return ["-mllvm", f"-forceattrs-csv-path={csv_path}", "-mllvm", "-inline-cost-full"]


def attribute_csv(
    decisions: Decisions,
    source: str,
    libcxx_tag: str = "",
    attribute: Mapping[bool, str] = _ATTRIBUTE,
) -> str:
    """The side file for one source. `libcxx_tag` is the version tag in its library's names."""
    chosen = {key.name: inline for key, inline in decisions.for_source(source).callees.items()}
    return "".join(
        f"{name.replace(ANY_LIBCXX_TAG, libcxx_tag)},{attribute[inline]}\n"
        for name, inline in chosen.items()
    )


def libcxx_tag_in(bitcode: bytes) -> str:
    found = LIBCXX_TAG.search(bitcode.decode("latin-1"))
    return found[0] if found else ""
