"""What a ship folder stores of a build, so that it notices a later edit.

The folder's own script describes each compile and link, so a later build is read the same way.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from es.compilers.base import Module
from es.compilers.recorded import RecordedCommand
from es.errors import EsError
from es.files import common_folder
from es.processes.limited import run_tool
from es.ship.configuration import BuildConfiguration
from es.ship.script import script_files, shell_variables


class ShippedCompile(NamedTuple):
    """A command that compiles one source of the artifact."""

    module: str  # Its module's name. It is empty for a source that the search left out.
    command: RecordedCommand
    source: str  # An absolute path.
    product: str = ""  # The object, or the program if the command also links. Empty means any.
    is_generated: bool = False


class SourceRecord(NamedTuple):
    """One compile of a source, as variables for sources.sh."""

    module: str
    source: str  # An absolute path.
    variables: Mapping[str, str]
    in_build_folder: str = ""  # For a generated source, its path from the compiler's folder.


class LinkRecord(NamedTuple):
    """A link as link.awk reads it."""

    layout: str
    flags: str


@dataclass(frozen=True)
class BuildSurvey:
    """The sources and links of a build, as they were when it was tuned."""

    root: Path
    sources: Sequence[SourceRecord]
    link: LinkRecord | None = None  # The artifact's own.
    other_links: Collection[tuple[str, LinkRecord]] = ()  # Each with its output's name.
    other_sources: Collection[str] = ()
    object_names: Collection[str] = ()
    renamed: Collection[str] = ()  # Each is the name that a link takes, a slash, and the object's.
    prebuilt_names: Collection[str] = ()  # Inputs of the link that hold none of those objects.
    watched: Collection[str] = ()  # Lines for source.awk.
    has_exact_link: bool = False  # Whether the options were chosen for the very words of `link`.
    configuration: BuildConfiguration | None = None


def project_root(sources: Iterable[str]) -> Path:
    """The current folder if it holds a source, and otherwise the one that the sources share."""
    paths, here = list(sources), Path.cwd()
    return (
        here
        if any(Path(path).is_relative_to(here) for path in paths)
        else Path(common_folder(paths))
    )


def physical(path: str) -> str:
    """The path without symbolic links among its folders, as the script spells it."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def source_records(
    root: Path,
    compiles: Sequence[ShippedCompile],
    watched: Collection[str] = (),
    uses_lto: bool = False,
    threads: int = 1,
) -> tuple[list[SourceRecord], set[str]]:
    """Preprocesses each source. Returns the records, and `watched` with what they add to it.

    Under LTO, code in RAM may rest on a function of another file, which is then watched too.
    """
    watched = set(watched)
    while True:
        with _script(root, watched) as script, ThreadPoolExecutor(threads) as executor:
            records = [*filter(None, executor.map(partial(_source_record, script, root), compiles))]
        facts = {line for each in records for line in each.variables["tuned_facts"].split("\n")}
        reached = {fact for fact in facts if fact.startswith("reaches ")} - watched
        if not (uses_lto and reached):
            return records, watched
        watched |= reached


def compile_marks(
    root: Path, compiles: Sequence[ShippedCompile], threads: int
) -> list[frozenset[str]]:
    """What configurations.sh sees in each command."""

    def marks(each: ShippedCompile) -> frozenset[str]:
        found = _described(script, "describe_marks", each.command, ES_SHIP_PRODUCT=each.product)
        return frozenset(found)

    with _script(root, ()) as script, ThreadPoolExecutor(threads) as executor:
        return list(executor.map(marks, compiles))


def link_record(command: RecordedCommand) -> LinkRecord:
    with _script(Path(command.directory), ()) as script:
        return LinkRecord(*_described(script, "describe_link", command))


def corpus_survey(modules: Sequence[Module], link_command: str = "") -> BuildSurvey:
    """What a corpus shows of its build. It holds no text of the sources, and no driver's command.

    So an edited source keeps its flags only if it holds nothing that tuning must protect.
    """
    origins = {module: module.compiler.origin(module) for module in modules}
    paths = [physical(origin.source) for origin in origins.values()]
    root, records = project_root(paths), []
    for (module, origin), path in zip(origins.items(), paths, strict=True):
        inside = [Path(physical(file)) for file in origin.unedited_files]
        files = [os.path.relpath(file, root) for file in inside if file.is_relative_to(root)]
        variables = {
            "corpus_flags": f" {' '.join(flag for flag in origin.flags if '/' not in flag)} ",
            "tuned_compiler": module.compiler.version,
            "files": "\n".join(files),
            "corpus_sum": _checksum(root, files) if files else "",
        }
        records.append(SourceRecord(module.name, path, variables))
    names = {f"{name}.o" for path in map(Path, paths) for name in (path.name, path.stem)}
    link = link_record(_link_in(link_command)) if link_command else None
    return BuildSurvey(root, records, link, object_names=names)


def _link_in(link_command: str) -> RecordedCommand:
    """The words of the one command in a --link_command that takes the objects."""
    parts = re.split(r"&&|[;|\n]", link_command.replace("\\\n", " "))
    text = next((part for part in parts if "{objects}" in part), "").replace("{objects}", "")
    printed = subprocess.run(["/bin/sh", "-c", f"printf '%s\\0' {text}"], capture_output=True)
    return RecordedCommand(os.fsdecode(printed.stdout).split("\0")[:-1], os.getcwd(), {})


def _checksum(root: Path, files: Sequence[str]) -> str:
    words = ["/bin/sh", "-c", 'cksum -- "$@" 2>&1 | cksum', "sh", *files]
    return subprocess.check_output(words, cwd=root, text=True).strip()


def _source_record(script: Path, root: Path, each: ShippedCompile) -> SourceRecord | None:
    """None if a source that the search left out cannot be read either."""
    names = ("tuned_flags", "tuned_compiler", "tuned_facts", "files", "stamp", "is_large")
    try:
        values = _described(script, "describe_source", each.command, ES_SHIP_SOURCE=each.source)
    except EsError:
        if each.module:
            raise
        return None
    variables = dict(zip(names, values, strict=True))
    folder = each.command.directory
    variables["tuned_objects"] = "\n".join(object_spellings(each.product, root, folder))
    is_in_folder = each.is_generated and Path(each.source).is_relative_to(folder)
    in_folder = os.path.relpath(each.source, folder) if is_in_folder else ""
    return SourceRecord(each.module, each.source, variables, in_folder)


def object_spellings(product: str, root: Path, folder: str) -> list[str]:
    """An object's path from the root, and from the compiler's folder, which may have any name."""
    if not product:
        return []
    path = Path(product)
    inside = {str(path.relative_to(top)) for top in (root, folder) if path.is_relative_to(top)}
    return sorted(inside or {product})


@contextmanager
def _script(root: Path, watched: Collection[str]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="es-survey-") as name:
        folder = Path(name).resolve()
        variables = {"to_root": os.path.relpath(root, folder), "watched": "\n".join(watched)}
        for file, text in script_files("clang", variables=shell_variables(variables)).items():
            (folder / file).write_bytes(os.fsencode(text))
        yield folder / "cc"


def _described(script: Path, step: str, command: RecordedCommand, **variables: str) -> list[str]:
    done = run_tool(
        ["/bin/sh", str(script), *command.words],
        script.parent,
        cwd=command.directory,
        env={**os.environ, **command.variables, **variables, "ES_SHIP_STEP": step},
    )
    if done.returncode:
        what = variables.get("ES_SHIP_SOURCE", "the link")
        said = os.fsdecode(done.stderr).strip()[-2000:]
        raise EsError(f"The ship folder's script cannot read {what}. {said}".strip())
    return os.fsdecode(done.stdout).split("\0")[:-1]
