"""The link of an artifact that only the build itself can finish, and what a trial pays for it."""

import contextlib
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from es.binaries.image_size import image_bytes
from es.errors import EsError, MachineError
from es.project.link import LinkPlan
from es.project.linker import LinkError, LinkRunner
from es.recording.from_source import compile_in
from es.recording.link import RecordedLink
from es.recording.recorder import BuildCommand
from es.recording.recording import RecordedCompile
from es.recording.rerun import Rerun, RerunResult
from es.recording.tables import ComputedTables

# It adds functions and moves the others, as a trial may.
_PROBE = """\
__attribute__((used, retain)) static int es_probe_local(volatile int *p) { return *p + 31 * *p; }
__attribute__((used, retain)) int es_probe_global(volatile int *p) { return *p * 77 + *p / 3; }
"""


@dataclass(frozen=True, kw_only=True)
class RerunLink(RecordedLink):
    """The last link alone has stale inputs, so a file that anyone sees comes from a whole rerun."""

    rerun: Rerun
    # If the computed parts always have one size, what they add to that of the last link alone.
    fixed_extra_bytes: int | None = None
    # If there are any, they give the size without the whole build.
    jobs: Sequence[BuildCommand] = ()
    is_for_search: bool = False

    def for_search(self, keeps_symbols: bool) -> RecordedLink:
        return replace(self, keeps_symbols=keeps_symbols, is_for_search=True)

    def shipped(self, image: Path, objects: Mapping[str, bytes]) -> Path:
        return self._write_shipped(image, self._outcome(objects).finished)

    def elf_file(self, image: Path, objects: Mapping[str, bytes]) -> bytes:
        outcome = self._outcome(objects)
        return outcome.elf or outcome.linked

    def shipped_bytes(self, image: Path, objects: Mapping[str, bytes]) -> int:
        if self.is_for_search and self.fixed_extra_bytes is not None:
            return (image_bytes(image.read_bytes(), True) or 0) + self.fixed_extra_bytes
        if self.is_for_search and self.jobs:
            return self.rerun.linked_bytes(self.jobs, self._by_digest(objects))
        return self._outcome(objects).size

    def _outcome(self, objects: Mapping[str, bytes]) -> RerunResult:
        outcome = self.rerun.whole(self._by_digest(objects))
        if wrong := self.tables.wrong_entry(outcome.linked):
            raise LinkError(wrong, "Protect that function with --keep_functions.")
        return outcome


def rerun_link(
    last: RecordedLink,
    rerun: Rerun,
    modules: Mapping[str, RecordedCompile],
    computed: Iterable[bytes],
    is_multi_pass: bool,
) -> RerunLink:
    """Finds out whether a trial must pay for more than the `last` link, and for how much.

    `computed` are the objects that the build computes from an earlier link.
    """
    artifact, plain = rerun.artifact, rerun.plain()
    path, digest = artifact.path.absolute(), artifact.digest
    own = replace(last, finished_path=path, finished_digest=digest, finishing_changes_size=False)
    link = RerunLink(**{f.name: getattr(own, f.name) for f in fields(own)}, rerun=rerun)
    usual = _size_alone(own, {})
    is_link_judge = plain.size == image_bytes(plain.linked, True)
    if is_multi_pass and is_link_judge and (jobs := rerun.jobs(set(last.modules.values()))):
        with contextlib.suppress(LinkError):
            if rerun.linked_bytes(jobs, {}) == plain.size:
                link = replace(link, jobs=jobs)
    is_raw = image_bytes(plain.finished) is None
    is_fixed = (is_raw and not is_multi_pass) or _ignores_probe(link, own, modules, usual)
    return replace(
        link,
        fixed_extra_bytes=plain.size - usual if is_fixed else None,
        tables=ComputedTables.of(computed, plain.linked, is_fixed),
    )


def _size_alone(link: RecordedLink, objects: Mapping[str, bytes]) -> int:
    return LinkRunner(link.toolchain, link).linked_bytes(LinkPlan(objects))


def _ignores_probe(
    link: RerunLink, last: RecordedLink, modules: Mapping[str, RecordedCompile], usual: int
) -> bool:
    """Whether more functions, at other addresses, leave the size of the computed parts as it is."""
    recording, own = link.recording, link.rerun.artifact.compiles
    name = max(
        modules, key=lambda n: (modules[n] in own, recording.file(modules[n].digest).stat().st_size)
    )
    each = modules[name]
    try:
        with tempfile.TemporaryDirectory(prefix="es-probe-") as scratch:
            Path(scratch, "probe.h").write_text(_PROBE)
            flags = ["-w", "-fno-function-sections", "-include", f"{scratch}/probe.h"]
            probe = {name: compile_in(Path(scratch), recording, each, [], {}, flags)[0]}
        growth = _size_alone(last, probe) - usual
        whole_growth = _size_alone(link.for_search(False), probe) - link.rerun.plain().size
    except MachineError:
        raise
    except EsError:  # The probe may not fit the memory, for one.
        return False
    return growth == whole_growth != 0
