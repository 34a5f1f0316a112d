"""Writing a benchmark's table into docs/benchmarks.md, and its plot beside that."""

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


def plot_gains(file_name: str, cost: str, curves: dict[str, list[tuple[float, float]]]) -> None:
    """Each curve lists points of the cost and the percent that was saved by then."""
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": file_name}
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    for label, points in curves.items():
        axes.plot(*zip(*points, strict=True), marker=".", label=label)
    axes.set(xlabel=cost, ylabel="linked bytes saved against -Oz, %", xlim=0, ylim=0)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(DOCS / file_name, metadata={"Date": None})
