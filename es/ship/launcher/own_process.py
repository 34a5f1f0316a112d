"""es_cc's own process: its flags, starting it again, and handing it over to the compiler."""

import os
import sys

from es.errors import InputError


class LauncherFlags:
    """What the user wrote between es_cc and the compiler. A dataclass would slow every start."""

    policy = "pretrained"
    allocation_policy = ""
    all_levels = False
    source = ""
    record = ""
    within_ccache = False  # Set by an es_cc further out, which has warned and named the policy.


def become(words: list[str]) -> int:
    """Replaces this process by the command, which keeps its streams, signals and exit code."""
    import _signal as signal  # The `signal` module would bring in `enum`.

    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(words[0], words)
    except OSError as error:
        raise cannot_run(words[0], error) from None


def es_cc_again(options: LauncherFlags) -> list[str]:
    """The start of a command that runs this es_cc once more."""
    flags = [f"--policy={options.policy}", f"--all_levels={options.all_levels}"]
    flags += [f"--allocation_policy={name}" for name in [options.allocation_policy] if name]
    return [sys.executable, "-P", "-m", "es.cli.cc", *flags]


def cannot_run(program: str, error: OSError) -> InputError:
    return InputError(
        f"Cannot run {program}: {error.strerror}. Name the compiler after es_cc's flags."
    )
