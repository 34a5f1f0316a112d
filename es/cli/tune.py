"""Search one project's own calls by name, and if asked its options, for its smallest build.

Stop it at any time: the best result so far is in OUT/policy.json, and the same command resumes.

Example:
  es_tune --corpus corpus --output_path tuned --max_minutes 5 \\
      --link_command 'clang++ -Wl,--gc-sections {objects} -o {output}'
"""

from es.cli.command import command
from es.cli.shrink import run_request
from es.requests import flags
from es.requests.shrink import TUNE_FLAGS, tune_request


@command(__doc__, TUNE_FLAGS)
def main(values: flags.Values) -> int:
    return run_request("es_tune", tune_request(values), values)
