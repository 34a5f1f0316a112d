import random

import pytest

from es.binaries.archives import ArchiveMember
from es.binaries.image_size import image_bytes
from es.compilers.clang.extraction.store import SkipError
from es.corpus.objects import bitcode_in
from es.errors import InputError
from tests.corpus.support import EMBED, names, notes, skips

LONG = "a_name_too_long_for_the_header"


def archive(style, files):
    """As `ar` writes them, which the machine may lack."""

    def member(name, size, content):
        return f"{name:<16}{'':32}{size:<10}`\n".encode() + content + b"\n" * (len(content) % 2)

    if style == "bsd":
        named = [(file.name, file.name.encode() + file.read_bytes()) for file in files]
        return b"!<arch>\n" + b"".join(member(f"#1/{len(n)}", len(c), c) for n, c in named)
    table = "".join(f"{file.name}/\n" for file in files).encode()
    parts = [member("/", 4, bytes(4)), member("//", len(table), table)]
    for file in files:
        content = b"" if style == "thin" else file.read_bytes()
        parts.append(member(f"/{table.index(file.name.encode())}", file.stat().st_size, content))
    return (b"!<thin>\n" if style == "thin" else b"!<arch>\n") + b"".join(parts)


def link(tree, *objects):
    tree.run(tree.toolchain.tool("ld.lld"), "--entry=0", *objects, "-o", "app")
    return tree.path / "app"


def test_three_objects_with_bitcode_and_one_without(tree):
    for name in ("a.c", "b.c", "sub/a.c"):
        tree.compile(name, "-ffunction-sections", *EMBED)
    plain = tree.compile("a.c", "-ffunction-sections", output="plain.o")
    corpus = tree.extract_objects()
    assert names(corpus) == ["a", "b", "sub/a"]
    assert list(skips(corpus)) == ["plain.o"]
    assert "-fembed-bitcode=all" in skips(corpus)["plain.o"]
    assert tree.replay(corpus.modules[0]) == plain.read_bytes()
    tree.compile("b.c", "-O2", *EMBED)
    tree.extract_objects()
    assert tree.written == (1, 2, 0)


@pytest.mark.parametrize("style", ["gnu", "bsd", "thin"])
def test_an_archive_gives_its_members(tree, style):
    objects = [tree.compile(name, *EMBED) for name in ("b.c", f"{LONG}.c")]
    library = tree.path / "lib.a"
    library.write_bytes(archive(style, objects))
    corpus = tree.extract_objects(library)
    assert names(corpus) == ["lib.a/b", f"lib.a/{LONG}"]
    assert b"f_b" in tree.replay(corpus.modules[0])


@pytest.mark.parametrize("archiver", ["ar", "llvm-ar"])
@pytest.mark.parametrize("inner", ["rc", "rcT"])
def test_an_archive_inside_a_thin_archive(tree, archiver, inner):
    program = tree.toolchain.tool(archiver)
    if program is None:
        pytest.skip(f"{archiver} is not installed")
    for source in ("sub/a.c", "sub/a_name_of_over_16_bytes.c", "c.c"):
        tree.compile(source, *EMBED)
    tree.run(program, inner, "sub/inner.a", "sub/a.o", "sub/a_name_of_over_16_bytes.o")
    tree.run(program, "rcT", "outer.a", "sub/inner.a", "c.o")
    corpus = tree.extract_objects(tree.path / "outer.a")
    assert names(corpus) == ["outer.a/a", "outer.a/a_name_of_over_16_bytes", "outer.a/c"]
    assert b"f_anameofover16bytes" in tree.replay(corpus.modules[1])


def test_an_executable_gives_both_modules_and_a_folder_gives_each_once(tree):
    objects = [tree.compile("a.c", *EMBED), tree.compile("b.c", "-Os", *EMBED)]
    corpus = tree.extract_objects(link(tree, *objects))
    assert [(m.name, m.level) for m in corpus.modules] == [("app/1", "Oz"), ("app/2", "Os")]
    assert b"f_b" in tree.replay(corpus.modules[1])
    (tree.path / "lib.a").write_bytes(archive("gnu", objects))
    assert names(tree.extract_objects()) == ["a", "b"]


def test_an_executable_whose_commands_cannot_be_paired_is_refused(tree):
    objects = [
        tree.compile("a.c", *EMBED),
        tree.compile("b.c", "-Xclang", "-fembed-bitcode=bitcode"),
    ]
    with pytest.raises(InputError, match="2 modules and 1 command lines"):
        tree.extract_objects(link(tree, *objects))


@pytest.mark.parametrize(
    "flags",
    [
        "-fPIC",
        "-Os -fno-pic --target=thumbv7em-none-eabi",
        "--target=riscv32-none-elf -march=rv32imafc -mabi=ilp32f",
    ],
)
def test_bare_bitcode_gets_stated_flags_that_fit_it(tree, flags):
    tree.write("a.c", "extern float g; float f(float x) { return g * x; }")
    flags = [*flags.split(), "-ffunction-sections"]
    original = tree.compile("a.c", *flags).read_bytes()
    bare = tree.compile(
        "a.c", *flags, "-emit-llvm", "-Xclang", "-disable-llvm-passes", output="a.bc"
    )
    corpus = tree.extract_objects(bare)
    assert image_bytes(tree.replay(corpus.modules[0])) == image_bytes(original)
    assert f"-{corpus.modules[0].level} -ffunction-sections -fdata-sections" in notes(corpus)
    assert corpus.modules[0].level == ("Os" if "-Os" in flags else "Oz")


def test_flags_for_bare_bitcode_can_be_added_to(tree):
    tree.compile("a.c", "-emit-llvm", output="a.bc")
    assert tree.extract_objects(bare_flags=["-O2"]).modules[0].level == "O2"
    with pytest.raises(InputError, match=r"--bitcode_flags: .*-fnonsense"):
        tree.extract_objects(bare_flags=["-fnonsense"])


def test_bitcode_that_was_optimised_already_is_said_to_be(tree):
    tree.compile("a.c", "-flto=thin")
    tree.compile("b.c", "-flto")
    tree.compile("c.c", "-fembed-bitcode=all")
    corpus = tree.extract_objects()
    assert [module.lto for module in corpus.modules] == ["thin", "full", None]
    assert "-disable-llvm-passes" not in corpus.modules[2].flags
    assert "-fembed-bitcode without -Xclang, -flto has been through the inliner" in notes(corpus)


def test_damaged_files_are_skipped(tree):
    whole = tree.compile("a.c", *EMBED)
    (tree.path / "cut.o").write_bytes(whole.read_bytes()[:300])
    (tree.path / "cut.a").write_bytes(archive("gnu", [whole])[:-50])
    (tree.path / "cut.bc").write_bytes(
        tree.compile("a.c", "-flto", output="cut.bc").read_bytes()[:99]
    )
    tree.write("empty.o", "")
    corpus = tree.extract_objects()
    assert names(corpus) == ["a"]
    assert skips(corpus).pop("empty.o") == "it is empty"
    assert all("damaged" in skips(corpus)[f"cut.{kind}"] for kind in ("o", "a", "bc"))


def test_any_damage_is_a_skip_and_never_a_crash(tree):
    path, rng, skipped = tree.compile("a.c", *EMBED), random.Random(0), 0
    for _ in range(500):
        data = bytearray(path.read_bytes())
        for _ in range(4):
            data[rng.choice([rng.randrange(120), -rng.randrange(900)])] = rng.randrange(256)
        try:
            bitcode_in(ArchiveMember("", bytes(data), path))
        except SkipError:
            skipped += 1
    assert skipped > 50


def test_folders_that_are_not_builds(tree, corpus_path):
    for path, message in {
        tree.path: "holds no object",
        tree.path / "gone": "does not exist",
        corpus_path: "is a corpus already",
    }.items():
        with pytest.raises(InputError, match=message):
            tree.extract_objects(path)
