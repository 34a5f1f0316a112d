"""The survey of a build that es_shrink has recorded."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from es.binaries.elf import Elf
from es.compilers.base import first_lto
from es.linkers.words import script_words
from es.policy.options import target_family
from es.project.link import LinkPlan
from es.project.linker import LinkRunner
from es.recording.artifact import RecordedBuild
from es.recording.deleted import with_kept_scripts
from es.recording.modules import single_source_command
from es.recording.proof import ProvenBuild
from es.recording.recording import RecordedCompile, RecordedStep
from es.recording.rerun_link import RerunLink
from es.recording.scope import program_name
from es.safety.inspection import revealed_image
from es.safety.placement import placed_sections
from es.ship.configuration import BuildConfiguration
from es.ship.survey import (
    BuildSurvey,
    LinkRecord,
    ShippedCompile,
    compile_marks,
    link_record,
    object_spellings,
    physical,
    project_root,
    source_records,
)

_REDIRECTION = re.compile(r"(?<!\w)--?(?:wrap|defsym)[= ](\w+)")
_ASSIGNMENT = re.compile(r"\b(\w+)\s*=\s*\w+\s*;")
_FUNCTION_SECTION = re.compile(r"\.text\.([\w*?]*\w[\w*?]*)")
_BY_TEMPERATURE = re.compile(r"(?:startup|exit|hot|unlikely|split|unknown|sorted)\*?")


def recorded_survey(build: RecordedBuild, proof: ProvenBuild, threads: int) -> BuildSurvey:
    """Reads the sources and the scripts where they lie, so they must not have changed."""
    recording, own = build.recording, proof.compiles
    modules = {each.digest for each in proof.modules.compiles.values()}
    root, compiles = _shipped_compiles(build, proof)
    links = [*_links_taking(build, modules), *proof.rerun_links]
    watched = {line for link in links for line in _named_by_link(link)}
    watched |= {line for image in proof.images for line in _placed(image)}
    uses_lto = bool(first_lto(proof.modules.corpus.modules))
    records, watched = source_records(root, compiles, watched, uses_lto, threads)
    others: dict[str, set[str]] = defaultdict(set)
    for each in (each for each in recording.compiles if each not in own):
        names = object_spellings(each.product, root, each.command.directory)
        others[physical(each.source_path)].update(names)
    for source, made in recording.forgotten_compiles:
        folder = proof.artifact.link.command.directory
        others[physical(source)].update(object_spellings(made, root, folder))
    for at, record in enumerate(records):
        listed = "\n".join(sorted(others.get(record.source, ())))
        records[at] = record._replace(variables={**record.variables, "other_objects": listed})
    artifact = proof.artifact.link
    return BuildSurvey(
        root,
        records,
        _link_record(build, artifact),
        other_links={
            (os.path.basename(link.linked), _link_record(build, link))
            for link in (*links, *_discarded_links(build, links))
            if link is not artifact
        },
        other_sources=others.keys(),
        object_names={
            os.path.basename(each.output)
            for each in own
            if not each.links_too and not each.assembler
        }
        | {os.path.basename(each.product) for each in own if each.assembler},
        renamed={name for link in links for name in _renamed(build, link, own)},
        prebuilt_names={
            n for each in proof.images for n in _prebuilt_names(build, each.artifact.link)
        },
        watched=watched,
        has_exact_link=True,
        configuration=recorded_configuration(build, proof, threads)[0],
    )


def recorded_configuration(
    build: RecordedBuild, proof: ProvenBuild, threads: int
) -> tuple[BuildConfiguration, list[frozenset[str]]]:
    """Also returns the marks of each tuned compile."""
    root, compiles = _shipped_compiles(build, proof)
    marks = compile_marks(root, [each for each in compiles if each.module], threads)
    link = proof.artifact.link
    path = os.path.relpath(physical(link.command.path(link.linked)), root)
    layout, shared = _link_record(build, link).layout, frozenset.intersection(*marks)
    compiler, name = proof.link.toolchain.name, program_name(path)
    processor = target_family(proof.modules.corpus.modules[0].target)
    return BuildConfiguration(compiler, name, path, layout, processor, shared), marks


def _shipped_compiles(
    build: RecordedBuild, proof: ProvenBuild
) -> tuple[Path, list[ShippedCompile]]:
    """The project's root, and the compiles of the artifacts."""
    recording, own = build.recording, proof.compiles
    modules = {each.digest: name for name, each in proof.modules.compiles.items()}
    written = [physical(each.source_path) for each in own if not each.generated]
    root = project_root(written or [physical(each.source_path) for each in own])
    source_folders = {folder for path in written for folder in Path(path).parents}
    compiles = [
        ShippedCompile(
            modules.get(each.digest, ""),
            single_source_command(recording, each)[0],
            physical(each.source_path),
            each.product,
            bool(each.generated) and Path(each.command.directory) not in source_folders,
        )
        for each in own
    ]
    return root, compiles


def with_rerun_links(survey: BuildSurvey, build: RecordedBuild, proof: ProvenBuild) -> BuildSurvey:
    """Adds the links as the result gives them, since the build may compute their scripts."""
    reruns = [image.link.rerun for image in proof.images if isinstance(image.link, RerunLink)]
    links = (link for rerun in reruns for link in rerun.last_links)
    added = {(os.path.basename(link.linked), _link_record(build, link)) for link in links}
    return replace(survey, other_links={*survey.other_links, *added})


def _link_record(build: RecordedBuild, link: RecordedStep) -> LinkRecord:
    """Of a link that gcc ran unseen, only the scripts and redirections will be the same words."""
    record = link_record(with_kept_scripts(build.recording, link))
    is_unseen = link.is_run_by_gcc and not link.driver
    return record._replace(layout=record.layout.partition(".")[0]) if is_unseen else record


def _files_of(build: RecordedBuild, link: RecordedStep) -> list[tuple[str, str]]:
    """The name and digest of each input of a link, and of each member of its archives."""
    archives = build.recording.archives
    members = (member for digest in link.inputs.values() for member in archives.get(digest, ()))
    return [(os.path.basename(name), digest) for name, digest in (*link.inputs.items(), *members)]


def _renamed(
    build: RecordedBuild, link: RecordedStep, compiles: Sequence[RecordedCompile]
) -> Iterator[str]:
    """The objects that reach the link as copies, or through a tool such as objcopy."""
    names = {c.digest: os.path.basename(c.product if c.assembler else c.output) for c in compiles}
    for name, digest in _files_of(build, link):
        behind = [names[key] for key in build.recording.behind([digest]) if key in names]
        if digest not in build.recording.archives and len(behind) == 1 and behind != [name]:
            yield f"{name}/{behind[0]}"


def _links_taking(build: RecordedBuild, digests: set[str]) -> list[RecordedStep]:
    steps = {id(step): step for step in build.recording.producers.values() if step.linked}
    return [
        step
        for step in steps.values()
        if not digests.isdisjoint(build.recording.behind(step.inputs.values()))
    ]


def _discarded_links(build: RecordedBuild, kept: Sequence[RecordedStep]) -> list[RecordedStep]:
    """Those whose file did not last, as when a build links once only to find undefined symbols.

    They were not checked, so they must place and redirect as one that was.
    """

    def placement(link: RecordedStep) -> str:
        return _link_record(build, link).layout.partition(".")[0]

    lasting = {id(step) for step in build.recording.producers.values()}
    taken = {digest for link in kept for digest in link.inputs.values() if digest}
    discarded = [
        link
        for link in build.run.links
        if id(link) not in lasting and not taken.isdisjoint(link.inputs.values())
    ]
    known = set(map(placement, kept)) if discarded else set()
    return [link for link in discarded if placement(link) in known]


def _prebuilt_names(build: RecordedBuild, link: RecordedStep) -> set[str]:
    """The names of the link's objects, archives and members that no recorded compile went into."""
    compiled = {each.digest for each in build.recording.compiles}
    return {
        name
        for name, digest in _files_of(build, link)
        if compiled.isdisjoint(build.recording.behind([digest])) and name.endswith((".o", ".a"))
    }


def _named_by_link(link: RecordedStep) -> Iterator[str]:
    """The functions that a link redirects, and patterns for those that its scripts place."""
    yield from (f"redirected {name}" for name in _REDIRECTION.findall(" ".join(link.command.words)))
    for path in filter(os.path.isfile, map(link.command.path, link.inputs)):
        words = script_words(path)
        text = Path(path).read_text(errors="replace") if words else ""
        yield from (f"redirected {name}" for name in _ASSIGNMENT.findall(text))
        for word in words:
            found = _FUNCTION_SECTION.fullmatch(word)
            if found and not _BY_TEMPERATURE.fullmatch(found[1]):
                yield f"pattern {found[1].replace('?', '.').replace('*', '.*')}"


def _placed(proof: ProvenBuild) -> Iterator[str]:
    """The functions outside the main section of code, by their names in the source."""
    if not proof.is_elf:
        return
    image = Elf(proof.linked)
    if not image.symbols:
        linker = LinkRunner(proof.link.toolchain, replace(proof.link, keeps_symbols=True))
        image = revealed_image(linker, LinkPlan({})) or image
    sections = placed_sections(image)
    for symbol in image.symbols:
        section = image.section_of(symbol)
        if symbol.is_function and section and image.section_name(section) in sections:
            yield from (f"placed {name}" for name in _identifiers(image.symbol_name(symbol)))


def _identifiers(symbol: str) -> Iterator[str]:
    """A C function's name, or each name within that of a C++ function."""
    if not symbol.startswith("_Z"):
        yield symbol.partition(".")[0]
        return
    while found := re.search(r"\d+", symbol):
        end = found.end() + int(found[0])
        yield symbol[found.end() : end]
        symbol = symbol[end:]
