"""What each optimizer saves on a real project, by itself and after the warm start.

    python benchmarks/optimizer_gain.py --project re2 --compiles 400

A run is one of: `name`, the optimizer by its gin name with `WarmStart.rounds = 0`; `file`, its
bundled gin file, likewise; `warm`, its gin name alone, with the compiles counted from the end of
the warm start. Gains are in linked bytes against -Oz, on the project trained on, without LTO.
"""

import argparse
import tempfile
from pathlib import Path

import projects

from es.compiler.corpus import Corpus
from es.compiler.toolchain import find_toolchain
from es.config.load import configure
from es.distributed.local import LocalPool
from es.project.comparison import gain
from es.runs.budget import Budget
from es.runs.cache import with_cache
from es.runs.repeats import SharedResults
from es.runs.runner import JobRunner
from es.training.request import TrainingRequest
from es.training.run import Training

FILES = {
    "MONTE_CARLO": "monte_carlo",
    "SKLEARN_REGRESSION": "regression",
    "TRUST_REGION": "trust_region",
}
RUNS = ("name", "file", "warm")


def measure(training: Training, compiles: int, warm: bool) -> str:
    start, spent = None, 0
    if warm:
        for metrics in training.run(Budget()):
            if metrics["phase"] == "optimizer":
                break
            start, spent = metrics["best_bytes"], metrics["compiles"]
    list(training.run(Budget(spent + compiles)))
    baseline = training.baseline_bytes
    after = f"{gain(baseline, training.best_bytes):.2%} in {training.compiles} compiles"
    return f"{after}; the warm start had {gain(baseline, start):.2%} in {spent}" if start else after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--project", default="re2")
    parser.add_argument("--compiles", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--num_workers", type=int)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    parser.add_argument("--optimizers", nargs="+", choices=FILES, default=FILES)
    options = parser.parse_args()
    toolchain = find_toolchain(None)
    corpus = Corpus(projects.corpus(options.project), toolchain)
    local = LocalPool(toolchain, options.num_workers)
    # All optimizers begin with the same warm start, so its jobs are compiled once.
    with SharedResults(with_cache(local, toolchain)) as pool:
        for run in options.runs:
            for name in options.optimizers:
                bindings = [f"BlackboxLearnerConfig.blackbox_optimizer = %{name}"]
                bindings += [] if run == "warm" else ["WarmStart.rounds = 0"]
                settings = configure([FILES[name]] if run == "file" else [], bindings).settings
                with tempfile.TemporaryDirectory() as out:
                    request = TrainingRequest(
                        corpora=[corpus],
                        settings=settings,
                        seed=options.seed,
                        output_path=Path(out),
                    )
                    with Training(request, toolchain, JobRunner(pool)) as training:
                        result = measure(training, options.compiles, run == "warm")
                print(f"{run:6}{name:20}{result}", flush=True)


if __name__ == "__main__":
    main()
