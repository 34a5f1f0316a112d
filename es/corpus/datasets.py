"""Real projects by name, fetched from Debian's source packages. It needs apt, but not root."""

import json
import os
import re
import shutil
import tempfile
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from es.compilers.clang.corpus import DESCRIPTION_FILE
from es.compilers.clang.extraction.store import write_corpus
from es.compilers.clang.toolchain import Toolchain
from es.corpus.commands import plan_commands
from es.corpus.selection import Selection
from es.errors import EsError, InputError
from es.files import locked
from es.processes.limited import run_tool

_CATALOGUE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
PROJECTS: dict[str, dict[str, Any]] = _CATALOGUE["projects"]
TARGETS: dict[str, dict[str, Any]] = _CATALOGUE["targets"]
SIZE_FLAGS = ["-Oz", "-DNDEBUG", "-ffunction-sections", "-fdata-sections", "-w"]
_NEEDS = "Data sets need Debian's apt-get and dpkg-dev, and a mirror that has source packages."


@dataclass(frozen=True)
class DatasetFolder:
    """A folder that keeps the projects' sources, and the corpora that were made from them."""

    root: Path

    def corpus(self, name: str, target: str, toolchain: Toolchain, threads: int) -> Path:
        """Makes the corpus unless it is there. Callers at the same time share the work."""
        for kind, given, known in (("data set", name, PROJECTS), ("target", target, TARGETS)):
            if given not in known:
                raise InputError(
                    f"There is no {kind} {given!r}.", f"Use one of {', '.join(known)}."
                )
        folder = self.root / "corpora" / f"clang-{toolchain.version}" / target / name
        with locked(self.root / ".lock"):
            if not (folder / DESCRIPTION_FILE).exists():
                folder.parent.mkdir(parents=True, exist_ok=True)
                database = folder.with_name(f"{name}.json")
                database.write_text(json.dumps(self.commands(name, target)))
                plan = plan_commands(database, Selection(None, None), str(toolchain.clang))
                write_corpus(folder, plan, threads)
        return folder

    def tree(self, name: str) -> Path:
        """The project's sources."""
        project, folder = PROJECTS[name], self.root / "sources" / name
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                if release := project.get("release"):
                    self.apt(
                        "source", "--tar-only", project["package"], cwd=scratch, release=release
                    )
                    _run(["tar", "xf", *Path(scratch).absolute().glob("*.orig.*z")], scratch)
                else:
                    self.apt("source", project["package"], cwd=scratch)
                unpacked = next(path for path in Path(scratch).iterdir() if path.is_dir())
                for file, text in project.get("generated", {}).items():
                    (unpacked / file).write_text(text)
                unpacked.rename(folder)
        return folder

    def commands(
        self, name: str, target: str = "host", flags: Sequence[str] = ()
    ) -> list[dict[str, Any]]:
        """A compilation database, with no output named."""
        project, folder = PROJECTS[name], self.tree(name)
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


def _run(command: Sequence[str | Path], folder: str) -> str:
    if not shutil.which(command[0]):
        raise EsError(f"{command[0]} is not on PATH.", _NEEDS)
    done = run_tool(command, Path(folder), cwd=folder)
    if done.returncode:
        raise EsError(f"{command[0]} failed: {os.fsdecode(done.stderr).strip()}", f"\n{_NEEDS}")
    return os.fsdecode(done.stdout)
