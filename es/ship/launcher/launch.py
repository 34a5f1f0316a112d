"""Sorting a command into a compile, a link, or something that plain clang should do.

Each branch imports what it needs, so that the commands that pass through pay for nothing.
"""

import os

from es.compilers.gnu_driver import Command, Invocation
from es.ship.launcher.flags import LauncherFlags
from es.ship.launcher.handover import become
from es.tool_names import LINKERS, tool_name


def launch(options: LauncherFlags, words: list[str]) -> int:
    command = Command(words)
    if "clang" not in os.path.basename(command.compiler):
        from es.ship.launcher.foreign import refuse_foreign_compiler

        refuse_foreign_compiler(command)
    if options.record:
        from es.corpus.record import record_compile

        record_compile(options.record, words)
        return become(words)
    invocation = command.invocation
    os.environ.update(command.variables)
    if options.policy == "compiler" and not (invocation.preprocesses or options.allocation_policy):
        return become(words)
    is_linker = tool_name(command.compiler) in LINKERS
    if invocation.is_one_compile and not is_linker:
        from es.ship.launcher.compile import compile_one

        return compile_one(options, command)
    has_sources = invocation.sources and invocation.makes_code and not is_linker
    if has_sources and (options.allocation_policy or _may_hold_options(options.policy)):
        from es.ship.launcher.several_sources import compile_each

        return compile_each(options, command)
    links = is_linker or (invocation.links and not invocation.sources)
    if links and (invocation.uses_lto or _may_hold_options(options.policy)):
        from es.ship.launcher.linking import link

        return link(options, command)
    if invocation.preprocesses and _is_for_ccache(invocation):
        from es.ship.launcher.ccache import preprocess_for_ccache

        return preprocess_for_ccache(options, command)
    return become(words)


def _may_hold_options(policy: str) -> bool:
    """A look at the file's text, so that a policy of inlining alone costs a plain link nothing."""
    if policy == "pretrained":
        return False
    path = os.path.expanduser(policy)
    try:
        with open(os.path.join(path, "policy.json") if os.path.isdir(path) else path, "rb") as file:
            text = file.read().replace(b"\0", b"")  # It may be UTF-16.
    except OSError:
        # A folder is a SavedModel. Any other fault gets its message.
        return not os.path.isdir(path)
    return any(key in text for key in (b'options"', b'"attributes"', b'"scope"', b'"allocators"'))


def _is_for_ccache(invocation: Invocation) -> bool:
    """Whether a ccache in front of es_cc may be preprocessing, to find its key.

    ccache sets CCACHE_DISABLE for all that it runs, whatever its name and whatever scripts lie
    between. It always asks for line markers, so output that has none is the user's own.
    """
    unmarked = {"-P", "--no-line-commands", "-dM", "-M", "-MM"}.intersection(invocation.flags)
    return "CCACHE_DISABLE" in os.environ and len(invocation.sources) == 1 and not unmarked
