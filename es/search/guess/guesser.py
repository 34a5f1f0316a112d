"""Applying a program policy to one project."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Policy
from es.policy.program import ProgramPolicy
from es.project.build import Build
from es.project.call_graph import CallGraph
from es.safety.violation import STACK
from es.search.guess.callees import Advice, advice_on
from es.search.guess.link_facts import LinkedCallee, LinkFacts, table_bytes
from es.search.guess.options import OptionChooser
from es.search.options.functions import functions_with_own_options
from es.search.options.short_list import has_room_for_options, shortened
from es.search.options.space import available_attributes, available_options
from es.search.passes import View
from es.search.settings import INLINING, OPTIONS

_CLEAR_BYTES = 40  # An expected saving of this size leaves little doubt.
_WORTH_A_BUILD = 0.004  # The share of the size that a second application must promise.


class FirstGuesser:
    """What is known of a project before any trial. It serves any number of policies."""

    def __init__(self, view: View, levers: Collection[str], allow: Collection[str]) -> None:
        self._view, self._facts = view, LinkFacts(view.project)
        self._inlines = INLINING in levers
        self._sets_options = OPTIONS in levers and has_room_for_options(view)
        self._allow, self.overhead = allow, table_bytes(view.project.baseline)

    def first(self, policy: ProgramPolicy) -> Policy:
        """What the policy makes of the plain build."""
        view, chosen = self._view, self._view.project.blank_policy
        if self._sets_options:
            chosen = self._chooser.chosen(policy, self._attributes)
            chosen = replace(chosen, options=shortened(chosen.options, view))
            if view.max_options is not None:
                chosen = replace(chosen, file_options=view.project.given_file_options)
        advice = advice_on(self._plain_callees, policy.callees, self.overhead)
        return _with_decisions(chosen, [each for each in advice if each.saved > 0], {})

    def second(self, policy: ProgramPolicy, built: Build) -> Policy | None:
        """The build's policy, with what its own sizes and calls add to the decisions.

        It is None unless that is expected to be worth another build.
        """
        graph, earlier = CallGraph(built), built.policy.decisions.callees
        advice = self._advice(policy, graph)
        new = [each for each in advice if each.saved > 0 and each.twins.isdisjoint(earlier)]
        # Something that no module shows has kept these in the link.
        stayed = {f for f in self._meant_to_leave if earlier.get(f) and f in graph.live}
        stayed = {function for function in stayed if not graph.remaining(function)}
        expected = sum(each.saved for each in new) + built.bytes_of(stayed)
        if expected < _WORTH_A_BUILD * built.linked_bytes:
            return None
        kept = {function: inline for function, inline in earlier.items() if function not in stayed}
        return _with_decisions(built.policy, new, kept)

    def leanings(self, policy: ProgramPolicy, graph: CallGraph) -> dict[FunctionKey, float]:
        """How far the policy favours inlining each callee, from -1 to 1."""
        return {
            function: math.tanh(each.saved / _CLEAR_BYTES) * (1 if each.inline else -1)
            for each in self._advice(policy, graph)
            for function in each.twins
            if each.inline or each.saved > 0  # It knows little of when a call is better.
        }

    def _advice(self, policy: ProgramPolicy, graph: CallGraph) -> Iterator[Advice]:
        return advice_on(self.callees(graph), policy.callees, self.overhead)

    def callees(self, graph: CallGraph) -> list[LinkedCallee]:
        """Those of a build on which the policy may decide."""
        fixed, project = self._view.limits.fixed_decisions, self._view.project
        return [
            callee
            for callee in (self._facts.callees(graph) if self._inlines else ())
            if callee.twins.isdisjoint(fixed)
            and project.modules_of(callee.twins)
            # A cycle of calls may take no more stack, and inlining seldom leaves a frame as it is.
            and not any(caller.name in self._recursive for caller in callee.callers)
        ]

    @cached_property
    def _recursive(self) -> Collection[str]:
        rules = self._view.limits.protections.rules
        return rules.recursive if rules and STACK not in self._allow else ()

    @cached_property
    def _plain_callees(self) -> list[LinkedCallee]:
        return self.callees(CallGraph(self._view.project.baseline))

    @cached_property
    def _meant_to_leave(self) -> set[FunctionKey]:
        return {f for callee in self._plain_callees if callee.can_leave for f in callee.twins}

    @cached_property
    def _attributes(self) -> list[str]:
        return available_attributes(self._view, self._allow)

    @cached_property
    def _chooser(self) -> OptionChooser:
        view, table = self._view, self._view.project.compiler.options
        has_settings = any(table.attributes[name].setting for name in self._attributes)
        functions = functions_with_own_options(view) if has_settings else []
        return OptionChooser(view.project, available_options(view, self._allow), functions)


def _with_decisions(
    policy: Policy, advice: Iterable[Advice], earlier: Mapping[FunctionKey, bool]
) -> Policy:
    decided = {**earlier, **{f: each.inline for each in advice for f in sorted(each.twins)}}
    # An attribute that sets options keeps a function from being inlined.
    given = {f: names for f, names in policy.attributes.items() if not decided.get(f)}
    return replace(policy, decisions=Decisions(decided), attributes=given)
