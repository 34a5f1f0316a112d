"""A command that compiles: whether the policy applies to it, and by which steps."""

import os
import re
from dataclasses import replace

from es.compilers.clang.apply import OVERRUNS_EVICTION, reason_not_to_allocate
from es.compilers.clang.flags import lto_mode, optimization_level
from es.compilers.clang.options import TABLE
from es.compilers.facts import BUILT_WITH_LTO, ModuleFacts, untested_sentence
from es.compilers.gnu_driver import Command, Invocation, source_kind
from es.ship.launcher import ccache
from es.ship.launcher.child import Workspace, driver_jobs, exit_code
from es.ship.launcher.chosen import ChosenPolicy
from es.ship.launcher.linking import link, plugin_for
from es.ship.launcher.own_process import LauncherFlags, become
from es.ship.launcher.routes import compile_under
from es.ship.launcher.script_run import compile_words, run_each_step, warn_once
from es.tool_names import tool_name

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
        warn_once(_NOT_FOR_LTO, chosen, command)
    for problem in chosen.policy.allocators:
        reason = reason_not_to_allocate(chosen.policy, problem, facts, chosen.all_levels)
        if reason in (BUILT_WITH_LTO, OVERRUNS_EVICTION):
            warn_once(
                f"The policy for {problem} does not apply to files {reason}.", chosen, command
            )
    if application.untested and not options.within_ccache:
        warn_once(untested_sentence(application.untested), chosen, command)
    applies = effective.makes_code and (
        application.provisional or not application.policy.is_compiler
    )
    if given.links and not applies:
        return link(chosen, command)
    # clang-cl spells the steps of a compile and a link in another way.
    is_split = given.links and (lto or chosen.is_for_whole_builds)
    if is_split and tool_name(command.compiler) != "clang-cl":
        return _compile_in_steps(chosen, command)
    if applies:
        return exit_code(_compile_under_policy(chosen, command, facts))
    if not given.depfile:
        return become(command.words)
    with Workspace(command) as workspace:  # A later policy may apply, so the object depends on it.
        status = workspace.start(compile_words(chosen, command, workspace)).wait()
    return exit_code(status)


def compile_several(options: LauncherFlags, command: Command) -> int:
    """Compiles several sources, which may each take another part of the policy."""
    chosen, given = ChosenPolicy(options), command.invocation
    is_unusual = {*map(source_kind, given.other_sources)} - {"assembly"}
    if not chosen.is_for_whole_builds or is_unusual:
        return become(command.words)
    scope = chosen.policy.scope
    if scope and not any(scope.source_key(os.path.abspath(source)) for source in given.sources):
        return link(chosen, command) if given.links else become(command.words)
    return _compile_in_steps(chosen, command)


def _compile_in_steps(chosen: ChosenPolicy, command: Command) -> int:
    ccache.toolchain_behind(command)  # Another compiler is refused once, and not for each source.
    return run_each_step(chosen, command)


def _compile_under_policy(chosen: ChosenPolicy, command: Command, facts: ModuleFacts) -> int:
    toolchain, is_outermost = ccache.toolchain_behind(command), not chosen.flags.within_ccache
    if is_outermost:
        ccache.refuse_unhashed_prefix()
        target = facts.target or toolchain.target
        if warning := chosen.policy.mismatch(target, facts.level, facts.lto):
            warn_once(warning, chosen, command)
    application = chosen.applied(replace(facts, compiler=toolchain))
    if application.untested and is_outermost:
        warn_once(untested_sentence(application.untested), chosen, command)
    plugin = plugin_for(chosen, command, toolchain) if application.needs_plugin else None
    with Workspace(command) as workspace:
        if is_outermost and ccache.is_behind_ccache(command) and not command.invocation.links:
            return ccache.compile_through_ccache(command, chosen, facts.source, plugin, workspace)
        return compile_under(command, application, chosen, plugin, workspace)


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
