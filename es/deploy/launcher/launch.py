"""Sorting a command into a compile, a link, or something that plain clang should do.

Each branch imports what it needs, so that the commands that pass through pay for nothing.
"""

import os

from es.compiler.command_line import Command, Invocation
from es.deploy.launcher.flags import LauncherFlags
from es.deploy.launcher.foreign import refuse_foreign_compiler
from es.deploy.launcher.handover import become


def launch(options: LauncherFlags, words: list[str]) -> int:
    command = Command(words)
    refuse_foreign_compiler(command)
    if options.record:
        from es.corpus.record import record_compile

        record_compile(options.record, words)
        return become(words)
    invocation = command.invocation
    os.environ.update(command.variables)
    if options.policy == "compiler" and not invocation.preprocesses:
        return become(words)
    if invocation.is_one_compile:
        from es.deploy.launcher.compile import compile_one

        return compile_one(options, command)
    if invocation.links and invocation.uses_lto and not invocation.sources:
        from es.deploy.launcher.linking import link_with_lto

        return link_with_lto(options, command)
    if invocation.preprocesses and _is_for_ccache(invocation):
        from es.deploy.launcher.ccache import preprocess_for_ccache

        return preprocess_for_ccache(options, command)
    return become(words)


def _is_for_ccache(invocation: Invocation) -> bool:
    """Whether a ccache in front of es_cc may be preprocessing, to find its key.

    ccache sets CCACHE_DISABLE for all that it runs, whatever its name and whatever scripts lie
    between. It always asks for line markers, so output that has none is the user's own.
    """
    unmarked = {"-P", "--no-line-commands", "-dM", "-M", "-MM"}.intersection(invocation.flags)
    return "CCACHE_DISABLE" in os.environ and len(invocation.sources) == 1 and not unmarked
