"""What to put in the user's build: a plain threshold, or es_cc with the policy."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from es.comparison import Comparison
from es.report.blocks import Advice, Snippet, Text


def threshold_steps(comparison: Comparison) -> Iterator[Advice]:
    yield Text("One compiler flag does as well as the policy or better. Ship that instead.")
    for project in comparison.projects:
        best = project.best_threshold
        if best is None or project.thresholds[best].linked_bytes >= project.baseline.linked_bytes:
            continue
        option = f"-inline-threshold={best}"
        yield Snippet(f"Add to {project.name}'s compile flags", f"-mllvm {option}")
        if project.lto:
            yield Snippet("And to its link flags", f"-Wl,--plugin-opt={option}")


def shrinking_step(path: Path) -> Advice:
    words = ["es_shrink", "--policy", str(path), "--max_builds", "0", "--output_path", "small"]
    return Snippet(
        "The network needs the facts of your program's link. To get a policy that holds them",
        f"{shlex.join(words)} -- make -B",
    )


def launcher_steps(
    path: Path, all_levels: bool = False, in_link: bool = False, allocation: Path | None = None
) -> Iterator[Advice]:
    policy = path if str(path) in ("pretrained", "compiler") else path.expanduser().absolute()
    more = ["--all_levels"] if all_levels else []
    more += [f"--allocation_policy={allocation.expanduser().absolute()}"] if allocation else []
    yield Snippet(
        "Put es_cc before the compiler, keep your flags, and rebuild from clean",
        f"{shlex.join(['es_cc', '--policy', str(policy), *more])} clang++ ...",
    )
    launcher = ["es_cc", f"--policy={policy}", *more]
    as_list = shlex.quote(";".join(word.replace(";", r"\;") for word in launcher))
    tools = ("COMPILER", "LINKER") if in_link else ("COMPILER",)
    variables = [f"-DCMAKE_{c}_{tool}_LAUNCHER={as_list}" for tool in tools for c in ("C", "CXX")]
    yield Snippet("With CMake", " \\\n  ".join(["cmake -B build", *variables]))
    for_make = shlex.join(launcher).replace("$", "$$")
    compilers = {"CC": "clang", "CXX": "clang++"}
    variables = [f"{name}={shlex.quote(f'{for_make} {cc}')}" for name, cc in compilers.items()]
    yield Snippet("With Make", " \\\n  ".join(["make", *variables]))
    if in_link:
        yield Text("The policy acts in the link too, so link through es_cc, with any -flto flag.")
    yield Text("Smaller code can be slower. Run your tests and benchmarks on it.", aside=True)
