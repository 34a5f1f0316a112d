"""Carrying a policy into a link, through the driver or before a linker that the build calls."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from es.binaries import bitcode
from es.compilers.clang.apply import apply_to_link
from es.compilers.clang.flags import lto_mode
from es.compilers.clang.toolchain import Toolchain, find_toolchain
from es.compilers.facts import ModuleFacts
from es.compilers.gnu_driver import Command, expand_response_files, output_of
from es.errors import InputError
from es.linkers.linker import GNU, Linker, linker_named
from es.ship.launcher.ccache import toolchain_behind
from es.ship.launcher.child import driver_jobs
from es.ship.launcher.chosen import ChosenPolicy
from es.ship.launcher.own_process import become
from es.ship.launcher.script_run import run_link, warn_once


def link(chosen: ChosenPolicy, command: Command) -> int:
    """Runs the link with what the policy adds to it."""
    given, is_direct = command.invocation, linker_named(command.compiler) is not None
    settings, gold_clang = _additions(chosen, command, is_direct)
    if settings or gold_clang or (given.is_one_compile and given.depfile):
        return run_link(chosen, command, settings, is_direct, gold_clang)
    return become(command.words)


def _additions(
    chosen: ChosenPolicy, command: Command, is_direct: bool
) -> tuple[list[Sequence[str]], str]:
    """Returns the linker's added settings, and the clang whose LLVMgold it must load, if any."""
    policy, flagged = chosen.policy, lto_mode(command.invocation.flags)
    inlines = flagged and not policy.is_library_only
    if policy.is_compiler or not (inlines or chosen.is_for_whole_builds):
        return [], ""
    jobs = [[command.compiler, *command.arguments]] if is_direct else driver_jobs(command)
    links = [job for job in jobs if job[1:2] not in (["-cc1"], ["-cc1as"])]
    if not links:
        return [], ""  # The driver refuses it, and will say why.
    # For Apple's targets, dsymutil may follow. For a bare target, gcc may stand in for the linker.
    program, *words = next((job for job in links if linker_named(job[0])), links[0])
    linker, words = linker_named(program) or GNU, expand_response_files(words)
    output = os.path.abspath(output_of(words) or command.invocation.output or "a.out")
    lto = _lto_of_link(chosen, flagged, linker, words)

    def find_clang() -> Toolchain:
        return _toolchain_beside(program) if is_direct else toolchain_behind(command)

    inputs = _bitcode_inputs(words, find_clang)
    applied = apply_to_link(
        policy, "", lto, linker.kind, words, output, inputs, not policy.is_tuned
    )
    settings: list[Sequence[str]] = [*applied.settings]
    if not (applied.needs_plugin or applied.needs_gold_plugin):
        return settings, ""
    toolchain = find_clang()
    if applied.needs_plugin and (plugin := plugin_for(chosen, command, toolchain)):
        settings += [[flag] for flag in linker.plugin_flags(plugin)]
        if not linker.loads_pass_plugins:
            warning = (
                f"The policy applies in the compile step only, since {os.path.basename(program)} "
                "loads no plugin. Link with -fuse-ld=lld."
            )
            warn_once(warning, chosen, command)
    return settings, str(toolchain.clang) if applied.needs_gold_plugin else ""


def _bitcode_inputs(
    words: Sequence[str], find_clang: Callable[[], Toolchain]
) -> Iterator[ModuleFacts]:
    """A link that never asks for these imports and reads nothing."""
    from es.compilers.clang.link_inputs import bitcode_inputs
    from es.linkers.words import files_read

    yield from bitcode_inputs(map(Path, files_read(words, os.getcwd())), find_clang)


def _lto_of_link(
    chosen: ChosenPolicy, flagged: str | None, linker: Linker, words: Sequence[str]
) -> str | None:
    """The objects decide between thin and full, and lld optimizes bitcode without being asked."""
    policy = chosen.policy
    has_plugin = any(word.startswith(("-plugin", "--plugin")) for word in words)
    if not chosen.is_for_whole_builds or (not linker.has_own_lto and not has_plugin):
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


def _toolchain_beside(linker: str) -> Toolchain:
    """Returns the clang in the linker's own folder, or else the usual one."""
    beside = Path(shutil.which(linker) or linker).resolve().with_name("clang")
    return find_toolchain(beside if beside.exists() else None)


def plugin_for(chosen: ChosenPolicy, command: Command, toolchain: Toolchain) -> Path | None:
    """The plugin with the policy inside. Without one, a network still has the channel."""
    policy = chosen.policy
    from es.compilers.base import PluginUnavailableError
    from es.compilers.clang.plugin.build import require_plugin

    try:
        return require_plugin(toolchain).with_policy(policy, chosen.all_levels)
    except PluginUnavailableError as error:
        if policy.decisions.pairs or policy.reads_link:
            does = "reads facts of the link" if policy.reads_link else "decides by caller"
            raise InputError(f"{chosen.name} {does}, which takes a plugin. {error.cause}") from None
        warning = f"The policy applies in the compile step only, and not in the link. {error.cause}"
        warn_once(warning, chosen, command)
        return None
