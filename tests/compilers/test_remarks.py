import pytest

from es.binaries.bitcode import function_records
from es.compilers.clang import remarks
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.compilers.facts import Linkage
from es.jobs import Output
from tests.support import SIZE_FLAGS, make_corpus

SOURCE = """
int sink(int);
static int cheap(int x) { return x + 1; }
int costly(int x) { return sink(sink(sink(x) * 3) - x); }
__attribute__((noinline)) int never(int x) { return sink(x); }
__attribute__((always_inline)) inline int always(int x) { return sink(sink(x)); }
int quoted(int x) __asm__("it's caf\u00e9");
int quoted(int x) { return cheap(x) + cheap(sink(x)) + costly(x) + never(x) + always(x); }
"""


@pytest.fixture(params=["-g0", "-g"])
def module(toolchain, tmp_path, request):
    (tmp_path / "a {b}.c").write_text(SOURCE)
    made = make_corpus(
        toolchain.clang, tmp_path / "c", [tmp_path / "a {b}.c"], [*SIZE_FLAGS, request.param]
    )
    return Corpus(made, toolchain).modules[0]


def test_the_compilers_decisions_come_with_names_and_costs(module, toolchain):
    sites = execute(module.job(outputs=Output.CALL_SITES), toolchain).call_sites
    assert {site.caller for site in sites} == {"it's caf\u00e9"}
    assert {(site.callee, site.inlined, site.optional) for site in sites} == {
        ("cheap", True, True),
        ("costly", False, True),
        ("never", False, False),
        ("always", True, False),
    }
    assert all((site.cost < 5) == site.inlined for site in sites if site.optional)


def test_bitcode_tells_the_linkage_of_functions_that_are_inlined_away(module):
    data = module.bitcode.path.read_bytes()
    found = {each.name: each.linkage for each in module.functions.definitions()}
    assert [found[name] for name in ("sink", "always", "cheap", "it's caf\u00e9")] == [
        Linkage.DECLARED,
        Linkage.AVAILABLE_EXTERNALLY,
        Linkage.LOCAL,
        Linkage.EXTERNAL,
    ]
    with pytest.raises(LookupError):
        function_records(data[: len(data) // 2])


def test_instruction_counts_stand_in_for_sizes():
    record = (
        "--- !Analysis\nPass:            asm-printer\nName:            InstructionCount\n"
        "Function:        '?f@@YAHH@Z'\nArgs:\n  - NumInstructions: '10'\n"
        "  - String:          ' instructions in function'\n...\n"
    )
    assert remarks.estimated_function_sizes(record) == {"?f@@YAHH@Z": 48}
    assert remarks.compiler_call_sites(record) == ()
