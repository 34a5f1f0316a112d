"""Finding the functions whose inlining a program could notice."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from es.compiler.apply import is_elf_target
from es.compiler.binaries.elf import Elf
from es.compiler.corpus import Module
from es.compiler.definitions import Linkage
from es.compiler.function_bodies import frame_readers, users_of
from es.compiler.toolchain import Toolchain
from es.errors import InputError
from es.policy.names import FunctionKey, is_library_name, stable_name
from es.project.catalog import Catalog
from es.project.inspection import revealed_image
from es.project.placement import Placement, code_sections
from es.project.project import Project
from es.project.redirects import link_text, redirected_functions
from es.project.undefined import is_supplied

_UNSTRIPPED = "Give a link that keeps its symbols, and strip or convert in --size_command."


@dataclass(frozen=True, kw_only=True)
class Hazards:
    """What the baseline's bitcode, link and image show, before any call site is looked at."""

    placement: Placement | None  # None where all code lies in one section.
    code_sections: frozenset[str] | None  # None where the image cannot be read.
    placed: Mapping[FunctionKey, str]  # Each with its output section.
    redirected: Mapping[FunctionKey, str]  # Each with the reason.
    interposable: frozenset[FunctionKey]  # A shared library exports them.
    frame_readers: Mapping[FunctionKey, int]  # Each with the number of callers that it sees.
    bodiless: frozenset[FunctionKey]  # They can be inlined, but no module emits them.
    blind_spot: str | None

    def __bool__(self) -> bool:
        functions = (self.placed, self.redirected, self.interposable, self.frame_readers)
        return any([*functions, self.bodiless])


def find_hazards(project: Project) -> Hazards:
    """Compiles nothing. It links once more if the image is stripped or has placed code."""
    catalog, baseline, target = project.catalog, project.baseline, project.modules[0].target
    image, placement, blind_spot = baseline.elf, None, None
    has_placed_code = image is not None and len(code_sections(image)) > 1
    if is_elf_target(target) and (has_placed_code or not (image and image.symbols)):
        if revealed := revealed_image(project.linker, baseline.link):
            image = revealed
            placement = Placement.of(image) if len(code_sections(image)) > 1 else None
        elif image and has_placed_code:
            raise InputError(
                f"The link puts code in {' and '.join(sorted(code_sections(image)))}, but hides "
                "which functions lie where, or refuses --emit-relocs.",
                _UNSTRIPPED,
            )
        elif not image:
            blind_spot = f"The link's output is not ELF, so code in RAM goes unseen. {_UNSTRIPPED}"
    sections = {place.name: place.section for place in placement.placed} if placement else {}
    exported = (FunctionKey(stable_name(name)) for name in baseline.bindings.interposable)
    return Hazards(
        placement=placement,
        code_sections=code_sections(image) if image else None,
        placed={key: sections[key.name] for key in catalog.linkage if key.name in sections},
        redirected=_redirected(project, image),
        interposable=frozenset(key for key in exported if key in catalog.linkage),
        frame_readers={
            catalog.key(index, symbol): depth
            for index, module in enumerate(project.modules)
            if index not in baseline.failures
            for symbol, depth in frame_readers(module, project.linker.toolchain).items()
        },
        bodiless=_bodiless(catalog),
        blind_spot=blind_spot,
    )


def hazardous_modules(modules: Sequence[Module], toolchain: Toolchain) -> list[Module]:
    """The modules whose bitcode alone shows a hazard. It takes no compile and no link."""
    catalog = Catalog(modules)
    functions = {*_bodiless(catalog), *redirected_functions(catalog, "", None)}
    functions |= {key for key in catalog.linkage if key.name.startswith("__wrap_")}
    return [
        module
        for index, module in enumerate(modules)
        if not functions.isdisjoint(catalog.named_in(index)) or frame_readers(module, toolchain)
    ]


def callers_of_absent_functions(project: Project) -> dict[FunctionKey, str]:
    """Functions with a call that the baseline optimized away, and whose callee may not exist."""
    catalog, image = project.catalog, project.baseline.elf
    if catalog.is_sample or not image or not image.symbols:
        return {}
    linked = {stable_name(image.symbol_name(s)).partition("@")[0] for s in image.symbols}
    absent = {
        function
        for function in catalog.declared - catalog.linkage.keys()
        if function.name not in linked
        and not function.name.startswith("llvm.")
        and not is_supplied(function.name, project.modules[0].target)
    }
    callers: dict[FunctionKey, str] = {}
    for index, module in enumerate(project.modules):
        if names := sorted(
            function.name for function in absent.intersection(catalog.named_in(index))
        ):
            users = users_of(names, module, project.linker.toolchain)
            callers |= {catalog.key(index, symbol): callee for symbol, callee in users.items()}
    return callers


def _bodiless(catalog: Catalog) -> frozenset[FunctionKey]:
    return frozenset(
        function
        for function, linkage in catalog.linkage.items()
        if linkage is Linkage.AVAILABLE_EXTERNALLY and not is_library_name(function.name)
    )


def _redirected(project: Project, image: Elf | None) -> dict[FunctionKey, str]:
    link = project.linker.link
    if link.keeps_every_function:  # The user's link is unknown, but a wrapper's name gives it away.
        return redirected_functions(project.catalog, "", None)
    with tempfile.TemporaryDirectory(prefix="es-link-") as folder:
        objects = project.baseline.link.objects
        text = link_text(*link.command(objects, (), Path(folder), Path(folder, "image")))
    return redirected_functions(project.catalog, text, image)
