"""Runs programs built under random sets of default options, and compares them with plain clang.

python benchmarks/option_safety.py [BATCHES [FIRST]]
python benchmarks/option_safety.py results

A batch is ten new Csmith programs in one binary, on three targets, and one of the real programs.
Each is built under six sets of options, four with full LTO and two without. A set that fails is cut
down to the options that are needed, and printed. It exits with 1 if any behaviour differs.

`results` takes the sets that levers.py found instead, and builds each other program with them.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import c_programs
import levers

from es.compilers.clang.options import TABLE, compile_flags, front_end_flags, linker_flags
from es.policy.option_prior import measured

TARGETS = ["x86-64", "cortex-m4", "rv32imc", "aarch64", "cortex-m0"]
PROGRAMS_A_BATCH = 10
CSMITH = "csmith --no-argc --no-packed-struct --max-funcs 4 --max-block-depth 4 --concise"
SOURCE_BYTES = range(8_000, 40_000)
INCLUDES = "-Idriver -isystem/usr/include/csmith"
MODES = ["full", "full", None] * 2
NO_BUILD = "does not build"


def build(folder: Path, options: dict[str, str], lto: str | None) -> bool:
    linking = [word for flag in linker_flags(options, lto) for word in ("-Xlinker", flag)]
    compiling = [*front_end_flags(options), *compile_flags(options, lto)]
    flags = {"CFLAGS": " ".join(compiling), "LDFLAGS": " ".join(linking)}
    environment = {**os.environ, **flags, "LTO": "-flto" if lto else ""}
    built = subprocess.run(["sh", "build.sh"], cwd=folder, env=environment, capture_output=True)
    return built.returncode == 0


def behaviour(folder: Path, options: dict[str, str], lto: str | None, seconds: float = 60) -> str:
    """All that the program prints, and how it ends."""
    if not build(folder, options, lto):
        return NO_BUILD
    rounds = "1" if (folder / "all.c").exists() else "20"
    try:
        ran = subprocess.run(
            ["sh", "run.sh", rounds], cwd=folder, capture_output=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        return "does not end"
    return f"{ran.stdout.decode(errors='replace')}exit {ran.returncode}"


def random_options(target: str, lto: str | None, rng: random.Random) -> dict[str, str]:
    """Half of the sets start from the prior's best guess, since real results look like it."""
    triple = c_programs.target_flags(target)[0].removeprefix("--target=")
    beliefs = measured(TABLE, TABLE.offered(triple, lto), triple)
    best = {name: min(values, key=values.get) for name, values in beliefs.items()}
    start = {n: v for n, v in best.items() if beliefs[n][v][0] < 0} if rng.random() < 0.5 else {}
    return start | {n: rng.choice(list(beliefs[n])) for n in beliefs if rng.random() < 0.3}


def culprits(folder: Path, options: dict[str, str], lto: str | None, right: str) -> dict[str, str]:
    size = len(options)
    while size := size // 2:
        names = list(options)
        for start in range(0, len(names), size):
            fewer = {n: v for n, v in options.items() if n not in names[start : start + size]}
            options = fewer if behaviour(folder, fewer, lto) != right else options
    return options


def write_csmith(folder: Path, batch: int) -> list[str]:
    """Ten programs of moderate size that end at once, and a driver that calls them all."""
    shutil.copytree(c_programs.SUPPORT, folder / "driver")
    names: list[str] = []
    for seed in range(1000 * batch, 1000 * (batch + 1)):
        name = f"program_{seed}"
        command = [*CSMITH.split(), "--seed", str(seed)]
        source = subprocess.check_output(command, cwd=folder, text=True)
        (folder / f"{name}.c").write_text(f"#define main {name}\n{source}")
        if len(source) in SOURCE_BYTES and _ends_at_once(folder, name):
            names.append(name)
        if len(names) == PROGRAMS_A_BATCH:
            break
    return _with_driver(folder, names)


def _with_driver(folder: Path, names: list[str]) -> list[str]:
    calls = "".join(f"  int {name}(void);\n  {name}();\n" for name in names)
    (folder / "all.c").write_text(f"void exercise(void) {{\n{calls}}}\n")
    return [f"{name}.c" for name in [*names, "all"]]


def _ends_at_once(folder: Path, name: str) -> bool:
    sources = [*_with_driver(folder, [name]), "driver/main.c", "driver/hosted.c"]
    compiling = ["clang", "-w", "-fuse-ld=lld", *INCLUDES.split(), *sources]
    subprocess.run([*compiling, "-o", "one"], cwd=folder, check=True)
    try:
        subprocess.run(["./one", "1"], cwd=folder, capture_output=True, timeout=0.2, check=True)
    except subprocess.SubprocessError:
        return False
    return True


def compare(folder: Path, target: str, label: str, programs: int, tally: Counter) -> None:
    seeds = (random.Random(f"{label} {target} {turn}") for turn in range(len(MODES)))
    sets = [(random_options(target, lto, rng), lto) for lto, rng in zip(MODES, seeds, strict=True)]
    compare_under(sets, folder, target, label, programs, tally)


def compare_under(
    sets: Iterable[tuple[dict[str, str], str | None]],
    folder: Path,
    target: str,
    label: str,
    programs: int,
    tally: Counter,
) -> None:
    right = behaviour(folder, {}, None, seconds=20)
    kind = label.split()[0]
    if not right.endswith("exit 0"):
        print(f"{label} on {target} is skipped: with plain clang it gives {right[-40:]!r}")
        return
    for options, lto in sets:
        seen = behaviour(folder, options, lto)
        if seen == right:
            tally[f"{kind} runs that agree, {target}"] += programs
            continue
        fault = "builds that fail" if seen == NO_BUILD else "differences"
        tally[fault] += 1
        print(f"{fault}: {label}, {target}, LTO {lto}: {culprits(folder, options, lto, right)}")


def main(batches: int = 9, first: int = 0) -> bool:
    tally: Counter[str] = Counter()
    real = c_programs.runnable("train", "held_out", "suite")
    for batch in range(first, first + batches):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "csmith")
            sources = write_csmith(folder, batch)
            for turn in range(3):
                target = TARGETS[(3 * batch + turn) % len(TARGETS)]
                c_programs.write_scripts(folder, target, sources, INCLUDES)
                compare(folder, target, f"Csmith batch {batch}", len(sources) - 1, tally)
            name = real[batch % len(real)]
            folder = c_programs.lay_out(name, Path(scratch, name))
            compare(folder, c_programs.PROGRAMS[name]["target"], f"Real {name} {batch}", 1, tally)
        print(f"After batch {batch}: {dict(sorted(tally.items()))}", flush=True)
    return bool(tally) and not tally["differences"]


def results() -> bool:
    tally: Counter[str] = Counter()
    names = c_programs.runnable()
    for target in TARGETS:
        found = {
            path: (
                json.loads(path.read_text())["options"],
                None if "-plain/" in str(path) else "full",
            )
            for name in names
            if c_programs.PROGRAMS[name]["target"] == target
            for path in sorted(levers.WORK.glob(f"{name}-*/small/policy.json"))
        }
        for name in names:
            sets = [each for path, each in found.items() if f"/{name}-" not in str(path)]
            with tempfile.TemporaryDirectory() as scratch:
                folder = c_programs.lay_out(name, Path(scratch, name), target)
                compare_under(sets, folder, target, f"Real {name}", 1, tally)
        print(f"After {target}: {dict(sorted(tally.items()))}", flush=True)
    return bool(tally) and not tally["differences"]


if __name__ == "__main__":
    passed = results() if sys.argv[1:] == ["results"] else main(*map(int, sys.argv[1:]))
    sys.exit(0 if passed else 1)
