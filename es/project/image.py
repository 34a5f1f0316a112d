"""Reading from a linked image which functions it holds, what each costs, and what LTO inlined."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

from es.binaries.elf import EM_ARM, Elf, is_elf
from es.binaries.sizes import object_sizes
from es.jobs import Result
from es.policy.names import FunctionKey, stable_name
from es.project.build import Build, Calls, Site
from es.project.catalog import Catalog

_INDEX_ENTRY_BYTES = 8


def with_functions(
    build: Build, image: Path, catalog: Catalog, others: Sequence[Path] = ()
) -> Build:
    """The build with its `sizes` and `folds`. A function counts by the copy that the link kept.

    It also counts if one of the `others` keeps it, which are the images of further artifacts.
    """
    sizes: dict[FunctionKey, int] = {}
    for part in build.parts:
        for function, size in part.sizes.items():
            if function.source or function not in sizes:
                sizes[function] = sizes.get(function, 0) + size
    if build.link.is_lto:
        for each in (image, *others):
            sizes = {**_lto_sizes(each, catalog), **sizes}
    elf = Elf(data) if is_elf(data := image.read_bytes()) else None
    symbols = [s for s in elf.symbols if s.is_function and s.section and s.size] if elf else []
    if not elf or not symbols:
        return replace(build, sizes=sizes)
    addresses = {stable_name(elf.symbol_name(symbol)): symbol.value for symbol in symbols}
    has_locals, surcharge = any(s.is_local for s in symbols), _surcharge(elf, len(symbols))
    kept = set(addresses)
    for other in map(Elf, filter(is_elf, map(Path.read_bytes, others))):
        kept.update(stable_name(other.symbol_name(s)) for s in other.symbols if s.is_function)
    live = {
        function: size + surcharge
        for function, size in sizes.items()
        if function.name in kept or (function.source and not has_locals)
    }
    return replace(build, sizes=live, folds=_folds(live, addresses, catalog), has_symbols=True)


def library_functions(build: Build, catalog: Catalog) -> Counter[str]:
    """The bytes of each function that no module gave the image, such as `memcpy`."""
    if not (build.has_symbols and (elf := build.elf)):
        return Counter()
    own = {function.name for function in (*build.sizes, *catalog.linkage)}
    at_address = defaultdict(list)
    for symbol in (s for s in elf.symbols if s.is_function and s.section and s.size):
        at_address[symbol.value].append((stable_name(elf.symbol_name(symbol)), symbol.size))
    others = (names for names in at_address.values() if own.isdisjoint(dict(names)))
    return Counter(dict(map(max, others)))


def link_calls(records: Iterable[Result], catalog: Catalog) -> Calls:
    """ThinLTO optimizes a function in each module that imports it, with other callees in sight.

    The module that emits it gives its calls. One that inlines its own copy adds what differs there.
    """
    views: dict[FunctionKey, list[tuple[bool, bool, list[Site]]]] = defaultdict(list)
    for record in records:
        found = defaultdict(list)
        for site in record.call_sites:
            caller, callee = catalog.linked_key(site.caller), catalog.linked_key(site.callee)
            decidable = site.optional and not catalog.is_ambiguous(callee)
            decidable &= callee not in catalog.without_decisions
            decidable &= site.cost is not None or callee in catalog.linkage
            if site.optional or site.inlined or callee in catalog.linkage:
                found[caller].append(Site(caller, callee, site.inlined, decidable, site.cost))
        emitted = set(map(catalog.linked_key, record.stack_frames))
        inlined = {site.callee for sites in found.values() for site in sites if site.inlined}
        for caller, sites in found.items():
            views[caller].append((caller in emitted, caller in inlined, sites))
    return {function: _merged(views[function]) for function in sorted(views)}


def _merged(views: Sequence[tuple[bool, bool, list[Site]]]) -> list[Site]:
    (*_, sites), *others = sorted(views, key=itemgetter(0, 1), reverse=True)
    for is_emitted, is_inlined, own in others:
        known = {(site.callee, site.inlined) for site in sites}
        if is_emitted or is_inlined:
            sites = sites + [site for site in own if (site.callee, site.inlined) not in known]
    return sites


def link_frames(frames: Iterable[tuple[str, int]], catalog: Catalog) -> dict[FunctionKey, int]:
    """Local functions that share a name count as one, with the largest of their frames."""
    return {catalog.linked_key(symbol): size for symbol, size in sorted(frames, key=itemgetter(1))}


def _surcharge(elf: Elf, functions: int) -> int:
    """What a function costs in the image beyond what its object shows."""
    tables = {elf.section_name(section): section.size for section in elf.sections}
    # The linker merges Arm's index entries of functions that cannot unwind.
    if elf.machine == EM_ARM and tables.get(".ARM.exidx", 0) < _INDEX_ENTRY_BYTES * functions // 4:
        return -_INDEX_ENTRY_BYTES
    return _INDEX_ENTRY_BYTES * (".eh_frame_hdr" in tables)


def _lto_sizes(image: Path, catalog: Catalog) -> dict[FunctionKey, int]:
    """Sizes from the objects that LTO made, which show unwind tables and outlined code."""
    sizes: Counter[FunctionKey] = Counter()
    for file in sorted(image.parent.rglob("*.lto*.o")) or [image]:
        if is_elf(data := file.read_bytes()):
            for symbol, size in object_sizes(data, by_function=True).functions.items():
                sizes[catalog.linked_key(symbol)] += size
    return dict(sorted(sizes.items()))  # A job lists the objects in another order.


def _folds(
    live: Iterable[FunctionKey], addresses: Mapping[str, int], catalog: Catalog
) -> dict[FunctionKey, frozenset[FunctionKey]]:
    by_address = defaultdict(list)
    for function in live:
        is_known = function in catalog.linkage and not catalog.is_ambiguous(function)
        if is_known and function.name in addresses:
            by_address[addresses[function.name]].append(function)
    groups = [frozenset(group) for group in by_address.values() if len(group) > 1]
    return {function: group for group in groups for function in group}
