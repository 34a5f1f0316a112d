"""Search one project's own calls, by name, for its smallest build.

Stop it at any time: the best result so far is in OUT/policy.json, and the same command resumes.

Example:
  es_tune --corpus corpus --output_path tuned --max_minutes 5 \\
      --link_command 'clang++ -Wl,--gc-sections {objects} -o {output}'
"""

import json
import time
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from absl import flags

from es.cli import inputs, pools
from es.cli.command import INTERRUPTED, notice, require, run_command
from es.compiler.corpus import Corpus
from es.compiler.toolchain import Toolchain, find_toolchain
from es.deploy.policies import load_policy
from es.errors import EsError, InputError
from es.policy.file import short_digest
from es.policy.policy import Policy
from es.project.comparison import gain
from es.project.link import Linker
from es.report.blocks import counted
from es.report.page import REPORT_FILE, Report, write_report
from es.report.progress import CompileProgress
from es.report.symbols import demangled, short_name
from es.report.text import verdict_text
from es.report.verdict import Verdict
from es.runs.directory import RunDirectory, read_metrics, stored_identity
from es.runs.reproducers import save_reproducer
from es.runs.runner import JobRunner
from es.tuning.judge import Judge
from es.tuning.run import POLICY_FILE, Settings, Tuning

_RESUMABLE = "es_tune: interrupted. The best result is kept, and the same command resumes."
_DEFAULT_MINUTES = 10
_REPORT_INTERVAL_SECONDS = 60
_SHAPING_FLAGS = (
    "seed",
    "link_command",
    "size_command",
    "check_command",
    "keep_functions",
    "max_stack_growth",
    "by_caller",
    "all_levels",
)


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
    text("size_command", None, "Prints the bytes to minimise, as in 'gzip -c {output} | wc -c'.")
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
    inputs.define_clang_flag(values)
    inputs.define_json_flag(values)
    pools.define_pool_flags(values)


def _run(values: flags.FlagValues) -> int:
    require(values, "corpus", "output_path")
    settings = _settings(values)
    out = Path(values.output_path).expanduser()
    start = inputs.starting_policy(values.policy or "compiler", out)
    toolchain = find_toolchain(values.clang_path)
    linker = Linker(toolchain, values.link_command)
    judge = Judge(linker, values.size_command, values.check_command, values.check_deadline)
    (corpus,) = inputs.open_corpora([values.corpus], toolchain)
    inputs.warn_of_mismatch(start, [corpus])
    if stored_identity(out).get("corpus", corpus.fingerprint) != corpus.fingerprint:
        raise InputError(
            f"{out} holds a run with another corpus. If the sources have changed, retune with "
            f"--policy {out / POLICY_FILE} and another --output_path."
        )

    seconds = settings.max_minutes and 60 * settings.max_minutes
    with (
        RunDirectory(out, _identity(values, corpus, toolchain, start)) as directory,
        pools.open_pool(values, toolchain) as pool,
        CompileProgress(settings.max_compiles, seconds) as progress,
    ):
        on_failure = partial(save_reproducer, out, toolchain)
        runner = JobRunner(pool, values.request_deadline, progress.advance, on_failure)
        try:
            tuning = Tuning(corpus, start, settings, runner, judge, directory, progress.say)
        except KeyboardInterrupt:
            progress.say(_RESUMABLE)
            return INTERRUPTED
        finished = _tune(tuning, out, progress)
        _report(tuning, out, finished)
    print(json.dumps(_result(tuning, out), indent=1) if values.json else _verdict(tuning, out))
    if not finished:
        notice(_RESUMABLE)
    return 0 if finished else INTERRUPTED


def _settings(values: flags.FlagValues) -> Settings:
    minutes = values.max_minutes
    if minutes is not None and not 0 < minutes < 1e9:
        raise InputError(f"--max_minutes is {minutes:g}. Give a number above 0.")
    for name in ("link_command", "size_command", "check_command", "policy"):
        if values[name].value == "":  # An unset shell variable must not quietly turn off a check.
            raise InputError(f"--{name} is empty. Give it a value, or leave it out.")
    return Settings(
        seed=values.seed,
        max_compiles=values.max_compiles,
        max_minutes=minutes or (_DEFAULT_MINUTES if values.max_compiles is None else None),
        by_caller=values.by_caller,
        all_levels=values.all_levels,
        adviser=load_policy("compiler" if values.policy else "pretrained"),
        max_stack_growth=values.max_stack_growth,
        fences={pattern: partial(_matches, pattern) for pattern in values.keep_functions},
    )


def _matches(pattern: str, symbol: str) -> bool:
    name = demangled(symbol)
    return any(
        each == pattern or fnmatchcase(each, pattern) for each in (symbol, name, short_name(name))
    )


def _identity(
    values: flags.FlagValues, corpus: Corpus, toolchain: Toolchain, start: Policy
) -> dict[str, Any]:
    return {
        "command": "es_tune",
        "corpus": corpus.fingerprint,
        "compiler": toolchain.version,
        "--policy": short_digest(start),
        **{f"--{name}": values[name].value for name in _SHAPING_FLAGS},
    }


def _tune(tuning: Tuning, out: Path, progress: CompileProgress) -> bool:
    """False if it was interrupted."""
    builder, reported = tuning.builder, time.monotonic()

    def show() -> str:
        saved = (
            f"{builder.baseline.total - tuning.search.best.total:,} bytes saved ({tuning.gain:.2%})"
        )
        progress.set_status(saved, builder.runner.compiles)
        return saved

    try:
        show()
        for _ in tuning.rounds():
            rounds, compiles = tuning.search.progress.rounds, builder.runner.compiles
            progress.say(f"Round {rounds}: {show()} after {compiles:,} compiles")
            if time.monotonic() - reported > _REPORT_INTERVAL_SECONDS:
                _report(tuning, out, finished=False)
                reported = time.monotonic()
        tuning.finish()
    except KeyboardInterrupt:
        return False
    except EsError:
        progress.say(f"The best result so far is kept in {out / POLICY_FILE}: {show()}.")
        raise
    return True


def _bare_verdict(tuning: Tuning, out: Path, finished: bool = True) -> Verdict:
    path = out / POLICY_FILE
    return Verdict(
        comparison=tuning.comparison(), policy=tuning.policy, policy_path=path, finished=finished
    )


def _report(tuning: Tuning, out: Path, finished: bool) -> None:
    report = Report(
        "tuning",
        _bare_verdict(tuning, out, finished),
        read_metrics(out),
        run_directory=out,
    )
    write_report(out / REPORT_FILE, report)


def _result(tuning: Tuning, out: Path) -> dict[str, Any]:
    runner = tuning.builder.runner
    return {
        **tuning.comparison().to_json(),
        "policy": str(out / POLICY_FILE),
        "decisions": len(tuning.policy.decisions),
        "fits": tuning.written.fits,
        "unused_options": tuning.unused_options or {},
        "call_sites": sum(1 for _ in tuning.builder.baseline.every_site()),
        "compiles": runner.compiles,
        "failed_compiles": runner.failures,
        "compiler_cpu_seconds": round(runner.compile_seconds, 2),
        "tuner_cpu_seconds": round(time.process_time(), 2),
    }


def _verdict(tuning: Tuning, out: Path) -> str:
    builder, best = tuning.builder, tuning.written
    before = builder.baseline.total
    lines = [verdict_text(_bare_verdict(tuning, out))]
    if not tuning.search.progress.rounds:
        lines.insert(0, "The run ended before its first round. Give it a larger limit.\n")
    if builder.judge.size_command:
        lines.append("Linked bytes are those that --size_command prints.")
    if not builder.baseline.fits:
        lines.append("The image now fits." if best.fits else "The image still does not fit.")
    for option, size in (tuning.unused_options or {}).items():
        lines.append(
            f"{option} is off. It alone saves {before - size:,} bytes ({gain(before, size):.2%})"
            f"{', more than tuning did' if size < best.total else ''}. Turn it on and tune again."
        )
    if not builder.judge.linker.command:
        lines.append("This link keeps every function. Give --link_command to tune what you ship.")
    if failures := builder.runner.failures:
        lines.append(f"Compiles that failed: {failures}; see {out / 'failures'}.")
    lines.append(f"{out / POLICY_FILE} holds {counted(len(tuning.policy.decisions), 'decision')}.")
    return "\n".join(lines)


def main() -> None:
    run_command(__doc__, _define, _run)
