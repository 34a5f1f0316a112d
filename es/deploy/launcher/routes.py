"""The routes by which a policy reaches the compiler: the channel, attributes, or the plugin."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from es.compiler import attributes
from es.compiler.channel import Answerer, Channel, ChannelError, channel_flags
from es.compiler.outline import Outline, dump_flags, read_dump
from es.deploy.launcher.child import Workspace
from es.deploy.launcher.invocation import Invocation
from es.deploy.launcher.launch import Command
from es.errors import EsError, InputError
from es.files import cache_directory
from es.policy.names import ANY_LIBCXX_TAG, is_mostly_library
from es.policy.policy import Network, Policy

# A ccache hidden in a wrapper script would answer from its store, whatever the policy.
_NO_CACHE = {"CCACHE_DISABLE": "1"}


def compile_with_plugin(command: Command, plugin: Path, workspace: Workspace) -> int:
    """The plugin sees sections itself, and was shown to work with this compiler when built."""
    from es.compiler.plugin.build import compile_flags

    return workspace.start(command.with_flags(compile_flags(plugin))).wait()


def compile_without_plugin(
    command: Command, policy: Policy, source: str, workspace: Workspace
) -> int:
    """Returns the compiler's status. Only the last of several attempts is seen by the user."""
    attempts = _Attempts(command, policy, source, workspace)
    tagged = any(ANY_LIBCXX_TAG in key.name for key in policy.decisions.callees)
    tags = _known_tags() if tagged else []
    try:
        status, outline = attempts.run(tags)
    except _LeftAloneError:
        _discard_output(command.invocation)
        return workspace.start(command.with_flags([])).wait()
    # libc++'s tag shows only in a compile, so one that was never seen before costs a second.
    if outline and tagged and outline.libcxx_tag not in ["", *tags]:
        _remember_tag(outline.libcxx_tag)
        status, _ = attempts.run([outline.libcxx_tag])
    workspace.release_output(attributes.without_noise)
    return status


class _LeftAloneError(Exception):
    pass


class _Attempts:
    """Compiles whose output is held back, and which also dump the module before inlining."""

    def __init__(self, command: Command, policy: Policy, source: str, workspace: Workspace) -> None:
        self._command, self._policy, self._source = command, policy, source
        self._workspace, self._dumps = workspace, workspace.path / "dumps"
        self._outline: Outline | None = None

    def run(self, libcxx_tags: list[str]) -> tuple[int, Outline | None]:
        network, self._outline = self._policy.network, None
        chosen = attributes.chosen_callees(self._policy.decisions, self._source, libcxx_tags)
        flags = []
        if self._policy.decisions:
            attribute = attributes.MARKING_ATTRIBUTE if network else attributes.THRESHOLD_ATTRIBUTE
            side_file = self._workspace.path / "attributes.csv"
            side_file.write_text(attributes.csv_text(chosen, attribute), encoding="utf-8")
            flags = attributes.attribute_flags(str(side_file))
        if network:
            status = self._over_channel(network, flags)
        else:
            status = self._workspace.start(self._words(flags), _NO_CACHE, hold_output=True).wait()
        outline = self._look()
        if status == 0 and outline is None:
            raise self._ignored("did not take the -mllvm flags")
        if outline and not outline.has_decisions and not outline.functions.isdisjoint(chosen):
            raise self._ignored("did not apply the function attributes")
        return status, outline

    def _look(self) -> Outline | None:
        outline = self._outline = self._outline or read_dump(self._dumps)
        # These routes cannot see sections, so a new call could leave code that must run from RAM.
        if outline and outline.named_sections:
            raise _LeftAloneError
        if outline and self._policy.is_library_only and not is_mostly_library(outline.functions):
            raise _LeftAloneError
        return outline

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
        return self._command.with_flags([*colour, *flags, *dump_flags(self._dumps)])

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
