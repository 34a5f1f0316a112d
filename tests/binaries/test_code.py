"""Frames and calls that are read from machine code, against what the compiler says of them."""

import pytest

from es.binaries.code.walk import INDIRECT
from tests.image_support import MAIN_TARGETS, TARGETS, linked

SOURCE = """
#define APART __attribute__((noinline))
volatile int cell; void (*volatile hook)(char *);
APART void use(char *p) { cell = *p; *p = 1; }
APART void small(void) { char b[24]; use(b); use(b + 1); }
APART void large(void) { char b[3000]; use(b); hook(b); }
APART void huge(void) { char b[70000]; use(b); use(b + 9); }
APART void taken(char *p) { cell = 3; }
APART int chosen(int n) {
  char b[40];
  switch (n) {
    case 0: small(); break; case 1: large(); break; case 2: use(b); break; case 3: cell = 9; break;
    case 4: huge(); break; case 5: cell = 11; use(b + 2); break; case 6: return 5;
  }
  return cell;
}
void entry(void) { hook = taken; cell = chosen(cell); }
"""


@pytest.mark.parametrize(
    ("target", "flags"),
    [*((target, ()) for target in TARGETS), ("x86-64", ("-fstack-clash-protection",))],
)
def test_frames_calls_and_entries(toolchain, tmp_path, target, flags):
    program = linked(toolchain, tmp_path, SOURCE, target, *flags)
    rows = (line.split("\t") for line in (tmp_path / "a.su").read_text().splitlines())
    said = {place.rpartition(":")[2]: int(size) for place, size, _ in rows}
    slack = 16 * ("86" in target)  # The compiler counts pushed arguments in its own way.
    for name in ("small", "large", "huge", "chosen"):
        assert abs(program.bodies[program.by_name[name][0]].frame - said[name]) <= slack, name
    assert set(program.callees(*program.by_name["chosen"])) == {"small", "large", "use", "huge"}
    assert set(program.callees(*program.by_name["large"])) == {"use", INDIRECT}
    assert {"entry", "taken"} <= set(map(program.name, program.entries))
    assert program.by_name["chosen"][0] not in program.entries


@pytest.mark.parametrize("target", MAIN_TARGETS)
def test_outlined_code_counts_as_its_callers_own(toolchain, tmp_path, target):
    body = "p[0] = a * 77; p[1] = a ^ 0x1234567; p[2] = a + 0x7654321; use(p);"
    text = "__attribute__((noinline)) void use(volatile int *p) { *p = 1; }\n"
    text += "".join(f"void f{n}(volatile int *p, int a) {{ {body} *p = {n}; }}\n" for n in range(8))
    text += "void entry(void) {}\n"
    program = linked(toolchain, tmp_path, text, target, "-mllvm", "-enable-machine-outliner")
    assert program.has_symbol("OUTLINED")
    assert not any(name.startswith("OUTLINED") for name in program.by_name)
    (call,) = program.bodies[program.by_name["f3"][0]].calls
    assert program.name(call.callee) == "use"
    assert call.depth > 0
