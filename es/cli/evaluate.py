"""Measure a policy on corpora: object and linked bytes, beside -Oz and the best plain threshold.

Example:
  es_eval --policy run/policy.json --corpora corpus
"""

from es.cli.command import command
from es.requests import flags, inputs, pools
from es.requests.evaluate import FLAGS, requested, shortfall
from es.requests.keywords import notice
from es.workflows.evaluate import evaluate


@command(__doc__, FLAGS)
def main(values: flags.Values) -> int:
    request = requested(values)
    with pools.open_session(values, request.compiler) as session:
        verdict = evaluate(request, session)
    inputs.print_verdict(verdict, values.json)
    if reason := shortfall(verdict, values):
        notice(reason)
    return 1 if reason else 0
