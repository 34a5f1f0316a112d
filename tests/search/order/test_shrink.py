"""es_shrink --levers order from end to end, and builds through its ship/ after edits."""

import json
import shutil
from pathlib import Path

import pytest

from es.policy.file import read_policy
from es.search.checkpoint import migrate_identity
from tests.recording.support import shell, write
from tests.search.order.support import (
    CLANG,
    FAR_CALLS,
    GCC,
    MAIN,
    SCRIPT,
    START,
    addresses,
    need,
    status_of,
)
from tests.support import command, run

MAKEFILE = """\
CC = {compiler}
app: start.o main.o far.o
\t$(CC) -T board.ld -Wl,--gc-sections,-Map=app.map $^ -o $@
-include small/ship/ship.mk"""
FILES = {"start.S": START, "far.c": FAR_CALLS, "main.c": MAIN, "board.ld": SCRIPT}


def shrink(*flags, build="make -B"):
    words = ["--output_path=small", "--num_workers=1", "--json", *flags, "--", *build.split()]
    return json.loads(run("es_shrink", *words).stdout)


def make():
    """Returns what the build printed besides its commands."""
    return shell("make -s -B 2>&1")


def is_ordered():
    at = addresses("app")
    return not at["count"] < at["wall"] < at["work"]


@pytest.fixture(scope="module")
def shrunk(enter):
    write(folder := enter(), {**FILES, "Makefile": MAKEFILE.format(compiler=CLANG)})
    return folder, shrink("--levers=order", "--max_builds=1")


@pytest.fixture
def checkout(shrunk, enter):
    """A copy of the shrunk project elsewhere, as the current folder."""
    left_out = shutil.ignore_patterns(".recording", ".built")
    return shutil.copytree(shrunk[0], enter(), ignore=left_out, dirs_exist_ok=True)


def test_a_build_through_ship_gives_the_very_file(shrunk, checkout):
    result = shrunk[1]
    assert result["levers"] == {"order": result["baseline_bytes"] - result["policy_bytes"]}
    assert result["levers"]["order"] >= 2 * 24
    assert "order" in Path("small/report.html").read_text()
    assert make() == ""
    assert Path("app").read_bytes() == Path("small/app").read_bytes()
    assert status_of("./app") == 0
    shell("ES_SHIP=off make -B")
    assert not is_ordered()


def test_a_new_function_and_new_start_up_code_keep_the_gain(checkout):
    added = "APART int more(void) { return port; }\nAPART int work(void) { more();"
    start = START.replace(".text.start", ".text.reset") + '\n.section .text.idle,"ax"\nidle: wfi'
    write(checkout, {"far.c": FAR_CALLS.replace("APART int work(void) {", added), "start.S": start})
    assert make() == ""
    assert is_ordered() and addresses("app")["_start"] == [0x10000]
    assert status_of("./app") == 0


def test_a_source_that_now_measures_a_function_gets_the_plain_order(checkout):
    measures = "int bytes(void) { return (char *)work - (char *)wall; }"
    write(checkout, {"far.c": f"{FAR_CALLS}\n{measures}"})
    assert "far.c has changed in code that tuning must protect" in make()
    assert not is_ordered()


@pytest.mark.slow
def test_a_link_that_cannot_take_the_order_warns(checkout):
    (listing,) = Path("small/ship/flags").glob("order-*.txt")
    listing.write_text(".text.gone far\n")
    assert "is linked in its plain order, since no section" in make()
    assert status_of("./app") == 0


@pytest.mark.slow
def test_the_order_survives_a_resume_and_a_check_of_the_budget(shrunk, monkeypatch):
    folder, result = shrunk
    monkeypatch.chdir(folder)
    monkeypatch.setenv("ES_SHIP", "off")
    order = read_policy(Path("small/policy.json")).order
    for builds in (3, 0):
        again = shrink("--levers=order", f"--max_builds={builds}")
        assert again["policy_bytes"] == result["policy_bytes"]
        assert read_policy(Path("small/policy.json")).order == order


@pytest.mark.slow
def test_es_cc_gives_the_order_through_the_folder_beside_the_policy(checkout):
    shutil.move("small", "kept")
    shell(f"make -B CC='{command('es_cc')[0]} --policy=kept/policy.json {CLANG}'")
    assert Path("app").read_bytes() == Path("kept/app").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("compiler", [f"{GCC} -flto", f"{CLANG} -flto=thin"], ids=["gcc", "clang"])
def test_it_is_on_by_default_also_with_lto_in_one_command(enter, compiler):
    need(compiler.split()[0])
    build = f"{compiler} -T board.ld start.S main.c far.c -o app"
    kept = FAR_CALLS.replace("noinline", "noipa" if GCC in compiler else "noinline, used")
    write(enter(), {**FILES, "far.c": kept, "build.sh": build})
    result = shrink("--max_builds=4", build="sh build.sh")
    assert result["levers"]["order"] > 0
    assert shell('PATH="$PWD/small/ship/bin:$PATH" sh build.sh 2>&1') == ""
    assert addresses("app")["work"] == addresses("small/app")["work"]
    assert status_of("./app") == 0


@pytest.mark.slow
def test_an_image_that_overflows_its_flash_can_come_to_fit(shrunk, enter):
    length = shrunk[1]["baseline_bytes"] - 20
    regions = f"MEMORY {{ ROM : ORIGIN = 0x10000, LENGTH = {length}  RAM : o = 0x80000, l = 1K }}"
    sections = ".text : { *(.text*) } >ROM  .bss : { __global_pointer$ = .; *(.*bss*) } >RAM"
    script = f"{regions}\nSECTIONS {{ {sections} }}"
    write(enter(), {**FILES, "Makefile": MAKEFILE.format(compiler=CLANG), "board.ld": script})
    assert shrink("--artifact=app", "--levers=order", "--max_builds=1")["fits"]
    assert make() == ""
    assert Path("app").read_bytes() == Path("small/app").read_bytes()


def test_a_run_from_before_the_lever_resumes_with_it():
    stored = {"--policy": "p", "--levers": ["inlining", "options"], "--allow": []}
    wanted = {**stored, "--levers": ["inlining", "options", "order"]}
    assert migrate_identity(stored, wanted) == wanted
    assert migrate_identity(wanted, stored) == wanted
