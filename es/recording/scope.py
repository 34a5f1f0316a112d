"""Which part of a recorded build a result is for."""

import os

from es.policy.scope import Scope, scope_of
from es.recording.artifact import RecordedBuild
from es.recording.proof import ProvenBuild


def artifact_scope(build: RecordedBuild, proof: ProvenBuild) -> Scope:
    own, link = _sources(proof), proof.artifact.link
    output = link.command.path(link.linked)
    sources = {each.source_path for each in build.recording.compiles}
    links = (step for step in build.recording.producers.values() if step.linked)
    outputs = {step.command.path(step.linked) for step in links}
    sources.update(source for source, _ in build.recording.forgotten_compiles)
    outputs.update(build.recording.forgotten_links)
    outputs.update(step.command.path(step.linked) for step in proof.rerun_links)
    return scope_of(own, output, sources - own, outputs - {output})


def is_same_artifact(scope: Scope, proof: ProvenBuild) -> bool:
    """Whether a result was made for this artifact, or for another version of it."""
    return program_name(scope.artifact) == program_name(proof.artifact.link.linked)


def program_name(path: str) -> str:
    """A file's name, without its version and its extensions."""
    return os.path.basename(path).partition(".")[0].rstrip("-0123456789")


def _sources(proof: ProvenBuild) -> set[str]:
    return {each.source_path for each in proof.modules.compiles.values()}
