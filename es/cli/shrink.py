"""Run a build as it is, and make one of its programs or shared libraries smaller.

The build must compile with clang. OUT then holds the smaller artifact, and ship/, which one line in
the build system adopts. The same command resumes, or refreshes the result after the sources change.

Example:
  es_shrink --artifact build/app --output_path small -- cmake --build build --clean-first
"""

import os
import sys
from functools import partial
from pathlib import Path

from absl import flags

from es.cli import inputs, pools, search_flags
from es.cli.command import INTERRUPTED, notice, require, run_command
from es.compilers.clang.toolchain import find_toolchain
from es.distributed.local import usable_cores
from es.errors import EsError, InputError
from es.project.user_commands import UserCommand
from es.recording.build_system import ShrinkCommand
from es.report.verdict import Verdict
from es.search.run import POLICY_FILE
from es.search.settings import INLINING, OPTIONS
from es.workflows.shrink.run import ShrinkRequest, shrink


def define_flags(values: flags.FlagValues) -> None:
    text = partial(flags.DEFINE_string, default=None, flag_values=values)
    text("artifact", help="The file to shrink, as the build writes it. Needed if it links several.")
    text("output_path", help="The folder for the result.")
    flags.DEFINE_integer(
        "max_bytes",
        None,
        "Exit with 1 if the result is larger. With --max_builds 0, which only measures, this "
        "checks a --policy against a budget.",
        lower_bound=0,
        flag_values=values,
    )
    inputs.define_size_flag(values)
    search_flags.define_search_flags(values, (INLINING, OPTIONS))
    text("clang_path", help="The clang for the trials; by default, the one that the build runs.")
    inputs.define_json_flag(values)
    pools.define_pool_flags(values)


def requested(command: ShrinkCommand, values: flags.FlagValues) -> ShrinkRequest:
    require(values, "output_path")
    if values.artifact == "":
        raise InputError("--artifact is empty.", "Name a file, or leave the flag out.")
    if values.size_command:
        UserCommand("--size_command", values.size_command)  # A fault in it shows before the build.
    out = Path(values.output_path).expanduser()
    settings = search_flags.settings(values, out)
    return ShrinkRequest(
        command=command,
        artifact=values.artifact and Path(values.artifact).expanduser(),
        output_path=out,
        settings=settings,
        policy=settings.start if values.policy and not _is_own(values.policy, out) else None,
        toolchain=values.clang_path and find_toolchain(values.clang_path),
        size_command=values.size_command,
        all_levels=values.all_levels,
        threads=values.num_workers or usable_cores(),
    )


def _run(command: ShrinkCommand, values: flags.FlagValues) -> int:
    verdict = shrink(requested(command, values), partial(pools.open_session, values))
    inputs.print_verdict(verdict, values.json)
    if not verdict.finished:
        notice("es_shrink: interrupted. The best result is kept, and the same command resumes.")
        return INTERRUPTED
    require_within_limit(verdict, values)
    return 0


def require_within_limit(verdict: Verdict, values: flags.FlagValues) -> None:
    size, most = verdict.comparison.policy_bytes, values.max_bytes
    if most is not None and size > most:
        raise EsError(f"The result has {size:,} bytes, {size - most:,} more than --max_bytes.")


def _is_own(policy: str, out: Path) -> bool:
    return os.path.realpath(os.path.expanduser(policy)) in map(
        os.path.realpath, (out, out / POLICY_FILE)
    )


def main() -> None:
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    command = ShrinkCommand(words[:end], words[end + 1 :])
    run_command(__doc__, define_flags, partial(_run, command), takes_command=True)
