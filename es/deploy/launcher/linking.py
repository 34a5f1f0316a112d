"""Carrying a policy into a link with LTO, where the linker runs the inliner again."""

from pathlib import Path

from es.compiler.apply import apply_to_link, through_driver
from es.compiler.command_line import Command
from es.compiler.toolchain import Toolchain
from es.deploy.launcher.ccache import toolchain_behind
from es.deploy.launcher.child import driver_jobs
from es.deploy.launcher.chosen import ChosenPolicy
from es.deploy.launcher.flags import LauncherFlags
from es.deploy.launcher.handover import become
from es.deploy.launcher.notices import warn_once
from es.errors import InputError


def link_with_lto(options: LauncherFlags, command: Command) -> int:
    chosen = ChosenPolicy(options)
    if chosen.policy.is_compiler or chosen.policy.is_library_only:
        return become(command.words)
    return become(command.with_flags(lto_link_flags(chosen, command, toolchain_behind(command))))


def plugin_for(chosen: ChosenPolicy, command: Command, toolchain: Toolchain) -> Path | None:
    """The plugin with the policy inside. Without one, a network still has the channel."""
    policy = chosen.policy
    from es.compiler.plugin.build import PluginUnavailableError, require_plugin

    try:
        return require_plugin(toolchain).with_policy(policy, chosen.all_levels)
    except PluginUnavailableError as error:
        if policy.decisions.pairs:
            cause = f"{chosen.name} decides by caller, which takes a plugin. {error.cause}"
            raise InputError(cause) from None
        warning = f"The policy applies in the compile step only, and not in the link. {error.cause}"
        warn_once(warning, chosen, command.invocation)
        return None


def lto_link_flags(chosen: ChosenPolicy, command: Command, toolchain: Toolchain) -> list[str]:
    link = apply_to_link(chosen.policy, command.invocation.target or toolchain.target, lto=True)
    plugin = plugin_for(chosen, command, toolchain) if link.needs_plugin else None
    return through_driver([*link.flags, *(_loading(plugin, chosen, command) if plugin else [])])


def _loading(plugin: Path, chosen: ChosenPolicy, command: Command) -> list[str]:
    from es.compiler.plugin.build import linker_flags

    linker = _linker(command)
    if linker and not linker.startswith(("ld.lld", "ld64.lld")):
        warning = (
            f"The policy applies in the compile step only, since {linker} loads no plugin. "
            "Link with -fuse-ld=lld."
        )
        warn_once(warning, chosen, command.invocation)
        return []
    return linker_flags(plugin)


def _linker(command: Command) -> str:
    """The name of the program that will link; empty if the driver refuses the command."""
    program = Path(jobs[-1][0] if (jobs := driver_jobs(command)) else "")
    return "ld.lld" if program.name == "ld" and "lld" in program.resolve().name else program.name
