"""Runs a command on Slurm nodes that come and go with the load.

    pip install ".[dask]" dask-jobqueue
    python distributed/slurm.py --queue batch --max_jobs 16 -- \
        es_trainer --train_corpora corpus --output_path run

The nodes need this Python environment and the same clang. Dask runs any client's code, so use
this only on a network that you trust, or turn on TLS in Dask's own settings.
"""

import argparse
import subprocess
import sys

from dask_jobqueue import SLURMCluster
from dask_jobqueue.local import LocalCluster


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--queue")
    parser.add_argument("--cores", type=int, default=32, help="for each Slurm job")
    parser.add_argument("--max_jobs", type=int, default=8)
    parser.add_argument("--local", action="store_true", help="try it here, without Slurm")
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_args()

    # One process a node is enough: each of its threads only waits for a compiler.
    shape = {"cores": arguments.cores, "processes": 1, "memory": f"{2 * arguments.cores}GiB"}
    if arguments.local:
        cluster = LocalCluster(
            **shape,
            scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--host", "127.0.0.1"],
        )
    else:
        cluster = SLURMCluster(**shape, queue=arguments.queue, walltime="04:00:00")
    with cluster:
        # Keeps nodes through the pause between two steps.
        cluster.adapt(minimum_jobs=0, maximum_jobs=arguments.max_jobs, wait_count=60)
        return subprocess.call([*arguments.command, "--dask_scheduler", cluster.scheduler_address])


if __name__ == "__main__":
    sys.exit(main())
