"""Running the user's build again with other objects, in a private view of its folders.

This is for a build that computes something from a link, such as a table of addresses or a
checksum. Its scripts can pass that on in any way, so only the build itself can make it again.
"""

import json
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from es.binaries.elf import is_elf
from es.binaries.image_size import image_bytes
from es.compilers.base import Compiler
from es.linkers.words import script_text
from es.processes.limited import run_tool
from es.processes.watchdog import watched_folder
from es.project.linker import LinkError
from es.recording import rerun_worker as worker
from es.recording.artifact import Artifact, elf_behind, shown_path
from es.recording.private_view import UNAVAILABLE, in_private_view
from es.recording.recorder import BuildCommand
from es.recording.recording import RecordedCompile, RecordedStep, Recording, digest_of, read_step
from es.recording.replay import Replay
from es.recording.step_sandbox import first_denial, name_of, require_sandbox


class RerunResult(NamedTuple):
    """The artifact that a rerun made, and the linked file that it came from."""

    finished: bytes
    linked: bytes
    elf: bytes  # The ELF file behind a raw or hex image, if the build leaves it.

    @property
    def size(self) -> int:
        """A raw or hex image is measured in the file that it came from."""
        return image_bytes(self.finished, True) or image_bytes(self.linked, True) or 0


@dataclass
class Rerun:
    """One artifact's build. `objects` are given by the digest of the object that each replaces."""

    recording: Recording
    artifact: Artifact
    toolchain: Compiler
    compiles: Sequence[RecordedCompile]  # Those whose objects may be replaced.
    computed: Collection[str]  # The paths of the files that the build must make again.
    # What `plain` finds out:
    unsteady: dict[str, str] = field(default_factory=dict)  # Why each source must not be tuned.
    links: list[RecordedStep] = field(default_factory=list)  # All that take those objects.
    # Those of the last run with other objects. A script that the build computes may differ there.
    last_links: list[RecordedStep] = field(default_factory=list)
    _varying: set[str] = field(default_factory=set)  # Objects that no two builds make alike.
    _plain: RerunResult | None = None
    _last: tuple[Mapping[str, bytes], RerunResult] | None = None

    def plain(self) -> RerunResult:
        """Runs the build with its own objects. Raises LinkError if that cannot be done safely."""
        if self._plain:
            return self._plain
        with self._whole_build({}) as (report, outcome, scratch):
            seen = defaultdict(set)
            for source, *rest in report["compiles"]:
                seen[source].add(tuple(rest))
            for each in self.compiles:
                self._compare(each, seen[each.source_path])
            made = {digest for each in self.compiles for *_, digest in seen[each.source_path]}
            self.links = self._links_taking(made, report, scratch)
        self._plain = outcome
        return outcome

    def whole(self, objects: Mapping[str, bytes]) -> RerunResult:
        """What the build makes if its compiles give these objects. Nothing in it is stale."""
        objects = {key: content for key, content in objects.items() if digest_of(content) != key}
        if not objects:
            return self.plain()
        if (last := self._last) and last[0] == objects:
            return last[1]
        with self._whole_build(objects) as (report, outcome, scratch):
            self._require_substituted(objects, report)
            self.last_links = self._links_taking(
                {*map(digest_of, objects.values())}, report, scratch
            )
        self._last = (objects, outcome)
        return outcome

    def jobs(self, tuned: Collection[str]) -> list[BuildCommand]:
        """What make or ninja ran from the first link of these objects to the artifact's own."""
        sources = {each.source_path for each in self.compiles if each.digest in tuned}

        def takes_them(link: RecordedStep) -> bool:
            behind = self.recording.behind(link.inputs.values())
            return link.is_final_link and any(digest in tuned for digest in behind)

        jobs = list(self.artifact.run.jobs.values())
        linking = [at for at, job in enumerate(jobs) if any(map(takes_them, job.links))]
        last = next((at for at in linking if self.artifact.link in jobs[at].links), None)
        if last is None or any(jobs[at].sources & sources for at in linking if at <= last):
            return []
        return [job for job in jobs[linking[0] : last + 1] if not job.sources & sources]

    def linked_bytes(self, jobs: Sequence[BuildCommand], objects: Mapping[str, bytes]) -> int:
        """Runs only these jobs. That gives the size quickly, but no file that could be trusted."""
        with watched_folder("es-rerun-") as scratch:
            replay = Replay(self.recording, self.toolchain, objects, scratch)
            copies = _written(objects, scratch)
            files = {
                each.output: copies[each.digest]
                for each in self.compiles
                if each.digest in copies and os.path.exists(each.output)
            }
            files |= {path: str(copy) for path, copy in replay.inputs(self.artifact.link).items()}
            processes = (job.process for job in jobs)
            commands = [(p.executable, p.words, p.directory, p.environment) for p in processes]
            self._run({"files": files, "jobs": commands}, scratch)
            return image_bytes((scratch / worker.LINKED).read_bytes(), with_data=True) or 0

    def _links_taking(
        self, digests: set[str], report: Mapping[str, Any], scratch: Path
    ) -> list[RecordedStep]:
        """Their scripts are kept, since the build may delete or compute them."""
        taking = (step for step, behind in report["links"] if not digests.isdisjoint(behind))
        links, kept = [read_step(**step) for step in taking], Recording(scratch / worker.RECORDING)
        for file in {kept.file(key) for step in links for key in step.inputs.values()}:
            if file.is_file() and script_text(str(file)):
                self.recording.keep(file.read_bytes())
        return links

    def _compare(self, each: RecordedCompile, seen: Collection[tuple[str, ...]]) -> None:
        """Every link must take the same code, or the addresses of one would not suit the next."""
        commands = {(identity, words) for identity, words, _ in seen}
        if not commands:
            self.unsteady[each.source_path] = "the build does not compile it when it is run again"
        elif commands != {(each.identity, each.words_digest)}:
            reason = "the build links more than once, and does not always compile it alike"
            self.unsteady[each.source_path] = reason
        elif {digest for *_, digest in seen} != {each.digest}:
            self._varying.add(each.digest)

    def _require_substituted(self, objects: Mapping[str, bytes], report: Mapping[str, Any]) -> None:
        behind = next(set(keys) for step, keys in report["links"][::-1] if self._is_own(step))
        own = {each.digest for each in self.artifact.compiles}
        for each in (each for each in self.compiles if each.digest in objects):
            seen = [row[2:] for row in report["compiles"] if row[1] == each.identity]
            name = shown_path(each.source_path)
            for words, digest in seen:
                if words != each.words_digest or each.digest not in (digest, *self._varying):
                    raise LinkError(f"{name} depends on something that is computed from a link.")
            is_taken = digest_of(objects[each.digest]) in behind and each.digest not in behind
            if not seen or (each.digest in own and not is_taken):
                raise LinkError(f"Run again, the build does not compile and link {name} anew.")

    def _is_own(self, stored: Mapping[str, Any]) -> bool:
        step = read_step(**stored)
        return step.command.path(step.linked) == self._linked_path

    @property
    def _linked_path(self) -> str:
        return self.artifact.link.command.path(self.artifact.link.linked)

    @contextmanager
    def _whole_build(
        self, objects: Mapping[str, bytes]
    ) -> Iterator[tuple[dict[str, Any], RerunResult, Path]]:
        finished = os.path.realpath(self.artifact.path)
        elf = os.path.realpath(elf_behind(self.recording, self.artifact)[0])
        outputs = [each.output for each in self.compiles]
        with watched_folder("es-rerun-") as scratch:
            copies = _written(objects, scratch)
            order = {
                "command": self.artifact.run.command,
                "results": {worker.FINISHED: finished, worker.ELF: elf},
                "stale": [finished, elf, self._linked_path, *self.computed, *outputs],
                "sources": [each.source_path for each in self.compiles],
                "objects": {
                    c.identity: copies[c.digest] for c in self.compiles if c.digest in copies
                },
            }
            report = self._run(order, scratch)
            files = [scratch / worker.FINISHED, scratch / worker.LINKED]
            if not all(map(Path.exists, files)):
                name = shown_path(self.artifact.path)
                raise LinkError(f"Run again, the build does not make {name} anew.")
            left = (scratch / worker.ELF).read_bytes() if (scratch / worker.ELF).exists() else b""
            made, linked = map(Path.read_bytes, files)
            yield report, RerunResult(made, linked, left if is_elf(left) else b""), scratch

    def _run(self, order: Mapping[str, Any], scratch: Path) -> dict[str, Any]:
        require_sandbox("The build")
        command = [sys.executable, "-P", "-m", worker.__name__, str(scratch)]
        done = run_tool(
            in_private_view(command, scratch.resolve(), self._folders()),
            scratch,
            input=json.dumps({**order, "linked": self._linked_path}).encode(),
        )
        printed = os.fsdecode(done.stdout + done.stderr).strip()[-2000:]
        if done.returncode == UNAVAILABLE:
            raise LinkError(
                "The build is not run again, since it would write to your tree: this system "
                f"allows no overlay in a mount namespace ({printed})."
            )
        if done.returncode:
            raise LinkError(f"The build cannot be run again:\n{printed}")
        report: dict[str, Any] = json.loads((scratch / worker.REPORT).read_bytes())
        step = name_of(report["failed"]) if report["failed"] else "A step"
        if denial := first_denial(done.stdout + done.stderr):
            raise LinkError(
                f"{step} writes outside the build's folders, or uses the network ({denial})."
            )
        if report["failed"]:
            raise LinkError(f"{step} fails when the build is run again:\n{printed}")
        return report

    def _folders(self) -> list[str]:
        """Those that the build writes to, starting with the artifact's."""
        paths = [str(self.artifact.path), self._linked_path, *self.computed]
        paths += [each.output for each in self.compiles]
        named = [*(os.path.dirname(os.path.realpath(path)) for path in paths), os.getcwd()]
        shared, found = {"/", os.path.realpath(tempfile.gettempdir())}, []
        for folder in [*named, *sorted(self.artifact.run.folders)]:
            while not os.path.isdir(folder):
                folder = os.path.dirname(folder)
            found.append(folder)
        return list(dict.fromkeys([found[0], *(each for each in found if each not in shared)]))


def _written(objects: Mapping[str, bytes], scratch: Path) -> dict[str, str]:
    for digest, content in objects.items():
        (scratch / digest).write_bytes(content)
    return {digest: str(scratch / digest) for digest in objects}
