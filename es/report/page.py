"""report.html: one file that needs no network."""

import html
from pathlib import Path

from es.files import write_atomically
from es.report.content import Report, Trial
from es.report.verdict import verdict

__all__ = ["REPORT_FILE", "Report", "Trial", "write_report"]

REPORT_FILE = "report.html"


def write_report(path: Path, report: Report) -> None:
    text = verdict(report.comparison) if report.comparison else "Nothing is measured yet."
    write_atomically(path, f'<!doctype html><meta charset="utf-8"><pre>{html.escape(text)}</pre>')
