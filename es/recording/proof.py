"""Proving a recording: its link, and then its modules, must give the build's own file."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from es.binaries.elf import is_elf
from es.binaries.image_size import image_bytes
from es.compilers.base import Compiler
from es.errors import EsError, InputError
from es.jobs import Output
from es.linkers.reports import ListedInputs, listing_flags
from es.policy.policy import GCC
from es.processes.limited import run_tool
from es.project.link import ObjectEdit, SharingLink
from es.project.linker import LinkError
from es.project.undefined import is_hosted
from es.recording.artifact import Artifact, shown_path
from es.recording.difference import difference
from es.recording.feedback import Feedback
from es.recording.link import RecordedLink
from es.recording.modules import RecordedCorpus, write_modules
from es.recording.object_steps import ObjectSteps
from es.recording.recording import RecordedCompile, Recording, change_time, digest_of, file_digest
from es.recording.sharing import OtherLink, has_script, other_links
from es.runs.runner import JobRunner

_BY_HAND = "es_tune can search with a link that you give as --link_command; see docs/shrink.md."


@dataclass(frozen=True)
class ProvenBuild:
    """A corpus and a link that together give the artifact, and what qualifies that."""

    artifact: Artifact
    modules: RecordedCorpus
    link: RecordedLink
    linked: bytes  # The plain build, as the linker writes it.
    left_alone: Mapping[str, str]  # Why a compiled source stays as the build made it.
    caveats: Sequence[str]
    sharing_links: Sequence[SharingLink] = ()
    object_edits: Sequence[ObjectEdit] = ()
    finished: bytes | None = None  # What the later steps make of `linked`, if always the same.

    @property
    def is_elf(self) -> bool:
        return is_elf(self.linked)

    @property
    def fingerprint(self) -> str:
        """It changes with any module, and with whatever changes the size of their link."""
        size = image_bytes(self.linked, with_data=True)
        corpus, digests = self.modules.corpus, self.modules.digests
        if self.link.toolchain.name == GCC:  # Its objects for LTO differ in every build.
            digests = {}
        return digest_of(repr((corpus.fingerprint, digests, size)).encode())


def prove(
    recording: Recording,
    artifact: Artifact,
    toolchain: Compiler,
    runner: JobRunner,
    threads: int,
    outputs: Output = Output.NONE,
) -> ProvenBuild:
    """Raises an error that says where the files differ, if the link gives another size.

    The modules are compiled with `outputs`, so that a search can take them for its baseline.
    """
    proof, feedback = _Proof(recording, artifact, toolchain), Feedback(recording, artifact)
    linked, inputs = proof.link_again({})
    link = proof.finished_link(linked, feedback.stale_finishing())
    taken = _linked_compiles(recording, artifact, inputs)
    if not (compiles := [each for each in taken if each.compiler == toolchain.name]):
        cause = f"The link of {proof.name} takes no object that {toolchain.name} compiled."
        raise InputError(cause, _BY_HAND)
    modules = write_modules(recording, compiles, toolchain, threads)
    feedback.require_one_pass(modules.all_inputs)
    left_alone = dict(modules.skipped)
    unequal = proof.unequal_modules(modules, runner, outputs, linked)
    others = other_links(recording, artifact, compiles, toolchain)
    steps, is_bare = ObjectSteps(), not is_hosted(modules.corpus.modules[0].target)
    for step in (artifact.link, *(other.link.step for other in others)):
        steps.add(recording, step, needs_locals=is_bare or has_script(recording, step))
    unsafe = _in_unrepeatable_links(others, compiles, is_elf(linked), threads) | steps.unknown
    read = feedback.sources_to_leave_alone(modules.all_inputs)
    unsafe |= {each.digest: read[each.source_path] for each in compiles if each.source_path in read}
    unequal |= {name: unsafe[key] for name, key in modules.digests.items() if key in unsafe}
    left_alone |= {name: unequal[name] for name in sorted(unequal)}
    left_alone |= {shown_path(path): read[path] for path in sorted(feedback.hidden_sources())}
    left_alone |= {
        shown_path(each.source_path): f"{each.compiler} compiles it, and {toolchain.name} is tuned"
        for each in taken
        if each.compiler != toolchain.name
    }
    # A policy goes by source, so one that is compiled twice takes part with both or neither.
    repeated = [each for name, each in modules.compiles.items() if name not in unequal]
    unfit = {each.source_path for each in compiles if each not in repeated} if left_alone else set()
    fit = [each for each in repeated if each.source_path not in unfit]
    if not fit:
        name, reason = next(iter(left_alone.items()))
        raise EsError(f"No module of {proof.name} can be tuned. For {name}: {reason}.")
    if len(fit) < len(modules.compiles):
        modules = write_modules(recording, fit, toolchain, threads)
    link = replace(link, modules=modules.digests)
    sharing = [each for other in others if (each := other.sharing(modules.compiles))]
    edits = steps.by_module(modules.digests)
    return ProvenBuild(
        artifact, modules, link, linked, left_alone, proof.caveats, sharing, edits, proof.finished
    )


class _Proof:
    def __init__(self, recording: Recording, artifact: Artifact, toolchain: Compiler) -> None:
        self._recording, self._artifact = recording, artifact
        name, path = f"the build's link of {artifact.link.linked}", artifact.path.absolute()
        self.link = RecordedLink(name, recording, artifact.link, toolchain, path, artifact.digest)
        self.name = shown_path(artifact.path)
        self.caveats: list[str] = []
        self.finished: bytes | None = None

    def link_again(self, objects: Mapping[str, bytes]) -> tuple[bytes, ListedInputs]:
        """The linked file, and the linker's list of its inputs. `objects` go by digest."""
        link = replace(self.link, modules={digest: digest for digest in objects})
        with tempfile.TemporaryDirectory(prefix="es-link-") as scratch:
            output = Path(scratch, "image")
            flags = listing_flags(link.linker_words()[0])
            words, directory = link.command(objects, flags, Path(scratch), output)
            done = run_tool(words, scratch, cwd=directory, sandbox=link.sandbox(Path(scratch)))
            if done.returncode or not output.exists():
                said = os.fsdecode(done.stderr).strip()[-4000:]
                raise EsError(f"The link of {self.name} fails when run again:\n{said}\n", _BY_HAND)
            return output.read_bytes(), ListedInputs(os.fsdecode(done.stdout))

    def finished_link(self, linked: bytes, obstacle: str | None) -> RecordedLink:
        """The link with the steps that follow it, as far as they can be repeated."""
        artifact, theirs = self._artifact, self._artifact.path.read_bytes()
        if image_bytes(linked) is None:
            raise InputError(f"{self.name} is not ELF, Mach-O or WebAssembly.", _BY_HAND)
        try:
            if artifact.link.linked_digest not in self._recording.behind([artifact.digest]):
                raise LinkError("The step that did so was not seen.")
            if obstacle:
                raise LinkError(obstacle)
            ours = self.link.finished(linked)
        except LinkError as error:
            path = Path(artifact.link.command.path(artifact.link.linked))
            self.caveats.append(
                f"The build changes {self.name} after the link, in a way that es_shrink cannot "
                f"repeat, so it measures and leaves {path.name} as the linker writes it. {error}"
            )
            return replace(
                self.link, finished_path=path, finished_digest=artifact.link.linked_digest
            )
        if where := difference(theirs, ours):
            cause = f"Linked again from the build's own objects, {self.name} differs {where}."
            if image_bytes(theirs, with_data=True) != image_bytes(ours, with_data=True):
                raise EsError(cause, f"So no figure would describe your file. {_BY_HAND}")
            self.caveats.append(f"{cause} Its size is the same.")
        self.finished = ours if ours == theirs else None
        sizes = {image_bytes(file, with_data=True) for file in (linked, ours)} - {None}
        return replace(self.link, finishing_changes_size=len(sizes) > 1)

    def unequal_modules(
        self, modules: RecordedCorpus, runner: JobRunner, outputs: Output, linked: bytes
    ) -> dict[str, str]:
        """The modules that do not give the build's code, each with the reason."""
        listed, digests = modules.corpus.modules, modules.digests
        asked = outputs | Output.OBJECT
        results = runner.run([(module, module.job(outputs=asked)) for module in listed])
        unequal, objects = {}, {}
        for module, result in zip(listed, results, strict=True):
            theirs = self._recording.file(digests[module.name]).read_bytes()
            if result.failure:
                unequal[module.name] = result.failure.message.partition("\n")[0]
            elif image_bytes(theirs, with_data=True) != image_bytes(result.object, with_data=True):
                unequal[module.name] = "compiled again, it gives other code than the build's"
            elif theirs != result.object and (
                edited := self._edited_input(modules, module.name, theirs, result.object)
            ):
                unequal[module.name] = f"{shown_path(edited)} has changed since it was compiled"
            elif theirs != result.object:
                objects[digests[module.name]] = result.object
        if objects and (where := difference(linked, self.link_again(objects)[0])):
            hint = " __DATE__ and __TIME__ do this." if is_elf(linked) and "rodata" in where else ""
            self.caveats.append(f"Compiled again, {self.name} differs {where}.{hint}")
        return unequal

    def _edited_input(
        self, modules: RecordedCorpus, name: str, theirs: bytes, ours: bytes
    ) -> str | None:
        """A source or header that is newer than the build's object, if the code differs too."""
        compiled = modules.compiles[name]
        is_left = file_digest(compiled.output) == compiled.digest
        made = change_time(compiled.output if is_left else self._recording.file(compiled.digest))
        edited = next((path for path in modules.inputs[name] if change_time(path) > made), None)
        return edited if edited and difference(theirs, ours) else None


def _in_unrepeatable_links(
    others: Sequence[OtherLink], compiles: Sequence[RecordedCompile], needs_elf: bool, threads: int
) -> dict[str, str]:
    """The objects that another link takes which cannot be checked, by digest, with the reason."""
    own = {each.digest for each in compiles}
    taking = [other for other in others if other.digests & own]
    executor = ThreadPoolExecutor(threads)
    try:
        reasons = executor.map(lambda other: other.reason_not_to_repeat(needs_elf), taking)
        return {
            digest: f"{other.name} takes its object too, and that link {reason}"
            for other, reason in zip(taking, reasons, strict=True)
            for digest in (other.digests if reason else ())
        }
    finally:
        executor.shutdown(cancel_futures=True)


def _linked_compiles(
    recording: Recording, artifact: Artifact, inputs: ListedInputs
) -> list[RecordedCompile]:
    """The artifact's compiles, less the members of archives that the linker did not take."""
    used = []
    for name, digest in artifact.link.inputs.items():
        if digest in recording.archives and digest not in recording.producers:
            members = recording.archives[digest]
            used += [key for member, key in members if inputs.may_hold(name, member)]
        else:
            used.append(digest)
    loaded = set(recording.behind(used))
    return [each for each in artifact.compiles if each.digest in loaded]
