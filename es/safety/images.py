"""The images that a build's objects end up in: the artifact, and the programs that share them.

A build may have hundreds of test programs. One with no script and nothing placed can notice a
change of its objects only by taking other members from its archives. So all but a few of those
are linked again only for a build whose objects refer to other symbols than the baseline's.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from es.binaries import lto
from es.binaries.elf import Elf, is_elf
from es.project.build import Build
from es.project.link import LinkPlan, SharingLink
from es.project.linker import LinkError, LinkRunner
from es.project.project import Project
from es.project.undefined import is_supplied
from es.safety.inspection import revealed_image, shows_symbols
from es.safety.layout import Layout
from es.safety.members import changed_members

_ORDINARY_LINKS_ALWAYS_CHECKED = 3


class LinkedImages(NamedTuple):
    """What one link makes of the plain objects and of a build's. Both have their symbols."""

    name: str  # The path of another program, or "" for the artifact.
    plain: Elf
    tuned: Elf


@dataclass(frozen=True)
class OtherProgram:
    """A program that takes some of the project's objects, with what its plain image shows."""

    link: SharingLink
    linker: LinkRunner
    layout: Layout
    has_archives: bool
    is_ordinary: bool

    def plan(self, build: Build) -> LinkPlan:
        """A policy's flags for the linker go to the artifact's link alone."""
        objects = build.link.objects
        return LinkPlan({name: objects[name] for name in self.link.modules if name in objects})


@dataclass
class Images:
    """Links a build into each program that could notice it. The last build's images are kept."""

    project: Project
    layout: Layout | None  # The artifact's. None where its image is not ELF.
    plain: Elf | None
    has_archives: bool
    others: Sequence[OtherProgram] = ()
    _last: tuple[Build, list[LinkedImages]] | None = field(default=None, init=False)
    _plain_others: dict[str, Elf] = field(default_factory=dict, init=False)
    _harmless_references: set[frozenset[tuple[str, str]]] = field(default_factory=set, init=False)

    def of(self, build: Build) -> list[LinkedImages]:
        """The artifact first. Raises LinkError if a link fails."""
        if (last := self._last) and last[0] is build:
            return last[1]
        found = [self._own(build, self.layout, self.plain)] if self.layout and self.plain else []
        found += [self._other(build, other) for other in self._always_checked]
        self._last = (build, found)
        return found

    def plain_images(self) -> Iterator[tuple[str, Elf]]:
        """The name and the plain image of each program that `of` links."""
        if self.plain:
            yield "", self.plain
        for other in self._always_checked:
            yield other.link.name, self._other(self.project.baseline, other).plain

    def of_artifacts(self) -> Iterator[tuple[str, "Images"]]:
        """Each further artifact's name, with its images as if it were the only one."""
        for other in (each for each in self.others if each.link.is_artifact):
            plain = self._other(self.project.baseline, other).plain
            alone = _ImagesOfOther(self.project, other.layout, plain, other.has_archives, [other])
            yield other.link.name, alone

    def violations(self, build: Build) -> Iterator[str]:
        """How the build changes any program's placement, or the members of archives in it."""
        try:
            for images in self.of(build):
                yield from self._changes(build, images)
            references = self._changed_references(build) if self._seldom_checked else frozenset()
            if references and references not in self._harmless_references:
                for other in self._seldom_checked:
                    if changes := list(self._changes(build, self._other(build, other))):
                        yield from changes
                        return
                self._harmless_references.add(references)
        except LinkError as error:
            yield error.cause

    def _changes(self, build: Build, images: LinkedImages) -> Iterator[str]:
        baseline, other = self.project.baseline, self._by_name.get(images.name)
        layout = other.layout if other else self.layout
        assert layout
        changes = list(layout.violations(images.tuned, build.policy.has_options))
        changes += (other.linker if other else self.project.linker).link.lost_functions(
            images.tuned
        )
        if other.has_archives if other else self.has_archives:
            plans = (other.plan(each) if other else each.link for each in (baseline, build))
            changes += changed_members(images.plain, images.tuned, *plans)
        yield from (f"In {images.name}: {change}" if other else change for change in changes)

    def _own(self, build: Build, layout: Layout, plain: Elf) -> LinkedImages:
        image = build.elf
        if layout.needs_references(build.policy.has_options) or not shows_symbols(image):
            image = revealed_image(self.project.linker, build.link) or (
                None if layout.needs_references(build.policy.has_options) else image
            )
        if image is None:
            raise LinkError("The link fails once it is asked for its relocations.")
        return LinkedImages("", plain, self.project.linker.link.comparable(image))

    def _other(self, build: Build, other: OtherProgram) -> LinkedImages:
        name, usual, plan = other.link.name, other.plan(self.project.baseline), other.plan(build)
        needs_references = other.layout.needs_references(has_options=True)
        plain = self._plain_others.get(name) or linked_image(other.linker, usual, needs_references)
        tuned = plain if plan == usual else linked_image(other.linker, plan, needs_references)
        if not (plain and tuned):
            raise LinkError(f"The link of {name}, which takes the same objects, fails.")
        if other in self._always_checked:
            self._plain_others[name] = plain
        return LinkedImages(name, *map(other.linker.link.comparable, (plain, tuned)))

    @cached_property
    def _by_name(self) -> Mapping[str, OtherProgram]:
        return {other.link.name: other for other in self.others}

    @cached_property
    def _always_checked(self) -> list[OtherProgram]:
        ordinary = [other for other in self.others if other.is_ordinary]
        ordinary.sort(key=lambda other: -len(other.link.modules))
        special = [other for other in self.others if not other.is_ordinary]
        return [*special, *ordinary[:_ORDINARY_LINKS_ALWAYS_CHECKED]]

    @cached_property
    def _seldom_checked(self) -> list[OtherProgram]:
        always = {other.link.name for other in self._always_checked}
        return [other for other in self.others if other.link.name not in always]

    def _changed_references(self, build: Build) -> frozenset[tuple[str, str]]:
        """Each shared module with each symbol that it has begun or ceased to need from others."""
        usual, target = self.project.baseline.link.objects, self.project.modules[0].target
        return frozenset(
            (name, symbol)
            for name, data in build.link.objects.items()
            if name in self.project.linker.shared_modules and data != usual.get(name)
            for symbol in _undefined(data) ^ _undefined(usual.get(name, b""))
            if not is_supplied(symbol, target)
        )


class _ImagesOfOther(Images):
    def of(self, build: Build) -> list[LinkedImages]:
        return [self._other(build, other) for other in self.others]


def linked_image(linker: LinkRunner, plan: LinkPlan, needs_references: bool) -> Elf | None:
    """The image of a link that keeps its symbols. None if the link fails or overflows."""
    try:
        with linker.linked(plan) as image:
            data = image.path.read_bytes() if image.fits else b""
    except LinkError:
        return None
    if not is_elf(data):
        return None
    return revealed_image(linker, plan) if needs_references else Elf(data)


def _undefined(data: bytes) -> set[str]:
    if lto.is_for_lto(data):
        return set(lto.undefined_symbols(data))
    if not is_elf(data):
        return set()
    elf = Elf(data)
    return {elf.symbol_name(symbol) for symbol in elf.symbols if not symbol.section}
