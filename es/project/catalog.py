"""A project's functions, under the keys that decisions use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from es.compilers.base import Module
from es.compilers.facts import Definition, Linkage
from es.jobs import CallSite
from es.policy.names import (
    EVERY_CALLER,
    Choice,
    Decisions,
    FunctionKey,
    shortest_unique_suffixes,
    stable_name,
)
from es.project.build import Site


class Catalog:
    """The functions of a project. A module is named by its index, its place in the link."""

    def __init__(self, modules: Sequence[Module]) -> None:
        self.modules = modules
        self.linkage: dict[FunctionKey, Linkage] = {}
        self.defining_modules: dict[FunctionKey, list[int]] = defaultdict(list)
        self.declared: set[FunctionKey] = set()  # Used by some module that lacks its body.
        # The functions on which the compiler takes no decision by name, and no attribute.
        self.without_decisions: set[FunctionKey] = set()
        self.without_attributes: set[FunctionKey] = set()
        self.statements: dict[FunctionKey, int] = {}
        self._by_name: dict[str, list[FunctionKey]] = defaultdict(list)
        suffixes = shortest_unique_suffixes({module.source for module in modules})
        self.sources = [suffixes[module.source] for module in modules]  # As policies name them.
        self._keys: list[dict[str, FunctionKey]] = [{} for _ in modules]
        shared: dict[str, FunctionKey] = {}
        for index, module in enumerate(modules):
            for definition in module.functions.definitions():
                symbol, linkage = definition.name, definition.linkage
                if linkage is Linkage.LOCAL:
                    key = FunctionKey(stable_name(symbol), self.sources[index])
                elif symbol in shared:
                    key = shared[symbol]
                else:
                    key = shared[symbol] = FunctionKey(stable_name(symbol))
                self._add(index, key, definition)

    @property
    def is_sample(self) -> bool:
        """Whether the corpus has further modules."""
        return len(self.modules) < len(self.modules[0].corpus.modules)

    def key(self, module: int, symbol: str) -> FunctionKey:
        """A clone counts as its original. Any other symbol that the compiler made up is local."""
        if key := self._keys[module].get(symbol):
            return key
        original = stable_name(symbol)
        return self._keys[module].get(original) or FunctionKey(original, self.sources[module])

    def sites(self, module: int, calls: Iterable[CallSite], tunable: bool = True) -> list[Site]:
        """A module's call sites by key. No policy has a say in a module that is not `tunable`."""
        found = []
        for caller, name, inlined, free, cost in calls:
            callee = self.key(module, name)
            decidable = free and tunable and callee not in self.without_decisions
            # Only a compiler with no costs lists the calls of what the module lacks.
            decidable &= cost is not None or module in self.defining_modules.get(callee, ())
            found.append(Site(self.key(module, caller), callee, inlined, decidable, cost))
        return found

    def named_in(self, module: int) -> list[FunctionKey]:
        """All that the module defines or declares."""
        return list(self._keys[module].values())

    def linked_key(self, symbol: str) -> FunctionKey:
        """The key of a symbol that no module is known for. Of namesakes, it is the first."""
        name = stable_name(symbol)
        return self._by_name[name][0] if name in self._by_name else FunctionKey(name)

    def keys_named(self, names: Iterable[str]) -> set[FunctionKey]:
        """Every function with one of these names, in whichever file."""
        return {key for name in names for key in self._by_name.get(name, ())}

    def is_ambiguous(self, function: FunctionKey) -> bool:
        return len(self._by_name.get(function.name, ())) > 1

    def matches(self, choice: Choice) -> Iterator[Choice]:
        """What a stored choice, perhaps from an older checkout, names in this project."""
        caller, callee = choice
        for each in self._named(caller) if caller.name else [EVERY_CALLER]:
            yield from ((each, function) for function in self._named(callee))

    def count_applicable(self, decisions: Decisions) -> int:
        """How many of the decisions name functions that the project defines."""
        return sum(any(self.matches(choice)) for choice in decisions.choices())

    def resolve(self, decisions: Decisions) -> dict[Choice, bool]:
        stored = decisions.choices()
        specific_last = sorted(stored, key=lambda c: (len(c[0].source) + len(c[1].source), c))
        return {found: stored[choice] for choice in specific_last for found in self.matches(choice)}

    def _named(self, stored: FunctionKey) -> list[FunctionKey]:
        def lies_in_source(module: int) -> bool:
            path = self.modules[module].source.replace("\\", "/")
            return f"/{path}".endswith(f"/{stored.source}")

        return [
            key
            for key in self._by_name.get(stored.name, ())
            if not stored.source or any(map(lies_in_source, self.defining_modules[key]))
        ]

    def _add(self, module: int, key: FunctionKey, definition: Definition) -> None:
        self._keys[module][definition.name], linkage = key, definition.linkage
        if linkage is Linkage.DECLARED:
            self.declared.add(key)
            return
        if key not in self.linkage:
            self._by_name[key.name].append(key)
        self.linkage[key] = max(linkage, self.linkage.get(key, linkage))
        self.defining_modules[key].append(module)
        self.without_decisions.update(() if definition.takes_decisions else [key])
        self.without_attributes.update(() if definition.takes_attributes else [key])
        if definition.statements is not None:
            self.statements[key] = definition.statements
