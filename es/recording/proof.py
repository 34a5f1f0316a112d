"""Proving a recording: its link, and then its modules, must give the build's own file."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import CompletedProcess

from es.binaries.elf import is_elf
from es.binaries.image_size import image_bytes
from es.compilers.base import Compiler
from es.errors import EsError, InputError
from es.jobs import Output
from es.linkers.reports import ListedInputs, listing_flags
from es.policy.policy import GCC
from es.processes.limited import run_tool
from es.project.link import LinkPlan, ObjectEdit, SharingLink
from es.project.linker import LinkError, LinkRunner
from es.project.undefined import is_hosted
from es.recording.artifact import Artifact, elf_behind, shown_path
from es.recording.difference import difference
from es.recording.feedback import Feedback
from es.recording.link import RecordedLink
from es.recording.modules import RecordedCorpus, write_modules
from es.recording.object_steps import ObjectSteps
from es.recording.recording import (
    RecordedCompile,
    RecordedStep,
    Recording,
    change_time,
    digest_of,
    file_digest,
)
from es.recording.rerun import Rerun
from es.recording.rerun_link import RerunLink, rerun_link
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
    computed: Sequence[RecordedCompile] = ()  # They take something from an earlier link.
    companions: Sequence["ProvenBuild"] = ()  # Further artifacts, which have the same `modules`.

    @property
    def images(self) -> list["ProvenBuild"]:
        """Every artifact of the result, the first one first."""
        return [self, *self.companions]

    @property
    def compiles(self) -> list[RecordedCompile]:
        """Those of all artifacts, less the ones whose text changes with the result."""
        found = {id(each): each for image in self.images for each in image.artifact.compiles}
        return [each for each in found.values() if each not in self.computed]

    @property
    def rerun_links(self) -> list[RecordedStep]:
        """The links of the tuned objects, if the build must be run again to finish an artifact."""
        links = (image.link for image in self.images)
        return [step for link in links if isinstance(link, RerunLink) for step in link.rerun.links]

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
        others = [each.fingerprint for each in self.companions]
        return digest_of(repr((corpus.fingerprint, digests, size, *others)).encode())


def prove(
    recording: Recording,
    artifact: Artifact,
    toolchain: Compiler,
    runner: JobRunner,
    threads: int,
    outputs: Output = Output.NONE,
    companions: Sequence[Artifact] = (),
) -> ProvenBuild:
    """Raises an error that says where the files differ, if a link gives another size.

    The modules are compiled with `outputs`, so that a search can take them for its baseline.
    """
    artifacts = [artifact, *companions]
    sources = {each.source_path for image in artifacts for each in image.compiles}
    proofs = [_Proof(recording, image, toolchain, sources) for image in artifacts]
    first, taken = proofs[0], list({c.digest: c for each in proofs for c in each.taken}.values())
    tuned = {each.name for each in toolchain.members}
    compiles = [each for each in taken if each.compiler in tuned]
    modules = write_modules(recording, compiles, toolchain, threads)
    if companions:
        _require_one_target(proofs, modules)
    computed = [
        each
        for image in artifacts
        for each in image.compiles
        if first.feedback.is_computed(each, modules.inputs_of(each))
    ]
    left_alone = dict(modules.skipped)
    unequal = first.unequal_modules(modules, runner, outputs)
    others = other_links(recording, artifact, compiles, toolchain)
    steps, is_bare = ObjectSteps(), not is_hosted(modules.corpus.modules[0].target)
    for step in (artifact.link, *(other.link.step for other in others)):
        steps.add(recording, step, needs_locals=is_bare or has_script(recording, step))
    unsafe = _in_unrepeatable_links(others, compiles, is_elf(first.linked), threads) | steps.unknown
    read: dict[str, str] = {}
    for proof in proofs:
        proof.try_rerun([each for each in compiles if each not in computed], modules.all_inputs)
        read |= proof.rerun.unsteady if proof.rerun else {}
        read |= proof.feedback.sources_to_leave_alone(modules.all_inputs)
    read |= {each.source_path: "the build computes it from an earlier link" for each in computed}
    unsafe |= {each.digest: read[each.source_path] for each in compiles if each.source_path in read}
    unequal |= {name: unsafe[key] for name, key in modules.digests.items() if key in unsafe}
    left_alone |= {name: unequal[name] for name in sorted(unequal)}
    hidden = sorted(path for proof in proofs for path in proof.feedback.hidden_sources())
    left_alone |= {shown_path(path): read[path] for path in hidden}
    left_alone |= {
        shown_path(each.source_path): f"{each.compiler} compiles it, and {toolchain.name} is tuned"
        for each in taken
        if each.compiler not in tuned
    }
    # A policy goes by source, so one that is compiled twice takes part with both or neither.
    repeated = [each for name, each in modules.compiles.items() if name not in unequal]
    unfit = {each.source_path for each in compiles if each not in repeated} if left_alone else set()
    fit = [each for each in repeated if each.source_path not in unfit]
    if not fit:
        name, reason = next(iter(left_alone.items()))
        raise EsError(f"No module of {first.name} can be tuned. For {name}: {reason}.")
    if len(fit) < len(modules.compiles):
        modules = write_modules(recording, fit, toolchain, threads)
    # An option that only one link got would move what an earlier link has placed.
    has_rerun = any(proof.rerun for proof in proofs)
    own, *rest = (proof.proven(modules, has_rerun or proof is not first) for proof in proofs)
    links = [each.link for each in rest]
    return replace(
        own,
        left_alone=left_alone,
        sharing_links=[s for other in others if (s := other.sharing(modules.compiles, links))],
        object_edits=steps.by_module(modules.digests),
        computed=computed,
        companions=rest,
    )


def _require_one_target(proofs: Sequence["_Proof"], modules: RecordedCorpus) -> None:
    """A result has one set of options, and each option is for some targets only."""
    targets = {modules.digests[module.name]: module.target for module in modules.corpus.modules}
    first, *others = (
        (
            proof.name,
            min((targets[c.digest] for c in proof.taken if c.digest in targets), default=""),
        )
        for proof in proofs
    )
    for name, target in others:
        if target != first[1]:
            raise InputError(
                f"{first[0]} is built for {first[1]}, and {name} for {target or 'another target'}.",
                "Run es_shrink once for each, with the same --output_path.",
            )


class _Proof:
    """One artifact, linked again from the build's own objects. `sources` may be tuned."""

    def __init__(
        self, recording: Recording, artifact: Artifact, toolchain: Compiler, sources: set[str]
    ) -> None:
        self._recording, self._artifact = recording, artifact
        name, path = f"the build's link of {artifact.link.linked}", artifact.path.absolute()
        self.link = RecordedLink(name, recording, artifact.link, toolchain, path, artifact.digest)
        self.name = shown_path(artifact.path)
        self.feedback = Feedback(recording, artifact, sources)
        self.rerun: Rerun | None = None
        self._caveats: list[str] = []
        self._unfinished: str | None = None  # Why the steps after the link cannot be replayed.
        self._is_multi_pass = False
        self._finished: bytes | None = None
        self.linked, inputs = self.link_again({})
        self.link = self._finished_link()
        self.taken = _linked_compiles(recording, artifact, inputs)
        if {c.compiler for c in self.taken}.isdisjoint(each.name for each in toolchain.members):
            cause = f"The link of {self.name} takes no object that {toolchain.name} compiled."
            raise InputError(cause, _BY_HAND)

    def try_rerun(self, compiles: Sequence[RecordedCompile], headers: Sequence[str]) -> None:
        """Runs the build again, if nothing less can make the artifact from other objects."""
        earlier = self.feedback.earlier_link(headers)
        if not (earlier or self._unfinished):
            return
        artifact, computed = self._artifact, self.feedback.computed_paths()
        if not artifact.run.command:  # The recording was opened without its build.
            cause = f"Only its own build can finish {self.name}. {earlier or self._unfinished}"
            raise InputError(cause, "Leave this program out.")
        rerun = Rerun(self._recording, artifact, self.link.toolchain, compiles, computed)
        try:
            theirs, ours = artifact.file.read_bytes(), rerun.plain().finished
            if where := difference(theirs, ours):
                cause = f"Run again, the build makes {self.name} differ {where}."
                if (image_bytes(theirs, True) or len(theirs)) != (
                    image_bytes(ours, True) or len(ours)
                ):
                    raise LinkError(cause)
                self._caveats.append(f"{cause} Its size is the same.")
        except LinkError as error:
            if earlier:
                raise InputError(
                    f"{earlier} That would be stale in a smaller program, and es_shrink cannot "
                    f"make it again. {error}",
                    "\nGive a build command that only builds, and compiles everything. Or turn "
                    "off the feature that needs the earlier link.",
                ) from None
            self._caveats.append(f"{self._unfinished} {error}")
            return
        self.rerun, self._is_multi_pass = rerun, bool(earlier)

    def proven(self, modules: RecordedCorpus, is_plain: bool) -> ProvenBuild:
        link = replace(self.link, modules=modules.digests, is_plain=is_plain)
        if self.rerun:
            files = map(self._recording.file, self.feedback.computed_objects())
            objects = [file.read_bytes() for file in files if file.exists()]
            link = rerun_link(link, self.rerun, modules.compiles, objects, self._is_multi_pass)
        finished = None if self.rerun else self._finished
        link = self._with_elf(link)
        return ProvenBuild(
            self._artifact, modules, link, self.linked, {}, self._caveats, finished=finished
        )

    def _with_elf(self, link: RecordedLink) -> RecordedLink:
        """A raw or hex image comes with its ELF file, but only as the build itself leaves that."""
        is_converted = link.finished_digest != link.step.linked_digest and is_elf(self.linked)
        if not is_converted or image_bytes(self._artifact.file.read_bytes()) is not None:
            return link
        path, digest = elf_behind(self._recording, self._artifact)
        is_unchanged = file_digest(path) in (digest, None, self._artifact.digest)
        if self.rerun:
            is_known = bool(self.rerun.plain().elf) or (
                is_unchanged and digest == link.step.linked_digest
            )
        else:
            is_known = is_unchanged
        return replace(link, elf_path=Path(path), elf_digest=digest) if is_known else link

    def link_again(self, objects: Mapping[str, bytes]) -> tuple[bytes, ListedInputs]:
        """The linked file, and the linker's list of its inputs. `objects` go by digest."""
        link = replace(self.link, modules={digest: digest for digest in objects})
        with tempfile.TemporaryDirectory(prefix="es-link-") as scratch:
            output = Path(scratch, "image")

            def link_with(*added: str) -> CompletedProcess[bytes]:
                output.unlink(missing_ok=True)
                flags = [*listing_flags(link.linker_words()[0]), *added]
                words, directory = link.command(objects, flags, Path(scratch), output)
                return run_tool(words, scratch, cwd=directory, sandbox=link.sandbox(Path(scratch)))

            done = link_with()
            if done.returncode and self._artifact.overflows:
                runner, printed = LinkRunner(link.toolchain, link), os.fsdecode(done.stderr)
                done = link_with(*runner.forcing_flags(printed, LinkPlan(objects), Path(scratch)))
            if done.returncode or not output.exists():
                said = os.fsdecode(done.stderr).strip()[-4000:]
                raise EsError(f"The link of {self.name} fails when run again:\n{said}\n", _BY_HAND)
            return output.read_bytes(), ListedInputs(os.fsdecode(done.stdout))

    def _finished_link(self) -> RecordedLink:
        """The link with the steps that follow it, as far as they can be replayed."""
        artifact, linked, theirs = self._artifact, self.linked, self._artifact.file.read_bytes()
        if image_bytes(linked) is None:
            raise InputError(f"{self.name} is not ELF, Mach-O or WebAssembly.", _BY_HAND)
        try:
            if artifact.link.linked_digest not in self._recording.behind([artifact.digest]):
                raise LinkError("The step that did so was not seen.")
            if obstacle := self.feedback.stale_finishing():
                raise LinkError(obstacle)
            ours = self.link.finished(linked)
        except LinkError as error:
            path = Path(artifact.link.command.path(artifact.link.linked))
            self._unfinished = (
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
            self._caveats.append(f"{cause} Its size is the same.")
        self._finished = ours if ours == theirs else None
        sizes = {image_bytes(file, with_data=True) for file in (linked, ours)} - {None}
        return replace(self.link, finishing_changes_size=len(sizes) > 1)

    def unequal_modules(
        self, modules: RecordedCorpus, runner: JobRunner, outputs: Output
    ) -> dict[str, str]:
        """The modules that do not give the build's code, each with the reason."""
        listed, digests, linked = modules.corpus.modules, modules.digests, self.linked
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
            self._caveats.append(f"Compiled again, {self.name} differs {where}.{hint}")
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
