"""From a build's compile commands to the modules of a corpus."""

import os
from collections.abc import Sequence
from pathlib import Path

from es.compiler.command_line import source_kind
from es.corpus.database import Entry, read_database
from es.corpus.drivers import Drivers
from es.corpus.frontend import FrontendCompile
from es.corpus.notes import Note, Skip
from es.corpus.selection import Selection, common_folder, within
from es.corpus.store import CorpusPlan, PlannedModule, digest
from es.corpus.words import is_compiler_name
from es.errors import InputError

_PLUGINS = ("-fpass-plugin=", "-fplugin=")
_READ_BY_CLANG = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "SDKROOT")


def plan_commands(
    database: Path, selection: Selection, clang_path: str | None = None, level: str | None = None
) -> CorpusPlan:
    """Plans a module for each selected compile in a compilation database."""
    # Ninja lists links and generators too. They are no loss, so they are not reported.
    entries = [entry for entry in read_database(database) if _is_compile(entry)]
    if not entries:
        raise InputError(f"{database} lists no compile of a C or C++ file. Give the build's own.")
    headers = {entry.output: _header_of(entry) for entry in entries if _makes_header(entry)}
    root = common_folder(entry.file for entry in entries if not _makes_header(entry))
    objects = common_folder(entry.output for entry in entries if entry.output)
    wanted, skipped = [], []
    for entry in entries:
        source = within(root, entry.file)
        if selection.takes(source, _object_path(entry, objects)):
            if reason := _reason_to_skip(entry):
                skipped.append(Skip(source, reason))
            else:
                wanted.append(entry)

    drivers = Drivers(wanted, clang_path)
    plan = CorpusPlan(drivers.toolchain, skipped=skipped)
    environment = [os.environ.get(name) for name in _READ_BY_CLANG]
    recipes = set()
    for entry in wanted:
        step = FrontendCompile(entry, drivers.of(entry), level, headers)
        source = within(root, entry.file)
        recipe = digest(entry.directory, entry.file, step.command(), environment)
        if recipe in recipes:
            plan.skipped.append(Skip(source, "an earlier entry compiles it in the same way"))
            continue
        recipes.add(recipe)
        variant = within(objects, entry.output)
        plan.modules.append(PlannedModule(source, variant, recipe, step.run, _notes(step)))
    return plan


def _is_compile(entry: Entry) -> bool:
    if entry.problem or not entry.arguments:
        return bool(entry.problem and source_kind(entry.file))
    if "-cc1" in entry.arguments:
        return False  # Bear also sees the steps inside a compile.
    compiles = "-c" in entry.arguments or "/c" in entry.arguments
    if source_kind(entry.file) in ("code", "assembly", "header"):
        return compiles or is_compiler_name(entry.arguments[0])
    return compiles and is_compiler_name(entry.arguments[0])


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
        precompiled = entry.output.endswith((".pch", ".gch"))
        return "it makes a precompiled header" if precompiled else "a header gives no object"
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
    return notes
