"""The exported plugin in builds from source."""

import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from es.compilers.clang.plugin.build import find_plugin
from es.policy.file import write_policy
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Policy, TrainedOn
from es.ship.plugin_export import export_plugin
from tests.lto_support import MODES, driver, write_sources
from tests.support import INLINE_ALL, INLINE_NONE, SIZE_FLAGS, SOURCES, command, randomised, run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("plugin")]

SMALL = "static int tiny(int x) { return x + 1; }\n"
BULKY = "extern volatile int port;\nstatic void help(int x) { " + "port = x;" * 12 + " }\n"


@pytest.fixture
def exported(toolchain, tmp_path):
    def export(policy, all_levels=False):
        export_plugin(policy, toolchain, tmp_path / "out", all_levels)
        return tmp_path / "out/plugin.so"

    return export


def compiled(*words, **options):
    return subprocess.check_output([*words, "-c", "-o", "-"], **options)


def test_objects_equal_the_launchers(toolchain, network, tmp_path):
    policy, out = tmp_path / "policy.json", tmp_path / "a folder, with spaces"
    write_policy(randomised(network), policy)
    options = ["--format=plugin", f"--output_path={out}", f"--clang_path={toolchain.clang}"]
    assert "-fpass-plugin=" in run("es_export", "--policy", policy, *options).stdout
    plain = [toolchain.clang, *SIZE_FLAGS, "-g", SOURCES[1]]
    by_plugin = compiled(*plain, f"-fpass-plugin={out}/plugin.so", env={})
    launcher = [*command("es_cc", "--policy", policy, *plain), "-c", "-o", tmp_path / "a.o"]
    subprocess.run(launcher, env={**os.environ, "ES_INLINER_PLUGIN": "0"}, check=True)
    assert by_plugin == (tmp_path / "a.o").read_bytes() != compiled(*plain)


@pytest.mark.parametrize(
    ("level", "attribute", "all_levels", "applies"),
    [
        ("-O2", "", False, True),
        ("-O3", "", False, False),
        ("-O3", "", True, True),
        ("-O0", "", True, False),
        ("-Oz", '__attribute__((section(".ramfunc")))', True, False),
        ("-Oz", '__attribute__((section(".text.startup")))', False, True),
    ],
)
def test_what_is_left_alone(toolchain, exported, level, attribute, all_levels, applies):
    text = f"{SMALL}int f(int x) {{ return tiny(x); }}\n{attribute} void g(void) {{}}".encode()
    plain = [toolchain.clang, level, "-x", "c", "-"]
    flag = f"-fpass-plugin={exported(INLINE_NONE, all_levels)}"
    assert (compiled(*plain, flag, input=text) != compiled(*plain, input=text)) == applies


def test_a_new_policy_gets_a_new_name_and_the_same_one_changes_nothing(exported):
    plugin = exported(INLINE_ALL)
    (first,) = plugin.parent.glob("plugin-*.so")
    written = plugin.stat().st_mtime_ns
    assert exported(INLINE_ALL).stat().st_mtime_ns == written
    exported(INLINE_NONE)
    (second,) = plugin.parent.glob("plugin-*.so")
    assert second != first and second.read_bytes() == plugin.read_bytes()
    assert second.name == f"plugin-{plugin.with_suffix('.digest').read_text().strip()}.so"


def test_behind_ccache_a_new_policy_gives_new_objects(toolchain, exported, tmp_path):
    ccache = shutil.which("ccache") or pytest.skip("ccache is not on PATH")
    objects = set()
    for policy in (INLINE_ALL, INLINE_NONE):
        (named,) = exported(policy).parent.glob("plugin-*.so")
        words = [ccache, toolchain.clang, "-Oz", f"-fpass-plugin={named}", "-c", SOURCES[1]]
        environment = {**os.environ, "CCACHE_DIR": str(tmp_path / "ccache")}
        subprocess.run([*words, "-o", tmp_path / "a.o"], env=environment, check=True)
        objects.add((tmp_path / "a.o").read_bytes())
    assert len(objects) == 2


def test_another_llvm_gets_one_message_with_both_versions(toolchain, second_toolchain):
    for owner, other in [(toolchain, second_toolchain), (second_toolchain, toolchain)]:
        plugin = find_plugin(owner) or pytest.skip("the second clang has no plugin")
        words = [other.clang, "-Oz", f"-fpass-plugin={plugin.with_policy(INLINE_ALL)}", "-c"]
        done = subprocess.run([*words, SOURCES[2], "-o", "-"], capture_output=True, text=True)
        (line,) = done.stderr.splitlines()
        assert done.returncode == 1 and owner.version in line and other.version in line


def lto_program(toolchain, plugin, mode, sources, *link_flags):
    """Each source is compiled in its own folder, as a recursive make does it."""
    for source in sources:
        flags = [*SIZE_FLAGS, f"-flto={mode}", *([f"-fpass-plugin={plugin}"] if plugin else [])]
        subprocess.run([toolchain.clang, *flags, "-c", source.name], cwd=source.parent, check=True)
    program, objects = sources[0].with_name("program"), [s.with_suffix(".o") for s in sources]
    loading = [f"-Wl,--load-pass-plugin={plugin}"] if plugin else []
    subprocess.run([*driver(toolchain), *loading, *link_flags, *objects, "-o", program], check=True)
    subprocess.run([program], check=True)
    return program.read_bytes()


@pytest.mark.parametrize("mode", MODES)
def test_in_the_link_two_static_functions_of_one_name_stay_apart(
    toolchain, exported, tmp_path, mode
):
    # Only the link, which merges the wrappers into main, sees main call either `help`.
    def wrappers(name):
        return f"{BULKY}void {name}(int x) {{ help(x); }}\nvoid *keep_{name} = help;\n"

    texts = {
        "main.c": "volatile int port; void net(int), disk(int);\n"
        "extern void *keep_net, *keep_disk;\n"
        "int main(int n, char **v) { net(n); disk(n); return keep_net == v || keep_disk == v; }",
        "net/util.c": wrappers("net"),
        "disk/tools.c": wrappers("disk"),
    }
    sources = write_sources(tmp_path, texts)
    main = FunctionKey("main")
    pairs = {(main, FunctionKey("help", "net/util.c")): True}
    policy = Policy(decisions=Decisions(pairs=pairs))
    remarks = tmp_path / "remarks"
    recording = f"-Wl,--opt-remarks-filename,{remarks},--opt-remarks-passes,inline"
    lto_program(toolchain, exported(policy), mode, sources, recording)
    records = "".join(path.read_text() for path in tmp_path.glob("remarks*")).split("--- !")
    of_help = [r for r in records if "Function:        main" in r and "Callee:          help" in r]
    assert sorted(record.split()[0] for record in of_help) == ["Missed", "Passed"]


@pytest.mark.parametrize("mode", MODES)
def test_in_the_link_no_new_call_leaves_a_named_section(toolchain, exported, tmp_path, mode):
    texts = {
        "main.c": "int from_ram(int), from_flash(int);\n"
        '__attribute__((section(".ramfunc"), noinline)) int fast(int x) { return from_ram(x); }\n'
        "int main(int n, char **v) { return fast(n) - from_flash(n); }",
        "helpers.c": "int from_ram(int x) { return x + 1; }\n"
        "int from_flash(int x) { return x * 2; }",
    }
    program = lto_program(toolchain, exported(INLINE_NONE), mode, write_sources(tmp_path, texts))
    assert b"from_ram" not in program and b"from_flash" in program


@pytest.mark.parametrize("mode", MODES)
def test_a_policy_for_cxx_leaves_c_alone_in_both_stages(toolchain, exported, tmp_path, mode):
    texts = {
        "main.c": f"{SMALL}int from_c(int), cxx(int);\n"
        "int main(int n, char **v) { return from_c(tiny(n)) - cxx(n); }",
        "c.c": "int from_c(int x) { return x + 1; }",
        "cxx.cpp": 'int from_cxx(int); extern "C"\n'
        "__attribute__((noinline)) int cxx(int x) { return from_cxx(x); }",
        "far.cpp": "int from_cxx(int x) { return x + 2; }",
    }
    policy = replace(INLINE_NONE, trained_on=TrainedOn("22", "", "Oz", cxx_only=True))
    program = lto_program(toolchain, exported(policy), mode, write_sources(tmp_path, texts))
    assert b"from_cxx" in program and b"from_c\0" not in program and b"tiny" not in program


def test_a_new_policy_passes_the_thinlto_cache(toolchain, exported, tmp_path):
    texts = {
        "main.c": "int far(int); int main(int n, char **v) { return far(n); }",
        "far.c": "int far(int x) { return x - 1; }",
    }
    sources, cache = write_sources(tmp_path, texts), f"-Wl,--thinlto-cache-dir={tmp_path}/cache"
    programs = [
        lto_program(toolchain, exported(policy), "thin", sources, cache)
        for policy in (INLINE_ALL, INLINE_NONE)
    ]
    assert [b"\0far\0" in program for program in programs] == [False, True]
