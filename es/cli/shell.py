"""Step through one module's compile by hand. Commands come from the terminal or standard input.

`help` lists the commands, and Tab completes them. When commands come from a file or a pipe, the
exit code is 1 if any of them failed.

Example:
  es_shell --corpus dataset:zlib
  printf 'greedy\\ncommandline\\n' | es_shell --corpus corpus --module main.c
"""

import sys

from es.cli.command import command
from es.compilers.clang.toolchain import find_toolchain
from es.corpus.datasets import DatasetName
from es.errors import InputError
from es.files import cache_directory
from es.requests import flags, inputs, pools

_KINDS = ("passes", "inlining", "eviction", "gcc_options")

_FLAGS = (
    flags.text(
        "corpus",
        "dataset:NAME, or a corpus folder, or for gcc a compile_commands.json.",
    ),
    flags.choice(
        "env",
        "What a step does. By default passes, or inlining where LLVM's opt is missing.",
        _KINDS,
    ),
    flags.text("module", "The module to start on; by default a random one."),
    flags.listed("observation", "What to observe, of the kinds that list_observations shows."),
    flags.text(
        "reward",
        "bytes, instructions, runtime, model:LOG, FILE.py:FUNCTION, or a command that prints a "
        "cost of {output}.",
        "bytes",
    ),
    flags.choice(
        "pipeline",
        "For passes: run the level's own passes before yours, or after. By default, never.",
        ("before", "after"),
    ),
    flags.whole("seed", "The seed of all random choices.", 0),
    pools.DEADLINE,
    inputs.CLANG,
    flags.text("gcc_path", "For gcc_options: the compiler; by default the build's own, or gcc."),
)


@command(__doc__, _FLAGS)
def main(values: flags.Values) -> int:
    values.require("corpus")
    try:
        from es.env import EvictionEnv, GccOptionsEnv, InliningEnv, PassesEnv
        from es.env.shell import EnvShell
    except ImportError:
        fix = 'In the checkout: pip install ".[gym]"'
        raise InputError("es_shell needs the extra `gym`.", fix) from None
    corpus, name, observed = values.corpus, values.env, values.observation or [None]
    settings = {"observation": observed if observed[1:] else observed[0], "reward": values.reward}
    if name == "gcc_options":
        settings["gcc_path"] = values.gcc_path
    elif values.gcc_path:
        raise InputError("--gcc_path is only for --env gcc_options.", "Leave it out.")
    else:
        toolchain = find_toolchain(values.clang_path)
        if DatasetName.spelt_by(corpus):  # The environment opens it, since it may be a split.
            settings["clang_path"] = str(toolchain.clang)
        else:
            corpus = inputs.open_corpus(corpus, toolchain)
        has_passes = toolchain.tool("opt") and not getattr(corpus, "has_thinlto", False)
        name = name or ("passes" if has_passes else "inlining")
    kind = (PassesEnv, InliningEnv, EvictionEnv, GccOptionsEnv)[_KINDS.index(name)]
    if values.pipeline:
        if kind is not PassesEnv:
            raise InputError("--pipeline is only for --env passes.", "Leave it out.")
        settings["pipeline"] = values.pipeline
    at_terminal = sys.stdin.isatty()
    with kind(corpus, cpu_seconds=values.request_deadline, **settings) as env:
        env.reset(seed=values.seed, options={"module": values.module})
        shell = EnvShell(env, cache_directory() / "shell-history" if at_terminal else None)
        try:
            status = shell.cmdloop("`help` lists the commands." if at_terminal else "")
        finally:
            shell.env.close()
    return status or int(shell.failed and not at_terminal)
