"""es_shrink on builds with gcc, from end to end."""

import json
import shutil
from pathlib import Path
from threading import Thread

import pytest

from es.binaries.image_size import image_bytes
from tests.distributed.support import Daemon, local_cluster
from tests.recording.support import shell, write
from tests.support import C_SOURCES, run, wait_until

CXX = """#include <cstdio>
#include <map>
#include <string>
#include <vector>
int main(int count, char **words) {
  std::map<std::string, std::vector<int>> seen;
  for (int i = 0; i < 9 * count; i++) seen[std::to_string(i % 4) + words[0]].push_back(i);
  for (auto &[name, own] : seen) std::printf("%c %zu\\n", name[0], own.size());
}"""
MAKEFILE = """\
CFLAGS = -std=c11 -Os -Wall -Wextra -Werror -ffunction-sections -MMD {flags}
OBJECTS := $(patsubst %.c,%.o,$(sort $(wildcard *.c)))
app: main.o libown.a
\t$(CC) $(CFLAGS) -Wl,--gc-sections $^ -o $@
libown.a: $(filter-out main.o,$(OBJECTS))
\tgcc-ar rc $@ $^"""


def logger(folder, flags=""):
    shutil.copytree(C_SOURCES[0].parent, folder, dirs_exist_ok=True)
    write(folder, {"Makefile": MAKEFILE.format(flags=flags)})


def shrink(*flags, builds, out="small", build="make -B -s CC=gcc", expect=0):
    search = ["--output_path", out, "--max_builds", builds, "--json", *flags]
    done = run("es_shrink", *search, "--", "sh", "-c", build, expect=expect)
    return done.stderr if expect else json.loads(done.stdout)


def require_shipped(verdict, build="make -B -s CC=gcc"):
    """The rebuild is silent, prints the same, and is the file that was handed over."""
    printed = shell("./app")
    assert shell(f'PATH="$PWD/small/ship/bin:$PATH"; {build} 2>&1') == ""
    size = image_bytes(Path("app").read_bytes(), with_data=True)
    assert size == verdict["policy_bytes"] < verdict["baseline_bytes"]
    assert Path("app").read_bytes() == Path("small/app").read_bytes()
    assert shell("./app") == printed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "levers"), [("-g -fstack-protector-strong", "inlining,options"), ("-flto", "options")]
)
def test_a_c_program_shrinks_and_resumes(folder, flags, levers):
    logger(folder, flags)
    shrink(f"--levers={levers}", builds=4)
    verdict = shrink(f"--levers={levers}", builds=12)
    assert verdict["builds"] <= 12 and verdict["levers"]["options by function"] > 0
    require_shipped(verdict)
    assert shrink(builds=0)["policy_bytes"] == verdict["policy_bytes"]


@pytest.mark.slow
def test_lto_can_be_added(folder):
    logger(folder)
    verdict = shrink("--allow=lto", builds=2)
    assert verdict["levers"]["lto"] > 0
    require_shipped(verdict)


@pytest.mark.slow
def test_lto_is_offered_and_serves_two_images(folder):
    logger(folder)
    build = "gcc -Os -c *.c && gcc *.o -o app && gcc *.o -Wl,-z,now -o other"
    both = ["--artifact=app", "--artifact=other"]
    offers = shrink(*both, builds=3, build=build)["offers"]
    assert any(each["allow"].startswith("lto") and each["saved_bytes"] > 0 for each in offers)
    assert shrink(*both, "--allow=lto,stack", builds=1, build=build)["levers"]["lto"] > 0


@pytest.mark.slow
def test_added_lto_keeps_the_sections_that_only_the_compiles_ask_for(folder):
    logger(folder)
    unused = "__attribute__((used)) int never_called(int a) { return a * 7; }\n"
    Path("text.c").write_text(Path("text.c").read_text() + unused)
    build = "gcc -Os -ffunction-sections -c *.c && gcc -Wl,--gc-sections *.o -o app"
    verdict = shrink("--allow=lto", builds=2, build=build)
    assert verdict["levers"]["lto"] > 0
    require_shipped(verdict, f"({build})")
    assert "never_called" not in shell("nm app")


@pytest.mark.slow
def test_added_lto_gives_no_source_the_sections_of_another(folder):
    logger(folder)
    version = """__attribute__((used)) const char version[] = "VERSION 1.2";
    const char steps[] = {3, 1, 4}; volatile int step;
    __attribute__((constructor)) void choose(void) { step = steps[step]; }"""
    write(folder, {"version.c": version})
    build = "gcc -Os -c *.c; gcc -Os -fdata-sections -c text.c"
    verdict = shrink("--allow=lto", builds=1, build=f"{build}; gcc -Wl,--gc-sections *.o -o app")
    assert verdict["levers"]["lto"] > 0
    assert b"VERSION 1.2" in Path("small/app").read_bytes()


@pytest.mark.slow
def test_a_program_in_cxx_shrinks(folder):
    write(folder, {"app.cpp": CXX})
    build = "g++ -std=c++17 -Os -Wall -ffunction-sections -Wl,--gc-sections app.cpp -o app"
    require_shipped(shrink(builds=4, build=build), build)


@pytest.mark.slow
def test_what_needs_clang_is_refused_by_name(folder):
    write(folder, {"app.c": "int main(void) {}"})
    for flag in ("--policy=pretrained", "--by_caller", "--levers=allocation"):
        said = shrink(flag, builds=1, build="gcc -Os app.c -o app", expect=2)
        assert "gcc" in said and "clang" in said and "Traceback" not in said


@pytest.mark.slow
def test_the_policy_is_the_same_on_every_pool(gcc, folder, tmp_path, monkeypatch):
    pytest.importorskip("dask.distributed", reason="the extra `dask` is not installed")
    monkeypatch.setenv("ES_INLINER_CACHE_MB", "0")
    logger(folder)

    def policy(out, *flags):
        shrink(*flags, builds=12, out=out)
        return Path(out, "policy.json").read_text()

    expected = policy("local")
    assert '"attributes"' in expected
    with local_cluster(tmp_path / "dask") as cluster:
        assert policy("dask", f"--dask_scheduler={cluster.scheduler_address}") == expected
    own = [f"--gcc_path={gcc.path}", "--slots=1", "--nice=0"]
    with Daemon(tmp_path / "a", None, *own) as kept, Daemon(tmp_path / "b", None, *own) as lost:

        def kill_in_mid_job():
            wait_until(lambda: any(lost.store.rglob("module.i")) or len(lost.descendants()) > 2)
            lost.kill()

        killing = Thread(target=kill_in_mid_job)
        killing.start()
        assert policy("workers", f"--workers={kept.address},{lost.address}") == expected
        killing.join()
        assert lost.process.returncode == -9


@pytest.mark.slow
def test_twins_that_lto_folds_do_not_stop_the_search(folder):
    signature = "(const void *bytes, unsigned long size, unsigned long count, void *file)"
    names = ("fread", "fwrite")
    twins = "".join(f"unsigned long {name}{signature} {{ return 0; }}\n" for name in names)
    callers = twins.replace(" { return 0; }", ";") + "".join(
        f"int by_{name}(void *p, int n) {{ return {name}(p, 1, n, p) + n; }}\n" for name in names
    )
    callers += "int (*volatile chosen[])(void *, int) = {by_fread, by_fwrite};\n"
    callers += "int main(int n) { return chosen[n]((void *)1, 2) + chosen[1]((void *)3, 4); }"
    write(folder, {"twins.c": twins, "main.c": callers})
    build = "gcc -w -Os -flto -nostdlib -static -Wl,-e,main main.c twins.c -o app"
    done = run("es_shrink", "--output_path=small", "--max_builds=4", "--", "sh", "-c", build)
    assert "aliased in the link." in done.stderr and "is now inlined" not in done.stderr
