"""What an environment measures. A reward is the amount by which the measure falls."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from es.compilers.base import Module
from es.compilers.costs import Cost, ObjectFile
from es.config.imports import imported, is_import
from es.env.cost_model import CostModel, fit_cost_model
from es.env.workbench import StepError
from es.errors import InputError
from es.project.user_commands import UserCommand

BYTES, INSTRUCTIONS, RUNTIME = "bytes", "instructions", "runtime"
_MODEL_PREFIX = "model:"
MODEL = f"{_MODEL_PREFIX}LOG"
COMMAND_SECONDS = 600
OPCODES = (
    *("ret", "br", "switch", "indirectbr", "invoke", "resume", "unreachable", "cleanupret"),
    *("catchret", "catchswitch", "callbr", "fneg", "add", "fadd", "sub", "fsub", "mul", "fmul"),
    *("udiv", "sdiv", "fdiv", "urem", "srem", "frem", "shl", "lshr", "ashr", "and", "or", "xor"),
    *("alloca", "load", "store", "getelementptr", "fence", "cmpxchg", "atomicrmw", "trunc"),
    *("zext", "sext", "fptoui", "fptosi", "uitofp", "sitofp", "fptrunc", "fpext", "ptrtoint"),
    *("ptrtoaddr", "inttoptr", "bitcast", "addrspacecast", "cleanuppad", "catchpad", "icmp"),
    *("fcmp", "phi", "call", "select", "va_arg", "extractelement", "insertelement"),
    *("shufflevector", "extractvalue", "insertvalue", "landingpad", "freeze"),
)
# LLVM indents an instruction by two spaces, and the rest of a long one by more.
_INSTRUCTION = re.compile(
    rb'\n  (?:%(?:"[^"\n]*"|[^ \n]+) = )?(?:(?:must|no)?tail )?([a-z_]+)', re.ASCII
)
_SPELT = [opcode.encode() for opcode in OPCODES]


class Measurement(NamedTuple):
    """One compile's cost, and its object's size if an object was made."""

    cost: float
    size: int | None


def object_size(module: Module, path: Path) -> int:
    if not (path.exists() and path.stat().st_size):
        raise StepError("The compiler wrote no object.")
    return module.compiler.code_bytes(path)


def reward_kind(reward: object) -> str | None:
    """Which of the built-in rewards this is. A user's own gives None."""
    if isinstance(reward, CostModel) or _names_model(reward):
        return MODEL
    return str(reward) if reward in (BYTES, INSTRUCTIONS, RUNTIME) else None


def with_model_fitted(reward: str | Cost | CostModel) -> str | Cost | CostModel:
    """The reward itself, or for `model:LOG` the model that is fitted to all of that log."""
    if _names_model(reward):
        return fit_cost_model(str(reward).removeprefix(_MODEL_PREFIX), test=())
    return reward


def reward_name(reward: str | Cost | CostModel) -> str:
    if isinstance(reward, CostModel):
        return f"model {reward.digest}"
    return reward if isinstance(reward, str) else getattr(reward, "__name__", type(reward).__name__)


def _names_model(reward: object) -> bool:
    return isinstance(reward, str) and reward.startswith(_MODEL_PREFIX)


def cost_function(reward: str | Cost | CostModel) -> Cost:
    """The measure of an object that an environment's `reward` names."""
    if callable(reward):
        return reward
    if reward_kind(reward):
        return lambda file: file.size
    if isinstance(reward, str) and "{output}" in reward:
        return _printed_by(UserCommand("The reward's command", reward, COMMAND_SECONDS))
    if isinstance(reward, str) and is_import(reward) and callable(function := imported(reward)):
        return function  # type: ignore[no-any-return]
    raise InputError(
        f"There is no reward {reward!r}.",
        "Give 'bytes', 'instructions', 'runtime', a cost model, a function, its name as in "
        "'mine.py:cost', or a command that prints a number, as in 'gzip -c {output} | wc -c'.",
    )


def _printed_by(command: UserCommand) -> Cost:
    def cost(file: ObjectFile) -> float:
        try:
            return command.printed_time(file.path)
        except InputError as error:
            raise StepError(error.cause, error.fix) from None

    return cost


def instruction_counts(ir: bytes) -> NDArray[np.float32]:
    """The number of instructions of each kind, in the order of `OPCODES`."""
    found = Counter(_INSTRUCTION.findall(ir))
    return np.array([found[opcode] for opcode in _SPELT], np.float32)
