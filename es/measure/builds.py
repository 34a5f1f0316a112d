"""Building one project's modules under a policy or a threshold, and linking them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from es.compiler.corpus import Module
from es.compiler.job import Job, Output, Result
from es.measure.link import Linker
from es.measure.runner import JobRunner, require_some_success
from es.policy.policy import COMPILER, Policy


@dataclass(frozen=True)
class Build:
    linked_bytes: int
    module_bytes: Mapping[str, int]  # By module name.
    failures: Mapping[str, str] = field(default_factory=dict)  # The compiler's message.
    left_alone: Mapping[str, str] = field(default_factory=dict)  # The reason.
    function_bytes: Mapping[str, int] = field(default_factory=dict)  # Each counted once.

    @property
    def object_bytes(self) -> int:
        return sum(self.module_bytes.values())


def reason_to_leave_alone(
    module: Module, baseline: Result, policy: Policy, all_levels: bool = False
) -> str | None:
    """The launcher keeps to the same rules, so that what is measured is what ships."""
    if not policy.applies_at(module.level, all_levels):
        return f"built at -{module.level}"
    if baseline.sizes and baseline.sizes.named_sections:
        return "holds code in a named section"
    return None


@dataclass
class Project:
    """Modules of one corpus that are linked together. Those that plain clang fails are left out."""

    modules: Sequence[Module]
    runner: JobRunner
    linker: Linker
    all_levels: bool = False
    by_function: bool = False

    @cached_property
    def baseline_results(self) -> dict[Module, Result]:
        results = self.runner.run([(m, m.job(COMPILER, self._outputs)) for m in self.modules])
        require_some_success(self.modules, results)
        return dict(zip(self.modules, results, strict=True))

    @cached_property
    def baseline(self) -> Build:
        return self._link({})

    def with_policy(self, policy: Policy) -> Build:
        if policy.is_compiler:
            return self.baseline
        left_alone = {
            module.name: reason
            for module, baseline in self.baseline_results.items()
            if (reason := reason_to_leave_alone(module, baseline, policy, self.all_levels))
        }
        jobs = {m: m.job(policy, self._outputs) for m in self.modules if m.name not in left_alone}
        return replace(self._link(jobs), left_alone=left_alone)

    def with_threshold(self, threshold: int) -> Build:
        flags = ("-mllvm", f"-inline-threshold={threshold}")
        jobs = {module: module.job(COMPILER, self._outputs) for module in self.modules}
        return self._link({m: replace(job, flags=job.flags + flags) for m, job in jobs.items()})

    @property
    def _outputs(self) -> Output:
        return Output.OBJECT | Output.FUNCTION_SIZES if self.by_function else Output.OBJECT

    def _link(self, jobs: Mapping[Module, Job]) -> Build:
        """A module without a job, or whose job fails, goes in as its baseline."""
        baselines = self.baseline_results
        tasks = [(module, job) for module, job in jobs.items() if baselines[module].sizes]
        changed = {module: r for (module, _), r in zip(tasks, self.runner.run(tasks), strict=True)}
        objects, module_bytes, failures = {}, {}, {}
        function_bytes: dict[str, int] = {}
        for module, baseline in baselines.items():
            result = changed.get(module, baseline)
            if result.failure:
                failures[module.name], result = result.failure.message, baseline
            if sizes := result.sizes:
                objects[module.name], module_bytes[module.name] = result.object, sizes.total
                for name, size in sizes.functions.items():
                    earlier = function_bytes.get(name)
                    local = name in sizes.local_functions
                    function_bytes[name] = (earlier or 0) + size if local else earlier or size
        linked_bytes = self.linker.size(objects)
        return Build(linked_bytes, module_bytes, failures, function_bytes=function_bytes)
