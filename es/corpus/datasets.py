"""Real projects by name, fetched from Debian's source packages. It needs apt, but not root."""

import json
import os
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from es.compilers.clang.corpus import DESCRIPTION_FILE, Clang, Corpus
from es.compilers.clang.extraction.store import write_corpus
from es.corpus.commands import plan_commands
from es.corpus.selection import Selection
from es.errors import EsError, InputError
from es.files import cache_directory, locked, write_if_changed
from es.processes.limited import run_tool


def _catalogue(file: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(file).read_text(encoding="utf-8"))


def _with_role(role: str, rows: dict[str, dict[str, Any]]) -> list[str]:
    return [name for name, row in rows.items() if row["role"] == role]


PROJECTS: dict[str, dict[str, Any]] = _catalogue("datasets.toml")["projects"]
TARGETS: dict[str, dict[str, Any]] = _catalogue("datasets.toml")["targets"]
RUNNABLE: dict[str, dict[str, Any]] = _catalogue("programs.toml")["programs"]
SPLITS = {
    **{r: _with_role(r, PROJECTS) for r in ("train", "pretrain", "validation", "held_out")},
    "runnable-train": _with_role("train", RUNNABLE),
    "runnable-test": _with_role("held_out", RUNNABLE),
}
PREFIX, HOST = "dataset:", "host"
DRIVERS = Path(__file__).with_name("drivers")
SIZE_FLAGS = ["-Oz", "-DNDEBUG", "-ffunction-sections", "-fdata-sections", "-w"]
_NEEDS = "Data sets need Debian's apt-get and dpkg-dev, and a mirror that has source packages."


def dataset_names(split: str | None = None) -> list[str]:
    """The names of all data sets, or of those in one split."""
    if split is None:
        return [*PROJECTS, *RUNNABLE]
    _require_known("split", split, SPLITS)
    return list(SPLITS[split])


@dataclass(frozen=True)
class DatasetName:
    """A data set or a split, and the target to compile it for."""

    name: str
    target: str = HOST

    def __post_init__(self) -> None:
        _require_known("data set", self.name, [*dataset_names(), *SPLITS])
        _require_known("target", self.target, TARGETS)

    @classmethod
    def spelt_by(cls, given: object) -> "DatasetName | None":
        """Reads `dataset:NAME` or `dataset:NAME@TARGET`. Anything else gives None."""
        if not (isinstance(given, str) and given.startswith(PREFIX)):
            return None
        return cls(*given.removeprefix(PREFIX).split("@", 1))

    @property
    def members(self) -> list[str]:
        return SPLITS.get(self.name, [self.name])

    def require_one(self) -> None:
        if self.name in SPLITS:
            raise InputError(
                f"{self.name} is a split of several data sets, and only one can be used here.",
                f"Name one of {', '.join(self.members)}.",
            )


@dataclass(frozen=True)
class DatasetFolder:
    """A folder that keeps the projects' sources, and the corpora that were made from them."""

    root: Path

    @classmethod
    def in_cache(cls) -> "DatasetFolder":
        return cls(cache_directory().absolute() / "datasets")

    def corpus(self, name: str, target: str, toolchain: Clang, threads: int) -> Path:
        """Makes the corpus unless it is there. Callers at the same time share the work."""
        DatasetName(name, target).require_one()
        folder = self.place(DatasetName(name, target), f"clang-{toolchain.version}")
        with locked(self.root / ".lock"):
            if not (folder / DESCRIPTION_FILE).exists():
                print(f"Making the data set {name}. That is done only once.", file=sys.stderr)
                folder.parent.mkdir(parents=True, exist_ok=True)
                database = folder.with_name(f"{name}.json")
                database.write_text(json.dumps(self.commands(name, target)))
                plan = plan_commands(database, Selection(None, None), str(toolchain.clang))
                write_corpus(folder, plan, threads)
        return folder

    def corpora(self, named: DatasetName, toolchain: Clang, threads: int) -> list[Path]:
        return [self.corpus(name, named.target, toolchain, threads) for name in named.members]

    def joined_corpus(self, named: DatasetName, toolchain: Clang, threads: int) -> Path:
        """One corpus even for a split, whose modules are then named PROJECT/MODULE.

        Such a corpus is for work on single modules, since its projects cannot be linked together.
        """
        parts = self.corpora(named, toolchain, threads)
        if named.name not in SPLITS:
            return parts[0]
        folder = parts[0].with_name(named.name)
        names = [
            f"{p.name}/{module.name}" for p in parts for module in Corpus(p, toolchain).modules
        ]
        with locked(self.root / ".lock"):
            folder.mkdir(exist_ok=True)
            for part in parts:
                if not (folder / part.name).is_symlink():
                    (folder / part.name).symlink_to(Path("..", part.name))
            write_if_changed(folder / DESCRIPTION_FILE, json.dumps({"modules": names}).encode())
        return folder

    def place(self, named: DatasetName, compiler: str) -> Path:
        """Where a compiler, given by its name and version, has its modules of a data set."""
        return self.root / "corpora" / compiler / named.target / named.name

    def name_at(self, path: Path) -> DatasetName | None:
        """The data set or split whose `place` is this folder, or holds it."""
        try:
            _, target, name, *_ = path.resolve().relative_to(self.root.resolve() / "corpora").parts
            return DatasetName(name, target)
        except (ValueError, InputError):
            return None

    def tree(self, name: str) -> Path:
        """The sources of a data set."""
        if name in RUNNABLE:
            return self.package_tree(RUNNABLE[name])
        return self._unpacked(PROJECTS[name], self.root / "sources" / name)

    def package_tree(self, program: dict[str, Any]) -> Path:
        """The sources of a program, which it shares with the others of its package."""
        return self._unpacked(program, self.root / "packages" / program["package"])

    def _unpacked(self, row: dict[str, Any], folder: Path) -> Path:
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                if release := row.get("release"):
                    self.apt("source", "--tar-only", row["package"], cwd=scratch, release=release)
                    _run(["tar", "xf", *Path(scratch).absolute().glob("*.orig.*z")], scratch)
                else:
                    self.apt("source", row["package"], cwd=scratch)
                next(path for path in Path(scratch).iterdir() if path.is_dir()).rename(folder)
        joined = {
            file: "".join(f'#include "{part}"\n' for part in parts.split())
            for file, parts in row.get("joined", {}).items()
        }
        for file, text in (row.get("generated", {}) | joined).items():
            (folder / file).parent.mkdir(exist_ok=True)
            write_if_changed(folder / file, text.encode())
        return folder

    def commands(
        self, name: str, target: str = HOST, flags: Sequence[str] = ()
    ) -> list[dict[str, Any]]:
        """A compilation database, with no output named."""
        project, folder = PROJECTS.get(name) or RUNNABLE[name], self.tree(name)
        files = {path for pattern in project["sources"] for path in folder.glob(pattern)}
        kept = [f for f in sorted(files) if not re.search(project.get("skip", "^$"), f.name)]
        own = f"{project['flags']} {project.get(target, '')}".split()
        options = [*self._target_flags(target), *own, *SIZE_FLAGS, *flags]
        return [
            {"directory": str(folder), "file": file, "arguments": [driver, *options, "-c", file]}
            for file in (str(each.relative_to(folder)) for each in kept)
            for driver in ["clang" if file.endswith(".c") else "clang++"]
        ]

    def apt(self, *arguments: str, cwd: str, release: str | None = None) -> None:
        """apt-get with a state of its own, on the machine's first mirror, sources included."""
        state = self.root.absolute() / (f"apt-{release}" if release else "apt")
        settings = {
            "Etc::SourceList": state / "sources.list",
            "Etc::SourceParts": os.devnull,
            "State::Lists": state / "lists",
            "Cache": state,
        }
        apt = ["apt-get", "-qq", *(f"-oDir::{key}={value}" for key, value in settings.items())]
        if not any(state.glob("lists/*_Sources*")):
            query = ["indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"]
            listed = _run(["apt-get", *query], cwd).split()
            if len(listed) < 2:
                raise EsError("apt-get knows no mirror.", _NEEDS)
            mirror = f"{listed[0]} {release or listed[1]}"
            (state / "lists" / "partial").mkdir(parents=True, exist_ok=True)
            (state / "sources.list").write_text(f"deb {mirror} main\ndeb-src {mirror} main\n")
            _run([*apt, "update"], cwd)
        _run([*apt, *arguments], cwd)

    def _target_flags(self, target: str) -> list[str]:
        sysroot, described = self.root / "headers" / target, TARGETS[target]
        if (packages := described.get("packages")) and not sysroot.exists():
            sysroot.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=sysroot.parent) as scratch:
                self.apt("download", *packages, cwd=scratch)
                for archive in Path(scratch).glob("*.deb"):
                    _run(["dpkg-deb", "-x", archive.name, "root"], scratch)
                Path(scratch, "root").rename(sysroot)
        folders = [found for each in described.get("include", []) for found in sysroot.glob(each)]
        return [*described["flags"].split(), *(f"-isystem{folder}" for folder in folders)]


def _require_known(kind: str, given: str, known: Iterable[str]) -> None:
    if given not in known:
        raise InputError(f"There is no {kind} {given!r}.", f"Use one of {', '.join(known)}.")


def _run(command: Sequence[str | Path], folder: str) -> str:
    if not shutil.which(command[0]):
        raise EsError(f"{command[0]} is not on PATH.", _NEEDS)
    done = run_tool(command, Path(folder), cwd=folder)
    if done.returncode:
        raise EsError(f"{command[0]} failed: {os.fsdecode(done.stderr).strip()}", f"\n{_NEEDS}")
    return os.fsdecode(done.stdout)
