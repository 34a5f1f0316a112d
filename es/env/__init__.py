"""Gymnasium environments over stock clang and gcc, and tools that work on any of them."""

try:
    import gymnasium
except ImportError:
    raise ImportError(
        'The environments need the extra `gym`. In the checkout: pip install ".[gym]"'
    ) from None

from es.env.agents import (
    ActionGain,
    follow,
    greedy,
    hill_climb,
    random_walk,
    simplify,
    try_all_actions,
)
from es.env.base import CompilerEnv
from es.env.cost_model import CostModel, fit_cost_model
from es.env.effects import log_effects
from es.env.leaderboard import evaluate_agent, validate
from es.env.log import LogTransitions
from es.env.optimizing import optimize, timed
from es.env.options import GccOptionsEnv
from es.env.passes import PassesEnv
from es.env.questions import EvictionEnv, InliningEnv
from es.env.spreads import Sensitivity, sensitivity
from es.env.standings import Standing
from es.env.state import EpisodeState, read_states, write_states

__all__ = [
    "ActionGain",
    "CompilerEnv",
    "CostModel",
    "EpisodeState",
    "EvictionEnv",
    "GccOptionsEnv",
    "InliningEnv",
    "LogTransitions",
    "PassesEnv",
    "Sensitivity",
    "Standing",
    "evaluate_agent",
    "fit_cost_model",
    "follow",
    "greedy",
    "hill_climb",
    "log_effects",
    "optimize",
    "random_walk",
    "read_states",
    "sensitivity",
    "simplify",
    "timed",
    "try_all_actions",
    "validate",
    "write_states",
]

for _kind in (InliningEnv, EvictionEnv, PassesEnv, GccOptionsEnv):
    gymnasium.register(f"es/{_kind.name}-v0", f"{__name__}:{_kind.__name__}")
