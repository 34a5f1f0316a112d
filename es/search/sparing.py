"""Taking a trial's options back from the files in which they break a rule.

In a large program, some function nearly always breaks one. Bisecting the options would compile
every file several times for each such function. Without LTO, a file can instead go back to the
object that it had, and the passes by file and by function later find what it can take.
"""

from dataclasses import replace

from es.policy.policy import Policy
from es.project.build import Build
from es.safety.violation import Violation
from es.search.options.space import changes_between
from es.search.passes import View

# A bisection is worth its builds if a file or two are at fault, and hold this share of the code.
_FEW_FILES, _MOST_SHARE = 2, 0.6


def sources_at_fault(build: Build, failure: Violation, view: View) -> set[str]:
    """The files that gave the image a function which breaks a rule, and whose options are new."""
    catalog, broken = view.project.catalog, view.limits.protections.violations(build)
    named = catalog.keys_named(name for each in (failure, *broken) for name in each.functions)
    sources = {catalog.sources[index] for index in build.modules_giving(named)}
    return {s for s in sources if build.policy.options_for(s) != view.best.policy.options_for(s)}


def can_spare(sources: set[str], view: View) -> bool:
    plain, catalog = view.project.baseline, view.project.catalog
    held = sum(
        size
        for function, size in plain.sizes.items()
        if any(catalog.sources[index] in sources for index in plain.modules_giving([function]))
    )
    return len(sources) > _FEW_FILES or held <= _MOST_SHARE * sum(plain.sizes.values())


def with_earlier_options(policy: Policy, earlier: Policy, sources: set[str]) -> Policy:
    """The policy, with these files under the options that they had."""
    merged = dict(policy.file_options)
    for source in sorted(sources):
        merged[source] = dict(changes_between(policy.options, earlier.options_for(source)))
    return replace(policy, file_options={source: each for source, each in merged.items() if each})
