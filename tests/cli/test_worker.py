"""es_worker as an operator runs it, and the flags that reach it."""

import http.client
import json
import os
import shutil
import subprocess
import sys

import pytest

from es import __version__
from es.distributed.remote.pool import RemotePool
from es.distributed.transport import Address
from es.errors import InputError
from es.jobs import Blob, FailureKind, Job, Output
from es.processes.sandbox import why_unavailable
from es.requests import flags, pools
from tests.distributed.support import Daemon
from tests.support import run, script

linux = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")


@pytest.fixture(scope="module")
def daemon(toolchain, tmp_path_factory):
    options = ["--slots", 1, "--metrics_listen", "127.0.0.1:0", "--max_output_mb", 1]
    options += ["--max_memory_mb", 256]
    with Daemon(tmp_path_factory.mktemp("worker"), toolchain.clang, *options) as daemon:
        yield daemon


@pytest.fixture
def compile_ir(daemon, toolchain, tmp_path):
    def compile_ir(text, daemon=daemon):
        (tmp_path / "module.ll").write_text(text)
        arguments = ("-cc1", "-triple", toolchain.target, "-emit-obj")
        job = Job(Blob.of(tmp_path / "module.ll"), arguments, outputs=Output.OBJECT)
        with RemotePool(toolchain, [daemon.address]) as pool:
            return pool.run([job])[0]

    return compile_ir


@pytest.mark.slow
def test_status_and_metrics_show_the_compiler_and_the_load(daemon, toolchain, compile_ir):
    assert compile_ir("").sizes
    [status] = json.loads(run("es_worker", "--status", daemon.address, "--json").stdout)
    assert (status["toolchain"], status["slots"]) == (toolchain.identity, 1)
    assert status["release"] == __version__
    assert status["load"]["finished"] >= 1
    assert status["sandbox"] == daemon.events("started")[0]["sandbox"]
    line = run("es_worker", "--status", daemon.address).stdout
    assert "slots 0/1" in line
    assert toolchain.identity in line
    assert status["compilers"] == daemon.events("started")[0]["compilers"] != []
    assert f"[{os.getpid()}]" in daemon.events("session_opened")[0]["client"]

    connection = http.client.HTTPConnection(
        *Address.parse(daemon.events("started")[0]["metrics"], "")
    )
    connection.request("GET", "/metrics")
    text = connection.getresponse().read().decode()
    connection.close()
    assert 'es_worker_jobs_total{outcome="ok"}' in text
    assert "es_worker_slots 1.0" in text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not on PATH")
def test_a_load_test_of_each_compiler_of_one_worker(toolchain, tmp_path):
    compilers = [f"--clang_path={toolchain.clang}", "--gcc_path=gcc"]
    with Daemon(tmp_path / "w", None, *compilers, "--slots=1") as both:
        (tmp_path / "list").write_text(f"{both.address}\n")
        words = ["es_worker", f"--load_test=@{tmp_path}/list", "--load_seconds=0.3"]
        found = json.loads(run(*words, compilers[0], "--json").stdout)
        assert "The fleet delivers" in run(*words, compilers[1]).stdout
    [worker] = found["workers"]
    assert (worker["address"], worker["slots"], found["faults"]) == (str(both.address), 1, [])
    assert all(level["jobs_per_second"] > 0 < level["cores"] for level in found["levels"])
    assert [each["name"] for each in both.events("started")[0]["compilers"]] == ["clang", "gcc"]


@linux
def test_jobs_run_niced_and_without_the_operators_environment(daemon, compile_ir):
    compile_ir("")
    helper = daemon.descendants()[-1]
    assert helper.nice() == min(19, os.nice(0) + 5)
    assert "SECRET" not in helper.environ()


@linux
def test_the_limits_on_output_and_memory(compile_ir):
    large = compile_ir('module asm ".fill 2000000, 1, 1"').failure
    assert "limit of 1048576 bytes" in large.message
    repeated = [".rept 100000", f".byte {'1, ' * 10_000}1", ".endr"]
    greedy = compile_ir("".join(f'module asm "{line}"\n' for line in repeated))
    assert greedy.failure.kind is FailureKind.OUT_OF_MEMORY


@pytest.fixture
def broken_bubblewrap(tmp_path, monkeypatch):
    script(tmp_path / "bwrap", "echo 'bwrap: No permissions' >&2; exit 1")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")


def test_the_sandbox_hides_the_operators_files(compile_ir, toolchain, tmp_path):
    (tmp_path / "table").write_text("a table of the test's own")
    including = f'module asm ".incbin \\22{tmp_path}/table\\22"'
    assert "Could not find incbin file" in compile_ir(including).failure.message
    with Daemon(tmp_path / "w", toolchain.clang, "--sandbox_path", tmp_path / "table") as shown:
        assert b"a table of the test's own" in compile_ir(including, shown).object


@pytest.mark.slow
@pytest.mark.skipif(bool(why_unavailable()), reason=str(why_unavailable()))
def test_landlock_stands_in_for_bubblewrap(broken_bubblewrap, compile_ir, toolchain, tmp_path):
    for name in ("shown", "hidden"):
        (tmp_path / name).write_text(f"the {name} table")
    with Daemon(tmp_path / "w", toolchain.clang, "--sandbox_path", tmp_path / "shown") as daemon:
        shown, hidden = (
            compile_ir(f'module asm ".incbin \\22{tmp_path}/{name}\\22"', daemon)
            for name in ("shown", "hidden")
        )
    assert daemon.events("started")[0]["sandbox"] == "landlock"
    assert b"the shown table" in shown.object
    assert "Could not find incbin file" in hidden.failure.message


@pytest.mark.slow
def test_with_no_sandbox_it_does_not_start(broken_bubblewrap, toolchain, tmp_path):
    code = "import es.processes.sandbox as s; s.why_unavailable = lambda: 'the kernel is old'\n"
    code += "from es.cli.worker import main; main()"
    arguments = ["--listen=127.0.0.1:0", "--store_path", tmp_path, "--clang_path", toolchain.clang]
    words = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(words, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert all(each in done.stderr for each in ("No permissions", "is old", "--sandbox off"))


@pytest.mark.slow
def test_it_does_not_start_with_a_token_that_jobs_could_read(toolchain, tmp_path):
    (tmp_path / "token").write_text("0123456789abcdef")
    arguments = ["--listen=127.0.0.1:0", "--store_path", tmp_path, "--clang_path", toolchain.clang]
    arguments += ["--sandbox_path", tmp_path, "--token_file", tmp_path / "token"]
    assert "Clients could read" in run("es_worker", *arguments, expect=2).stderr


@pytest.mark.slow
def test_an_open_address_needs_keys(tmp_path):
    (tmp_path / "token").write_text("0123456789abcdef")
    done = run("es_worker", "--listen", "0.0.0.0:0", "--token_file", tmp_path / "token", expect=2)
    assert "--insecure" in done.stderr


@pytest.mark.slow
def test_two_workers_cannot_share_a_port(daemon, toolchain, tmp_path):
    arguments = ["--listen", daemon.address, "--store_path", tmp_path, "--sandbox", "off"]
    done = run("es_worker", *arguments, "--clang_path", toolchain.clang, expect=2)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert "port is taken" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--workers", "a:1", "--num_workers", "2"], "Give one of them"),
        (["--workers", "a:1", "--dask_scheduler", "b"], "Give one of them"),
        (["--workers", ""], "takes HOST:PORT"),
        (["--workers", "127.0.0.1:1,b"], "not 'b'"),
        (["--workers", "127.0.0.1:1", "--tls_cert", "c"], "must be given together"),
        (["--workers", "127.0.0.1:1", "--token_file", ""], "--token_file is empty"),
        (["--workers", "dns:localhost:x"], "after dns:, takes HOST:PORT"),
        (["--client_name", "ci"], "is for --workers"),
        (["--dask_scheduler", ""], "is empty"),
        (["--tls_ca", "c"], "is for --workers"),
    ],
)
def test_pool_flags_that_make_no_sense(toolchain, arguments, said):
    values = flags.Values(pools.POOL_FLAGS)
    values(["command", *arguments])
    with pytest.raises(InputError, match=said):
        pools.open_pool(values, toolchain)


def test_a_worker_starts_without_the_engine_and_its_libraries():
    code = "import sys, es.cli.worker; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, check=True, text=True
    )
    assert not {"numpy", "scipy", "capstone", "gin"} & set(loaded.stdout.split())
