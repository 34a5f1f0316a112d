"""Real projects for the benchmarks, fetched from Debian's source packages. Needs no root.

python benchmarks/projects.py re2 lua    # prints each corpus's folder
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(os.environ.get("ES_BENCH_DIR", Path(__file__).parents[1] / "build" / "bench"))
_CATALOGUE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
PROJECTS, TARGETS = _CATALOGUE["projects"], _CATALOGUE["targets"]
SIZE_FLAGS = ["-Oz", "-DNDEBUG", "-ffunction-sections", "-fdata-sections", "-w"]


def named(role: str) -> list[str]:
    return [name for name, project in PROJECTS.items() if project["role"] == role]


def tree(name: str) -> Path:
    """The project's sources."""
    project, folder = PROJECTS[name], ROOT / "sources" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            if release := project.get("release"):
                _apt("source", "--tar-only", project["package"], cwd=scratch, release=release)
                subprocess.run(
                    ["tar", "xf", *Path(scratch).glob("*.orig.*z")], cwd=scratch, check=True
                )
            else:
                _apt("source", project["package"], cwd=scratch)
            unpacked = next(path for path in Path(scratch).iterdir() if path.is_dir())
            for file, text in project.get("generated", {}).items():
                (unpacked / file).write_text(text)
            unpacked.rename(folder)
    return folder


def commands(name: str, target: str = "host", flags: tuple[str, ...] = ()) -> list[dict]:
    """A compilation database, with no output named."""
    project, folder = PROJECTS[name], tree(name)
    files = {path for pattern in project["sources"] for path in folder.glob(pattern)}
    kept = [file for file in sorted(files) if not re.search(project.get("skip", "^$"), file.name)]
    own = f"{project['flags']} {project.get(target, '')}".split()
    options = [*_target_flags(target), *own, *SIZE_FLAGS, *flags]
    return [
        {"directory": str(folder), "file": source, "arguments": [compiler, *options, "-c", source]}
        for source in (str(file.relative_to(folder)) for file in kept)
        for compiler in ["clang" if source.endswith(".c") else "clang++"]
    ]


def corpus(name: str, target: str = "host") -> Path:
    folder = ROOT / "corpora" / target / name
    if not (folder / "corpus_description.json").exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        database = folder.with_name(f"{name}.json")
        database.write_text(json.dumps(commands(name, target)))
        making = ["es_corpus", "--compile_commands", database, "--output_path", folder]
        subprocess.run(making, check=True, stdout=sys.stderr)
    return folder


def _target_flags(target: str) -> list[str]:
    sysroot = ROOT / "headers" / target
    if (packages := TARGETS[target].get("packages")) and not sysroot.exists():
        sysroot.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=sysroot.parent) as scratch:
            _apt("download", *packages, cwd=scratch)
            for archive in Path(scratch).glob("*.deb"):
                subprocess.run(["dpkg-deb", "-x", archive, Path(scratch, "root")], check=True)
            Path(scratch, "root").rename(sysroot)
    folders = [found for each in TARGETS[target].get("include", []) for found in sysroot.glob(each)]
    return [*TARGETS[target]["flags"].split(), *(f"-isystem{folder}" for folder in folders)]


def _apt(*arguments: str, cwd: str, release: str | None = None) -> None:
    """apt-get with a state of its own, on the machine's first mirror, sources included."""
    state = ROOT.absolute() / (f"apt-{release}" if release else "apt")
    settings = {
        "Etc::SourceList": state / "sources.list",
        "Etc::SourceParts": os.devnull,
        "State::Lists": state / "lists",
        "Cache": state,
    }
    apt = ["apt-get", "-qq", *(f"-oDir::{key}={value}" for key, value in settings.items())]
    if not any(state.glob("lists/*_Sources*")):
        query = [
            "apt-get",
            "indextargets",
            "--no-release-info",
            "--format",
            "$(REPO_URI) $(RELEASE)",
        ]
        listed = subprocess.run(query, capture_output=True, text=True, check=True).stdout
        address, usual = listed.splitlines()[0].split()
        mirror = f"{address} {release or usual}"
        (state / "lists" / "partial").mkdir(parents=True, exist_ok=True)
        (state / "sources.list").write_text(f"deb {mirror} main\ndeb-src {mirror} main\n")
        subprocess.run([*apt, "update"], check=True, stdout=sys.stderr)
    subprocess.run([*apt, *arguments], cwd=cwd, check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    for argument in sys.argv[1:] or PROJECTS:
        print(corpus(*argument.split("@")))
