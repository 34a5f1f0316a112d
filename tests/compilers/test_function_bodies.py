import pytest

from es.compilers.clang.corpus import Corpus
from es.compilers.facts import RETURNS_TWICE
from tests.support import make_corpus

BUILTINS = r"""
int _setjmp(void *), backtrace(void **, int);
void *caller(void) { return __builtin_return_address(0); }
void *grandcaller(void) { return __builtin_return_address(1); }
void *frame(void) { return __builtin_frame_address(0); }
int guard(void *buffer) { return _setjmp(buffer); }
int trace(void **rows) { return backtrace(rows, 4); }
const char *plain(void) { return "llvm.returnaddress"; }
"""
ASSEMBLY = r"""
unsigned link(void) { unsigned r; __asm volatile("nop\n\tmov %0,\tlr" : "=r"(r)); return r; }
unsigned stack(void) { unsigned r; __asm volatile("mov %0, sp" : "=r"(r)); return r; }
unsigned bound(void) { register unsigned r __asm("lr"); __asm("" : "=r"(r)); return r; }
void switch_stack(unsigned top) { __asm volatile("MSR msp, %0" : : "r"(top)); }
void barrier(void) { __asm volatile("dsb" ::: "memory", "lr"); }
__attribute__((naked)) void stub(void) { __asm volatile("bx lr"); }
"""


@pytest.mark.parametrize(
    ("text", "depths"),
    [
        (BUILTINS, {"caller": 1, "grandcaller": 2, "frame": 0, "guard": RETURNS_TWICE, "trace": 0}),
        (ASSEMBLY, {"link": 1, "stack": 0, "bound": 1, "switch_stack": 0}),
        ("int one(void) { return 1; }", {}),
    ],
)
def test_each_reader_is_found_with_the_callers_that_it_sees(toolchain, tmp_path, text, depths):
    (source := tmp_path / "a.c").write_text(text)
    flags = ["--target=thumbv7em-none-eabi", "-Oz", "-w"]
    corpus = Corpus(make_corpus(toolchain.clang, tmp_path / "corpus", [source], flags), toolchain)
    assert corpus.modules[0].functions.frame_readers() == depths
