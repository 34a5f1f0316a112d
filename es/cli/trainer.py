"""Train a policy for inlining or register allocation. The same command again resumes.

Example:
  es_trainer --train_corpora corpus --output_path run --max_minutes 5
"""

from es.cli.command import INTERRUPTED, command
from es.requests import flags, inputs, pools
from es.requests.train import FLAGS, requested
from es.workflows.train import train


@command(__doc__, FLAGS)
def main(values: flags.Values) -> int:
    request, budget, toolchain = requested(values)
    with pools.open_session(values, toolchain) as session:
        verdict = train(request, budget, session)
    inputs.print_verdict(verdict, values.json)
    return 0 if verdict.finished else INTERRUPTED
