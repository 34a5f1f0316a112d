"""The programs of programs.toml, each built for size and recorded by es_shrink.

python benchmarks/programs.py [PATTERN]    # prints the es_shrink folder of each build that matches

A build is at clang -Oz with lld, --gc-sections and --icf=all, or at gcc -Os with --gc-sections.
"""

import contextlib
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import c_programs
import projects

from es.corpus.datasets import PROJECTS
from es.recording.build_system import ShrinkCommand
from es.workflows.shrink.folder import ShrinkFolder
from es.workflows.shrink.recorded import recorded_build
from es.workflows.shrink.request import BuildSource

PROGRAMS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
ARTIFACT = "program.elf"
_DEMO = Path(__file__).parents[1] / "demo"


class Variant(NamedTuple):
    program: str
    compiler: str
    lto: bool
    target: str

    @property
    def name(self) -> str:
        return "-".join([self.program, self.compiler, *["lto"] * self.lto, self.target])

    @property
    def label(self) -> str:
        return ", ".join([self.program, self.compiler, *["full LTO"] * self.lto, self.target])

    @property
    def is_cxx(self) -> bool:
        return "c" not in PROGRAMS[self.program]

    @property
    def kind(self) -> str:
        if self.compiler == "gcc":
            return "gcc"
        return "clang, C++ without LTO" if self.is_cxx and not self.lto else "clang, C or LTO"

    @property
    def folder(self) -> Path:
        return projects.ROOT.absolute() / "programs" / self.name

    @property
    def recorded(self) -> Path:
        """A folder of es_shrink that holds the plain build."""
        out = self.folder / self.name
        if not (done := out / "recorded").exists():
            _lay_out(self)
            source = BuildSource(ShrinkCommand([], ["sh", "build.sh"]), [Path(ARTIFACT)])
            with contextlib.chdir(self.folder), (folder := ShrinkFolder(out)).held():
                recorded_build(source, folder).artifact(Path(ARTIFACT))
            done.touch()
        return out

    def shrink(self, out: Path, *flags: str, program: str = "es_shrink") -> bytes:
        words = [program, f"--artifact={ARTIFACT}", f"--output_path={out}", "--json", *flags]
        return subprocess.check_output([*words, "--", "sh", "build.sh"], cwd=self.folder)


def variants(role: str | None = None, compiler: str | None = None) -> list[Variant]:
    every = [
        Variant(name, words[0], "lto" in words, words[-1])
        for name, program in PROGRAMS.items()
        for words in map(str.split, program["builds"])
        if role in (None, program["role"])
    ]
    return [each for each in every if compiler in (None, each.compiler)]


def _lay_out(variant: Variant) -> None:
    program, folder = PROGRAMS[variant.program], variant.folder
    shutil.rmtree(folder, ignore_errors=True)
    if "c" in program:
        listed = c_programs.PROGRAMS[name := program["c"]]
        tree, sources, flags = c_programs.tree(name), listed["sources"], listed["flags"]
        if "driver" in listed:
            c_programs.lay_out(name, folder, variant.target)
            settings = f"LTO={'-flto' * variant.lto} GCC={'1' * (variant.compiler == 'gcc')}\n"
            (folder / "build.sh").write_text(settings + (folder / "build.sh").read_text())
            return
    elif "demo" in program:
        tree, flags = _DEMO / program["demo"], "-std=c++17"
        sources = sorted(str(each.relative_to(tree)) for each in tree.glob("src/*.cpp"))
    else:
        tree = projects.tree(name := program["dataset"])
        files = (entry["file"] for entry in projects.commands(name))
        sources = [each for each in files if re.search(program.get("only", ""), Path(each).name)]
        sources += program.get("main", [])
        sources += [str(c_programs.SUPPORT / program["driver"])] if "driver" in program else []
        flags = f"{PROJECTS[name]['flags']} {program.get('flags', '')}"
    shutil.copytree(tree, folder, symlinks=True)
    (folder / "build.sh").write_text(_script(variant, sources, flags, program.get("roots")))


def _script(variant: Variant, sources: list[str], flags: str, roots: str | None) -> str:
    board = c_programs.TARGETS[variant.target]
    is_hosted = "linux" in board["flags"]
    driver = f"clang{'++' * variant.is_cxx} {' '.join(c_programs.target_flags(variant.target))} -Oz"
    link = "-fuse-ld=lld -Wl,--icf=all"
    if variant.compiler == "gcc":
        driver, link = board["gcc"].replace("gcc", "g++" if variant.is_cxx else "gcc") + " -Os", ""
        driver += "" if is_hosted else " -isystem/usr/include/newlib"
    driver += " -flto" * variant.lto
    flags = re.sub(r"(\S*[(\"]\S*)", r"'\1'", " ".join([*c_programs.COMMON_FLAGS, flags]))
    compiles = [f"{driver} {flags} -c {source} -o {at}.o" for at, source in enumerate(sources)]
    objects = " ".join(f"{at}.o" for at in range(len(sources)))
    if roots:
        link += "".join(
            f" '-Wl,{'--export-dynamic-symbol' if '*' in root else '--undefined'}={root}'"
            for root in roots.split()
        )
        link += " -nostartfiles -Wl,-e,0 -Wl,--unresolved-symbols=ignore-all"
        link += "" if is_hosted else " -nostdlib -static"
    libraries = " ".join(re.findall(r"(?<!\S)-l\S+", flags))
    linking = f"{driver} {link} -w -Wl,--gc-sections {objects} {libraries} -o {ARTIFACT}"
    return "\n".join(["set -e", *compiles, linking, ""])


if __name__ == "__main__":
    for each in variants():
        if re.search(sys.argv[1] if sys.argv[1:] else "", each.name):
            print(each.recorded, flush=True)
