"""The child that `child.convert` starts: its arguments are a task, a source and a target.

The task `import` reads a model, and `traces` reads TFRecord files. `greedy`, `sampling`, or both
with a comma, write a policy's model to TARGET/greedy and TARGET/sampling.
"""

import sys
from pathlib import Path

from es.errors import InputError
from es.policy.file import read_policy, write_policy
from es.policy.policy import Policy
from es.ship.mlgo.child import NO_TENSORFLOW, REFUSED
from es.ship.mlgo.layout import SAMPLING, TRACES


def main(direction: str, source: str, target: str) -> int:
    try:
        from es.ship.mlgo import graph, recognise, traces, writer
    except ImportError as error:
        print(" ".join(str(error).split())[:200])
        return NO_TENSORFLOW
    try:
        if direction == TRACES:
            traces.write_table(Path(source), Path(target))
        elif direction != "import":
            for kind in direction.split(","):
                writer.write_model(read_policy(Path(source)), Path(target, kind), kind == SAMPLING)
        else:
            network = recognise.network_of(graph.decision_node(Path(source)))
            write_policy(Policy(network), Path(target))
    except InputError as error:
        print(error)
        return REFUSED
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
