"""A build that stops because its image overflows a memory region, which is what we are to mend."""

import contextlib
import shutil
from dataclasses import replace
from pathlib import Path

from es.errors import EsError
from es.project.link import LinkPlan
from es.project.linker import LinkRunner
from es.recording.artifact import Artifact, RecordedBuild, compiles_in
from es.recording.link import RecordedLink
from es.recording.recording import RecordedStep, digest_of

_FOLDER = "overflowing"


def link_by_force(build: RecordedBuild) -> None:
    """Records each failed link that only overflows, as if it had written its image.

    That image lies with the recording. In the user's tree, it could be taken for a good one.
    """
    recording, folder = build.recording, build.recording.folder / _FOLDER
    shutil.rmtree(folder, ignore_errors=True)
    recording.places = {p: key for p, key in recording.places.items() if Path(p).parent != folder}
    for number, step in enumerate(build.run.failed_links if build.run.exit_code > 0 else ()):
        if content := _forced_image(build, step):
            path, digest = folder / str(number), digest_of(content)
            folder.mkdir(exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o755)
            linked = replace(step, outputs={**step.outputs, step.linked: digest})
            recording.producers[digest], recording.places[str(path)] = linked, digest
            build.run.forced_images[Path(step.command.path(step.linked))] = path


def _forced_image(build: RecordedBuild, step: RecordedStep) -> bytes | None:
    """None if the link fails for another reason."""
    path = Path(step.command.path(step.linked))
    if compiles := compiles_in(build.recording, step):
        with contextlib.suppress(EsError):
            toolchain = build.toolchain(Artifact(path, "", step, compiles, build.run))
            link = RecordedLink(str(path), build.recording, step, toolchain, path, "")
            with LinkRunner(toolchain, link).linked(LinkPlan({})) as image:
                return None if image.fits else image.path.read_bytes()
    return None
