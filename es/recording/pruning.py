"""Forgetting the steps that play no part in the artifact, since their words may hold secrets."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from es.errors import EsError, InputError
from es.recording.artifact import Artifact, RecordedBuild, candidate_artifacts, shown_path
from es.recording.build_system import ShrinkCommand
from es.recording.overflow import link_by_force
from es.recording.recorder import BuildRun
from es.recording.recording import RecordedCompile, RecordedStep, Recording, file_digest
from es.tool_names import OBJECT_EDITORS, tool_name


def prune(
    command: ShrinkCommand, named: Sequence[Path], recording: Recording, run: BuildRun
) -> None:
    """Keeps what leads to the artifacts, and the other links of their sources.

    A build that fails, or links several programs, does not show yet which those are. Then every
    compile and link stays, and of the later steps only strip and objcopy.
    """
    build = RecordedBuild(recording, run, command)
    link_by_force(build)
    programs = candidate_artifacts(recording, run)
    paths: Sequence[str | Path] = named or (programs if len(programs) == 1 else [])
    roots = [digest for path in paths for digest in _digests_at(recording, path)]
    plain = [digest for digest in recording.producers if _needs_only_plain_tools(recording, digest)]
    _keep(recording, [*roots, *plain], recording.compiles)
    with contextlib.suppress(EsError):
        _keep_only(recording, build.artifacts(named))


def require_sources_known(build: RecordedBuild, artifact: Artifact) -> None:
    """A source that has joined the artifact may have a forgotten compile that a policy reaches."""
    if build.command.rebuilding(build.system(artifact.link)) == build.command:
        return  # An object that a full build does not compile is left from another time.
    own = {each.source_path for each in artifact.compiles}
    for source, output in build.recording.forgotten_compiles:
        if source in own and output:
            cause = f"The build did not compile {shown_path(output)} again, which shares a source."
            raise InputError(cause, build.rebuild_advice(artifact.link))


def _keep_only(recording: Recording, artifacts: Sequence[Artifact]) -> None:
    sources = {each.source_path for artifact in artifacts for each in artifact.compiles}
    objects = {each.digest for each in recording.compiles if each.source_path in sources}
    roots = [key for artifact in artifacts for key in _digests_at(recording, artifact.file)]
    for artifact in (each for each in artifacts if each.digest in recording.producers):
        recording.places.setdefault(os.path.realpath(artifact.file), artifact.digest)  # A copy.
    links = {id(artifact.link) for artifact in artifacts}
    # An artifact that no recorded step wrote is known by the file that it was computed from.
    unseen = {id(each.link) for each in artifacts if each.digest not in recording.producers}
    for digest in recording.places.values() if unseen else ():
        is_own = any(id(step) in unseen for _, step in _steps_behind(recording, digest))
        roots += [digest] * (is_own and _needs_only_plain_tools(recording, digest))
    made = {*recording.behind(roots, through_programs=True), *objects}
    for digest, step in recording.producers.items():
        takes_them = step.linked and not objects.isdisjoint(recording.behind(step.inputs.values()))
        if id(step) in links or takes_them:
            roots.append(digest)
    _keep(recording, roots, [each for each in recording.compiles if each.digest in made])


def _keep(recording: Recording, roots: Sequence[str], compiles: list[RecordedCompile]) -> None:
    """Drops all but these compiles and the steps behind these files. The rest leave only paths."""
    live = set(recording.behind(roots, through_programs=True))
    places = {path: _stand_in(recording, key, live) for path, key in recording.places.items()}
    recording.places = {path: key for path, key in places.items() if key}
    links = (step for key, step in recording.producers.items() if step.linked and key not in live)
    outputs = {*recording.forgotten_links, *(step.command.path(step.linked) for step in links)}
    recording.forgotten_links = sorted(outputs)
    recording.producers = {key: step for key, step in recording.producers.items() if key in live}

    known = {*recording.forgotten_compiles, *map(_paths_of, recording.compiles)}
    recording.forgotten_compiles = sorted(
        {
            (source, output if os.path.exists(output) else "")
            for source, output in known - {*map(_paths_of, compiles)}
        }
    )
    recording.compiles = compiles


def _stand_in(recording: Recording, digest: str, live: set[str]) -> str | None:
    """A program whose later steps are forgotten is still known by its link."""
    if digest in live:
        return digest
    links = (key for key, step in _steps_behind(recording, digest) if step.is_final_link)
    return next((key for key in links if key in live), None)


def _needs_only_plain_tools(recording: Recording, digest: str) -> bool:
    return all(
        step.linked or tool_name(step.command.words[0]) in OBJECT_EDITORS
        for _, step in _steps_behind(recording, digest)
    )


def _steps_behind(recording: Recording, digest: str) -> Iterator[tuple[str, RecordedStep]]:
    keys = recording.behind([digest])
    return ((key, recording.producers[key]) for key in keys if key in recording.producers)


def _digests_at(recording: Recording, path: str | Path) -> Iterator[str]:
    """They differ if the build changed the file in a way that was not seen."""
    yield from filter(None, [file_digest(path), recording.places.get(os.path.realpath(path))])


def _paths_of(compiled: RecordedCompile) -> tuple[str, str]:
    return compiled.source_path, compiled.output
