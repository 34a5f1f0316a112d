"""Running the launcher's script with the flags that es_cc has chosen.

The script splits a command with several sources, drops the flags that a tool refuses, retries
plainly, warns once and adds to dependency files. Each function here enters it at one such step.
"""

import os
import shlex
import subprocess
from collections.abc import Sequence

from es.compilers.clang.apply import is_required
from es.compilers.gnu_driver import Command
from es.files import cache_directory
from es.ship.launcher.child import Workspace, exit_code, shows_colour
from es.ship.launcher.chosen import ChosenPolicy
from es.ship.launcher.own_process import es_cc_again
from es.ship.script import script_text, settings_text

_SETTINGS = "settings.rsp"


def compile_words(
    chosen: ChosenPolicy, command: Command, workspace: Workspace, flags: Sequence[str] = ()
) -> list[str]:
    """Returns the words that compile the command's one source with more flags."""
    remaining = iter(flags)
    settings = [[w, next(remaining)] if w in ("-mllvm", "-Xclang") else [w] for w in remaining]
    (source,) = command.invocation.sources
    return _step_words("run", chosen, command, workspace, settings, step="compile", path=source)


def run_link(
    chosen: ChosenPolicy,
    command: Command,
    settings: Sequence[Sequence[str]],
    is_direct: bool,
    gold_clang: str,
) -> int:
    """Links with more of the linker's own flags, and with the LLVMgold of `gold_clang` if any."""
    variables = {
        "step": "linker" if is_direct else "link",
        "bitcode": "gold" if gold_clang else "",
        "path": command.invocation.output or "a.out",
    }
    required = [setting for setting in settings if is_required(chosen.policy, setting)]
    settings = [setting for setting in settings if setting not in required]
    variables["required"] = settings_text(required)
    with Workspace(command) as workspace:
        words = _step_words(
            "run_link", chosen, command, workspace, settings, gold_clang, **variables
        )
        status = workspace.start(words).wait()
    return exit_code(status)


def run_each_step(chosen: ChosenPolicy, command: Command) -> int:
    """Has the script call es_cc again for each source of the command, and then for the link."""
    source = [f"--source={chosen.flags.source}"] if chosen.flags.source else []
    again = shlex.join([*es_cc_again(chosen.flags), *source])
    main = f'compile() {{ {again} "$@"; }}; link() {{ compile "$@"; }}; compile_each'
    with Workspace(command) as workspace:
        status = workspace.start(_script_words(main, chosen, command)).wait()
    return exit_code(status)


def warn_once(warning: str, chosen: ChosenPolicy, command: Command) -> None:
    """Shows the warning once in a build, and never in a configure check."""
    main = shlex.join(["warn_once", warning, warning])
    subprocess.run(_script_words(main, chosen, command), check=False)


def _step_words(
    function: str,
    chosen: ChosenPolicy,
    command: Command,
    workspace: Workspace,
    settings: Sequence[Sequence[str]],
    clang: str = "",
    /,
    **variables: str,
) -> list[str]:
    (workspace.path / _SETTINGS).write_bytes(os.fsencode(settings_text(settings)))
    variables |= {
        "workspace": str(workspace.path),
        "side_files": str(workspace.path),
        "rsp": _SETTINGS if settings else "",
        "csv": "",
        "colour": "yes" if shows_colour() else "",
        "dependency_flags": "\n".join(_dependency_flags(chosen, command)),
    }
    # With a trap, the shell outlives the compiler, so that es_cc knows when that has ended.
    return _script_words(f"trap 'exit 143' TERM; {function}", chosen, command, clang, **variables)


def _script_words(
    main: str, chosen: ChosenPolicy, command: Command, clang: str = "", /, **variables: str
) -> list[str]:
    variables |= {
        "speaker": "es_cc",
        "again": "Tune again to get the smallest result.",
        "marks": str(cache_directory() / "warnings"),
        "result": f"{chosen.files} {chosen.digest}",
    }
    assignments = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    script = script_text(clang or "clang", f"{assignments}\n{main}")
    return ["/bin/sh", "-c", script, "es_cc", *command.words]


def _dependency_flags(chosen: ChosenPolicy, command: Command) -> list[str]:
    given = command.invocation
    if chosen.flags.within_ccache or not (given.is_one_compile and given.depfile):
        return []
    # A link in the cache may be deleted at any time, and Make must outlive that.
    phony = ["-MP"] if chosen.dependencies != chosen.files else []
    return [*(f"-fdepfile-entry={file}" for file in chosen.dependencies), *phony]
