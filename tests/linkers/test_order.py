"""order.sh around real links, as ship/ runs it."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from es.binaries.elf import Elf
from es.linkers import order

SOURCE = "".join(f"int {name}(int x) {{ return x * {n}; }}\n" for n, name in enumerate("sabcd", 5))
REVERSED = [".text.s main fixed", *(f".text.{name} main" for name in "dcba")]
BOTH = pytest.mark.parametrize("linker", ["lld", pytest.param("bfd", marks=pytest.mark.slow)])


class Linking:
    def __init__(self, clang, folder):
        self.clang, self.folder = str(clang), folder

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def compile(self, name, text):
        self.write(name, text)
        flags = ["--target=x86_64-linux-gnu", "-Oz", "-ffunction-sections", "-c"]
        subprocess.run([self.clang, *flags, name], cwd=self.folder, check=True)

    def link(self, linker, flags="", lines=REVERSED, objects="main.o", expect=0):
        """Returns the functions in their order, and the reason if the stored one was refused."""
        self.write("work/order", "".join(f"{line}\n" for line in lines))
        work, script = self.folder / "work", Path(order.__file__).with_name("order_files")
        command = f"--target=x86_64-linux-gnu -fuse-ld={linker} -nostdlib -static -Wl,-e,s -o app"
        words = [script / "order.sh", "link", work / "order", work, self.clang]
        words += shlex.split(f"{command} {flags} {objects}")
        self.done = subprocess.run(["sh", *words], cwd=self.folder, capture_output=True, text=True)
        assert self.done.returncode == expect, self.done.stderr
        if expect:
            return None
        elf, refusal = Elf((self.folder / "app").read_bytes()), work / "refusal"
        assert b"es_order" not in elf.data
        named = sorted((s.value, elf.symbol_name(s)) for s in elf.symbols if s.section)
        functions = "".join(name for _, name in named if len(name) == 1)
        return functions, refusal.read_text() if refusal.exists() else ""


@pytest.fixture
def linking(toolchain, tmp_path):
    if not shutil.which("x86_64-linux-gnu-ld.bfd"):
        pytest.skip("GNU ld for x86-64 is not installed")
    (folder := tmp_path / "a folder").mkdir()
    linking = Linking(toolchain.clang, folder)
    linking.compile("main.c", SOURCE)
    return linking


def script(statement):
    return f"SECTIONS {{ . = 0x10000; .text : {{ {statement} }} /DISCARD/ : {{ *(.eh_frame) }} }}"


@BOTH
def test_it_finds_the_script_however_the_command_names_it(linking, linker):
    linking.write("ld/board.ld", script("/* *(.text*) */ *(EXCLUDE_FILE(*x.o) .text*)"))
    for flags in ("", "-T ld/board.ld", "-Wl,-O1,--script=ld/board.ld", "-Lld -Wl,-Tboard.ld"):
        assert linking.link(linker, flags) == ("sdcba", "")


def test_only_lld_can_be_given_a_copy_of_an_included_script(linking):
    linking.write("sections.ld", script("*(.text*) end_of_code = .;"))
    linking.write("board.ld", "INCLUDE sections.ld")
    assert linking.link("lld", "-T board.ld") == ("sdcba", "")
    assert 0x10000 <= address_of(linking, "s") < address_of(linking, "end_of_code")
    functions, refusal = linking.link("bfd", "-T board.ld")
    assert functions == "sabcd" and "does not take a copy" in refusal


@BOTH
@pytest.mark.parametrize("statement", ["KEEP(*(.text*))", "*(SORT(.text.*))", "main.o(.text*)"])
def test_code_that_a_script_keeps_sorts_or_places_stays(linking, linker, statement):
    linking.write("board.ld", script(statement))
    functions, refusal = linking.link(linker, "-T board.ld")
    assert functions == ("abcds" if "SORT" in statement else "sabcd")
    assert "keeps, sorts or places" in refusal


def test_an_order_of_the_users_own_wins(linking):
    linking.write("mine.txt", "c\na\n")
    linking.write("flags.rsp", "-Wl,--symbol-ordering-file=mine.txt")
    for flags in ("-Wl,--symbol-ordering-file,mine.txt", "@flags.rsp"):
        functions, refusal = linking.link("lld", flags)
        assert functions == "casbd" and "an order of its own" in refusal
    assert linking.link("bfd", "-Wl,--sort-section=name")[0] == "abcds"


@pytest.mark.parametrize("linker", ["gold", "mold"])
def test_another_linker_links_as_it_always_did(linking, linker):
    if not shutil.which(f"ld.{linker}"):
        pytest.skip(f"{linker} is not installed")
    functions, refusal = linking.link(linker)
    assert functions == "sabcd" and "neither lld nor GNU ld" in refusal


@BOTH
def test_a_new_function_stays_behind_its_neighbour_and_new_assembly_is_not_passed(linking, linker):
    linking.compile("main.c", SOURCE.replace("int c(", "int n(void) { return 1; }\nint c("))
    assert linking.link(linker) == ("sdcbna", "")
    linking.compile("x.s", ".globl x\nx: nop\n")
    linking.compile("more.c", "".join(f"int {f}(void) {{ return 2; }}\n" for f in "efg"))
    lines = [REVERSED[0], ".text.g more", ".text.f more", ".text.e more", *REVERSED[1:]]
    # `x` may mark the end of `d`, and runs on into `e`.
    assert linking.link(linker, "", lines, "main.o x.o more.o") == ("scbnadxegf", "")
    # Whatever comes first may be where the processor starts.
    assert linking.link(linker, "", lines, "more.o main.o")[0] == "egfsdcbna"


def test_tied_sections_keep_all_that_has_come_between_them(linking):
    lines = [REVERSED[0], ".text.d main", ".text.a main", ".text.c main tied", ".text.b main"]
    assert linking.link("lld", lines=lines) == ("sdabc", "")
    lines = [REVERSED[0], ".text.d main", ".text.c main", ".text.a main tied"]
    functions, refusal = linking.link("lld", lines=lines)
    assert functions == "sabcd" and "changed places" in refusal


@BOTH
def test_the_map_and_the_dependencies_are_those_of_the_users_link(linking, linker):
    linking.write("board.ld", script("*(.text*)"))
    for flags in ("", "-T board.ld"):
        by_products = "-Wl,-Map,app.map -Xlinker --dependency-file=app.d"
        assert linking.link(linker, f"{flags} {by_products}") == ("sdcba", "")
        text, rules = ((linking.folder / name).read_text() for name in ("app.map", "app.d"))
        assert text.rindex(".text.d") < text.rindex(".text.a")
        assert "order.ld" not in rules and ("board.ld" in rules) == bool(flags)
    assert linking.link(linker, "-Wl,-M") == ("sdcba", "")
    assert linking.done.stdout.rindex(".text.d") < linking.done.stdout.rindex(".text.a")


@BOTH
def test_a_link_that_fails_says_so_once(linking, linker):
    linking.compile("main.c", SOURCE + "int lost(void); int z(void) { return lost(); }")
    linking.link(linker, expect=1)
    assert linking.done.stderr.count("undefined") == 1
    assert not (linking.folder / "app").exists()


@BOTH
def test_the_order_can_make_an_image_fit(linking, linker):
    sections = {"s": 1, "a": 8, "b": 1, "c": 8}  # Each is as long as its alignment.
    text = '.section .text.{0},"ax"\n.balign {1}\n.globl {0}\n{0}: .fill {1}\n'
    linking.compile("main.s", "".join(text.format(*each) for each in sections.items()))
    memory = "MEMORY { ROM : ORIGIN = 0x10000, LENGTH = 24 }"
    linking.write("board.ld", memory + "SECTIONS { .text : { *(.text*) } >ROM }")
    lines = [REVERSED[0], ".text.b main", ".text.a main", ".text.c main"]
    assert linking.link(linker, "-T board.ld -Wl,--build-id=none", lines) == ("sbac", "")
    linking.write("board.ld", (linking.folder / "board.ld").read_text().replace("24", "23"))
    linking.link(linker, "-T board.ld -Wl,--build-id=none", lines, expect=1)
    assert ("by 1 byte" if linker == "lld" else "will not fit") in linking.done.stderr


def assembled(linking, name, *sections):
    """Each section is its name, its alignment and its size. The name's last letter labels it."""
    text = '.section {0},"a{1}"\n.balign {2}\n{3}: .fill {4}\n'
    rows = (text.format(own, "x" * ("text" in own), at, own[-1], n) for own, at, n in sections)
    linking.compile(name, "".join(rows))


def address_of(linking, name):
    elf = Elf((linking.folder / "app").read_bytes())
    return next(symbol.value for symbol in elf.symbols if elf.symbol_name(symbol) == name)


@BOTH
def test_the_copy_of_a_script_loses_nothing_between_comments(linking, linker):
    banner = "/*########\n## Stack #*/\nstack_size = 0x800;\n/* Code */\n"
    linking.write("board.ld", banner + script("*(.text*)"))
    assert linking.link(linker, "-T board.ld") == ("sdcba", "")
    assert address_of(linking, "stack_size") == 0x800


@BOTH
def test_a_script_is_not_mistaken_for_its_namesake(linking, linker):
    linking.write("sdk/board.ld", script("*(.text*)"))
    linking.write("board.ld", "stack_size = 0x800;\nINCLUDE sdk/board.ld")
    functions, refusal = linking.link(linker, "-T board.ld")
    assert address_of(linking, "stack_size") == 0x800
    assert functions == "sabcd" and "two scripts" in refusal


def test_the_users_map_is_written_however_the_command_names_it(linking):
    linking.write("notes", "mine")
    linking.write("flags.rsp", '"-Wl,-Map=notes on app.map"\r\n')
    for linker, flags in (("lld", "@flags.rsp"), ("bfd", "'-Wl,-M=notes on app.map'")):
        assert linking.link(linker, flags) == ("sdcba", "")
        assert (linking.folder / "notes").read_text() == "mine"
        (linking.folder / "notes on app.map").unlink()


@BOTH
def test_no_padding_comes_between_code_and_what_it_runs_on_into(linking, linker):
    sizes = {"s": (4, 4), "a": (2, 2), "b": (2, 2), "c": (4, 4)}
    assembled(linking, "main.s", *((f".text.{name}", *each) for name, each in sizes.items()))
    lines = [REVERSED[0], ".text.b main", ".text.c main tied", ".text.a main"]
    assert linking.link(linker, lines=lines) == ("sbca", "")
    assert address_of(linking, "c") - address_of(linking, "b") == 2
    # GNU ld's map does not show so wide an alignment, so there the order is given up.
    assembled(linking, "main.s", *((f".text.{f}", 4 * a, 4 * n) for f, (a, n) in sizes.items()))
    assert linking.link(linker, lines=lines)[0] == ("sbca" if linker == "lld" else "sabc")
    assert address_of(linking, "c") - address_of(linking, "b") == 8


@BOTH
def test_bytes_that_could_be_read_as_words_stay_aligned(linking, linker):
    code = [(".text.s", 1, 1), (".text.a", 4, 4), (".text.b", 1, 4), (".text.c", 1, 1)]
    constants = [(".rodata.w", 1, 3), (".rodata.x", 1, 8), (".rodata.y", 1, 1)]
    assembled(linking, "main.s", *code, *constants)
    linking.write("board.ld", script("*(.text*) *(.rodata*)"))
    lines = [REVERSED[0], *(f".text.{name} main" for name in "cab"), ".rodata.w main fixed"]
    for last in ("xy", "yx"):
        listed = lines + [f".rodata.{name} main" for name in last]
        assert linking.link(linker, "-T board.ld", listed) == (f"scabw{last}", "")
        assert address_of(linking, "x") % 4 == 0


def test_a_namesake_in_an_archive_is_not_taken_out_of_its_block(linking):
    assembled(linking, "main.s", (".text.s", 1, 1), (".text.a", 1, 1), (".text.b", 1, 1))
    for folder, names in (("one", "hp"), ("two", "qhr")):
        assembled(linking, "util.s", *((f".text.{name}", 1, 1) for name in names))
        linking.write(f"{folder}/util.o", "")
        (linking.folder / "util.o").replace(linking.folder / folder / "util.o")
    subprocess.run(
        ["ar", "qc", "lib.a", "one/util.o", "two/util.o"], cwd=linking.folder, check=True
    )
    block = [".text.q util", ".text.h+2of2 util tied", ".text.r util tied"]
    lines = [REVERSED[0], ".text.h+1of2 util", ".text.p util", *block, *REVERSED[3:]]
    assert "qhr" in linking.link("lld", "", lines, "main.o -Wl,--whole-archive lib.a")[0]
