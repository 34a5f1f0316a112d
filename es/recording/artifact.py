"""Choosing the file to shrink, or saying what to run so that there is one."""

import contextlib
import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from es.binaries import lto
from es.binaries.archives import is_archive
from es.binaries.elf import is_elf
from es.compilers.base import Compiler, find_compiler
from es.compilers.gnu_driver import OBJECT_SUFFIXES
from es.compilers.mixed.toolchain import pair_of
from es.errors import EsError, InputError, abbreviated_list
from es.policy.options import MIXED
from es.policy.policy import CLANG, GCC
from es.recording.build_system import (
    BuildSystem,
    ShrinkCommand,
    build_system_of,
    folder_in,
    make_folder_of,
)
from es.recording.dataflow import Dataflow
from es.recording.recorder import BuildRun
from es.recording.recording import IN_PLACE, RecordedCompile, RecordedStep, Recording, file_digest
from es.tool_names import CACHES, c_driver, tool_name

KEEP_GOING = "To have the build reach its other links, give ninja -k 0, or let a script go on."
_WINDOWS_EMULATIONS = frozenset({"i386pe", "i386pep", "thumb2pe", "arm64pe", "arm64ecpe"})


@dataclass(frozen=True)
class Artifact:
    """The file to shrink, with the link that it came from."""

    path: Path
    digest: str
    link: RecordedStep
    compiles: Sequence[RecordedCompile]  # Of the objects that the link was given.
    run: BuildRun = field(repr=False, compare=False)

    @property
    def overflows(self) -> bool:
        """Whether the build could not link it, so that `file` was linked by force."""
        return self.path in self.run.forced_images

    @property
    def file(self) -> Path:
        return self.run.forced_images.get(self.path, self.path)


@dataclass(frozen=True)
class RecordedBuild:
    """A recording, with the command and the run that last added to it."""

    recording: Recording
    run: BuildRun
    command: ShrinkCommand

    def artifact(self, named: Path | None) -> Artifact:
        """Raises an error that gives the next command, if the build left nothing to shrink."""
        forced = self._overflowing(named)
        if self.run.exit_code and not (forced or (named and self.run.forced_images)):
            raise EsError(
                f"The build failed with exit code {self.run.exit_code}; its output is above."
                + _about_privileges(self.run),
                f"Once it works, run:\n  {self.command}",
            )
        path = forced or (_behind_libtool_wrapper(named) if named else self._only_program())
        digest = file_digest(self.run.forced_images.get(path, path))
        link = self._link_of(path, digest)
        if not (link and digest):
            raise self._not_linked(path)
        if not _WINDOWS_EMULATIONS.isdisjoint(link.command.words):
            raise _for_windows(f"{shown_path(path)} is linked for MinGW")
        artifact = Artifact(path, digest, link, compiles_in(self.recording, link), self.run)
        self._require_every_compile(artifact)
        return artifact

    def artifacts(self, named: Sequence[Path]) -> list[Artifact]:
        """With no names, the only program that the build links."""
        found = [self.artifact(path) for path in named] or [self.artifact(None)]
        for one, other in combinations(found, 2):
            if one.link is other.link:
                names = f"{shown_path(one.path)} and {shown_path(other.path)}"
                raise InputError(f"{names} come from the same link.", "Name only one of them.")
        return found

    def toolchain(self, artifact: Artifact, preferred: str = MIXED) -> Compiler:
        """The `preferred` compiler if the artifact has it, or else the one with the most objects.

        In a tie, written sources come before generated ones, and then clang before gcc.
        """
        ranked = sorted(artifact.compiles, key=lambda each: (bool(each.generated), each.compiler))
        uses = Counter((each.compiler, c_driver(each.command.words[0])) for each in ranked)
        programs = dict(key for key, _ in reversed(uses.most_common()))
        # An LTO link runs one compiler's code generator.
        has_lto = any(word.startswith("-flto") for each in ranked for word in each.command.words)
        has_both = len({each.compiler for each in ranked if not each.generated}) > 1
        if preferred == MIXED and has_both and not has_lto:
            with contextlib.suppress(InputError):  # One of them may be too old.
                return pair_of(*(find_compiler(name, programs[name]) for name in (CLANG, GCC)))
        name = preferred if preferred in programs else uses.most_common(1)[0][0][0]
        try:
            return find_compiler(name, programs[name])
        except InputError as error:
            if name != CLANG:
                raise
            command = self.command.with_clang(self.system(artifact.link))
            fix = (
                f"Install clang 19 or later, or fetch it with es_toolchain. Then run:\n  {command}"
            )
            raise InputError(error.cause, fix) from None

    @property
    def programs(self) -> dict[str, RecordedStep]:
        return programs_of(self.recording)

    def system(self, link: RecordedStep | None = None) -> BuildSystem:
        if link:
            return build_system_of(link.command.directory, link.make_folder)
        make_folder = next(filter(None, map(make_folder_of, self.run.programs)), "")
        return build_system_of(folder_in(self.command.build, os.getcwd()), make_folder)

    def unseen_inputs(self, link: RecordedStep) -> dict[str, str]:
        """The link's compiled objects that no recorded build compiled, by name, with digests.

        They are prebuilt, or were up to date. Files outside the project are left out.
        """
        recording, unseen = self.recording, {}
        known = {*(each.digest for each in recording.compiles), *recording.producers}
        roots = (Path.cwd(), Path(link.command.directory))
        for name, digest in link.inputs.items():
            path = Path(link.command.path(name))
            if digest in recording.archives:
                for member, key in recording.archives[digest]:
                    if key not in known and _is_compiled(recording.file(key)):
                        unseen[f"{shown_path(path)}({member})"] = key
            elif (
                digest not in known
                and path.suffix in (*OBJECT_SUFFIXES, ".a")
                and self._is_old(path)
            ):
                is_ours = digest != IN_PLACE or any(map(path.is_relative_to, roots))
                if is_ours and _is_compiled(path):
                    unseen[shown_path(path)] = digest or file_digest(path) or ""
        return unseen

    def rebuild_advice(self, link: RecordedStep | None = None) -> str:
        if rebuilding := self.command.rebuilding(self.system(link)):
            return f"To compile everything again, run:\n  {rebuilding}"
        return f"Delete the build's objects and programs, and then run:\n  {self.command}"

    def _overflowing(self, named: Path | None) -> Path | None:
        """The image that overflows, also if the user names a file that would be made from it."""
        paths = list(self.run.forced_images)
        if named:
            exact = [path for path in paths if path == Path(os.path.realpath(named))]
            is_stale = not named.exists() or self._is_old(named)
            paths = exact or [path for path in paths if is_stale and path.stem == named.stem]
        elif len(paths) > 1:
            example = self.command.with_artifact(shown_path(paths[0]))
            names = abbreviated_list([*map(shown_path, paths)])
            raise InputError(f"{names} overflow their memory.", f"Name them, as in:\n  {example}")
        return paths[0] if len(paths) == 1 else None

    def _is_old(self, path: Path) -> bool:
        return path.exists() and path.stat().st_ctime_ns < self.run.started

    def _only_program(self) -> Path:
        paths = candidate_artifacts(self.recording, self.run)
        if len(paths) == 1:
            return Path(paths[0])
        if not paths:
            raise self._not_linked(None)
        raise InputError(f"The build linked {len(paths)} files.", self._choice_among(paths))

    def _choice_among(self, paths: Sequence[str]) -> str:
        largest_first = [
            shown_path(path) for path in sorted(paths, key=os.path.getsize, reverse=True)
        ]
        return (
            f"Name {'one of ' * (len(paths) > 1)}{abbreviated_list(largest_first)}, as in:\n"
            f"  {self.command.with_artifact(largest_first[0])}"
        )

    def _link_of(self, path: Path, digest: str | None) -> RecordedStep | None:
        placed = self.recording.places.get(os.path.realpath(path), "")
        known = placed if digest and placed.startswith(digest) else digest
        if link := known and _link_behind(self.recording, known):
            return link
        # The build changed the file after the link, in a way that was not seen.
        if placed:
            return None if self._is_old(path) else _link_behind(self.recording, placed)
        # Or it wrote the file from a program's, as `cat app.bin sum >app.img` does.
        files = Dataflow.load(self.recording).among([digest or ""], [str(path)])
        origins = (origin.path for file in files for origin in file.origins if origin.is_linked)
        digests = filter(None, map(self.recording.places.get, origins))
        links = {id(link): link for key in digests if (link := _link_behind(self.recording, key))}
        return links.popitem()[1] if len(links) == 1 else None

    def _not_linked(self, path: Path | None) -> InputError:
        others = list(self.programs)
        choice = self._choice_among(others) if others else ""
        if path and not path.is_file() and self.run.forced_images:
            return InputError(f"The build stopped at an overflow, before {path}.", KEEP_GOING)
        if path and not path.is_file():
            return InputError(f"The build left no file {path}.", choice or "Check --artifact.")
        runs_lld_link = any(tool_name(each.words[0]) == "lld-link" for each in self.run.programs)
        if _head(path).startswith(b"MZ") if path else runs_lld_link:
            return _for_windows(f"{path or 'The build'} is linked for Windows, as by lld-link")
        if path and is_archive(_head(path)):
            fix = choice or "Build a program that uses it, and name that with --artifact."
            return InputError(f"{path} is a static library, which has no link to judge by.", fix)
        if self._is_old(path) if path else not (self.run.compiles or self.run.links):
            what = f"{path} was" if path else "The build was"
            return InputError(f"{what} up to date, so no link was seen.", self.rebuild_advice())
        if path:
            return InputError(f"No link that the build ran led to {path}.", choice)
        if self.run.links:
            example = self.command.with_artifact("FILE")
            return InputError("The build moved what it linked.", f"Name the file:\n  {example}")
        return InputError(
            "The build linked no program or shared library.",
            "Give a command that does, since only a link shows what ships.",
        )

    def _wrapped_programs(self, link: RecordedStep) -> list[str]:
        """The programs that a link takes as data, as one that adds a boot sector does."""
        taken = {*self.recording.behind(link.inputs.values(), through_programs=True)}
        return [path for path, each in self.programs.items() if each.linked_digest in taken]

    def _require_every_compile(self, artifact: Artifact) -> None:
        link, name = artifact.link, shown_path(artifact.path)
        system = self.system(link)
        rebuilding = self.command.rebuilding(system) or self.command
        parts = self.recording.behind(link.inputs.values())
        if cache := next(filter(None, map(self.run.served.get, parts)), None):
            raise InputError(
                f"{cache} served objects of {name}, so their compiles were not seen.",
                f"Run:\n  {rebuilding.with_variables(CACHES[cache])}",
            )
        unseen = self.unseen_inputs(link)
        older = [name for name, key in unseen.items() if key not in self.recording.prebuilt]
        # In a clean tree, or in a build that compiles all it can, such files are prebuilt.
        is_incremental = link.overwrote and rebuilding != self.command
        if older and (is_incremental or not artifact.compiles):
            files = abbreviated_list(older)
            cause = f"The build did not compile {files} again, so {name} is not all known."
            raise InputError(cause, self.rebuild_advice(link))
        if not artifact.compiles and (inner := self._wrapped_programs(link)):
            names = abbreviated_list([*map(shown_path, inner)])
            raise InputError(
                f"The code of {name} is in {names}, from an earlier link.",
                f"Through ship/, your build wraps the smaller file. {self._choice_among(inner)}",
            )
        if not artifact.compiles:
            raise InputError(
                f"Neither clang nor gcc compiled a C or C++ source into an object of {name}.",
                f"If the build uses another compiler, run:\n  {self.command.with_clang(system)}",
            )
        if older:
            self.recording.prebuilt = list(unseen.values())
            self.recording.save()


def programs_of(recording: Recording) -> dict[str, RecordedStep]:
    """The link of each program that is still in the build's tree, by its path."""
    found: dict[int, tuple[str, RecordedStep]] = {}
    for path, digest in recording.places.items():
        if link := _link_behind(recording, digest):
            found.setdefault(id(link), (path, link))
    return dict(sorted(found.values(), key=lambda program: program[0]))


def candidate_artifacts(recording: Recording, run: BuildRun) -> list[str]:
    """The programs' paths, less those of another board's build, which have the same names."""
    programs = programs_of(recording)
    fresh = [path for path, link in programs.items() if link in run.links]
    names = set(map(os.path.basename, fresh))
    return [path for path in programs if path in fresh or os.path.basename(path) not in names]


def elf_behind(recording: Recording, artifact: Artifact) -> tuple[str, str]:
    """The path and digest of the last ELF file on the way from the link to a raw or hex image."""
    for step in filter(None, map(recording.producers.get, recording.behind([artifact.digest]))):
        for name, digest in step.inputs.items():
            is_own = name not in step.outputs and _link_behind(recording, digest) is artifact.link
            if is_own and is_elf(_head(recording.file(digest))):
                return step.command.path(name), digest
    return artifact.link.command.path(artifact.link.linked), artifact.link.linked_digest


def compiles_in(recording: Recording, link: RecordedStep) -> list[RecordedCompile]:
    by_digest: dict[str, list[RecordedCompile]] = {}
    for each in reversed(recording.compiles):
        by_digest.setdefault(each.digest, []).append(each)
    found: dict[str, RecordedCompile] = {}
    for name, input_digest in link.inputs.items():
        for digest in recording.behind([input_digest]):
            if digest in by_digest:
                found[digest] = _nearest(by_digest[digest], link.command.path(name))
    return sorted(found.values(), key=lambda each: (each.source_path, each.output))


def shown_path(path: str | Path) -> str:
    """A path as the user would type it here."""
    inside = Path(path).absolute().is_relative_to(Path.cwd())
    return os.path.relpath(path) if inside else str(path)


def _for_windows(what: str) -> InputError:
    return InputError(
        f"{what}, and es_shrink cannot read or check the COFF files of Windows.",
        "Shrink a build for ELF, Mach-O or WebAssembly.",
    )


def _link_behind(recording: Recording, digest: str) -> RecordedStep | None:
    """Of several, the one whose file the later steps work on, and not one that they add to it."""
    pending, seen = [digest], set()
    while pending:
        if (key := pending.pop()) not in seen and (step := recording.producers.get(key)):
            if step.is_final_link:
                return step
            pending += _inputs_by_rank(recording, step)
        seen.add(key)
    return None


def _inputs_by_rank(recording: Recording, step: RecordedStep) -> list[str]:
    """The likeliest main input is the last. An option's value, as in `.boot=boot.bin`, is not."""

    def linked_paths(digests: Iterable[str]) -> set[str]:
        steps = filter(None, map(recording.producers.get, recording.behind(digests)))
        return {each.command.path(each.linked) for each in steps if each.is_final_link}

    def is_outdated(name: str) -> bool:
        """Whether the step replaces what it made from an earlier link of the same file."""
        others = (key for other, key in step.inputs.items() if other not in step.outputs)
        return name in step.outputs and bool(
            linked_paths([step.inputs[name]]) & linked_paths(others)
        )

    names = sorted(step.inputs, key=lambda n: (not is_outdated(n), n in step.command.words))
    return [step.inputs[name] for name in names]


def _nearest(compiles: Sequence[RecordedCompile], path: str) -> RecordedCompile:
    """Copies of one source give equal objects, and the one made nearest to `path` is meant."""
    return max(
        compiles,
        key=lambda each: (each.output == path, len(os.path.commonpath([each.output, path]))),
    )


def _behind_libtool_wrapper(path: Path) -> Path:
    """Libtool leaves a script, or a .la file, where the linked file is expected."""
    real = path.parent / ".libs" / re.sub(r"\.la$", ".so", path.name)
    return real if real.is_file() and path.is_file() and b"libtool" in _head(path) else path


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def _is_compiled(path: Path) -> bool:
    content = path.read_bytes()
    return lto.is_bitcode(content) or b"clang version" in content or b"GCC: (" in content


def _about_privileges(run: BuildRun) -> str:
    """Linux ignores the set-user-ID bit of a program that is traced."""
    for program in run.programs:
        with contextlib.suppress(OSError):
            status = os.stat(program.executable)
            if status.st_mode & stat.S_ISUID and status.st_uid != os.geteuid():
                return (
                    f" It runs {program.executable}, which gains no privileges while es_shrink "
                    "watches it. Leave that step out of the command."
                )
    return ""
