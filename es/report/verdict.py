"""The plain-text verdict on a comparison."""

import io
from collections import Counter

from rich.console import Console
from rich.table import Table

from es.project.comparison import THRESHOLDS, Comparison, ProjectComparison, gain
from es.project.project import Build
from es.report.blocks import counted

_WORST_SHOWN = 5


def headline(comparison: Comparison) -> str:
    before, after = comparison.baseline_bytes, comparison.policy_bytes
    sizes = f"{before:,} -> {after:,}"
    threshold = comparison.threshold_bytes
    instead = ""
    if threshold is not None and threshold < before:
        instead = f" A plain -inline-threshold saves {gain(before, threshold):.2%}."
    if after > before:
        return (
            f"The policy is worse than the default: it adds {after - before:,} linked bytes "
            f"({-comparison.gain:.2%}; {sizes}).{instead}"
        )
    if after == before:
        return f"The policy saves nothing: {before:,} linked bytes with it and without.{instead}"
    saved = f"The policy saves {before - after:,} linked bytes ({comparison.gain:.2%}; {sizes})."
    if threshold is not None and threshold <= after:
        return f"{saved} A plain -inline-threshold does as well or better: use that instead."
    return saved


def winning_thresholds(comparison: Comparison) -> list[tuple[str, str]]:
    """Each project's name and flag, if plain thresholds gain and do as well as the policy."""
    size = comparison.threshold_bytes
    if size is None or size >= comparison.baseline_bytes or size > comparison.policy_bytes:
        return []
    return [
        (project.name, f"-mllvm -inline-threshold={best}")
        for project in comparison.projects
        if (best := project.best_threshold) is not None
        and project.thresholds[best].linked_bytes < project.baseline.linked_bytes
    ]


def scope(project: ProjectComparison) -> str:
    """Which modules the figures stand on, and how they were linked."""
    built = len(project.baseline.module_bytes)
    sampled = project.corpus_modules > built + len(project.baseline.failures)
    facts = [
        f"{built:,} of {project.corpus_modules:,} modules" if sampled else counted(built, "module")
    ]
    if project.trained_on is not None:
        facts.append("trained on" if project.trained_on else "not trained on")
    facts.append({None: "no LTO", "thin": "ThinLTO", "full": "full LTO"}[project.lto])
    return ", ".join(facts)


def verdict(comparison: Comparison) -> str:
    parts = [_table(project) for project in comparison.projects]
    if worst := [
        change for change in comparison.module_changes[:_WORST_SHOWN] if change.growth > 0
    ]:
        rows = [f"  {c.growth:+,} on {c.baseline_bytes:,}  {c.label}" for c in worst]
        parts.append("\n".join(["Worst modules, in object bytes:", *rows]))
    return "\n\n".join([*parts, headline(comparison)])


def _table(project: ProjectComparison) -> str:
    table = Table(box=None, pad_edge=False)
    table.add_column("")
    for heading in ("object bytes", "gain", "linked bytes", "gain"):
        table.add_column(heading, justify="right")
    baseline = project.baseline

    def add(label: str, build: Build) -> None:
        objects = [
            f"{build.object_bytes:,}",
            f"{gain(baseline.object_bytes, build.object_bytes):z.2%}",
        ]
        table.add_row(
            label,
            *(objects if baseline.object_bytes else ["-", "-"]),
            f"{build.linked_bytes:,}",
            f"{gain(baseline.linked_bytes, build.linked_bytes):z.2%}",
        )

    add(f"-{project.level}", baseline)
    if (best := project.best_threshold) is not None:
        add(f"-inline-threshold={best}", project.thresholds[best])
    add("policy", project.policy)
    text = io.StringIO()
    Console(file=text, width=100, markup=False, color_system=None).print(table)
    lines = [f"{project.name} ({scope(project)})", *text.getvalue().splitlines()]
    if 0 < len(project.thresholds) < len(THRESHOLDS):
        lines.append(f"Thresholds tried: {', '.join(map(str, sorted(project.thresholds)))}.")
    if project.policy.caveat:
        lines.append(project.policy.caveat)
    for reason, count in Counter(project.policy.left_alone.values()).items():
        lines.append(f"Modules left to the compiler ({reason}): {count}")
    for name, message in list(project.policy.failures.items())[:_WORST_SHOWN]:
        outcome = "is left out" if name in baseline.failures else "counts at its baseline size"
        lines.append(f"{name} failed to compile and {outcome}: {message.splitlines()[0]}")
    return "\n  ".join(line.rstrip() for line in lines)
