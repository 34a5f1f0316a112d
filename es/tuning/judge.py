"""The user's own link, size and check. They run on this machine only."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from es.compiler.execute import file_text_bytes
from es.compiler.job import CallSite
from es.errors import InputError
from es.policy.policy import Policy
from es.project.link import Linker, LinkError
from es.tuning.overflow import forcing_flags

_SHOWN_CHARACTERS = 4000
_SIZE_EXAMPLE = "--size_command 'gzip -c {output} | wc -c'"


class Link(NamedTuple):
    objects: Mapping[str, bytes]  # By module name.
    flags: tuple[str, ...] = ()
    policy: Policy | None = None  # For the plugin to apply under LTO.

    def with_flags(self, *flags: str) -> "Link":
        return self._replace(flags=(*self.flags, *flags))


class Image(NamedTuple):
    path: Path
    fits: bool = True
    sites: Sequence[CallSite] = ()  # What the plugin decided in the link.


@dataclass
class Judge:
    linker: Linker
    size_command: str | None = None
    check_command: str | None = None
    check_seconds: float = 600

    def __post_init__(self) -> None:
        for flag, command in (("size", self.size_command), ("check", self.check_command)):
            if command and "{output}" not in command:
                raise InputError(
                    f"--{flag}_command needs {{output}}, which stands for the linked file, as in "
                    f"{_SIZE_EXAMPLE} or --check_command './run_tests.sh {{output}}'."
                )

    @contextlib.contextmanager
    def linked(self, link: Link) -> Iterator[Image]:
        """An image that overflows a memory region is linked by force, to be measured."""
        with contextlib.ExitStack() as stack:
            try:
                image = self._image(link, stack)
            except LinkError as error:
                scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="es-")))
                flags = forcing_flags(
                    error, lambda f: self._image(link.with_flags(f), stack), scratch
                )
                if not flags:
                    raise
                image = self._image(link.with_flags(*flags), stack)._replace(fits=False)
            yield image

    def _image(self, link: Link, stack: contextlib.ExitStack) -> Image:
        if link.policy is None:
            return Image(stack.enter_context(self.linker.linked(link.objects, link.flags)))
        linking = self.linker.under_policy(
            link.objects, link.policy, call_sites=True, flags=link.flags
        )
        path, trace = stack.enter_context(linking)
        return Image(path, sites=trace.sites)

    def size(self, image: Path) -> int:
        if not self.size_command:
            return file_text_bytes(image, self.linker.toolchain)
        done = subprocess.run(
            _shell(self.size_command, image), stdin=subprocess.DEVNULL, capture_output=True
        )
        found = re.fullmatch(rb"\s*(\d+|0x[0-9a-fA-F]+)(?:[ \t]+[^\d\s][^\n]*)?\s*", done.stdout)
        if done.returncode or not found:
            raise InputError(
                f"--size_command exited with {done.returncode} and printed:\n"
                f"{_tail(done.stdout + done.stderr)}\n"
                f"It must succeed and print one number of bytes, as in {_SIZE_EXAMPLE}."
            )
        return int(found[1], 16 if found[1].startswith(b"0x") else 10)

    def complaint(self, image: Path) -> str | None:
        """The output of the check, if it fails."""
        if not self.check_command:
            return None
        # A wrong build may loop for ever; the whole group goes, so that no child outstays it.
        process = subprocess.Popen(
            _shell(self.check_command, image),
            stdin=subprocess.DEVNULL,
            stdout=(log := image.with_name("check.log").open("w+b")),
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        with log:
            try:
                ending = f"exited with {process.wait(self.check_seconds)}"
            except subprocess.TimeoutExpired:
                ending = f"ran past --check_deadline ({self.check_seconds:g} s)"
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            log.seek(max(log.seek(0, os.SEEK_END) - _SHOWN_CHARACTERS, 0))
            said = _tail(log.read())
        return f"--check_command {ending} and printed:\n{said}" if process.returncode else None


def _shell(command: str, image: Path) -> list[str]:
    quoted = re.sub(r"""(["']?)\{output\}\1""", lambda _: shlex.quote(str(image)), command)
    return ["/bin/sh", "-c", quoted]


def _tail(output: bytes) -> str:
    return output[-_SHOWN_CHARACTERS:].decode(errors="replace").strip() or "(nothing)"
