"""Small programs that notice inlining, and policies that try their hardest to change them."""

import subprocess
from dataclasses import replace

from es.jobs import Output
from es.policy.names import Decisions
from es.project.linker import LinkRunner
from es.project.project import Project
from es.runs.runner import JobRunner
from tests.lto_support import corpus_of, with_lto

TRACED = Output.FUNCTION_SIZES | Output.CALL_SITES
SECTIONS = ["-ffunction-sections", "-fdata-sections"]
CORTEX_M4 = ["--target=thumbv7em-none-eabi", "-mcpu=cortex-m4", *SECTIONS]

WRAPPED = {
    "store.c": """
#include <stdio.h>
int cells[16];
int put(int k) { if (k < 0) return -1; printf("put %d ", cells[k & 15]++); return cells[k & 7]; }
int reset(int k) { return put(k) + 1; }
""",
    "main.c": """
#include <stdio.h>
int reset(int);
int other(int k) { fputs("other ", stdout); return 0; }
#ifdef WRAP
int __real_put(int);
int __wrap_put(int k) { fputs("lock ", stdout); return __real_put(k); }
#endif
int main(int n, char **words) { reset(n); }
""",
}

DRIVER = """
#define PORT ((volatile unsigned *)0x40020000)
static inline void unlock(void) { PORT[0] = 0x13572468; PORT[1] = 0x8642fdb9; }
PLACED void erase(unsigned a) { unlock(); PORT[4] = a; while (PORT[3] & 1); }
""" + "".join(f"void set{n}(unsigned a) {{ unlock(); PORT[{n}] = a; }}\n" for n in range(5, 10))
FIRMWARE = {
    "driver.c": DRIVER.replace("PLACED", "__attribute__((noinline))"),
    "main.c": """
void erase(unsigned), set5(unsigned), set6(unsigned), set7(unsigned);
void set8(unsigned), set9(unsigned);
void (*volatile setters[])(unsigned) = {set5, set6, set7, set8, set9};
void reset(void) { for (unsigned i = 0;; i++) { setters[i & 3](i); erase(i); } }
""",
}


def board_script(folder, placed):
    (folder / "board.ld").write_text(f"""
MEMORY {{ FLASH (rx) : ORIGIN = 0x08000000, LENGTH = 64K
  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 8K }}
ENTRY(reset)
SECTIONS {{
  .ramcode : {{ {placed} }} > RAM AT> FLASH
  .text : {{ *(.text*) }} > FLASH
  .rodata : {{ *(.rodata*) }} > FLASH
  .data : {{ *(.data* .bss*) }} > RAM AT> FLASH
  /DISCARD/ : {{ *(.ARM.exidx*) }}
}}""")
    return folder / "board.ld"


def project_of(toolchain, pool, folder, files, flags, link=None, lto=None, outputs=TRACED):
    corpus = corpus_of(toolchain, folder, files, flags)
    modules = (with_lto(corpus, toolchain, lto) if lto else corpus).modules
    return Project(modules, JobRunner(pool), LinkRunner(toolchain, link), outputs=outputs)


def hosted_link(toolchain, linker, *flags):
    words = [toolchain.clang, f"-fuse-ld={linker}", "-Wl,--gc-sections", *flags]
    words += ["-flto"] * (linker == "bfd")  # GNU ld reads bitcode only through a plugin.
    return " ".join(map(str, words)) + " {objects} -o {output}"


def deciding_all(project, inline):
    decisions = Decisions(dict.fromkeys(project.catalog.linkage, inline))
    return replace(project.blank_policy, decisions=decisions)


def output_of(project, build):
    with project.linker.linked(build.link) as image:
        return subprocess.check_output([image.path], text=True)
