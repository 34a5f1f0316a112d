"""Running recorded steps again, with some of the build's files replaced.

A step runs in a mirror of the build's folders. A relative path means the same there, so linker
scripts match the same names, and a map file or any other by-product stays out of the user's tree.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count, pairwise
from pathlib import Path

from es.binaries.archives import archive_of
from es.compilers.base import Compiler
from es.linkers import words as linker_words
from es.linkers.execute import write_response_file
from es.linkers.linker import linker_named
from es.processes.limited import run_tool
from es.project.link import LinkCommand
from es.project.linker import LinkError
from es.recording.recording import IN_PLACE, RecordedStep, Recording
from es.recording.step_sandbox import require_no_denial, step_sandbox

_LONG_COMMAND_BYTES = 100_000
_SHARED_LIBRARY = re.compile(r".*\.(?:so(?:\.[\d.]+)?|dylib)")
_SEARCH_FOLDER = re.compile(r"(?:-L|--library-path=)(.+)")
_READS_FOLDER = re.compile(r"--?(?:sysroot|syslibroot|rpath-link|F)")
_WRITES_FOLDER = re.compile(r"(.*(?:dwo_dir|opt-remarks-filename|-fresolution)=)(/.*)")
_BY_PRODUCTS = re.compile(r"('-(?:o|dumpdir)' ')(/[^']*)")
# A ThinLTO cache lies in the user's tree, and does not know all that a trial changes.
_CACHE = re.compile(r"--?(?:thinlto-cache-dir|plugin-opt=cache-dir|cache_path_lto)(=.*)?")


class Replay:
    """What the build would have made if the files in `replaced`, by digest, had been these."""

    def __init__(
        self,
        recording: Recording,
        toolchain: Compiler,
        replaced: Mapping[str, bytes],
        scratch: Path,
    ) -> None:
        self._recording, self._toolchain, self._scratch = recording, toolchain, scratch
        self._contents = dict(replaced)
        self._replaced = frozenset(replaced)

    def link_command(
        self, step: RecordedStep, flags: Sequence[str], dropped: Collection[str], output: Path
    ) -> LinkCommand:
        """The link's command, with `flags` added and the words in `dropped` left out.

        `output` becomes a symbolic link, since the file's own name can affect its bytes.
        """
        mirror, linked = self._prepare(step), step.linked
        arguments = [word for word in mirror.arguments() if word not in dropped]
        if "-dylib" in arguments and "-install_name" not in arguments and os.path.isabs(linked):
            arguments += ["-install_name", linked]
        output.symlink_to(mirror.path(linked))
        return mirror.command([*arguments, *flags])

    def inputs(self, step: RecordedStep) -> dict[str, Path]:
        """A copy of each file of the build that the step would take, by that file's path."""
        mirror, recording = self._prepare(step), self._recording
        return {
            step.command.path(name): mirror.path(name)
            if digest in recording.archives or self._is_affected(digest)
            else recording.file(digest).absolute()
            for name, digest in step.inputs.items()
            if digest != IN_PLACE
        }

    def _prepare(self, step: RecordedStep) -> "_Mirror":
        """Makes the step's inputs, in a mirror of its own."""
        # Its name is not random, so that a link with the same inputs is known again.
        roots = (self._scratch / f"step-{number}" for number in count())
        mirror = _Mirror(step, next(root for root in roots if not root.exists()))
        for name, digest in step.inputs.items():
            if digest == IN_PLACE:
                mirror.link_to(name, None)
            elif digest in self._recording.archives or self._is_affected(digest):
                mirror.write(name, self.content(digest))
                if digest in self._recording.archives:
                    self._add_index(mirror.path(name), step)
            else:
                mirror.link_to(name, self._recording.file(digest))
        return mirror

    def content(self, digest: str) -> bytes:
        recording = self._recording
        if digest not in self._contents:
            if digest in recording.producers and self._is_affected(digest):
                self._run(recording.producers[digest])
            elif digest in recording.archives:
                members = recording.archives[digest]
                return archive_of([(name, self.content(member)) for name, member in members])
            else:
                return recording.file(digest).read_bytes()
        return self._contents[digest]

    def _is_affected(self, digest: str) -> bool:
        return not self._replaced.isdisjoint(self._recording.behind([digest]))

    def _run(self, step: RecordedStep) -> None:
        mirror = self._prepare(step)
        self._execute(*mirror.command(mirror.arguments()))
        for name, digest in step.outputs.items():
            if not mirror.path(name).is_file():
                raise LinkError(f"{step.command.words[0]} wrote no {name} when it was run again.")
            self._contents[digest] = mirror.path(name).read_bytes()

    def _add_index(self, archive: Path, step: RecordedStep) -> None:
        linker = linker_named(step.command.words[0])
        if not linker or linker.needs_archive_index:
            ranlib = self._toolchain.tool("llvm-ranlib") or "ranlib"
            self._execute([str(ranlib), str(archive)], None)

    def _execute(self, words: Sequence[str], directory: Path | None) -> None:
        sandbox = step_sandbox(words, self._scratch)
        done = run_tool(words, self._scratch, cwd=directory, sandbox=sandbox)
        require_no_denial(words, done.stdout + done.stderr)
        if done.returncode:
            printed = os.fsdecode(done.stdout + done.stderr).strip()[-4000:]
            error = LinkError(f"A step of the build failed when run again ({words[0]}):\n{printed}")
            error.output = printed
            raise error


class _Mirror:
    """The files of one step, under `root` at the paths that they had in the build."""

    def __init__(self, step: RecordedStep, root: Path) -> None:
        self._step, self._root = step, str(root)
        self.directory = self.path("")
        self.directory.mkdir(parents=True, exist_ok=True)
        copied = [name for name, digest in step.inputs.items() if digest != IN_PLACE]
        self._folders = {os.path.normpath(os.path.dirname(name)) for name in copied}
        # A shared library with no soname is remembered by the path that it was given.
        moved = {*step.outputs, *(name for name in copied if not self._is_shared_library(name))}
        self._moved = set(filter(os.path.isabs, moved))
        for name in step.outputs:
            self._make_folder_of(name)

    def path(self, name: str) -> Path:
        return Path(self._root + self._original(name))

    def write(self, name: str, content: bytes) -> None:
        if self._is_vacant(name):
            self.path(name).write_bytes(content)
            self.path(name).chmod(0o755)

    def link_to(self, name: str, copy: Path | None) -> None:
        """Shows an unchanged input, from the recording's `copy` of it or else where it lies."""
        original = Path(self._original(name))
        if copy is None:
            if not os.path.isabs(name) or os.path.normpath(original.parent) in self._folders:
                self._symlink(name, original)
        elif self._is_shared_library(name):
            # A program that looks beside itself finds the library under any of its names.
            for alias in _other_names(original):
                self._symlink(os.path.join(os.path.dirname(name), alias), original)
            self._symlink(name, original)
        elif name in self._step.outputs:
            self.write(name, copy.read_bytes())
        elif self._moved and linker_words.script_words(str(copy)):
            self.write(name, self._with_moved_paths(copy.read_bytes()))
        else:
            self._symlink(name, copy.absolute())

    def command(self, arguments: Sequence[str]) -> LinkCommand:
        if self._step.linked and sum(map(len, arguments)) > _LONG_COMMAND_BYTES:
            arguments = [write_response_file(self.path("es-link.rsp"), arguments)]
        # gcc's LTO puts its by-products where the driver's own flags say.
        program = [_BY_PRODUCTS.sub(self._moved_by_products, w) for w in self._step.command.program]
        return LinkCommand([*program, *arguments], self.directory)

    def _moved_by_products(self, found: re.Match[str]) -> str:
        self._make_folder_of(found[2])
        return found[1] + self._root + found[2]

    def arguments(self) -> list[str]:
        """The step's words after its program. Only absolute paths have to change."""
        pairs = pairwise(self._step.command.words)
        if not self._step.linked:
            return [self._with_moved_path(*pair) for pair in pairs]
        return [word for pair in pairs for word in self._for_linker(*pair)]

    def _for_linker(self, before: str, word: str) -> Iterator[str]:
        option, joined, value = word.partition("=")
        in_cache = _CACHE.fullmatch(before)
        if _CACHE.fullmatch(word) or (in_cache and not in_cache[1]):
            return
        if before in ("-L", "--library-path"):
            first, *others = self._places_of(word)
            yield from (first, *(f"-L{place}" for place in others))
        elif found := _SEARCH_FOLDER.fullmatch(word):
            yield from (f"-L{place}" for place in self._places_of(found[1]))
        elif _READS_FOLDER.fullmatch(before):
            yield self._original(word)
        elif joined and value and _READS_FOLDER.fullmatch(option):
            yield f"{option}={self._original(value)}"
        elif found := _WRITES_FOLDER.fullmatch(word):
            self._make_folder_of(found[2])
            yield found[1] + self._root + found[2]
        else:
            yield self._with_moved_path(before, word)

    def _places_of(self, folder: str) -> list[str]:
        """Where to search for libraries: first in the mirror, then in the build's own folder."""
        if os.path.isabs(folder):
            is_mirrored = os.path.normpath(folder) in self._folders
            return [self._root + folder, folder] if is_mirrored else [folder]
        if os.path.isdir(self._original(folder)):
            os.makedirs(self.path(folder), exist_ok=True)
        return [folder, self._original(folder)]

    def _with_moved_path(self, before: str, word: str) -> str:
        joined_output = [word[2:]] if word.startswith("-o/") else []
        for path in (*linker_words.paths_in(before, word), *joined_output):
            if path in self._moved:
                return word.removesuffix(path) + self._root + path
        return word

    def _with_moved_paths(self, script: bytes) -> bytes:
        def moved(path: re.Match[str]) -> str:
            return self._root + path[0] if path[0] in self._moved else path[0]

        return os.fsencode(re.sub(r'(?<![^\s(,"])/[^\s(),:"]+', moved, os.fsdecode(script)))

    def _original(self, name: str) -> str:
        return os.path.join(self._step.command.directory, name)

    def _is_shared_library(self, name: str) -> bool:
        is_named_so = self._step.linked and _SHARED_LIBRARY.fullmatch(name)
        return bool(is_named_so) and os.path.exists(self._original(name))

    def _symlink(self, name: str, target: Path) -> None:
        if self._is_vacant(name):
            self.path(name).symlink_to(target)

    def _is_vacant(self, name: str) -> bool:
        """One file may be named in two ways, and nothing may be written through a link."""
        self._make_folder_of(name)
        return not os.path.lexists(self.path(name))

    def _make_folder_of(self, name: str) -> None:
        os.makedirs(self.path(name).parent, exist_ok=True)


def _other_names(file: Path) -> list[str]:
    """The names in a file's folder that lead to it, such as libz.so and libz.so.1."""
    stem = file.name.partition(".")[0]
    similar = (each for each in file.parent.iterdir() if each.name.startswith(stem))
    same = (each.name for each in similar if each.resolve() == file.resolve())
    return sorted(name for name in same if name != file.name)


def link_other_names(original: Path, copy: Path) -> None:
    """Gives a copy of a shared library the original's other names, by which programs load it."""
    if _SHARED_LIBRARY.fullmatch(original.name) and original.exists():
        for name in _other_names(original):
            alias = copy.with_name(name)
            if alias != copy and (alias.is_symlink() or not alias.exists()):
                alias.unlink(missing_ok=True)
                alias.symlink_to(copy.name)
