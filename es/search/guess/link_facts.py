"""What a whole link shows of each function that no single compile can see."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

import numpy as np

from es.compilers.facts import CallShape, Linkage
from es.compilers.gnu_driver import expand_response_files
from es.policy.names import EVERY_CALLER, FunctionKey, is_library_name
from es.project.build import Build
from es.project.call_graph import CallGraph, callees_first
from es.project.costs import usual_cost
from es.project.project import Project
from es.safety.source_calls import SourceCalls

_SHAPE_READERS = 4
_ROOT = re.compile(r" (?:--undefined[= ]|-u ?|--require-defined[= ])(\S+)")


class LinkedCallee(NamedTuple):
    """One function, with the twins that the linker folds into it, as one build has it."""

    twins: frozenset[FunctionKey]  # One decision holds for all. It includes the function itself.
    linked_bytes: int  # With its unwind entry and exception table. 0 if it is not in the image.
    calls: int  # Those that the image has and that a decision can inline.
    callers: dict[FunctionKey, int]  # How many of those each function makes.
    copies: int  # The inlined copies that a decision can take back.
    can_leave: bool  # Whether the link drops it once those calls are gone.
    own_calls: int
    cost: float  # The compiler's own estimate.
    arguments: float  # Of one call, on average.
    constant_arguments: float
    has_exception_table: bool
    is_library: bool  # Whether it comes from the C++ standard library.


class LinkFacts:
    """The facts of one project. Its modules are read once, and serve any number of builds."""

    def __init__(self, project: Project) -> None:
        self._project, self._source = project, SourceCalls(project)

    def callees(self, graph: CallGraph) -> Iterator[LinkedCallee]:
        """Each function on which a decision can act, those that others call first."""
        seen: set[FunctionKey] = set()
        named_from_afar = self._named_from_afar(graph)
        roots = sorted(graph.calls_to, reverse=True)
        for function in callees_first(roots, lambda f: (s.callee for s in graph.calls.get(f, ()))):
            if function not in seen:
                seen |= (twins := graph.build.folds.get(function, frozenset([function])))
                if callee := self._callee(graph, twins, named_from_afar):
                    yield callee

    def _callee(
        self, graph: CallGraph, twins: frozenset[FunctionKey], named_from_afar: set[FunctionKey]
    ) -> LinkedCallee | None:
        first, folds = min(twins), graph.build.folds
        sites = [site for each in sorted(twins) for site in graph.sites((EVERY_CALLER, each))]
        remaining = [site for each in sorted(twins) for site in graph.remaining(each)]
        if not sites or any(site.caller in twins for site in remaining):
            return None
        callers: dict[FunctionKey, int] = defaultdict(int)
        for site in remaining:
            if site.decidable and site.caller == min(folds.get(site.caller, [site.caller])):
                callers[site.caller] += 1
        shape = self._shapes.get(first, CallShape())
        return LinkedCallee(
            twins,
            linked_bytes=graph.build.sizes.get(first, 0),
            calls=sum(callers.values()),
            callers=dict(callers),
            copies=sum(graph.copies[site.caller] for site in sites if site.inlined),
            can_leave=all(site.decidable for site in remaining)
            and twins.isdisjoint(named_from_afar)
            and twins.isdisjoint(self._held),
            own_calls=sum(not site.inlined for site in graph.calls.get(first, ())),
            cost=usual_cost(self._project, first, sites),
            arguments=shape.arguments / max(shape.calls, 1),
            constant_arguments=shape.constants / max(shape.calls, 1),
            has_exception_table=shape.landing_pads > 0,
            is_library=is_library_name(first.name),
        )

    def _named_from_afar(self, graph: CallGraph) -> set[FunctionKey]:
        """Those that live code calls from a module which lacks their body."""
        catalog = self._project.catalog
        if self._project.is_lto:
            return set()
        return {
            named
            for function in graph.holders.keys() & catalog.linkage.keys()
            for named in self._source.symbols_named_by(function) & catalog.declared
            if catalog.defining_modules[function][0] not in catalog.defining_modules.get(named, ())
        }

    @cached_property
    def _held(self) -> set[FunctionKey]:
        """Those that stay in the link even without a call."""
        project, linkage = self._project, self._project.catalog.linkage
        held = self._source.address_taken(linkage)
        image, words = (
            project.baseline.elf,
            " ".join(expand_response_files([*project.linker_words])),
        )
        offered = set(_ROOT.findall(words))
        offered.update(n for n, s in (image.dynamic_symbols() if image else ()) if s.section)
        collects = project.collects_garbage or "-gc-sections" in words

        def can_drop(function: FunctionKey) -> bool:
            module = project.modules[project.catalog.defining_modules[function][0]]
            is_apart = not image or "-ffunction-sections" in module.facts.flags
            is_needed = function.name in offered or project.linker.link.keeps_every_function
            return (project.is_lto or (collects and is_apart)) and not is_needed

        external = (function for function, kind in linkage.items() if kind is Linkage.EXTERNAL)
        return held | {function for function in external if not can_drop(function)}

    @cached_property
    def _shapes(self) -> dict[FunctionKey, CallShape]:
        project, found = self._project, dict[FunctionKey, CallShape]()
        indices = sorted(project.contributing_modules)
        with ThreadPool(_SHAPE_READERS) as threads:
            read = threads.map(lambda i: project.modules[i].functions.call_shapes(), indices)
        for index, shapes in zip(indices, read, strict=True):
            for symbol, shape in shapes.items():
                known = found.get(key := project.catalog.key(index, symbol), CallShape())
                found[key] = CallShape(*map(sum, zip(known, shape, strict=True)))
        return found


def table_bytes(build: Build) -> int:
    """What a usual function has in the image beside its code, such as an entry for unwinding."""
    image = build.elf
    code = {image.symbol_name(s): s.size for s in image.symbols if s.is_function} if image else {}
    beside = [size - code[f.name] for f, size in build.sizes.items() if f.name in code]
    return max(int(np.percentile(beside or [0], 30)), 0)
