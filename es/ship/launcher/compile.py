"""One source file: whether the policy applies to it, and what the build learns afterwards."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from es.compilers.clang.apply import OVERRUNS_EVICTION, reason_not_to_allocate
from es.compilers.clang.flags import lto_mode, optimization_level
from es.compilers.clang.options import TABLE
from es.compilers.facts import BUILT_WITH_LTO, ModuleFacts
from es.compilers.gnu_driver import Command, Invocation
from es.depfile import add_dependencies
from es.ship.launcher import ccache
from es.ship.launcher.child import Workspace, driver_jobs, exit_code
from es.ship.launcher.chosen import ChosenPolicy
from es.ship.launcher.fallback import compile_or_fall_back
from es.ship.launcher.flags import LauncherFlags
from es.ship.launcher.handover import become
from es.ship.launcher.linking import plugin_for, with_link_flags
from es.ship.launcher.missing_options import drop_missing_options
from es.ship.launcher.notices import warn_once
from es.ship.launcher.routes import compile_under

_NOT_FOR_LTO = (
    "This policy leaves LTO builds to the compiler, since it can grow them. "
    "Make one for your build with es_tune or es_trainer, and pass it as --policy."
)


def compile_one(options: LauncherFlags, command: Command) -> int:
    chosen, given = ChosenPolicy(options), command.invocation
    exactly = bool(chosen.policy.has_options or chosen.policy.allocators)
    effective = _effective(command, exactly)
    source = options.source or os.path.abspath(given.sources[0])
    level, lto = optimization_level(effective.flags), lto_mode(effective.flags)
    facts = ModuleFacts(source, level, effective.target or "", lto, flags=tuple(effective.words))
    if chosen.policy.has_options:
        facts = replace(facts, driver_flags=tuple(TABLE.deciding_flags(given.words)))
    application = chosen.applied(facts)
    if application.left_alone == BUILT_WITH_LTO:
        warn_once(_NOT_FOR_LTO, chosen, given)
    for problem in chosen.policy.allocators:
        reason = reason_not_to_allocate(chosen.policy, problem, facts, chosen.all_levels)
        if reason in (BUILT_WITH_LTO, OVERRUNS_EVICTION):
            warn_once(f"The policy for {problem} does not apply to files {reason}.", chosen, given)
    applies = effective.makes_code and (
        application.provisional or not application.policy.is_compiler
    )
    plain = command
    if given.links and (applies or chosen.is_for_whole_builds):
        command = with_link_flags(chosen, command)
    if not applies:
        if not given.depfile:
            return become(command.words)
        with Workspace(command) as workspace:
            status = workspace.start(command.words).wait()
    else:
        status = _compile_under_policy(options, command, plain, chosen, facts)
    if given.depfile and status == 0 and not options.within_ccache:
        # A link in the cache may be deleted at any time, and Make must outlive that.
        phony = "-MP" in given.flags or chosen.dependencies != chosen.files
        add_dependencies(Path(given.depfile), chosen.dependencies, phony)
    return exit_code(status)


def _compile_under_policy(
    options: LauncherFlags,
    command: Command,
    plain: Command,
    chosen: ChosenPolicy,
    facts: ModuleFacts,
) -> int:
    toolchain, given = ccache.toolchain_behind(command), command.invocation
    if not options.within_ccache:
        ccache.refuse_unhashed_prefix()
        target = facts.target or toolchain.target
        if warning := chosen.policy.mismatch(target, facts.level, facts.lto):
            warn_once(warning, chosen, given)
    drop_missing_options(chosen, given, toolchain, facts.lto)
    application = chosen.applied(facts)
    plugin = plugin_for(chosen, command, toolchain) if application.needs_plugin else None
    cached = ccache.is_behind_ccache(command) and not (options.within_ccache or given.links)
    with Workspace(command) as workspace:
        if cached:
            return ccache.compile_through_ccache(command, chosen, facts.source, plugin, workspace)
        attempt = partial(compile_under, command, application, chosen, plugin, workspace)
        return compile_or_fall_back(attempt, plain, workspace)


def _effective(command: Command, exactly: bool) -> Invocation:
    """The compile as `-cc1` gets it, where the command line may not say enough.

    A level may come from a configuration file or a wrapper. Options are weighed against `exactly`
    the flags that a corpus holds, so that a build drops the same ones as a measurement did.
    """
    flags = command.invocation.flags
    has_level = any(re.fullmatch(r"-O[0-4szg]?|-Ofast", flag) for flag in flags)
    if "-cc1" in flags or (has_level and not exactly):
        return command.invocation
    jobs = [job for job in driver_jobs(command) if "-cc1" in job]
    return Invocation(jobs[-1][1:]) if jobs else command.invocation
