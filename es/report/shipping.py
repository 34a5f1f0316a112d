"""What to put in the user's build: the policy, a plain threshold, or nothing."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from es.project.comparison import Comparison
from es.project.link import llvm_option
from es.report.blocks import Block, Command, Text
from es.report.content import Report


def shipping(report: Report) -> Iterator[Block]:
    comparison = report.comparison
    if comparison and _threshold_wins(comparison):
        yield Text("One compiler flag does as well as the policy or better. Ship that instead.")
        for project in comparison.projects:
            if (best := project.best_threshold) is None:
                continue
            if project.thresholds[best].linked_bytes < project.baseline.linked_bytes:
                option = f"-inline-threshold={best}"
                yield Command(f"Add to {project.name}'s compile flags", f"-mllvm {option}")
                if project.lto:
                    yield Command("And to its link flags", f"-Wl,{llvm_option(option)}")
    elif comparison and comparison.gain <= 0:
        yield Text("There is nothing to ship: keep your build as it is.")
    elif report.policy_path and (comparison or _has_gained(report)):
        lto = comparison is not None and any(project.lto for project in comparison.projects)
        yield from _launcher(report.policy_path, report.all_levels, lto)


def _threshold_wins(comparison: Comparison) -> bool:
    size = comparison.threshold_bytes
    return size is not None and size < comparison.baseline_bytes and size <= comparison.policy_bytes


def _has_gained(report: Report) -> bool:
    if report.trials:
        return any(sum(trial.gains) > 0 for trial in report.trials)
    sizes = [line for line in report.metrics if line.get("best_bytes") is not None]
    return bool(sizes) and sizes[-1]["best_bytes"] < sizes[-1]["baseline_bytes"]


def _launcher(path: Path, all_levels: bool, lto: bool) -> Iterator[Block]:
    policy = path if path == Path("pretrained") else path.expanduser().absolute()
    launcher = ["es_cc", f"--policy={policy}", *(["--all_levels"] if all_levels else [])]
    yield Text("Put es_cc before the compiler, keep your flags, and rebuild from clean.")
    as_list = shlex.quote(";".join(word.replace(";", r"\;") for word in launcher))
    tools = ("COMPILER", "LINKER") if lto else ("COMPILER",)
    variables = [f"-DCMAKE_{c}_{tool}_LAUNCHER={as_list}" for tool in tools for c in ("C", "CXX")]
    yield Command("CMake", " \\\n  ".join(["cmake -B build", *variables]))
    for_make = shlex.join(launcher).replace("$", "$$")
    compilers = {"CC": "clang", "CXX": "clang++"}
    variables = [f"{name}={shlex.quote(f'{for_make} {cc}')}" for name, cc in compilers.items()]
    yield Command("Make", " \\\n  ".join(["make", *variables]))
    if lto:
        yield Text("LTO inlines in the link too, so link through es_cc, with -flto.")
    yield Text("Smaller code can be slower. Run your tests and benchmarks on it.", aside=True)
