"""The default options, crossed with each target's hardening flags, ABIs and calling conventions."""

import json
import platform
import random
import shutil

import pytest

from es.compilers.clang import tested
from es.compilers.clang.toolchain import find_toolchain
from tests.compilers.crossed_builds import KNOWN, MACHINES, UNUSUAL, Build
from tests.compilers.crossing import Crossing, benchmarked_traits, builds_for, missing_tool
from tests.tools import fetched_tool

pytestmark = pytest.mark.slow


def crossed(build, toolchain, folder):
    if tool := missing_tool(build):
        pytest.skip(f"{tool} is not on PATH")
    if not MACHINES[build.machine].emulator and platform.machine() != "x86_64":
        pytest.skip("this program runs natively, on x86-64")
    crossing = Crossing(build, toolchain, folder)
    crossing.check(seed=toolchain.major)
    return crossing


def test_known_builds_behave_the_same_and_the_lists_hold_just_their_traits(toolchain, tmp_path):
    traits, outlined = benchmarked_traits(toolchain), set()
    for build in KNOWN:
        crossing = crossed(build, toolchain, tmp_path)
        target = tested.architecture(crossing.facts.target)
        assert tested.untested(crossing.facts).takes_attributes, build
        traits.setdefault(target, set()).update(crossing.traits)
        if any(name.startswith("OUTLINED_") for name in crossing.tuned_symbols):
            outlined.add(target)
    assert outlined == {"x86_64", "aarch64", "arm", "riscv"}
    listed = json.loads(tested.TESTED_TRAITS.read_bytes())[str(toolchain.major)]
    assert traits == {target: set(names) for target, names in listed.items()}


@pytest.mark.parametrize("build", UNUSUAL, ids=lambda build: build.name)
def test_an_unusual_build_gets_less_tuning_and_behaves_the_same(build, toolchain, tmp_path):
    found = tested.untested(crossed(build, toolchain, tmp_path).facts)
    assert found.causes
    assert found.options >= tested.STRUCTURAL - tested.MACHINE_OUTLINERS


@pytest.mark.parametrize("major", [19, 23])
def test_the_oldest_and_the_newest_clang(major, tmp_path):
    clang = shutil.which("clang-19") if major == 19 else fetched_tool("clang-23")
    if not clang:
        pytest.skip("clang-19 is not on PATH")
    toolchain = find_toolchain(clang)
    for build in random.Random(major).sample(builds_for(toolchain, KNOWN), 8):
        assert tested.untested(crossed(build, toolchain, tmp_path).facts).takes_attributes, build


@pytest.mark.parametrize(
    "build",
    [
        Build("x86-64", "-fcf-protection", "pads"),
        Build("rv32e"),
        Build("aarch64", "-fstack-protector-strong -fno-pic", "canary"),
    ],
    ids=lambda build: build.name,
)
def test_each_known_fault_shows_once_its_exception_is_lifted(
    build, toolchain, tmp_path, monkeypatch
):
    monkeypatch.setattr(tested, "obstacles", lambda *_: (frozenset(), frozenset()))
    monkeypatch.setattr("tests.compilers.crossing.KNOWN", [build])
    with pytest.raises(AssertionError, match="enable-machine-outliner"):
        crossed(build, toolchain, tmp_path)
