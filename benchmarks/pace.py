"""Today's es_shrink beside an earlier release's, in half of that one's wall time.

python benchmarks/pace.py EARLIER_ES_SHRINK [PROGRAM ...]

It needs two idle cores. The earlier release searches for a fixed time. Today's then gets the limit
that should end the whole command in half the wall time. Each starts with no results in its cache.
"""

import json
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import programs
from shrink import PROJECTS, WORK, Checkout, with_empty_cache
from tables import percent, replace_table

EARLIER_MINUTES = {
    "gif-clang-lto-cortex-m0": 2,
    "bignum-clang-lto-rv32imc": 2,
    "minisat-clang-x86-64": 2,
    "tcl": 6,
}
_CHECKING_SHARE = 0.04  # Of the earlier wall time, left for the checks that that release lacks.

Build = tuple[Path, str, list[str]]  # A folder, its artifact and the command that makes it.


def small_program(variant: programs.Variant) -> Build:
    assert variant.recorded
    return variant.folder, programs.ARTIFACT, ["sh", "build.sh"]


def fresh_checkout(name: str) -> Build:
    checkout = Checkout.of(name, "paced")
    checkout.run("setup")
    return (
        checkout.folder,
        PROJECTS[name]["artifact"],
        [*shlex.split(PROJECTS[name]["build"]), "-j2"],
    )


def timed(program: str, lay_out: Callable[[], Build], minutes: float) -> dict:
    (folder, artifact, build), out = lay_out(), WORK / "pace"
    shutil.rmtree(out, ignore_errors=True)
    flags = [f"--artifact={artifact}", f"--output_path={out}", f"--max_minutes={minutes}", "--json"]
    environment, started = with_empty_cache(), time.monotonic()
    verdict = subprocess.check_output([program, *flags, "--", *build], cwd=folder, env=environment)
    return json.loads(verdict) | {"minutes": (time.monotonic() - started) / 60}


def main(earlier: str, *names: str) -> None:
    variants = {each.name: each for each in programs.variants()}
    rows = [["Program", "Baseline", "Earlier: minutes", "Builds", "Gain"]]
    rows[0] += ["Today: minutes", "Builds", "Gain"]
    for name in names or EARLIER_MINUTES:
        label, lay_out = f"{name}, clang, ThinLTO, x86-64", partial(fresh_checkout, name)
        if name in variants:
            label, lay_out = variants[name].label, partial(small_program, variants[name])
        before = timed(earlier, lay_out, limit := EARLIER_MINUTES.get(name, 2))
        outside_search = max(before["minutes"] - limit, 0) + _CHECKING_SHARE * before["minutes"]
        today = timed("es_shrink", lay_out, max(before["minutes"] / 2 - outside_search, 0.1))
        rows.append([label, f"{today['baseline_bytes']:,}"])
        for each in (before, today):
            rows[-1] += [f"{each['minutes']:.1f}", str(each["builds"]), percent(each["gain"])]
        print(rows[-1], flush=True)
    replace_table("pace", rows)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
