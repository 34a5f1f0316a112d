"""What a verdict says of the image itself: its memory regions, its compiler and its checks."""

from collections.abc import Iterator

from es.comparison import ProjectComparison
from es.report.blocks import Block, Ranking, Row, Text, counted, plain_table, signed, tone_of
from es.report.content import Report


def region_lines(project: ProjectComparison) -> list[str]:
    """A table of the linker script's regions, for the terminal."""
    table = [["region", "before", "after", "change", "length", "free"]]
    for each in project.regions:
        change = each.policy_bytes - each.baseline_bytes
        figures = [f"{each.baseline_bytes:,}", f"{each.policy_bytes:,}", f"{change:+,}"]
        table.append([each.name, *figures, f"{each.length:,}", f"{each.free_bytes:,}"])
    return plain_table(table, figures=range(1, 6)) if project.regions else []


def image_facts(report: Report) -> Iterator[Block]:
    """The page's first section. Only a verdict on a real program has one."""
    if not (verdict := report.verdict):
        return
    projects = verdict.comparison.projects
    for project in projects:
        if verdict.shows_objects and not project.regions:
            continue
        where = f" of {project.name}" if len(projects) > 1 else ""
        if project.regions:
            yield Ranking(f"Memory regions{where}", list(_region_rows(project)), shown=16)
        if project.compiler:
            yield Text(
                f"The build of {project.name} is at -{project.level}, with {project.compiler}."
            )
        if project.protected:
            yield from map(Text, project.protected)
        elif project.protected is not None:
            yield Text("No function needed its calls to stay as they are.")
    yield from map(Text, verdict.findings.image_sentences())
    yield from map(Text, verdict.findings.checks)


def _region_rows(project: ProjectComparison) -> Iterator[Row]:
    for each in project.regions:
        change, free = each.policy_bytes - each.baseline_bytes, each.free_bytes
        room = f"{counted(abs(free), 'byte')} {'free' if free >= 0 else 'too many'}"
        yield Row(
            each.name,
            f"{each.baseline_bytes:,} → {each.policy_bytes:,} bytes",
            each.policy_bytes / max(each.length, 1),
            tone_of(-change) if free >= 0 else "bad",
            f"{signed(change)}; {room}, in a region of {each.length:,}",
        )
