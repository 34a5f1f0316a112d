import os
from pathlib import Path

from es.compilers.clang.installation import FETCHED_MARK, fetched_prefix
from tests.support import run, script


def test_it_prints_a_folder_with_plain_names(toolchain):
    clang = Path(run("es_toolchain", "--clang_path", toolchain.clang).stdout.removesuffix("\n"))
    assert clang.samefile(toolchain.clang)
    assert clang.with_name("clang++").exists()


def test_with_no_clang_on_path_it_prints_the_fetched_one(tmp_path, toolchain, monkeypatch):
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path))
    (fetched_prefix() / "bin").mkdir(parents=True)
    (fetched_prefix() / FETCHED_MARK).touch()
    clang = script(fetched_prefix() / "bin/clang", f'exec {toolchain.clang} "$@"')
    script(clang.with_name("ld.lld"), "")
    assert run("es_toolchain", env={**os.environ, "PATH": str(tmp_path)}).stdout == f"{clang}\n"
