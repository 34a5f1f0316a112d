"""Building one project's modules under a policy or a threshold, and linking them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from es.compiler.attributes import FULL_COST
from es.compiler.binaries.elf import is_elf
from es.compiler.binaries.sizes import object_sizes
from es.compiler.corpus import Module
from es.compiler.definitions import definitions_in
from es.compiler.execute import file_text_bytes
from es.compiler.job import Job, Output, Result
from es.compiler.plugin.build import PluginUnavailableError
from es.policy.names import is_mostly_library
from es.policy.policy import COMPILER, Policy
from es.project.link import Linker, has_bitcode, llvm_option
from es.runs.runner import JobRunner, require_some_success


@dataclass(frozen=True)
class Build:
    linked_bytes: int
    module_bytes: Mapping[str, int]  # By module name.
    failures: Mapping[str, str] = field(default_factory=dict)  # The compiler's message.
    left_alone: Mapping[str, str] = field(default_factory=dict)  # The reason.
    function_bytes: Mapping[str, int] = field(default_factory=dict)  # Each counted once.
    caveat: str | None = None  # Why the policy could not apply inside an LTO link.

    @property
    def object_bytes(self) -> int:
        return sum(self.module_bytes.values())


def reason_to_leave_alone(
    module: Module, baseline: Result, policy: Policy, all_levels: bool = False
) -> str | None:
    """The launcher keeps to the same rules, so that what is measured is what ships."""
    if not policy.applies_at(module.level, all_levels):
        return f"built at -{module.level}"
    if not policy.applies_to(module.source):
        return "written in C"
    if policy.is_library_only and (module.lto or module.corpus.has_thinlto):
        return "built with LTO"
    if policy.is_library_only and baseline.sizes and not _is_mostly_library(module):
        return "little code from the C++ standard library"
    if baseline.sizes and baseline.sizes.named_sections:
        return "holds code in a named section"
    return None


def _is_mostly_library(module: Module) -> bool:
    return is_mostly_library([name for name, linkage in definitions_in(module) if linkage])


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
        return self._build({})

    def with_policy(self, policy: Policy) -> Build:
        if policy.is_compiler:
            return self.baseline
        return self.with_outputs(policy, Output.NONE)[0]

    def with_outputs(self, policy: Policy, more: Output) -> tuple[Build, dict[Module, Result]]:
        """The build, and the result of each module that was compiled for it."""
        left_alone = {
            module.name: reason
            for module, baseline in self.baseline_results.items()
            if (reason := reason_to_leave_alone(module, baseline, policy, self.all_levels))
        }
        outputs = self._outputs | more
        jobs = {m: m.job(policy, outputs) for m in self.modules if m.name not in left_alone}
        in_link = COMPILER if policy.is_library_only else policy
        results = self._compiled(jobs)
        return replace(self._build(results, in_link), left_alone=left_alone), results

    def with_threshold(self, threshold: int) -> Build:
        option = f"-inline-threshold={threshold}"
        jobs = {module: module.job(COMPILER, self._outputs) for module in self.modules}
        jobs = {m: replace(job, flags=(*job.flags, "-mllvm", option)) for m, job in jobs.items()}
        return self._build(self._compiled(jobs), link_option=option)

    @property
    def _outputs(self) -> Output:
        return Output.OBJECT | Output.FUNCTION_SIZES if self.by_function else Output.OBJECT

    def _compiled(self, jobs: Mapping[Module, Job]) -> dict[Module, Result]:
        tasks = [(m, job) for m, job in jobs.items() if self.baseline_results[m].sizes]
        return {module: r for (module, _), r in zip(tasks, self.runner.run(tasks), strict=True)}

    def _build(
        self,
        changed: Mapping[Module, Result],
        policy: Policy = COMPILER,
        link_option: str | None = None,
    ) -> Build:
        """A module without a job, or whose job fails, goes in as its baseline."""
        baselines = self.baseline_results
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
        build = Build(0, module_bytes, failures, function_bytes=function_bytes)
        if has_bitcode(objects):
            return self._with_lto(build, objects, policy, link_option)
        return replace(build, linked_bytes=self.linker.size(objects))

    def _with_lto(
        self, build: Build, objects: Mapping[str, bytes], policy: Policy, option: str | None
    ) -> Build:
        """The linker inlines too, so the policy or the threshold goes to it as well."""
        if policy.network or policy.decisions.pairs:
            try:
                with self.linker.under_policy(objects, policy, self.all_levels) as (image, _):
                    return self._measured(build, image)
            except PluginUnavailableError as error:
                caveat = f"The policy applied in the compile step only, not in the link. {error}"
                build = replace(build, caveat=caveat)
        if policy.decisions.callees:
            option = FULL_COST  # Their attributes travel in the bitcode.
        with self.linker.linked(objects, [llvm_option(option)] if option else []) as image:
            return self._measured(build, image)

    def _measured(self, build: Build, image: Path) -> Build:
        function_bytes: Counter[str] = Counter()
        if self.by_function and is_elf(data := image.read_bytes()):
            for name, size in object_sizes(data, by_function=True).functions.items():
                function_bytes[name.partition(".llvm.")[0]] += size
        linked_bytes = file_text_bytes(image, self.linker.toolchain)
        return replace(build, linked_bytes=linked_bytes, function_bytes=dict(function_bytes))
