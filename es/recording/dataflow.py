"""The files that a build computes from its own objects and programs, such as address tables.

Such a file is stale once those are compiled otherwise. What a program has read is taken to reach
its standard output, every file that is written while it runs, and whatever reads those.
"""

import contextlib
import json
import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from es.compilers.gnu_driver import source_kind
from es.files import write_atomically
from es.recording.reads import SCHEDULERS, ProgramRun, Role, SeenFile
from es.recording.recording import Recording, file_digest

_FILE = "dataflow.json"

Files = Mapping[str, Collection[SeenFile]]  # Each place and time at which a digest was seen.


class Origin(NamedTuple):
    """An object, an archive or a linked file that some program read."""

    path: str
    is_linked: bool
    sources: frozenset[str]


class Computed(NamedTuple):
    """A file, and what it was computed from."""

    path: str
    origins: frozenset[Origin]


class _Span(NamedTuple):
    """A time in which files may have been computed from the origins."""

    start: int
    end: float
    only_path: str  # Of the one file that the program can write, if that is known.
    origins: frozenset[Origin]


@dataclass
class Dataflow:
    """What is known of a recording's computed files. It grows from run to run, as that does."""

    computed: dict[str, Computed] = field(default_factory=dict)  # By digest.
    spans: set[_Span] = field(default_factory=set)
    linked: set[str] = field(default_factory=set)  # The computed files that reach any link.

    @classmethod
    def load(cls, recording: Recording) -> "Dataflow":
        with contextlib.suppress(FileNotFoundError):
            stored = json.loads((recording.folder / _FILE).read_bytes())
            table = [Origin(path, kind, frozenset(each)) for path, kind, each in stored["origins"]]

            def origins(numbers: Sequence[int]) -> frozenset[Origin]:
                return frozenset(table[number] for number in numbers)

            if stored["since"] == recording.since:
                return cls(
                    {key: Computed(path, origins(each)) for key, path, each in stored["computed"]},
                    {_Span(a, b, path, origins(each)) for a, b, path, each in stored["spans"]},
                    set(stored["linked"]),
                )
        return cls()

    def save(self, recording: Recording) -> None:
        table: dict[Origin, int] = {}

        def numbers(origins: Iterable[Origin]) -> list[int]:
            return [table.setdefault(origin, len(table)) for origin in origins]

        stored = {
            "since": recording.since,
            "computed": [[key, path, numbers(each)] for key, (path, each) in self.computed.items()],
            "spans": [[*span[:3], numbers(span.origins)] for span in self.spans],
            "linked": sorted(self.linked),
            "origins": [[each.path, each.is_linked, sorted(each.sources)] for each in table],
        }
        recording.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(recording.folder / _FILE, json.dumps(stored))

    def among(self, digests: Iterable[str], paths: Iterable[str] = ()) -> Iterator[Computed]:
        """The computed ones of the files with these digests, and of those that lie at `paths`."""
        earliest = min((span.start for span in self.spans), default=math.inf)
        for path in paths if self.spans else ():
            if os.path.exists(path) and (written := os.stat(path).st_ctime_ns) >= earliest:
                known = self.computed.get(file_digest(path) or "")
                origins = self.origins_at(os.path.realpath(path), written)
                if known or origins:
                    yield Computed(path, known.origins if known else origins)
        yield from (self.computed[digest] for digest in digests if digest in self.computed)

    def add(self, recording: Recording, runs: Sequence[ProgramRun], files: Files) -> None:
        """Follows one run of the build. The recording must still hold all of its steps."""
        flow = _Flow(self, recording, runs, files)
        while flow.spread():
            pass
        for digest, copies in files.items():
            if not flow.is_built(first := min(copies, key=lambda file: file.written)):
                self._set(digest, first.path, flow.computed_from(digest))
        for run in runs:
            for digest, path in run.made.items():
                self._set(digest, path, flow.behind_output(run, digest))
        links = [step for step in recording.producers.values() if step.linked]
        inputs = recording.behind(key for step in links for key in step.inputs.values())
        self.linked = {*self.linked, *inputs} & self.computed.keys()

    def _set(self, digest: str, path: str, origins: frozenset[Origin]) -> None:
        if origins:
            self.computed[digest] = Computed(path, origins)
        else:
            self.computed.pop(digest, None)

    def origins_at(self, path: str, written: int) -> frozenset[Origin]:
        spans = (s for s in self.spans if s.start <= written <= s.end and s.only_path in ("", path))
        return frozenset(origin for span in spans for origin in span.origins)


class _Flow:
    """What each program of one run has learnt, and since when."""

    def __init__(
        self, dataflow: Dataflow, recording: Recording, runs: Sequence[ProgramRun], files: Files
    ) -> None:
        self._dataflow, self._recording, self._runs, self._files = dataflow, recording, runs, files
        # A link's map, import library and the like, each with the program that it describes.
        self._by_products = {
            digest: step
            for step in recording.producers.values()
            for name, digest in step.outputs.items()
            if step.is_final_link and name != step.linked
        }
        self._sources = defaultdict(set)
        for each in recording.compiles:
            self._sources[each.digest].add(each.source_path)
        # The sources that a recorded step wrote, as `gen app.elf table.c` does.
        self._generated = {
            digest
            for digest, step in recording.producers.items()
            for name in step.outputs
            if step.outputs[name] == digest and source_kind(name)
        } | {each.generated for each in recording.compiles}
        self._readers: dict[ProgramRun, list[ProgramRun]] = defaultdict(list)  # Within each run.
        for run in (each for each in runs if each.read):
            for outer in (run, *run.ancestors()):
                self._readers[outer].append(run)
        self._origin = cache(self._origin_of)
        self._piped: dict[str, set[Origin]] = defaultdict(set)
        self._consumed = {run.stdin for run in runs}
        # What a shell took in through $(...), or any other program through a pipe of its own.
        self._captured: dict[ProgramRun, dict[Origin, int]] = defaultdict(dict)
        # An object depends on what its own compile read, whatever else ran at that time.
        self._objects: dict[str, set[Origin]] = {key: set() for run in runs for key in run.objects}
        self._compiled = {
            os.path.realpath(path): (run.started, path, digest)
            for run in runs
            for digest, path in run.made.items()
            if digest in self._sources
        }

    def is_built(self, file: SeenFile) -> bool:
        """Whether the recording knows how it was made. An archive counts by its members."""
        known = file.digest in self._sources or file.digest in self._recording.producers
        return known or bool(file.members)

    def computed_from(self, digest: str) -> frozenset[Origin]:
        """The origins of a file that is not built."""
        if link := self._by_products.get(digest):
            return self._origin(link.command.path(link.linked), (link.linked_digest,))
        if digest in self._objects:
            return frozenset(self._objects[digest])
        found: set[Origin] = set()
        for file in self._files[digest]:
            found |= self._dataflow.origins_at(file.path, file.written)
            started, path, compiled = self._compiled.get(file.path, (math.inf, "", ""))
            if file.written >= started:  # Something has patched the object where it lies.
                found |= self._origin(path, (compiled,))
        return frozenset(found)

    def spread(self) -> bool:
        """Takes what is known one step further. False if nothing more was learnt."""
        before = self._amount()
        for run in self._runs:
            learnt = dict.fromkeys(self.fed_to(run), run.started) | self._captured.get(run, {})
            for file in run.read:
                learnt |= dict.fromkeys(self._origins_in(run, file), max(run.started, file.written))
            if run.role is Role.LINKS:
                learnt = dict.fromkeys(self._described_by_link(run), run.started)
            # Files that a driver's own stages pass to each other are no inputs.
            starts = {key: r.found_until for r in (run, *run.ancestors()) for key in r.objects}
            for digest, start in starts.items():
                self._objects[digest] |= self.fed_to(run, before=start)
            if learnt:
                self._pass_on(run, learnt)
        return self._amount() != before

    def fed_to(self, run: ProgramRun, before: float = math.inf) -> frozenset[Origin]:
        """What a compile or a recorded step was given, and would not compute again if repeated.

        Files that were written after `before` do not count.
        """
        origins = set(self._piped.get(run.stdin, ()))
        for file in (each for each in run.read if each.written <= before):
            was_there = not self.is_built(file) and file.written <= run.found_until
            if was_there or run.role is Role.COMPILES:
                origins |= self._origins_in(run, file)
        for ancestor in run.ancestors() if self._captured else ():
            if run.has_numbers or ancestor.role is not Role.UNKNOWN:
                captured = self._captured.get(ancestor, {})
                origins.update(origin for origin in captured if captured[origin] <= run.started)
        return frozenset(origins)

    def behind_output(self, run: ProgramRun, digest: str) -> frozenset[Origin]:
        """The origins of a recorded output. gcc leaves the reading of a source to its stages."""
        return self.fed_to(run) | self.found_by(run) | self._objects.get(digest, set())

    def found_by(self, step: ProgramRun) -> frozenset[Origin]:
        """What a script, or a program that it runs, read without being given it by name.

        If the script is repeated, it finds the plain build's file there.
        """
        return frozenset(
            origin
            for run in (self._readers[step] if step.role in (Role.SHELL, Role.UNKNOWN) else ())
            for file in run.read
            if file.written <= step.found_until and file.path not in step.named
            for origin in self._origins_in(run, file)
        )

    def _described_by_link(self, run: ProgramRun) -> frozenset[Origin]:
        """What a link prints about. A map file counts too, if the program itself is thrown away."""
        made = [each for key, path in run.made.items() for each in self._origin(path, (key,))]
        if run.map_path and not run.made:
            taken = [key for file in run.given | run.read for key in (file.digest, *file.members)]
            inputs = self._origin(os.devnull, tuple(sorted(taken)))
            made = [each._replace(is_linked=True) for each in inputs]
            if made and run.map_path.startswith("/"):
                span = _Span(run.started, run.ended or math.inf, run.map_path, frozenset(made))
                self._dataflow.spans.add(span)
        is_redirected = any(each.stdout != run.stdout for each in run.ancestors())
        # A pipe is usually a log, unless the link is asked for its map there.
        is_kept = is_redirected and (run.stdout.startswith("/") or run.stdout == run.map_path)
        return frozenset(made if is_kept else ())

    def _origins_in(self, run: ProgramRun, file: SeenFile) -> frozenset[Origin]:
        if not self.is_built(file):
            return self.computed_from(file.digest)
        is_passed_on = file.path in run.named and file.digest not in self._generated
        if run.role is Role.LINKS or (run.role is Role.COMPILES and is_passed_on):
            return frozenset()
        return self._origin(file.path, (file.digest, *file.members))

    def _origin_of(self, path: str, digests: tuple[str, ...]) -> frozenset[Origin]:
        """A built file as an origin, unless no compile that was seen went into it."""
        behind = list(self._recording.behind(digests, through_programs=True))
        steps = filter(None, map(self._recording.producers.get, behind))
        sources = frozenset(source for key in behind for source in self._sources.get(key, ()))
        is_linked = any(step.is_final_link for step in steps)
        return frozenset([Origin(path, is_linked, sources)] if sources else [])

    def _pass_on(self, run: ProgramRun, learnt: Mapping[Origin, int]) -> None:
        only_path = run.stdout if run.role in (Role.PRINTS, Role.LINKS) else ""
        if run.role not in SCHEDULERS and (only_path or "/").startswith("/"):
            for start in set(learnt.values()):
                origins = frozenset(origin for origin in learnt if learnt[origin] == start)
                self._dataflow.spans.add(_Span(start, run.ended or math.inf, only_path, origins))
        if not run.stdout.startswith(("pipe:", "socket:")):
            return
        owner: ProgramRun | None = run
        while owner and owner.stdout == run.stdout:
            if owner.role in SCHEDULERS:
                return  # This is the build's log.
            owner = owner.parent
        if owner and run.stdout in self._consumed:
            self._piped[run.stdout].update(learnt)
        elif owner and owner.role is not Role.NINJA:
            for origin in learnt:
                self._captured[owner].setdefault(origin, run.started)

    def _amount(self) -> int:
        flows = (*self._piped.values(), *self._captured.values(), *self._objects.values())
        return len(self._dataflow.spans) + sum(map(len, flows))
