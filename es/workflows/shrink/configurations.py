"""Several boards or targets in one output folder: which result a recorded build belongs to."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from es.files import make_output_folder
from es.ownership import in_the_way
from es.policy.file import read_policy
from es.recording.artifact import RecordedBuild
from es.recording.proof import ProvenBuild
from es.recording.recording import digest_of
from es.ship.configuration import CONFIGURATIONS_FOLDER, BuildConfiguration, stored_configurations
from es.workflows.shrink.folder import ShrinkFolder
from es.workflows.shrink.request import ShrinkRequest
from es.workflows.shrink.survey import recorded_configuration


def for_configuration(
    request: ShrinkRequest, build: RecordedBuild, proof: ProvenBuild
) -> ShrinkRequest:
    """The request with this build's own folder, and with its own policy if it only measures."""
    out = request.output_path
    given = request.policy_folder if request.only_measures else None
    stored, beside = (
        dict(stored_configurations(ShrinkFolder(folder).ship)) for folder in (out, given or out)
    )
    if not (stored or beside):
        return request
    own, marks = recorded_configuration(build, proof, request.threads)
    if given and (name := _name_among(beside, own, marks)):
        folder = _further_folder(given, name)
        policy = request.policy and read_policy(ShrinkFolder(folder).policy)
        request = replace(request, policy_folder=folder, policy=policy)
    name = _name_among(stored, own, marks)
    if name is None and stored and not request.only_measures:
        processor = proof.modules.corpus.modules[0].target.partition("-")[0]
        name = f"{processor}-{digest_of(os.fsencode(own.text))[:6]}"
    return replace(request, output_path=_further_folder(out, name)) if name else request


def announce_to_first(further: ShrinkFolder, first: ShrinkFolder) -> None:
    """The build's one line leads to the first folder, which must notice the further result."""
    for stand_in in further.ship.glob("bin/*"):
        shutil.copy(stand_in, first.ship / "bin")
    (first.ship / "cc").touch()


def _name_among(
    stored: dict[str, BuildConfiguration], own: BuildConfiguration, marks: Sequence[frozenset[str]]
) -> str | None:
    """None for a new configuration. `marks` are those of each compile."""
    for name, other in stored.items():
        if own.marks == other.marks:  # The script could not tell them apart.
            return name
    for name, other in stored.items():
        # Another program of the same build may share its objects.
        is_sibling = own.program != other.program and own.has_machine_of(other)
        if own.is_edit_of(other) or (is_sibling and any(other.marks <= each for each in marks)):
            return name
    return None


def _further_folder(out: Path, name: str) -> Path:
    """Its ship/ lies within the first, so that the one folder serves every configuration."""
    folder, inner = out / CONFIGURATIONS_FOLDER / name, Path(CONFIGURATIONS_FOLDER, name)
    link, ship = ShrinkFolder(folder).ship, ShrinkFolder(out).ship / inner
    for each in (folder, ship):
        make_output_folder(each)
    if not os.path.lexists(link):
        link.symlink_to(os.path.relpath(ship, folder))
    if link.resolve() != ship.resolve():
        raise in_the_way(link)
    return folder
