"""The routes by which a policy reaches the compiler: the channel, attributes, or the plugin."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from es.compiler import attributes
from es.compiler.apply import Application, reason_to_leave_alone
from es.compiler.channel import Answerer, Channel, ChannelError, channel_flags
from es.compiler.command_line import Command, Invocation
from es.compiler.facts import IrContents
from es.deploy.launcher.child import Workspace
from es.errors import EsError, InputError
from es.files import cache_directory
from es.policy.names import ANY_LIBCXX_TAG
from es.policy.policy import Network

# A ccache hidden in a wrapper script would answer from its store, whatever the policy.
_NO_CACHE = {"CCACHE_DISABLE": "1"}


def compile_with_plugin(
    command: Command, application: Application, plugin: Path, workspace: Workspace
) -> int:
    """The plugin sees sections itself, and was shown to work with this compiler when built."""
    from es.compiler.plugin.build import compile_flags

    return workspace.start(command.with_flags([*application.flags, *compile_flags(plugin)])).wait()


def compile_without_plugin(command: Command, application: Application, workspace: Workspace) -> int:
    """Returns the compiler's status. Only the last of several attempts is seen by the user."""
    attempts = _Attempts(command, application, workspace)
    tagged = any(ANY_LIBCXX_TAG in key.name for key in application.policy.decisions.callees)
    tags = _known_tags() if tagged else []
    try:
        status, contents = attempts.run(tags)
    except _LeftAloneError:
        _discard_output(command.invocation)
        return workspace.start(command.with_flags([])).wait()
    # libc++'s tag shows only in a compile, so one that was never seen before costs a second.
    if contents and tagged and contents.libcxx_tag not in ["", *tags]:
        _remember_tag(contents.libcxx_tag)
        status, _ = attempts.run([contents.libcxx_tag])
    workspace.release_output(attributes.without_noise)
    return status


class _LeftAloneError(Exception):
    pass


class _Attempts:
    """Compiles whose output is held back, and which also dump the module before inlining."""

    def __init__(self, command: Command, application: Application, workspace: Workspace) -> None:
        self._command, self._application = command, application
        self._workspace, self._dumps = workspace, workspace.path / "dumps"
        self._contents: IrContents | None = None

    def run(self, libcxx_tags: list[str]) -> tuple[int, IrContents | None]:
        application, self._contents = self._application, None
        rows, side_file = (
            application.attribute_rows(libcxx_tags),
            self._workspace.path / "attributes.csv",
        )
        flags = [*application.flags, *application.write_attributes(side_file, libcxx_tags)]
        if application.network:
            status = self._over_channel(application.network, flags)
        else:
            status = self._workspace.start(self._words(flags), _NO_CACHE, hold_output=True).wait()
        contents = self._look()
        if status == 0 and contents is None:
            raise self._ignored("did not take the -mllvm flags")
        if contents and not contents.has_decisions and contents.functions & dict(rows).keys():
            raise self._ignored("did not apply the function attributes")
        return status, contents

    def _look(self) -> IrContents | None:
        """Reads the dump, if the compile has come that far, and asks again whether to go on."""
        for dump in sorted(self._dumps.glob("*IPSCCP*")):
            self._contents = IrContents(dump.read_bytes())
            dump.unlink()
            facts = replace(self._application.facts, contents=self._contents)
            if reason_to_leave_alone(self._application.policy, facts, all_levels=True):
                raise _LeftAloneError
        return self._contents

    def _over_channel(self, network: Network, flags: list[str]) -> int:
        base = self._workspace.path / "channel"
        words = self._words([*flags, *channel_flags(str(base))])
        greeted = False

        def greet(names: Sequence[str]) -> Callable[[bytes], bool]:
            nonlocal greeted
            greeted = True
            self._look()  # So that a compile which would be thrown away ends before it inlines.
            return answerer(names)

        with (
            Channel(base) as channel,
            self._workspace.start(words, _NO_CACHE, True, channel.hang_up) as compiler,
        ):
            answerer = _load_answerer(network)
            try:
                channel.serve(greet)
            except ChannelError as error:
                raise EsError(f"{self._command.compiler} sent {error}.") from None
            status = compiler.wait()
        for pipe in base.parent.glob("channel.*"):
            pipe.unlink()
        if status == 0 and not greeted:
            raise self._ignored("never opened the inlining channel")
        return status

    def _words(self, flags: list[str]) -> list[str]:
        plain = os.environ.get("NO_COLOR") or os.environ.get("TERM", "dumb") == "dumb"
        colour = ["-fcolor-diagnostics"] if os.isatty(2) and not plain else []
        # IPSCCP runs once, before any inlining and after a first clean-up has shrunk the text.
        dump = ["-mllvm", "-print-before=ipsccp", "-mllvm", f"-ir-dump-directory={self._dumps}"]
        return self._command.with_flags([*colour, *flags, *dump])

    def _ignored(self, how: str) -> InputError:
        _discard_output(self._command.invocation)
        return InputError(
            f"{self._command.compiler} ignored the policy: it {how} for "
            f"{self._command.invocation.sources[0]}. Name clang itself after es_cc, not a wrapper "
            "that drops -mllvm flags or compiles elsewhere."
        )


def _discard_output(invocation: Invocation) -> None:
    """An object left behind would look up to date to the next build."""
    by_default = f"{Path(invocation.sources[0]).stem}.o" if "-c" in invocation.flags else ""
    output = invocation.output or by_default
    if os.path.isfile(output) and not os.path.islink(output):
        os.unlink(output)


def _load_answerer(network: Network) -> Answerer:
    """Called once the compiler runs, so that NumPy loads while the source is parsed."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from es.compiler.answers import network_answerer

    return network_answerer(network)


def _tag_folder() -> Path:
    return cache_directory() / "libcxx-tags"


def _known_tags() -> list[str]:
    try:
        return sorted(os.listdir(_tag_folder()))
    except OSError:
        return []


def _remember_tag(tag: str) -> None:
    with contextlib.suppress(OSError):
        _tag_folder().mkdir(parents=True, exist_ok=True)
        (_tag_folder() / tag).touch()
