"""Finding the policy that a `--policy` value names. The launcher imports this for every source."""

import os
from dataclasses import replace
from pathlib import Path

from es.errors import InputError
from es.policy.file import for_whole_programs, read_policy
from es.policy.policy import CLANG, COMPILER, Policy

PRETRAINED = Path(__file__).with_name("pretrained.json")


def load_policy(name: Policy | str | os.PathLike[str]) -> Policy:
    """As `load_any_policy`, for a command that works only with clang."""
    if (policy := load_any_policy(name)).compiler != CLANG:
        raise InputError(
            f"This policy is for {policy.compiler}, and this command works only with clang.",
            "Build with the ship/ folder beside it, or measure it with es_shrink --max_builds 0.",
        )
    return policy


def load_any_policy(name: Policy | str | os.PathLike[str]) -> Policy:
    """`compiler`, `pretrained`, a policy file, a run's output folder, or a SavedModel.

    Only strings are taken for the two words; `./compiler` is a file of that name.
    """
    if isinstance(name, Policy):
        return name
    if name == "compiler":
        return COMPILER
    if name == "pretrained":
        return read_policy(PRETRAINED)
    if name == "first_guess":
        raise for_whole_programs(str(name))
    path = Path(os.path.expanduser(name))
    if os.path.isfile(path / "policy.json"):
        return read_policy(path / "policy.json")
    if os.path.isdir(path):
        from es.ship.mlgo.load import load_saved_model

        return load_saved_model(path)
    if path.suffix in (".pb", ".tflite") and os.path.isfile(path):
        raise InputError(f"{path} is one file of a saved model. Give the folder that holds it.")
    return read_policy(path)


def load_policies(name: Policy | str | Path, allocation: Policy | str | None) -> Policy:
    """The policy, with the allocators of the one that `--allocation_policy` names, if any."""
    policy = load_policy(name)
    if not allocation:
        return policy
    other = load_policy(allocation)
    if not other.allocators:
        raise InputError(
            "--allocation_policy names no policy for register allocation.",
            "Give a result of es_trainer --problem priority or --problem eviction.",
        )
    allocators = {**policy.allocators, **other.allocators}
    return replace(policy, allocators=allocators, trained_on=policy.trained_on or other.trained_on)
