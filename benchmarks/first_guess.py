"""Training the bundled first guess, and measuring it on the held-out programs of programs.toml.

python benchmarks/first_guess.py start clang|gcc    # fits the weights that training starts from
python benchmarks/first_guess.py train clang|gcc    # makes the bundled policy again
python benchmarks/first_guess.py gains              # es_shrink with no search
python benchmarks/first_guess.py optimizers clang|gcc [NAME-SEED-BUILDS ...]
python benchmarks/first_guess.py search EARLIER_ES_SHRINK [PATTERN]
python benchmarks/first_guess.py busy [STEPS]
"""

import contextlib
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

import peers
import programs
import projects
from sklearn.linear_model import QuantileRegressor
from tables import percent, replace_table

from es.comparison import gain
from es.config.load import configure
from es.distributed.local import LocalPool
from es.jobs import Job, LinkJob, Result
from es.learner.blackbox import BlackboxLearner, Context
from es.policy.names import EVERY_CALLER, Decisions
from es.policy.policy import Policy
from es.policy.program import ProgramPolicy, bundled_program_policy, write_program_policy
from es.project.build import Build
from es.project.call_graph import CallGraph, disjoint
from es.search.guess.callees import inlining_terms
from es.search.guess.program import WholeProgram, results_of
from es.search.inlining.moves import Kind, applied, growths, make_move
from es.training.program.objective import ProgramObjective
from es.workflows.programs import RecordedProgram, opened_programs
from es.workflows.session import Session

WORK = projects.ROOT.absolute() / "first_guess"
TRAINING_STEPS = {"clang": 20, "gcc": 40}
_OURS = {
    "Monte Carlo": "MONTE_CARLO",
    "Regression": "SKLEARN_REGRESSION",
    "Trust region": "TRUST_REGION",
}
_PEERS = {"pycma": peers.Pycma, "Nevergrad": peers.Nevergrad}
_FITTING_BUILDS, _MOST_COPIED = 4, 200  # Decisions that copy more bytes are sure to lose.
_LEVERS = "--levers=inlining,options"  # The order of the link is no part of the guess.
_START = "The starting weights"


@contextlib.contextmanager
def opened(variants: list[programs.Variant]) -> Iterator[list[WholeProgram]]:
    sources = [RecordedProgram.open(each.recorded) for each in variants]
    with (
        LocalPool(first := sources[0].compiler) as pool,
        opened_programs(sources, (), Session(first, pool, open_pool=LocalPool)) as found,
    ):
        yield found


def bundled(compiler: str, name: str) -> Path:
    return Path(__file__).parents[1] / "es" / "compilers" / compiler / name


def measured_inlinings(program: WholeProgram, policy: ProgramPolicy) -> Iterator[tuple[dict, int]]:
    """The terms of single decisions, with the bytes that each saved under the policy's options."""
    project, guesser = program.project, program.guesser

    def built(policy: Policy, reuse_from: Build) -> Build:
        return project.build(program.limits.protections.applied(policy), reuse_from)

    base = built(replace(guesser.first(policy), decisions=Decisions()), project.baseline)
    graph, overhead, waiting = CallGraph(base), guesser.overhead, {}
    for callee in guesser.callees(graph):
        body = max(callee.linked_bytes - overhead, 0)
        if callee.calls and body and (callee.calls - callee.can_leave) * body < _MOST_COPIED:
            flips = {(EVERY_CALLER, twin): True for twin in sorted(callee.twins)}
            waiting[make_move(graph, Kind.INLINE, flips)] = inlining_terms(callee, body, overhead)
    for _ in range(_FITTING_BUILDS):
        if len(moves := disjoint(waiting, lambda move: move.touched)) > 1:
            decisions = Decisions.of(applied(graph, moves, by_caller=False))
            trial = built(replace(base.policy, decisions=decisions), base)
            for move, growth in zip(moves, growths(graph, trial, moves), strict=True):
                yield waiting.pop(move), -growth


def start(compiler: str) -> None:
    """Fits the weights for inlining by least absolute error, and leaves the others."""
    policy = bundled_program_policy(compiler, trained=False)
    with opened(programs.variants("train", compiler)) as every, ThreadPool(2) as threads:
        found = threads.map(lambda each: list(measured_inlinings(each, policy)), every)
    terms, saved = zip(*(row for rows in found for row in rows), strict=True)
    model = QuantileRegressor(alpha=0.002, fit_intercept=False)
    model.fit([list(row.values()) for row in terms], saved)
    fitted = dict(zip(terms[0], (model.coef_.round(2) + 0).tolist(), strict=True))
    print(f"{len(saved)} decisions give {fitted}")
    policy = replace(policy, callees={**policy.callees, **fitted})
    write_program_policy(policy, bundled(compiler, "first_guess_start.json"))


def train(compiler: str) -> None:
    folders = ",".join(str(each.recorded) for each in programs.variants("train", compiler))
    out, steps = WORK / compiler, f"BlackboxLearnerConfig.total_steps = {TRAINING_STEPS[compiler]}"
    flags = [f"--train_corpora={folders}", f"--output_path={out}", f"--gin_bindings={steps}"]
    subprocess.run(["es_trainer", "--problem=program", *flags], check=True)
    shutil.copyfile(out / "policy.json", bundled(compiler, "first_guess.json"))


def shrunk(variant: programs.Variant, label: str, *flags: str, program: str = "es_shrink") -> dict:
    """The verdict, whose sizes are those of a build from source through ship/."""
    out = WORK / label / variant.name
    if not (stored := out / "verdict.json").exists():
        assert variant.recorded
        stored.write_bytes(variant.shrink(out, *flags, program=program))
    return json.loads(stored.read_text())


def saved(verdict: dict) -> float:
    return gain(verdict["baseline_bytes"], verdict["policy_bytes"])


def gains() -> None:
    rows, held_out = [["Program", "Baseline", "Builds", "Gain"]], programs.variants("held_out")
    for kind in sorted({each.kind for each in held_out}):
        own = [each for each in held_out if each.kind == kind]
        verdicts = [shrunk(each, "guess", "--policy=first_guess", "--max_builds=0") for each in own]
        for each, verdict in zip(own, verdicts, strict=True):
            figures = [f"{verdict['baseline_bytes']:,}", str(verdict["builds"])]
            rows.append([each.label, *figures, percent(saved(verdict))])
        rows.append(
            [f"**{kind}**", "", "", f"**{percent(statistics.mean(map(saved, verdicts)))}**"]
        )
    replace_table("first guess", rows)


def search(earlier: str, pattern: str = "") -> None:
    rows, sums = [["Program", "Without a first guess, 30 builds", "With it, 10 builds"]], []
    for each in programs.variants("held_out"):
        if re.search(pattern, each.name):
            before = saved(shrunk(each, "earlier", "--max_builds=30", program=earlier))
            sums.append((before, saved(shrunk(each, "search", "--max_builds=10", _LEVERS))))
            rows.append([each.label, *map(percent, sums[-1])])
    rows.append(["**Mean**", *(percent(statistics.mean(c)) for c in zip(*sums, strict=True))])
    replace_table("first guess, search", rows)


def optimized(name: str, seed: int, most: int, objective: ProgramObjective) -> list[float]:
    """The weights after so many builds, with es_trainer's settings and no validation."""
    chosen = f"BlackboxLearnerConfig.blackbox_optimizer = '{_OURS.get(name, 'MONTE_CARLO')}'"
    optimizer = configure(bindings=["Training.problem = 'program'", chosen]).settings.optimizer
    learner, builds = BlackboxLearner(optimizer, objective, objective.start.weights, seed), 0
    weights, population = learner.state.weights, learner.next_batch_size()
    if name in _PEERS:
        peer = _PEERS[name](weights, seed, most, optimizer.sampling.sigma, population)
        for step in range(most // population):
            # All points of a generation share their program, as the halves of a pair do.
            weights = peer.step(partial(_losses, objective, Context(seed, step)))
    while name in _OURS and (builds := builds + learner.next_batch_size()) <= most:
        (step,) = learner.steps(1)
        weights = step.weights
    return list(map(float, weights))


def _losses(objective: ProgramObjective, context: Context, points: list) -> list[float]:
    return [-reward for reward in objective.evaluate([tuple(points)], context).rewards[0]]


def optimizers(compiler: str, *runs: str) -> None:
    """Each run is an optimizer's name, a seed and a number of builds, as in pycma-0-400."""
    names, start = [*_OURS, *_PEERS], bundled_program_policy(compiler, trained=False)
    runs = runs or tuple(f"{name}-{seed}-400" for name in names for seed in range(3))
    trained, held_out = (programs.variants(role, compiler) for role in ("train", "held_out"))
    (folder := WORK / "optimizers" / compiler).mkdir(parents=True, exist_ok=True)
    with opened([*trained, *held_out]) as every:
        tested = every[len(trained) :]
        for run in (f"{_START}-0-0", *runs):
            if not (stored := folder / f"{run}.json").exists():
                name, seed, most = run.rsplit("-", 2)
                objective = ProgramObjective(start, every[: len(trained)])
                weights = optimized(name, int(seed), int(most), objective)
                sizes = results_of(start.with_weights(weights), tested)
                pairs = zip(tested, sizes, strict=True)
                found = [gain(p.project.baseline.linked_bytes, s.linked_bytes) for p, s in pairs]
                result = {"weights": weights, "gains": found, "compiles": objective.compiles}
                stored.write_text(json.dumps(result))
                print(run, percent(statistics.mean(found)), objective.compiles, flush=True)
    by_seed = defaultdict(list)
    for path in sorted(folder.glob("*.json")):
        name, _, most = path.stem.rsplit("-", 2)
        by_seed[int(most), name].append(statistics.mean(json.loads(path.read_text())["gains"]))
    rows = [["Weights", "Builds", "Held-out gain, by seed"]]
    for (most, name), found in sorted(by_seed.items()):
        rows.append([name, str(most), ", ".join(f"{each:.2%}" for each in found)])
    replace_table(f"first guess, optimizers, {compiler}", rows)


class TimedPool(LocalPool):
    """A pool that adds up the time for which its slots hold a job."""

    busy_seconds = 0.0

    def _run(self, job: Job | LinkJob) -> Result:
        started = time.monotonic()
        result = super()._run(job)
        self.busy_seconds += time.monotonic() - started
        return result


def busy(steps: str = "3") -> None:
    """The share of the time that two slots work during steps of training, with no cache."""
    os.environ["ES_INLINER_CACHE_MB"] = "0"
    chosen = [each for each in programs.variants("train", "clang") if not each.is_cxx][:8]
    sources = [RecordedProgram.open(each.recorded) for each in chosen]
    with (
        TimedPool(first := sources[0].compiler, 2) as pool,
        opened_programs(sources, (), Session(first, pool)) as every,
    ):
        policy = bundled_program_policy("clang", trained=False)
        optimizer = configure(bindings=["Training.problem = 'program'"]).settings.optimizer
        results_of(policy, every)  # As the first validation does, this reads each link's facts.
        learner = BlackboxLearner(optimizer, ProgramObjective(policy, every), policy.weights)
        pool.busy_seconds, started = 0, time.monotonic()
        list(learner.steps(int(steps)))
        seconds = time.monotonic() - started
        print(f"{pool.busy_seconds / (2 * seconds):.0%} busy for {seconds:.0f} seconds")


if __name__ == "__main__":
    commands = {each.__name__: each for each in (start, train, gains, optimizers, search, busy)}
    if sys.argv[1:2] not in ([name] for name in commands):
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
