"""From a build's compile commands to the modules of a corpus."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from es.compilers.clang.extraction.drivers import Drivers
from es.compilers.clang.extraction.frontend import FrontendCompile, in_batches
from es.compilers.clang.extraction.notes import Note, Skip
from es.compilers.clang.extraction.store import CorpusPlan, PlannedModule, digest
from es.compilers.clang.toolchain import find_toolchain
from es.compilers.gnu_driver import OBJECT_SUFFIXES, source_kind
from es.compilers.recorded import Entry, absolute
from es.corpus.database import read_database
from es.corpus.selection import Selection
from es.errors import InputError
from es.files import common_folder, within
from es.tool_names import COMPILERS, tool_name

_PLUGINS = ("-fpass-plugin=", "-fplugin=")
_READ_BY_CLANG = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "SDKROOT")
_NOT_RECORDED = (
    "it is linked, but no compile of it is recorded; if it is C or C++, clean the build and record "
    "it again, with both CC and CXX"
)
_real_folder = cache(os.path.realpath)


def plan_commands(
    database: Path,
    selection: Selection,
    clang_path: str | None = None,
    level: str | None = None,
    target: str | None = None,
) -> CorpusPlan:
    """Plans a module for each selected object of a compilation database.

    `target` is that of the compilers which are not installed.
    """
    steps = read_database(database)
    # Ninja lists links and generators too. They are no loss, so they are not reported.
    entries = list(filter(_is_compile, steps))
    if not entries:
        raise InputError(f"{database} lists no compile of a C or C++ file. Give the build's own.")
    headers = {entry.output: _header_of(entry) for entry in entries if _makes_header(entry)}
    root = common_folder(entry.file for entry in entries if not _makes_header(entry))
    objects = common_folder(entry.output for entry in entries if entry.output)
    by_object: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    skipped = []
    for entry in entries:
        source = within(root, entry.file)
        if selection.takes(source, _object_path(entry, objects)):
            if reason := _reason_to_skip(entry):
                skipped.append(Skip(source, reason))
            else:
                by_object[_real(entry.file), _real(_object_of(entry))].append(entry)
    wanted = list(map(_the_one_that_counts, by_object.values()))
    for entry, same_object in zip(wanted, by_object.values(), strict=True):
        reason = f"another entry also compiles it to {within(objects, _object_of(entry))}"
        skipped += [Skip(within(root, entry.file), reason)] * (len(same_object) - 1)
    for file, reason in _missing_compiles(steps, entries):
        if selection.takes(within(root, file)):
            skipped.append(Skip(within(root, file), reason))

    drivers = Drivers(wanted, clang_path, target)
    plan = CorpusPlan(find_toolchain(drivers.toolchain.clang), skipped=skipped)
    environment = [os.environ.get(name) for name in _READ_BY_CLANG]
    compiles: dict[str, FrontendCompile] = {}
    for entry in wanted:
        step = FrontendCompile(entry, drivers.of(entry), level, headers)
        recipe = digest(entry.directory, entry.file, step.command(), environment)
        if compiles.setdefault(recipe, step) is not step:
            reason = "an earlier entry compiles it in the same way"
            plan.skipped.append(Skip(within(root, entry.file), reason))
    uses = Counter(step.entry.file for step in compiles.values())
    top = os.path.commonpath([os.path.normpath(entry.directory) for entry in wanted] or ["/"])
    for recipe, step in zip(compiles, in_batches(compiles.values()), strict=True):
        source, variant = within(root, step.entry.file), within(objects, step.entry.output)
        notes = [*_notes(step), *[("several objects", source)] * (uses[step.entry.file] > 1)]
        spelt = _object_as_linked(step.entry, top)
        plan.modules.append(PlannedModule(source, variant, recipe, step.run, notes, spelt))
    return plan


def _the_one_that_counts(entries: Sequence[Entry]) -> Entry:
    """Of entries that write one object, the last, unless a wrapper added flags to it.

    Bear lists a compile both before and after such a wrapper, in either order.
    """
    last = set(entries[-1].arguments[1:]) if len(entries) > 1 else set()
    extended = (entry for entry in reversed(entries) if last <= set(entry.arguments[1:]))
    return max(extended, key=lambda entry: len(entry.arguments))


def _missing_compiles(steps: Sequence[Entry], entries: Sequence[Entry]) -> Iterator[Skip]:
    """The files that the build uses though no entry compiles them."""
    compiled = {entry.file for entry in entries}
    made = {_real(_object_of(entry)) for entry in entries if "-c" in entry.arguments}
    made.update(_real(step.output) for step in steps if step.output)
    listed = set()
    for step in steps:
        if "-cc1" in step.arguments:
            files = [step.file] if step.file not in compiled else []
            reason = "it is listed only with a -cc1 command, which is not read"
        elif "-c" not in step.arguments and _runs_compiler(step):
            named = (w for w in step.arguments if w.endswith(OBJECT_SUFFIXES) and w[0] != "-")
            paths = (absolute(step.directory, word) for word in named)
            files = [path for path in paths if _real(path) not in made and os.path.isfile(path)]
            reason = _NOT_RECORDED
        else:
            continue
        yield from (Skip(file, reason) for file in files if file not in listed)
        listed.update(files)


def _object_of(entry: Entry) -> str:
    stem = os.path.splitext(os.path.basename(entry.file))[0]
    return entry.output or absolute(entry.directory, f"{stem}.o")


def _object_as_linked(entry: Entry, top: str) -> str:
    """The object's path as a link in the build's top folder names it. Empty if it has none."""
    path = _object_of(entry)
    if not path.endswith(OBJECT_SUFFIXES):
        return ""
    is_absolute = any(word.endswith(path) for word in entry.arguments)
    return path if is_absolute else os.path.relpath(path, top)


def _real(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(_real_folder(folder), name)


def _runs_compiler(entry: Entry) -> bool:
    return bool(entry.arguments) and tool_name(entry.arguments[0]) in COMPILERS


def _is_compile(entry: Entry) -> bool:
    if entry.problem or not entry.arguments:
        return bool(entry.problem and source_kind(entry.file))
    if "-cc1" in entry.arguments:
        return False  # Bear also sees the steps inside a compile.
    compiles = "-c" in entry.arguments or "/c" in entry.arguments
    if source_kind(entry.file) in ("code", "assembly", "header"):
        return compiles or _runs_compiler(entry)
    names_language = any(word.startswith("-x") for word in entry.arguments)
    return (compiles or names_language) and _runs_compiler(entry)


def _makes_header(entry: Entry) -> bool:
    if entry.output.endswith((".pch", ".gch")):
        return True
    return source_kind(entry.file) == "header" and "-x" not in entry.arguments


def _header_of(entry: Entry) -> str:
    # CMake precompiles an empty source, cmake_pch.hxx.cxx, and includes the header by a flag.
    stem = os.path.splitext(entry.file)[0]
    return stem if source_kind(stem) == "header" else entry.file


def _object_path(entry: Entry, objects: str) -> str:
    """The object's path from the build's folder, so that a pattern can name a build target."""
    folder = os.path.commonpath([objects, os.path.normpath(entry.directory)])
    return within(folder, entry.output)


def _reason_to_skip(entry: Entry) -> str | None:
    if entry.problem:
        return entry.problem
    if source_kind(entry.file) == "assembly":
        return "assembly has no calls to inline"
    if _makes_header(entry):
        is_precompiled = entry.output.endswith((".pch", ".gch"))
        return "it makes a precompiled header" if is_precompiled else "a header gives no object"
    if os.path.basename(entry.file) == "-":
        return "its source was read from standard input"
    if "-S" in entry.arguments:
        return "its command stops at assembly (-S), and makes no object"
    if os.path.basename(entry.arguments[0]).lower() in ("cl", "cl.exe"):
        return "commands for Microsoft's cl are not read"
    if not os.path.isdir(entry.directory):
        return f"the folder {entry.directory} is gone; write the database again on this machine"
    if not os.path.isfile(entry.file):
        return "it does not exist; if it is generated, run the build first"
    return None


def _notes(step: FrontendCompile) -> Sequence[Note]:
    driver = step.driver
    notes = [("level", f"-{step.level}")] if step.level else []
    notes += [("plugin", word) for word in step.entry.arguments if word.startswith(_PLUGINS)]
    if driver.stands_in_for:
        notes.append(("gcc" if driver.is_gcc else "other clang", driver.stands_in_for))
        notes += [("added", flag) for flag in driver.command[2:]]
    names_target = any(word.startswith(("--target=", "-target")) for word in step.entry.arguments)
    if driver.target_is_assumed and not names_target:
        notes.append(("assumed", driver.stands_in_for))
    return notes
