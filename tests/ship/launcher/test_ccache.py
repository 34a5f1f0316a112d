import os
import shutil
from pathlib import Path

import pytest

from tests.ship.launcher.support import MEDIAN, RETUNED, TUNED, compiled, need, saved, succeed
from tests.support import INLINE_ALL, run, script
from tests.tools import fetched_tool

pytestmark = pytest.mark.slow

CHAINS = {
    "after": "es_cc --policy policy.json env CCACHE_NOCOMPRESS=1 ccache clang",
    "masquerading": "es_cc --policy policy.json ./links/clang",
    "before": "ccache es_cc --policy=policy.json clang",
    "before a script": "ccache ./launching-clang",
    "renamed, before a script": "./ccache-new ./forking-clang",
    "renamed, after": "es_cc --policy policy.json ./ccache-new clang",
}


@pytest.fixture(autouse=True, params=["ccache", "ccache-4.14"])
def wrappers(request, in_a_build_folder, monkeypatch):
    if request.param != "ccache":
        Path("bin").mkdir()
        Path("bin/ccache").symlink_to(fetched_tool(request.param))
        monkeypatch.setenv("PATH", os.path.abspath("bin"), prepend=os.pathsep)
    need("ccache")
    Path("ccache-new").symlink_to(shutil.which("ccache"))
    script(Path("forking-clang"), 'es_cc --policy policy.json clang "$@"; exit $?')
    Path("links").mkdir()
    Path("links/clang").symlink_to(shutil.which("ccache"))
    script(Path("launching-clang"), 'exec es_cc --policy policy.json clang "$@"')
    script(Path("caching-clang"), 'exec ccache clang "$@"')


def hits():
    counts = dict(line.split() for line in succeed("ccache", "--print-stats").stdout.splitlines())
    return int(counts["direct_cache_hit"]) + int(counts["preprocessed_cache_hit"])


def use(policy):
    """Writes the policy as of long ago, since ccache distrusts new files, and gives its object."""
    os.utime(saved(policy, "policy.json"), (1e9, 1e9))
    return compiled(["es_cc", "--policy", "policy.json", "clang"])


@pytest.mark.parametrize("chain", CHAINS)
def test_a_changed_policy_misses_and_an_unchanged_one_hits(chain):
    objects = set()
    for policy, expected_hits in (
        (TUNED, 0),
        (TUNED, 1),
        (INLINE_ALL, 1),
        (RETUNED, 1),
        (TUNED, 2),
    ):
        expected = use(policy)
        assert compiled(CHAINS[chain].split(), flags=["-Oz", "-MD"]) == expected
        assert Path("compiled.d").read_text().count("policy.json") == 1
        assert hits() == expected_hits
        objects.add(expected)
    assert len(objects) == 3


@pytest.mark.parametrize(
    "chain",
    ["ccache es_cc --policy policy.json clang", "es_cc --policy policy.json ./caching-clang"],
)
def test_a_chain_that_cannot_be_cached_is_never_stale(chain):
    for policy in (TUNED, RETUNED):
        expected = use(policy)
        assert compiled(chain.split()) == expected


def test_the_users_own_preprocessing_keeps_its_meaning():
    use(TUNED)
    Path("memory.ld").write_text("#define SIZE 4K\nLENGTH = SIZE\n")
    for flags in (["-E", "-P"], ["-E", "-dM"], ["-MM"]):
        words = [*flags, "-x", "c", "memory.ld"]
        assert (
            succeed("ccache", "./forking-clang", *words).stdout == succeed("clang", *words).stdout
        )
    succeed("ccache", "./forking-clang", "-E", MEDIAN, "-o", "median.ii")
    succeed("clang", "-E", MEDIAN, "-o", "plain.ii")
    assert Path("median.ii").read_text().startswith(Path("plain.ii").read_text())
    succeed("clang", "-Werror", "-fsyntax-only", "median.ii")


def test_the_users_own_extra_files_still_count(monkeypatch):
    monkeypatch.setenv("CCACHE_EXTRAFILES", "extra")
    use(TUNED)
    for content in ("one", "two", "one"):
        Path("extra").write_text(content)
        compiled(CHAINS["after"].split())
    assert hits() == 1


def test_es_cc_as_the_prefix_is_refused(monkeypatch):
    use(TUNED)
    monkeypatch.setenv("CCACHE_PREFIX", "es_cc --policy policy.json")
    monkeypatch.setenv("CCACHE_DISABLE", "1")  # As ccache sets it for the commands it runs.
    words = ["--policy", "policy.json", "clang", "-Oz", "-c", MEDIAN]
    assert "stale objects" in run("es_cc", *words, expect=2).stderr
