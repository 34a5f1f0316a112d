"""Building the project under a set of choices, recompiling only what they change."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from es.compiler.definitions import Linkage
from es.compiler.job import Job, Output, Result
from es.errors import InputError
from es.measure.builds import Build, reason_to_leave_alone
from es.measure.runner import JobRunner, require_some_success
from es.policy.names import FunctionKey
from es.policy.policy import COMPILER, Policy
from es.tuning.catalog import EVERY_CALLER, Catalog, Choice, Choices, as_decisions
from es.tuning.image import Symbols, read_symbols
from es.tuning.judge import Judge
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
        self.sees_symbols = True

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
        self.baseline = self._link({}, parts, broken)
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
        return {i for callee in callees for i in self.catalog.homes[callee]} & self._active

    def build(self, choices: Choices, like: Snapshot, sites: bool = True) -> Snapshot:
        """Parts of `like` are reused where their choices are the same."""
        shares: dict[int, dict[Choice, bool]] = {index: {} for index in sorted(self._active)}
        for choice, inline in choices.items():
            for index in self.catalog.homes[choice[1]]:
                if index in shares:
                    shares[index][choice] = inline
        parts, jobs = list(like.parts), {}
        for index, share in shares.items():
            if not share and not self.template.network:
                parts[index] = self.baseline.parts[index]
            elif parts[index] is self.baseline.parts[index] or share != parts[index].choices:
                jobs[index] = self._job(index, self.policy(share), sites or not self._obeyed)
        snapshot = self._rebuilt(choices, parts, jobs, shares)
        if not self._obeyed:
            self._require_obedience([snapshot.parts[index] for index in jobs])
        return snapshot

    def build_whole(self, policy: Policy, choices: Choices) -> Snapshot:
        """Every module under the whole policy, just as `es_eval` and `es_cc` build it."""
        jobs = {index: self._job(index, policy, sites=True) for index in self.open}
        return self._rebuilt(choices, self.baseline.parts, jobs, defaultdict(dict))

    def build_with_flags(self, flags: tuple[str, ...]) -> Snapshot:
        """The compiler's own decisions, under more `-cc1` flags."""
        jobs = {index: self._job(index, COMPILER, sites=False) for index in self.open}
        jobs = {index: replace(job, flags=job.flags + flags) for index, job in jobs.items()}
        return self._rebuilt({}, self.baseline.parts, jobs, defaultdict(dict))

    def policy(self, choices: Choices) -> Policy:
        return replace(self.template, decisions=as_decisions(choices))

    def objects(self, parts: Sequence[Part]) -> dict[str, bytes]:
        pairs = zip(self.catalog.modules, parts, strict=True)
        return {module.name: part.result.object for module, part in pairs if part.result.sizes}

    def complaint(self, snapshot: Snapshot) -> str | None:
        """The output of the user's check, if it fails. An image that does not fit cannot run."""
        if not self.judge.check_command or not snapshot.fits:
            return None
        with self.judge.linked(self.objects(snapshot.parts)) as (image, _):
            return self.judge.complaint(image)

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
        """The link drops all of the module's own functions, and keeps none of its copies."""
        parts, live = self.baseline.parts, self.baseline.sizes
        held = parts[module].sizes
        return any(function not in live for function in held) and not any(
            function in live
            and module
            == next((i for i in self.catalog.homes[function] if function in parts[i].sizes), module)
            for function in held
        )

    def _job(self, module: int, policy: Policy, sites: bool) -> Job:
        outputs = self._outputs | Output.CALL_SITES if sites else self._outputs
        return self.catalog.modules[module].job(policy, outputs)

    def _rebuilt(
        self,
        choices: Choices,
        parts: Sequence[Part],
        jobs: Mapping[int, Job],
        shares: Mapping[int, Choices],
    ) -> Snapshot:
        results = self.runner.run([(self.catalog.modules[i], job) for i, job in jobs.items()])
        parts, failures = list(parts), {}
        for index, result in zip(jobs, results, strict=True):
            if result.failure:
                failures[index] = result.failure.message
            else:
                parts[index] = self._part(index, shares[index], result)
        return self._link(choices, parts, failures)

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

    def _link(self, choices: Choices, parts: Sequence[Part], failures: dict[int, str]) -> Snapshot:
        with self.judge.linked(self.objects(parts)) as (image, fits):
            total, symbols = self.judge.size(image), read_symbols(image.read_bytes())
        sizes: dict[FunctionKey, int] = {}
        for part in parts:
            for function, size in part.sizes.items():
                if function.source or function not in sizes:
                    sizes[function] = sizes.get(function, 0) + size
        if symbols is None:
            self.sees_symbols = False
            return Snapshot(choices, parts, total, sizes, {}, fits, failures)
        live = {
            function: size + symbols.surcharge
            for function, size in sizes.items()
            if function.name in symbols.addresses or (function.source and not symbols.has_locals)
        }
        return Snapshot(choices, parts, total, live, self._folds(live, symbols), fits, failures)

    def _folds(
        self, live: Iterable[FunctionKey], symbols: Symbols
    ) -> dict[FunctionKey, frozenset[FunctionKey]]:
        by_address = defaultdict(list)
        for function in live:
            is_known = function in self.catalog.linkage and not self.catalog.is_ambiguous(function)
            if is_known and function.name in symbols.addresses:
                by_address[symbols.addresses[function.name]].append(function)
        groups = [frozenset(group) for group in by_address.values() if len(group) > 1]
        return {function: group for group in groups for function in group}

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
        if function in self.catalog.declared:
            return False
        return self.collects_garbage or self.catalog.linkage.get(function) != Linkage.EXTERNAL
