"""pycma and Nevergrad on es_trainer's own objective, from the same first network.

python benchmarks/peers.py pycma|nevergrad CORPUS,... OUT SEED COMPILES [LINK_COMMAND]
"""

import json
import sys
from pathlib import Path

import numpy as np

from es.compilers.clang.corpus import Corpus
from es.compilers.clang.toolchain import find_toolchain
from es.distributed.local import LocalPool
from es.learner.blackbox import Context
from es.policy.file import write_policy
from es.runs.runner import JobRunner
from es.training.evolution import EvolutionPhase
from es.training.first_state import first_state
from es.training.request import TrainingRequest
from es.training.settings import TrainingSettings, WarmStart
from es.training.workload import Workload

SETTINGS = TrainingSettings(warm_start=WarmStart(rounds=0))
SIGMA, POPULATION = SETTINGS.optimizer.sampling.sigma, 24


class Pycma:
    def __init__(self, start, seed, budget, sigma=SIGMA, population=POPULATION):
        import cma

        # A full covariance matrix of this many weights would take most of the CPU time.
        options = {"CMA_diagonal": True, "popsize": population, "seed": seed + 1, "verbose": -9}
        self.search = cma.CMAEvolutionStrategy(start, sigma, options)

    def step(self, losses):
        points = self.search.ask()
        self.search.tell(points, losses(points))
        return self.search.result.xfavorite


class Nevergrad:
    def __init__(self, start, seed, budget, sigma=SIGMA, population=POPULATION):
        import nevergrad

        space = nevergrad.p.Array(init=start).set_mutation(sigma=sigma)
        space.random_state.seed(seed)
        space.function.deterministic = False
        self.search = nevergrad.optimizers.NGOpt(space, budget, num_workers=population)

    def step(self, losses):
        asked = [self.search.ask() for _ in range(self.search.num_workers)]
        for candidate, loss in zip(asked, losses([each.value for each in asked]), strict=True):
            self.search.tell(candidate, loss)
        return self.search.recommend().value


def train(
    peer, paths: list[str], out: Path, seed: int, budget: int, link: str | None = None
) -> None:
    toolchain = find_toolchain()
    corpora = [Corpus(Path(path), toolchain) for path in paths]
    out.mkdir(parents=True, exist_ok=True)
    with LocalPool(toolchain) as pool, (out / "metrics.jsonl").open("w") as log:
        runner = JobRunner(pool)
        request = TrainingRequest(
            corpora=corpora, settings=SETTINGS, seed=seed, output_path=out, link_command=link
        )
        workload = Workload(request, toolchain, runner, budget)
        evolution, (state, _) = EvolutionPhase(workload), first_state(workload)
        baseline = sum(build.linked_bytes for build in state.survey.baseline)
        learner, objective = evolution.learner(state)
        search = peer(learner.state.weights, seed, budget)

        def losses(points):
            # All points of a generation share their module, as the halves of a pair do.
            (rewards,) = objective.evaluate([tuple(points)], Context(seed, 0)).rewards
            return [1.0 if reward is None else -reward for reward in rewards]

        def fits():
            return runner.compiles + POPULATION + workload.validation_cost <= budget

        while fits():
            for _ in range(SETTINGS.validate_every):
                point = search.step(losses)
                if not fits():
                    break
            network = evolution.coordinates(state).network_at(np.asarray(point))
            state = state.after_validating(workload.validate(network)[0])
            best = min(baseline, state.best.linked_bytes)
            line = {"compiles": runner.compiles, "best_bytes": best, "baseline_bytes": baseline}
            print(json.dumps(line), file=log)
        network = state.best.network if best < baseline else None
        write_policy(workload.policy(network, held=state.best.held), out / "policy.json")


if __name__ == "__main__":
    name, paths, out, seed, budget, *link = sys.argv[1:]
    peer = {"pycma": Pycma, "nevergrad": Nevergrad}[name]
    train(peer, paths.split(","), Path(out), int(seed), int(budget), *link)
