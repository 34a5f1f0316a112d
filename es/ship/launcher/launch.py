"""Sorting a command into a compile, a link, or something that plain clang should do.

Each branch imports what it needs, so that the commands that pass through pay for nothing.
"""

import os

from es.compilers.gnu_driver import Command, Invocation
from es.errors import InputError
from es.ship.launcher.guarded import run_guarded, script_beside
from es.ship.launcher.own_process import LauncherFlags, become
from es.tool_names import CLANG, LINKERS, tool_name

_FOREIGN_PROGRAMS = ("rustc", "rustdoc", "clippy-driver", "swiftc", "swift", "go", "ldc2", "dmd")
_FOREIGN_SUFFIXES = (".rs", ".swift", ".zig", ".go")
_WHOLE_BUILD_NEEDS = ("options", "file_options", "attributes", "scope", "allocators")


def launch(options: LauncherFlags, words: list[str]) -> int:
    command = Command(words)
    _refuse_foreign_compiler(command)
    if options.record:
        from es.corpus.record import record_compile

        record_compile(options.record, words)
        return become(words)
    invocation = command.invocation
    os.environ.update(command.variables)
    if options.policy == "compiler" and not (invocation.preprocesses or options.allocation_policy):
        return become(words)
    if invocation.makes_code and (script := script_beside(options)):
        return run_guarded(script, options, words)
    is_linker = tool_name(command.compiler) in LINKERS
    if invocation.is_one_compile and not is_linker:
        from es.ship.launcher.compile import compile_one

        return compile_one(options, command)
    has_sources = invocation.sources and invocation.makes_code and not is_linker
    if has_sources and (options.allocation_policy or _may_be_for_whole_builds(options.policy)):
        from es.ship.launcher.compile import compile_several

        return compile_several(options, command)
    links = is_linker or (invocation.links and not invocation.sources)
    if links and (invocation.uses_lto or _may_be_for_whole_builds(options.policy)):
        from es.ship.launcher.chosen import ChosenPolicy
        from es.ship.launcher.linking import link

        return link(ChosenPolicy(options), command)
    if invocation.preprocesses and _is_for_ccache(invocation):
        from es.ship.launcher.ccache import preprocess_for_ccache

        return preprocess_for_ccache(options, command)
    return become(words)


def _refuse_foreign_compiler(command: Command) -> None:
    """Refuses the compilers of other languages, whose commands would pass in silence."""
    name, given = os.path.basename(command.compiler), command.invocation
    if tool_name(name) in CLANG:
        return
    inputs = (word for word in given.words if word[:1] != "-" and word != given.output)
    has_no_c = not (given.sources or given.other_sources)
    if name in _FOREIGN_PROGRAMS or (
        has_no_c and any(word.endswith(_FOREIGN_SUFFIXES) for word in inputs)
    ):
        raise InputError(
            f"{command.compiler} is not clang, and es_cc can neither record its compiles nor apply "
            "a policy to them.",
            "Put es_cc only in front of the C and C++ compilers.",
        )


def _may_be_for_whole_builds(policy: str) -> bool:
    """Reads only what the policy needs, so that one of inlining alone costs a link little."""
    if policy == "pretrained":
        return False
    import json

    path = os.path.expanduser(policy)
    try:
        with open(os.path.join(path, "policy.json") if os.path.isdir(path) else path, "rb") as file:
            document = json.load(file)
        # A policy that was edited by hand may hold a part that its `needs` does not list.
        needs = document.get("needs", ())
        return any(need in needs or document.get(need) for need in _WHOLE_BUILD_NEEDS)
    except OSError:
        return not os.path.isdir(path)  # A folder with no policy.json is a SavedModel.
    except (AttributeError, TypeError, ValueError):
        return True  # The full reader says what is wrong.


def _is_for_ccache(invocation: Invocation) -> bool:
    """Whether a ccache in front of es_cc may be preprocessing, to find its key.

    ccache sets CCACHE_DISABLE for all that it runs, whatever its name and whatever scripts lie
    between. It always asks for line markers, so output that has none is the user's own.
    """
    unmarked = {"-P", "--no-line-commands", "-dM", "-M", "-MM"}.intersection(invocation.flags)
    return "CCACHE_DISABLE" in os.environ and len(invocation.sources) == 1 and not unmarked
