"""The recorded link gives the build's own file, takes other objects, and touches nothing."""

import shutil
import subprocess

import pytest

from es.binaries.image_size import image_bytes
from es.errors import EsError
from tests.recording.support import (
    LINKED,
    proven,
    rebuilt,
    relinked,
    shell,
    sources_of,
    tree,
    write,
)
from tests.support import script

COMPILE = "for f in main lib/answer lib/base lib/unused; do clang -Oz $F -c $f.c -o $f.o; done\n"
OBJECTS = "main.o lib/answer.o lib/base.o"
MEMBERS = "lib/answer.o lib/base.o lib/unused.o"
LLD = "clang -fuse-ld=lld"
slow = pytest.mark.slow


def case(name, build, *marks, flags=""):
    return pytest.param(f"F='{flags}'\n{build}", flags, id=name, marks=marks)


BUILDS = [
    case("one command", "clang -Oz -Werror main.c lib/answer.c lib/base.c -o app"),
    case("gnu ld and -l", f"{COMPILE} ar rcs lib/libx.a {MEMBERS}; clang main.o -Llib -lx -o app"),
    case(
        "absolute paths and by-products",
        f'{COMPILE} ar rcs lib/libx.a {MEMBERS}; {LLD} "$PWD/main.o" "-L$PWD/lib" -lx'
        ' "-Wl,-Map=$PWD/app.map" -Wl,--dependency-file=app.d -o "$PWD/app"',
    ),
    case(
        "deleted objects and response file",
        f"{COMPILE} echo {OBJECTS} >list; {LLD} -Wl,@list -o app.tmp; rm list *.o lib/*.o\n"
        "mv app.tmp app",
    ),
    case(
        "thin archive",
        f"{COMPILE} ar rcsT lib/inner.a {MEMBERS}; ar rcsT x.a lib/inner.a\n"
        "clang main.o x.a -o app",
        slow,
    ),
    case(
        "members of one name",
        f"{COMPILE} mkdir a b; mv lib/answer.o a/x.o; mv lib/base.o b/x.o\n"
        "ar qcs x.a a/x.o b/x.o lib/unused.o; clang main.o x.a -o app",
    ),
    case(
        "ld -r and objcopy",
        f"{COMPILE} ld -r lib/answer.o lib/base.o -o all.o; objcopy -L base all.o\n"
        f"ar rcs x.a all.o; {LLD} main.o x.a -o app",
    ),
    case(
        "stripped archive",
        f"{COMPILE} ar rcs x.a lib/answer.o lib/base.o; strip -g x.a; clang main.o x.a -o app",
        slow,
        flags="-g",
    ),
    case(
        "debug link",
        f"{COMPILE} {LLD} {OBJECTS} -o app; objcopy --only-keep-debug app app.debug; strip app\n"
        "objcopy --add-gnu-debuglink=app.debug app",
        flags="-g",
    ),
    case(
        "objects named by a script",
        f"{COMPILE} echo 'INCLUDE more.ld' >all.ld; echo 'INPUT(answer.o base.o)' >lib/more.ld\n"
        f"{LLD} main.o -Llib all.ld -o app",
        slow,
    ),
    case(
        "another folder",
        f"{COMPILE} mkdir bin; cd bin; {LLD} ../main.o ../lib/answer.o ../lib/base.o -o ../app",
        slow,
    ),
    case(
        "a source compiled twice",
        f"{COMPILE} clang -Oz -DBASE=1 -c lib/base.c -o other.o; clang {OBJECTS} -o app",
        slow,
    ),
    case("full lto", f"{COMPILE} {LLD} -Oz -flto {OBJECTS} -o app", flags="-flto"),
    case(
        "thinlto with a cache",
        f"{COMPILE} llvm-ar rcs x.a {MEMBERS}\n"
        f'{LLD} -flto=thin -Wl,--thinlto-cache-dir="$PWD/cache" main.o x.a -o app',
        slow,
        flags="-flto=thin",
    ),
    case(
        "lto in gnu ld",
        f"{COMPILE} llvm-ar rcs x.a {MEMBERS}; clang -Oz -flto main.o x.a -o app",
        slow,
        flags="-flto",
    ),
    case(
        "mold",
        f"{COMPILE} ar rcs x.a lib/answer.o lib/base.o; clang -fuse-ld=mold main.o x.a -o app",
        slow,
        pytest.mark.skipif(not shutil.which("ld.mold"), reason="mold is not installed"),
    ),
    case(
        "a script's own search folder",
        f"{COMPILE} ar rcs lib/libx.a {MEMBERS}; echo 'SEARCH_DIR(\"lib\")' >dirs.ld\n"
        f"{LLD} dirs.ld main.o -lx -o app",
        slow,
    ),
    case(
        "a value that looks like an output",
        f"{COMPILE} {LLD} {OBJECTS} -o app -Wl,-mllvm,-outliner-benefit-threshold=8",
        slow,
    ),
    case("gcc as the driver of the link", f"{COMPILE} gcc {OBJECTS} -o app", slow),
    case("static", f"{COMPILE} clang -static -s {OBJECTS} -o app", slow),
]


@pytest.mark.parametrize(("build", "flags"), BUILDS)
def test_the_link_is_repeated_and_takes_other_objects(project, pool, tmp_path, build, flags):
    proof = proven(pool, build, "app")
    before = tree(project)
    assert sources_of(proof) == LINKED
    assert not proof.caveats and not proof.left_alone
    assert relinked(proof, {}, tmp_path / "same").read_bytes() == (project / "app").read_bytes()

    shell(f"clang -Oz {flags} -DBASE=50 -c lib/base.c -o ../base.o")
    changed = relinked(proof, {"lib/base.c": (tmp_path / "base.o").read_bytes()}, tmp_path / "new")
    assert subprocess.check_output([changed], text=True) == "52\n"
    assert tree(project) == before


def test_a_build_from_source_writes_nothing_into_the_tree(project, pool, tmp_path):
    flags = "-Oz -Werror -MD -MJ db.json -ftime-trace -fstack-usage --serialize-diagnostics d.dia"
    proof = proven(pool, f"make CFLAGS='{flags}' LDFLAGS=-Qunused-arguments")
    before = tree(project)
    assert rebuilt(proof, tmp_path / "app").read_bytes() == (project / "app").read_bytes()
    assert tree(project) == before


def test_a_shared_library_keeps_its_soname_and_versions(project, pool, tmp_path):
    write(project, {"lib/x.map": "X_1 { global: answer; local: *; };"})
    link = "clang -shared -Wl,-soname,libx.so.1,--version-script=lib/x.map lib/answer.o lib/base.o"
    build = f"F=-fPIC; {COMPILE} {link} -o libx.so.1.0; ln -s libx.so.1.0 libx.so.1\n"
    proof = proven(pool, f"{build} clang main.o libx.so.1 -o app", "libx.so.1")
    assert sources_of(proof) == ["answer.c", "base.c"]
    assert rebuilt(proof, tmp_path / "x").read_bytes() == (project / "libx.so.1.0").read_bytes()


def test_a_program_leaves_out_the_modules_of_its_shared_library(project, pool, tmp_path):
    library = "clang -shared lib/answer.o lib/base.o -o lib/libx.so"
    proof = proven(
        pool, f'F=-fPIC; {COMPILE} {library}; clang main.o "$PWD/lib/libx.so" -o app', "app"
    )
    assert sources_of(proof) == ["main.c"]
    assert rebuilt(proof, tmp_path / "app").read_bytes() == (project / "app").read_bytes()


def test_assembly_and_prebuilt_libraries_stay_as_they_are(project, pool, tmp_path):
    shell("clang -Oz -c lib/base.c && ar rcs libvendor.a base.o && sleep 0.1")
    shell("clang -Oz -S lib/answer.c")
    steps = "clang -c answer.s; clang -Oz main.c answer.o libvendor.a -o app"
    proof = proven(pool, steps)
    assert sources_of(proof) == ["main.c"]
    assert rebuilt(proof, tmp_path / "app").read_bytes() == (project / "app").read_bytes()


def test_a_generated_source_that_the_build_deleted(project, pool, tmp_path):
    write(project, {"lib/gen.h": "#define NAME __FILE__"})
    source = '#include "gen.h"\nint base(void) { return sizeof NAME; }'
    build = (
        f"echo '{source}' >lib/gen.c; clang -Oz main.c lib/answer.c lib/gen.c -o app; rm lib/gen.c"
    )
    proof = proven(pool, build)
    assert sources_of(proof) == ["lib/answer.c", "lib/gen.c", "main.c"]
    assert subprocess.check_output([rebuilt(proof, tmp_path / "app")], text=True) == "12\n"


def test_a_precompiled_header_and_variables_of_the_build(project, pool, tmp_path):
    write(project, {"include/base.h": "#define BASE 60", "all.h": "#include <base.h>"})
    header = "export CPATH=include; clang -Oz -x c-header all.h -o all.pch"
    proof = proven(pool, f"{header}; F='-include-pch all.pch'; {COMPILE} clang {OBJECTS} -o app")
    assert sources_of(proof) == LINKED
    assert subprocess.check_output([rebuilt(proof, tmp_path / "app")], text=True) == "62\n"


def test_a_module_that_cannot_be_repeated_stays_as_the_build_made_it(project, pool, tmp_path):
    header = "echo '#define BASE 70' >gen.h; clang -Oz -include gen.h -c lib/base.c; rm gen.h"
    proof = proven(pool, f"{header}; clang -Oz main.c lib/answer.c base.o -o app")
    assert sources_of(proof) == ["lib/answer.c", "main.c"]
    assert "gen.h is not found" in proof.left_alone["lib/base.c"]
    assert subprocess.check_output([rebuilt(proof, tmp_path / "app")], text=True) == "72\n"


def test_the_time_of_a_compile_is_named_as_a_difference(project, pool):
    write(project, {"stamp.c": "const char stamp[] = __TIME__;"})
    build = "clang -Oz main.c lib/answer.c lib/base.c stamp.c -o app; sleep 1"
    (caveat,) = proven(pool, build).caveats
    assert "app differs in .rodata, at 0x" in caveat and "(stamp)" in caveat


def test_a_link_that_gives_another_size_says_where(project, pool):
    shell("echo 'char pad[64] = {1};' | clang -x c -c - -o pad.o && sleep 0.1")
    build = 'clang -Oz main.c lib/answer.c lib/base.c "$PWD/pad.o" -o app'
    replace = "echo 'char pad[640] = {1};' | clang -x c -c - -o pad.o"
    with pytest.raises(EsError, match=r"app differs in \.data, which has \d+ bytes there and"):
        proven(pool, f"{build}; {replace}")


def test_a_script_of_the_build_finishes_the_artifact(project, pool, tmp_path):
    script(project / "pack.sh", 'echo packed >log.txt; { echo HEADER; cat "$1"; } >"$2"')
    proof = proven(pool, "make; ./pack.sh app app.img; echo mine >log.txt", "app.img")
    assert rebuilt(proof, tmp_path / "image").read_bytes() == (project / "app.img").read_bytes()
    assert (project / "log.txt").read_text() == "mine\n"


@pytest.mark.slow
def test_a_change_that_cannot_be_repeated_is_said(project, pool):
    proof = proven(pool, "make; echo signature >>app; test ! -e once; >once", "app")
    assert "The build changes app after the link" in proof.caveats[0]
    assert proof.link.finished_digest == proof.link.step.linked_digest


def test_memory_that_is_only_reserved_is_not_counted(project):
    write(project, {"a.s": '.byte 1, 2, 3\n.section .stack, "a", @nobits\n.space 4096'})
    shell("clang --target=x86_64-none-elf -c a.s && ld.lld -e 0 a.o -o app")
    assert image_bytes((project / "app").read_bytes(), with_data=True) == 3


FREESTANDING = "int answer(void);\nint start(void) { return answer(); }"


@pytest.mark.parametrize(
    ("target", "link"),
    [
        ("wasm32", "clang --target=wasm32 -nostdlib -Wl,--no-entry,--export=start"),
        ("arm64-apple-macos12", "ld64.lld -arch arm64 -platform_version macos 12 12 -dylib"),
        ("thumbv7em-none-eabi", '"$(command -v ld.lld)" -e start'),
    ],
)
def test_other_targets_and_a_linker_that_the_build_calls(project, pool, tmp_path, target, link):
    write(project, {"main.c": FREESTANDING})
    build = f"F=--target={target}; {COMPILE} llvm-ar rcs x.a {MEMBERS}; {link} main.o x.a -o app"
    proof = proven(pool, build)
    assert sources_of(proof) == LINKED and not proof.caveats
    assert rebuilt(proof, tmp_path / "app").read_bytes() == (project / "app").read_bytes()
