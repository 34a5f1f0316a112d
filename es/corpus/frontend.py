"""One entry's source to bitcode, by clang's front end alone.

This is the bitcode that `-fembed-bitcode` would keep, with no optimisation or code generation to
pay for. Every output is redirected, so nothing is written into the user's tree.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from es.compiler.depfile import prerequisites
from es.compiler.flags import single_step_flags, without
from es.compiler.toolchain import printed_jobs
from es.corpus.database import Entry, absolute
from es.corpus.drivers import Driver
from es.corpus.store import Extracted, SkipError

_SECONDS = 900

_CC1_PAIRS = re.compile(
    r"-o|-MT|-dependency-(?:file|dot)|-header-include-file|-split-dwarf-output|-stack-usage-file"
    r"|-opt-record-(?:file|passes|format)|-serialize-diagnostic-file|-diagnostic-log-file"
    r"|-index-(?:store|unit-output)-path|-module-dependency-dir|-load|-add-plugin|-plugin-arg-.*"
)
_CC1_WORDS = re.compile(r"-ftime-trace.*|-stats-file.*|-fmodule-output.*|-fmodules-cache-path=.*")
# Files that the passes read, at every later compile.
_READ_BY_PASSES = re.compile(
    r"(-fprofile-(?:instrument-use-path|sample-use|remapping-file)="
    r"|-fbasic-block-sections=list=|-fmemory-profile-use=)(.+)"
)
_REFUSAL = re.compile(
    r"unknown argument|unsupported (?:option|argument)|is not supported|invalid (?:\w+ )?value"
    r"|argument unused during compilation: '--?(?:specs|param)"
)


@dataclass(frozen=True)
class FrontendCompile:
    """The run of clang's front end that turns one entry's source into a module."""

    entry: Entry
    driver: Driver
    level: str | None
    headers: Mapping[str, str]  # The source of each precompiled header that the build makes.

    def command(self) -> list[str]:
        """The driver's command line, without the flags that name outputs."""
        entry, driver = self.entry, self.driver
        arguments = list(entry.arguments[1:])
        end = arguments.index("--") if "--" in arguments else len(arguments)
        flags = single_step_flags(arguments[:end])
        if self.level:
            in_cl_mode = "clang-cl" in os.path.basename(entry.arguments[0])
            flags.append(f"/clang:-{self.level}" if in_cl_mode else f"-{self.level}")
        if driver.is_gcc:
            # Clang makes errors of some things that gcc lets pass.
            flags.append("-Wno-everything")
            is_c = entry.file.endswith(".c") and "++" not in os.path.basename(entry.arguments[0])
            flags += driver.header_flags(arguments, entry.directory, is_c)
        return [*driver.command, *flags, "-c", *arguments[end:]]

    def run(self) -> Extracted:
        """Makes the module, or raises SkipError with the reason why there is none."""
        job, dropped = self._job()
        program, *arguments, _, language, source = without(job, _CC1_PAIRS, _CC1_WORDS)
        if "-emit-obj" not in arguments and "-emit-llvm-bc" not in arguments:
            raise SkipError("it makes no object")
        if language.startswith(("assembler", "cuda", "hip")) or language == "ir":
            raise SkipError("not a C or C++ source")
        command = [program, *arguments, "-x", language, source]
        try:
            bitcode, inputs = self._emit(command)
        except SkipError:
            # A precompiled header may be unbuilt, stale, or made with other flags.
            if (textual := self._with_header_text(command)) == command:
                raise
            bitcode, inputs = self._emit(textual)
        notes = [("dropped", flag) for flag in dropped]
        for position, word in enumerate(arguments):
            if found := _READ_BY_PASSES.fullmatch(word):
                path = absolute(self.entry.directory, found[2])
                arguments[position] = found[1] + path
                notes.append(("outside", path))
        return Extracted(bitcode, arguments, inputs, notes)

    def _job(self) -> tuple[list[str], list[str]]:
        """The entry's `-cc1` command, and the flags that had to go before clang gave one."""
        program, *arguments = self.command()
        dropped: list[str] = []
        while True:
            # Warnings stay on here, since they name the flags that clang ignores.
            asked = [word for word in arguments if word not in ("-w", "-Wno-everything")]
            done = self._execute([program, "-###", *asked])
            said = os.fsdecode(done.stderr)
            refused = _refused(said, asked) if self.driver.stands_in_for else []
            # A command that also links may name objects that are gone.
            gone = re.findall(r"error: no such file or directory: '(.*\.(?:o|a|so[.\d]*))'", said)
            if not (unwanted := {*refused, *gone}.intersection(arguments)):
                break
            dropped += refused
            arguments = [word for word in arguments if word not in unwanted]
        if done.returncode or re.search(r"^\S+: error: ", said, re.MULTILINE):
            raise SkipError(first_error(said))
        jobs = [job for job in printed_jobs(said) if job[1:2] == ["-cc1"] and job[-3] == "-x"]
        named = [job for job in jobs if self._is_source(job[-1])]
        if not named:
            raise SkipError("its command does not compile it")
        quiet = ["-Wno-everything"] if self.driver.is_gcc else ["-w"]
        return [*named[0][:-3], *quiet, *named[0][-3:]], dropped

    def _is_source(self, path: str) -> bool:
        given = os.path.join(self.entry.directory, path)
        return os.path.realpath(given) == os.path.realpath(self.entry.file)

    def _emit(self, command: Sequence[str]) -> tuple[bytes, list[str]]:
        """The bitcode, and every file that was read for it."""
        with tempfile.TemporaryDirectory(prefix="es-corpus-") as scratch:
            output, rule = Path(scratch, "module.bc"), Path(scratch, "module.d")
            redirected = [
                *("-emit-llvm-bc", "-disable-llvm-passes", "-o", str(output)),
                # The order of a value's uses steers later passes, so it must survive the file.
                "-emit-llvm-uselists",
                *("-dependency-file", str(rule), "-MT", "module", "-sys-header-deps"),
                *("-module-file-deps", f"-fmodules-cache-path={scratch}"),
            ]
            done = self._execute([*command, *redirected])
            if done.returncode or not output.exists():
                raise SkipError(first_error(os.fsdecode(done.stderr)))
            inputs = prerequisites(rule)
            inputs = [os.path.join(self.entry.directory, path) for path in inputs]
            inputs = [path for path in inputs if not path.startswith(scratch)]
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

    def _execute(self, command: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                command,
                cwd=self.entry.directory,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise SkipError(f"clang took over {_SECONDS} s") from None
        except OSError as error:
            raise SkipError(f"cannot run clang: {error.strerror} ({error.filename})") from None


def _refused(said: str, arguments: Sequence[str]) -> list[str]:
    """The arguments that the driver's messages reject or ignore."""
    refused = []
    for line in said.splitlines():
        if line.startswith(' "') or not _REFUSAL.search(line):
            continue
        quoted = re.findall(r"'([^']*)'", line.partition("did you mean")[0])
        # "unsupported argument 'b' to option '-a='" is about -a=b.
        spellings = {*quoted, "".join(reversed(quoted))}
        exact = [word for word in arguments if word in spellings and word.startswith("-")]
        stems = tuple(name for name in quoted if name.startswith("-") and name.endswith("="))
        refused += exact or [word for word in arguments if word.startswith(stems)]
    return list(dict.fromkeys(refused))


def first_error(said: str) -> str:
    """The first error in clang's output, as the reason for skipping a module."""
    errors = (line for line in said.splitlines() if "error: " in line)
    error = next(errors, said.strip().partition("\n")[0] or "clang failed without a message")
    if missing := re.search(r"'(.*)' file not found", error):
        return f"{missing[1]} is not found; if it is generated, run the build first"
    return error[:500]
