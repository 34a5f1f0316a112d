"""Search one project's own calls by name, and if asked its options, for its smallest build.

Stop it at any time: the best result so far is in OUT/policy.json, and the same command resumes.

Example:
  es_tune --corpus corpus --output_path tuned --max_minutes 5 \\
      --link_command 'clang++ -Wl,--gc-sections {objects} -o {output}'
"""

from absl import flags

from es.cli.command import run_command
from es.cli.shrink import run_request
from es.requests.shrink import define_tune_flags, tune_request


def _run(values: flags.FlagValues) -> int:
    return run_request("es_tune", tune_request(values), values)


def main() -> None:
    run_command(__doc__, define_tune_flags, _run)
