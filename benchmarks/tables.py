"""Writing a benchmark's table into a page of the docs."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def percent(share: float) -> str:
    return f"{share:z.1%}".replace("-", "−")


def replace_table(name: str, rows: list[list[str]], page_name: str = "benchmarks.md") -> None:
    """Prints the table, and puts it in the place of the one under `<!-- name -->`."""
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines.insert(1, "|---|" + "--:|" * (len(rows[0]) - 1))
    text = "\n".join(lines) + "\n"
    print(text)
    page, marker = DOCS / page_name, f"<!-- {name} -->\n"
    pattern = re.escape(marker) + r"(?:\|.*\n)*"
    page.write_text(re.sub(pattern, lambda _: marker + text, page.read_text()))
