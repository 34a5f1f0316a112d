"""Gymnasium environments over stock clang, and tools that work on any of them."""

try:
    import gymnasium
except ImportError:
    raise ImportError(
        'The environments need the extra `gym`. In the checkout: pip install ".[gym]"'
    ) from None

from es.env.agents import ActionGain, follow, greedy, hill_climb, random_walk, try_all_actions
from es.env.base import CompilerEnv
from es.env.leaderboard import Standing, evaluate_agent, validate
from es.env.log import LogTransitions
from es.env.passes import PassesEnv
from es.env.questions import EvictionEnv, InliningEnv
from es.env.spreads import Sensitivity, sensitivity
from es.env.state import EpisodeState, read_states, write_states

__all__ = [
    "ActionGain",
    "CompilerEnv",
    "EpisodeState",
    "EvictionEnv",
    "InliningEnv",
    "LogTransitions",
    "PassesEnv",
    "Sensitivity",
    "Standing",
    "evaluate_agent",
    "follow",
    "greedy",
    "hill_climb",
    "random_walk",
    "read_states",
    "sensitivity",
    "try_all_actions",
    "validate",
    "write_states",
]

for _kind in (InliningEnv, EvictionEnv, PassesEnv):
    gymnasium.register(f"es/{_kind.name}-v0", f"{__name__}:{_kind.__name__}")
