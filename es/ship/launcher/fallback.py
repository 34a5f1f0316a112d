"""Falling back on plain clang where a policy, or a flag that es_cc adds, breaks a compile.

Some code compiles only if certain calls are inlined, such as an `asm` with an "i" operand.
"""

import re
import signal
import sys
from collections.abc import Callable

from es.compilers.clang.attributes import without_noise
from es.compilers.gnu_driver import Command
from es.errors import InputError, MachineError
from es.ship.launcher.child import Workspace, colour_flags

_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGTRAP, signal.SIGFPE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class PolicyIgnoredError(InputError):
    """The compiler ran, but the policy did not reach it."""


def compile_or_fall_back(attempt: Callable[[], int], plain: Command, workspace: Workspace) -> int:
    """Runs `attempt`, which holds its output back, and then `plain` if the policy may be at fault.

    Returns the status of the last compile, whose messages alone are shown.
    """
    try:
        status = attempt()
    except PolicyIgnoredError:
        # Without such flags, the cause is a wrapper, which would keep it out of every file.
        if {"-mllvm", "-Xclang"}.isdisjoint(plain.invocation.words):
            raise
        cause = "its own -mllvm or -Xclang flags keep the policy out"
    else:
        if not is_worth_a_retry(status, workspace):
            workspace.release_output(without_noise)
            return status
        cause = _first_error(workspace.held_messages())
    status = workspace.start(plain.with_flags(colour_flags()), hold_output=True).wait()
    workspace.release_output()
    if status == 0 and sys.stderr:
        source = plain.invocation.sources[0]
        warning = f"{source} does not compile under the policy ({cause}), so plain clang built it."
        print(f"es_cc: warning: {warning}", file=sys.stderr)
    return status


def is_worth_a_retry(status: int, workspace: Workspace) -> bool:
    """Whether the last command failed in a way that the policy may have caused."""
    return (status > 0 or -status in _CRASHES) and not _is_fault(status, workspace)


def _is_fault(status: int, workspace: Workspace) -> bool:
    """Whether the machine spoilt the compile. Another object must not come of that."""
    from es.processes.limited import raise_machine_fault, require_room

    require_room(workspace.path)  # If that is full, the compiler's own message is cut short.
    try:
        raise_machine_fault("the compiler", status, workspace.held_messages())
    except MachineError:
        return True
    return False


def _first_error(said: bytes) -> str:
    from es.binaries.symbols import with_plain_names

    lines = _COLOUR.sub("", without_noise(said).decode(errors="replace")).splitlines()
    errors = [line.partition("error: ")[2] for line in lines if "error: " in line]
    return with_plain_names([*errors, *lines, "clang gave no message"][0])[:300]
