"""Make a corpus from a build, or describe one. Nothing is written into the build's folders.

Example:
  es_corpus --compile_commands build/compile_commands.json --output_path corpus
  es_corpus --describe corpus --trial
"""

import json
from pathlib import Path

from es.cli.command import command
from es.compilers.clang.extraction.store import CorpusPlan
from es.compilers.clang.toolchain import find_toolchain
from es.corpus.census import take_census
from es.corpus.commands import plan_commands
from es.corpus.database import split_words
from es.corpus.objects import plan_objects
from es.corpus.selection import Selection
from es.errors import InputError
from es.project.linker import LinkRunner
from es.requests import flags, inputs, pools
from es.workflows.corpus import CorpusSummary, make_corpus

_LEVELS = ("Oz", "Os", "O1", "O2", "O3")
_MODES = ("compile_commands", "objects", "describe")
# The flags that only some modes take.
_TAKEN_BY = {
    "output_path": ("compile_commands", "objects"),
    "include": ("compile_commands", "objects"),
    "exclude": ("compile_commands", "objects"),
    "level": ("compile_commands",),
    "target": ("compile_commands",),
    "bitcode_flags": ("objects",),
}
_TEXTS = {
    "compile_commands": "A compile_commands.json, its folder, or one of `es_cc --record`.",
    "objects": "A folder or file: bitcode, or objects, archives and executables that embed it.",
    "output_path": "The corpus folder. A second run redoes only what changed.",
    "describe": "A corpus: print its modules, call sites, target, level and what was skipped.",
    "include": "Take only files whose source or object path matches this regular expression.",
    "exclude": "Leave out files whose source or object path matches this regular expression.",
    "level": f"Compile at this level, whatever the build says: {', '.join(_LEVELS)}.",
    "target": "The target of build compilers that are not installed, as in arm-none-eabi.",
    "bitcode_flags": "More clang flags for bitcode that has no command line, as in '-Os'.",
}
_FLAGS = (
    *(flags.text(name, meaning) for name, meaning in _TEXTS.items()),
    flags.switch("trial", "Estimate on a sample how much there is to gain."),
    flags.text("clang_path", "The compiler; by default the build's own, else clang on PATH."),
    inputs.LINK,
    inputs.JSON,
    *pools.POOL_FLAGS,
)


def _check_flags(values: flags.Values) -> None:
    modes = [mode for mode in _MODES if values[mode].value]
    if len(modes) != 1:
        raise InputError("Give one of --compile_commands, --objects and --describe; see --help.")
    for name, takers in _TAKEN_BY.items():
        if values[name].value and modes[0] not in takers:
            raise InputError(f"--{name} goes with --{' or --'.join(takers)}, not --{modes[0]}.")
    if values.link_command and not values.trial:
        raise InputError("--link_command goes with --trial.")
    if not values.describe:
        values.require("output_path")


def _plan(values: flags.Values, output: Path) -> CorpusPlan:
    selection = Selection(values.include, values.exclude)
    if values.objects:
        path, bare_flags = Path(values.objects).expanduser(), values.bitcode_flags or ""
        return plan_objects(path, output, selection, values.clang_path, split_words(bare_flags))
    level = values.level and f"O{values.level.lstrip('-O')}"
    if level and level not in _LEVELS:
        raise InputError(f"--level {values.level} is not one of {', '.join(_LEVELS)}.")
    database = Path(values.compile_commands).expanduser()
    return plan_commands(database, selection, values.clang_path, level, values.target)


@command(__doc__, _FLAGS)
def main(values: flags.Values) -> None:
    _check_flags(values)
    path = Path(values.describe or values.output_path).expanduser()
    plan = None if values.describe else _plan(values, path)
    written = make_corpus(path, plan, values.num_workers) if plan else None
    toolchain = find_toolchain(plan.toolchain.clang if plan else values.clang_path)
    corpus = inputs.open_corpus(values.describe or str(path), toolchain)
    summary = CorpusSummary(corpus, take_census(corpus), written)
    if values.describe or values.trial:
        linker = LinkRunner(toolchain, values.link_command)
        with pools.open_session(values, toolchain) as session:
            summary.count_call_sites(session.runner)
            if values.trial:
                summary.run_trial(session.runner, linker)
    print(json.dumps(summary.to_json(), indent=1) if values.json else summary)
