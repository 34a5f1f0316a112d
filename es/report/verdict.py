"""The verdict on a policy: who wins, what to beware of, and what to do next."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from es.comparison import THRESHOLDS, Comparison, ProjectComparison, gain
from es.policy.policy import CLANG, COMPILER, Policy
from es.project.build import BuildSummary
from es.report.blocks import Advice, Text, counted, listed
from es.report.findings import Findings
from es.report.shipping import launcher_steps, shrinking_step, threshold_steps

_FAILURES_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """The outcome of a measurement, from which the text, the JSON and the page are all made."""

    comparison: Comparison
    policy: Policy = COMPILER
    policy_path: Path | None = None
    allocation_path: Path | None = None  # A second policy, which es_cc needs too.
    all_levels: bool = False  # Measured with --all_levels, so es_cc needs it too.
    size_command: str | None = None
    counts_data: bool = False  # Sizes include initialised data.
    linked_only: bool = False  # No figure is shown for objects, whose code the link may drop.
    finished: bool = True
    # What a workflow adds:
    findings: Findings = field(default_factory=Findings)
    opening: Sequence[str] = ()  # Sentences before the figures.
    notes: Sequence[str] = ()  # Sentences after the headline.
    shipping: Sequence[Advice] = ()  # How to ship a winning policy, if not through es_cc.
    is_shipped: bool = False  # Whether it describes a build through a committed ship/.
    more_steps: Sequence[Advice] = ()  # What to do besides shipping.
    json_keys: Mapping[str, Any] = field(default_factory=dict)

    @property
    def winner(self) -> Literal["baseline", "threshold", "policy"]:
        """The smallest build. A tie goes to the one that is simpler to ship."""
        sizes = self.comparison
        threshold = sizes.threshold_bytes
        if sizes.violations:
            return "threshold" if threshold and threshold < sizes.baseline_bytes else "baseline"
        if threshold is not None and sizes.baseline_bytes > threshold <= sizes.policy_bytes:
            return "threshold"
        return "policy" if sizes.gain > 0 else "baseline"

    @property
    def baseline_bytes(self) -> int:
        return self.comparison.baseline_bytes

    @property
    def policy_bytes(self) -> int:
        return self.comparison.policy_bytes

    @property
    def fits(self) -> bool:
        """Whether the policy's build stays within the memory regions of the linker script."""
        return all(project.policy_fits for project in self.comparison.projects)

    @property
    def shows_objects(self) -> bool:
        """Only a recorded build counts data, and its verdict is about the image alone."""
        return not (self.linked_only or self.counts_data)

    @property
    def only_records(self) -> bool:
        """Whether a build was recorded with no policy and no search, which sets `linked_only`."""
        has_result = self.linked_only or self.is_shipped or not self.policy.is_compiler
        return self.counts_data and not has_result

    @property
    def headline(self) -> str:
        before, after = self.comparison.baseline_bytes, self.comparison.policy_bytes
        if self.only_records:
            return f"The build is recorded, and has {before:,} linked bytes."
        change = f"{abs(before - after):,} linked bytes ({abs(self.comparison.gain):.2%}; "
        change += f"{before:,} -> {after:,})"
        if after < before:
            sentence = f"The policy saves {change}."
            instead = "does as well or better: use that instead"
        else:
            sentence = f"The policy is worse than the default: it adds {change}."
            if after == before:
                sentence = f"The policy saves nothing: {before:,} linked bytes with it and without."
            instead = f"saves {gain(before, self.comparison.threshold_bytes or 0):.2%}"
        if violations := self.comparison.violations:
            return f"{sentence} Do not ship it, since the program could change: {violations[0]}"
        if self.winner == "threshold":
            return f"{sentence} A plain -inline-threshold {instead}."
        return sentence

    def caveats(self) -> Iterator[Text]:
        """What qualifies the headline. The terminal leaves out the small print."""
        projects = self.comparison.projects
        yield from map(Text, [*self._fit(), *self._seen_and_unseen(), *self._beside_oz()])
        yield from map(Text, self.notes)
        if self.size_command:
            yield Text("Linked bytes are those that --size_command prints.")
        else:
            data = "constants and initialised data" if self.counts_data else "read-only data"
            yield Text(f"Sizes are code plus {data}, after a real link.", aside=True)
        if self.policy.order and self.shows_objects:
            yield Text(
                "These figures lack the policy's order of the link. es_shrink measures that."
            )
        levers = self.findings.levers
        has_no_rival = "options" in levers or {*levers} == {"order"} or self.policy.allocators
        if not (has_no_rival or any(project.thresholds for project in projects)):
            yield Text("No plain -inline-threshold was tried; es_eval compares them.", aside=True)
        is_general = self.policy.network and not self.policy.decisions
        if is_general and self.comparison.gain > 0 and any(p.trained_on for p in projects):
            elsewhere = "On code that it was not trained on, the policy will probably gain less."
            yield Text(elsewhere, aside=True)
        lto_measured = any(offer.allow == "lto" for offer in self.findings.offers)
        if any(project.lto is None for project in projects) and not lto_measured:
            lto = "LTO alone can save more than better inlining, and leaves less to gain."
            if self.policy.allocators:
                lto = "LTO alone can save more, but a policy cannot allocate registers under it."
            yield Text(lto, aside=True)

    def _fit(self) -> Iterator[str]:
        projects = self.comparison.projects
        if not all(project.baseline_fits for project in projects):
            yield "The image now fits." if self.fits else "The image still does not fit."
        elif not self.fits:
            yield "With the policy, the image no longer fits its memory."
        for project in projects:
            where = f" in {project.name}" if len(projects) > 1 else ""
            for region in project.regions:
                if region.free_bytes < 0:
                    missed = counted(-region.free_bytes, "byte")
                    plain = region.baseline_bytes - region.length
                    before = f", and did by {plain:,} without the policy" if plain > 0 else ""
                    yield f"{region.name}{where} overflows by {missed}{before}."

    def _seen_and_unseen(self) -> Iterator[str]:
        parts = self.comparison.seen_and_unseen or ()
        for part, verb in zip(parts, ("was", "was not"), strict=False):
            names = listed([project.name for project in part.projects])
            change = f"{'saves' if part.gain >= 0 else 'adds'} {abs(part.gain):.2%}"
            sizes = f"{part.baseline_bytes:,} -> {part.policy_bytes:,}"
            yield f"On what it {verb} trained on ({names}), the policy {change} ({sizes})."

    def _beside_oz(self) -> Iterator[str]:
        for project in self.comparison.projects:
            if project.oz_bytes is None:
                continue
            lead = project.oz_bytes - project.policy.linked_bytes
            amount = f"{counted(abs(lead), 'byte')} ({abs(lead) / max(project.oz_bytes, 1):.2%})"
            if lead > 0:
                yield f"The result is {amount} smaller than the plain build at -Oz."
            elif lead < 0:
                yield f"The plain build at -Oz is {amount} smaller. Build with it and run again."
            else:
                yield "The plain build at -Oz is as small as the result."

    def next_steps(self) -> Iterator[Advice]:
        parts = self.comparison.seen_and_unseen
        if parts and self.winner == "policy" and parts[1].gain <= 0:
            seen = listed([project.name for project in parts[0].projects])
            yield Text(f"Use the policy only for {seen}: it saves nothing on the other projects.")
        if self.only_records:
            yield Text("No search was run. To shrink it, run es_shrink without --max_builds 0.")
        elif self.winner == "threshold":
            yield from threshold_steps(self.comparison)
        elif self.winner == "baseline" and not self.is_shipped:
            yield Text("There is nothing to ship: keep your build as it is.")
        elif self.shipping:
            yield from self.shipping
        elif self.policy_path and self.policy.lacks_link_facts:
            yield shrinking_step(self.policy_path)
        elif self.policy_path:
            lto = any(project.lto for project in self.comparison.projects)
            in_link = lto or self.policy.has_options
            yield from launcher_steps(
                self.policy_path, self.all_levels, in_link, self.allocation_path
            )
        yield from self.more_steps

    def to_json(self) -> dict[str, Any]:
        sizes = {**self.comparison.to_json(self.shows_objects), "fits": self.fits}
        return {**sizes, **self.findings.to_json(), **self.json_keys}


def rows(project: ProjectComparison) -> dict[str, BuildSummary]:
    """The builds that are set side by side: the baseline, its rivals and the policy."""
    builds = {f"-{project.level}": project.baseline}
    if project.oz_bytes is not None:
        builds["-Oz"] = BuildSummary(project.oz_bytes, {})
    if (best := project.best_threshold) is not None:
        builds[f"-inline-threshold={best}"] = project.thresholds[best]
    return builds | {"policy": project.policy}


def linked_sizes(project: ProjectComparison) -> dict[str, int]:
    return {label: build.linked_bytes for label, build in rows(project).items()}


def scope(project: ProjectComparison) -> str:
    """Which modules the figures stand on, and how they were linked."""
    built = len(project.baseline.module_bytes)
    sampled = project.corpus_modules > built + len(project.baseline.failures)
    facts = [
        f"{built:,} of {project.corpus_modules:,} modules" if sampled else counted(built, "module")
    ]
    if project.trained_on is not None:
        facts.append("trained on" if project.trained_on else "not trained on this corpus")
    facts.append({None: "no LTO", "thin": "ThinLTO", "full": "full LTO"}[project.lto])
    return ", ".join(facts)


def footnotes(project: ProjectComparison) -> Iterator[str]:
    """What qualifies one project's rows."""
    if 0 < len(project.thresholds) < len(THRESHOLDS):
        yield f"Thresholds tried: {', '.join(map(str, sorted(project.thresholds)))}."
    if project.oz_bytes is not None and project.compiler.startswith(CLANG):
        yield "-Oz was measured as the option level=Oz. The flag itself can give other bytes."
    if project.policy.caveat:
        yield project.policy.caveat
    for reason, count in Counter(project.policy.left_alone.values()).items():
        yield f"Modules left to the compiler ({reason}): {count}"
    for name, message in list(project.policy.failures.items())[:_FAILURES_SHOWN]:
        left_out = name in project.baseline.failures
        outcome = "is left out" if left_out else "counts at its baseline size"
        first_line = message.partition("\n")[0]
        yield f"{name} failed to compile and {outcome}: {first_line}"
