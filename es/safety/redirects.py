"""Finding the functions whose calls a link sends elsewhere. Inlining one would bypass that."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from es.binaries import lto
from es.binaries.archives import ArchiveError, members
from es.binaries.elf import Elf, is_elf
from es.compilers.facts import Linkage
from es.policy.names import FunctionKey, stable_name
from es.project.catalog import Catalog
from es.project.link import ObjectEdit
from es.project.project import Project

# The flag and its value may be apart, with a driver's words or a shell's quotes in between.
_REDIRECTING_FLAG = re.compile(r"""(?<!\w)--?(wrap|defsym)(?:[=,\s'"]|-Xlinker|-Wl)+([\w.$]+)""")
_FIRST_DEFINITION_WINS = re.compile(r"muldefs|-allow-multiple-definition")
_ET_REL = 1
_WRAPPER = re.compile(r"__(?:wrap|real)_(.+)")
_RESPONSE_FILE = re.compile(r"""(?<!\w)@([^\s'",]+)""")


def link_text(words: Sequence[str], directory: Path | None) -> str:
    """A link's command as one text, with that of its response files."""
    texts = [" ".join(words)]
    seen: set[str] = set()
    for text in texts:
        for name in set(_RESPONSE_FILE.findall(text)) - seen:
            seen.add(name)
            with contextlib.suppress(OSError):
                texts.append(Path(directory or ".", name).read_text(errors="replace"))
    return "\n".join(texts)


def redirected_functions(
    catalog: Catalog, link: str, image: Elf | None, inputs: Callable[[], Iterable[Path]] = tuple
) -> dict[FunctionKey, str]:
    """Each with the reason. A script may hide the link's flags, so the image is read too.

    `inputs` gives the link's files other than the modules' objects.
    """
    named = [key.name for key in (*catalog.linkage, *catalog.declared)]
    if image:
        named += [image.symbol_name(symbol) for symbol in image.symbols]
        named += [name for name, _ in image.dynamic_symbols()]
    reasons = dict.fromkeys(
        _reassigned(image, catalog, "-icf" in link) if image else (), "reassigned or aliased"
    )
    reasons |= {found[1]: "wrapped" for found in map(_WRAPPER.fullmatch, named) if found}
    for flag, name in _REDIRECTING_FLAG.findall(link):
        reasons[name] = "wrapped" if flag == "wrap" else "reassigned"
    if _FIRST_DEFINITION_WINS.search(link):
        others = (name for path in inputs() for name in _strong_functions(path))
        reasons |= dict.fromkeys([*_defined_twice(catalog), *others], "defined twice")
    keys = {FunctionKey(stable_name(name)): reason for name, reason in reasons.items()}
    return {key: f"{reason} in the link" for key, reason in keys.items() if key in catalog.linkage}


def redirected_by_steps(project: Project) -> dict[FunctionKey, str]:
    """The functions that a step between the compile and the link rebinds, each with the reason."""
    catalog = project.catalog
    found: dict[FunctionKey, str] = {}
    for edit in project.linker.object_edits:
        if edit.link_words:
            found |= redirected_functions(
                catalog, " ".join(edit.link_words), None, project.linker.link.other_inputs
            )
        # "*" comes from --weaken, which does nothing to a local function.
        spared = {Linkage.DECLARED, *([Linkage.LOCAL] if edit.symbols == ("*",) else [])}
        found |= {
            catalog.key(index, symbol): "weakened, renamed or hidden by the build"
            for index, module in enumerate(project.modules)
            if edit.symbols and module.name in edit.modules
            for symbol, linkage, *_ in module.functions.definitions()
            if linkage not in spared and _matches(symbol, edit)
        }
    return found


def modules_with_rebound_symbols(project: Project) -> set[str]:
    """Options may merge such a function or variable with its neighbours, or rely on its body."""

    def may_define(data: bytes, edit: ObjectEdit) -> bool:
        if not is_elf(data):
            return True
        elf = Elf(data)
        return any(_matches(elf.symbol_name(s), edit) for s in elf.symbols if s.section)

    return {
        name
        for edit in project.linker.object_edits
        for name in edit.modules
        if edit.symbols and may_define(project.baseline.link.objects.get(name, b""), edit)
    }


def _matches(symbol: str, edit: ObjectEdit) -> bool:
    """Mach-O puts an underscore before each name of the source."""
    return any(fnmatchcase(name, each) for each in edit.symbols for name in (symbol, f"_{symbol}"))


def _reassigned(image: Elf, catalog: Catalog, folds: bool) -> Iterator[str]:
    """A script's assignment makes a symbol absolute, takes its size, or moves it onto another."""
    sharing: dict[tuple[int, int], dict[str, int]] = defaultdict(dict)
    for symbol in image.symbols:
        name = image.symbol_name(symbol)
        if not symbol.section:
            continue
        if _is_external(name, catalog) and not image.section_of(symbol):
            yield name
        elif symbol.is_function:
            sharing[symbol.section, symbol.value][name] = symbol.size
    for sizes in sharing.values():
        defined = [name for name in sizes if _is_external(name, catalog)]
        # GNU ld leaves the old size. Functions that were folded have the same size.
        if len(set(sizes.values()) - {0}) > 1 or (len(defined) > 1 and not folds):
            yield from defined
        elif len(sizes) > 1:
            yield from (name for name in defined if not sizes[name])


def _is_external(name: str, catalog: Catalog) -> bool:
    return catalog.linkage.get(FunctionKey(name)) == Linkage.EXTERNAL


def _strong_functions(path: Path) -> Iterator[str]:
    """Those of an object, or of an archive's members. Any other file has none."""
    with contextlib.suppress(OSError, ArchiveError):
        for member in members(path):
            if lto.is_for_lto(data := member.data[:]):
                yield from lto.offered_symbols(data)
            elif is_elf(data) and (elf := Elf(data)).type == _ET_REL:
                yield from (elf.symbol_name(s) for s in elf.symbols if s.section and s.is_strong)


def _defined_twice(catalog: Catalog) -> Iterable[str]:
    """C++ promises that a function's definitions are equal, and C does not."""
    modules: Mapping[FunctionKey, list[int]] = catalog.defining_modules
    return (
        key.name
        for key in catalog.linkage
        if len(modules[key]) > 1 and _is_external(key.name, catalog) and key.name[:2] != "_Z"
    )
