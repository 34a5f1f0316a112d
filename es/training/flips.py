"""What one decision is worth: flip many in one build, and read the functions each one touches."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from es.jobs import Result
from es.policy.names import FunctionKey
from es.project.build import Calls, Site
from es.project.call_graph import CallGraph, callees_first
from es.project.catalog import Catalog
from es.training.links import KnownLink

Growth = dict[FunctionKey, float]  # Bytes, by function.
_SPARED_MODULE = -1  # It stands for the files that are left alone, whose copies never change.


class UnlinkedBuild:
    """The objects of a sample of a project's modules. `results` follows the catalog's order.

    Nothing says which copy of a shared function a link would keep, so all copies count alike.
    With a `link`, a function that it would drop counts for nothing, and twins share their bytes.
    """

    def __init__(
        self, catalog: Catalog, results: Iterable[Result], link: KnownLink | None = None
    ) -> None:
        self.sites: list[list[Site]] = []  # For each module.
        self.copies: dict[FunctionKey, Counter[int]] = defaultdict(Counter)  # Bytes by module.
        for module, result in enumerate(results):
            assert result.sizes
            self.sites.append(catalog.sites(module, result.call_sites))
            for symbol, size in result.sizes.functions.items():
                self.copies[catalog.key(module, symbol)][module] += size
        self._twins = link.twins if link else {}
        if link:
            for function, size in link.spared.items():
                self.copies[function][_SPARED_MODULE] = size
            for function in self._dropped(link):
                del self.copies[function]
        self.sizes = {f: fmean(each.values()) * self.share(f) for f, each in self.copies.items()}
        self.inlined = {(s.caller, s.callee) for sites in self.sites for s in sites if s.inlined}
        self.graph = CallGraph(self)

    def share(self, function: FunctionKey) -> float:
        """How much of the function's body counts as its own."""
        return 1 / self._twins.get(function, 1)

    def _dropped(self, link: KnownLink) -> set[FunctionKey]:
        calls, held = self.calls(), self.copies.keys()

        def called(function: FunctionKey) -> Iterable[FunctionKey]:
            return (site.callee for site in calls.get(function, ()) if not site.inlined)

        return held - set(callees_first(held - link.droppable, called))

    def calls(self) -> Calls:
        calls = defaultdict(list)
        for site in dict.fromkeys(site for sites in self.sites for site in sites):
            calls[site.caller].append(site)
        return calls

    def growth_to(self, after: "UnlinkedBuild") -> Growth:
        """What a link would gain, for each function that changed. It keeps one copy of each."""
        growth = {}
        for function in self.sizes.keys() | after.sizes.keys():
            old, new = self.copies.get(function, Counter()), after.copies.get(function, Counter())
            both = [new[module] - old[module] for module in old if module in new]
            came_or_went = after.sizes.get(function, 0) - self.sizes.get(function, 0)
            if change := fmean(both) * self.share(function) if both else came_or_went:
                growth[function] = change
        return growth


def growth_by_flip(
    before: UnlinkedBuild,
    after: UnlinkedBuild,
    flipped: Mapping[FunctionKey, Sequence[FunctionKey]],
) -> dict[FunctionKey, Growth]:
    """For each flipped callee, given with its callers, the growth of each function it changed.

    A flip answers for the decisions that followed from it. Flips whose effects met in one
    function cannot be told apart, and are left out.
    """

    def in_either_build(functions: set[FunctionKey]) -> set[FunctionKey]:
        found = after.graph.with_inlined_into(before.graph.with_inlined_into(functions))
        return found if found == functions else in_either_build(found)

    growth = before.growth_to(after)
    came_or_went = before.sizes.keys() ^ after.sizes.keys()
    later_callers, later_callees = defaultdict(list), defaultdict(list)
    for caller, callee in before.inlined ^ after.inlined:
        if callee not in flipped:
            later_callers[callee].append(caller)
            later_callees[caller].append(callee)

    changed = {}
    for callee, callers in flipped.items():
        region = in_either_build(set(callers))
        region |= in_either_build({c for function in region for c in later_callers[function]})
        freed = {function for holder in region for function in later_callees[holder]} & came_or_went
        changed[callee] = sorted((region | freed | {callee}) & growth.keys())
    claims = Counter(function for functions in changed.values() for function in functions)
    return {
        callee: {function: growth[function] for function in functions}
        for callee, functions in changed.items()
        if all(claims[function] == 1 for function in functions)
    }
