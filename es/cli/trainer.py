"""Train a policy for inlining or register allocation. The same command again resumes.

Example:
  es_trainer --train_corpora corpus --output_path run --max_minutes 5
"""

from absl import flags

from es.cli.command import INTERRUPTED, run_command
from es.requests import inputs, pools
from es.requests.train import define_flags, requested
from es.workflows.train import train


def _run(values: flags.FlagValues) -> int:
    request, budget, toolchain = requested(values)
    with pools.open_session(values, toolchain) as session:
        verdict = train(request, budget, session)
    inputs.print_verdict(verdict, values.json)
    return 0 if verdict.finished else INTERRUPTED


def main() -> None:
    run_command(__doc__, define_flags, _run)
