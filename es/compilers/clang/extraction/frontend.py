"""One entry's source to bitcode, by clang's front end alone.

This is the bitcode that `-fembed-bitcode` would keep, with no optimisation or code generation to
pay for. Every output is redirected, so nothing is written into the user's tree.
"""

import os
import tempfile
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

from es.compilers.clang.extraction.batches import DriverBatch
from es.compilers.clang.extraction.cc1 import cc1_jobs, run_cc1
from es.compilers.clang.extraction.drivers import Driver
from es.compilers.clang.extraction.foreign_flags import adapt_flags
from es.compilers.clang.extraction.notes import Note
from es.compilers.clang.extraction.side_files import (
    require_assembly_to_stand_alone,
    with_absolute_paths,
)
from es.compilers.clang.extraction.store import Extracted, SkipError
from es.compilers.clang.flags import single_step_flags
from es.compilers.clang.installation import find_installation
from es.compilers.clang.options import TABLE
from es.compilers.gnu_driver import expand_response_files
from es.compilers.recorded import Entry, absolute
from es.depfile import prerequisites
from es.tool_names import tool_name


@dataclass(frozen=True)
class FrontendCompile:
    """The run of clang's front end that turns one entry's source into a module."""

    entry: Entry
    driver: Driver
    level: str | None
    headers: Mapping[str, str]  # The source of each precompiled header that the build makes.
    batch: DriverBatch | None = None

    def command(self) -> list[str]:
        """The driver's command line, without the flags that name outputs."""
        entry, driver = self.entry, self.driver
        arguments = list(entry.arguments[1:])
        end = arguments.index("--") if "--" in arguments else len(arguments)
        flags = single_step_flags(arguments[:end])
        if self.level:
            flags.append(f"/clang:-{self.level}" if self._in_cl_mode else f"-{self.level}")
        if driver.is_gcc:
            # Clang makes errors of some things that gcc lets pass.
            flags.append("-Wno-everything")
            flags += driver.header_flags(arguments, entry.directory, self._suffix == ".c")
        return [*driver.command, *flags, "-c", *arguments[end:]]

    def run(self) -> Extracted:
        """Makes the module, or raises SkipError with the reason why there is none."""
        front, back, notes = self._jobs()
        clang, *arguments, _, _, _ = back
        language = front[-2]
        if "-emit-obj" not in arguments and "-emit-llvm-bc" not in arguments:
            raise SkipError("it makes no object")
        if language.startswith(("assembler", "cuda", "hip")) or language == "ir":
            raise SkipError("not a C or C++ source")
        try:
            bitcode, inputs = self._emit(front)
        except SkipError:
            # A precompiled header may be unbuilt, stale, or made with other flags.
            if (textual := self._with_header_text(front)) == front:
                raise
            bitcode, inputs = self._emit(textual)
        arguments, side_files = with_absolute_paths(arguments, self.entry.directory)
        require_assembly_to_stand_alone(clang, bitcode, arguments, inputs)
        deciding = TABLE.deciding_flags(expand_response_files(self.command(), self.entry.directory))
        return Extracted(bitcode, arguments, [*inputs, *side_files], notes, side_files, deciding)

    @cached_property
    def source_word(self) -> str:
        """The source as the command spells it. Empty unless exactly one word is the source."""
        name = os.path.basename(self.entry.file)
        words = [w for w in self.entry.arguments if w.endswith(name) and self._is_source(w)]
        return words[0] if len(words) == 1 else ""

    @property
    def _in_cl_mode(self) -> bool:
        return tool_name(self.entry.arguments[0]) == "clang-cl"

    @property
    def _suffix(self) -> str:
        """A suffix for another file in the language of this entry's source."""
        words = self.entry.arguments
        named = [value for flag, value in pairwise(words) if flag == "-x"]
        named += [word[2:] for word in words if word.startswith("-xc")]
        suffix = os.path.splitext(self.entry.file)[1]
        if suffix in (".m", ".mm"):
            return suffix
        if named:
            return ".cpp" if "++" in named[-1] else ".c"
        return ".c" if suffix in (".c", ".i") and "++" not in os.path.basename(words[0]) else ".cpp"

    def _jobs(self) -> tuple[list[str], list[str], list[Note]]:
        """The `-cc1` commands that read the source and that write the object, and any notes.

        They are one command, except where clang takes two steps for a C++20 module unit.
        """
        driver, directory = self.driver, self.entry.directory
        arguments = self.command()[len(driver.command) :]
        notes: list[Note] = []
        if driver.stands_in_for and not self._in_cl_mode:
            arguments, notes = adapt_flags(driver, arguments, directory, self._suffix)
        arguments = [word for word in arguments if word not in ("-w", "-Wno-everything")]
        quiet = "-Wno-everything" if driver.is_gcc else "-w"
        if self.batch:
            jobs = self.batch.cc1_jobs(driver.command, arguments, directory, self.source_word)
        else:
            jobs = cc1_jobs(driver.command, arguments, directory)
        jobs = [[*job[:-3], quiet, *job[-3:]] for job in jobs]
        for job, following in zip(jobs, [*jobs[1:], []], strict=False):
            if self._is_source(job[-1]):
                in_two_steps = "-emit-module-interface" in job and following[-2:-1] == ["pcm"]
                return job, following if in_two_steps else job, notes
        raise SkipError("its command does not compile it")

    def _is_source(self, path: str) -> bool:
        given = os.path.join(self.entry.directory, path)
        return os.path.realpath(given) == os.path.realpath(self.entry.file)

    def _emit(self, command: Sequence[str]) -> tuple[bytes, list[str]]:
        """The bitcode, and every file that was read for it."""
        with tempfile.TemporaryDirectory(prefix="es-corpus-") as scratch:
            output, rule = Path(scratch, "module.bc"), Path(scratch, "module.d")
            redirected = [
                *("-emit-llvm-bc", "-disable-llvm-passes"),
                # The order of a value's uses steers later passes, so it must survive the file.
                "-emit-llvm-uselists",
                *("-dependency-file", str(rule), "-MT", "module", "-sys-header-deps"),
                *(_module_files_flag(command[0]), f"-fmodules-cache-path={scratch}"),
            ]
            run_cc1([*command, *redirected], self.entry.directory, str(output))
            inputs = prerequisites(rule)
            inputs = [os.path.join(self.entry.directory, path) for path in inputs]
            # Clang lists a name that holds a backslash with a slash in its place.
            listed_source = self.entry.file.replace("\\", "/")
            inputs = [p for p in inputs if not p.startswith(scratch) and p != listed_source]
            return output.read_bytes(), [self.entry.file, *inputs]

    def _with_header_text(self, command: Sequence[str]) -> list[str]:
        """The command with headers in place of their precompiled forms."""
        words, directory = list(command), self.entry.directory
        for position, flag in enumerate(command[:-1]):
            given = command[position + 1]
            if flag == "-include-pch":
                made = absolute(directory, given)
                header = self.headers.get(made, os.path.splitext(made)[0])
                included = any(absolute(directory, word) == header for word in command)
                # CMake includes the header as well, and it has no guard.
                words[position : position + 2] = ["-include", os.devnull if included else header]
            elif flag == "-include" and not os.path.exists(absolute(directory, given)):
                # gcc finds NAME.gch on the include path, where NAME itself need not be.
                folders = (word for before, word in pairwise(command) if before == "-I")
                places = (absolute(directory, f"{folder}/{given}.gch") for folder in folders)
                words[position + 1] = next(filter(None, map(self.headers.get, places)), given)
        return words


def in_batches(compiles: Iterable[FrontendCompile]) -> list[FrontendCompile]:
    """The same compiles, which now share runs of the driver."""
    batches: dict[Hashable, DriverBatch] = {}

    def batched(each: FrontendCompile) -> FrontendCompile:
        if not (source := each.source_word):
            return each
        words = tuple(word if word != source else None for word in each.command())
        key = (words, each.driver, each.entry.directory, os.path.splitext(source)[1])
        if key not in batches or len(batches[key].sources) == DriverBatch.MOST_SOURCES:
            batches[key] = DriverBatch()
        batches[key].sources.append(source)
        return replace(each, batch=batches[key])

    return list(map(batched, compiles))


@cache
def _module_files_flag(clang: str) -> str:
    """The flag that lists precompiled headers and modules among a compile's inputs."""
    return "-module-file-deps=all" if find_installation(clang).major >= 23 else "-module-file-deps"
