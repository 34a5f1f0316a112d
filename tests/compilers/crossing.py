"""Building and running the crossed program, plainly and under policies.

`python -m tests.compilers.crossing CLANG...` runs every build under each of these compilers, and
rewrites their lists of tested traits if all pass.
"""

import json
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from unittest import mock

from es.compilers.base import LinkerProgram, supported
from es.compilers.clang import tested
from es.compilers.clang.apply import apply, apply_to_link
from es.compilers.clang.facts import IrContents
from es.compilers.clang.flags import lto_mode, optimization_level, target_triple
from es.compilers.clang.link_inputs import bitcode_inputs
from es.compilers.clang.options import TABLE
from es.compilers.clang.toolchain import find_toolchain
from es.compilers.facts import ModuleFacts
from es.compilers.gnu_driver import printed_jobs
from es.policy.names import FunctionKey
from es.policy.options import in_link
from es.policy.policy import COMPILER, Policy
from tests.compilers.crossed_builds import BENCHMARKED, KNOWN, MACHINES
from tests.compilers.protections import ATTACKS, lost_marks

PROGRAMS = Path(__file__).parent / "programs"
# These values make the options act on so small a program.
_EAGER = {
    "level": "Oz",
    "enable-machine-outliner": "always",
    "outliner-benefit-threshold": "4",
    "x86-outliner-threshold": "4",
}
_SHARE_OF_OTHERS = 0.3
_RUNTIME_FLAGS = ["-O1", "-fno-builtin", "-fno-stack-protector", "-fno-lto", "-fno-sanitize=all"]
_MRET, _RET = bytes.fromhex("73002030"), bytes.fromhex("67800000")


def missing_tool(build):
    machine = MACHINES[build.machine]
    tools = [words.split()[0] for words in (machine.emulator, machine.gcc) if words]
    return next((tool for tool in tools if not shutil.which(tool)), None)


@cache
def has_own_lld(toolchain):
    """An lld of another version cannot read this clang's bitcode."""
    return f"LLD {toolchain.major}." in _run([toolchain.tool("ld.lld"), "-v"]).stdout.decode()


def builds_for(toolchain, builds):
    return [build for build in builds if "-flto" not in build.flags or has_own_lld(toolchain)]


def facts_of_source(toolchain, flags, source):
    """What es_cc learns of a compile."""
    to_text = ["-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-o", "-"]
    ir = _run([toolchain.clang, *flags, source, *to_text]).stdout
    said = _run([toolchain.clang, *flags, "-c", source, "-###"]).stderr.decode()
    cc1 = tuple(printed_jobs(said)[0][1:])
    level, lto = optimization_level(cc1), lto_mode(cc1)
    driver_flags = tuple(TABLE.deciding_flags(flags))
    return ModuleFacts(
        str(source),
        level,
        target_triple(cc1),
        lto,
        IrContents(ir),
        cc1,
        False,
        driver_flags,
        toolchain,
    )


def traits_of(facts):
    return tested.module_traits(facts).union(*facts.contents.traits.of_functions)


class Crossing:
    """One build of the crossed program."""

    def __init__(self, build, toolchain, folder):
        self._build, self._toolchain, self._folder = build, toolchain, folder
        self._machine = MACHINES[build.machine]
        self._is_hosted = not self._machine.emulator
        self._source = PROGRAMS / ("crossed.cpp" if self._is_hosted else "crossed.c")
        self._flags = [*self._machine.flags.split(), "-Os", "-w", *build.flags.split()]
        self.facts = facts_of_source(toolchain, self._flags, self._source)
        self.traits = set(traits_of(self.facts))
        self.tuned_symbols = set()

    def check(self, seed):
        """Asserts that the program and its protections are the same under policies of this seed."""
        if not self._is_hosted:
            runtime = [*self._flags, *_RUNTIME_FLAGS, "-c", PROGRAMS / "crossed_runtime.c"]
            self._run([self._toolchain.clang, *runtime, "-o", "runtime.o"])
        plain = self._program(COMPILER, "plain")
        outcomes, code = self._outcomes(plain), self._disassembly(plain)
        assert outcomes[""][0] == 0 and outcomes[""][1], outcomes
        assert all(outcomes[name][0] in ATTACKS[name].statuses for name in outcomes if name), (
            outcomes
        )
        assert not lost_marks(self._build.holds, code, code), "the plain build lacks it"
        adds_lto = self._build in KNOWN and not self.facts.lto and has_own_lld(self._toolchain)
        for lto in [None, "full"] if adds_lto else [self.facts.lto]:
            policy = self._policy(random.Random(f"{seed} {self._build.name} {lto}"), lto)
            tuned = self._program(policy, "tuned")
            assert self._outcomes(tuned) == outcomes, policy.options
            tuned_code = self._disassembly(tuned)
            assert not lost_marks(self._build.holds, code, tuned_code), policy.options
            self.tuned_symbols |= tuned_code.keys()

    def _policy(self, rng, lto):
        """Every structural option of the default class, some of the others, and attributes."""
        triple = self.facts.target
        linker = LinkerProgram(self._toolchain.tool("ld.lld"), "x86_64-linux-gnu")
        offered = supported(TABLE.offered(triple, lto), self._toolchain, lto, linker)
        # A search keeps from an LTO link whatever the flags of a compile decide.
        decided = TABLE.contradicted(self.facts.user_flags)
        options = {
            option.name: _EAGER.get(option.name) or rng.choice(option.values)
            for option in offered
            if option.name in tested.STRUCTURAL or rng.random() < _SHARE_OF_OTHERS
            if not (option.name in decided and in_link(option, lto))
        }
        names = TABLE.offered_attributes(triple)
        attributes = {
            FunctionKey(function): frozenset([rng.choice(names)])
            for function in sorted(self.facts.contents.functions)
            if rng.random() < _SHARE_OF_OTHERS
        }
        return Policy(options=options | ({"lto": lto} if lto else {}), attributes=attributes)

    def _program(self, policy, name):
        applied, clang = apply(policy, self.facts), self._toolchain.clang
        added = [word for setting in applied.driver_settings for word in setting]
        added += applied.prepare(self._folder / "side.csv")
        self._run([clang, *self._flags, *added, "-c", self._source, "-o", "a.o"])
        inputs = list(bitcode_inputs([self._folder / "a.o"], lambda: self._toolchain))
        self.traits = self.traits.union(*map(traits_of, inputs))
        lto = applied.lto_to_come
        flags = apply_to_link(policy, self.facts.target, lto, inputs=inputs).flags
        lld = self._toolchain.tool("ld.lld")
        if self._is_hosted:
            passed = [word for flag in flags for word in ("-Xlinker", flag)]
            link = [clang, "--driver-mode=g++", f"--ld-path={lld}", "a.o", *passed]
        else:
            cpu = re.findall(r"-mcpu=(\S+)", " ".join(self._flags))
            link = [lld, "a.o", "runtime.o", *_libgcc(self._machine.gcc), *flags, "-u", "run"]
            link += ["-T", PROGRAMS / self._machine.script] if self._machine.script else []
            link += [f"--plugin-opt=mcpu={each}" for each in cpu]
        self._run([*link, "-o", name])
        program = self._folder / name
        if self.facts.target.startswith("riscv"):  # A user's process cannot return from a trap.
            program.write_bytes(program.read_bytes().replace(_MRET, _RET))
        return program

    def _outcomes(self, program):
        """The status and the output of a quiet run, and of each attack that must be stopped."""
        attacks = {
            name: ATTACKS[name].arguments for name in self._build.holds.split() if name in ATTACKS
        }
        outcomes = {}
        for name, count in {"": 0, **attacks}.items():
            command = shlex.join([*self._machine.emulator.split(), str(program), *"x" * count])
            done = subprocess.run(
                ["sh", "-c", f"ulimit -c 0; exec {command}"],
                input=b"",
                capture_output=True,
                timeout=20,
            )
            outcomes[name] = done.returncode, done.stdout
        return outcomes

    def _disassembly(self, program):
        """The instructions of each function that came from the crossed program."""
        dump = [
            find_toolchain().tool("llvm-objdump"),
            "-d",
            "--no-show-raw-insn",
            "--no-leading-addr",
        ]
        text = self._run([*dump, program]).stdout.decode()
        bodies = dict(re.findall(r"^<(\S+)>:\n((?:.+\n)*)", text, re.MULTILINE))
        own = self.facts.contents.functions
        return {
            name: [" ".join(line.split()) for line in body.splitlines()]
            for name, body in bodies.items()
            if name in own or name.startswith(("OUTLINED_", "__riscv_save_"))
        }

    def _run(self, command):
        return _run(command, self._folder)


def benchmarked_traits(toolchain):
    """The traits of the targets that only the benchmarks run, by architecture."""
    found = {}
    for flags in BENCHMARKED:
        facts = facts_of_source(toolchain, flags.split(), PROGRAMS / "branch_free.c")
        found.setdefault(tested.architecture(facts.target), set()).update(traits_of(facts))
    return found


@cache
def _libgcc(gcc):
    return _run([*gcc.split(), "-print-libgcc-file-name"]).stdout.decode().split() if gcc else []


def _run(command, folder=None):
    done = subprocess.run(command, cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done


def _traits_that_pass(toolchain, folder):
    """Runs the known builds as if their traits were listed, and gives those if all pass."""
    found = benchmarked_traits(toolchain)
    everything = mock.MagicMock(__rsub__=lambda *_: frozenset())
    versions = {str(toolchain.major): {}}
    with mock.patch.multiple(tested, _tested_on=lambda _: everything, _tested=lambda: versions):
        for build in builds_for(toolchain, KNOWN):
            print(toolchain.version, build.name, flush=True)
            crossing = Crossing(build, toolchain, folder)
            crossing.check(seed=toolchain.major)
            found.setdefault(tested.architecture(crossing.facts.target), set()).update(
                crossing.traits
            )
    return {target: sorted(found[target]) for target in sorted(found)}


if __name__ == "__main__":
    for clang in map(find_toolchain, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as scratch:
            passed = _traits_that_pass(clang, Path(scratch))
        lists = json.loads(tested.TESTED_TRAITS.read_bytes()) | {str(clang.major): passed}
        tested.TESTED_TRAITS.write_text(json.dumps(lists, indent=1, sort_keys=True) + "\n")
