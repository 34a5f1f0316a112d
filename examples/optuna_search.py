"""Optuna's sampler, unchanged, looks for passes to run after -Oz's own. It needs the extra `sweep`.

python examples/optuna_search.py CORPUS MODULE [TRIALS]
"""

import sys

import optuna

from es.env import PassesEnv

corpus, module, *trials = sys.argv[1:]
with PassesEnv(corpus, pipeline="before") as env:

    def bytes_saved(trial):
        env.reset(options={"module": module})
        return env.step([trial.suggest_categorical(f"pass {i}", env.action_names) for i in "123"])[
            1
        ]

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(bytes_saved, n_trials=int(*trials or [100]))
    print(" ".join(study.best_params.values()), f"saves {study.best_value:g} bytes")
