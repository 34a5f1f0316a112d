"""Finding the functions and variables that a program could notice a change in."""

import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from es.binaries.elf import Elf
from es.compilers.base import Module
from es.compilers.facts import Linkage
from es.errors import InputError
from es.linkers.linker import is_elf_target
from es.policy.names import FunctionKey, is_library_name, stable_name
from es.project.catalog import Catalog
from es.project.project import Project
from es.project.undefined import is_hosted, is_supplied
from es.safety.inspection import revealed_image
from es.safety.placement import Placement, code_sections
from es.safety.redirects import link_text, redirected_by_flags, redirected_functions
from es.safety.routines import RoutineCalls, is_routine
from es.safety.source_calls import SourceCalls
from es.safety.variables import Variables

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

    placement: Placement | None  # None where all code lies in one section.
    code_sections: frozenset[str] | None  # None where the image cannot be read.
    placed: Mapping[FunctionKey, str]  # Each with its output section.
    redirected: Mapping[FunctionKey, str]  # Each with the reason.
    interposable: frozenset[FunctionKey]  # A shared library exports them.
    frame_readers: Mapping[FunctionKey, int]  # Each with the number of callers that it sees.
    bodiless: frozenset[FunctionKey]  # They can be inlined, but no module emits them.
    interrupt_handlers: frozenset[FunctionKey]
    start_up: Mapping[FunctionKey, frozenset[FunctionKey]]  # Each with the functions that it calls.
    routines: Mapping[FunctionKey, frozenset[FunctionKey]]  # Each with all that it leads to.
    routine_calls: Sequence[RoutineCalls]
    variables: Variables | None  # None where all variables lie in the ordinary sections.
    has_archives: bool
    blind_spot: str | None

    @property
    def bind_inlining(self) -> bool:
        functions = (self.placed, self.redirected, self.interposable, self.frame_readers)
        return any([*functions, self.bodiless, *self.start_up.values()])


def find_hazards(project: Project, source: SourceCalls) -> Hazards:
    """Compiles nothing. It links once more if it needs symbols or relocations that are absent."""
    catalog, baseline = project.catalog, project.baseline
    modules = {i: m for i, m in enumerate(project.modules) if i not in baseline.failures}
    routines = {f: source.reached_from(f) for f in catalog.linkage if is_routine(f.name)}
    revealed, blind_spot = _revealed_baseline(project, bool(routines))
    image = revealed or baseline.elf
    placement = Placement.of(revealed) if revealed and len(code_sections(revealed)) > 1 else None
    sections = {place.name: place.section for place in placement.placed} if placement else {}
    variables = Variables.of(image) if image else None
    start_up = {f: source.named_by(f) for f in _start_up_functions(catalog, source, image)}
    routine_calls = [RoutineCalls.of(revealed, _by_name(routines))] if revealed and routines else []
    if revealed and placement:
        early = {f: {g for g in callees if g.name != "main"} for f, callees in start_up.items()}
        routine_calls.append(RoutineCalls.of(revealed, _by_name(early), only=sections))
    link = _link_text(project)
    exported = (FunctionKey(stable_name(name)) for name in baseline.bindings.interposable)
    return Hazards(
        placement=placement,
        code_sections=code_sections(image) if image else None,
        placed={key: sections[key.name] for key in catalog.linkage if key.name in sections},
        redirected=_redirected(project, link, image),
        interposable=frozenset(key for key in exported if key in catalog.linkage),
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
        start_up=start_up,
        routines=routines,
        routine_calls=routine_calls,
        variables=variables if variables and variables.are_placed else None,
        has_archives=bool(_ARCHIVE.search(link)),
        blind_spot=blind_spot,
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


def _revealed_baseline(project: Project, needs_references: bool) -> tuple[Elf | None, str | None]:
    """The image with its symbols and relocations, if they are needed, and what goes unseen."""
    image = project.baseline.elf
    has_placed_code = image is not None and len(code_sections(image)) > 1
    is_enough = image and image.symbols and not (has_placed_code or needs_references)
    if is_enough or not is_elf_target(project.modules[0].target):
        return None, None
    if revealed := revealed_image(project.linker, project.baseline.link):
        return revealed, None
    if image and has_placed_code:
        raise InputError(
            f"The link puts code in {' and '.join(sorted(code_sections(image)))}, but hides "
            "which functions lie where, or refuses --emit-relocs.",
            _UNSTRIPPED,
        )
    unseen = f"The link's output is not ELF, so code in RAM goes unseen. {_UNSTRIPPED}"
    return None, None if image else unseen


def _start_up_functions(
    catalog: Catalog, source: SourceCalls, image: Elf | None
) -> list[FunctionKey]:
    """Functions with the usual names, and an entry point that prepares memory or calls main."""
    entries = set()
    if image and image.entry_point and not is_hosted(catalog.modules[0].target):
        functions = (symbol for symbol in image.symbols if symbol.is_function)
        entries = {image.symbol_name(s) for s in functions if s.value == image.entry_point}

    def prepares(entry: FunctionKey) -> bool:
        near = (entry, *source.named_by(entry))
        return any(_PREPARED.fullmatch(s.name) for f in near for s in source.symbols_named_by(f))

    return [
        function
        for function in catalog.linkage
        if _START_UP.fullmatch(function.name)
        or (function.name in entries - {"main"} and prepares(function))
    ]


def _by_name(groups: Mapping[FunctionKey, Iterable[FunctionKey]]) -> dict[str, frozenset[str]]:
    return {f.name: frozenset(g.name for g in (f, *others)) for f, others in groups.items()}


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


def _redirected(project: Project, link: str, image: Elf | None) -> dict[FunctionKey, str]:
    """Without the user's link, a wrapper's name still gives it away."""
    elsewhere = {
        function: "redirected in the link of another program that shares its file"
        for words in project.linker.sharing_links
        for function in redirected_by_flags(project.catalog, " ".join(words))
    }
    return elsewhere | redirected_functions(project.catalog, link, image if link else None)
