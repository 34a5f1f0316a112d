"""Sorting a command into a compile, a link, or something that plain clang should do.

Each branch imports what it needs, so that the commands that pass through pay for nothing.
"""

import os

from es.deploy.launcher.invocation import Invocation
from es.errors import InputError

# These would run the compiler where it cannot reach the policy, so a policy's compile skips them.
_REMOTE_WRAPPERS = ("sccache", "distcc", "icecc", "icerun", "buildcache")


class Options:
    policy = "pretrained"
    all_levels = False
    source = ""
    record = ""
    within_ccache = False  # Set by an es_cc further out, which has warned and mends the depfile.


class Command:
    """A compiler's command line, after any cache or distributor in front of the compiler."""

    def __init__(self, words: list[str]) -> None:
        self.words = words
        self.wrappers: list[str] = []
        self.variables: dict[str, str] = {}  # Set by `env` or `cmake -E env` in the chain.
        at = 0
        while at + 1 < len(words):
            name = os.path.basename(words[at])
            variable, assigned, value = words[at].partition("=")
            if name in ("ccache", *_REMOTE_WRAPPERS):
                self.wrappers.append(words[at])
            elif name == "cmake" and words[at + 1 : at + 3] == ["-E", "env"]:
                at += 1
            elif at and assigned and variable.isidentifier():
                self.variables[variable] = value
            elif name != "env":
                break
            at += 1
        self.compiler, self.arguments = words[at], words[at + 1 :]
        self.invocation = Invocation(self.arguments)

    def with_flags(self, flags: list[str]) -> list[str]:
        """The compiler's own command. Flags go first, where neither `--` nor `-x` affects them."""
        lead = 1 if self.arguments[:1] == ["-cc1"] else 0
        return [self.compiler, *self.arguments[:lead], *flags, *self.arguments[lead:]]


def launch(options: Options, words: list[str]) -> int:
    if options.record:
        from es.corpus.record import record_compile

        record_compile(options.record, words)
        return become(words)
    command = Command(words)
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


def become(words: list[str]) -> int:
    """Replaces this process by the command, which keeps its streams, signals and exit code."""
    import _signal as signal  # The `signal` module would bring in `enum`.

    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(words[0], words)
    except OSError as error:
        raise cannot_run(words[0], error) from None


def cannot_run(program: str, error: OSError) -> InputError:
    return InputError(
        f"Cannot run {program}: {error.strerror}. Name the compiler after es_cc's flags."
    )


def _is_for_ccache(invocation: Invocation) -> bool:
    """Whether a ccache in front of es_cc is preprocessing, to find its key."""
    if "cpp_stdout" in os.path.basename(invocation.output or ""):
        return True
    try:
        with open(f"/proc/{os.getppid()}/comm") as name:
            return name.read() == "ccache\n"
    except OSError:
        return False
