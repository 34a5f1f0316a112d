"""What an environment measures. A reward is the amount by which the measure falls."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from es.compilers.clang.corpus import Module
from es.compilers.costs import Cost, ObjectFile, cost_of
from es.config.imports import imported, is_import
from es.env.instructions import instruction_count
from es.env.workbench import StepError
from es.errors import InputError
from es.project.user_commands import UserCommand

BYTES, INSTRUCTIONS = "bytes", "instructions"
COMMAND_SECONDS = 600


class Measurement(NamedTuple):
    """One compile's cost, and its object's size if an object was made."""

    cost: float
    size: int | None


class Measure:
    """The measure that an environment's `reward` names."""

    def __init__(self, reward: str | Cost) -> None:
        self.counts_instructions = reward == INSTRUCTIONS
        self._function = _function(reward)

    def __call__(
        self, module: Module, make_object: Callable[[], Path], make_ir: Callable[[], bytes]
    ) -> Measurement:
        """Makes only what it needs. Raises StepError if the user's measure reports a failure."""
        if self.counts_instructions:
            return Measurement(instruction_count(make_ir()), None)
        path = make_object()
        size = object_size(module, path)
        cost = cost_of(self._function, ObjectFile(module.name, path, size))
        if cost is None:
            raise StepError(f"The reward function reported a failure for {module.name}.")
        return Measurement(cost, size)


def object_size(module: Module, path: Path) -> int:
    if not (path.exists() and path.stat().st_size):
        raise StepError("The compiler wrote no object.")
    return module.compiler.code_bytes(path)


def _function(reward: str | Cost) -> Cost:
    if callable(reward):
        return reward
    if reward in (BYTES, INSTRUCTIONS):
        return lambda file: file.size
    if isinstance(reward, str) and "{output}" in reward:
        return _printed_by(UserCommand("The reward's command", reward, COMMAND_SECONDS))
    if is_import(reward) and callable(function := imported(reward)):
        return function  # type: ignore[no-any-return]
    raise InputError(
        f"There is no reward {reward!r}.",
        "Give 'bytes', 'instructions', a function, its name as in 'mine.py:cost', or a command "
        "that prints a number, as in 'gzip -c {output} | wc -c'.",
    )


def _printed_by(command: UserCommand) -> Cost:
    def cost(file: ObjectFile) -> float:
        try:
            return command.printed_time(file.path)
        except InputError as error:
            raise StepError(error.cause, error.fix) from None

    return cost
