"""What the order of the link saves on small real C programs, after the other levers or alone.

python benchmarks/order.py                  # RV32IMC, with clang and full LTO
python benchmarks/order.py --gcc --no_lto   # the same with gcc and GNU ld
python benchmarks/order.py --gzip           # the gzipped image, on each program's own target

Each program is shrunk, and then built through its ship/ folder. That build must have the reported
size and print the plain checksum.
"""

import argparse
import json
import os
import shutil
import subprocess
from pathlib import Path

import c_programs
import projects

from es.binaries.image_size import image_bytes
from es.policy.file import read_policy

PROGRAMS = ("bignum", "deflate", "gif", "lz4", "yaml")  # The others need a C library.
GZIPPED = "llvm-objcopy --strip-sections {output} - | gzip -9 | wc -c"


def measure(name: str, arguments: argparse.Namespace) -> dict[str, object]:
    target = arguments.target or (
        c_programs.PROGRAMS[name]["target"] if arguments.gzip else "rv32imc"
    )
    folder = projects.ROOT / "order" / name
    shutil.rmtree(folder, ignore_errors=True)
    c_programs.lay_out(name, folder, target)
    variables = os.environ | ({"GCC": "1"} if arguments.gcc else {})
    variables |= {"LTO": ""} if arguments.no_lto else {}

    def output(*words: str, **more: str) -> str:
        return subprocess.check_output(words, cwd=folder, env=variables | more, text=True)

    def size() -> int | None:
        if arguments.gzip:
            return int(output("sh", "-c", GZIPPED.format(output="program.elf")))
        return image_bytes((folder / "program.elf").read_bytes(), with_data=True)

    flags = [f"--levers={arguments.levers}", f"--max_builds={arguments.max_builds}"]
    flags += [f"--size_command={GZIPPED}"] * arguments.gzip
    flags += ["--output_path=small", "--num_workers=1", "--json"]
    result = json.loads(output("es_shrink", *flags, "--", "sh", "build.sh"))
    checksum = output("sh", "run.sh", "2")
    output("sh", "build.sh", PATH=f"{Path(folder, 'small/ship/bin')}:{os.environ['PATH']}")
    if (size(), output("sh", "run.sh", "2")) != (result["policy_bytes"], checksum):
        raise SystemExit(f"The build of {name} through ship/ is not the one that was reported.")
    has_order = read_policy(folder / "small/policy.json").order  # A later check may take it out.
    after, saved = result["policy_bytes"], result["levers"]["order"] if has_order else 0
    return {
        "Program": name,
        "Target": target,
        "Plain": f"{result['baseline_bytes']:,}",
        "Before the order": f"{after + saved:,}",
        "After": f"{after:,}",
        "Saved": saved / (after + saved),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("programs", nargs="*", default=PROGRAMS)
    parser.add_argument("--target", choices=c_programs.TARGETS)
    parser.add_argument("--levers", default="order")
    parser.add_argument("--max_builds", type=int, default=2)
    for switch in ("--gcc", "--no_lto", "--gzip"):
        parser.add_argument(switch, action="store_true")
    arguments, shares = parser.parse_args(), []
    for name in arguments.programs:
        row = measure(name, arguments)
        if not shares:
            print(f"| {' | '.join(row)} |\n|---|---|--:|--:|--:|--:|")
        *cells, share = row.values()
        shares.append(share)
        print(f"| {' | '.join(cells)} | {share:.2%} |", flush=True)
    print(f"\nThe mean is {sum(shares) / len(shares):.2%}.")


if __name__ == "__main__":
    main()
