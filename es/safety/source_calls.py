"""Who names whom in the source. Unlike the inliner's record, this also sees calls between files."""

from collections.abc import Collection
from functools import cache

from es.policy.names import FunctionKey
from es.project.project import Project


class SourceCalls:
    """The references between a project's functions. A module is read only when it is needed."""

    def __init__(self, project: Project) -> None:
        self._project, self._catalog = project, project.catalog
        self._modules = set(range(len(project.modules))) - project.baseline.failures.keys()
        self._in_module = cache(self._read)
        self._pointer_use = cache(lambda index: project.modules[index].functions.pointer_use())

    def symbols_named_by(self, function: FunctionKey) -> set[FunctionKey]:
        """All that its body names, with variables and symbols that the project lacks."""
        modules = self._catalog.defining_modules[function]
        return {key for index in modules for key in self._in_module(index).get(function, ())}

    def named_by(self, function: FunctionKey) -> frozenset[FunctionKey]:
        """The other functions of the project that its body names."""
        named = self.symbols_named_by(function) - {function}
        return frozenset(key for key in named if key in self._catalog.linkage)

    def reached_from(self, function: FunctionKey) -> frozenset[FunctionKey]:
        """The function, and all that it leads to."""
        reached: set[FunctionKey] = set()
        waiting = {function}
        while waiting:
            reached |= waiting
            waiting = {callee for each in waiting for callee in self.named_by(each)} - reached
        return frozenset(reached)

    def naming(self, functions: Collection[FunctionKey]) -> set[FunctionKey]:
        """The functions whose bodies name any of these, which need not be defined."""
        wanted = set(functions)
        return {
            function
            for index in range(len(self._project.modules))
            if not wanted.isdisjoint(self._catalog.named_in(index))
            for function, named in self._in_module(index).items()
            if not wanted.isdisjoint(named)
        }

    def address_taken(self, functions: Collection[FunctionKey]) -> set[FunctionKey]:
        """Those of the functions that some module names other than in a call."""
        key, naming = self._catalog.key, self._modules_naming(functions)
        return {key(i, name) for i in naming for name in self._pointer_use(i).taken} & {*functions}

    def calling_through_pointers(self, functions: Collection[FunctionKey]) -> set[FunctionKey]:
        """The functions with a call through a pointer that could reach any of these."""
        key, taken = self._catalog.key, self.address_taken(functions)
        signatures = {
            signature
            for index in self._modules_naming(functions)
            for name, signature in self._pointer_use(index).signatures.items()
            if key(index, name) in taken
        }
        return {
            key(index, name)
            for index in (self._modules if signatures else ())
            for name, calls in self._pointer_use(index).calls.items()
            if any(signature.takes(call) for signature in signatures for call in calls)
        }

    def _modules_naming(self, functions: Collection[FunctionKey]) -> list[int]:
        wanted = set(functions)
        return [i for i in self._modules if not wanted.isdisjoint(self._catalog.named_in(i))]

    def _read(self, index: int) -> dict[FunctionKey, set[FunctionKey]]:
        project, key = self._project, self._catalog.key
        if index in project.baseline.failures:
            return {}
        named = project.modules[index].functions.named_by_functions()
        return {key(index, f): {key(index, name) for name in names} for f, names in named.items()}
