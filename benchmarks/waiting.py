"""What users wait for: each command, each stage of es_shrink, and the calls of the API.

python benchmarks/waiting.py [PATTERN]    # with a pattern, it only prints the rows that match

Each figure is the CPU time of a fresh process and all that it starts. Bytecode, the plugin and what
is known of the compiler are cached, and nothing about the programs is.
"""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

import projects
import psutil
from launcher import DEMOS, cpu_seconds
from shrink import tree_cpu_seconds
from tables import markdown, replace_table

WORK = projects.ROOT.absolute() / "waiting"
LUA_MAKEFILE = """CC = clang
CFLAGS = -Oz -DLUA_USE_LINUX -ffunction-sections -fdata-sections
program: $(patsubst %.c,%.o,$(filter-out luac.c,$(sort $(wildcard *.c))))
\t$(CC) -fuse-ld=lld -Wl,--gc-sections $^ -lm -o $@
"""
MAKE = "make -sB -j2"
SHRINK = f"--artifact=program --output_path=small --max_builds=1 -- {MAKE}"
# The functions of `es.workflows.shrink.run` that are timed.
STAGES = {
    "recorded_build": "recording",
    "prove": "proof",
    "_search": "search of one build, with its checks",
    "_hand_over": "hand-over",
    "write_report": "report",
}
COMMANDS = {
    "The plain build": MAKE,
    "The build through `ship/cc`": f"{MAKE} CC='small/ship/cc clang'",
    "The build through `es_cc`, with that result": f"{MAKE} CC='es_cc --policy=small clang'",
    "The build through `es_cc`, pretrained": f"{MAKE} CC='es_cc clang'",
    "`es_corpus`": "es_corpus --compile_commands=commands --output_path=made",
    "`es_corpus --describe`": "es_corpus --describe=corpus",
    "`es_export --format ship`": "es_export --policy=small --corpus=corpus --format=ship "
    "--output_path=exported",
    "`es_eval`, which builds seven times": "es_eval --policy=small --corpora=corpus",
}
ENVIRONMENT = "import es.env; env = es.env.{}(corpus='corpus'); env.reset(seed=0); {}; env.close()"
CALLS = {
    "`es.open_corpus`": "es.open_corpus('corpus')",
    "`es.load_policy`": "es.load_policy('small')",
    "`es.decisions`, one module": "es.decisions('compiler', es.open_corpus('corpus').modules[0])",
    "`es.log_transitions`": "es.log_transitions('compiler', 'corpus', 'transitions.db')",
    "`es.compare_programs`": "es.compare_programs('plain', ['small/program'])",
    "A first episode of `Inlining`": ENVIRONMENT.format("InliningEnv", "env.finish()"),
    "A first step of `Passes`": ENVIRONMENT.format("PassesEnv", "env.step(0)"),
}
STARTS = ["import es", "es.MonteCarlo()", "es.open_pool().close()", "es.shrink"]


def lay_out(name: str) -> Path:
    """Both programs are built by Make into `program`, with no LTO."""
    folder = WORK / name
    shutil.rmtree(folder, ignore_errors=True)
    if name == "lua":
        shutil.copytree(projects.tree("lua") / "src", folder)
        (folder / "Makefile").write_text(LUA_MAKEFILE)
    else:
        makefile = shutil.copytree(DEMOS / name, folder) / "Makefile"
        makefile.write_text(makefile.read_text().replace(" -flto", "").replace(name, "program"))
    recording = f"{MAKE} CC='es_cc --record=commands clang' && cp program plain"
    seconds_of(f"{recording} && es_corpus --compile_commands=commands --output_path=corpus", folder)
    return folder


def seconds_of(text: str, folder: Path) -> float:
    for learnt in ("results", "inputs"):
        shutil.rmtree(WORK / "cache" / learnt, ignore_errors=True)
    return cpu_seconds(["sh", "-c", text], folder)


def python(code: str) -> str:
    return f'{sys.executable} -c "import es; {code}"'


def shrink_in_stages() -> None:
    """Runs es_shrink in this process, and leaves each stage's CPU time in stages.json."""
    from es.cli.shrink import main
    from es.workflows.shrink import run

    spent, own = {}, psutil.Process()

    def timed(label, function, *arguments):
        before = tree_cpu_seconds(own)
        result = function(*arguments)
        spent[label] = tree_cpu_seconds(own) - before
        Path("stages.json").write_text(json.dumps(spent))
        return result

    for name, label in STAGES.items():
        setattr(run, name, partial(timed, label, getattr(run, name)))
    sys.argv = ["es_shrink", *SHRINK.split()]
    main()


def rows_for(name: str, pattern: str) -> Iterator[tuple[str, float]]:
    folder = lay_out(name)
    yield "`es_shrink`, in all", seconds_of(f"{sys.executable} {__file__} --stages", folder)
    for label, seconds in json.loads((folder / "stages.json").read_text()).items():
        yield f"Its {label}", seconds
    for label, text in (COMMANDS | {label: python(c) for label, c in CALLS.items()}).items():
        if re.search(pattern, label):
            yield label, seconds_of(text, folder)


def start_rows(pattern: str) -> Iterator[list[str]]:
    """These take no input, and cost so little that each is the least of three."""
    scripts = distribution("es-inliner").entry_points.select(group="console_scripts")
    texts = {f"{name} --version": f"{name} --version" for name in sorted(scripts.names)}
    for label, text in (texts | {code: python(code) for code in STARTS}).items():
        if re.search(pattern, label):
            yield [f"`{label}`", f"{min(seconds_of(text, WORK) for _ in range(3)):.2f}", ""]


def main(pattern: str = "") -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["ES_INLINER_CACHE"] = str(WORK / "cache")
    seconds_of("es_corpus --describe=corpus", lay_out("logger"))  # It builds the plugin.
    small, large = (dict(rows_for(name, pattern)) for name in ("logger", "lua"))
    rows = [["What", "Logger", "Lua"]]
    rows += [[label, f"{small[label]:.2f}", f"{large[label]:.2f}"] for label in small]
    rows += start_rows(pattern)
    print(markdown(rows)) if pattern else replace_table("waiting", rows)


if __name__ == "__main__":
    shrink_in_stages() if sys.argv[1:] == ["--stages"] else main(*sys.argv[1:])
