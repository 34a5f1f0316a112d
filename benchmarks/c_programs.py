"""Small real C programs for measuring compiler options, from Debian's source packages.

python benchmarks/c_programs.py regex    # prints a folder that holds build.sh and run.sh

`sh build.sh` makes `program.elf` with clang -Oz and full LTO. LTO= turns LTO off, CLANG names
another clang or puts a launcher before it, and GCC=1 uses gcc -Os. `sh run.sh [ROUNDS]` runs it,
under QEMU if need be, and prints a checksum of all that it computed.
"""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import projects

from es.corpus.datasets import RUNNABLE

_CATALOGUE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
PROGRAMS = {name: RUNNABLE.get(name, {}) | row for name, row in _CATALOGUE["programs"].items()}
TARGETS = _CATALOGUE["targets"]
SUPPORT = Path(__file__).with_name("c_drivers")  # It links to the data sets' own drivers.
COMMON_FLAGS = ["-DNDEBUG", "-ffunction-sections", "-fdata-sections", "-w"]


def runnable(*roles: str) -> list[str]:
    roles = roles or ("train", "held_out")
    return [name for name, each in PROGRAMS.items() if "driver" in each and each["role"] in roles]


def tree(name: str) -> Path:
    """The sources of the program's package."""
    return projects.package_tree(PROGRAMS[name])


def target_flags(target: str) -> list[str]:
    """What clang needs to compile for the target. Bare-metal targets borrow newlib's headers."""
    hosted = "linux" in TARGETS[target]["flags"]
    return [*TARGETS[target]["flags"].split(), *([] if hosted else ["-isystem/usr/include/newlib"])]


def lay_out(name: str, folder: Path | None = None, target: str | None = None) -> Path:
    """Makes a folder that holds the program's sources, `build.sh` and `run.sh`."""
    program = PROGRAMS[name]
    target = target or program["target"]
    folder = folder or projects.ROOT / "c_programs" / f"{name}-{target}"
    shutil.copytree(tree(name), folder, ignore=_not_c, dirs_exist_ok=True)
    shutil.copytree(SUPPORT, folder / "driver", dirs_exist_ok=True)
    sources = [*program["sources"], f"driver/{program['driver']}"]
    write_scripts(folder, target, sources, program["flags"])
    return folder


def write_scripts(folder: Path, target: str, sources: list[str], flags: str) -> None:
    """The scripts for sources that define `exercise`, with the drivers' files in `driver`."""
    board, gcc = TARGETS[target], TARGETS[target]["gcc"]
    hosted = "linux" in board["flags"]
    linking = ""
    if not hosted:
        libgcc = subprocess.check_output([*gcc.split(), "-print-libgcc-file-name"], text=True)
        script = f" -T driver/{board['script']}" if "script" in board else ""
        linking = f"-nostdlib -static{script} {libgcc.strip()}"
    (folder / "build.sh").write_text(
        _BUILD.format(
            gcc=gcc + ("" if hosted else " -isystem/usr/include/newlib"),
            target=" ".join(target_flags(target)),
            flags=" ".join([*COMMON_FLAGS, flags]),
            sources=" ".join([*sources, "driver/main.c"]),
            board="driver/hosted.c" if hosted else "-ffreestanding driver/bare.c",
            linking=linking,
        )
    )
    running = (
        f"PROGRAM=${{PROGRAM-./program.elf}} ROUNDS=${{1-20}}\nexec {board['run']} </dev/null\n"
    )
    (folder / "run.sh").write_text(running)


def _not_c(folder: str, names: list[str]) -> list[str]:
    kept = (".c", ".h")
    return [n for n in names if n[0] == "." or not (n.endswith(kept) or Path(folder, n).is_dir())]


_BUILD = """set -e
if [ -n "$GCC" ]; then
  CC="{gcc} -Os" LINK=
else
  CC="${{CLANG-clang}} {target} -Oz" LINK="-fuse-ld=lld -Wl,--icf=all"
fi
LTO=${{LTO--flto}} FLAGS="{flags}" OBJECTS=
mkdir -p objects
for source in {sources}; do
  object=objects/$(echo "$source" | tr / _).o
  $CC $LTO $FLAGS $CFLAGS -c "$source" -o "$object"
  OBJECTS="$OBJECTS $object"
done
$CC $FLAGS -c {board} -o objects/board.o
$CC $LTO $LINK -w -Wl,--gc-sections $OBJECTS objects/board.o {linking} $LDFLAGS -o program.elf
"""

if __name__ == "__main__":
    for argument in sys.argv[1:] or runnable():
        print(lay_out(argument))
