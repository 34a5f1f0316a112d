"""Failed compiles, each with its reproducer where one was saved."""

import contextlib
import shlex
from collections.abc import Iterator
from pathlib import Path

from es.report.blocks import Block, FailedCompile, Text, clipped, counted
from es.report.content import Report
from es.runs.reproducers import FAILURES_FOLDER

_MOST_SHOWN = 20
_LONGEST_MESSAGE = 4000


def failed_compiles(report: Report) -> list[FailedCompile]:
    """One for each module, those with a reproducer first."""
    saved = _saved(report.run_directory) if report.run_directory else ()
    found = {failure.module: failure for failure in saved}
    for project in report.comparison.projects if report.comparison else ():
        for name, message in {**project.baseline.failures, **project.policy.failures}.items():
            module = f"{project.name}/{name}"
            found.setdefault(module, FailedCompile(module, clipped(message, _LONGEST_MESSAGE)))
    return list(found.values())


def failures(report: Report) -> Iterator[Block]:
    found = failed_compiles(report)
    if not found:
        return
    yield Text(
        f"{counted(len(found), 'module')} failed to compile at least once. One that fails under "
        "the policy counts at its baseline size; one that fails without it is left out."
    )
    yield from found[:_MOST_SHOWN]
    if len(found) > _MOST_SHOWN:
        yield Text(f"{len(found) - _MOST_SHOWN:,} more are not shown.", aside=True)


def _saved(run: Path) -> Iterator[FailedCompile]:
    for path in sorted((run / FAILURES_FOLDER).absolute().glob("*/message.txt")):
        with contextlib.suppress(OSError):
            heading, _, message = path.read_text(errors="replace").partition("\n")
            module, _, kind = heading.rpartition(": ")
            yield FailedCompile(
                module or path.parent.name,
                clipped(f"{kind}: {message.strip()}", _LONGEST_MESSAGE),
                shlex.quote(str(path.with_name("reproduce.sh"))),
            )
