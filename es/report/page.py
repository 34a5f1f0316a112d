"""report.html: one file that needs no network."""

import base64
import hashlib
import time
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path

import jinja2

from es.files import write_atomically
from es.report.blocks import PageSection
from es.report.changes import function_changes, module_changes
from es.report.charts import learning_curve
from es.report.content import Report
from es.report.features import driving_features
from es.report.image import image_facts
from es.report.summary import failures, next_steps, savings, summary
from es.report.sweep import trial_ranking

REPORT_FILE = "report.html"
REPORT_INTERVAL_SECONDS = 30  # Between the reports of a run that is still going.

_SECTIONS = (
    ("image", "The image", image_facts),
    ("levers", "The search", savings),
    ("trials", "Trials", trial_ranking),
    ("progress", "Progress", learning_curve),
    ("modules", "Modules", module_changes),
    ("functions", "Functions", function_changes),
    ("features", "What drives decisions", driving_features),
    ("failures", "Failures", failures),
    ("ship", "What to do next", next_steps),
)


def write_report(path: Path, report: Report) -> None:
    """Replaces `path` whole, so that a browser can reload it in mid-run."""
    page = _template().render(
        kind=report.kind,
        unfinished_at=None if report.finished else time.strftime("%Y-%m-%d %H:%M %Z"),
        verdict=list(summary(report)),
        sections=list(_sections(report)),
    )
    # File names need not be UTF-8.
    write_atomically(path, page.encode(errors="replace"))


def _sections(report: Report) -> Iterator[PageSection]:
    for anchor, title, make_blocks in _SECTIONS:
        if blocks := list(make_blocks(report)):
            yield PageSection(anchor, title, blocks)


@cache
def _template() -> jinja2.Template:
    from plotly.offline import get_plotlyjs  # Commands that write no report need not load it.

    def asset(name: str) -> str:
        return files(__package__).joinpath(name).read_text(encoding="utf-8")

    script = f"{get_plotlyjs()};\n{asset('page.js')}"
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    assets = {"script": script, "script_digest": digest, "style": asset("page.css")}
    return environment.from_string(asset("page.html"), assets)
