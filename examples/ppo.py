"""Stable-Baselines3's PPO, unchanged, learns to inline. It needs `pip install stable-baselines3`.

python examples/ppo.py CORPUS OUTPUT_FOLDER [STEPS]
"""

import sys

import gymnasium
from stable_baselines3 import PPO

from es.env import evaluate_agent, follow

corpus, out, *steps = sys.argv[1:]
with gymnasium.make("es.env:es/Inlining-v0", corpus=corpus) as env:
    model = PPO("MlpPolicy", env, seed=0)
    agent = follow(lambda observation: model.predict(observation, deterministic=True)[0])
    print(evaluate_agent(env, agent, out, name="untrained"))
    model.learn(int(*steps or [30_000]))
    print(evaluate_agent(env, agent, out, name="trained"))
