"""Builds with several links, images or steps. Each result must equal a rebuild through ship/."""

import json
from pathlib import Path

import pytest

from es.policy.file import write_policy
from es.policy.policy import Policy
from tests.recording.support import need_private_view, proven, shell, sources_of, write
from tests.support import run

pytestmark = pytest.mark.slow

STEPS = "#include <stdio.h>\n" + "".join(
    f"int step{n}(char *a, char *b) {{ return puts(a + {n}) * puts(b) + puts(a) + puts(b); }}\n"
    for n in range(8)
)
HANDLERS = {
    "work.c": STEPS + 'void on_tick(void) { puts("tick"); }\nextern const unsigned long table[];\n'
    "int main(void) { ((void (*)(void))table[0])(); }",
    "empty.c": "const unsigned long table[] = {1};",
    "row.awk": 'BEGIN { print "const unsigned long table[] = {" } $0 ~ wanted { print "0x" $1 "," }'
    ' END { print "};" }',
    "Makefile": """CFLAGS = -Os
app: work.o table.o ; $(CC) -no-pie $^ -o $@
first.elf: work.o empty.o ; $(CC) -no-pie $^ -o $@
table.c: first.elf ; nm $< | awk -v wanted='$(WANTED)' -f row.awk >$@""",
}
OUTLINE = Policy(options={"x86-outliner-threshold": "4"})


def shrink(*flags, build, builds=0, expect=0):
    """With no builds, it applies a policy that changes the code."""
    write_policy(OUTLINE, Path("given.json"))
    own = ["--output_path=small", "--num_workers=1", f"--max_builds={builds}", "--json"]
    own += [] if builds else ["--policy=given.json"]
    done = run("es_shrink", *own, *flags, "--", "sh", "-ec", build, expect=expect)
    return done.stderr if expect else json.loads(done.stdout)


def rebuild(build):
    """Returns its messages."""
    return shell(f'export PATH="$PWD/small/ship/bin:$PATH"; {{ {build}; }} 2>&1')


def is_same(one, other):
    return Path(one).read_bytes() == Path(other).read_bytes()


@pytest.fixture(autouse=True)
def own_warnings(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))


@pytest.mark.parametrize("compiler", ["clang", "gcc"])
def test_a_table_of_handlers_is_right_in_every_file_that_is_checked(project, compiler):
    need_private_view()
    write(project, HANDLERS)
    build = f"make -sB CC={compiler} WANTED=on_tick"
    check = 'test "$({output})" = tick || { >stale; false; }'
    result = shrink(
        "--artifact=app", "--allow=unwind", "--check_command", check, build=build, builds=3
    )
    assert result["policy_bytes"] < result["baseline_bytes"]
    assert not Path("stale").exists()
    assert rebuild(build) == ""
    assert is_same("app", "small/app")


@pytest.mark.parametrize(("wanted", "pays"), [("on_tick", False), (" [Tt] ", True)])
def test_a_trial_pays_only_for_a_table_that_can_grow(project, pool, wanted, pays):
    need_private_view()
    write(project, HANDLERS)
    link = proven(pool, f"make -s CC=clang WANTED='{wanted}'", "app").link
    assert (link.fixed_extra_bytes is None) == pays
    assert len(link.jobs) == 4


def test_two_images_of_one_name_share_a_result(project):
    main = (
        "int step%d(char *, char *); int main(int n, char **v) { return n > 5 && step%d(*v, *v); }"
    )
    write(project, {"work.c": STEPS, "boot.c": main % (1, 1), "app.c": main % (2, 2)})
    build = """mkdir -p boot app; clang -Oz -c work.c boot.c app.c; for n in boot app; do
        clang $n.o work.o -o $n/fw.elf; llvm-objcopy -O binary $n/fw.elf $n/fw.bin; done"""
    flags = ["--artifact=boot/fw.bin", "--artifact=app/fw.bin"]
    result = shrink(*flags, "--check_command=cksum <{output} >>checked", build=build, builds=3)
    assert result["policy_bytes"] == sum(each["policy_bytes"] for each in result["artifacts"])
    assert all(each["policy_bytes"] < each["baseline_bytes"] for each in result["artifacts"])
    assert rebuild(build) == ""
    for name in ("boot/fw.bin", "boot/fw.elf", "app/fw.bin", "app/fw.elf"):
        assert is_same(name, f"small/{name}")
    assert shell("cksum <app/fw.bin") in Path("checked").read_text()


COPIED = """rm -rf out; mkdir out; cp work.c main.c lib/*.c b.h b.ld out
    (cd out; clang -Oz -g -include b.h -c work.c main.c answer.c base.c
    clang -fuse-ld=lld -T b.ld *.o -o app; cp app ..); rm -r out"""
VIA_ASSEMBLY = """for n in work main lib/answer lib/base; do
    clang -Oz -S $n.c -o $n.s; clang -c $n.s -o $n.o; rm $n.s; done
    clang work.o main.o lib/answer.o lib/base.o -o app"""


@pytest.mark.parametrize("build", [COPIED, VIA_ASSEMBLY], ids=["deleted folder", "via assembly"])
def test_a_build_that_deletes_what_it_compiled(project, build):
    script = "SECTIONS { .own : { *(.own) } } INSERT AFTER .text;"
    write(project, {"work.c": STEPS, "b.h": "#define BASE 50", "b.ld": script})
    result = shrink("--artifact=app", "--allow=unwind", build=build, builds=3)
    assert result["policy_bytes"] < result["baseline_bytes"]
    assert rebuild(build) == ""
    assert is_same("app", "small/app")


def test_a_source_that_the_line_misses_is_named_in_the_build(project):
    write(project, {"work.c": STEPS})
    build = '"${OTHER:-clang}" -Oz -c work.c; clang -Oz work.o main.c lib/*.c -o app'
    shrink(build=build)
    by_path = shell("command -v clang").strip()
    assert "work.o was not compiled through this folder" in rebuild(f"OTHER={by_path}; {build}")
    assert rebuild(build) == ""


MAIN = "int step1(char *, char *); int main(int n, char **v) { return n > 5 && step1(*v, *v); }"
OBJECTS = "clang -Oz -c work.c boot.c app.c"
TO_RAW = "llvm-objcopy -O binary"
SUM = f"{TO_RAW} fw.elf raw; cksum <raw >sum; llvm-objcopy --update-section .sum=sum fw.elf"


@pytest.fixture
def two_programs(project):
    app = MAIN + '__attribute__((section(".sum"))) const char sum[32] = "none";'
    write(project, {"work.c": STEPS, "boot.c": MAIN.replace("5", "6"), "app.c": app})


def handed_over(artifact, build):
    """The names of the results, once each is shown to equal that of a rebuild."""
    result = shrink(f"--artifact={artifact}", build=build)
    assert result["policy_bytes"] != result["baseline_bytes"]
    rebuild(build)
    names = sorted(path.name for path in Path("small").glob("*") if path.suffix in (".elf", ".bin"))
    assert [name for name in names if not is_same(name, f"small/{name}")] == []
    return names


@pytest.mark.parametrize(
    ("steps", "elf"),
    [
        (f"{SUM}; {TO_RAW} fw.elf fw.bin", ["fw.elf"]),
        (f"{SUM} signed.elf; {TO_RAW} signed.elf fw.bin", ["signed.elf"]),
        (f"llvm-strip fw.elf; {TO_RAW} fw.elf fw.bin", ["fw.elf"]),
        (f"{TO_RAW} fw.elf fw.bin; {SUM}", []),
    ],
    ids=["checksum", "checksum in a copy", "stripped", "changed afterwards"],
)
def test_the_elf_file_behind_an_image_is_the_one_that_the_build_leaves(two_programs, steps, elf):
    need_private_view()
    build = f"{OBJECTS}; clang app.o work.o -o fw.elf; {steps}"
    assert handed_over("fw.bin", build) == ["fw.bin", *elf]


@pytest.mark.parametrize(
    "steps",
    [
        "sh merge.sh boot.bin app.bin all.bin",
        "llvm-objcopy app.elf --add-section .boot=boot.bin all.bin",
    ],
    ids=["merged", "as a section"],
)
def test_an_image_of_two_programs_has_the_result_in_both(two_programs, pool, steps):
    need_private_view()
    Path("merge.sh").write_text('cat "$1" "$2" >"$3"')
    build = f"""{OBJECTS}; for n in boot app; do
        clang $n.o work.o -o $n.elf; {TO_RAW} $n.elf $n.bin; done; {steps}"""
    assert proven(pool, build, "all.bin").artifact.link.linked == "app.elf"
    assert "all.bin" in handed_over("all.bin", build)


@pytest.mark.parametrize("first", ["fw.elf", "other.elf"])
def test_an_image_that_is_written_twice_belongs_to_its_last_link(two_programs, pool, first):
    build = f"""{OBJECTS}; clang boot.o work.o -o {first}; {TO_RAW} {first} fw.bin
        clang app.o work.o -o fw.elf; {TO_RAW} fw.elf fw.bin"""
    proof = proven(pool, build, "fw.bin")
    assert sources_of(proof) == ["app.c", "work.c"]
    assert not proof.rerun_links


def test_a_script_whose_symbols_change_with_the_result_does_not_stop_the_link(two_programs):
    need_private_view()
    build = f"""{OBJECTS}; clang boot.o work.o -o boot.elf
        llvm-nm boot.elf | awk '/ [Tt] [a-zO]/ {{ print "boot_" $3 " = 0x" $1 " + 1;" }}' >api.ld
        clang app.o work.o api.ld -o app.elf"""
    assert handed_over("app.elf", build) == ["app.elf"]
    assert "OUTLINED" in Path("api.ld").read_text()
