"""What a run compiles: the modules that it trains on and the projects that it validates on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from es.compilers.base import Compiler, Corpus, Module, first_lto, usual_level
from es.compilers.clang.apply import apply
from es.compilers.clang.corpus import all_modules
from es.compilers.costs import Cost, cost_of_result
from es.errors import InputError
from es.jobs import Job, Output, Result
from es.linkers.linker import is_elf_target
from es.optimizers import Optimizer
from es.policy.names import Choice, Choices, Decisions
from es.policy.policy import COMPILER, AllocationChoices, Network, Policy, TrainedOn
from es.project.build import Build, BuildSummary
from es.project.folding_link import FoldingLink, folding_unless_given
from es.project.linker import LinkError, LinkRunner
from es.project.project import Project
from es.runs.runner import JobRunner
from es.safety.hazards import hazardous_modules
from es.safety.protecting import find_protections
from es.safety.protections import Protections
from es.search.link_features import TRACED
from es.training.coordinates import Coordinates, ScaledNoise
from es.training.draws import random_stream, sample_evenly
from es.training.links import KnownLink, require_facts_can_be_supplied
from es.training.probing import REFERENCE
from es.training.request import TrainingRequest
from es.training.stages import training_modules

_FAILED = -1e300  # Not an infinity, since metrics are JSON.
# A larger corpus trains a policy for code in general, and reading all of it would take minutes.
_MAX_PROTECTED_MODULES = 500
_MENDING_BUILDS = 3


@dataclass(frozen=True, kw_only=True)
class Survey:
    """The facts about the corpora that a run measures once, before its first step."""

    module_cap: int  # The most modules in any sample. A small first budget lowers it.
    feature_names: Sequence[str]
    sharing: Sequence[Mapping[str, int]]  # The `sharing_counts` of each training corpus.
    typical_bytes: float  # The mean size of a module.
    idle_modules: int  # How many of the surveyed modules have no decision to make.
    baseline: Sequence[BuildSummary]  # One for each validation project.
    base_bytes: int | None = None  # Their size under the base policy, if there is one.


@dataclass(frozen=True)
class ValidatedNetwork:
    """A network, with the builds of the validation projects that exactly its weights gave."""

    network: Network
    builds: Sequence[BuildSummary]
    own_reward: float | None = None  # How far the user's own measure fell, if there is one.
    choices: AllocationChoices | None = None
    held: Choices = field(default_factory=dict)  # Decisions that keep these weights to the rules.

    @property
    def metrics(self) -> dict[str, Any]:
        own = {} if self.own_reward is None else {"validation_reward": self.own_reward}
        return {"validation_bytes": self.linked_bytes, **own}

    @property
    def linked_bytes(self) -> int:
        return sum(build.linked_bytes for build in self.builds)

    def is_better_than(self, other: "ValidatedNetwork") -> bool:
        if self.own_reward is not None and other.own_reward is not None:
            return self.own_reward > other.own_reward
        return self.linked_bytes < other.linked_bytes


def own_cost_of(function: Cost, module: Module, result: Result) -> float | None:
    cost = cost_of_result(function, module.name, result)
    if cost is not None and cost < 0:
        raise InputError(
            f"The reward function returned {cost:g} for {module.name}.",
            "Training needs a cost of 0 or more, which is lower for a better object.",
        )
    return cost


class Workload:
    """A run's training modules and validation projects. No sample exceeds `module_cap`."""

    def __init__(
        self, request: TrainingRequest, toolchain: Compiler, runner: JobRunner, module_cap: int
    ) -> None:
        self.request, self.settings, self.runner = request, request.settings, runner
        self.module_cap = module_cap
        self._linker = LinkRunner(toolchain, request.link_command, request.size_command)
        self.trained_on = TrainedOn(
            toolchain.version,
            request.corpora[0].modules[0].target,
            usual_level(all_modules(request.corpora)),
            tuple(corpus.signature for corpus in request.corpora),
            lto=first_lto(all_modules(request.corpora)) or "none",
        )
        validated = request.eval_corpora or request.corpora
        if self.settings.own_cost and first_lto(all_modules(validated)):
            raise InputError(
                "A reward of your own measures objects, and under LTO they hold no code.",
                "Use a corpus built without LTO, or measure the link with --size_command.",
            )
        self._plain_costs: dict[Module, float | None] = {}
        judged: list[list[Module]] = [[*c.modules] for c in validated]
        # A link that drops functions needs every module.
        self.validates_whole = bool(request.link_command or request.reads_link)
        if not self.validates_whole:
            cap = min(self.settings.validation_modules, module_cap)
            judged = sample_evenly(judged, cap, random_stream(request.seed, "validation"))
        self.validation = [
            Project(m, runner, self._linker_of(m), outputs=Output.FUNCTION_SIZES, unchecked=True)
            for m in judged
            if m
        ]
        self.validation_modules = {module for modules in judged for module in modules}
        self.validation_cost = len(self.validation_modules)
        self.base = request.base or COMPILER
        self.held: Choices = {}  # The decisions that validations have found to be needed so far.
        is_elf = is_elf_target(self.trained_on.target)  # Only ELF gives each function's size.
        self.has_parts = self.settings.parts and is_elf and not self.settings.own_cost
        if request.reads_link:
            require_facts_can_be_supplied(request, self.has_parts)

    def policy(
        self,
        network: Network | None,
        choices: AllocationChoices | None = None,
        held: Choices | None = None,
    ) -> Policy:
        """The network with the base policy, and with the decisions that its projects need.

        Only register allocation has `choices`. `held` takes the place of the run's own.
        """
        policy = replace(self.base, network=network, trained_on=self.trained_on)
        if network and (held := self.held if held is None else held):
            policy = replace(policy, decisions=Decisions.of({**policy.decisions.choices(), **held}))
        for protections in self.all_protections:
            policy = protections.applied(policy)
        return policy

    def job(self, module: Module, policy: Policy, outputs: Output = Output.NONE) -> Job:
        return self.on_base(module, module.job(policy, outputs))

    def on_base(self, module: Module, job: Job) -> Job:
        """The job for this run's problem, with its share of the base policy and of the facts."""
        if self.request.reads_link:
            job = replace(job, policy=self._with_facts(job.policy, module.corpus))
        if self.base.is_compiler:
            return job
        own = job.policy
        policy = replace(self.policy(None), network=own.network, decisions=own.decisions)
        return replace(job, policy=apply(policy, module.facts).policy)

    def optimizer(self, coordinates: Coordinates) -> Optimizer[Any]:
        """The run's optimizer, with noise in proportion to a starting policy's weights if asked."""
        start, epsilon = self.request.first_network, self.settings.perturbation_scale_epsilon
        if epsilon is None or not start:
            return self.settings.optimizer
        scales = np.abs(start.weights) + epsilon
        return ScaledNoise(self.settings.optimizer, scales / coordinates.units)

    @cached_property
    def links(self) -> dict[Corpus, KnownLink]:
        """The link of each corpus, if the network reads its facts."""
        if not self.request.reads_link:
            return {}
        projects = [replace(each, outputs=TRACED) for each in self.validation]
        for corpus in self.request.corpora if self.request.eval_corpora else ():
            # The user's link belongs to the corpus that is validated on.
            linker = LinkRunner(self._linker.toolchain, FoldingLink.of(corpus.modules))
            projects.append(
                Project(corpus.modules, self.runner, linker, outputs=TRACED, unchecked=True)
            )
        return {project.modules[0].corpus: KnownLink.of(project) for project in projects}

    def _linker_of(self, modules: Sequence[Module]) -> LinkRunner:
        folds = self.request.reads_link
        return folding_unless_given(self._linker, modules) if folds else self._linker

    def _with_facts(self, policy: Policy, corpus: Corpus) -> Policy:
        if not (policy.network and corpus in self.links):
            return policy
        return replace(policy, network=replace(policy.network, link_facts=self.links[corpus].facts))

    @cached_property
    def base_builds(self) -> list[Build]:
        """Each validation project under the base policy alone."""
        return [project.build(self.policy(None)) for project in self.validation]

    @cached_property
    def protections(self) -> list[Protections]:
        """The protections of each validation project."""
        return [
            find_protections(project, for_network=True, allow=self.request.allow)
            for project in self.validation
        ]

    @cached_property
    def all_protections(self) -> list[Protections]:
        """The protections of the validation projects, and then those of the other corpora."""
        found, outputs = [*self.protections], Output.FUNCTION_SIZES | Output.CALL_SITES
        # Where no validation builds a corpus whole, its bitcode shows what to protect.
        for whole in (corpus.modules for corpus in self.request.corpora):
            if len(whole) > _MAX_PROTECTED_MODULES or self.validation_modules.issuperset(whole):
                continue
            if modules := hazardous_modules(whole):
                linker = LinkRunner(self._linker.toolchain)
                found.append(
                    find_protections(Project(modules, self.runner, linker, outputs=outputs))
                )
        return found

    @cached_property
    def modules_by_corpus(self) -> list[list[Module]]:
        """The training modules. Under LTO, finding them takes a build of each corpus."""
        # The user's link belongs to the corpus that is validated on.
        linker = LinkRunner(self._linker.toolchain) if self.request.eval_corpora else self._linker
        return [[*training_modules(each, self.runner, linker)] for each in self.request.corpora]

    @cached_property
    def corpus_index(self) -> dict[Module, int]:
        """Every training module, in order, with the place of its corpus in the request."""
        return {m: index for index, modules in enumerate(self.modules_by_corpus) for m in modules}

    def prepare(self) -> None:
        """Makes the compiles that are needed only once, unless they were made already."""
        _ = self.modules_by_corpus, self.all_protections, self.links

    def round_sample(self, step: int) -> list[Module]:
        """The modules that a round probes. The survey uses those of round 0."""
        cap = min(self.settings.modules_per_round, self.module_cap)
        rng = random_stream(self.request.seed, "round", step)
        return [m for sample in sample_evenly(self.modules_by_corpus, cap, rng) for m in sample]

    def references(self, network: Network, modules: Sequence[Module]) -> dict[Module, Result]:
        """Compiles the modules under the network, with all the outputs that probing needs."""
        policy = Policy(network, self.policy(network).decisions)
        results = self.runner.run([(m, self.job(m, policy, REFERENCE)) for m in modules])
        return dict(zip(modules, results, strict=True))

    def validate(
        self, network: Network, outputs: Output = Output.NONE
    ) -> tuple[ValidatedNetwork, dict[Module, Result]]:
        """Builds the validation projects, and also returns each compile with these outputs.

        Where a network breaks a rule in some functions, their calls are decided as the baseline has
        them. One that still breaks a link or a protection in any project saves nothing in all.
        """
        held = dict(self.held)
        builds = self._builds(network, held, outputs)
        counted = self.runner.compiles  # No budget can foresee the compiles that mend a build.
        for attempt in range(_MENDING_BUILDS + 1):
            violation, more = self._violation(builds)
            if more.keys() <= held.keys() or attempt == _MENDING_BUILDS:
                break
            held = more | held
            builds = self._builds(network, held, outputs)
        self.runner.compiles = counted
        summaries, own_reward = [], 0.0
        results: dict[Module, Result] = {}
        for project, built in zip(self.validation, builds, strict=True):
            if isinstance(built, Build):
                summaries.append(project.summary(built))
                own_reward += self._own_reward(project, built)
                compiled = zip(project.modules, built.parts, strict=True)
                results |= {
                    m: replace(part.result, object=b"")
                    for m, part in compiled
                    if part.policy.network
                }
        if violation:
            plain = (project.summary(project.baseline) for project in self.validation)
            summaries = [replace(summary, violation=violation) for summary in plain]
            own_reward = 0.0
        earned = own_reward if self.settings.own_cost else None
        return ValidatedNetwork(network, summaries, earned, held=held), results

    def validation_chores(self, network: Network) -> Iterator[Callable[[], object]]:
        """Reads each module for fragile code, as a first validation would while the pool idles."""
        policy = self.policy(network)
        for project in self.validation:
            for module in project.modules:
                yield partial(module.compiler.share, policy, module.facts, unchecked=True)

    def _builds(self, network: Network, held: Choices, outputs: Output) -> list[Build | LinkError]:
        policy = self.policy(network, held=held)
        tasks = [(p, self._with_facts(policy, p.modules[0].corpus)) for p in self.validation]

        def build(task: tuple[Project, Policy]) -> Build | LinkError:
            project, own = task
            try:
                return project.build(own, outputs=project.outputs | outputs)
            except LinkError as error:
                with project.linker.linked(project.baseline.link):  # Or the link itself is broken.
                    return error

        return self.validation[0].build_each(build, tasks)

    def _violation(
        self, builds: Sequence[Build | LinkError]
    ) -> tuple[str | None, dict[Choice, bool]]:
        """The first fault of any build, and decisions that may mend all of them."""
        faults, mending = [], dict[Choice, bool]()
        for protections, built in zip(self.protections, builds, strict=True):
            if isinstance(built, LinkError):
                faults.append(built.cause)
                continue
            for violation in protections.violations(built):
                faults.append(violation.message)
                if violation.functions and built.policy.network:
                    mending |= protections.holding(violation.functions)
        return next(iter(faults), None), mending

    def _own_reward(self, project: Project, build: Build) -> float:
        """How far the user's measure fell. If it fails, the network can never be the best."""
        if (function := self.settings.own_cost) is None:
            return 0.0
        total = 0.0
        for module, plain, part in zip(
            project.modules, project.baseline.parts, build.parts, strict=True
        ):
            if part.result.object == plain.result.object:
                continue
            if module not in self._plain_costs:
                self._plain_costs[module] = own_cost_of(function, module, plain.result)
            if (before := self._plain_costs[module]) is not None:
                after = own_cost_of(function, module, part.result)
                total += _FAILED if after is None else before - after
        return total
