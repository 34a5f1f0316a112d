"""Writing a benchmark's table into docs/benchmarks.md."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def percent(share: float) -> str:
    return f"{share:z.1%}".replace("-", "−")


def markdown(rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines.insert(1, "|---|" + "--:|" * (len(rows[0]) - 1))
    return "\n".join(lines) + "\n"


def replace_table(name: str, rows: list[list[str]]) -> None:
    """Prints the table, and puts it in the place of the one under `<!-- name -->`."""
    text = markdown(rows)
    print(text)
    page, marker = DOCS / "benchmarks.md", f"<!-- {name} -->\n"
    pattern = re.escape(marker) + r"(?:\|.*\n)*"
    page.write_text(re.sub(pattern, lambda _: marker + text, page.read_text()))
