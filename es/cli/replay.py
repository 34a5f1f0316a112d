"""Replay stored trajectories, and check that each gives its recorded size. Exits with 1 if not.

It also merges such files, and records the build of a policy.

Example:
  es_replay --corpus corpus --trajectories tuned/best_trajectory_repo.json
"""

import json
from dataclasses import asdict
from pathlib import Path

from es.cli.command import command
from es.compilers.clang.apply import apply
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.toolchain import find_toolchain
from es.errors import InputError
from es.files import make_output_folder
from es.policy.policy import Policy
from es.requests import flags, inputs, pools
from es.requests.keywords import notice
from es.runs.runner import JobRunner
from es.ship.policies import load_policy
from es.trajectories import file as trajectories

_PROBLEMS_SHOWN = 20

_FLAGS = (
    flags.text("corpus", "The corpus that the trajectories were made on."),
    flags.listed("trajectories", "best_trajectory_repo.json files, or folders that hold one."),
    flags.text(
        "output_path",
        "Merge into this file each module's smallest trajectory, with the size it has now.",
    ),
    flags.text(
        "record",
        "A policy, or `compiler`. Its build is first merged into the one file of --trajectories.",
    ),
    *pools.SESSION_FLAGS,
)


@command(__doc__, _FLAGS)
def main(values: flags.Values) -> int:
    values.require("corpus", "trajectories")
    paths = [trajectories.repository_path(name) for name in values.trajectories if name]
    if not paths or (values.record is not None and len(paths) > 1):
        raise InputError("--trajectories takes a list of files; with --record, exactly one.")
    policy = None if values.record is None else load_policy(values.record)
    toolchain = find_toolchain(values.clang_path)
    corpus = inputs.open_corpus(values.corpus, toolchain)
    output = trajectories.repository_path(values.output_path) if values.output_path else None
    # What the output holds already is an input too, so that nothing in it is lost.
    if output and output.exists() and output.resolve() not in map(Path.resolve, paths):
        paths.append(output)

    with pools.open_session(values, toolchain) as session:
        runner = session.runner
        if policy:
            _record(policy, corpus, paths[0], runner)
        check = trajectories.check_files(paths, corpus, runner)
    if output:
        make_output_folder(output.parent)
        trajectories.write_repository(check.best, output)
        notice(f"Wrote {len(check.best):,} trajectories to {output}.")
    _print(check, values.json)
    return 1 if check.problems else 0


def _record(policy: Policy, corpus: Corpus, path: Path, runner: JobRunner) -> None:
    modules = [
        m for m in corpus.modules if policy.is_compiler or not apply(policy, m.facts).left_alone
    ]
    make_output_folder(path.parent)
    count = trajectories.store_build(path, modules, policy, runner)
    if not count:
        raise InputError(
            f"{corpus.path} has nothing to record: the policy leaves its modules alone, or LTO "
            "gives them no size before the link. Make the corpus from a build at -Oz without LTO."
        )
    notice(f"Recorded {count:,} of {len(corpus.modules):,} modules.")


def _print(check: trajectories.ReplayCheck, as_json: bool) -> None:
    total = check.confirmed + len(check.problems)
    if as_json:
        problems = [asdict(problem) for problem in check.problems]
        result = {"trajectories": total, "confirmed": check.confirmed, "problems": problems}
        print(json.dumps({**result, "object_bytes": check.object_bytes}, indent=1))
        return
    for problem in check.problems[:_PROBLEMS_SHOWN]:
        print(f"{problem.file}: {problem.module}: {problem.reason}")
    if len(check.problems) > _PROBLEMS_SHOWN:
        print(f"... and {len(check.problems) - _PROBLEMS_SHOWN:,} more; --json lists them all.")
    print(f"{check.confirmed:,} of {total:,} trajectories replay to their recorded size.")
    if check.problems:
        print("A trajectory holds only for the bitcode, flags and clang that it was recorded with.")
    else:
        print(f"The smallest for each module add up to {check.object_bytes:,} object bytes.")
