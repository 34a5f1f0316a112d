"""Quick builds of the small C programs under any options, with a log of every result."""

import hashlib
import json
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path

import c_programs
import projects

from es.compilers.clang.options import compile_flags, front_end_attributes, linker_flags
from es.policy.options import LinkerKind

FOLDER = projects.ROOT / "options"
LOG = FOLDER / "builds.jsonl"


def run(*command: object, cwd: Path | None = None) -> str:
    # An option can make LLVM loop for ever. The limit ends it even if this script is gone.
    words = ["prlimit", "--cpu=30", *map(str, command)]
    done = subprocess.run(words, cwd=cwd, check=True, capture_output=True)
    return done.stdout.decode()


def logged() -> list[dict]:
    return [json.loads(line) for line in LOG.read_text().splitlines()] if LOG.exists() else []


class Fragment:
    """The part of a program that its roots reach, as one module that is not yet optimised.

    It is linked without a C library and never run, so that a build takes well under a second.
    """

    def __init__(self, program: str, target: str, roots: str | None = None) -> None:
        self.program, self.target = program, target
        self.flags = [*c_programs.target_flags(target), "-Oz", *c_programs.COMMON_FLAGS]
        self.triple = self.flags[0].removeprefix("--target=")
        self.linker = LinkerKind.WASM if target == "wasm32" else LinkerKind.LLD
        roots = roots or c_programs.PROGRAMS[program].get("roots", "main")
        self.folder = FOLDER / f"{program}-{target}-{hashlib.sha1(roots.encode()).hexdigest()[:6]}"
        if not (self.folder / "roots").exists():
            self._prepare(roots)
        self.roots = (self.folder / "roots").read_text().split()
        self._compiled: dict[tuple[str, ...], bytes] = {}
        self.image = b""  # Of the last build.

    def size(self, options: Mapping[str, str], lto: str | None = "full") -> int | None:
        """None if the compiler fails."""
        linking = linker_flags(options, lto, self.linker)
        return self.build([*compile_flags(options, lto), *self._side_file(options)], linking, lto)

    def log(self, options: Mapping[str, str], centre: dict | None = None) -> dict:
        """Builds with full LTO, and adds the result to the log."""
        result = {"options": dict(options), "size": self.size(options)}
        record = {"program": self.program, "target": self.target, **result, "centre": centre}
        with LOG.open("a") as log:
            log.write(json.dumps(record) + "\n")
        return result

    def build(
        self, compiling: Sequence[str], linking: Sequence[str], lto: str | None
    ) -> int | None:
        flags = [*self.flags, *(["-flto"] if lto else []), *compiling]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            try:
                if (key := tuple(flags)) not in self._compiled:
                    run("clang", *flags, "-c", self.folder / "all.bc", "-o", "a.o", cwd=folder)
                    self._compiled[key] = (folder / "a.o").read_bytes()
                (folder / "a.o").write_bytes(self._compiled[key])
                run(*self._link_command(), "--threads=1", "a.o", "-o", "out", *linking, cwd=folder)
            except subprocess.SubprocessError:
                return None
            self.image = (linked := folder / "out").read_bytes()
            return linked.stat().st_size if self.linker is LinkerKind.WASM else file_size(linked)

    def _side_file(self, options: Mapping[str, str]) -> list[str]:
        """Flags that give the module's functions what the front end would have."""
        if not front_end_attributes(options, []):
            return []
        path = self.folder / f"{'_'.join(front_end_attributes(options, []))}.csv"
        if not path.exists():
            command = ["clang", *self.flags, "-###", "-c", "-xc", "/dev/null"]
            cc1 = shlex.split(subprocess.run(command, capture_output=True, text=True).stderr)
            listed = run("llvm-nm", "--defined-only", self.folder / "all.bc")
            rows = product(re.findall(r" [tTW] (.*)", listed), front_end_attributes(options, cc1))
            path.write_text("".join(f"{name},{attribute}\n" for name, attribute in rows))
        return ["-mllvm", f"-forceattrs-csv-path={path}"]

    def _link_command(self) -> list[str]:
        if self.linker is LinkerKind.WASM:
            exports = [f"--export={root}" for root in self.roots]
            return ["wasm-ld", "--no-entry", "--allow-undefined", "--strip-all", *exports]
        layout = ["-pie", "--eh-frame-hdr"] if "linux" in self.triple else ["--image-base=0"]
        cpu = [f"--plugin-opt=mcpu={flag[6:]}" for flag in self.flags if flag.startswith("-mcpu=")]
        kept = [f"--undefined={root}" for root in self.roots]
        shrinking = ["--gc-sections", "--icf=all", "--unresolved-symbols=ignore-all"]
        return ["ld.lld", "-e", self.roots[0], *layout, *cpu, *kept, *shrinking, "--disable-verify"]

    def _prepare(self, roots: str) -> None:
        program, sources = c_programs.PROGRAMS[self.program], c_programs.tree(self.program)
        self.folder.mkdir(parents=True, exist_ok=True)
        flags = [*self.flags, *program["flags"].split(), "-Xclang", "-disable-llvm-passes", "-flto"]
        drivers = [program["driver"], "main.c"] if "driver" in program else []
        files = [*program["sources"], *(c_programs.SUPPORT / name for name in drivers)]
        modules = [self.folder / f"{number}.bc" for number in range(len(files))]
        for source, module in zip(files, modules, strict=True):
            run("clang", *flags, "-c", source, "-o", module, cwd=sources)
        run("llvm-link", *modules, "-o", self.folder / "linked.bc")
        found = [name for name in self._names("linked.bc") if re.fullmatch(roots, name)]
        # What the roots reach keeps its linkage, so that the link has the usual work to do.
        self._keep(found, "reached.bc")
        self._keep(self._names("reached.bc"), "all.bc")
        (self.folder / "roots").write_text("\n".join(found))

    def _names(self, module: str) -> list[str]:
        return run("llvm-nm", "--defined-only", "-j", self.folder / module).split()

    def _keep(self, names: Iterable[str], output: str) -> None:
        (self.folder / "kept").write_text("\n".join(names))
        passes = ["-passes=internalize,globaldce", "-internalize-public-api-file=kept"]
        run("opt", *passes, "linked.bc", "-o", output, cwd=self.folder)


def file_size(path: Path) -> int:
    """Code, constants and initialised data."""
    text, data = run("llvm-size", path).splitlines()[1].split()[:2]
    return int(text) + int(data)
