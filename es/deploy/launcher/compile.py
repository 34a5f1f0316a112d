"""One source file: whether the policy applies to it, and what the build learns afterwards."""

import contextlib
import hashlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from es.compiler.flags import optimization_level
from es.compiler.toolchain import find_toolchain
from es.deploy.launcher import ccache
from es.deploy.launcher.child import Workspace, exit_code
from es.deploy.launcher.chosen import ChosenPolicy
from es.deploy.launcher.depfile import add_dependencies
from es.deploy.launcher.invocation import Invocation, split_words
from es.deploy.launcher.launch import Command, Options, cannot_run
from es.deploy.launcher.routes import compile_with_policy
from es.files import cache_directory

# Configure checks hide messages, and some take any message for a failure.
_CONFIGURE_CHECK = re.compile(
    r"/conftest\.|/CMakeFiles/(?:CMakeTmp|CMakeScratch|\d)|/meson-private/"
)
_QUIET_SECONDS = 3600


def compile_one(options: Options, command: Command) -> int:
    chosen = ChosenPolicy(options)
    effective = _effective(command)
    level = optimization_level(effective.flags)
    source = options.source or os.path.abspath(command.invocation.sources[0])
    applies = not chosen.policy.is_compiler and chosen.policy.applies_at(level, options.all_levels)
    with Workspace(f"{command.invocation.sources} {command.invocation.output}") as workspace:
        if not applies:
            status = workspace.start(command.words).wait()
        elif ccache.is_behind_ccache(command) and not options.within_ccache:
            _warn_of_mismatch(chosen, effective, command.compiler, source)
            status = ccache.compile_through_ccache(command, chosen, source, workspace)
        else:
            if not options.within_ccache:
                ccache.refuse_unhashed_prefix()
                _warn_of_mismatch(chosen, effective, command.compiler, source)
            toolchain = find_toolchain(command.compiler)
            status = compile_with_policy(command, chosen.policy, toolchain, source, workspace)
    depfile = command.invocation.depfile
    if depfile and status == 0 and not options.within_ccache:
        add_dependencies(Path(depfile), chosen.files, phony="-MP" in command.invocation.flags)
    return exit_code(status)


def _effective(command: Command) -> Invocation:
    """A level may come from a configuration file or a wrapper, and then only the driver knows."""
    flags = command.invocation.flags
    if "-cc1" in flags or any(re.fullmatch(r"-O[0-4szg]?|-Ofast", flag) for flag in flags):
        return command.invocation
    try:
        asked = subprocess.run(
            command.with_flags(["-###"]), stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except OSError as error:
        raise cannot_run(command.compiler, error) from None
    jobs = [line for line in os.fsdecode(asked.stderr).splitlines() if '"-cc1"' in line]
    return Invocation(split_words(jobs[0])[1:]) if jobs else command.invocation


def _warn_of_mismatch(
    chosen: ChosenPolicy, invocation: Invocation, compiler: str, source: str
) -> None:
    """Once for a whole build: the first compile to leave a mark speaks, and the rest keep it."""
    if chosen.policy.trained_on is None or _CONFIGURE_CHECK.search(f"{os.getcwd()}/ {source}"):
        return
    target = invocation.target or find_toolchain(compiler).target
    warning = chosen.policy.mismatch(target, optimization_level(invocation.flags))
    if warning is None:
        return
    key = hashlib.sha256(repr((chosen.files, chosen.digest, warning)).encode()).hexdigest()
    mark = cache_directory() / "warnings" / key[:32]
    with contextlib.suppress(OSError):
        if time.time() - mark.stat().st_mtime > _QUIET_SECONDS:
            mark.unlink()
    try:
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch(exist_ok=False)
    except FileExistsError:
        with contextlib.suppress(OSError):
            os.utime(mark)
        return
    except OSError:
        pass  # With nowhere to leave the mark, every compile speaks.
    print(f"es_cc: {warning}", file=sys.stderr)
