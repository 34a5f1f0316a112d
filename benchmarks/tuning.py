"""The tuner's figures in docs/benchmarks.md. Finished runs are kept, so each step can run alone.

python benchmarks/tuning.py tune re2 ninja-icf    # tune; without names, every case
python benchmarks/tuning.py rebuild re2           # rebuild from source with es_cc, and link
python benchmarks/tuning.py ninja ninja-icf       # gzipped size, ninja's own tests, run time
python benchmarks/tuning.py survival              # stale decisions, and a short retuning
python benchmarks/tuning.py overhead              # the tuner's own CPU time and memory
python benchmarks/tuning.py plot                  # docs/tuning.svg

ES_BENCH_WORKERS limits the cores that are used.
"""

import difflib
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import projects
from tables import plot_gains

from es.binaries.image_size import image_bytes
from es.compilers.clang.attributes import FULL_COST
from es.compilers.clang.corpus import DESCRIPTION_FILE, Corpus
from es.compilers.clang.toolchain import find_toolchain
from es.distributed.local import LocalPool
from es.jobs import Output
from es.linkers.linker import LLD
from es.policy.file import read_policy
from es.policy.policy import COMPILER
from es.project.catalog import Catalog
from es.project.link import LinkPlan
from es.project.linker import LinkRunner
from es.runs.directory import read_metrics

HERE = Path(__file__).absolute().parent
RUNS = projects.ROOT.absolute() / "tuning"
WORKERS = int(os.environ.get("ES_BENCH_WORKERS", os.cpu_count()))
GC = "clang++ -fuse-ld=lld -Wl,--gc-sections {objects} -o {output}"
ICF = GC.replace("sections", "sections,--icf=all")
# The C and C++ libraries are left unresolved: tuning does not change them.
FIRMWARE = (
    f"ld.lld --gc-sections --unresolved-symbols=ignore-all -T {HERE}/firmware/flash.ld "
    "{objects} -o {output}"
)


class Case(NamedTuple):
    project: str
    compiles: int
    link: str | None = None
    target: str = "host"
    flags: tuple[str, ...] = ()
    main: Path | None = None


CASES = {
    "re2": Case("re2", 2100),
    "yaml-cpp": Case("yaml-cpp", 2100),
    "leveldb": Case("leveldb", 2100),
    "ninja": Case("ninja", 2100),
    "box2d": Case("box2d", 2100),
    "lua": Case("lua", 230),
    "re2-aarch64": Case("re2", 200, target="aarch64"),
    "jsoncpp-cortex-m4": Case(
        "jsoncpp",
        80,
        FIRMWARE,
        "cortex-m4",
        ("-DJSON_USE_EXCEPTION=0",),
        HERE / "firmware/main.cpp",
    ),
    "ninja-gc": Case("ninja", 195, GC),
    "ninja-icf": Case("ninja", 840, ICF),
    "ninja-thinlto": Case("ninja", 195, ICF, flags=("-flto=thin",)),
    "ninja-lto": Case("ninja", 600, ICF, flags=("-flto",)),
}
# Linked as one, these make a project of over 300 modules.
MANY = (
    "cppunit",
    "graphite2",
    "leveldb",
    "libebml",
    "libyaml",
    "jansson",
    "box2d",
    "lua",
    "zlib",
    "woff2",
    "yaml-cpp",
    "ninja",
)


def commands(case: Case) -> list[dict]:
    entries = projects.commands(case.project, case.target, case.flags)
    if case.main:
        arguments = [*entries[0]["arguments"][:-1], str(case.main)]
        entries.append({**entries[0], "file": str(case.main), "arguments": arguments})
    return entries


def corpus(name: str) -> Path:
    case, folder = CASES[name], RUNS / f"{name}.corpus"
    if not case.flags:
        return projects.corpus(case.project, case.target)
    if not (folder / DESCRIPTION_FILE).exists():
        RUNS.mkdir(parents=True, exist_ok=True)
        database = RUNS / f"{name}.commands.json"
        database.write_text(json.dumps(commands(case)))
        making = ["es_corpus", "--compile_commands", database, "--output_path", folder]
        subprocess.run(making, check=True, stdout=sys.stderr)
    return folder


def result_of(name: str, command: str, *arguments: object, link: str | None = None) -> dict:
    """A command's --json, with the peak memory of its largest process and the CPU time of all."""
    kept = RUNS / f"{name}.json"
    if not kept.exists():
        RUNS.mkdir(parents=True, exist_ok=True)
        words = [command, *map(str, arguments), f"--num_workers={WORKERS}", "--json"]
        process = subprocess.Popen(
            words + [f"--link_command={link}"] * bool(link), stdout=subprocess.PIPE
        )
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{command} failed for {name}.")
        used = {"cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mib": usage.ru_maxrss >> 10}
        kept.write_text(json.dumps(json.loads(printed) | used))
    return json.loads(kept.read_text())


def tuned(name: str, folder: Path, compiles: int, link: str | None, *more: object) -> dict:
    options = ("--corpus", folder, "--output_path", RUNS / name, "--max_compiles", compiles)
    return result_of(name, "es_tune", *options, *more, link=link)


def tune(*names: str) -> None:
    for name in names or CASES:
        result = tuned(name, corpus(name), CASES[name].compiles, CASES[name].link)
        before = result["baseline_bytes"]
        print(
            f"{name}: {before:,} -> {result['policy_bytes']:,} bytes ({result['gain']:.1%}); "
            f"best threshold {1 - result['threshold_bytes'] / before:.1%}; "
            f"{result['compiles']:,} compiles, {result['compiler_cpu_seconds']:.0f} CPU s; "
            f"{result['decisions']} decisions; unused: {result['unused_options']}"
        )


def image(name: str, is_tuned: bool) -> Path:
    """The tuned image is built from source by es_cc; the plain one from the corpus."""
    case, toolchain = CASES[name], find_toolchain()
    kept = RUNS / f"{name}.{'tuned' if is_tuned else 'plain'}" / "ninja"
    if kept.exists():
        return kept
    objects = from_source(case, RUNS / name / "policy.json") if is_tuned else from_corpus(name)
    is_lto = any(flag.startswith("-flto") for flag in case.flags)
    flags = LLD.llvm_flags([FULL_COST]) if is_tuned and is_lto else []
    with LinkRunner(toolchain, case.link).linked(LinkPlan(objects, tuple(flags))) as (linked, *_):
        kept.parent.mkdir(exist_ok=True)
        shutil.copy(linked, kept)
    return kept


def from_source(case: Case, policy: Path) -> dict[str, bytes]:
    objects = {}
    with tempfile.TemporaryDirectory() as scratch:
        for entry in commands(case):
            output = Path(scratch, "module.o")
            command = ["es_cc", "--policy", policy, *entry["arguments"], "-o", output]
            subprocess.run(command, cwd=entry["directory"], check=True)
            objects[entry["file"].lstrip("/")] = output.read_bytes()
    return objects


def from_corpus(name: str) -> dict[str, bytes]:
    toolchain = find_toolchain()
    modules = Corpus(corpus(name), toolchain).modules
    with LocalPool(toolchain, WORKERS) as pool:
        results = pool.run([module.job(COMPILER, Output.OBJECT) for module in modules])
    return {module.name: result.object for module, result in zip(modules, results, strict=True)}


def rebuild(*names: str) -> None:
    for name in names or CASES:
        promised = json.loads((RUNS / f"{name}.json").read_text())["policy_bytes"]
        built = image_bytes(image(name, is_tuned=True).read_bytes())
        print(f"{name}: es_tune reported {promised:,} bytes; from source, {built:,}")


def ninja(*names: str) -> None:
    tests = projects.tree("ninja").absolute() / "misc" / "output_test.py"
    work = RUNS / "workload"
    work.mkdir(exist_ok=True)
    edges = (f"build out/{i}.o: cc out/{i // 2}.o | out/{i // 3}.o\n" for i in range(1, 20_000))
    rule = "rule cc\n  command = cc -c $in -o $out\nbuild out/0.o: cc\n"
    (work / "build.ninja").write_text(rule + "".join(edges))
    for name in names or [name for name in CASES if name.startswith("ninja-")]:
        images = [image(name, is_tuned) for is_tuned in (False, True)]
        rounds = [[cpu_seconds([each, "-C", work, "-n"]) for each in images] for _ in range(9)]
        for each, seconds in zip(images, zip(*rounds, strict=True), strict=True):
            subprocess.run(["llvm-strip", each, "-o", work / "stripped"], check=True)
            zipped = len(gzip.compress((work / "stripped").read_bytes()))
            size = image_bytes(each.read_bytes())
            print(f"{each.parent.name}: {size:,} bytes, {zipped:,} gzipped, {min(seconds):.3f} s")
        subprocess.run([sys.executable, tests], cwd=images[1].parent, check=True)


def cpu_seconds(command: list) -> float:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime


def survival(*which: str) -> None:
    """Takes ninja-icf's decisions to the next release, and clang 19's decisions to clang 22."""
    if not which or "release" in which:
        old, folder = RUNS / "ninja-icf" / "policy.json", projects.corpus("ninja-next")
        stale("stale-release", old, folder)
        result = tuned("retuned", folder, 150, ICF, "--policy", old)
        lines = (path.read_text().splitlines() for path in (old, RUNS / "retuned" / "policy.json"))
        changed = [line[0] for line in difflib.unified_diff(*lines, n=0) if '"callee"' in line]
        print(
            f"retuned in {result['compiles']} compiles: {result['gain']:.1%}; "
            f"{changed.count('+')} lines added, {changed.count('-')} removed"
        )
    if not which or "clang" in which:
        folder = RUNS / "clang-19.corpus"
        if not (folder / DESCRIPTION_FILE).exists():
            entries = commands(CASES["ninja-icf"])
            for entry in entries:
                entry["arguments"][0] += "-19"
            (RUNS / "clang-19.commands.json").write_text(json.dumps(entries))
            making = [
                "--compile_commands",
                RUNS / "clang-19.commands.json",
                "--output_path",
                folder,
            ]
            subprocess.run(["es_corpus", *making], check=True, stdout=sys.stderr)
        result = tuned("clang-19", folder, 195, ICF, "--clang_path", "clang-19")
        print(f"tuned with clang 19: {result['gain']:.1%}")
        stale("stale-clang", RUNS / "clang-19" / "policy.json", corpus("ninja-icf"))


def stale(name: str, policy: Path, folder: Path) -> None:
    result = result_of(
        name, "es_eval", "--policy", policy, "--corpora", folder, "--thresholds=", link=ICF
    )
    decisions = read_policy(policy).decisions
    count = Catalog(Corpus(folder, find_toolchain()).modules).count_applicable(decisions)
    print(f"{name}: {result['gain']:.1%}; {count} of {len(decisions)} decisions apply")


def overhead() -> None:
    folder, names = RUNS / "many.corpus", []
    folder.mkdir(parents=True, exist_ok=True)
    for project in MANY:
        part = projects.corpus(project).absolute()
        if not (folder / project).exists():
            shutil.copytree(part, folder / project)
        listed = json.loads((part / DESCRIPTION_FILE).read_text())["modules"]
        names += [f"{project}/{name}" for name in listed]
    (folder / DESCRIPTION_FILE).write_text(json.dumps({"modules": names, "has_thinlto": False}))
    tuned("many", folder, 6 * len(names), None)
    for name in ("lua", "leveldb", "ninja", "many"):
        result = json.loads((RUNS / f"{name}.json").read_text())
        compilers = result["compiler_cpu_seconds"]
        print(
            f"{name}: {result['corpora'][0]['modules']} modules, {result['call_sites']:,} sites, "
            f"{result['gain']:.1%}; clang {compilers:.0f} CPU s, es_tune "
            f"{result['tuner_cpu_seconds'] / compilers:.1%} of that, and with its slots and links "
            f"{result['cpu_seconds'] / compilers - 1:.1%}; peak {result['peak_mib']} MiB"
        )


def plot() -> None:
    curves = {
        name: [(s["compiles"], 100 * (1 - s["best_bytes"] / s["baseline_bytes"])) for s in steps]
        for name in CASES
        if (steps := read_metrics(RUNS / name))
    }
    plot_gains("tuning.svg", "compiles", curves)


if __name__ == "__main__":
    STEPS = {step.__name__: step for step in (tune, rebuild, ninja, survival, overhead, plot)}
    if len(sys.argv) < 2 or sys.argv[1] not in STEPS:
        sys.exit(__doc__)
    STEPS[sys.argv[1]](*sys.argv[2:])
