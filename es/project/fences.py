"""Fences: the calls that no policy may change, and a check that a build has kept them.

They are found once, from the baseline. `applied` makes a policy keep to them, and `violation`
catches whatever slips through, whichever lever caused it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from es.compiler.job import Output
from es.compiler.plugin.build import find_plugin
from es.policy.names import EVERY_CALLER, Choices, Decisions, FunctionKey, stable_name
from es.policy.policy import Policy
from es.project.build import Build
from es.project.call_graph import CallGraph
from es.project.hazards import Hazards, callers_of_absent_functions, find_hazards
from es.project.inspection import revealed_image
from es.project.placement import Placement, code_sections
from es.project.project import Project

_TRACED = Output.FUNCTION_SIZES | Output.CALL_SITES
_NAMES_SHOWN = 3


@dataclass(frozen=True, kw_only=True)
class Fences:
    """What a project's builds must leave as the baseline has it."""

    project: Project  # Its builds have call sites, if any function is guarded.
    hazards: Hazards
    # Functions whose inlining the program could notice, each with the reason.
    guarded: Mapping[FunctionKey, str] = field(default_factory=dict)
    # Functions whose own code no pass may touch: the placed, those near a frame reader, the kept.
    sealed: frozenset[FunctionKey] = frozenset()
    # The callees that no pass may decide on. None where the baseline's call sites disagree.
    held: Mapping[FunctionKey, bool | None] = field(default_factory=dict)
    by_caller: Choices = field(default_factory=dict)  # The baseline's decisions on the latter.
    undecided: frozenset[FunctionKey] = frozenset()  # The guarded functions among those.

    def applied(self, policy: Policy) -> Policy:
        """The policy with the baseline's decisions on all that is held. It is idempotent."""
        if policy.is_compiler or not self.held:
            return policy
        given = policy.decisions.choices()
        choices = {choice: inline for choice, inline in given.items() if choice[1] not in self.held}
        choices |= {(EVERY_CALLER, f): usual for f, usual in self.held.items() if usual is not None}
        # Where a network takes the compiler's place, only the plugin can tell callers apart.
        if policy.network and self.by_caller and find_plugin(self.project.linker.toolchain):
            choices |= self.by_caller
        return replace(policy, decisions=Decisions.of(choices))

    @property
    def outputs(self) -> Output:
        """What a build must tell, so that checking it takes no further compile."""
        return _TRACED if self.guarded else Output.NONE

    def violation(self, build: Build) -> str | None:
        """The first way in which the build crosses a fence. It is free if nothing is fenced."""
        return next(self._changed_calls(build), None) or next(self._misplaced_code(build), None)

    def notices(self) -> Iterator[str]:
        """What a run should say of its fences."""
        if self.hazards.blind_spot:
            yield self.hazards.blind_spot
        by_reason = defaultdict(list)
        for function, reason in self.guarded.items():
            by_reason[reason].append(function.name)
        for reason, names in by_reason.items():
            more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
            yield f"Calls stay as they are for {', '.join(names[:_NAMES_SHOWN])}{more}: {reason}."

    def _changed_calls(self, build: Build) -> Iterator[str]:
        if not self.guarded:
            return
        if _TRACED not in build.outputs or not any(part.calls for part in build.parts):
            if self._holds_by_name(build):
                return
            build = self.project.build(build.policy)
        usual, now = (_call_graph(self.project, each) for each in (self.project.baseline, build))
        for function, reason in self.guarded.items():
            before, after = (_inlined_into(graph, function) for graph in (usual, now))
            if before and not usual.remaining(function):
                # All its calls were inlined. Copies of its callers may bring further ones.
                changes = [f"no longer inlined in {s.caller.name}" for s in now.remaining(function)]
            else:
                changes = [f"now inlined in {name}" for name in after if name not in before]
                changes += [f"no longer inlined in {name}" for name in before if name not in after]
            yield from (f"{function.name} is {reason}, and is {change}." for change in changes)

    def _holds_by_name(self, build: Build) -> bool:
        """Whether decisions by callee settle every guarded call, so that none can have changed."""
        policy = build.policy
        is_settled = not (self.undecided or build.caveat or policy.options)
        return policy.is_compiler or (is_settled and self.applied(policy) == policy)

    def _misplaced_code(self, build: Build) -> Iterator[str]:
        usual, placement = self.hazards.code_sections, self.hazards.placement
        if usual is None:
            return
        image = build.elf
        if placement or not image:
            image = revealed_image(self.project.linker, build.link)
        if image is None:
            yield "The link fails once it is asked for its relocations."
            return
        yield from (f"Code now lies in {name}." for name in sorted(code_sections(image) - usual))
        if placement:
            defined = {function.name for function in self.hazards.placed}
            yield from placement.violations(Placement.of(image), defined)


def find_fences(
    project: Project, kept: Collection[FunctionKey] = (), for_network: bool = False
) -> Fences:
    """The fences that the project needs, and those around the functions that the user `kept`.

    If there are any and the project's builds have no call sites, its baseline is built again.
    A search can bisect a failed link and training cannot, so `for_network` forestalls those too.
    """
    hazards, catalog = find_hazards(project), project.catalog
    # In an LTO link, a decision reaches the modules that are left alone too.
    left_alone = project.left_alone(project.blank_policy) if project.is_lto else {}
    fragile = callers_of_absent_functions(project) if for_network else {}
    if not (hazards or kept or left_alone or fragile):
        return Fences(project=project, hazards=hazards)
    if _TRACED not in project.outputs:
        project = replace(project, outputs=project.outputs | _TRACED)
    graph = _call_graph(project, project.baseline)

    near_frames = _near_frame_readers(graph, hazards.frame_readers)
    guarded = {f: f"placed in {section} by the link" for f, section in hazards.placed.items()}
    guarded |= {**near_frames, **hazards.redirected, **_interposed(project, graph, hazards)}
    guarded |= {
        function: "defined only for inlining"
        for function in sorted(hazards.bodiless)
        if function in graph.holders and not graph.remaining(function)
    }
    sealed = frozenset({*hazards.placed, *near_frames, *kept})
    # The compiler goes on deciding where call sites disagree, so its costs must not change.
    undecided = {
        f for f in guarded if graph.sites((EVERY_CALLER, f)) and _outcome(graph, f) is None
    }
    whole = {*sealed, *undecided, *(f for index in left_alone for f in catalog.named_in(index))}
    whole |= graph.with_inlined_into(f for f in fragile if f in graph.holders)
    held = {f: _outcome(graph, f) for f in sorted({*guarded, *whole, *graph.deciding(whole)})}
    pairs = {(s.caller, f) for f in held if held[f] is None for s in graph.sites((EVERY_CALLER, f))}
    return Fences(
        project=project,
        hazards=hazards,
        guarded={function: guarded[function] for function in sorted(guarded)},
        sealed=sealed,
        held=held,
        undecided=frozenset(undecided),
        by_caller={p: inline for p in sorted(pairs) if (inline := graph.outcome(p)) is not None},
    )


def _call_graph(project: Project, build: Build) -> CallGraph:
    """If an LTO link does not show which functions it kept, all of them count."""
    every_function = dict.fromkeys(project.catalog.linkage, 0)
    return CallGraph(build if build.sizes else replace(build, sizes=every_function))


def _outcome(graph: CallGraph, callee: FunctionKey) -> bool | None:
    """An LTO link that keeps no record may have inlined the calls that the compile step left."""
    outcome = graph.outcome((EVERY_CALLER, callee))
    is_unseen = graph.build.link.is_lto and graph.build.link_calls is None
    return None if is_unseen and not outcome else outcome


def _inlined_into(graph: CallGraph, callee: FunctionKey) -> list[str]:
    return sorted({site.caller.name for site in graph.calls_to.get(callee, ()) if site.inlined})


def _near_frame_readers(
    graph: CallGraph, depths: Mapping[FunctionKey, int]
) -> dict[FunctionKey, str]:
    """The functions whose frames are seen: the readers, and the callers within their sight."""
    found: dict[FunctionKey, str] = {}
    for reader, depth in sorted(depths.items()):
        if reader not in graph.holders:
            continue
        frames = graph.with_inlined_into([reader])
        # A caller that ends in a tail call shows its own caller's frame, so go one further.
        for _ in range(depth + 1 if depth else 0):
            frames |= graph.with_inlined_into(_callers(graph, frames))
        found = dict.fromkeys(frames, f"in a frame that {reader.name} looks at") | found
        found[reader] = "looking at its own frame"
    return found


def _callers(graph: CallGraph, functions: Iterable[FunctionKey]) -> set[FunctionKey]:
    return {site.caller for function in functions for site in graph.calls_to.get(function, ())}


def _interposed(project: Project, graph: CallGraph, hazards: Hazards) -> dict[FunctionKey, str]:
    """A call that the library binds by itself, as with -Bsymbolic-functions, needs no fence."""
    at_load = {stable_name(name) for name in project.baseline.bindings.bound_at_load}
    return {
        function: "exported by a shared library, where another definition can take its place"
        for function in hazards.interposable
        if function.name in at_load or not graph.remaining(function)
    }
