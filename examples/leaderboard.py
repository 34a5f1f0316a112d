"""Your own agent on the leaderboard's test set. It needs `pip install ".[gym]"`, and Debian."""

from es.env import PassesEnv, evaluate_agent


def tidy_up(env):
    """Takes each of a few passes, if it makes the object smaller."""
    for name in ("gvn-hoist", "gvn-sink", "mergefunc", "simplifycfg-late", "instcombine"):
        if (env.lookahead(name) or 0) > env.total_reward:
            env.step(name)


with PassesEnv("dataset:runnable-test", pipeline="before") as env:
    print(evaluate_agent(env, tidy_up, "board"))  # It also writes board/report.md.
