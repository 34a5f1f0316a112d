"""Search one project's own calls by name, and if asked its options, for its smallest build.

Stop it at any time: the best result so far is in OUT/policy.json, and the same command resumes.

Example:
  es_tune --corpus corpus --output_path tuned --max_minutes 5 \\
      --link_command 'clang++ -Wl,--gc-sections {objects} -o {output}'
"""

import contextlib
from pathlib import Path

from absl import flags

from es.cli import inputs, pools, search_flags
from es.cli.command import INTERRUPTED, notice, require, run_command
from es.compilers.clang.toolchain import find_toolchain
from es.errors import InputError
from es.project.linker import LinkRunner
from es.search.settings import INLINING
from es.workflows.tune import TuningRequest, tune


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("corpus", None, "The project's corpus folder.", values)
    meaning = "The folder for policy.json and the record of the run."
    flags.DEFINE_string("output_path", None, meaning, values)
    inputs.define_link_flag(values)
    inputs.define_size_flag(values)
    search_flags.define_search_flags(values, [INLINING])
    pools.define_session_flags(values)


def requested(values: flags.FlagValues) -> TuningRequest:
    require(values, "corpus", "output_path")
    out = Path(values.output_path).expanduser()
    if values.link_command == "":
        raise InputError("--link_command is empty.", "Give it a value, or leave it out.")
    settings = search_flags.settings(values, out)
    toolchain = find_toolchain(values.clang_path)
    linker = LinkRunner(toolchain, values.link_command, values.size_command)
    (corpus,) = inputs.open_corpora([values.corpus], toolchain)
    inputs.warn_of_mismatch(settings.start, [corpus])
    return TuningRequest(
        corpus=corpus,
        linker=linker,
        output_path=out,
        settings=settings,
        all_levels=values.all_levels,
    )


def _run(values: flags.FlagValues) -> int:
    request = requested(values)
    with contextlib.suppress(KeyboardInterrupt):
        with pools.open_session(values, request.corpus.toolchain) as session:
            verdict = tune(request, session)
        inputs.print_verdict(verdict, values.json)
        if verdict.finished:
            return 0
    notice("es_tune: interrupted. The best result is kept, and the same command resumes.")
    return INTERRUPTED


def main() -> None:
    run_command(__doc__, define_flags, _run)
