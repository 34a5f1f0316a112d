import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from es.compilers.clang import installation
from es.compilers.clang.toolchain import Toolchain, find_toolchain
from es.compilers.gnu_driver import printed_jobs
from es.errors import InputError
from tests.support import script

OLD_CLANG = """[ "$1" = --version ] && echo 'clang version 14.0.6' && exit
echo "Unknown command line argument '-inliner-interactive-channel-base'" >&2; exit 1"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("echo 'gcc (Debian 12.2.0) 12.2.0'", "is not clang: --version says 'gcc"),
        (OLD_CLANG, r"\(clang 14.0.6\) lacks the interactive inlining channel"),
        ("exit 127", "does not run: .*127"),
        ("echo 'clang version 22.0.0'", "asked no question"),
        (None, "not a program"),
    ],
    ids=["gcc", "clang 14", "exit 127", "silent", "missing"],
)
def test_a_wrong_compiler_gets_one_message(tmp_path, body, message):
    path = script(tmp_path / "cc", body) if body else tmp_path / "cc"
    with pytest.raises(InputError, match=message) as refusal:
        find_toolchain(path)
    assert "es_toolchain" in str(refusal.value)


def test_an_old_clang_on_path_gives_way_to_a_newer_one(tmp_path, toolchain, monkeypatch):
    script(tmp_path / "clang", OLD_CLANG)
    newer = script(tmp_path / "clang-30", f'exec {toolchain.clang} "$@"')
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path))
    assert find_toolchain().clang == newer
    with pytest.raises(InputError, match="lacks the interactive"):
        find_toolchain(needs_lld=True)
    with pytest.raises(InputError, match=r"has no ld\.lld"):
        find_toolchain(newer, needs_lld=True)


def test_a_compiler_is_probed_once(toolchain, monkeypatch):
    if toolchain.clang.read_bytes()[:2] == b"#!":
        pytest.skip("this clang is a script, which is probed each time")
    monkeypatch.setattr(installation, "_banner", None)
    assert find_toolchain(toolchain.clang) == toolchain


SHIM = """
int execv(const char *, char **);
char *getenv(const char *);
int main(int count, char **words) { return execv(words[0] = getenv("SHIM_TARGET"), words); }
"""


@pytest.mark.slow
def test_a_shim_is_the_compiler_that_it_runs_now(
    tmp_path, toolchain, second_toolchain, monkeypatch
):
    shim = tmp_path / "clang"
    subprocess.run([toolchain.clang, "-xc", "-", "-o", shim], input=SHIM, text=True, check=True)
    for target in (toolchain, second_toolchain):
        monkeypatch.setenv("SHIM_TARGET", str(target.clang))
        assert find_toolchain(shim) == replace(target, clang=shim)
    monkeypatch.setattr(installation, "_banner", None)  # An unchanged target is not probed.
    assert find_toolchain(shim).version == second_toolchain.version


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ccache"), reason="ccache is not installed")
def test_a_build_cache_does_not_answer_the_probe(tmp_path, toolchain, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path))
    cached = script(tmp_path / "clang", f'exec ccache {toolchain.clang} "$@"')
    assert find_toolchain(cached) == find_toolchain(cached)


def test_a_companion_beside_clang_wins(tmp_path, monkeypatch):
    for folder in ("own", "other"):
        (tmp_path / folder).mkdir()
    own, other = script(tmp_path / "own/ld.lld", ""), script(tmp_path / "other/ld.lld-19", "")
    monkeypatch.setenv("PATH", os.fspath(other.parent))
    toolchain = Toolchain(tmp_path / "own/clang", "19.1.0", "", "")
    assert toolchain.tool("ld.lld") == own
    own.unlink()
    assert toolchain.tool("ld.lld") == other


def test_printed_jobs_are_unquoted():
    text = 'clang version 19\n (in-process)\n "clang" "-D" "A=\\"\\$x\\\\\n\\"" ""\n "ld"\n'
    assert printed_jobs(text) == [["clang", "-D", 'A="$x\\\n"', ""], ["ld"]]
