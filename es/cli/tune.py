"""Search one project's own calls, by name, for its smallest build.

Stop it at any time: the best result so far is in OUT/policy.json, and the same command resumes.

Example:
  es_tune --corpus corpus --output_path tuned --max_minutes 5 \\
      --link_command 'clang++ -Wl,--gc-sections {objects} -o {output}'
"""

import contextlib
from functools import partial
from pathlib import Path

from absl import flags

from es.cli import inputs, pools
from es.cli.command import INTERRUPTED, notice, require, run_command
from es.compiler.toolchain import find_toolchain
from es.deploy.policies import load_policy
from es.errors import InputError
from es.project.linker import Linker
from es.project.user_commands import UserCommand
from es.runs.budget import Budget
from es.tuning.run import TuningSettings
from es.workflows.tune import TuningRequest, fences_for, tune

_DEFAULT_MINUTES = 10


def _define(values: flags.FlagValues) -> None:
    text, switch = (
        partial(flags.DEFINE_string, flag_values=values),
        partial(flags.DEFINE_bool, flag_values=values),
    )
    whole = partial(flags.DEFINE_integer, lower_bound=0, flag_values=values)
    text("corpus", None, "The project's corpus folder.")
    text("output_path", None, "The folder for policy.json and the record of the run.")
    text(
        "policy",
        None,
        "An earlier result or a learned policy to build on. By default the search starts from the "
        "compiler's decisions, with the pretrained policy as a guide; `compiler` does without it.",
    )
    flags.DEFINE_float(
        "max_minutes",
        None,
        f"Stop after about this long. Without either limit, {_DEFAULT_MINUTES} minutes.",
        lower_bound=0,
        flag_values=values,
    )
    whole("max_compiles", None, "Stop within this many compiles, counted across resumes.")
    whole("seed", 0, "With --max_compiles, the result depends on nothing else.")
    inputs.define_link_flag(values)
    inputs.define_size_flag(values)
    text("check_command", None, "Tests that each result must pass, as in './test.sh {output}'.")
    whole("check_deadline", 600, "Seconds after which --check_command counts as failed.")
    flags.DEFINE_multi_string(
        "keep_functions",
        [],
        "Leave functions that match this pattern, and their calls, as the compiler has them. "
        "It may use * and ?, and is matched to plain and mangled names. Repeat it for more.",
        flag_values=values,
    )
    whole("max_stack_growth", None, "The most bytes by which any stack frame may grow.")
    switch("by_caller", False, "Also decide for each caller apart. The result needs the plugin.")
    switch("all_levels", False, "Tune -O3 modules too.")
    pools.define_session_flags(values)


def _run(values: flags.FlagValues) -> int:
    require(values, "corpus", "output_path")
    out = Path(values.output_path).expanduser()
    settings = _settings(values, out)
    toolchain = find_toolchain(values.clang_path)
    linker = Linker(toolchain, values.link_command, values.size_command)
    (corpus,) = inputs.open_corpora([values.corpus], toolchain)
    inputs.warn_of_mismatch(settings.start, [corpus])
    request = TuningRequest(
        corpus=corpus,
        linker=linker,
        output_path=out,
        settings=settings,
        all_levels=values.all_levels,
    )
    with contextlib.suppress(KeyboardInterrupt):
        with pools.open_session(values, toolchain) as session:
            verdict = tune(request, session)
        inputs.print_verdict(verdict, values.json)
        if verdict.finished:
            return 0
    notice("es_tune: interrupted. The best result is kept, and the same command resumes.")
    return INTERRUPTED


def _settings(values: flags.FlagValues, out: Path) -> TuningSettings:
    minutes, check = values.max_minutes, values.check_command
    if minutes is not None and not 0 < minutes < 1e9:
        raise InputError(f"--max_minutes is {minutes:g}.", "Give a number above 0.")
    for name in ("link_command", "check_command", "policy"):
        if values[name].value == "":  # An unset shell variable must not quietly turn off a check.
            raise InputError(f"--{name} is empty.", "Give it a value, or leave it out.")
    minutes = minutes or (_DEFAULT_MINUTES if values.max_compiles is None else None)
    return TuningSettings(
        budget=Budget(values.max_compiles, minutes and 60 * minutes),
        seed=values.seed,
        start=inputs.starting_policy(values.policy or "compiler", out),
        adviser=load_policy("compiler" if values.policy else "pretrained"),
        by_caller=values.by_caller,
        check=check and UserCommand("--check_command", check, values.check_deadline),
        max_stack_growth=values.max_stack_growth,
        fences=fences_for(values.keep_functions),
    )


def main() -> None:
    run_command(__doc__, _define, _run)
