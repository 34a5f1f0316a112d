"""Finding the functions and variables that a program could notice a change in."""

import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from es.binaries.bindings import Bindings, read_bindings
from es.binaries.elf import Elf, is_elf
from es.compilers.base import Module
from es.compilers.facts import Linkage
from es.errors import InputError
from es.linkers.linker import is_elf_target
from es.policy.names import FunctionKey, is_library_name, stable_name
from es.project.catalog import Catalog
from es.project.link import LinkPlan, SharingLink
from es.project.linker import LinkRunner
from es.project.project import Project
from es.project.undefined import is_hosted, is_supplied
from es.safety.images import Images, OtherProgram, linked_image
from es.safety.inspection import revealed_image, shows_symbols
from es.safety.layout import Groups, Layout, has_placed_code
from es.safety.object_names import require_faithful_names
from es.safety.placement import code_sections
from es.safety.redirects import (
    link_text,
    modules_with_rebound_symbols,
    redirected_by_steps,
    redirected_functions,
)
from es.safety.routines import is_routine
from es.safety.source_calls import SourceCalls

_UNSTRIPPED = "Give a link that keeps its symbols, and strip or convert in --size_command."
_ARCHIVE = re.compile(r"\.a\b|--start-lib|(?<![\w-])-l[\w:]")
# What start-up code names: main, or a script's bounds of .data and .bss.
_PREPARED = re.compile(
    r"main|_*(?:[se]|si)(?:data|bss)_*|\w*(?:data|bss)_*(?:start|end|load)\w*", re.IGNORECASE
)
_START_UP = re.compile(r"_start|reset_?handler", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Hazards:
    """What the baseline's modules, link and image show, before any call site is looked at."""

    images: Images
    placed: Mapping[FunctionKey, str]  # Each with its output section, in any link.
    placed_alone: frozenset[FunctionKey]  # Their outlined pieces would land elsewhere.
    redirected: Mapping[FunctionKey, str]  # Each with the reason.
    interposable: frozenset[FunctionKey]  # A shared library exports them.
    bound_at_load: frozenset[str]  # The names that such a library looks up itself.
    rebound: frozenset[FunctionKey]  # Their files define what a step weakens, renames or hides.
    edited: frozenset[FunctionKey]  # Their objects pass through a step that cannot read bitcode.
    frame_readers: Mapping[FunctionKey, int]  # Each with the number of callers that it sees.
    bodiless: frozenset[FunctionKey]  # They can be inlined, but no module emits them.
    interrupt_handlers: frozenset[FunctionKey]
    start_up: Mapping[FunctionKey, frozenset[FunctionKey]]  # Each with the functions that it calls.
    routines: Mapping[FunctionKey, frozenset[FunctionKey]]  # Each with all that it leads to.

    @property
    def bind_inlining(self) -> bool:
        functions = (self.placed, self.redirected, self.interposable, self.frame_readers)
        return any([*functions, self.bodiless, *self.start_up.values()])


class _LinkHazards(NamedTuple):
    """What one link shows."""

    redirected: Mapping[FunctionKey, str]
    start_up: Mapping[FunctionKey, frozenset[FunctionKey]]
    layout: Layout | None
    bindings: Bindings
    program: OtherProgram | None = None  # For another program whose images are to be checked.


def find_hazards(project: Project, source: SourceCalls) -> Hazards:
    """Compiles nothing. It links once more if it needs symbols or relocations that are absent."""
    require_faithful_names(project.linker.link, project.modules)
    catalog, baseline = project.catalog, project.baseline
    modules = {i: m for i, m in enumerate(project.modules) if i not in baseline.failures}
    routines = {f: source.reached_from(f) for f in catalog.linkage if is_routine(f.name)}
    image, link = _plain_image(project, bool(routines)), _link_text(project)
    start_up = _start_up_functions(catalog, source, image)
    layout = Layout.of(image, catalog.linkage, routines, start_up) if image else None
    redirected = redirected_by_steps(project)
    inputs = project.linker.link.other_inputs
    redirected |= redirected_functions(catalog, link, image if link else None, inputs)
    links = [_LinkHazards(redirected, start_up, layout, baseline.bindings)]
    for sharing in project.linker.sharing_links:
        links.append(_hazards_of_other(project, source, sharing, routines, is_read=bool(image)))
    links.reverse()  # What the artifact's own link says of a function comes last, and so counts.
    layouts = [each.layout for each in links if each.layout]
    bindings = [each.bindings for each in links]
    others = [each.program for each in reversed(links) if each.program]
    exported = (FunctionKey(stable_name(n)) for each in bindings for n in each.interposable)
    plain = project.linker.link.comparable(image) if image else None
    return Hazards(
        images=Images(project, layout, plain, _has_archives(link), others),
        placed={f: section for each in layouts for f, section in each.placed.items()},
        placed_alone=frozenset(f for each in layouts for f in each.placed_without_outlined_code),
        redirected={f: reason for each in links for f, reason in each.redirected.items()},
        interposable=frozenset(key for key in exported if key in catalog.linkage),
        bound_at_load=frozenset(stable_name(n) for each in bindings for n in each.bound_at_load),
        rebound=_functions_of(catalog, modules_with_rebound_symbols(project)),
        edited=_functions_of(catalog, {n for e in project.linker.object_edits for n in e.modules}),
        frame_readers={
            catalog.key(index, symbol): depth
            for index, module in modules.items()
            for symbol, depth in module.functions.frame_readers().items()
        },
        bodiless=_bodiless(catalog),
        interrupt_handlers=frozenset(
            catalog.key(index, symbol)
            for index, module in modules.items()
            for symbol in module.functions.interrupt_handlers()
        ),
        start_up={f: callees for each in links for f, callees in each.start_up.items()},
        routines=routines,
    )


def hazardous_modules(modules: Sequence[Module]) -> list[Module]:
    """The modules whose code alone shows a hazard. It takes no compile and no link."""
    catalog = Catalog(modules)
    functions = {*_bodiless(catalog), *redirected_functions(catalog, "", None)}
    functions |= {key for key in catalog.linkage if key.name.startswith("__wrap_")}
    return [
        module
        for index, module in enumerate(modules)
        if not functions.isdisjoint(catalog.named_in(index)) or module.functions.frame_readers()
    ]


def callers_of_absent_functions(project: Project, source: SourceCalls) -> set[FunctionKey]:
    """Functions with a call that the baseline optimized away, and whose callee may not exist."""
    catalog, image = project.catalog, project.baseline.elf
    if catalog.is_sample or not image or not image.symbols:
        return set()
    linked = {stable_name(image.symbol_name(s)).partition("@")[0] for s in image.symbols}
    absent = {
        function
        for function in catalog.declared - catalog.linkage.keys()
        if function.name not in linked
        and not function.name.startswith("llvm.")
        and not is_supplied(function.name, project.modules[0].target)
    }
    return source.naming(absent)


def _hazards_of_other(
    project: Project, source: SourceCalls, sharing: SharingLink, routines: Groups, is_read: bool
) -> _LinkHazards:
    """A link that has its own compiles of the sources adds protections, but is not checked."""
    catalog, text = project.catalog, " ".join(sharing.link.linker_words())
    linker = LinkRunner(project.compiler, sharing.link)
    image = _plain_image_of(sharing, linker, bool(routines)) if is_read else None
    start_up = _start_up_functions(catalog, source, image)
    layout = Layout.of(image, catalog.linkage, routines, start_up) if image else None
    bindings, program = Bindings(), None
    if sharing.modules:
        found = redirected_functions(catalog, text, image, sharing.link.other_inputs)
    else:
        found = redirected_functions(catalog, text, None)
    if sharing.modules and image and layout:
        is_plain = not (
            sharing.has_script or layout.needs_references(True) or layout.variables.are_placed
        )
        is_ordinary = is_plain and not sharing.is_artifact and is_hosted(project.modules[0].target)
        program = OtherProgram(sharing, linker, layout, _has_archives(text), is_ordinary)
        bindings = read_bindings(image.data[:])
    redirected = {function: f"{reason} of {sharing.name}" for function, reason in found.items()}
    return _LinkHazards(redirected, start_up, layout, bindings, program)


def _plain_image(project: Project, needs_references: bool) -> Elf | None:
    """The image with its symbols, and its relocations if they are needed. None unless for ELF."""
    if not is_elf_target(project.modules[0].target):
        return None
    image = project.baseline.elf
    needs_references |= image is not None and has_placed_code(image)
    if shows_symbols(image) and not needs_references:
        return image
    if revealed := revealed_image(project.linker, project.baseline.link):
        return revealed
    if image and image.symbols and not needs_references:
        return image
    if image and has_placed_code(image):
        cause = (
            f"The link puts code in {' and '.join(sorted(code_sections(image)))}, but hides "
            "which functions lie where, or refuses --emit-relocs."
        )
    elif image:
        cause = "The link strips its output, or refuses --emit-relocs, so no result can be checked."
    else:
        cause = "The link's output is not ELF, so no result can be checked for code in RAM."
    raise InputError(cause, _UNSTRIPPED)


def _plain_image_of(sharing: SharingLink, linker: LinkRunner, needs_references: bool) -> Elf | None:
    """The build's own file is read where it shows enough, which spares a link."""
    data = sharing.linked.read_bytes() if sharing.linked else b""
    image = Elf(data) if is_elf(data) else None
    if not shows_symbols(image):
        image = linked_image(linker, LinkPlan({}), needs_references=False)
    if image and (needs_references or has_placed_code(image)):
        image = revealed_image(linker, LinkPlan({}))
    if sharing.modules and not image:
        raise InputError(
            f"{sharing.name} takes the same objects, but its link refuses --emit-relocs.",
            "Give a build command that leaves that program out, and build it without ship/.",
        )
    return image


def _has_archives(link: str) -> bool:
    return bool(_ARCHIVE.search(link))


def _functions_of(catalog: Catalog, names: Collection[str]) -> frozenset[FunctionKey]:
    """The functions that the modules of these names define."""
    return frozenset(
        function
        for function in (catalog.linkage if names else ())
        if any(catalog.modules[index].name in names for index in catalog.defining_modules[function])
    )


def _start_up_functions(
    catalog: Catalog, source: SourceCalls, image: Elf | None
) -> dict[FunctionKey, frozenset[FunctionKey]]:
    """Functions with the usual names, and an entry point that prepares memory or calls main."""
    entries = set()
    if image and image.entry_point and not is_hosted(catalog.modules[0].target):
        functions = (symbol for symbol in image.symbols if symbol.is_function)
        entries = {image.symbol_name(s) for s in functions if s.value == image.entry_point}

    def prepares(entry: FunctionKey) -> bool:
        near = (entry, *source.named_by(entry))
        return any(_PREPARED.fullmatch(s.name) for f in near for s in source.symbols_named_by(f))

    return {
        function: source.named_by(function)
        for function in catalog.linkage
        if _START_UP.fullmatch(function.name)
        or (function.name in entries - {"main"} and prepares(function))
    }


def _bodiless(catalog: Catalog) -> frozenset[FunctionKey]:
    return frozenset(
        function
        for function, linkage in catalog.linkage.items()
        if linkage is Linkage.AVAILABLE_EXTERNALLY and not is_library_name(function.name)
    )


def _link_text(project: Project) -> str:
    link = project.linker.link
    if link.keeps_every_function:
        return ""
    with tempfile.TemporaryDirectory(prefix="es-link-") as folder:
        objects = project.baseline.link.objects
        return link_text(*link.command(objects, (), Path(folder), Path(folder, "image")))
