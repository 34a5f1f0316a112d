import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from es.compilers.base import PluginUnavailableError
from es.compilers.clang.plugin import build
from es.compilers.clang.plugin.build import find_plugin, require_plugin
from tests.support import INLINE_ALL, OZ_RULE, script


@pytest.fixture
def broken(toolchain, tmp_path, monkeypatch):
    """An installation with headers, whose clang counts its runs and compiles nothing."""
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("ES_INLINER_PLUGIN", raising=False)
    config = tmp_path / "include/llvm/Config/llvm-config.h"
    config.parent.mkdir(parents=True)
    config.write_text('#define LLVM_VERSION_STRING "98.1.0"\n')
    (tmp_path / "bin").mkdir()
    clang = script(tmp_path / "bin/clang", f"echo >> {tmp_path}/runs; echo no vector >&2; exit 1")
    return replace(toolchain, clang=clang, version="98.1.0")


def test_headers_of_another_version_do_not_count(broken):
    with pytest.raises(PluginUnavailableError, match=r"LLVM 99\.1\.0.*llvm-99-dev"):
        require_plugin(replace(broken, version="99.1.0"))


def test_a_failed_build_is_tried_once_unless_asked_again(broken, tmp_path):
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(find_plugin, [broken] * 4)) == [None] * 4
    assert (tmp_path / "runs").read_text() == "\n"
    with pytest.raises(PluginUnavailableError, match="no vector"):
        require_plugin(broken, retry=True)
    assert (tmp_path / "runs").read_text() == "\n\n"


def test_a_cache_that_cannot_be_written_is_named(broken, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(PluginUnavailableError, match="ES_INLINER_CACHE"):
        require_plugin(broken)


@pytest.mark.slow
def test_a_compiler_that_ignores_the_plugin_is_refused(plugin, tmp_path, monkeypatch):
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path / "cache"))
    # It hands back the object that is already built, and drops -fpass-plugin.
    body = (
        f'case "$*" in *plugin.cpp*) exec cp {plugin.directory}/plugin.o .;;\n'
        "*probe.c*) exit;; esac\n"
        f'exec {plugin.toolchain.clang} "$@"'
    )
    deaf = replace(plugin.toolchain, clang=script(tmp_path / "clang", body))
    with pytest.raises(PluginUnavailableError, match="ignores pass plugins"):
        require_plugin(deaf)


@pytest.mark.slow
@pytest.mark.parametrize("damaged", ["plugin.so", "plugin.o", "plugin-*.so"])
def test_a_damaged_file_in_the_cache_is_made_again(plugin, damaged, tmp_path, monkeypatch):
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path / "cache"))
    # To save time, this clang hands back the object that is already built.
    body = f'case "$*" in *plugin.cpp*) exec cp {plugin.directory}/plugin.o .;; esac\n'
    body += f'exec {plugin.toolchain.clang} "$@"'
    quick = replace(plugin.toolchain, clang=script(tmp_path / "clang", body))
    (path,) = require_plugin(quick).with_policy(OZ_RULE).parent.glob(damaged)
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], whole[:1000].ljust(len(whole), b"\0")):
        path.write_bytes(content)
        require_plugin(quick).with_policy(OZ_RULE)
        assert path.read_bytes() == whole


@pytest.mark.slow
def test_the_file_name_follows_what_the_plugin_does(plugin):
    uses = [(OZ_RULE, False), (OZ_RULE, False), (OZ_RULE, True), (INLINE_ALL, False)]
    first, again, *others = [plugin.with_policy(*use) for use in uses]
    assert first == again and len({first, *others}) == 3


@pytest.mark.slow
def test_the_source_is_formatted():
    formatter = shutil.which("clang-format-22") or pytest.skip("clang-format-22 is not on PATH")
    files = [*build.SOURCES.glob("*.h"), *build.SOURCES.glob("*.cpp")]
    subprocess.run([formatter, "--dry-run", "--Werror", *files], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("which", ["toolchain", "second_toolchain"])
def test_the_source_compiles_without_warnings(request, which):
    toolchain = request.getfixturevalue(which)
    try:
        headers = build.find_headers(toolchain)
    except PluginUnavailableError:
        pytest.skip("LLVM's headers are not installed")
    warnings = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only"]
    command = [toolchain.clang, *build.COMPILE_FLAGS, *warnings, "-isystem", headers]
    subprocess.run([*command, build.SOURCES / "plugin.cpp"], check=True)
