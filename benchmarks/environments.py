"""The environments' speed, a leaderboard of simple agents, and a third party's PPO.

python benchmarks/environments.py speed 1        # on this many cores
python benchmarks/environments.py parity         # answering as the compiler does
python benchmarks/environments.py leaderboard    # it resumes
python benchmarks/environments.py timed 2        # searches with this many seconds on a module
python benchmarks/environments.py runnable       # each runnable data set, by clang and by gcc
python benchmarks/environments.py ppo            # needs `pip install stable-baselines3`
"""

import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np
import psutil
from projects import ROOT

import es
from es.env import evaluate_agent, greedy, hill_climb, optimize, random_walk

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from q_learning import q_learning

SPEED_CASES = {"Inlining": ("leveldb", 39), "Eviction": ("zlib", 15), "Passes": ("zlib", 2)}
# Searching costs thousands of steps a module, so the leaderboard takes a few small ones.
LEADERBOARD_MODULES = ["adler32.c", "compress.c", "inftrees.c", "uncompr.c"]
TEST_SET = "dataset:runnable-test"


def make(kind: str, project: str, **settings):
    return gymnasium.make(f"es.env:es/{kind}-v0", corpus=es.dataset(project).path, **settings)


def clocks() -> np.ndarray:
    """Wall seconds, and the CPU seconds of this process and its children, living or not."""
    own = os.times()
    cpu = time.process_time() + own.children_user + own.children_system
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            cpu += sum(child.cpu_times()[:2])
    return np.array([time.perf_counter(), cpu])


def some_episode(env, module: str, rng: np.random.Generator) -> list[int]:
    """Clang's own answers in Inlining, and random legal actions elsewhere."""
    env.reset(options={"module": module})
    if env.name == "Passes":
        return rng.integers(env.action_space.n, size=env.max_steps).tolist()
    env.finish() if env.name == "Inlining" else random_walk(env)
    return env.actions


def timed_episodes(kind: str) -> dict:
    """One episode on each module. The last step, which waits for the object, is timed apart."""
    project, count = SPEED_CASES[kind]
    spent, each_step, in_python = np.zeros((3, 2)), [], 0.0
    with make(kind, project) as env:
        env.reset(seed=0)
        modules = env.unwrapped.usable_modules()[:count]  # This compiles the baselines too.
        for module in modules:
            *actions, last = some_episode(env.unwrapped, module, env.np_random)
            marks = [clocks()]
            env.reset(options={"module": module})
            marks.append(clocks())
            in_python -= time.process_time()
            for action in actions:
                began = time.perf_counter()
                env.step(action)
                each_step.append(time.perf_counter() - began)
            in_python += time.process_time()
            marks.append(clocks())
            assert "error" not in env.step(last)[4]
            spent += np.diff([*marks, clocks()], axis=0)
    steps = len(each_step)
    return {
        "episodes": len(modules),
        "steps": steps + len(modules),
        "steps a second inside an episode (wall, CPU)": steps / spent[1],
        "steps a second with resets and last steps": (steps + len(modules)) / spent.sum(axis=0),
        "reset in ms": 1e3 * spent[0] / len(modules),
        "median step in µs": 1e6 * statistics.median(each_step),
        "Python's CPU µs a step": 1e6 * in_python / steps,
    }


def speed(cores: str) -> None:
    """Runs one environment for each core, in a process of its own. Each gets a column."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-int(cores) :])
    for kind in SPEED_CASES:
        with ProcessPoolExecutor(int(cores)) as processes:
            runs = list(processes.map(timed_episodes, [kind] * int(cores)))
        for key in runs[0]:
            print(f"{kind}, {key}:", *(np.round(run[key], 1) for run in runs), flush=True)


def parity() -> None:
    for project in ("leveldb", "zlib"):
        with make("Inlining", project).unwrapped as env:
            saved = {}
            for module in env.usable_modules():
                env.reset(options={"module": module})
                saved[module] = env.finish()
        differing = {module: reward for module, reward in saved.items() if reward}
        print(f"{project}: {len(saved)} modules; those that do not save 0: {differing}")


def leaderboard() -> None:
    agents = {"random": random_walk, "greedy": greedy, "hill climbing": hill_climb}
    for pipeline in (None, "before"):
        for name, agent in {**agents, "Q-learning": q_learning}.items():
            # A new environment remembers no steps, so no agent profits from another's work.
            with make("Passes", "zlib", modules=LEADERBOARD_MODULES, pipeline=pipeline) as env:
                out, before = ROOT / "leaderboards" / str(pipeline), clocks()
                standing = evaluate_agent(env, agent, out, name=name)
                print(pipeline, standing, f"{(clocks() - before)[1]:.0f} CPU s", flush=True)


def timed(seconds: str = "2") -> None:
    """Searches of gcc's options within a time, on two modules of the test set."""
    modules = ["gif/gifalloc.c", "json-stream/yajl_gen.c"]
    agents = {"random": random_walk, "hill climbing": hill_climb}
    agents |= {
        type(each).__name__: optimize(each, 100) for each in (es.MonteCarlo(), es.TrustRegion())
    }
    for name, agent in agents.items():
        with gymnasium.make("es.env:es/GccOptions-v0", corpus=TEST_SET, modules=modules) as env:
            out, before = ROOT / "leaderboards" / f"gcc-{seconds}", clocks()
            standing = evaluate_agent(env, agent, out, name=name, repeats=3, seconds=float(seconds))
            print(standing, f"{(clocks() - before)[1]:.0f} CPU s", flush=True)


def runnable() -> None:
    for name in (*es.dataset_names("runnable-train"), *es.dataset_names("runnable-test")):
        for kind in ("Passes", "GccOptions"):
            with gymnasium.make(
                f"es.env:es/{kind}-v0", corpus=f"dataset:{name}", reward="runtime"
            ) as env:
                env.reset(seed=0)
                print(f"{name}, {kind}: {1e3 * env.unwrapped.baseline.cost:.0f} ms", flush=True)


def ppo(steps: str = "30000", observation: str = "features") -> None:
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)

    def report(stage: str) -> None:
        for deterministic in (False, True):
            sizes = np.zeros(2, int)
            for module in modules:
                (seen, info), over = env.reset(options={"module": module}), False
                while not over:
                    seen, _, over, _, info = env.step(
                        model.predict(seen, None, None, deterministic)[0]
                    )
                assert "error" not in info, info
                sizes += info["bytes"], info["baseline_bytes"]
            print(f"{stage}, {deterministic=}: {sizes[0]:,} bytes against {sizes[1]:,}", flush=True)

    with make("Inlining", "leveldb", observation=observation) as env:
        modules, model = env.unwrapped.usable_modules(), PPO("MlpPolicy", env, seed=0)
        report("first policy")
        before = clocks()
        model.learn(int(steps))
        print(f"{model.num_timesteps:,} steps in {(clocks() - before)[1]:.0f} CPU s")
        report("trained")


if __name__ == "__main__":
    commands = (speed, parity, leaderboard, timed, runnable, ppo)
    {each.__name__: each for each in commands}[sys.argv[1]](*sys.argv[2:])
