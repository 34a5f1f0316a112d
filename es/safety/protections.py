"""Protections: what no policy may change, and a check that a build has kept them.

They are found once, from the baseline. `applied` makes a policy keep to them, and `violation`
catches whatever slips through, whichever lever caused it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from es.binaries.elf import Elf
from es.compilers.facts import RETURNS_TWICE
from es.jobs import Output
from es.policy.names import EVERY_CALLER, Choices, Decisions, FunctionKey
from es.policy.options import CONSENT, OptionTable
from es.policy.policy import Policy
from es.project.build import Build
from es.project.call_graph import CallGraph
from es.project.catalog import Catalog
from es.project.linker import LinkError
from es.project.project import Project
from es.project.undefined import is_hosted
from es.safety.confinement import OptionExceptions, find_confinement
from es.safety.hazards import Hazards, callers_of_absent_functions, find_hazards
from es.safety.rules import ImageRules
from es.safety.source_calls import SourceCalls
from es.safety.violation import FLOAT, LIFTABLE_RULES, STACK, Violation

_TRACED = Output.FUNCTION_SIZES | Output.CALL_SITES
_NAMES_SHOWN = 3
_ROUNDS = "doing floating-point arithmetic that could round otherwise"


@dataclass(frozen=True, kw_only=True)
class Protections:
    """What a project's builds must leave as the baseline has it."""

    project: Project  # Its builds have call sites, if any function is protected.
    hazards: Hazards
    # Functions whose inlining the program could notice, each with the reason.
    protected: Mapping[FunctionKey, str] = field(default_factory=dict)
    # Functions whose own code no pass may touch: the placed, those near a frame reader, the kept.
    protected_bodies: frozenset[FunctionKey] = frozenset()
    # The callees that no pass may decide on. None where the baseline's call sites disagree.
    fixed_decisions: Mapping[FunctionKey, bool | None] = field(default_factory=dict)
    by_caller: Choices = field(default_factory=dict)  # The baseline's decisions on the latter.
    undecided: frozenset[FunctionKey] = frozenset()  # The protected functions among those.
    confinement: OptionExceptions = field(default_factory=OptionExceptions)
    kept: Collection[FunctionKey] = ()  # Those of --keep_functions.
    rules: ImageRules | None = None  # None where the image is not ELF, or has no symbols.
    other_rules: Mapping[str, ImageRules] = field(default_factory=dict)  # By program.
    allow: frozenset[str] = frozenset()  # The rules that the user has lifted.

    def applied(self, policy: Policy) -> Policy:
        """The policy with the fixed decisions, and with its options confined. It is idempotent."""
        policy = self.confinement.applied(policy)
        if policy.is_compiler or not self.fixed_decisions:
            return policy
        given = policy.decisions.choices()
        choices = {
            choice: inline
            for choice, inline in given.items()
            if choice[1] not in self.fixed_decisions
        }
        choices |= {
            (EVERY_CALLER, f): usual
            for f, usual in self.fixed_decisions.items()
            if usual is not None
        }
        # Where a network takes the compiler's place, only the plugin can tell callers apart.
        if policy.network and self.by_caller and self.project.compiler.decides_by_caller():
            choices |= self.by_caller
        return replace(policy, decisions=Decisions.of(choices))

    @cached_property
    def _plain_calls(self) -> CallGraph:
        """This builds the baseline again, if it has no call sites."""
        project = self.project
        if _TRACED not in project.outputs:
            project = replace(project, outputs=project.outputs | _TRACED)
        return _call_graph(project, project.baseline)

    @property
    def protected_sources(self) -> set[str]:
        """The files that a policy for register allocation must leave to the compiler."""
        catalog = self.project.catalog
        return {
            catalog.sources[i]
            for f in (*self.protected_bodies, *self.confinement.unframed)
            for i in catalog.defining_modules.get(f, ())
        }

    @property
    def outputs(self) -> Output:
        """What a build must tell, so that checking it takes no further compile."""
        return _TRACED if self.protected else Output.NONE

    def violation(self, build: Build) -> str | None:
        """The first way in which the build changes what is protected."""
        return next((each.message for each in self.violations(build)), None)

    def violations(self, build: Build) -> Iterator[Violation]:
        """Every way in which it does. This may link once more."""
        images = self.hazards.images
        yield from self._changed_calls(build)
        try:
            linked = images.of(build)
        except LinkError as error:
            yield Violation(error.cause)
            return
        yield from map(Violation, images.violations(build))
        for name in sorted(self.confinement.banned.intersection(build.policy.options)):
            yield Violation(f"{name} can rearrange floating-point arithmetic.", rule=FLOAT)
        for name in sorted(self.confinement.unconfined.intersection(build.policy.options)):
            yield Violation(f"{name} acts in the LTO link, and so on --keep_functions too.")
        table, target = self.project.compiler.options, self.project.modules[0].target
        for setting, rule in _consents(build.policy, table, target):
            if rule in LIFTABLE_RULES and rule not in self.allow:
                yield Violation(f"{setting} needs --allow {rule}. {CONSENT[rule]}", rule=rule)
        for name, _, tuned in linked:
            yield from self.broken_rules(tuned, name)

    def broken_rules(self, image: Elf, program: str = "") -> Iterator[Violation]:
        """The violations that an image with symbols of this program shows by its code."""
        rules = self.other_rules.get(program) if program else self.rules
        for each in rules.violations(image) if rules else ():
            if each.rule not in self.allow:
                yield each._replace(message=f"In {program}: {each.message}") if program else each

    def confining(self, option: str, functions: Collection[str]) -> "Protections | None":
        """These protections with an option kept from the functions. None if it cannot be."""
        catalog = self.project.catalog
        narrowed = self.confinement.without(option, _keys(catalog, functions), catalog)
        return replace(self, confinement=narrowed) if narrowed else None

    def restrains(self, rule: str, policy: Policy) -> bool:
        """Whether keeping this rule has changed the policy."""
        if rule == FLOAT:
            return _ROUNDS in self.protected.values()
        return rule == STACK and any(map(policy.attributes.get, self.confinement.unframed))

    def lifted(self, rule: str, policy: Policy) -> Policy:
        """The policy as it would be if the user lifted this rule."""
        choices = policy.decisions.choices()
        free = {
            choice: choices[choice] for choice in choices if choice[1] not in self.fixed_decisions
        }
        policy = replace(self.confinement.removed(policy), decisions=Decisions.of(free))
        return find_protections(self.project, self.kept, allow=self.allow | {rule}).applied(policy)

    def holding(self, functions: Collection[str]) -> Choices:
        """The decisions that make these functions as the baseline has them."""
        graph = self._plain_calls
        keys = _keys(self.project.catalog, functions)
        # A function that only this build has was inlined in the baseline.
        usual = {callee for callee in graph.deciding(keys) if graph.sites((EVERY_CALLER, callee))}
        callees = sorted(usual | {key for key in keys if key not in graph.live})
        return {(EVERY_CALLER, callee): bool(_outcome(graph, callee)) for callee in callees}

    def notices(self) -> Iterator[str]:
        """What a run should say of its protections."""
        if not (self.rules and self.rules.chains):
            yield (
                "This program's machine code cannot be read, so each stack frame is bounded in "
                "place of whole chains, and no option that deepens the stack is used."
            )
        if self.confinement.unconfined:
            yield "Options that act in the LTO link are left out, since --keep_functions is given."
        by_reason = defaultdict(list)
        for function, reason in self.protected.items():
            by_reason[reason].append(function.name)
        for reason, names in by_reason.items():
            more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
            yield f"Calls stay as they are for {', '.join(names[:_NAMES_SHOWN])}{more}: {reason}."

    def _changed_calls(self, build: Build) -> Iterator[Violation]:
        if not self.protected:
            return
        if _TRACED not in build.outputs or not any(part.calls for part in build.parts):
            if self._holds_by_name(build):
                return
            build = self.project.build(build.policy)
        usual, now = (_call_graph(self.project, each) for each in (self.project.baseline, build))
        for function, reason in self.protected.items():
            before, after = (_inlined_into(graph, function) for graph in (usual, now))
            if before and not usual.remaining(function):
                # All its calls were inlined. Copies of its callers may bring further ones.
                changes = [("no longer", site.caller.name) for site in now.remaining(function)]
            else:
                changes = [("now", name) for name in after if name not in before]
                changes += [("no longer", name) for name in before if name not in after]
            for when, caller in changes:
                message = f"{function.name} is {reason}, and is {when} inlined in {caller}."
                yield Violation(message, frozenset({caller}))

    def _holds_by_name(self, build: Build) -> bool:
        """Whether decisions by callee settle every protected call, so that none can change."""
        policy = build.policy
        is_settled = not (self.undecided or build.caveat or policy.has_options)
        is_settled &= self.project.catalog.without_decisions.isdisjoint(self.protected)
        return policy.is_compiler or (is_settled and self.applied(policy) == policy)


def find_protections(
    project: Project,
    kept: Collection[FunctionKey] = (),
    for_network: bool = False,
    allow: Collection[str] = (),
) -> Protections:
    """The protections that the project needs, and those around the functions that the user `kept`.

    If there are any and the project's builds have no call sites, its baseline is built again.
    A search can bisect a failed link and training cannot, so `for_network` forestalls those too.
    """
    catalog, source = project.catalog, SourceCalls(project)
    hazards = find_hazards(project, source)
    # In an LTO link, a decision reaches the modules that are left alone too.
    left_alone = project.left_alone(project.blank_policy) if project.is_lto else {}
    fragile = callers_of_absent_functions(project, source) if for_network else set()
    rounding = {} if FLOAT in allow else _rounding_functions(project)
    is_bare_metal = not is_hosted(project.modules[0].target)
    others = {
        name: _image_rules(elf, is_bare_metal, catalog, source)
        for name, elf in hazards.images.plain_images()
    }
    blank = Protections(
        project=project,
        hazards=hazards,
        kept=kept,
        rules=others.pop("", None),
        other_rules=others,
        allow=frozenset(allow),
    )
    if not (hazards.bind_inlining or kept or left_alone or fragile or rounding):
        return replace(blank, confinement=_confinement(blank))
    if _TRACED not in project.outputs:
        project = replace(project, outputs=project.outputs | _TRACED)
    graph = _call_graph(project, project.baseline)

    looking = {f: depth for f, depth in hazards.frame_readers.items() if depth != RETURNS_TWICE}
    seen = _near_frame_readers(graph, source, looking)
    near_frames = _near_frame_readers(graph, source, hazards.frame_readers)
    # A caller that ends in a tail call shows its own caller's frame.
    nearest = _near_frame_readers(graph, source, {f: d for f, d in looking.items() if d})
    beyond = graph.with_inlined_into(_callers(graph, nearest))
    # Inlined, main could use the FPU or read a variable before either is ready.
    protected = {
        function: f"called by the start-up code, {first.name}"
        for first, callees in hazards.start_up.items()
        for function in callees
        if _is_link_unseen(graph) or any(s.caller == first for s in graph.remaining(function))
    }
    protected |= dict.fromkeys(beyond, "in a frame that a return address can show")
    protected |= {f: f"placed in {section} by the link" for f, section in hazards.placed.items()}
    protected |= {**near_frames, **hazards.redirected, **_interposed(graph, hazards)}
    protected |= {
        function: "defined only for inlining"
        for function in sorted(hazards.bodiless)
        if function in graph.holders and not graph.remaining(function)
    }
    rounding = {f: is_loose for f, is_loose in rounding.items() if f in graph.holders}
    # What is inlined where decides which operands the compiler knows.
    protected = dict.fromkeys(sorted(rounding), _ROUNDS) | protected
    holders = graph.holders_of(rounding)
    if blank.rules:
        names = {each.name for each in holders}
        others = {program: replace(each, rounding=names) for program, each in others.items()}
        blank = replace(blank, rules=replace(blank.rules, rounding=names), other_rules=others)
    protected_bodies = frozenset({*hazards.placed, *near_frames, *beyond, *kept, *holders})
    # The compiler goes on deciding where call sites disagree, so its costs must not change.
    undecided = {
        f for f in protected if graph.sites((EVERY_CALLER, f)) and _outcome(graph, f) is None
    }
    whole = {*hazards.placed, *near_frames, *kept, *undecided, *rounding}
    whole |= {function for index in left_alone for function in catalog.named_in(index)}
    whole |= graph.with_inlined_into(f for f in fragile if f in graph.holders)
    fixed_decisions = {
        f: _outcome(graph, f) for f in sorted({*protected, *whole, *graph.deciding(whole)})
    }
    pairs = {
        (s.caller, f)
        for f in fixed_decisions
        if fixed_decisions[f] is None
        for s in graph.sites((EVERY_CALLER, f))
    }
    return replace(
        blank,
        project=project,
        protected={function: protected[function] for function in sorted(protected)},
        protected_bodies=protected_bodies,
        fixed_decisions=fixed_decisions,
        undecided=frozenset(undecided),
        by_caller={p: inline for p in sorted(pairs) if (inline := graph.outcome(p)) is not None},
        confinement=_confinement(blank, kept, {*seen, *beyond}, rounding),
    )


def _image_rules(
    plain: Elf, is_bare_metal: bool, catalog: Catalog, source: SourceCalls
) -> ImageRules:
    rules = ImageRules(plain, is_bare_metal)
    movable = _keys(catalog, rules.self_contained)
    taken = {function.name for function in source.address_taken(movable)}
    public = {function.name for function in movable if not function.source}
    only_called = {f.name: f.name not in public for f in movable if f.name not in taken}
    return replace(rules, only_called=only_called)


def _confinement(
    found: Protections,
    kept: Collection[FunctionKey] = (),
    with_seen_frames: Collection[FunctionKey] = (),
    rounding: Mapping[FunctionKey, bool] | None = None,
) -> OptionExceptions:
    catalog, hazards, rounding = found.project.catalog, found.hazards, rounding or {}
    rules = [found.rules, *found.other_rules.values()] if found.rules else []
    movable = _keys(catalog, {name for each in rules for name in each.self_contained})
    recursive = () if STACK in found.allow else {name for each in rules for name in each.recursive}
    in_routines = {function for reached in hazards.routines.values() for function in reached}
    return find_confinement(
        catalog,
        kept=[*kept, *hazards.rebound],
        placed=hazards.placed,
        with_seen_frames=with_seen_frames,
        # RISC-V reaches outlined code through t1, which a handler has not saved.
        unoutlined=hazards.interrupt_handlers | in_routines | hazards.placed_alone | movable,
        without_lto={
            *hazards.start_up,
            *hazards.routines,
            *hazards.frame_readers,
            *hazards.edited,
            *rounding,
        },
        recursive=_keys(catalog, recursive),
        rearranged=[function for function, is_loose in rounding.items() if is_loose],
    )


def _rounding_functions(project: Project) -> dict[FunctionKey, bool]:
    modules = [i for i in range(len(project.modules)) if i not in project.baseline.failures]
    found = project.build_each(lambda i: project.modules[i].functions.rounding_functions(), modules)
    return {
        project.catalog.key(index, symbol): is_loose
        for index, functions in zip(modules, found, strict=True)
        for symbol, is_loose in functions.items()
    }


def _consents(policy: Policy, table: OptionTable, target: str) -> Iterator[tuple[str, str | None]]:
    """Each option and attribute of the policy, with the name that --allow must give for it."""
    for options in (policy.options, *policy.file_options.values()):
        for name, value in options.items():
            if value is not None:
                yield f"The option {name}={value}", table.rows[name].consent_for(value, target)
    for name in sorted(set().union(*policy.attributes.values())):
        yield f"The attribute {name}", table.attributes[name].consent_for(target)


def _keys(catalog: Catalog, names: Collection[str]) -> set[FunctionKey]:
    return {key for name in names for _, key in catalog.matches((EVERY_CALLER, FunctionKey(name)))}


def _is_link_unseen(graph: CallGraph) -> bool:
    """An LTO link that keeps no record may have inlined the calls that the compile step left."""
    return graph.build.link.is_lto and graph.build.link_calls is None


def _call_graph(project: Project, build: Build) -> CallGraph:
    """If an LTO link does not show which functions it kept, all of them count.

    So do those of the objects that other programs take, though the artifact may drop them.
    """
    if build.sizes and (shared := project.linker.shared_modules):
        pairs = zip(project.modules, build.parts, strict=True)
        emitted = [f for module, part in pairs if module.name in shared for f in part.sizes]
        elsewhere = list(project.catalog.linkage) if build.link.is_lto else emitted
        build = replace(build, sizes={**dict.fromkeys(elsewhere, 0), **build.sizes})
    every_function = dict.fromkeys(project.catalog.linkage, 0)
    return CallGraph(build if build.sizes else replace(build, sizes=every_function))


def _outcome(graph: CallGraph, callee: FunctionKey) -> bool | None:
    outcome = graph.outcome((EVERY_CALLER, callee))
    return None if _is_link_unseen(graph) and not outcome else outcome


def _inlined_into(graph: CallGraph, callee: FunctionKey) -> list[str]:
    return sorted({site.caller.name for site in graph.calls_to.get(callee, ()) if site.inlined})


def _near_frame_readers(
    graph: CallGraph, source: SourceCalls, depths: Mapping[FunctionKey, int]
) -> dict[FunctionKey, str]:
    """The functions whose frames are seen: the readers, and the callers within their sight."""
    found: dict[FunctionKey, str] = {}
    for reader, depth in sorted(depths.items()):
        if reader not in graph.holders:
            continue
        frames = graph.with_inlined_into([reader])
        for _ in range(depth):
            possible = source.naming(frames) | source.calling_through_pointers(frames)
            callers = _callers(graph, frames) | possible & graph.holders.keys()
            frames |= graph.with_inlined_into(callers)
        found = dict.fromkeys(frames, f"in a frame that {reader.name} depends on") | found
        found[reader] = "calling setjmp" if depth == RETURNS_TWICE else "looking at its own frame"
    return found


def _callers(graph: CallGraph, functions: Iterable[FunctionKey]) -> set[FunctionKey]:
    return {site.caller for function in functions for site in graph.calls_to.get(function, ())}


def _interposed(graph: CallGraph, hazards: Hazards) -> dict[FunctionKey, str]:
    """A call that the library binds by itself, as with -Bsymbolic-functions, is safe."""
    return {
        function: "exported by a shared library, where another definition can take its place"
        for function in hazards.interposable
        if function.name in hazards.bound_at_load or not graph.remaining(function)
    }
