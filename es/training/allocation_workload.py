"""What a run compiles when its network answers the register allocator, beside a base policy."""

from dataclasses import replace
from functools import cached_property

from es.compilers.base import Module
from es.compilers.clang.apply import apply
from es.compilers.clang.corpus import all_modules
from es.jobs import Job
from es.policy.names import shortest_unique_suffixes
from es.policy.policy import AllocationChoices, Allocator, Network, Policy
from es.policy.scope import longest_suffix
from es.safety.protections import Protections, find_protections
from es.training.workload import Workload


class AllocationWorkload(Workload):
    """A workload whose policies hold the network as an allocator. It changes no inlining."""

    @property
    def makes_choices(self) -> bool:
        """Choices by name serve one project, and go on until the budget ends."""
        is_one_project = len(self.request.corpora) == 1 and not self.request.eval_corpora
        is_wanted = self.settings.choices_by_name and self.settings.total_steps is None
        return self.has_parts and is_one_project and is_wanted

    def policy(self, network: Network | None, choices: AllocationChoices | None = None) -> Policy:
        base, problem = self.base, self.settings.problem
        if network is None:
            return replace(base, trained_on=base.trained_on or self.trained_on)
        allocator = Allocator(network, self._unprotected if choices is None else choices)
        made_for = base.trained_on if base.network else self.trained_on
        allocators = {**base.allocators, problem: allocator}
        return replace(base, allocators=allocators, problem=problem, trained_on=made_for)

    def on_base(self, module: Module, job: Job) -> Job:
        share = apply(self.base if job.policy.is_compiler else job.policy, module.facts).policy
        return replace(job, policy=share, problem=self.settings.problem)

    @cached_property
    def protections(self) -> list[Protections]:
        return [find_protections(project) for project in self.validation]

    @cached_property
    def modules_by_corpus(self) -> list[list[Module]]:
        return [list(corpus.modules) for corpus in self.request.corpora]

    @cached_property
    def _unprotected(self) -> AllocationChoices | None:
        """If any file must be left to the compiler, the others, as an allocator's choices."""
        protected = {
            source
            for protections in self.all_protections
            for source in protections.protected_sources
        }
        if not protected:
            return None
        modules = all_modules([*self.request.corpora, *self.request.eval_corpora])
        ends = shortest_unique_suffixes({module.source for module in modules})
        return {
            end: {} for path, end in sorted(ends.items()) if not longest_suffix(path, protected)
        }
