"""Linking a build's parts, and reading from the image what each function costs."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from es.compiler import remarks
from es.compiler.attributes import FULL_COST
from es.compiler.binaries.elf import is_elf
from es.compiler.binaries.sizes import object_sizes
from es.compiler.job import CallSite
from es.policy.names import FunctionKey
from es.policy.policy import Policy
from es.project.link import has_bitcode, llvm_option
from es.tuning.catalog import Catalog, Choices
from es.tuning.image import Symbols, read_symbols
from es.tuning.judge import Judge, Link
from es.tuning.snapshot import Part, Site, Snapshot


class Linking:
    def __init__(self, catalog: Catalog, judge: Judge) -> None:
        self._catalog, self._judge = catalog, judge
        self.sees_symbols = True

    def plan(self, parts: Sequence[Part], policy: Policy, option: str | None = None) -> Link:
        """Under LTO the linker inlines too, so the policy or LLVM's `option` goes to it as well."""
        pairs = zip(self._catalog.modules, parts, strict=True)
        objects = {module.name: part.result.object for module, part in pairs if part.result.sizes}
        if not has_bitcode(objects):
            return Link(objects)
        option = FULL_COST if policy.decisions.callees else option
        needs_plugin = policy.network or policy.decisions.pairs
        return Link(
            objects, (llvm_option(option),) if option else (), policy if needs_plugin else None
        )

    def snapshot(
        self, choices: Choices, parts: Sequence[Part], link: Link, failures: Mapping[int, str]
    ) -> Snapshot:
        sizes: dict[FunctionKey, int] = {}
        for part in parts:
            for function, size in part.sizes.items():
                if function.source or function not in sizes:
                    sizes[function] = sizes.get(function, 0) + size
        is_lto, calls = has_bitcode(link.objects), None
        with tempfile.TemporaryDirectory(prefix="es-remarks-") as folder:
            recording = _recording_flags(Path(folder, "remarks"), link) if is_lto else ()
            with self._judge.linked(link.with_flags(*recording)) as image:
                total, symbols = self._judge.size(image.path), read_symbols(image.path.read_bytes())
                if is_lto:
                    sizes = {**self._lto_sizes(image.path), **sizes}
                    records = (
                        file.read_text(errors="replace") for file in sorted(Path(folder).iterdir())
                    )
                    calls = self._calls([image.sites, *map(remarks.compiler_call_sites, records)])
        if symbols is None:
            self.sees_symbols = False
            return Snapshot(choices, parts, link, total, sizes, {}, image.fits, failures, calls)
        live = {
            function: size + symbols.surcharge
            for function, size in sizes.items()
            if function.name in symbols.addresses or (function.source and not symbols.has_locals)
        }
        folds = self._folds(live, symbols)
        return Snapshot(choices, parts, link, total, live, folds, image.fits, failures, calls)

    def _lto_sizes(self, image: Path) -> dict[FunctionKey, int]:
        """From the objects that LTO made, which show unwind tables and outlined code."""
        sizes: Counter[FunctionKey] = Counter()
        for file in sorted(image.parent.rglob("*.lto*.o")) or [image]:
            if is_elf(data := file.read_bytes()):
                for symbol, size in object_sizes(data, by_function=True).functions.items():
                    sizes[self._catalog.linked_key(symbol)] += size
        return dict(sizes)

    def _calls(self, records: Iterable[Sequence[CallSite]]) -> dict[FunctionKey, Sequence[Site]]:
        """ThinLTO sees a function once in each module that imports it; one view is enough."""
        catalog = self._catalog
        calls: dict[FunctionKey, Sequence[Site]] = {}
        for record in records:
            found = defaultdict(list)
            for site in record:
                caller, callee = catalog.linked_key(site.caller), catalog.linked_key(site.callee)
                optional = site.optional and not catalog.is_ambiguous(callee)
                found[caller].append(Site(caller, callee, site.inlined, optional, site.cost))
            calls = {**found, **calls}
        return calls

    def _folds(
        self, live: Iterable[FunctionKey], symbols: Symbols
    ) -> dict[FunctionKey, frozenset[FunctionKey]]:
        by_address = defaultdict(list)
        for function in live:
            is_known = function in self._catalog.linkage and not self._catalog.is_ambiguous(
                function
            )
            if is_known and function.name in symbols.addresses:
                by_address[symbols.addresses[function.name]].append(function)
        groups = [frozenset(group) for group in by_address.values() if len(group) > 1]
        return {function: group for group in groups for function in group}


def _recording_flags(record: Path, link: Link) -> list[str]:
    flags = ["--save-temps=prelink"]
    if link.policy is None:  # Otherwise the plugin keeps the record.
        flags += map(llvm_option, [f"opt-remarks-filename={record}", "opt-remarks-passes=^inline$"])
    return flags
