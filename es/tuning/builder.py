"""Building the project under a set of choices, recompiling only what they change."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from es.compiler.definitions import Linkage
from es.compiler.job import Job, Output, Result
from es.errors import InputError
from es.policy.names import FunctionKey
from es.policy.policy import COMPILER, Network, Policy
from es.project.project import Build, reason_to_leave_alone
from es.runs.runner import JobRunner, require_some_success
from es.tuning.catalog import EVERY_CALLER, Catalog, Choice, Choices, as_decisions
from es.tuning.judge import Judge
from es.tuning.linking import Linking
from es.tuning.snapshot import Part, Site, Snapshot


class Builder:
    """`template` is the policy that choices are added to. Making one builds the baseline."""

    def __init__(
        self,
        catalog: Catalog,
        runner: JobRunner,
        judge: Judge,
        template: Policy,
        all_levels: bool = False,
        stack_frames: bool = False,
    ) -> None:
        self.catalog, self.runner, self.judge, self.template = catalog, runner, judge, template
        self._outputs = Output.OBJECT | Output.FUNCTION_SIZES
        if stack_frames:
            self._outputs |= Output.STACK_FRAMES
        self._obeyed = False
        self.linking = Linking(catalog, judge)

        modules = catalog.modules
        results = runner.run(
            [(m, m.job(COMPILER, self._outputs | Output.CALL_SITES)) for m in modules]
        )
        require_some_success(modules, results)
        self.left_alone = {
            index: reason
            for index, (module, result) in enumerate(zip(modules, results, strict=True))
            if (reason := reason_to_leave_alone(module, result, template, all_levels))
        }
        broken = {index: r.failure.message for index, r in enumerate(results) if r.failure}
        parts = [self._part(index, {}, result) for index, result in enumerate(results)]
        self.baseline = self.linking.snapshot({}, parts, self.linking.plan(parts, COMPILER), broken)
        self.is_lto = self.baseline.link_calls is not None
        self.open = [i for i in range(len(modules)) if i not in self.left_alone and i not in broken]

        live = self.baseline.sizes
        self.collects_garbage = any(f not in live for part in parts for f in part.sizes)
        self._active = {i for i in self.open if not self._adds_nothing(i)}

    @property
    def build_cost(self) -> int:
        """The most compiles that a build by `build` takes."""
        return len(self._active)

    def modules_of(self, callees: Iterable[FunctionKey]) -> set[int]:
        """Those that a decision on any of `callees` can change."""
        return {i for callee in callees for i in self.catalog.homes.get(callee, ())} & self._active

    def build(self, choices: Choices, like: Snapshot, sites: bool = True) -> Snapshot:
        """Parts of `like` are reused where their choices are the same."""
        shares: dict[int, dict[Choice, bool]] = {index: {} for index in sorted(self._active)}
        for choice, inline in choices.items():
            caller, callee = choice
            homes = self.catalog.homes
            for index in {*homes.get(callee, ()), *(homes.get(caller, ()) if self.is_lto else ())}:
                if index in shares:
                    shares[index][choice] = inline
        parts, jobs = list(like.parts), {}
        for index, share in shares.items():
            if not share and not self.template.network:
                parts[index] = self.baseline.parts[index]
            elif parts[index] is self.baseline.parts[index] or share != parts[index].choices:
                jobs[index] = self._job(index, self.policy(share), sites or not self._obeyed)
        snapshot = self._linked(choices, *self._compiled(parts, jobs, shares))
        if not self._obeyed:
            self._require_obedience([snapshot.parts[index] for index in jobs])
        return snapshot

    def build_whole(self, choices: Choices, network: Network | None = None) -> Snapshot:
        """Every module under the whole policy, just as `es_eval` and `es_cc` build it."""
        policy = replace(self.policy(choices), network=network or self.template.network)
        jobs = {index: self._job(index, policy, sites=True) for index in self.open}
        return self._linked(choices, *self._compiled(self.baseline.parts, jobs, {}))

    def build_with_threshold(self, threshold: int) -> Snapshot:
        option = f"-inline-threshold={threshold}"
        jobs = {index: self._job(index, COMPILER, sites=False) for index in self.open}
        jobs = {i: replace(job, flags=(*job.flags, "-mllvm", option)) for i, job in jobs.items()}
        parts, failures = self._compiled(self.baseline.parts, jobs, {})
        return self.linking.snapshot(
            {}, parts, self.linking.plan(parts, COMPILER, option), failures
        )

    def policy(self, choices: Choices) -> Policy:
        return replace(self.template, decisions=as_decisions(choices))

    def complaint(self, snapshot: Snapshot) -> str | None:
        """The output of the user's check, if it fails. An image that does not fit cannot run."""
        if not self.judge.check_command or not snapshot.fits:
            return None
        with self.judge.linked(snapshot.link) as image:
            return self.judge.complaint(image.path)

    def summary(self, snapshot: Snapshot) -> Build:
        names = [module.name for module in self.catalog.modules]
        by_name: Counter[str] = Counter()
        for function, size in snapshot.sizes.items():
            by_name[function.name] += size
        sizes = [part.result.sizes for part in snapshot.parts]
        failures = {**self.baseline.failures, **snapshot.failures}
        return Build(
            snapshot.total,
            {name: size.total for name, size in zip(names, sizes, strict=True) if size},
            {names[index]: message for index, message in failures.items()},
            {names[index]: reason for index, reason in self.left_alone.items()},
            dict(by_name),
        )

    def _adds_nothing(self, module: int) -> bool:
        """The link drops some of the module's functions, and takes the rest from other modules."""
        parts, live = self.baseline.parts, self.baseline.sizes

        def is_kept_here(function: FunctionKey) -> bool:
            earlier = (i for i in self.catalog.homes.get(function, ()) if i < module)
            return function in live and not any(function in parts[i].sizes for i in earlier)

        held = parts[module].sizes
        return not held.keys() <= live.keys() and not any(map(is_kept_here, held))

    def _job(self, module: int, policy: Policy, sites: bool) -> Job:
        outputs = self._outputs | Output.CALL_SITES if sites else self._outputs
        return self.catalog.modules[module].job(policy, outputs)

    def _compiled(
        self, parts: Sequence[Part], jobs: Mapping[int, Job], shares: Mapping[int, Choices]
    ) -> tuple[list[Part], dict[int, str]]:
        """The parts with the jobs' results in their places, and the jobs that failed."""
        results = self.runner.run([(self.catalog.modules[i], job) for i, job in jobs.items()])
        parts, failures = list(parts), {}
        for index, result in zip(jobs, results, strict=True):
            if result.failure:
                failures[index] = result.failure.message
            else:
                parts[index] = self._part(index, shares.get(index, {}), result)
        return parts, failures

    def _linked(
        self, choices: Choices, parts: Sequence[Part], failures: dict[int, str]
    ) -> Snapshot:
        link = self.linking.plan(parts, self.policy(choices))
        return self.linking.snapshot(choices, parts, link, failures)

    def _part(self, module: int, choices: Choices, result: Result) -> Part:
        def key(symbol: str) -> FunctionKey:
            return self.catalog.key(module, symbol)

        sizes: Counter[FunctionKey] = Counter()
        for symbol, size in result.sizes.functions.items() if result.sizes else ():
            sizes[key(symbol)] += size
        calls = defaultdict(list)
        is_open = module not in self.left_alone
        for site in result.call_sites:
            caller, optional = key(site.caller), site.optional and is_open
            calls[caller].append(Site(caller, key(site.callee), site.inlined, optional, site.cost))
        frames = {key(symbol): size for symbol, size in result.stack_frames.items()}
        return Part(choices, replace(result, call_sites=()), dict(sizes), frames, dict(calls))

    def _require_obedience(self, parts: Sequence[Part]) -> None:
        """Compares what was asked with what was done, where the compiler had chosen otherwise."""
        usual = {
            (site.caller, site.callee, site.inlined)
            for sites in self.baseline.calls().values()
            for site in sites
        }
        outcomes = [
            site.inlined == asked
            for part in parts
            for sites in part.calls.values()
            for site in sites
            if site.optional
            and (asked := part.choices.get((EVERY_CALLER, site.callee))) is not None
            and (site.caller, site.callee) not in part.choices
            and (site.caller, site.callee, asked) not in usual
        ]
        self._obeyed = any(outcomes)
        if outcomes and not self._obeyed:
            raise InputError(
                f"{self.judge.linker.toolchain.clang} ignores decisions by name: none of "
                f"{len(outcomes)} calls went as asked. Name a stock clang with --clang_path."
            )

    def can_vanish(self, function: FunctionKey) -> bool:
        """Whether the image may lose the function once all the calls we see are inlined."""
        if self.is_lto:
            return True
        if function in self.catalog.declared:
            return False
        return self.collects_garbage or self.catalog.linkage.get(function) != Linkage.EXTERNAL
