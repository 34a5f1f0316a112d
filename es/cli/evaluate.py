"""Measure a policy on corpora: object and linked bytes, beside -Oz and the best plain threshold.

Example:
  es_eval --policy run/policy.json --corpora corpus
"""

from absl import flags

from es.cli.command import run_command
from es.requests import inputs, pools
from es.requests.evaluate import define_flags, requested, shortfall
from es.requests.keywords import notice
from es.workflows.evaluate import evaluate


def _run(values: flags.FlagValues) -> int:
    request = requested(values)
    with pools.open_session(values, request.corpora[0].toolchain) as session:
        verdict = evaluate(request, session)
    inputs.print_verdict(verdict, values.json)
    if reason := shortfall(verdict, values):
        notice(reason)
    return 1 if reason else 0


def main() -> None:
    run_command(__doc__, define_flags, _run)
