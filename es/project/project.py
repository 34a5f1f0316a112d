"""The one engine: it builds a project under a policy, for evaluation, training and tuning."""

import contextlib
import copy
import math
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import TypeVar

from es.binaries.lto import is_for_lto
from es.compilers.base import Compiler, Module, PluginUnavailableError, first_lto, usual_level
from es.compilers.facts import Linkage, ModuleFacts, reason_to_leave_alone
from es.errors import InputError
from es.jobs import Output, Result
from es.linkers.linker import linker_of
from es.linkers.words import files_read
from es.policy.names import EVERY_CALLER, Choice, Decisions, FunctionKey, shortest_unique_suffixes
from es.policy.options import LinkerKind, in_link
from es.policy.policy import COMPILER, Policy, TrainedOn
from es.project.build import Build, BuildSummary, Calls, CompiledModule
from es.project.catalog import Catalog
from es.project.image import library_functions, link_calls, link_frames, with_functions
from es.project.link import LinkPlan
from es.project.linker import LinkError, LinkRunner
from es.project.undefined import require_no_new_undefined
from es.runs.runner import JobRunner, require_some_success

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_counting = threading.Lock()  # The builds of a batch run in threads.


@dataclass
class Project:
    """Modules of one corpus that are linked together, less those whose plain compile fails.

    `outputs` says what builds should tell beyond their size: the bytes of each function, call
    sites or stack frames.
    """

    modules: Sequence[Module]
    runner: JobRunner
    linker: LinkRunner
    all_levels: bool = False
    outputs: Output = Output.NONE
    given_options: Mapping[str, str] = field(default_factory=dict)  # In the baseline too.
    given_file_options: Mapping[str, Mapping[str, str | None]] = field(default_factory=dict)
    unchecked: bool = False  # It builds as es_cc does under a policy that was tuned elsewhere.
    builds: int = field(default=0, init=False)  # How many it has linked.
    # What an LTO link can tell. The first that succeeds shows it.
    _linker_records: Output | None = field(default=None, init=False)

    @property
    def compiler(self) -> Compiler:
        """The compiler whose options the project's policies set, and whose LTO the link runs."""
        return self.linker.toolchain

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.modules)

    @cached_property
    def blank_policy(self) -> Policy:
        """The compiler's own decisions, marked as made for this project."""
        first, version = self.modules[0], self.compiler.version
        level, corpora = usual_level(self.modules), (first.corpus.signature,)
        made_for = TrainedOn(version, first.target, level, corpora, lto=self._own_lto or "none")
        sources = shortest_unique_suffixes({module.source for module in self.modules})
        return Policy(
            trained_on=replace(made_for, searched_sources=frozenset(sources.values())),
            options=self.given_options,
            file_options=self.given_file_options,
            compiler=self.compiler.name,
        )

    @cached_property
    def baseline(self) -> Build:
        """The build with the corpus's own flags."""
        given = self.blank_policy if self.given_options else COMPILER
        shares = {i: m.compiler.share(given, m.facts) for i, m in enumerate(self.modules)}
        parts = self._compiled(shares, self.outputs)
        require_some_success(self.modules, [part.result for part in parts.values()])
        failures = {
            i: part.result.failure.message for i, part in parts.items() if part.result.failure
        }
        build = self._unlinked(self.blank_policy, self.outputs, list(parts.values()), failures)
        return self._linked(build)

    @cached_property
    def plain_calls(self) -> Calls:
        return self.baseline.calls()

    def build(
        self,
        policy: Policy,
        reuse_from: Build | None = None,
        outputs: Output | None = None,
        to_beat: float = math.inf,
    ) -> Build:
        """Gives every module the whole policy, just as `es_cc` does.

        With `reuse_from`, a module gets only the decisions that can change it, and is compiled
        only if that build has no such object. A module whose compile fails keeps its older object.
        An image of `to_beat` bytes or more is only measured: its frames and calls are not read.
        """
        outputs = self.outputs if outputs is None else outputs
        if policy.is_compiler and not reuse_from:
            return replace(self.baseline, policy=policy, failures={})
        parts, failures = list((reuse_from or self.baseline).parts), {}
        everywhere = dict.fromkeys(range(len(parts)), policy)
        wanted = {
            index: self._share(share, self.modules[index])
            for index, share in (self._shares(policy) if reuse_from else everywhere).items()
            if index not in self.baseline.failures
        }
        for index, share in wanted.items():
            if share.is_compiler:
                parts[index] = self.baseline.parts[index]
        stale = {
            index: share
            for index, share in wanted.items()
            if not share.is_compiler
            and (share != parts[index].policy or outputs not in parts[index].outputs)
        }
        for index, part in self._compiled(stale, outputs).items():
            if part.result.failure:
                failures[index] = part.result.failure.message
            else:
                parts[index] = part
        build = self._linked(self._unlinked(policy, outputs, parts, failures), to_beat)
        require_no_new_undefined(
            build, self.baseline, self.catalog, self.linker.link.keeps_every_function
        )
        return build

    def build_each(self, build: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
        """Calls `build` on all items at once, so that their compiles and links fill the pool."""
        if len(items) < 2:
            return [build(item) for item in items]
        # These threads do not hold up the end of the process, as after Ctrl-C.
        with ThreadPool(min(len(items), 2 * self.runner.pool.slots)) as threads:
            return list(threads.imap(build, items))

    def counting_apart(self) -> "Project":
        """A copy that shares the plain build, and counts its own builds and compiles."""
        apart = copy.copy(self)
        apart.runner = replace(self.runner, compiles=0, compile_seconds=0, failures=0)
        apart.builds = 0
        return apart

    def summary(self, build: Build) -> BuildSummary:
        names = [module.name for module in self.modules]
        by_name = library_functions(build, self.catalog)
        for function, size in build.sizes.items():
            by_name[function.name] += size
        sizes = [part.result.sizes for part in build.parts]
        left_alone = {} if build.policy.is_compiler else self.left_alone(build.policy)
        if build.policy.only_allocates:
            left_alone = self._left_to_allocator(build.policy)
        return BuildSummary(
            build.linked_bytes,
            {name: size.total for name, size in zip(names, sizes, strict=True) if size},
            {names[i]: said for i, said in {**self.baseline.failures, **build.failures}.items()},
            {names[index]: reason for index, reason in left_alone.items()},
            dict(by_name),
            build.caveat,
            build.fits,
        )

    def left_alone(self, policy: Policy) -> dict[int, str]:
        """The modules that the policy does not apply to, each with the reason."""
        reasons = (reason_to_leave_alone(policy, m.facts, self.all_levels) for m in self.modules)
        return {index: reason for index, reason in enumerate(reasons) if reason}

    def _left_to_allocator(self, policy: Policy) -> dict[int, str]:
        problem, found = min(policy.allocators), {}
        for index, module in enumerate(self.modules):
            if not self._share(policy, module).allocators:
                reason = module.compiler.reason_not_to_allocate(
                    policy, problem, module.facts, self.all_levels
                )
                found[index] = reason or "the policy has no choices for it"
        return found

    @cached_property
    def is_lto(self) -> bool:
        return self.baseline.link.is_lto

    @property
    def lto(self) -> str | None:
        """The kind of LTO that the link does, if any: "full" or "thin"."""
        return self._own_lto or self.given_options.get("lto")

    @cached_property
    def _own_lto(self) -> str | None:
        return None if self.modules[0].corpus.has_thinlto else first_lto(self.modules)

    @cached_property
    def linker_words(self) -> Sequence[str]:
        return self.linker.link.linker_words()

    @cached_property
    def foreign_lto_inputs(self) -> list[ModuleFacts]:
        """The code that an LTO link compiles besides the modules, as from a prebuilt library."""
        objects = self.baseline.link.objects
        with tempfile.TemporaryDirectory(prefix="es-inputs-") as name:
            scratch = Path(name)
            try:
                words, folder = self.linker.link.linker_command(
                    objects, (), scratch, scratch / "out"
                )
            except InputError:
                words, folder = self.linker_words, None
            folder = folder or Path.cwd()
            paths = [folder / each for each in files_read(words[1:], str(folder))]
            return self.compiler.lto_inputs(paths, set(objects.values()))

    @cached_property
    def linker_kind(self) -> LinkerKind:
        return linker_of(self.linker_words, self.modules[0].target).kind

    @cached_property
    def tunable_modules(self) -> list[int]:
        """Those that a policy made for this project applies to."""
        skipped = {*self.left_alone(self.blank_policy), *self.baseline.failures}
        return [index for index in range(len(self.modules)) if index not in skipped]

    @cached_property
    def contributing_modules(self) -> set[int]:
        """The tunable modules, less those whose functions every link drops or takes from others."""
        parts, live = self.baseline.parts, self.baseline.sizes

        def contributes(module: int) -> bool:
            def is_kept_here(function: FunctionKey) -> bool:
                earlier = (i for i in self.catalog.defining_modules.get(function, ()) if i < module)
                return function in live and not any(function in parts[i].sizes for i in earlier)

            if self.modules[module].name in self.linker.shared_modules:
                return True
            held = parts[module].sizes
            return held.keys() <= live.keys() or any(map(is_kept_here, held))

        return set(filter(contributes, self.tunable_modules))

    def modules_of(self, functions: Iterable[FunctionKey]) -> set[int]:
        """The modules that a decision on any of the functions can change."""
        defining = self.catalog.defining_modules
        return {i for f in functions for i in defining.get(f, ())} & self.contributing_modules

    def can_vanish(self, function: FunctionKey) -> bool:
        """Whether the image may lose the function once all the calls that we see are inlined."""
        if self.is_lto:
            return True
        if function in self.catalog.declared:
            return False
        return self.collects_garbage or self.catalog.linkage.get(function) != Linkage.EXTERNAL

    @cached_property
    def collects_garbage(self) -> bool:
        return any(part.sizes.keys() - self.baseline.sizes.keys() for part in self.baseline.parts)

    @cached_property
    def _object_keys(self) -> list[str]:
        """A build that writes two objects to one path in turn has its modules go by name."""
        keys = list(map(self.linker.link.object_key, self.modules))
        return keys if len(set(keys)) == len(keys) else [module.name for module in self.modules]

    def _share(self, policy: Policy, module: Module) -> Policy:
        return module.compiler.share(policy, module.facts, self.all_levels, self.unchecked)

    def _shares(self, policy: Policy) -> dict[int, Policy]:
        """The policy as each module needs it. Options reach modules that no decision can."""
        shares: dict[int, dict[Choice, bool]] = defaultdict(dict)
        for (caller, callee), inline in policy.decisions.choices().items():
            for index in self.modules_of([caller, callee] if self.is_lto else [callee]):
                shares[index][caller, callee] = inline
        given: dict[int, dict[FunctionKey, frozenset[str]]] = defaultdict(dict)
        for function, names in policy.attributes.items():
            for _, named in self.catalog.matches((EVERY_CALLER, function)):
                for index in self.catalog.defining_modules[named]:
                    given[index][function] = names
        needless = set(self.tunable_modules) - self.contributing_modules
        return {
            index: replace(policy, decisions=Decisions.of(shares[index]), attributes=given[index])
            for index in range(len(self.modules))
            if index not in needless or "lto" in policy.options
        }

    def _compiled(
        self, policies: Mapping[int, Policy], outputs: Output
    ) -> dict[int, CompiledModule]:
        modules, asked = self.modules, outputs | Output.OBJECT
        results = self.runner.run(
            [(modules[i], modules[i].job(p, asked)) for i, p in policies.items()]
        )
        return {
            index: self._keyed(index, CompiledModule(policy, outputs, result))
            for (index, policy), result in zip(policies.items(), results, strict=True)
        }

    def _keyed(self, module: int, part: CompiledModule) -> CompiledModule:
        """The part with its tables by function, which take the place of those by symbol."""

        def key(symbol: str) -> FunctionKey:
            return self.catalog.key(module, symbol)

        result = part.result
        sizes: Counter[FunctionKey] = Counter()
        if Output.FUNCTION_SIZES in self.outputs and result.sizes:
            for symbol, size in result.sizes.functions.items():
                sizes[key(symbol)] += size
        calls = defaultdict(list)
        if Output.CALL_SITES in self.outputs:
            facts = self.modules[module].facts
            is_tunable = not reason_to_leave_alone(self.blank_policy, facts, self.all_levels)
            for site in self.catalog.sites(module, result.call_sites, is_tunable):
                calls[site.caller].append(site)
            result = replace(result, call_sites=())
        frames = {key(symbol): size for symbol, size in result.stack_frames.items()}
        return replace(part, result=result, sizes=dict(sizes), frames=frames, calls=dict(calls))

    def _unlinked(
        self,
        policy: Policy,
        outputs: Output,
        parts: Sequence[CompiledModule],
        failures: Mapping[int, str],
    ) -> Build:
        """Under LTO the linker inlines too, so the policy goes into the plan of the link."""
        pairs = zip(self._object_keys, parts, strict=True)
        plan = LinkPlan({key: part.result.object for key, part in pairs if part.result.sizes})
        linker: LinkerKind | None = None
        words: Sequence[str] = ()
        # Asking what the linker is runs the user's command once more, so only options do.
        rows, lto = self.compiler.options.rows, plan.lto
        if any(name == "lto" or in_link(rows[name], lto) for name in policy.options):
            linker, words = self.linker_kind, self.linker_words[1:]
        target, recorded = self.modules[0].target, outputs & self.outputs
        in_lto = [
            module.facts
            for module, part in zip(self.modules, parts, strict=True)
            if lto and is_for_lto(part.result.object)
        ]
        if lto and any(in_link(rows[name], lto) for name in policy.options):
            in_lto += self.foreign_lto_inputs
        share = self.compiler.link_share(
            policy,
            target,
            lto,
            linker,
            words,
            self.all_levels,
            recorded,
            in_lto,
            self.unchecked,
        )
        order = policy.order if self.linker.link.takes_order else ()
        return Build(
            policy=policy,
            outputs=outputs,
            parts=parts,
            link=plan._replace(flags=share.flags, plugin=share.plugin, order=order),
            linked_bytes=0,
            failures=failures,
        )

    def _linked(self, build: Build, to_beat: float = math.inf) -> Build:
        """Only lld saves LTO's objects when asked, and only linkers for ELF write remarks."""
        with _counting:
            self.builds += 1
        if self._linker_records is not None or not build.link.is_lto:
            return self._with_records(build, to_beat, self._linker_records or Output.NONE)
        for records in (~Output.NONE, ~Output.FUNCTION_SIZES):
            with contextlib.suppress(LinkError):
                linked = self._with_records(build, to_beat, records)
                break
        else:
            linked = self._with_records(build, to_beat, records := Output.NONE)
        self._linker_records = records if self.outputs in build.outputs else None
        return linked

    def _with_records(self, build: Build, to_beat: float, records: Output) -> Build:
        try:
            return self._measured(build, to_beat, records)
        except PluginUnavailableError as error:
            caveat = f"The policy applied in the compile step only, not in the link. {error}"
            plain = replace(build, link=build.link._replace(plugin=None), caveat=caveat)
            return self._measured(plain, to_beat, records)

    def _measured(self, build: Build, to_beat: float, records: Output) -> Build:
        plan, outputs = build.link, build.outputs & self.outputs
        recorded = outputs & records if plan.is_lto else Output.NONE
        # A plugin keeps its own record of call sites.
        passes = self.compiler.remark_passes(
            recorded & ~Output.CALL_SITES if plan.plugin else recorded
        )
        # The build keeps this plan, so that linking it again for a check is a job that is known.
        plan = plan._replace(saves_objects=Output.FUNCTION_SIZES in recorded, remark_passes=passes)
        with self.linker.linked(plan) as image:
            build = replace(
                build, link=plan, image=image.path.read_bytes(), fits=self.linker.fits(image)
            )
            size, refusal = self.linker.size(image.path), image.order_refusal
            build = replace(build, linked_bytes=size, order_refusal=refusal)
            if Output.FUNCTION_SIZES in outputs:
                others = self.linker.companion_images(image.path)
                build = with_functions(build, image.path, self.catalog, others)
            if build.linked_bytes >= to_beat:
                return build
            remarks = [self.compiler.read_remarks(text) for text in image.remarks()]
        if Output.STACK_FRAMES in recorded:
            frames = (frame for each in remarks for frame in each.stack_frames.items())
            build = replace(build, link_frames=link_frames(frames, self.catalog))
        if Output.CALL_SITES in recorded and (plan.plugin or passes):
            seen = [Result(call_sites=image.call_sites), *remarks]
            build = replace(build, link_calls=link_calls(seen, self.catalog))
        return build
