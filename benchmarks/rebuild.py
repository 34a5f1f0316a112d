"""A policy's gain in a rebuild from source through es_cc, beside what es_eval says of it.

python benchmarks/rebuild.py POLICY [--clang clang-19] PROJECT ...
"""

import argparse
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import projects
from learning import evaluate, folding_link, policy_gain

from es.compilers.clang.toolchain import find_toolchain
from es.distributed.local import usable_cores
from es.project.link import LinkPlan
from es.project.linker import LinkRunner


def linked_bytes(name: str, clang: str, launcher: list[str]) -> int:
    out = projects.ROOT.absolute() / "rebuild"
    out.mkdir(parents=True, exist_ok=True)

    def build(entry: dict) -> tuple[str, bytes]:
        driver, *flags = entry["arguments"]
        output = out / f"{entry['file'].replace('/', '_')}.o"
        command = [*launcher, clang.replace("clang", driver), *flags, "-o", output]
        subprocess.run(command, cwd=entry["directory"], check=True)
        return entry["file"], output.read_bytes()

    with ThreadPoolExecutor(usable_cores()) as threads:
        objects = dict(threads.map(build, projects.commands(name)))
    linker = LinkRunner(find_toolchain(clang), folding_link(projects.corpus(name)))
    return linker.linked_bytes(LinkPlan(objects))


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("policy", type=lambda name: Path(name).absolute())
    parser.add_argument("names", nargs="+")
    parser.add_argument("--clang", default="clang")
    arguments = parser.parse_args()
    for name in arguments.names:
        launchers = ([], ["es_cc", "--policy", str(arguments.policy)])
        plain, smaller = (linked_bytes(name, arguments.clang, each) for each in launchers)
        line = f"{name}: {plain:,} -> {smaller:,} linked bytes, {1 - smaller / plain:.2%}"
        if arguments.clang == "clang":  # The corpora's compiler.
            (row,) = evaluate(arguments.policy, [projects.corpus(name)])
            line += f"; es_eval says {policy_gain(row):.2%}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
