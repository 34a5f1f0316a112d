"""`best_trajectory_repo.json`, in ml-compiler-opt's format: read, merged, written and checked."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from es.compilers.base import Corpus, Module
from es.errors import InputError
from es.files import read_json, write_atomically
from es.policy.policy import Policy
from es.runs.runner import JobRunner, require_some_success
from es.trajectories.replay import Trajectory, disagreement, record_build, replay_stored

TRAJECTORY_FILE = "best_trajectory_repo.json"
WHOLE_MODULE = "default"  # The identifier of every inlining trajectory.

_MAX_BYTES = 512 << 20
_MAX_REWARD = 1 << 53
_FIX = (
    f"Give a {TRAJECTORY_FILE} written by es_replay --record, by ml-compiler-opt, or by es_tune "
    "with 24 compiles a module or more."
)


class Key(NamedTuple):
    """The name under which a file stores a trajectory."""

    module: str
    identifier: str = WHOLE_MODULE


Repository = Mapping[Key, Trajectory]


@dataclass(frozen=True)
class ReplayMismatch:
    """A stored trajectory that a replay did not confirm, and the reason."""

    file: str
    module: str
    reason: str


@dataclass(frozen=True)
class ReplayCheck:
    """The outcome of replaying the trajectories of some files."""

    confirmed: int
    problems: Sequence[ReplayMismatch]
    best: Repository  # By replayed size. What could not be replayed is kept as it was.
    object_bytes: int  # Of the best that were replayed.


def repository_path(name: str) -> Path:
    """The trajectory file, given its own path or the output folder of a run."""
    path = Path(name).expanduser()
    return path / TRAJECTORY_FILE if path.is_dir() else path


def read_repository(path: Path) -> Repository:
    document = read_json(path, _FIX, _MAX_BYTES)
    if not isinstance(document, dict):
        raise InputError(f"{path} does not map modules' names to trajectories. {_FIX}")
    repository = {}
    for module, entries in document.items():
        try:
            if not isinstance(entries, dict | None):
                raise ValueError('it is not of the form {"default": {...}}')
            for identifier, entry in (entries or {}).items():
                repository[Key(module, identifier)] = _trajectory(entry)
        except ValueError as error:
            raise InputError(f"{path} cannot be used: for {module!r}, {error}. {_FIX}") from None
    return repository


def merged(*repositories: Repository) -> Repository:
    """The smallest trajectory for each key. The first one wins a tie."""
    best: dict[Key, Trajectory] = {}
    for repository in repositories:
        for key, trajectory in repository.items():
            if key not in best or trajectory.size < best[key].size:
                best[key] = trajectory
    return best


def write_repository(repository: Repository, path: Path) -> None:
    """Writes one module on each line, in sorted order, so that the file diffs well."""
    modules: dict[str, dict[str, Any]] = {}
    for key, (size, answers) in sorted(repository.items()):
        entry = {"reward": size, "action_list": list(answers)}
        modules.setdefault(key.module, {})[key.identifier] = entry
    lines = [
        f"{json.dumps(module)}: {json.dumps(entries, separators=(',', ':'))}"
        for module, entries in modules.items()
    ]
    write_atomically(path, "{\n" + ",\n".join(lines) + "\n}\n")


def store_build(path: Path, modules: Sequence[Module], policy: Policy, runner: JobRunner) -> int:
    """Merges the policy's build into the file, and returns how many modules it could record."""
    earlier = read_repository(path) if path.exists() else {}
    recorded = record_build(modules, policy, runner)
    # Under LTO a module has no code, and so no size, before the link.
    new = {Key(m.name): each.trajectory for m, each in recorded.items() if each.build_bytes}
    if new:
        write_repository(merged(earlier, new), path)
    return len(new)


def read_for_corpus(path: Path, corpus: Corpus) -> tuple[dict[Module, Trajectory], Repository]:
    """The file's trajectories for the corpus's modules, and the rest."""
    rest = dict(read_repository(path))
    if not rest:
        raise InputError(f"{path} holds no trajectories. {_FIX}")
    own = {m: rest.pop(Key(m.name)) for m in corpus.modules if Key(m.name) in rest}
    if not own:
        raise InputError(
            f'{path} has no "{WHOLE_MODULE}" trajectory for any module of {corpus.path}: it starts '
            f"with {next(iter(rest)).module!r}, the corpus with {corpus.modules[0].name!r}. "
            "Give the corpus that it was recorded on."
        )
    return own, rest


def check_files(paths: Sequence[Path], corpus: Corpus, runner: JobRunner) -> ReplayCheck:
    """Replays every trajectory of every file."""
    files = {path: read_for_corpus(path, corpus) for path in paths}
    asked = dict.fromkeys((m, t.answers) for own, _ in files.values() for m, t in own.items())
    results = replay_stored(list(asked), runner)
    require_some_success([module for module, _ in asked], results)
    replayed = dict(zip(asked, results, strict=True))
    problems, confirmed = [], 0
    measured: list[Repository] = []
    unmeasured: list[Repository] = []
    for path, (own, rest) in files.items():
        problems += [ReplayMismatch(str(path), key.module, _why_unknown(key)) for key in rest]
        unmeasured += [rest, {Key(module.name): stored for module, stored in own.items()}]
        for module, stored in own.items():
            result = replayed[module, stored.answers]
            if reason := disagreement(stored, result):
                problems.append(ReplayMismatch(str(path), module.name, reason))
            confirmed += not reason
            if result.sizes:
                real = Trajectory(result.sizes.total, result.trajectory)
                measured.append({Key(module.name): real})
    best = merged(*measured)
    object_bytes = int(sum(trajectory.size for trajectory in best.values()))
    return ReplayCheck(confirmed, problems, {**merged(*unmeasured), **best}, object_bytes)


def _why_unknown(key: Key) -> str:
    if key.identifier == WHOLE_MODULE:
        return "not in the corpus"
    return f"{key.identifier!r} is not an inlining trajectory"


def _trajectory(entry: Any) -> Trajectory:
    if not isinstance(entry, dict) or not {"reward", "action_list"} <= entry.keys():
        raise ValueError('"reward" or "action_list" is missing')
    reward, actions = entry["reward"], entry["action_list"]
    if type(reward) not in (int, float) or not 0 <= reward < _MAX_REWARD:
        raise ValueError(f"the reward {reward!r:.40} is not a size")
    if not isinstance(actions, list) or actions.count(0) + actions.count(1) != len(actions):
        raise ValueError('"action_list" is not a list of 0 and 1')
    return Trajectory(int(reward) if reward == int(reward) else reward, bytes(map(int, actions)))
