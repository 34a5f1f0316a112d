"""The facts of a project's link, as the features that a network reads of each callee."""

from dataclasses import replace

from es.jobs import Output
from es.policy.initial import RULE_ONLY
from es.policy.names import FunctionKey
from es.policy.policy import CalleeFacts, LinkFeatures, Network, Policy
from es.project.call_graph import CallGraph
from es.project.project import Project
from es.search.guess.link_facts import LinkFacts

TRACED = Output.CALL_SITES | Output.FUNCTION_SIZES


def callee_facts(project: Project) -> CalleeFacts:
    """The facts of the plain build, which is made again if it did not record its calls."""
    if TRACED not in project.outputs:
        project = replace(project, outputs=project.outputs | TRACED)
    spared = spared_functions(project)
    return {
        function: LinkFeatures(
            link_twins=len(callee.twins),
            link_can_leave=int(callee.can_leave and callee.twins.isdisjoint(spared)),
            link_calls=callee.calls,
            link_copies=callee.copies,
            link_bytes=callee.linked_bytes,
            link_exception_table=int(callee.has_exception_table),
        )
        for callee in LinkFacts(project).callees(CallGraph(project.baseline))
        for function in sorted(callee.twins)
    }


def spared_functions(project: Project) -> dict[FunctionKey, int]:
    """The global functions in the objects that no network may change, with their bytes.

    Where nothing checks the link, fragile files are left alone, and they keep their callees in it.
    """
    network = Policy(RULE_ONLY)
    return {
        function: size
        for module, part in zip(project.modules, project.baseline.parts, strict=True)
        if not module.compiler.share(
            network, module.facts, project.all_levels, project.unchecked
        ).network
        for function, size in part.sizes.items()
        if not function.source and function in project.baseline.sizes
    }


def for_project(network: Network | None, project: Project) -> Network | None:
    """The network with this project's facts in place of any others, if it reads facts."""
    if network and network.reads_link:
        return replace(network, link_facts=callee_facts(project))
    return network
