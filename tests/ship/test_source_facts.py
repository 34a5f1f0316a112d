"""What the ship folder's script notices in a source's preprocessed text, and what it lets pass."""

import os
import subprocess
from pathlib import Path

import pytest

import es.ship

FILES = Path(es.ship.__file__).with_name("ship_files")
SOURCE = """
typedef float real;
typedef struct { char bytes[900]; } page;
struct point { real across; int count; };
int outside(int); real scale(int);
__attribute__((section(".ram"))) void erase(int);
static int helper(int x) { return x + 1; }
void erase(int x) { outside(helper(x)); }
__attribute__((noinline)) int step(int x, int *v, struct point *p) { BODY return x * v[2] + 7; }
int walk(int x) { return x ? walk(x - 1) + 3 : 0; }
int other(int x) { return step(x, 0, 0); }
"""


def awk(program, text, **variables):
    words = ["awk", "-f", FILES / "checksum.awk", "-f", FILES / program]
    env = {**os.environ, "LC_ALL": "C", **variables}
    return subprocess.check_output(words, input=text, text=True, env=env).splitlines()


def facts(text, watched=""):
    lines = awk("source.awk", text.replace("BODY", ""), ES_WATCHED=watched)
    return {line for line in lines if line.startswith(("hard", "soft"))}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("BODY", "for (int i = 0; i < x; i++) v[i] += outside(i) * v[x];"),
        ("BODY", 'static const char names[] = "asm float"; p->count = names[x];'),
        ("BODY", "if (__builtin_expect(x, 0)) return v[1];"),
        ("+ 7", "+ 8"),
        ("+ 3", "+ 4"),
        ("int other", "int added(int y) { return y; }\nint other"),
        ("int other", "#pragma GCC diagnostic push\nint other"),
    ],
)
def test_an_ordinary_edit_changes_no_fact(old, new):
    assert facts(SOURCE.replace(old, new)) == facts(SOURCE) != set()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("BODY", '__asm__("nop");'),
        ("BODY", "outside((int)__builtin_frame_address(0));"),
        ("BODY", "__builtin_not_yet_invented();"),
        ("BODY", "_setjmp(0);"),
        ("BODY", "x = x * 1.5;"),
        ("BODY", "x = p->across * x + x;"),
        ("BODY", "x = scale(x) * x;"),
        ("BODY", "char buffer[4096];"),
        ("BODY", "int count, buffer[4096];"),
        ("BODY", "const char *names[300];"),
        ("BODY", "page copy;"),
        ("BODY", "other(x);"),
        ("BODY", "memcpy(v, walk, 64);"),
        ("BODY", "erase(x);"),
        ("x + 1", "x + 2"),
        ("outside(helper(x))", "outside(x / 3)"),
        ("int other", "[[gnu::interrupt]] int other"),
        ("int other", "__attribute__((not_yet_invented)) int other"),
        ("int other", '#pragma clang section text=".ram"\nint other'),
        ("int other", "int __wrap_other"),
        ("int other", "int memcpy"),
        ("int other", "int Reset_Handler"),
        ('__attribute__((section(".ram"))) void', "void"),
    ],
)
def test_an_edit_that_matters_is_noticed(old, new):
    assert facts(SOURCE.replace(old, new)) != facts(SOURCE)


@pytest.mark.parametrize("watched", ["placed other", "redirected step", "pattern ot.*"])
def test_the_link_can_make_a_plain_function_matter(watched):
    assert facts(SOURCE.replace("+ 7", "+ 8"), watched) != facts(SOURCE, watched)


def test_members_and_templates_are_read_like_functions():
    text = """namespace app { template <class T = int> struct Box { T held; Box() : held{1} {}
    bool operator==(const Box &) const { return held > 1; } int get() { BODY return held; } }; }"""
    assert facts(text.replace("> 1", "> 2").replace("BODY", "held++;")) == set()
    assert facts(text.replace("BODY", 'asm("nop");')) != set()


def test_a_layout_is_the_scripts_and_redirections_without_their_trivia(tmp_path):
    script, included = tmp_path / "board.ld", tmp_path / "memory.ld"
    script.write_text("INCLUDE memory.ld\nSECTIONS { .text : { *(.text*) } > ROM }\n")

    def layout(memory, *words):
        included.write_text(memory)
        return awk("link.awk", "\n".join(["-T", str(script), *words]) + "\n")[-2]

    memory = "MEMORY { ROM : ORIGIN = 0, LENGTH = 64K }\nstack = 0x400;"
    usual = layout(memory)
    longer = "/* A larger\nchip. */ MEMORY{\n ROM : ORIGIN = 0, LENGTH = 128K - 4 }\nstack = 0x800;"
    assert layout(longer, "-Os", " -Map=app.map", " --gc-sections", "-lm") == usual
    for addition in ("PROVIDE(step = other);", "SECTIONS { .ram : { a.o(.text) } }"):
        assert layout(memory + addition) != usual
    for flags in (" --wrap\n step", " --defsym=a=b", " -z\n muldefs", "-shared", " --invented"):
        assert layout(memory, flags) != usual
    assert awk("link.awk", "-Oz\n --gc-sections\n-o\napp\n")[0] == "layout none"


def test_the_addresses_that_a_build_computes_are_no_part_of_a_layout(tmp_path):
    script = tmp_path / "api.ld"

    def layout(text, *words):
        script.write_text(text)
        return awk("link.awk", "\n".join(["-T", str(script), *words]) + "\n")[-2]

    usual = layout("get = 0x100 + 1;\nput = 0x200 | 1;\nPROVIDE(run = 0x300);")
    assert layout("put = (0x1f0|1);\nget = 0x2a0 + 1;\nPROVIDE( run = 0x2c0 );") == usual
    for other in (
        "get = 1; PROVIDE(run = 1);",
        "get = 1; put = get + 1; PROVIDE(run = 1);",
        "get = 1; run = 1; PROVIDE(put = 1);",
    ):
        assert layout(other) != usual
    section = "SECTIONS {{ .sum {0} : AT({0}+4) {{ LONG({0}) }} }}"
    assert layout(section.format("0x1a0")) == layout(section.format("388"))
    for flag in (" -Ttext={}", " -Ttext\n {}", " --section-start=.a={}", " --defsym=a={}+1"):
        assert layout("", flag.format("0x1a0")) == layout("", flag.format("0x98")) != layout("")
    assert layout("", " --section-start=.a=0") != layout("", " --section-start=.b=0")
    assert layout("", " --defsym=a=add") != layout("", " --defsym=a=face")
