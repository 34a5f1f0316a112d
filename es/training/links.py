"""What a run knows of a corpus's link, if its network reads facts of the link."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from typing import Self

from es.compilers.base import first_lto
from es.compilers.clang.corpus import all_modules
from es.errors import InputError
from es.policy.names import EVERY_CALLER, FunctionKey
from es.policy.policy import CalleeFacts
from es.project.catalog import Catalog
from es.project.project import Project
from es.search.link_features import callee_facts, spared_functions
from es.training.request import TrainingRequest


@dataclass(frozen=True)
class KnownLink:
    """The facts that the network reads, and those with which rewards count bytes as a link does."""

    facts: CalleeFacts
    droppable: Set[FunctionKey]  # The link keeps these only while linked code calls them.
    twins: Mapping[FunctionKey, int]  # How many functions share one body, where several do.
    spared: Mapping[FunctionKey, int]  # The bytes of those that files which are left alone hold.

    @classmethod
    def of(cls, project: Project) -> Self:
        facts, plain = callee_facts(project), project.baseline
        dropped = {f for part in plain.parts for f in part.sizes} - plain.sizes.keys()
        leaving = {function for function, each in facts.items() if each.link_can_leave}
        twins = {function: len(each) for function, each in plain.folds.items()}
        return cls(facts, dropped | leaving, twins, spared_functions(project))

    def within(self, sample: Catalog) -> Self:
        """The same for rewards on a sample, whose keys may give less of a source's path."""

        def keys(function: FunctionKey) -> list[FunctionKey]:
            found = (key for _, key in sample.matches((EVERY_CALLER, function)))
            return [key for key in found if bool(key.source) == bool(function.source)]

        droppable = {key for function in self.droppable for key in keys(function)}
        twins = {key: count for function, count in self.twins.items() for key in keys(function)}
        return replace(self, droppable=droppable, twins=twins)


def require_facts_can_be_supplied(request: TrainingRequest, has_parts: bool) -> None:
    corpora = [*request.corpora, *request.eval_corpora]
    if first_lto(all_modules(request.corpora)) or any(each.has_thinlto for each in corpora):
        raise InputError(
            "A network that reads facts of the link cannot be trained on a corpus with LTO.",
            "Leave out Training.link_facts, since an LTO link shows LLVM the whole program.",
        )
    if request.settings.method == "ppo" and not has_parts:
        raise InputError(
            "PPO on whole modules answers over clang's channel, which has no facts of the link.",
            "Leave out Training.link_facts, or set Training.parts = True.",
        )
