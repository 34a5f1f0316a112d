"""What one decision is worth: flip many in one build, and read the functions each one touches."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from es.compiler.corpus import Module
from es.compiler.job import Result


class Trace:
    """One project's build, with call sites and function sizes: what went where, at what cost."""

    def __init__(self, results: Mapping[Module, Result]) -> None:
        self.inlined = {
            (site.caller, site.callee)
            for result in results.values()
            for site in result.call_sites
            if site.inlined
        }
        self.inlined_into: dict[str, list[str]] = defaultdict(list)
        for caller, callee in self.inlined:
            self.inlined_into[callee].append(caller)
        self.local_bytes: Counter[str] = Counter()
        self.copies: dict[str, dict[Module, int]] = defaultdict(dict)
        for module, result in results.items():
            assert result.sizes
            for name, size in result.sizes.functions.items():
                if name in result.sizes.local_functions:
                    self.local_bytes[name] += size
                else:
                    self.copies[name][module] = size
        self.functions = {*self.local_bytes, *self.copies}


def holders(names: Iterable[str], *traces: Trace) -> set[str]:
    """These functions, and all that their code was inlined into in any of the traces."""
    found = set(names)
    waiting = list(found)
    while waiting:
        name = waiting.pop()
        for trace in traces:
            fresh = [caller for caller in trace.inlined_into.get(name, ()) if caller not in found]
            found.update(fresh)
            waiting += fresh
    return found


def linked_growth(before: Trace, after: Trace) -> dict[str, float]:
    """By function, where it is not zero. The linker keeps one copy of a shared function."""
    growth = {}
    for name in before.functions | after.functions:
        old, new = before.copies.get(name, {}), after.copies.get(name, {})
        if both := [new[module] - old[module] for module in old if module in new]:
            shared = fmean(both)
        else:
            shared = fmean(new.values() or [0]) - fmean(old.values() or [0])
        if total := shared + after.local_bytes[name] - before.local_bytes[name]:
            growth[name] = total
    return growth


def growth_by_flip(
    before: Trace, after: Trace, flipped: Mapping[str, Sequence[str]]
) -> dict[str, dict[str, float]]:
    """For each flipped callee, given with its callers, the growth of each function it changed.

    A flip answers for the decisions that followed from it. Flips whose effects met in one
    function cannot be told apart, and are left out.
    """
    growth = linked_growth(before, after)
    came_or_went = before.functions ^ after.functions
    later_callers, later_callees = defaultdict(list), defaultdict(list)
    for caller, callee in before.inlined ^ after.inlined:
        if callee not in flipped:
            later_callers[callee].append(caller)
            later_callees[caller].append(callee)

    changed = {}
    for callee, callers in flipped.items():
        region = holders(callers, before, after)
        region |= holders((c for name in region for c in later_callers[name]), before, after)
        freed = {name for holder in region for name in later_callees[holder]} & came_or_went
        changed[callee] = sorted((region | freed | {callee}) & growth.keys())
    claims = Counter(name for names in changed.values() for name in names)
    return {
        callee: {name: growth[name] for name in names}
        for callee, names in changed.items()
        if all(claims[name] == 1 for name in names)
    }
