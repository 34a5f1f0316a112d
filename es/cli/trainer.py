"""Train a policy for inlining or register allocation. The same command again resumes.

Example:
  es_trainer --train_corpora corpus --output_path run --max_minutes 5
"""

import gc

from es.cli.command import INTERRUPTED, command
from es.requests import flags, inputs, pools
from es.requests.train import FLAGS, requested
from es.workflows.train import train


@command(__doc__, FLAGS)
def main(values: flags.Values) -> int:
    # A step for a large pool holds 100,000 small objects at once. At Python's own threshold, that
    # sets off full collections just as the slots wait for their first jobs.
    gc.set_threshold(20_000)
    request, budget, toolchain = requested(values)
    with pools.open_session(values, toolchain) as session:
        verdict = train(request, budget, session)
    inputs.print_verdict(verdict, values.json)
    return 0 if verdict.finished else INTERRUPTED
