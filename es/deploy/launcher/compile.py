"""One source file: whether the policy applies to it, and what the build learns afterwards."""

import os
import re
from pathlib import Path

from es.compiler.apply import BUILT_WITH_LTO, Application, apply
from es.compiler.command_line import Command, Invocation
from es.compiler.depfile import add_dependencies
from es.compiler.facts import ModuleFacts
from es.compiler.flags import optimization_level
from es.deploy.launcher import ccache
from es.deploy.launcher.child import Workspace, driver_jobs, exit_code
from es.deploy.launcher.chosen import ChosenPolicy
from es.deploy.launcher.flags import LauncherFlags
from es.deploy.launcher.handover import become
from es.deploy.launcher.linking import lto_link_flags, plugin_for
from es.deploy.launcher.notices import warn_once
from es.deploy.launcher.routes import compile_with_plugin, compile_without_plugin

_NOT_FOR_LTO = (
    "This policy leaves LTO builds to the compiler, since it can grow them. "
    "Make one for your build with es_tune or es_trainer, and pass it as --policy."
)


def compile_one(options: LauncherFlags, command: Command) -> int:
    chosen, given, effective = ChosenPolicy(options), command.invocation, _effective(command)
    source = options.source or os.path.abspath(given.sources[0])
    level = optimization_level(effective.flags)
    facts = ModuleFacts(source, level, effective.target or "", effective.uses_lto)
    application = apply(chosen.policy, facts, options.all_levels)
    if application.left_alone == BUILT_WITH_LTO:
        warn_once(_NOT_FOR_LTO, chosen, given)
    if application.policy.is_compiler or not effective.makes_code:
        if not given.depfile:
            return become(command.words)
        with Workspace(command) as workspace:
            status = workspace.start(command.words).wait()
    else:
        status = _compile_under_policy(options, command, chosen, application)
    if given.depfile and status == 0 and not options.within_ccache:
        # A link in the cache may be deleted at any time, and Make must outlive that.
        phony = "-MP" in given.flags or chosen.dependencies != chosen.files
        add_dependencies(Path(given.depfile), chosen.dependencies, phony)
    return exit_code(status)


def _compile_under_policy(
    options: LauncherFlags, command: Command, chosen: ChosenPolicy, application: Application
) -> int:
    toolchain, given = ccache.toolchain_behind(command), command.invocation
    facts = application.facts
    if not options.within_ccache:
        ccache.refuse_unhashed_prefix()
        if warning := chosen.policy.mismatch(facts.target or toolchain.target, facts.level):
            warn_once(warning, chosen, given)
    plugin = plugin_for(chosen, command, toolchain) if application.needs_plugin else None
    cached = ccache.is_behind_ccache(command) and not (options.within_ccache or given.links)
    if given.links and facts.lto:
        command = Command(command.with_flags(lto_link_flags(chosen, command, toolchain)))
    with Workspace(command) as workspace:
        if cached:
            return ccache.compile_through_ccache(command, chosen, facts.source, plugin, workspace)
        if plugin:
            return compile_with_plugin(command, application, plugin, workspace)
        return compile_without_plugin(command, application, workspace)


def _effective(command: Command) -> Invocation:
    """A level may come from a configuration file or a wrapper, and then only the driver knows."""
    flags = command.invocation.flags
    if "-cc1" in flags or any(re.fullmatch(r"-O[0-4szg]?|-Ofast", flag) for flag in flags):
        return command.invocation
    jobs = [job for job in driver_jobs(command) if "-cc1" in job]
    return Invocation(jobs[-1][1:]) if jobs else command.invocation
