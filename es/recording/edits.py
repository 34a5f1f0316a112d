"""Noticing that the user has edited a file which the result is still to be built from."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from es.errors import EsError
from es.linkers.words import values_of
from es.recording.artifact import shown_path
from es.recording.proof import ProvenBuild
from es.recording.recording import IN_PLACE, change_time, file_digest


class RecordedInputs:
    """The sources, headers, libraries and scripts that are read where they lie, as recorded."""

    def __init__(self, proof: ProvenBuild) -> None:
        """Raises an error if one of them has changed since the build ended."""
        self._proof, self._ended = proof, proof.link.recording.saved
        self._included = proof.modules.all_inputs
        paths = {*self._included, *self._read_by_steps()}
        self._digests = {path: file_digest(path) for path in sorted(paths)}
        if changed := next(filter(self._is_touched, self._digests), None):
            cause = f"{shown_path(changed)} has changed since the build ended."
            raise EsError(cause, "Run the same command again.")

    @contextlib.contextmanager
    def unchanged(self, result: Path) -> Iterator[None]:
        """Raises an error unless all stay as recorded, from before the block until after it."""

        def changed(what: str) -> EsError:
            return EsError(
                f"{what} has changed since the build was recorded, so no artifact was built.",
                f"The result is kept in {result}. Run the same command again to go on from it.",
            )

        times = {path: change_time(path) for path in self._digests}
        for path in filter(self._is_touched, self._digests):
            if file_digest(path) != self._digests[path]:
                raise changed(shown_path(path))
        try:
            yield
        finally:  # An edit also explains a compile that has failed.
            edited = (path for path, time in times.items() if change_time(path) != time)
            if found := next(edited, None) or next(self._new_namesakes(), None):
                raise changed(shown_path(found))
        if not self._finishes_as_recorded():
            raise changed("Something that a step after the link reads")

    def _is_touched(self, path: str) -> bool:
        time = change_time(path)
        return time > self._ended if time else self._digests.get(path) is not None

    def _read_by_steps(self) -> Iterator[str]:
        links, recording = [each.link for each in self._proof.images], self._proof.link.recording
        ends = [key for link in links for key in (link.finished_digest, *link.step.inputs.values())]
        behind = filter(None, map(recording.producers.get, recording.behind(ends)))
        for step in (*(link.step for link in links), *behind):
            yield step.command.words[0]
            for name, digest in step.inputs.items():
                is_shared_library = ".so" in Path(name).suffixes or name.endswith(".dylib")
                if (digest == IN_PLACE or is_shared_library) and name not in step.outputs:
                    yield os.path.join(step.command.directory, name)

    def _new_namesakes(self) -> Iterator[str]:
        """New files that a compile may find before the headers that it found in the build."""
        names = {os.path.basename(path) for path in self._included}
        known = {os.path.realpath(path) for path in self._included}
        folders = {os.path.dirname(path) for path in self._included}
        for each in self._proof.modules.compiles.values():
            for option in ("-I", "-iquote", "-isystem"):
                folders.update(
                    map(each.command.path, values_of(each.command.words, option, option))
                )
        for folder in sorted(folders):
            if change_time(folder) > self._ended:
                paths = (os.path.join(folder, name) for name in sorted(names))
                new = (path for path in paths if self._is_touched(path) and os.path.isfile(path))
                yield from (path for path in new if os.path.realpath(path) not in known)

    def _finishes_as_recorded(self) -> bool:
        """A script may read files that its words do not name, so it is tried on the plain build."""
        return all(
            each.finished is None or each.link.finished(each.linked) == each.finished
            for each in self._proof.images
        )
