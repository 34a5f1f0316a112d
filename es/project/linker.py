"""Running a link and measuring its image. Every verdict rests on this."""

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from es.compilers.base import Compiler
from es.distributed.local import usable_cores
from es.distributed.pool import Pool
from es.errors import InputError
from es.jobs import CallSite, FailureKind
from es.linkers.order import ordered_command, refusal
from es.linkers.reports import REMARKS, forcing_flags, record_flags
from es.processes.limited import ending_signal
from es.processes.watchdog import watched_folder
from es.project.link import EXAMPLE, JoinedLink, Link, LinkPlan, ObjectEdit, SharingLink, ShellLink
from es.project.pooled_link import PooledLink
from es.project.user_commands import CommandOutcome, UserCommand, run_to_end

LEAST_LTO_SECONDS = 60
_SLOWEST_LTO = 5  # Times the first link.
_TOO_SLOW = "It ran past {:,} CPU seconds."
_LTO_EXAMPLE = EXAMPLE.replace("clang++", "clang++ -fuse-ld=lld")


class LinkError(InputError):
    """A failed link. `output` is what the linker printed."""

    output = ""


class Image(NamedTuple):
    """A linked file, which lasts as long as the block that made it."""

    path: Path
    fits: bool = True  # False if it overflows a memory region, and was linked by force.
    call_sites: tuple[CallSite, ...] = ()  # What a plugin decided in the link.
    order_refusal: str | None = None  # Why the link kept its plain order, as a clause.

    def remarks(self) -> list[str]:
        """The records of the passes that the plan named, one for each part that LTO compiled."""
        files = sorted(self.path.parent.glob(f"{REMARKS}*"))
        return [file.read_text(errors="replace") for file in files]


@dataclass
class _OpenImage:
    """What goes with an image while it lasts."""

    plan: LinkPlan
    stack: contextlib.ExitStack
    companions: list[Image] | None = None
    shipped: Path | None = None


@dataclass(frozen=True)
class _CheckOfEveryImage(UserCommand):
    linker: "LinkRunner" = field(kw_only=True)

    def failure(self, image: Path) -> str | None:
        for each in self.linker.shipped_with(image):
            if failure := super().failure(each):
                return f"For {each.name}, {failure}"
        return None


class LinkRunner:
    """A project's link, with the way to count its bytes. A `link` in text is a --link_command."""

    # Only a recorded build shows these.
    sharing_links: Sequence[SharingLink] = ()
    object_edits: Sequence[ObjectEdit] = ()
    companions: Sequence["LinkRunner"] = ()  # Of further artifacts, whose bytes count too.
    artifact_name = ""  # It tells the images of one result apart.

    def __init__(
        self, toolchain: Compiler, link: Link | str | None = None, size_command: str | None = None
    ) -> None:
        self.toolchain, self._lto_cpu_seconds = toolchain, 0
        link = link or JoinedLink(toolchain)
        self.link: Link = ShellLink(link) if isinstance(link, str) else link
        self.takes_options = self.link.takes_options
        self._open: dict[Path, _OpenImage] = {}
        self.size_command = UserCommand("--size_command", size_command) if size_command else None
        self.usual_seconds = 0.0  # What the first link took.
        self._pooled: PooledLink | None = None
        # A user's commands may write to fixed paths, so they never run side by side.
        self._measuring = threading.Lock()
        self._linking = threading.Semaphore(self._most_links(usable_cores()))
        # A size command may read what the user's link has left at such a path, as a map.
        is_paired = isinstance(self.link, ShellLink) and size_command
        self._one_image = threading.RLock() if is_paired else contextlib.nullcontext()

    @contextlib.contextmanager
    def using(self, pool: Pool, say: Callable[[str], None]) -> Iterator[None]:
        """Within the block, LTO links are jobs on the pool. If they cannot be, it says why."""
        self._linking = threading.Semaphore(self._most_links(min(pool.slots, usable_cores())))
        with PooledLink(self.link, self.toolchain, pool, say) as self._pooled:
            try:
                yield
            finally:
                self._pooled = None

    @cached_property
    def shared_modules(self) -> frozenset[str]:
        """The names of the modules whose objects other programs take too."""
        return frozenset(name for link in self.sharing_links for name in link.modules)

    def _most_links(self, cores: int) -> int:
        return 1 if isinstance(self.link, ShellLink) else cores

    def size(self, image: Path) -> int:
        images = self.companion_images(image) if self.companions else []
        pairs = zip(self.companions, images, strict=True)
        others = sum(linker.size(path) for linker, path in pairs)
        if self.size_command:
            with self._measuring:
                return others + self.size_command.printed_size(self.shipped(image))
        size = self.link.shipped_bytes(image, self._open[image].plan.objects)
        return others + (self.toolchain.code_bytes(image) if size is None else size)

    def shipped(self, image: Path) -> Path:
        """The file that the user would ship, for an image that `linked` has given."""
        if not self.link.has_later_steps:
            return image
        opened = self._open[image]
        opened.shipped = self.link.shipped(image, opened.plan.objects)
        return opened.shipped

    def companion_images(self, image: Path) -> list[Path]:
        return [each.path for each in self._companions_of(image)]

    def fits(self, image: Image) -> bool:
        """Whether it fits its memory, and so does each further artifact."""
        return image.fits and all(each.fits for each in self._companions_of(image.path))

    def _companions_of(self, image: Path) -> list[Image]:
        """What the further artifacts' links make of the same objects. They last as `image` does."""
        opened = self._open[image]
        if opened.companions is None:
            links = (each.linked(LinkPlan(opened.plan.objects)) for each in self.companions)
            opened.companions = [opened.stack.enter_context(link) for link in links]
        return opened.companions

    def shipped_with(self, shipped: Path) -> Iterator[Path]:
        """A file that `shipped` has given, and then those of the further artifacts."""
        yield shipped
        image = next(path for path, each in list(self._open.items()) if each.shipped == shipped)
        for linker, path in zip(self.companions, self.companion_images(image), strict=True):
            yield linker.shipped(path)

    def for_every_image(self, check: UserCommand) -> UserCommand:
        """A check that is given the first artifact, and then tests the further ones too."""
        if not self.companions:
            return check
        return _CheckOfEveryImage(check.flag, check.text, check.seconds, linker=self)

    def linked_bytes(self, plan: LinkPlan) -> int:
        with self.linked(plan) as image:
            return self.size(image.path)

    @contextlib.contextmanager
    def linked(self, plan: LinkPlan) -> Iterator[Image]:
        """Raises LinkError, or PluginUnavailableError if the linker does not run the plugin."""
        with self._one_image, contextlib.ExitStack() as stack:

            def folder() -> Path:
                return stack.enter_context(watched_folder("es-link-"))

            is_one_run = not (plan.plugin or plan.order or plan.leaves_map)
            pooled = self._pooled if plan.is_lto and is_one_run else None
            if not (pooled and pooled.is_open):
                image = self._link_here(plan, folder)
            elif pooled.usual_seconds is None:
                image = self._first_link(pooled, plan, folder)
            else:
                image = self._link_as_job(pooled, plan, folder()) or self._link_here(plan, folder)
            self._open[image.path] = _OpenImage(plan, stack)
            stack.callback(self._open.pop, image.path)
            yield image

    def _first_link(self, pooled: PooledLink, plan: LinkPlan, folder: Callable[[], Path]) -> Image:
        images: list[Image] = []

        def link_here() -> bytes | None:
            images.append(image := self._link_here(plan, folder))
            return image.path.read_bytes() if image.fits else None

        pooled.prove(plan, link_here)
        self.usual_seconds = pooled.usual_seconds or self.usual_seconds
        return images[0]

    def _link_as_job(self, pooled: PooledLink, plan: LinkPlan, scratch: Path) -> Image | None:
        """None if it must run here. A failure is one such case: a worker's limits may cause it."""
        seconds = math.ceil(LEAST_LTO_SECONDS + _SLOWEST_LTO * self.usual_seconds)
        result = pooled.run(plan, scratch, seconds)
        if result and result.failure and result.failure.kind is FailureKind.TIMEOUT:
            raise self._failure(plan, _TOO_SLOW.format(seconds))
        return Image(scratch / "image") if result and not result.failure else None

    def _link_here(self, plan: LinkPlan, folder: Callable[[], Path]) -> Image:
        def link_with(*flags: str) -> Image:
            with self._linking:
                started = time.monotonic()
                image = self._run(plan.with_flags(*flags), folder())
                self.usual_seconds = self.usual_seconds or time.monotonic() - started
                return image

        try:
            return link_with()
        except LinkError as error:
            if not (flags := self.forcing_flags(error.output, plan, folder())):
                raise
            return link_with(*flags)._replace(fits=False)

    def forcing_flags(self, printed: str, plan: LinkPlan, scratch: Path) -> list[str]:
        """What a link that has `printed` an overflow needs. The flags last as `scratch` does."""

        def try_with(flag: str) -> Path:
            flags = [*plan.flags, flag]
            words, directory = self.link.command(plan.objects, flags, scratch, scratch / "tried")
            with self._linking:
                run_to_end(words, directory=directory, sandbox=self.link.sandbox(scratch))
            return Path(directory or ".")

        return forcing_flags(printed, try_with, scratch)

    def _run(self, plan: LinkPlan, scratch: Path) -> Image:
        output = scratch / "image"
        plan = plan.with_flags(*record_flags(plan.saves_objects, plan.remark_passes, scratch))
        if plan.plugin:
            plan = plan.with_flags(*plan.plugin.flags())
        words, directory = self.link.command(plan.objects, plan.flags, scratch, output)
        if plan.plugin:
            words = plan.plugin.wrapped(words, scratch)
        if plan.order or plan.leaves_map:
            words = ordered_command(words, plan.order, scratch)
        run = partial(run_to_end, directory=directory, sandbox=self.link.sandbox(scratch))
        done = self._run_bounded(run, words) if plan.is_lto else run(words)
        done.raise_machine_fault("the link", scratch)
        if done.exit_code or not output.exists():
            raise self._failure(plan, done.printed)
        sites = plan.plugin.call_sites(scratch) if plan.plugin else ()
        return Image(output, call_sites=sites, order_refusal=refusal(scratch))

    def _run_bounded(
        self, run: Callable[[Sequence[str]], CommandOutcome], words: Sequence[str]
    ) -> CommandOutcome:
        """An option can make LTO loop for ever. The bound is in CPU time, so load is no matter."""
        started = time.monotonic()
        limited = ["/bin/sh", "-c", f'ulimit -S -t {self._lto_cpu_seconds}; exec "$@"', "sh"]
        done = run([*limited, *words] if self._lto_cpu_seconds else words)
        if (
            self._lto_cpu_seconds
            and ending_signal(done.exit_code or 0, done.printed) == signal.SIGXCPU
        ):
            return CommandOutcome(1, "", _TOO_SLOW.format(self._lto_cpu_seconds))
        if not self._lto_cpu_seconds and done.exit_code == 0:
            most = (time.monotonic() - started) * (os.cpu_count() or 1)
            self._lto_cpu_seconds = math.ceil(LEAST_LTO_SECONDS + _SLOWEST_LTO * most)
        return done

    def _failure(self, plan: LinkPlan, printed: str) -> InputError:
        if plan.plugin:
            plan.plugin.raise_if_refused(printed)
        error = LinkError(
            f"The link failed ({self.link.name}):\n{printed or 'It wrote no {output}.'}",
            f"\nGive a link that works, as in {_LTO_EXAMPLE if plan.is_lto else EXAMPLE}.",
        )
        error.output = printed
        return error
