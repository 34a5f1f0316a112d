"""The best trajectory that a run has seen for each module."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from es.compilers.base import Corpus, Module
from es.compilers.clang import corpus as clang
from es.files import make_output_folder
from es.jobs import Result
from es.trajectories.file import TRAJECTORY_FILE, Key, merged, read_repository, write_repository
from es.trajectories.replay import Trajectory


class BestTrajectories:
    """Takes note of every compile, and merges the smallest into a file for each corpus."""

    def __init__(self, corpora: Sequence[Corpus], folder: Path) -> None:
        self._paths = {
            corpus: folder / "trajectories" / re.sub(r"[^\w-]", "_", corpus.name) / TRAJECTORY_FILE
            for corpus in corpora
        }
        if len(corpora) == 1:
            self._paths = {corpora[0]: folder / TRAJECTORY_FILE}
        self._best: dict[Module, Trajectory] = {}
        self._unsaved: set[Module] = set()

    def note(self, module: Module, result: Result) -> None:
        """Keeps the result if it is the module's smallest, and its own flags can replay it."""
        is_replayable = module.corpus in self._paths and type(module) is clang.Module
        if not (is_replayable and result.trajectory and result.sizes):
            return
        best, size = self._best.get(module), result.sizes.total
        if size and (best is None or size < best.size):
            self._best[module] = Trajectory(size, result.trajectory)
            self._unsaved.add(module)

    def save(self) -> None:
        new: dict[Path, dict[Key, Trajectory]] = defaultdict(dict)
        for module in self._unsaved:
            new[self._paths[module.corpus]][Key(module.name)] = self._best[module]
        for path, trajectories in new.items():
            make_output_folder(path.parent)
            earlier = read_repository(path) if path.exists() else {}
            write_repository(merged(earlier, trajectories), path)
        self._unsaved.clear()
