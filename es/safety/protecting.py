"""Finding, in the plain build, the functions that a policy must leave as they are."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from es.binaries.elf import Elf
from es.compilers.facts import RETURNS_TWICE, Rounding
from es.policy.names import EVERY_CALLER, Decisions, FunctionKey
from es.policy.policy import Policy
from es.project.call_graph import CallGraph
from es.project.catalog import Catalog
from es.project.project import Project
from es.project.undefined import is_hosted
from es.safety.confinement import OptionExceptions, find_confinement
from es.safety.hazards import Hazards, callers_of_absent_functions, find_hazards
from es.safety.protections import (
    ROUNDING,
    TRACED,
    Protections,
    is_link_unseen,
    linked_calls,
    settled_outcome,
)
from es.safety.rules import ImageRules
from es.safety.source_calls import SourceCalls
from es.safety.violation import FLOAT, STACK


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
    if TRACED not in project.outputs:
        project = replace(project, outputs=project.outputs | TRACED)
    graph = linked_calls(project, project.baseline)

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
        if is_link_unseen(graph) or any(s.caller == first for s in graph.remaining(function))
    }
    protected |= dict.fromkeys(beyond, "in a frame that a return address can show")
    protected |= {f: f"placed in {section} by the link" for f, section in hazards.placed.items()}
    protected |= {**near_frames, **hazards.redirected, **_interposed(graph, hazards)}
    protected |= {
        function: "defined only for inlining"
        for function in sorted(hazards.bodiless)
        if function in graph.holders and not graph.remaining(function)
    }
    rounding = {f: kind for f, kind in rounding.items() if f in graph.holders}
    # What is inlined where decides which operands the compiler knows.
    protected = dict.fromkeys(sorted(rounding), ROUNDING) | protected
    holders = graph.holders_of(rounding)
    if blank.rules:
        fusing = graph.holders_of(f for f, kind in rounding.items() if kind >= Rounding.FUSED)
        names = {each.name: False for each in holders} | {each.name: True for each in fusing}
        others = {program: replace(each, rounding=names) for program, each in others.items()}
        blank = replace(blank, rules=replace(blank.rules, rounding=names), other_rules=others)
    protected_bodies = frozenset({*hazards.placed, *near_frames, *beyond, *kept, *holders})
    # The compiler goes on deciding where call sites disagree, so its costs must not change.
    undecided = {
        f for f in protected if graph.sites((EVERY_CALLER, f)) and settled_outcome(graph, f) is None
    }
    whole = {*hazards.placed, *near_frames, *kept, *undecided, *rounding}
    whole |= {function for index in left_alone for function in catalog.named_in(index)}
    whole |= graph.with_inlined_into(f for f in fragile if f in graph.holders)
    fixed_decisions = {
        f: settled_outcome(graph, f) for f in sorted({*protected, *whole, *graph.deciding(whole)})
    }
    # gcc lists a call under the name of a twin that it has folded, until a decision parts them.
    unlisted = (f for f in hazards.redirected if not graph.calls_to.get(f) and source.naming([f]))
    fixed_decisions |= dict.fromkeys(() if is_link_unseen(graph) else unlisted, False)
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


def with_rule_lifted(protections: Protections, rule: str, policy: Policy) -> Policy:
    """The policy as it would be if the user lifted this rule."""
    choices, fixed = policy.decisions.choices(), protections.fixed_decisions
    free = {choice: inline for choice, inline in choices.items() if choice[1] not in fixed}
    policy = replace(protections.confinement.removed(policy), decisions=Decisions.of(free))
    allow = protections.allow | {rule}
    return find_protections(protections.project, protections.kept, allow=allow).applied(policy)


def _image_rules(
    plain: Elf, is_bare_metal: bool, catalog: Catalog, source: SourceCalls
) -> ImageRules:
    rules = ImageRules(plain, is_bare_metal)
    movable = catalog.keys_named(rules.self_contained)
    taken = {function.name for function in source.address_taken(movable)}
    public = {function.name for function in movable if not function.source}
    only_called = {f.name: f.name not in public for f in movable if f.name not in taken}
    return replace(rules, only_called=only_called)


def _confinement(
    found: Protections,
    kept: Collection[FunctionKey] = (),
    with_seen_frames: Collection[FunctionKey] = (),
    rounding: Mapping[FunctionKey, Rounding] | None = None,
) -> OptionExceptions:
    catalog, hazards, rounding = found.project.catalog, found.hazards, rounding or {}
    rules = [found.rules, *found.other_rules.values()] if found.rules else []
    movable = catalog.keys_named({name for each in rules for name in each.self_contained})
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
        recursive=catalog.keys_named(recursive),
        rearranged=[function for function, kind in rounding.items() if kind is Rounding.LOOSE],
    )


def _rounding_functions(project: Project) -> dict[FunctionKey, Rounding]:
    modules = [i for i in range(len(project.modules)) if i not in project.baseline.failures]
    found = project.build_each(lambda i: project.modules[i].functions.rounding_functions(), modules)
    return {
        project.catalog.key(index, symbol): kind
        for index, functions in zip(modules, found, strict=True)
        for symbol, kind in functions.items()
    }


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
