"""Counting the branches on data that a policy adds to the idioms in programs/branch_free.c."""

import re
import subprocess
from dataclasses import replace
from pathlib import Path

from es.compilers.clang.apply import apply, apply_to_link
from es.compilers.clang.facts import BitcodeContents
from es.compilers.clang.options import TABLE
from es.compilers.facts import ModuleFacts
from es.policy.policy import COMPILER

SOURCE = Path(__file__).parent / "programs" / "branch_free.c"
TARGETS = {
    "x86-64": ["--target=x86_64-linux-gnu"],
    "aarch64": ["--target=aarch64-linux-gnu"],
    "cortex-m4": ["--target=thumbv7em-none-eabi"],
    "cortex-m0": ["--target=thumbv6m-none-eabi"],
    "riscv": ["--target=riscv32-unknown-elf", "-march=rv32imac"],
}
_CONDITION = "eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le"
_BRANCH = re.compile(
    rf"\t(?:j(?!mp|al|r\t)\w+|(?:b\.?|bx|bl)(?:{_CONDITION})[zu]?(?:\.w)?|[ct]bn?z)\t"
    rf"|\tpop(?:{_CONDITION})(?:\.w)?\t.*pc"
)
_FUNCTION = re.compile(r"^([a-z_]+):[^\n]*\n(.*?)^\.Lfunc_end", re.DOTALL | re.MULTILINE)
_BLOCK = re.compile(r"^(?=\.LBB|\S+ %bb\.)", re.MULTILINE)
# These have one branch by design: the test of a loop, or a call under a condition.
_WITH_ONE_BRANCH = re.compile(r"^\w+ (\w+)\(.*(?:accept\(|reject\(|\{$)", re.MULTILINE)


class Idioms:
    """The idioms as built for one target and level, with or without LTO."""

    def __init__(self, toolchain, folder, target, level, lto=None):
        self._toolchain, self._folder, self._lto = toolchain, folder, lto
        self._flags = [
            *TARGETS[target],
            f"-{level}",
            "-fPIC",
            *(["-flto"] if lto else []),
        ]
        self.triple = TARGETS[target][0].removeprefix("--target=")
        unoptimized = ["-c", "-emit-llvm", "-Xclang", "-disable-llvm-passes"]
        self._run(toolchain.clang, *self._flags, *unoptimized, SOURCE, "-o", "idioms.bc")
        contents = BitcodeContents(folder / "idioms.bc")
        self.facts = ModuleFacts(SOURCE.name, level, self.triple, lto, contents)
        self._required = TABLE.required_by(toolchain.cc1_arguments(self._flags))
        with_one = set(_WITH_ONE_BRANCH.findall(SOURCE.read_text()))
        # A core without conditional moves branches in some idioms, whatever the policy.
        self.allowed = {
            name: int(name in with_one)
            for name, count in self._branches(COMPILER).items()
            if count <= (name in with_one)
        }

    def branching_under(self, policy):
        counts = self._branches(replace(policy, options={**policy.options, **self._required}))
        return [name for name, allowed in self.allowed.items() if counts[name] > allowed]

    def _branches(self, policy):
        added = apply(policy, self.facts).prepare(self._folder / "side.csv", from_bitcode=True)
        compile_ = [self._toolchain.clang, *self._flags, *added, "idioms.bc"]
        if self._lto:
            self._run(*compile_, "-c", "-o", "idioms.o")
            flags = apply_to_link(policy, self.triple, self._lto).flags
            to_text = ["-shared", "--lto-emit-asm", "-o", "out"]
            self._run(self._toolchain.tool("ld.lld"), "idioms.o", *to_text, *flags)
        else:
            self._run(*compile_, "-S", "-o", "out.lto.s")
        text = (self._folder / "out.lto.s").read_text()
        return {name: _count(body) for name, body in _FUNCTION.findall(text)}

    def _run(self, *command):
        subprocess.run(command, cwd=self._folder, check=True, capture_output=True)


def _count(body):
    """Where there is a loop, a test before it only skips an empty one, and does not count."""
    in_loops = [block for block in _BLOCK.split(body) if "Loop" in block]
    return len(_BRANCH.findall("".join(in_loops) or body))
