"""Run a build as it is, and make one of its programs or shared libraries smaller.

The build may compile with gcc or clang. OUT then holds the smaller artifact, and ship/, which one
line in the build adopts. The same command resumes, or refreshes the result after an edit.

Example:
  es_shrink --artifact build/app --output_path small -- cmake --build build --clean-first
"""

import sys
from functools import partial

from es.cli.command import INTERRUPTED, command
from es.recording.build_system import ShrinkCommand
from es.requests import flags, inputs, pools
from es.requests.keywords import notice
from es.requests.shrink import SHRINK_FLAGS, require_within_limit, shrink_request
from es.workflows.shrink.request import ShrinkRequest
from es.workflows.shrink.run import shrink


def run_request(name: str, request: ShrinkRequest, values: flags.Values) -> int:
    """Runs the workflow for the command called `name`, and prints its verdict."""
    verdict = shrink(request, partial(pools.open_session, values))
    inputs.print_verdict(verdict, values.json)
    if not verdict.finished:
        notice(f"{name}: interrupted. The best result is kept, and the same command resumes.")
        return INTERRUPTED
    require_within_limit(verdict, values)
    return 0


@command(__doc__, SHRINK_FLAGS, takes_command=True)
def main(values: flags.Values) -> int:
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    build = ShrinkCommand(words[:end], words[end + 1 :])
    return run_request("es_shrink", shrink_request(build, values), values)
