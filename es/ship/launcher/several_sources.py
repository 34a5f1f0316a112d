"""A command that compiles several sources, which may each take another part of the policy.

It is run as the driver would run it: one compile for each source, and then the link.
"""

import os
from pathlib import Path

from es.compilers.gnu_driver import Command, Invocation, source_kind
from es.ship.launcher.ccache import toolchain_behind
from es.ship.launcher.child import Workspace, exit_code
from es.ship.launcher.chosen import ChosenPolicy
from es.ship.launcher.flags import LauncherFlags
from es.ship.launcher.handover import become, es_cc_again
from es.ship.launcher.linking import link, link_under

# Each step gets all of the command's flags, and has no use for some.
_QUIET = "-Qunused-arguments"


def compile_each(options: LauncherFlags, command: Command) -> int:
    chosen, given = ChosenPolicy(options), command.invocation
    # Clang refuses one -o for several objects, and says so itself.
    is_refused = given.output and not given.links
    is_unusual = {*map(source_kind, given.other_sources)} - {"assembly"}
    if not chosen.is_for_whole_builds or is_refused or is_unusual:
        return become(command.words)
    scope = chosen.policy.scope
    if scope and not any(scope.source_key(os.path.abspath(source)) for source in given.sources):
        return link(options, command) if given.links else become(command.words)
    toolchain_behind(command)  # Another compiler is refused once, and not for each source.
    program = command.words[: len(command.words) - len(command.arguments)]
    given = Invocation([word for word in given.words if word != "--"])
    with Workspace(command) as workspace:
        objects = {at: _object(workspace, at, given.words[at]) for at in given.languages}
        statuses = []
        for at, path in objects.items():
            words = [word for i, word in enumerate(given.words) if i == at or i not in objects]
            output = ["-c", "-o", str(path), *_by_product_flags(given, at)] if given.links else []
            compile_one = [*es_cc_again(chosen.flags), *program, _QUIET]
            statuses.append(workspace.start([*compile_one, *words, *output]).wait())
        status = next(filter(None, statuses), 0)
        if given.links and not status:
            linking = Command([*program, _QUIET, *_with_objects(given, objects)])
            status = link_under(chosen, linking)
    return exit_code(status)


def _object(workspace: Workspace, at: int, source: str) -> Path:
    """Named after its source, as the driver's own temporary objects are."""
    return workspace.path / f"{Path(source).stem}-{at}.o"


def _by_product_flags(given: Invocation, at: int) -> list[str]:
    """The driver names depfiles, .dwo files and the like after the program, not after an object."""
    prefix = [] if "-dumpdir" in given.values else ["-dumpdir", f"{given.output or 'a'}-"]
    if "-MD" not in given.flags and "-MMD" not in given.flags:
        return prefix
    target = given.output or f"{Path(given.words[at]).stem}.o"
    has_target = "-MT" in given.values or "-MQ" in given.values
    file = given.values.get("-MF") or str(Path(target).with_suffix(".d"))
    return [*prefix, "-MF", file, *([] if has_target else ["-MQ", target])]


def _with_objects(given: Invocation, objects: dict[int, Path]) -> list[str]:
    words = []
    for at, word in enumerate(given.words):
        if at not in objects:
            words.append(word)
        else:
            words += [*([] if given.languages[at] == "none" else ["-x", "none"]), str(objects[at])]
    return words
