"""es_shrink on whole firmware images, each with its own build system.

python benchmarks/firmware.py [--max_builds 60] [PROJECT ...]

The baseline is the plain build at -Os or -Oz, whichever is smaller. The result is built again in
another folder with ship/. The script fails unless that image is the one that es_shrink left, byte
for byte, and runs in QEMU. Beside the packages of shrink.py, it needs qemu-system-x86
and binutils-aarch64-linux-gnu.
"""

import argparse
import json
import os
import shutil
import subprocess
from pathlib import Path

from shrink import OUT, PROJECTS, WORK, Checkout, shrink
from tables import percent, replace_table

NAMES = [name for name, project in PROJECTS.items() if "firmware" in project]


def plain_bytes(name: str, level: str) -> int:
    os.environ["LEVEL"] = level
    plain = Checkout.of(name, "plain")
    plain.run("setup")
    plain.run("build")
    return plain.checked_bytes()


def loaded(image: Path) -> bytes:
    """An ELF file's debug information names the folder of its build."""
    if image.suffix == ".bin":
        return image.read_bytes()
    return subprocess.check_output(["llvm-objcopy", "-O", "binary", image, "-"])


def measure(name: str, max_builds: int) -> list[str]:
    baseline, level = min((plain_bytes(name, level), level) for level in ("-Os", "-Oz"))
    os.environ["LEVEL"] = level
    tuned, again = Checkout.of(name, "tuned"), Checkout.of(name, "ships")
    tuned.run("setup")
    verdict, _ = shrink(tuned, max_builds)
    shutil.copytree(tuned.folder / OUT / "ship", again.folder / OUT / "ship")
    again.run("adopt", line=" ".join(verdict["ship_lines"]))
    again.run("build")
    if loaded(again.folder / again.project["artifact"]) != loaded(
        tuned.folder / verdict["artifact"]
    ):
        raise SystemExit(f"{name}: the build through ship/ is not the file that es_shrink left.")
    result = again.checked_bytes()
    sizes = [f"{baseline:,}", f"{result:,}", percent(1 - result / baseline)]
    return [f"{name}: {PROJECTS[name]['about']}", f"`{level}`", str(max_builds), *sizes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROJECT")
    parser.add_argument("--max_builds", type=int, default=60)
    options = parser.parse_args()
    stored = {name: WORK / name / "firmware.json" for name in NAMES}
    for name in options.names or NAMES:
        row = measure(name, options.max_builds)
        stored[name].write_text(json.dumps(row))
        print(*row, sep=" | ", flush=True)
    rows = [json.loads(path.read_text()) for path in stored.values() if path.exists()]
    replace_table("firmware", [["Image", "Level", "Builds", "Baseline", "Result", "Gain"], *rows])


if __name__ == "__main__":
    main()
