"""Checking the file that a build through a committed ship/ gives from today's sources."""

import contextlib
from collections.abc import Collection
from dataclasses import replace

from es.policy.policy import Policy
from es.project.build import Build
from es.project.linker import LinkError
from es.project.project import Project
from es.safety.protecting import find_protections
from es.workflows.shrink.rebuild import Rebuild


def shipped_build(project: Project, policy: Policy, rebuild: Rebuild) -> Build:
    """It stands for those objects in a link. What it tells of the modules is the baseline's."""
    plan = rebuild.plan
    if rebuild.takes_link_options:
        with contextlib.suppress(LinkError):
            plan = project.build(policy).link._replace(objects=plan.objects)
            plan = plan._replace(order=plan.order if rebuild.takes_order else ())
    with project.linker.linked(plan) as image:
        return replace(project.baseline, policy=policy, link=plan, image=b"", fits=image.fits)


def shipped_violation(project: Project, build: Build, allow: Collection[str]) -> str | None:
    """The first way in which the images made of these objects break a rule, if there is one."""
    protections = find_protections(project, allow=allow)
    images = protections.hazards.images
    if changed := next(images.violations(build), None):
        return changed
    linked = images.of(build)
    broken = (each for name, _, image in linked for each in protections.broken_rules(image, name))
    return next((each.message for each in broken), None)
