"""A build whose image overflows its flash fails, and es_shrink makes it fit or says by how much."""

import json
import re
from pathlib import Path

import pytest

from tests.recording.support import shell, write
from tests.recording.test_configurations import MAIN, WORK
from tests.recording.test_whole_builds import is_same, own_warnings, rebuild, shrink  # noqa: F401
from tests.support import run

pytestmark = pytest.mark.slow

SCRIPT = "MEMORY { FLASH : ORIGIN = 0, LENGTH = %d } SECTIONS { .text : { *(.text*) } >FLASH }"
CLANG, GCC = "clang --target=thumbv7em-none-eabi", "arm-none-eabi-gcc -mcpu=cortex-m4"
BUILDS = {
    "lld": f"{CLANG} -O2 -DBOARD=1 -fno-unwind-tables -c work.c main.c; {CLANG} -fuse-ld=lld",
    "gcc": f"{GCC} -O2 -DBOARD=1 -c work.c main.c; {GCC}",
}
LINK = (
    " -nostdlib -Wl,-e,entry,--print-memory-usage,-Map=fw.map -T flash.ld work.o main.o -o fw.elf"
)


def too_small(project, kind, missing):
    """Returns the build, whose image overflows by `missing` bytes."""
    build = f"{BUILDS[kind]}{LINK}; llvm-objcopy -O binary fw.elf fw.bin"
    write(project, {"work.c": WORK, "main.c": MAIN, "flash.ld": SCRIPT % 9999})
    used = int(re.search(r"FLASH: +(\d+) B", shell(f"{build}; rm fw.*"))[1])
    write(project, {"flash.ld": SCRIPT % (used - missing)})
    return build


@pytest.mark.parametrize(("kind", "flags"), [("lld", []), ("gcc", ["--artifact=fw.bin"])])
def test_it_is_made_to_fit(project, kind, flags):
    build = too_small(project, kind, 4)
    result = shrink(*flags, build=build, builds=5)
    (region,) = result["regions"]
    assert region["baseline_bytes"] == region["length"] + 4
    assert result["fits"]
    assert not Path("fw.elf").exists()
    rebuild(build)
    assert is_same("fw.elf", "small/fw.elf")


def test_one_that_still_overflows_is_not_handed_over(project):
    build = too_small(project, "lld", 300)
    flags = ["--output_path=small", "--num_workers=1", "--max_builds=3", "--json"]
    done = run("es_shrink", *flags, "--", "sh", "-ec", build, expect=1)
    (region,) = json.loads(done.stdout)["regions"]
    assert -300 < region["free_bytes"] < 0
    assert not Path("small/fw.elf").exists()


TWO_IMAGES = f"""CC = {GCC} -O2 -DBOARD=1 -ffunction-sections
all: fw.elf boot.elf
%.elf: work.o main.o
\t$(CC) -nostdlib -Wl,-e,entry -T $(if $(filter fw,$*),flash,boot).ld $^ -o $@
"""


@pytest.mark.parametrize("artifacts", [["fw.elf"], ["fw.elf", "boot.elf"]])
def test_make_goes_on_to_the_links_after_an_overflow(project, artifacts):
    too_small(project, "gcc", 4)
    boot = (
        (SCRIPT % 4096)
        .replace("= 0,", "= 256,")
        .replace("} >FLASH }", "} >FLASH .extra : { *(.extra) } >FLASH }")
    )
    write(project, {"Makefile": TWO_IMAGES, "boot.ld": boot})
    result = shrink(*(f"--artifact={name}" for name in artifacts), build="make -B", builds=5)
    names = ["FLASH"] if len(artifacts) == 1 else [f"FLASH of {name}" for name in artifacts]
    assert [region["name"] for region in result["regions"]] == names
    rebuild("make -B")
    assert all(is_same(name, f"small/{name}") for name in artifacts)


def test_a_link_that_fails_for_another_reason_is_refused(project):
    build = too_small(project, "lld", 4)
    write(project, {"main.c": "int absent(void); int entry(void) { return absent(); }"})
    assert "The build failed" in shrink(build=build, builds=3, expect=1)


def test_the_check_for_ci_gives_the_regions_of_the_shipped_file(project):
    build = too_small(project, "gcc", 4)
    assert shrink(build=build, builds=5)["fits"]
    flags = ["--policy=small/policy.json", "--max_builds=0", "--output_path=ci", "--json"]

    def checked(build, expect):
        done = run("es_shrink", *flags, "--", "sh", "-ec", build, expect=expect)
        return json.loads(done.stdout)["regions"][0]["free_bytes"]

    assert checked(build, expect=0) >= 0
    # ship/ builds plainly what has other flags.
    assert checked(build.replace("cortex-m4", "cortex-m3"), expect=1) < 0
