"""Carrying a policy into a link, through the driver or before a linker that the build calls."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from es.binaries import bitcode
from es.compilers.clang.apply import LinkApplication, apply_to_link
from es.compilers.clang.flags import lto_mode
from es.compilers.clang.toolchain import Toolchain, find_toolchain
from es.compilers.gnu_driver import Command, expand_response_files, output_of
from es.errors import InputError
from es.linkers.kinds import linker_kind
from es.linkers.linker import through_driver
from es.policy.options import LinkerKind
from es.ship.launcher.ccache import toolchain_behind
from es.ship.launcher.child import Workspace, driver_jobs, exit_code
from es.ship.launcher.chosen import ChosenPolicy
from es.ship.launcher.fallback import is_worth_a_retry
from es.ship.launcher.flags import LauncherFlags
from es.ship.launcher.handover import become
from es.ship.launcher.missing_options import drop_missing_options
from es.ship.launcher.notices import warn_once


def link(options: LauncherFlags, command: Command) -> int:
    chosen = ChosenPolicy(options)
    if not chosen.policy.options:
        return become(with_link_flags(chosen, command).words)
    return exit_code(link_under(chosen, command))


def link_under(chosen: ChosenPolicy, command: Command) -> int:
    """Returns the link's status. Options never break a link that passes without them."""
    tuned = with_link_flags(chosen, command)
    with Workspace(command) as workspace:
        status = workspace.start(tuned.words, hold_output=True).wait()
        if tuned is command or not is_worth_a_retry(status, workspace):
            workspace.release_output()
            return status
        complaint = workspace.held_messages()
        kept = {name: value for name, value in chosen.policy.options.items() if name == "lto"}
        chosen.policy = replace(chosen.policy, options=kept)
        plain = with_link_flags(chosen, command)
        if plain.words == tuned.words or workspace.start(plain.words, hold_output=True).wait():
            workspace.release_output(lambda _: complaint)
            return status
        workspace.release_output()
    print(
        f"es_cc: warning: The options of {chosen.name} break this link, so it was made "
        "without them. Tune again to get the smallest result.",
        file=sys.stderr,
    )
    return 0


def with_link_flags(chosen: ChosenPolicy, command: Command) -> Command:
    """The command, with what the policy adds to its link."""
    policy, flagged = chosen.policy, lto_mode(command.invocation.flags)
    inlines = flagged and not policy.is_library_only
    if policy.is_compiler or not (inlines or chosen.is_for_whole_builds):
        return command
    is_direct = linker_kind(command.compiler) is not None
    jobs = [[command.compiler, *command.arguments]] if is_direct else driver_jobs(command)
    links = [job for job in jobs if job[1:2] not in (["-cc1"], ["-cc1as"])]
    if not links:
        return command  # The driver refuses it, and will say why.
    # For Apple's targets, dsymutil may follow. For a bare target, gcc may stand in for the linker.
    program, *words = next((job for job in links if linker_kind(job[0])), links[0])
    kind, words = linker_kind(program) or LinkerKind.GNU, expand_response_files(words)
    output = os.path.abspath(output_of(words) or command.invocation.output or "a.out")
    if apply_to_link(policy, "", "full", kind, words, output) == LinkApplication():
        return command  # It is another program's link, or the policy has nothing for any link.
    lto = _lto_of_link(chosen, flagged, kind, words)
    toolchain = _toolchain_of_linker(chosen, program) if is_direct else toolchain_behind(command)
    if toolchain:
        linker = (shutil.which(program) or program, kind)
        drop_missing_options(chosen, command.invocation, toolchain, lto, linker)
    applied = apply_to_link(chosen.policy, "", lto, kind, words, output)
    if applied.needs_plugin or applied.needs_gold_plugin:
        toolchain = toolchain or find_toolchain()
    flags = [*(applied.flags_with(toolchain) if toolchain else applied.flags)]
    if toolchain and applied.needs_plugin and (plugin := plugin_for(chosen, command, toolchain)):
        flags += _loading(plugin, chosen, command, kind, program)
    return command.ending_with(flags if is_direct else through_driver(flags)) if flags else command


def _lto_of_link(
    chosen: ChosenPolicy, flagged: str | None, kind: LinkerKind, words: Sequence[str]
) -> str | None:
    """The objects decide between thin and full, and lld optimizes bitcode without being asked."""
    policy = chosen.policy
    has_plugin = any(word.startswith(("-plugin", "--plugin")) for word in words)
    if not chosen.is_for_whole_builds or (kind is LinkerKind.GNU and not has_plugin):
        return flagged
    made_with = policy.trained_on.lto if policy.trained_on else None
    found = None
    for word in words:
        found = _lto_of_object(word) or found
        if found and (found == made_with or made_with in (None, "none")):
            break
    # The bitcode may all lie in archives. In a link that has none, LTO's flags do nothing.
    return found or (made_with if made_with != "none" else None) or flagged


def _lto_of_object(path: str) -> str | None:
    if not path.endswith((".o", ".obj", ".bc")) or not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            magic = file.read(4)
            if magic not in (bitcode.MAGIC, bitcode.WRAPPER_MAGIC):
                return None
            return bitcode.read_header(magic + file.read()).lto or "full"
    except (OSError, ValueError):
        return None  # The linker will report it.


def _toolchain_of_linker(chosen: ChosenPolicy, program: str) -> Toolchain | None:
    """A clang with which to try the linker's options, unless it is the LLVM that was measured."""
    made_with = chosen.policy.trained_on
    try:
        banner = subprocess.run([program, "--version"], capture_output=True, check=False).stdout
        if not chosen.policy.options or (made_with and f" {made_with.clang}".encode() in banner):
            return None
        beside = Path(shutil.which(program) or program).resolve().with_name("clang")
        return find_toolchain(beside if beside.exists() else None)
    except (OSError, InputError):
        return None


def plugin_for(chosen: ChosenPolicy, command: Command, toolchain: Toolchain) -> Path | None:
    """The plugin with the policy inside. Without one, a network still has the channel."""
    policy = chosen.policy
    from es.compilers.base import PluginUnavailableError
    from es.compilers.clang.plugin.build import require_plugin

    try:
        return require_plugin(toolchain).with_policy(policy, chosen.all_levels)
    except PluginUnavailableError as error:
        if policy.decisions.pairs:
            cause = f"{chosen.name} decides by caller, which takes a plugin. {error.cause}"
            raise InputError(cause) from None
        warning = f"The policy applies in the compile step only, and not in the link. {error.cause}"
        warn_once(warning, chosen, command.invocation)
        return None


def _loading(
    plugin: Path, chosen: ChosenPolicy, command: Command, kind: LinkerKind, program: str
) -> list[str]:
    from es.compilers.clang.plugin.build import linker_flags

    if kind in (LinkerKind.LLD, LinkerKind.MACHO):
        return linker_flags(plugin)
    warning = (
        f"The policy applies in the compile step only, since {os.path.basename(program)} loads no "
        "plugin. Link with -fuse-ld=lld."
    )
    warn_once(warning, chosen, command.invocation)
    return []
