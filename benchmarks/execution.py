"""Measures the comparison of two images by execution.

python benchmarks/execution.py faults                   # The three known faults of LLVM
python benchmarks/execution.py flips [COUNT [NAME...]]  # Code that runs, and flipped bits noticed
python benchmarks/execution.py alarms [COUNT [NAME...]] # Alarms over COUNT sound builds of each
python benchmarks/execution.py scale IMAGE...           # Time and memory for any linked files

A NAME is one of the eight C programs, or `sheet` or `ninja`, which are C++. Each C program is built
with full LTO and without. Images are kept in the benchmarks' folder.
"""

import functools
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import c_programs
import option_safety
import projects
from tables import markdown, percent

from es.compilers.clang.options import compile_flags, front_end_flags, linker_flags
from es.safety.execution import Checker
from es.safety.execution.image import LoadedImage

FOLDER = projects.ROOT / "execution"
CXX_PROGRAMS = ["sheet", "ninja"]
THRESHOLDS = ["0", "15", "40", "75", "200"]
RV32E_SOURCE = """
int note(int);
int seventh(int a, int b, int c, int d, int e, int f, int g) { return note(a + g) + 1; }
"""


def cxx_sources(name: str) -> list[Path]:
    if name == "sheet":
        return sorted((Path(__file__).parents[1] / "demo" / "sheet" / "src").glob("*.cpp"))
    # The parts that read and check a build file, which compile in a few seconds.
    parts = "lexer depfile_parser edit_distance eval_env string_piece_util clparser util metrics"
    return [projects.tree("ninja") / "src" / f"{part}.cc" for part in parts.split()]


def build(name: str, lto: str | None, label: str, options: dict, extra: str = "") -> bytes | None:
    """The program's image, or None if the compiler fails."""
    path = FOLDER / f"{name}-{lto}-{label}.elf"
    if path.exists():
        return path.read_bytes()
    FOLDER.mkdir(parents=True, exist_ok=True)
    compiling = [*front_end_flags(options), *compile_flags(options, lto), *extra.split()]
    linking = [word for flag in linker_flags(options, lto) for word in ("-Xlinker", flag)]
    if name in CXX_PROGRAMS:
        command = ["clang++", "-std=c++17", "-Oz", *c_programs.COMMON_FLAGS, *compiling, *linking]
        command += ["-shared", "-fPIC"] if name == "ninja" else []
        command += ["-fuse-ld=lld", "-Wl,--gc-sections", *cxx_sources(name), "-o", path]
        subprocess.run(command, capture_output=True)
    else:
        folder = FOLDER / name
        if not folder.exists():
            c_programs.lay_out(name, folder)
        flags = {"CFLAGS": " ".join(compiling), "LDFLAGS": " ".join(linking)}
        environment = {**os.environ, **flags, "LTO": "-flto" if lto else ""}
        done = subprocess.run(["sh", "build.sh"], cwd=folder, env=environment, capture_output=True)
        if done.returncode == 0:
            shutil.copy(folder / "program.elf", path)
    return path.read_bytes() if path.exists() else None


@functools.lru_cache(maxsize=2)
def with_inputs(plain: bytes) -> tuple[Checker, float]:
    start = time.process_time()
    checker = Checker(plain)
    checker.find_inputs()
    return checker, time.process_time() - start


def subjects(names: list[str]) -> Iterator[tuple[str, str | None, bytes]]:
    for name in names or [*c_programs.runnable(), *CXX_PROGRAMS]:
        for lto in [None] if name in CXX_PROGRAMS else [None, "full"]:
            yield name, lto, build(name, lto, "plain", {})


def title(name: str, lto: str | None) -> str:
    return f"{name}, {target_of(name)}" + (", LTO" if lto else "")


def target_of(name: str) -> str:
    return "x86-64" if name in CXX_PROGRAMS else c_programs.PROGRAMS[name]["target"]


def flipped(plain: bytes, count: int) -> Iterator[bytes]:
    """Copies with one bit changed. Every bit of every instruction is as likely as any other."""
    image, rng = LoadedImage(plain), random.Random(0)
    code = [each for each in image.code.values() if not each.operation.padding]
    for each in rng.choices(code, [each.size for each in code], k=count):
        address = each.address - image.base + rng.randrange(each.size)
        changed = bytearray(plain)
        changed[next(image.elf.address_offsets(address))] ^= 1 << rng.randrange(8)
        yield bytes(changed)


def sound_builds(name: str, lto: str | None, count: int) -> Iterator[tuple[str, bytes]]:
    """Builds under random sets of default options. Every other one has its own inline threshold."""
    for number in range(count):
        rng = random.Random(f"{name} {lto} {number}")
        options = option_safety.random_options(target_of(name), lto, rng)
        if number % 2:
            options["inline-threshold"] = rng.choice(THRESHOLDS)
        if image := build(name, lto, str(number), options):
            yield f"{title(name, lto)}, set {number}", image


def flips(count: int, names: list[str]) -> None:
    rows = [["Program", "Bytes of code", "Finding inputs", "Comparing", "Ran", "Flips noticed"]]
    for name, lto, plain in subjects(names):
        checker, finding = with_inputs(plain)
        start = time.process_time()
        covered = checker.compare(plain).covered
        comparing = time.process_time() - start
        noticed = sum(bool(checker.compare(each).details) for each in flipped(plain, count))
        size = sum(function.code_bytes for function in LoadedImage(plain).functions)
        times = [f"{finding:.1f} s", f"{comparing:.1f} s"]
        rows.append([title(name, lto), f"{size:,}", *times, percent(covered), f"{noticed}/{count}"])
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    print(markdown(rows))


def alarms(count: int, names: list[str]) -> None:
    rows, total = [["Program", "Builds", "Alarms", "Changed code that ran"]], Counter()
    for name, lto, plain in subjects(names):
        checker, _ = with_inputs(plain)
        results = {label: checker.compare(image) for label, image in sound_builds(name, lto, count)}
        for label, result in results.items():
            for difference in result.details[:2]:
                print(f"{label}: {difference.function}: {difference.sentence}", file=sys.stderr)
        raised = sum(bool(result.details) for result in results.values())
        ran = sum(result.changed_covered for result in results.values()) / len(results)
        total.update(builds=len(results), alarms=raised)
        rows.append([title(name, lto), str(len(results)), str(raised), percent(ran)])
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    print(markdown([*rows, ["All", str(total["builds"]), str(total["alarms"]), ""]]))


def rv32e(*flags: str) -> bytes:
    gcc = ["riscv64-unknown-elf-gcc", "-march=rv32emac", "-mabi=ilp32e", "-print-libgcc-file-name"]
    libgcc = subprocess.check_output(gcc, text=True).strip()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "a.c").write_text(RV32E_SOURCE)
        Path(scratch, "b.c").write_text("int note(int x) { return x; }")
        command = ["clang", "--target=riscv32-unknown-elf", "-march=rv32emc", "-mabi=ilp32e", "-Oz"]
        command += ["-nostdlib", "-fuse-ld=lld", "-Wl,-e,seventh", *flags, "a.c", "b.c", libgcc]
        subprocess.run(command, cwd=scratch, check=True)
        return Path(scratch, "a.out").read_bytes()


def shrink_wrapped() -> tuple[bytes, bytes]:
    """zlib under the first random set with which `-msave-restore` makes it fail under QEMU."""
    for number in range(50):
        options = option_safety.random_options("rv32imc", "full", random.Random(f"wrap {number}"))
        options = {
            n: v for n, v in options.items() if n not in ("save-restore", "enable-shrink-wrap")
        }
        image = build("deflate", "full", f"wrap{number}", options, "-msave-restore")
        running = ["qemu-riscv32", FOLDER / f"deflate-full-wrap{number}.elf", "20"]
        if image and subprocess.run(running, capture_output=True, timeout=60).returncode:
            return build("deflate", "full", "plain", {}), image
    sys.exit("This clang does not show the fault with shrink-wrapping.")


def faults() -> None:
    reruns = {"machine-outliner-reruns": "1"}
    cases = {"save-restore on RV32E": (rv32e(), rv32e("-msave-restore"))}
    cases["save-restore with shrink-wrapping on deflate, rv32imc, LTO"] = shrink_wrapped()
    for lto in (None, "full"):
        pair = build("yaml", lto, "plain", {}), build("yaml", lto, "reruns", reruns)
        cases[f"machine-outliner-reruns on {title('yaml', lto)}"] = pair
    for label, (plain, faulty) in cases.items():
        details = with_inputs(plain)[0].compare(faulty).details
        print(f"{label}:", f"{details[0].function}: {details[0].sentence}" if details else "MISSED")


def scale(paths: list[str]) -> None:
    """Give the smallest file first, since the memory is the most that the process has used."""
    rows = [["Image", "Bytes of code", "Finding inputs", "Comparing", "Memory", "Ran"]]
    for path in map(Path, paths):
        plain = path.read_bytes()
        checker, finding = with_inputs(plain)
        start = time.process_time()
        covered = checker.compare(plain).covered
        times = [f"{finding:.0f} s", f"{time.process_time() - start:.1f} s"]
        memory = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB"
        size = sum(function.code_bytes for function in LoadedImage(plain).functions)
        rows.append([path.name, f"{size:,}", *times, memory, percent(covered)])
    print(markdown(rows))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["faults"]:
            faults()
        case ["flips", *rest]:
            flips(int(rest[0]) if rest else 100, rest[1:])
        case ["alarms", *rest]:
            alarms(int(rest[0]) if rest else 28, rest[1:])
        case ["scale", *paths] if paths:
            scale(paths)
        case _:
            sys.exit(__doc__)
