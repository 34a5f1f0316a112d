"""A cost model that is fitted to some projects, and its errors on held-out ones.

python benchmarks/cost_model.py log       # measures effects; it resumes
python benchmarks/cost_model.py errors
python benchmarks/cost_model.py reward    # hill climbing under the model and under real bytes
"""

import sys
from pathlib import Path

import numpy as np
from environments import clocks
from projects import ROOT

import es
from es.env import InliningEnv, PassesEnv, fit_cost_model, hill_climb, log_effects

TRAINING = [
    *("ninja", "lziprecover", "graphite2", "box2d", "muparser", "double-conversion", "tinyxml2"),
    *("jansson", "libyaml", "deflate", "lz4", "json-patch"),
]
HELD_OUT = [
    *("minisat", "soundtouch", "clipper", "libconfig"),
    *("lua", "gif", "bignum", "regex", "json-stream"),
]
# For each kind of log: its environment, settings, steps on a module, and modules of a project.
KINDS = {
    "Oz": (PassesEnv, {"pipeline": "before"}, 1, 14),
    "passes": (PassesEnv, {}, 6, 3),
    "inlining": (InliningEnv, {}, 20, 6),
}
MAX_BITCODE_BYTES = {"Oz": 600_000, "passes": 120_000, "inlining": 120_000}


def path_of(kind: str, project: str) -> Path:
    return ROOT / "effects" / f"{kind}-{project}.db"


def logs(projects: list[str], *kinds: str) -> list[Path]:
    paths = (path_of(kind, project) for kind in kinds or KINDS for project in projects)
    return [path for path in paths if path.exists()]


def sample(kind: str, project: str) -> list[str]:
    modules = es.dataset(project).modules
    names = [m.name for m in modules if m.bitcode.size <= MAX_BITCODE_BYTES[kind]]
    return np.random.default_rng(0).permutation(names)[: KINDS[kind][3]].tolist()


def log(*kinds: str) -> None:
    (ROOT / "effects").mkdir(parents=True, exist_ok=True)
    for kind in kinds or KINDS:
        make, settings, usual_steps, _ = KINDS[kind]
        for seed, project in enumerate([*TRAINING, *HELD_OUT]):
            path, before = path_of(kind, project), clocks()
            if path.exists() or not (modules := sample(kind, project)):
                continue
            # Signs differ by a few in a hundred, so they need a larger sample to be compared on.
            steps = usual_steps * (2 if kind == "inlining" and project in HELD_OUT else 1)
            (draft := path.with_suffix(".draft")).unlink(missing_ok=True)
            with make(f"dataset:{project}", modules=modules, **settings) as env:
                rows = log_effects(env, draft, steps=steps, seed=seed)
            draft.rename(path)
            print(f"{path.name}: {rows} rows, {(clocks() - before)[1]:.0f} CPU s", flush=True)


def errors() -> None:
    before = clocks()
    model = fit_cost_model(logs(TRAINING), test=[])
    print(f"Fitting took {(clocks() - before)[1]:.0f} CPU s.")
    for kind in KINDS:
        print(f"{kind}: {model.errors_on(logs(HELD_OUT, kind))}")
    for project in HELD_OUT:
        print(f"{project}: {model.errors_on(logs([project], 'Oz', 'inlining'))}")


def reward() -> None:
    rewards = {"bytes": "bytes", "instructions": "instructions"}
    rewards["model"] = fit_cost_model(logs(TRAINING, "Oz", "passes"), test=[])
    for name, measure in rewards.items():
        sizes, before = np.zeros(2, int), clocks()
        for project in ("gif", "regex", "json-stream"):
            modules = sample("passes", project)[:1]
            with PassesEnv(f"dataset:{project}", modules=modules, reward=measure) as env:
                env.reset(seed=0)
                hill_climb(env, 60)
                sizes += env.size(), env.baseline.size
        print(
            f"{name}: {sizes[0]:,} bytes against {sizes[1]:,}, {(clocks() - before)[1]:.1f} CPU s"
        )


if __name__ == "__main__":
    {each.__name__: each for each in (log, errors, reward)}[sys.argv[1]](*sys.argv[2:])
