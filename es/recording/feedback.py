"""Finding what a build computes from the tuned code and feeds back into an artifact.

A trial repeats compiles, the link and the steps around it. Anything else that depends on the
tuned code would stay as the plain build made it, and so calls for a rerun of the build.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence

from es.recording.artifact import Artifact, compiles_in, shown_path
from es.recording.dataflow import Computed, Dataflow, Origin
from es.recording.recording import RecordedCompile, Recording

_SHARED_LIBRARY = re.compile(r".*\.(?:so(?:\.[\d.]+)?|dylib)")


class Feedback:
    """The computed files of a recording, as they bear on one artifact. `sources` may be tuned."""

    def __init__(self, recording: Recording, artifact: Artifact, sources: Collection[str]) -> None:
        self._recording, self._artifact = recording, artifact
        self._dataflow = Dataflow.load(recording)
        self._sources = set(sources)

    def earlier_link(self, headers: Sequence[str]) -> str | None:
        """Says what the artifact takes from a link of the tuned sources, if it takes anything."""
        for file in self._inputs(headers):
            if origin := self._own_origin(file, linked_only=True):
                name, first = shown_path(self._artifact.path), shown_path(origin.path)
                how = "is" if origin.path == file.path else f"is computed from {first}, which is"
                return (
                    f"{name} takes {shown_path(file.path)}, which {how} linked from some of the "
                    "same sources."
                )
        return None

    def is_computed(self, compiled: RecordedCompile, headers: Sequence[str]) -> bool:
        """Whether a compile takes something from such a link."""
        files = self._dataflow.among([compiled.generated, compiled.digest], headers)
        return any(self._own_origin(file, linked_only=True) for file in files)

    def computed_paths(self) -> set[str]:
        """Of all files that the build computes from such a link."""
        files = self._dataflow.computed.values()
        return {file.path for file in files if self._own_origin(file, linked_only=True)}

    def computed_objects(self) -> Iterator[str]:
        """The digests of those that the artifact's link takes."""
        for digest in self._recording.behind(self._artifact.link.inputs.values()):
            file = self._dataflow.computed.get(digest)
            if file and self._own_origin(file, linked_only=True):
                yield digest

    def sources_to_leave_alone(self, headers: Sequence[str]) -> dict[str, str]:
        """Those from whose objects an input of any link is computed, each with the reason."""
        files = [*self._inputs(headers), *self._dataflow.among(sorted(self._dataflow.linked))]
        return {
            source: f"the build computes {shown_path(file.path)} from its object"
            if file.path != os.path.realpath(origin.path)
            else "the build changes its object with a program whose effect is not known"
            for file in reversed(files)
            for origin in file.origins
            if not origin.is_linked
            for source in origin.sources
        }

    def hidden_sources(self) -> set[str]:
        """Those whose objects reach the artifact only through a step that is not recorded."""
        origins = (origin for file in self._inputs(()) for origin in file.origins)
        behind = {source for origin in origins if not origin.is_linked for source in origin.sources}
        return behind - self._sources

    def stale_finishing(self) -> str | None:
        """Why the steps after the link cannot be repeated, if they take a computed file.

        Another program with the same sources is such a file, as a bootloader in a merged image is.
        """
        behind = {*self._recording.behind([self._artifact.digest])}
        finishing = sorted(behind - {self._artifact.link.linked_digest})
        for file in (*self._dataflow.among(finishing), *self._programs_among(finishing)):
            if origin := self._own_origin(file, linked_only=False):
                return f"Another step computes a part of it from {shown_path(origin.path)}."
        return None

    def _own_origin(self, file: Computed, linked_only: bool) -> Origin | None:
        own = (each for each in file.origins if not each.sources.isdisjoint(self._sources))
        return min((each for each in own if each.is_linked or not linked_only), default=None)

    def _inputs(self, headers: Collection[str]) -> Iterator[Computed]:
        """The computed files that go into the artifact, the earliest kinds first."""
        recording, link = self._recording, self._artifact.link
        generated = [each.generated for each in self._artifact.compiles]
        # A program finds the functions of a shared library by name, as it is loaded.
        taken = [key for name, key in link.inputs.items() if not _SHARED_LIBRARY.fullmatch(name)]
        behind = list(recording.behind(taken))
        yield from self._dataflow.among([*generated, *behind], headers)
        yield from self._programs_among(behind)
        yield from self._dataflow.among([link.linked_digest])

    def _programs_among(self, digests: Sequence[str]) -> Iterator[Computed]:
        """The files that other links wrote, each as its own origin."""
        for step in filter(None, map(self._recording.producers.get, digests)):
            if step.is_final_link and step is not self._artifact.link:
                path = os.path.realpath(step.command.path(step.linked))
                sources = frozenset(each.source_path for each in compiles_in(self._recording, step))
                yield Computed(path, frozenset([Origin(path, True, sources)]))
