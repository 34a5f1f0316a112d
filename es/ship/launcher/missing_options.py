"""Dropping the options that another version of clang or of the linker does not have."""

from dataclasses import replace
from pathlib import Path

from es.compilers.clang.toolchain import Toolchain
from es.compilers.gnu_driver import Invocation
from es.policy.options import LinkerKind
from es.ship.launcher.chosen import ChosenPolicy
from es.ship.launcher.notices import warn_once


def drop_missing_options(
    chosen: ChosenPolicy,
    invocation: Invocation,
    toolchain: Toolchain,
    lto: str | None,
    linker: tuple[str, LinkerKind] | None = None,
) -> None:
    """Takes them out of the chosen policy with one warning."""
    policy = chosen.policy
    made_with = policy.trained_on.clang if policy.trained_on else None
    if not (policy.options or policy.file_options) or made_with == toolchain.version:
        return
    from es.compilers.base import LinkerProgram, usable

    target = invocation.target or (policy.trained_on or toolchain).target
    program = linker and LinkerProgram(Path(linker[0]), target, linker[1])
    settings = {
        pair for row in (policy.options, *policy.file_options.values()) for pair in row.items()
    }
    missing = {
        (name, value)
        for name, value in settings
        if value is not None and usable({name: value}, toolchain, lto, program)[1]
    }
    if not missing:
        return
    names = ", ".join(sorted({name for name, _ in missing}))
    warning = (
        f"LLVM {toolchain.version} lacks these options of the policy, so they are dropped: "
        f"{names}. Tune again with this compiler to get the smallest result."
    )
    warn_once(warning, chosen, invocation, topic=f"options {toolchain.version}")
    chosen.policy = replace(
        policy,
        options={n: v for n, v in policy.options.items() if (n, v) not in missing},
        file_options={
            source: {n: None if (n, v) in missing else v for n, v in changes.items()}
            for source, changes in policy.file_options.items()
        },
    )
