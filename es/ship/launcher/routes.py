"""The routes by which a policy reaches the compiler: the channel, attributes, or the plugin."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from es.compilers.clang.apply import Application
from es.compilers.clang.channel import INLINER, Answerer, Channel, ChannelError
from es.compilers.clang.facts import IrContents
from es.compilers.facts import untested_sentence
from es.compilers.gnu_driver import Command, Invocation
from es.errors import EsError, InputError
from es.files import cache_directory
from es.policy.names import ANY_LIBCXX_TAG
from es.policy.policy import Allocator, Network
from es.ship.launcher.child import Child, Workspace
from es.ship.launcher.chosen import ChosenPolicy
from es.ship.launcher.script_run import compile_words, warn_once

# A ccache hidden in a wrapper script would answer from its store, whatever the policy.
_NO_CACHE = {"CCACHE_DISABLE": "1"}


def compile_under(
    command: Command,
    application: Application,
    chosen: ChosenPolicy,
    plugin: Path | None,
    workspace: Workspace,
) -> int:
    """Compiles under the policy, shows the last attempt's output, and returns its status."""
    # A remote compiler could not reach the policy, so the command loses its wrappers.
    attempts = _Attempts(Command(command.with_flags([])), chosen, workspace)
    try:
        if (
            plugin
            and chosen.policy.is_tuned
            and not (chosen.policy.has_options or application.policy.allocators)
        ):
            # The plugin sees sections itself, and was shown to work with this compiler when built.
            status = attempts.start(_plugin_flags(plugin)).wait()
        else:
            status = _compile_until_settled(attempts, application, plugin)
    except _PolicyIgnoredError:
        # Without such flags, the cause is a wrapper, which would keep it out of every file.
        own = [word for word in command.invocation.words if word in ("-mllvm", "-Xclang")]
        if len(own) <= sum("-fdepfile-entry=" in word for word in command.invocation.words):
            raise
        status = attempts.start([]).wait()
        warning = "its own -mllvm or -Xclang flags keep the policy out, so it is built without it."
        print(f"es_cc: warning: {command.invocation.sources[0]}: {warning}", file=sys.stderr)
    if status > 0:  # A full folder also cuts short the messages that were held there.
        from es.processes.limited import require_room

        require_room(workspace.path.parent)
    workspace.release_output()
    return status


def _compile_until_settled(
    attempts: "_Attempts", application: Application, plugin: Path | None
) -> int:
    """What a module holds shows only as it compiles. Then the policy is applied again."""
    policy = application.policy
    names = [*policy.attributes, *(() if plugin else policy.decisions.callees)]
    tagged = any(ANY_LIBCXX_TAG in key.name for key in names)
    tags = _known_tags() if tagged else []
    try:
        status, contents = attempts.run(application, plugin, tags)
    except _OtherShareError as found:
        _discard_output(attempts.command.invocation)
        if found.application.untested - application.untested:
            attempts.warn(untested_sentence(found.application.untested))
        if found.application.policy.is_compiler:
            return attempts.start([]).wait()
        status, _ = attempts.run(found.application, plugin, tags)
    else:
        # libc++'s tag shows only in a compile, so one that was never seen before costs a second.
        if contents and tagged and contents.libcxx_tag not in ["", *tags]:
            _remember_tag(contents.libcxx_tag)
            status, _ = attempts.run(application, plugin, [contents.libcxx_tag])
    return status


def _plugin_flags(plugin: Path) -> list[str]:
    from es.compilers.clang.plugin.build import compile_flags

    return compile_flags(plugin)


class _PolicyIgnoredError(InputError):
    """The compiler ran, but the policy did not reach it."""


class _OtherShareError(Exception):
    """The module turns out to take another part of the policy, as for a named section."""

    def __init__(self, application: Application) -> None:
        self.application = application


class _Attempts:
    """Compiles whose output is held back, and which also dump the module before inlining."""

    def __init__(self, command: Command, chosen: ChosenPolicy, workspace: Workspace) -> None:
        self.command, self._chosen = command, chosen
        self._workspace, self._dumps = workspace, workspace.path / "dumps"
        self._built_plainly = workspace.path / "built-plainly"  # The script's mark of its retry.

    def start(self, flags: list[str], on_exit: Callable[[], None] = lambda: None) -> Child:
        """Starts the script on the command, with more flags."""
        self._built_plainly.unlink(missing_ok=True)
        words = compile_words(self._chosen, self.command, self._workspace, flags)
        return self._workspace.start(words, _NO_CACHE, hold_output=True, on_exit=on_exit)

    def warn(self, warning: str) -> None:
        warn_once(warning, self._chosen, self.command)

    def run(
        self, application: Application, plugin: Path | None, libcxx_tags: list[str]
    ) -> tuple[int, IrContents | None]:
        self._application = application
        self._contents: IrContents | None = None
        plugin = plugin if application.needs_plugin else None
        side_file = self._workspace.path / "attributes.csv"
        flags = application.prepare(side_file, libcxx_tags, with_plugin=bool(plugin))
        with self._allocating(application.policy.allocators) as allocation_flags:
            flags += allocation_flags
            if application.network and not plugin:
                status = self._over_channel(application.network, flags)
            else:
                flags += _plugin_flags(plugin) if plugin else []
                status = self.start(self._all_flags(flags)).wait()
        contents = self._look()
        if self._built_plainly.exists():
            return status, contents
        if status == 0 and contents is None:
            raise self._ignored("did not take the -mllvm flags")
        rows = application.attribute_rows(libcxx_tags, with_plugin=bool(plugin))
        decided = {name for name, attribute in rows if attribute.startswith("function-inline-")}
        if contents and not contents.has_decisions and contents.functions & decided:
            raise self._ignored("did not apply the function attributes")
        return status, contents

    @contextlib.contextmanager
    def _allocating(self, allocators: Mapping[str, Allocator]) -> Iterator[list[str]]:
        """Answers the register allocator within the block, which gets the flags for that."""
        if not allocators:
            yield []
            return
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        from es.compilers.clang.allocation import AllocationChannels

        stop = partial(self._workspace.signal_all, signal.SIGTERM)
        try:
            with AllocationChannels(allocators, self._workspace.path, stop) as channels:
                yield channels.flags
        except ChannelError as error:
            raise EsError(f"{self.command.compiler} sent {error}.") from None

    def _look(self) -> IrContents | None:
        """Reads the dump, if the compile has come that far, and asks again what applies."""
        for dump in sorted(self._dumps.glob("*IPSCCP*")):
            self._contents = IrContents(dump.read_bytes())
            dump.unlink()
            settled = self._chosen.applied(
                replace(self._application.facts, contents=self._contents)
            )
            if settled.policy != self._application.policy:
                raise _OtherShareError(settled)
        return self._contents

    def _over_channel(self, network: Network, flags: list[str]) -> int:
        base = self._workspace.path / "channel"
        for earlier_pipe in base.parent.glob("channel.*"):
            earlier_pipe.unlink()
        flags = self._all_flags([*flags, *INLINER.flags(str(base))])
        greeted = False

        def greet(names: Sequence[str]) -> Callable[[bytes], bool]:
            nonlocal greeted
            greeted = True
            self._look()  # So that a compile which would be thrown away ends before it inlines.
            return answerer(names)

        with (
            Channel(base) as channel,
            self.start(flags, channel.hang_up) as compiler,
        ):
            answerer = _load_answerer(network)
            try:
                channel.serve(greet)
            except ChannelError as error:
                raise EsError(f"{self.command.compiler} sent {error}.") from None
            status = compiler.wait()
        if status == 0 and not (greeted or self._built_plainly.exists()):
            raise self._ignored("never opened the inlining channel")
        return status

    def _all_flags(self, flags: list[str]) -> list[str]:
        # IPSCCP runs once, before any inlining and after a first clean-up has shrunk the text.
        dump = ["-mllvm", "-print-before=ipsccp", "-mllvm", f"-ir-dump-directory={self._dumps}"]
        for_driver = [word for setting in self._application.driver_settings for word in setting]
        if "-cc1" in self.command.invocation.flags:
            for_driver = [flag for flag in for_driver if flag not in ("-Xclang", "-flto")]
        return [*for_driver, *flags, *dump]

    def _ignored(self, how: str) -> _PolicyIgnoredError:
        _discard_output(self.command.invocation)
        return _PolicyIgnoredError(
            f"{self.command.compiler} ignored the policy: it {how} for "
            f"{self.command.invocation.sources[0]}. Name clang itself after es_cc, not a wrapper "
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
    from es.compilers.clang.answers import network_answerer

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
