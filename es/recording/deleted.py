"""Stand-ins for the folders and scripts that a build used and then deleted."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from es.compilers.recorded import RecordedCommand
from es.files import cache_directory, make_private_folder, write_if_changed
from es.linkers.words import script_text
from es.recording.recording import (
    IN_PLACE,
    RecordedCompile,
    RecordedStep,
    Recording,
    digest_of,
    file_digest,
)

KEPT_SOURCES = "generated"  # In the cache.
_INCLUDED = re.compile(r".*\.(?:[ch](?:|c|h|pp|xx)|inc|inl|def|ipp|tcc)")
_FOLDER_VARIABLE = "ES_SHIP_FOLDER"  # It tells ship/cc where the build itself runs the command.


def included_files(folder: str) -> Iterator[str]:
    """The files in and below a folder that a source is likely to include."""
    for inner, _, names in os.walk(folder):
        paths = (os.path.join(inner, name) for name in names if _INCLUDED.fullmatch(name))
        yield from filter(os.path.isfile, paths)


def in_restored_folder(
    command: RecordedCommand, recording: Recording, compiled: RecordedCompile
) -> RecordedCommand:
    """A command whose folder is gone, moved to a copy of that folder in the cache."""
    gone = Path(command.directory)
    while not gone.parent.is_dir():
        gone = gone.parent
    files = {path: key for path, key in recording.deleted.items() if gone in Path(path).parents}
    if compiled.generated and gone in Path(compiled.source_path).parents:
        files[compiled.source_path] = compiled.generated
    name = digest_of(repr((str(gone), sorted(files.items()))).encode())
    root = make_private_folder(cache_directory() / KEPT_SOURCES).resolve() / name
    os.makedirs(f"{root}{command.directory}", exist_ok=True)
    for path, digest in files.items():
        os.makedirs(os.path.dirname(f"{root}{path}"), exist_ok=True)
        write_if_changed(Path(f"{root}{path}"), recording.file(digest).read_bytes())
    # A relative path may lead out of the folder, into the project.
    for folder in (each for each in gone.parents if each.is_relative_to(Path.cwd())):
        for entry in folder.iterdir():
            with contextlib.suppress(FileExistsError):
                os.symlink(entry, f"{root}{entry}")
    inside = re.compile(rf"(^|^-[A-Za-z]+=?)(?={re.escape(str(gone))}(?:/|$))")
    program, *words = (inside.sub(lambda found: f"{found[1]}{root}", w) for w in command.words)
    return replace(
        command,
        words=[program, f"-ffile-prefix-map={root}=", *words],
        directory=f"{root}{command.directory}",
        variables={**command.variables, _FOLDER_VARIABLE: command.directory},
    )


def with_kept_scripts(recording: Recording, link: RecordedStep) -> RecordedCommand:
    """The build's own command for a link, in a form that ship/cc can read as it would then."""
    command = link.driver or link.command
    words = list(command.words)
    for name, digest in link.inputs.items():
        kept = recording.file(digest).absolute()
        is_script = digest != IN_PLACE and kept.is_file() and script_text(str(kept))
        if is_script and file_digest(link.command.path(name)) != digest:
            named = re.compile(rf"(?:^|(?<=^-T)|(?<=,-T)|(?<=[,=])){re.escape(name)}(?=,|$)")
            words = [str(kept).join(named.split(word)) for word in words]
    if os.path.isdir(command.directory):
        return replace(command, words=words)
    variables = {**command.variables, _FOLDER_VARIABLE: command.directory}
    return replace(command, words=words, directory=str(recording.folder), variables=variables)
