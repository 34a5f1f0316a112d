"""Step through one module's compile by hand. Commands come from the terminal or standard input.

`help` lists the commands, and Tab completes them. When commands come from a file or a pipe, the
exit code is 1 if any of them failed.

Example:
  es_shell --corpus corpus
  printf 'greedy\\ncommandline\\n' | es_shell --corpus corpus --module main.c
"""

import sys

from es.cli.command import command
from es.compilers.clang.toolchain import find_toolchain
from es.errors import InputError
from es.files import cache_directory
from es.requests import flags, inputs, pools

_KINDS = ("passes", "inlining", "eviction")

_FLAGS = (
    flags.text("corpus", "The corpus folder."),
    flags.choice(
        "env",
        "What a step does. By default passes, or inlining where LLVM's opt is missing.",
        _KINDS,
    ),
    flags.text("module", "The module to start on; by default a random one."),
    flags.text(
        "observation",
        "features, scaled_features, instructions or ir. Passes has only the last two.",
    ),
    flags.text(
        "reward",
        "bytes, instructions, FILE.py:FUNCTION, or a command that prints a cost of {output}.",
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
)


@command(__doc__, _FLAGS)
def main(values: flags.Values) -> int:
    values.require("corpus")
    try:
        from es.env import EvictionEnv, InliningEnv, PassesEnv
        from es.env.shell import EnvShell
    except ImportError:
        fix = 'In the checkout: pip install ".[gym]"'
        raise InputError("es_shell needs the extra `gym`.", fix) from None
    toolchain = find_toolchain(values.clang_path)
    (corpus,) = inputs.open_corpora([values.corpus], toolchain)
    usual = "passes" if toolchain.tool("opt") and not corpus.has_thinlto else "inlining"
    kind = (PassesEnv, InliningEnv, EvictionEnv)[_KINDS.index(values.env or usual)]
    settings = {"observation": values.observation, "reward": values.reward}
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
