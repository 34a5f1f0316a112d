"""After any edit, a build through a committed ship/ is right or stops with one message."""

import json
import random
import re
import shutil
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from es.binaries.image_size import image_bytes
from es.policy.scope import scope_of
from tests.ship.launcher.support import by_callee, es_cc, need, saved, succeed
from tests.support import run

pytestmark = pytest.mark.slow

# The outliner finds this in every function.
MIXING = "".join(f"a = (a >> 3 ^ 0x{k}2345) + b; b = (b ^ a) & 0x{k}4321; " for k in range(1, 5))
FILES = {
    "board.h": "extern volatile int port[8];\n#define PLACE\nint allowed(int), hook(int);\n",
    "util.c": '#include "board.h"\n'
    + "".join(
        f"__attribute__((noinline)) int step{i}(int a, int b) {{ {MIXING} return a + b + {i}0; }}\n"
        for i in range(8)
    )
    + "static int unlock(int k) { return port[0] = k; }\n"
    "__attribute__((weak)) int hook(int x) { return x + 1; }\n"
    "/*TOP*/\nPLACE __attribute__((noinline)) int erase(int a, int b) {\n"
    f"  /*BODY*/ {MIXING} return unlock(a) + b;\n}}\n",
    "main.c": '#include "board.h"\nint printf(const char *, ...), erase(int, int);\n'
    + "".join(f"int step{i}(int, int);\n" for i in range(8))
    + "volatile int port[8];\n"
    "int allowed(int u) { port[6] = u; port[7] = u / 3; return port[6] % 7 + port[7] / 5; }\n"
    "int main(int n, char **v) {\n  int sum = erase(n, 2) + hook(n);\n"
    + "".join(f"  sum += step{i}(sum & 7, n);\n" for i in range(8))
    + '  /*MAIN*/ printf("%d %d\\n", sum, allowed(n));\n}\n',
    "board.ld": "INCLUDE ram.ld\n",
    "ram.ld": "SECTIONS { .ram : { *(.ramfunc) } } INSERT AFTER .text;\n",
}
POLICY = replace(
    by_callee(("allowed", True), ("unlock", "util.c", False)),
    options={"x86-outliner-threshold": "4"},
    scope=scope_of(["/p/util.c", "/p/main.c"], "/p/app"),
)
IN_RAM = '__attribute__((section(".ramfunc")))'
SHIP = ["small/ship/cc"]


@dataclass(frozen=True)
class Tree:
    """The files and commands of the project, after some edit."""

    files: dict = field(default_factory=lambda: FILES)
    flags: tuple = ("-Oz", "-ffunction-sections", "-mno-red-zone")
    link_flags: tuple = ("-fuse-ld=lld", "-Wl,--gc-sections", "-T", "board.ld")
    compiler: str = "clang"

    def edited(self, name, old, new):
        assert old in self.files[name]
        return self.adding(name, self.files[name].replace(old, new, 1))

    def adding(self, name, text):
        return replace(self, files={**self.files, name: text})

    def linking(self, *flags):
        return replace(self, link_flags=(*self.link_flags, *flags))

    def renamed(self, old, new):
        files = {new if name == old else name: text for name, text in self.files.items()}
        return replace(self, files=files)

    def write(self):
        for name, text in self.files.items():
            Path(name).write_text(text)

    def commands(self, folder="."):
        """Each compile by its object, and the link."""
        sources = {f"{folder}/{name[:-2]}.o": name for name in self.files if name.endswith(".c")}
        driver = [self.compiler, *self.flags]
        compiles = {made: [*driver, "-c", source, "-o", made] for made, source in sources.items()}
        return compiles, [*driver, *self.link_flags, *sources, "-o", f"{folder}/app"]


class Builder:
    """Builds a tree, and compiles only what has changed since the last time, as Make would."""

    def __init__(self, launcher, folder="."):
        self._launcher, self._folder, self._made = launcher, folder, {}
        Path(folder).mkdir(exist_ok=True)

    def build(self, tree):
        """The program, or None if the link fails, and all messages."""
        tree.write()
        (compiles, link), said = tree.commands(self._folder), ""
        for made, words in compiles.items():
            inputs = (words, tree.files[words[-3]], tree.files["board.h"])
            if self._made.get(made) != inputs:
                said += succeed(*self._launcher, *words).stderr
                self._made[made] = inputs
        done = subprocess.run([*self._launcher, *link], capture_output=True, text=True)
        return None if done.returncode else Path(self._folder, "app"), said + done.stderr


def shipped(lto=(), policy=POLICY):
    tree = replace(Tree(), flags=(*Tree().flags, *lto))
    tree.write()
    compiles, link = tree.commands()
    Path("build.sh").write_text("\n".join(map(" ".join, [*compiles.values(), link])))
    shrink(saved(policy, "given.json"), "small")
    return tree


def shrink(policy, output, expect=0):
    flags = [f"--policy={policy}", "--max_builds=0", f"--output_path={output}", "--num_workers=1"]
    return run("es_shrink", *flags, "--json", "--", "sh", "-e", "build.sh", expect=expect)


def size(program):
    return image_bytes(Path(program).read_bytes(), with_data=True)


def calls_out_of_ram(program):
    words = ["llvm-objdump", "-d", "--section=.ram", program]
    code = subprocess.run(words, capture_output=True, text=True).stdout
    return set(re.findall(r"(?:call|jmp)\w*\s+\w+ <(\w+)", code)) - set(
        re.findall(r"<(\w+)>:", code)
    )


@pytest.fixture(autouse=True)
def own_warnings(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def ordinary_edits(tree, n):
    return {
        "constant": tree.edited("util.c", f"b + {n % 8}0;", f"b + {n % 90 + 10};"),
        "statement": tree.edited("util.c", "/*BODY*/", f"if (a > {n}) port[4] = b;"),
        "loop": tree.edited("main.c", "/*MAIN*/", f"while (sum > {n}) sum -= port[1] | 1024;"),
        "function": tree.edited("util.c", "/*TOP*/", f"int added{n}(int x) {{ return x * {n}; }}"),
        "comment": tree.edited("ram.ld", "SECTIONS", f"/* {n} */\nSECTIONS"),
    }


def protected_edits(tree, n):
    """After each of these, util.o must be the plain object, unless the link stops."""
    body = {
        "assembly": '__asm__ volatile("nop");',
        "frame": "port[4] = (long)__builtin_return_address(0) & 0;",
        "setjmp": "static void *place[5]; __builtin_setjmp(place);",
        "float": f"port[4] = a * {n}.5f + b;",
        "array": f"volatile char buffer[{n}]; buffer[a] = b;",
        "recursion": "if (a > 99) return erase(a - 1, b);",
    }
    flags = ("-O2", "-Og", "-fstack-protector-all", "-fcf-protection=full", "-march=x86-64-v2")
    return {
        **{kind: tree.edited("util.c", "/*BODY*/", text) for kind, text in body.items()},
        "section": tree.edited("util.c", "PLACE", IN_RAM),
        "section by macro": tree.edited("board.h", "PLACE", f"PLACE {IN_RAM}"),
        "pragma": tree.edited("util.c", "/*TOP*/", '#pragma clang section text=".ramfunc"'),
        "flag": replace(tree, flags=(*tree.flags, flags[n % len(flags)])),
        "target": replace(tree, flags=(*tree.flags, "--target=x86_64-unknown-linux-gnu")),
        "compiler": replace(tree, compiler="clang-19" if shutil.which("clang-19") else "gcc"),
    }


def other_edits(tree, n):
    mock = f"int %s(int u) {{ return u + {n}; }}\n"
    twice = tree.renamed("main.c", "x").adding("mock.c", mock % "allowed").renamed("x", "main.c")
    twice = replace(twice, files={"mock.c": "", **twice.files})
    return {
        "new file": tree.adding("more.c", mock % "more"),
        "new file in RAM": tree.adding("more.c", f"{IN_RAM} {mock % 'more'}"),
        "rename": tree.renamed("util.c", f"util{n}.c"),
        "weak override": tree.adding("more.c", mock % "hook"),
        "wrap": tree.adding("more.c", mock % "__wrap_allowed").linking("-Wl,--wrap=allowed"),
        "defsym": tree.linking("-Wl,--defsym=allowed=hook"),
        "second definition": twice.linking("-Wl,--allow-multiple-definition"),
        "assignment": tree.edited("board.ld", "INCLUDE", "allowed = hook;\nINCLUDE"),
        "placing script": tree.edited("ram.ld", "*(.ramfunc)", "*(.ramfunc) *(.text.erase)"),
        "link flag": tree.linking("-Wl,--icf=safe"),
    }


@pytest.mark.parametrize("lto", [(), ("-flto",)], ids=["no LTO", "LTO"])
def test_a_hundred_edits_give_no_wrong_build(lto):
    tree, rng = shipped(lto), random.Random(len(lto))
    plain, tuned = Builder([], "plain"), Builder(SHIP)
    (first, said), (usual, _) = tuned.build(tree), plain.build(tree)
    gain = size(usual) - size(first)
    assert (first.read_bytes(), said) == (Path("small/app").read_bytes(), "")
    assert gain > 100
    groups = (ordinary_edits, protected_edits, other_edits)
    kinds = [(group, kind) for group in groups for kind in group(tree, 1)]
    for group, kind in rng.sample(kinds * 4, 100):
        edited = group(tree, rng.randrange(100, 999))[kind]
        program, said = tuned.build(edited)
        if program is None:
            assert group is not ordinary_edits, (kind, said)
            assert said.count("error") == said.count("cc: error") == 1, (kind, said)
            continue
        expected, _ = plain.build(edited)
        assert succeed(program.absolute()).stdout == succeed(expected.absolute()).stdout, kind
        if group is not ordinary_edits:
            assert calls_out_of_ram(program) <= calls_out_of_ram(expected), kind
        if group is ordinary_edits:
            assert said == "", kind
            assert size(expected) - size(program) >= 0.9 * gain, kind
        elif group is protected_edits:
            assert Path("util.o").read_bytes() == Path("plain/util.o").read_bytes(), kind


def test_other_programs_and_other_checkouts():
    need("ar")
    tree, clang = shipped(), [*SHIP, "clang", *Tree().flags]
    Builder(SHIP).build(tree)
    succeed("ar", "rc", "libutil.a", "util.o")
    Path("test.c").write_text("int port[8], step1(int, int); int main() { return !step1(1, 1); }")
    linking = [*clang, "test.c", "-L.", "-lutil", "-o", "test"]
    assert succeed(*linking).stderr.count("test.c is new") == 1
    assert succeed(*linking).stderr == succeed("./test").stdout == ""
    for flag in ("-Wl,--wrap=step1", "-Tboard.ld2", "-shared"):
        stopped = subprocess.run([*linking, flag], capture_output=True, text=True)
        assert "takes the tuned util.o" in stopped.stderr
    Path("copy.c").write_text("int step1(); const void *code = (const void *)step1;")
    succeed(*clang, "-c", "copy.c")
    stopped = subprocess.run([*linking, "copy.o"], capture_output=True, text=True)
    assert "may copy the tuned function step1" in stopped.stderr

    # A namesake, and a second object of a tuned source.
    shutil.copytree(".", "boot", ignore=shutil.ignore_patterns("*.o", "boot"))
    for source in ("boot/util.c", "util.c"):
        succeed(*clang, "-c", source, "-o", "second.o")
        succeed(*clang[1:], "-c", source, "-o", "first.o")
        assert Path("second.o").read_bytes() == Path("first.o").read_bytes()
    succeed("sh", "-ec", 'PATH="$PWD/small/ship/bin:$PATH" sh -e build.sh', cwd="boot")
    assert Path("boot/app").read_bytes() == Path("small/app").read_bytes()


def test_a_header_that_hides_another_is_noticed():
    shipped()
    Path("board.h").rename("real.h")
    Path("board.h").write_text(f'#include "real.h"\n#undef PLACE\n#define PLACE {IN_RAM}\n')
    assert "util.c has changed" in succeed(*SHIP, *Tree().commands()[0]["./util.o"]).stderr


def test_the_check_for_ci_measures_what_the_committed_folder_builds():
    edited = shipped().edited("util.c", "PLACE", IN_RAM)
    committed = Path("small/ship/result.sh").read_bytes()
    built = Builder(SHIP).build(edited)[0].read_bytes()
    for output in ("ci", "small"):
        verdict = json.loads(shrink("small/policy.json", output).stdout)
        assert Path(verdict["artifact"]).read_bytes() == built
    assert Path("small/ship/result.sh").read_bytes() == committed
    assert Builder(["ci/ship/cc"]).build(edited)[0].read_bytes() == built
    Path("ram.ld").write_text("allowed = hook;\n" + FILES["ram.ld"])
    assert "small/ship stops" in shrink("small/policy.json", "ci", expect=1).stderr


def test_es_cc_takes_the_checks_of_the_folder_beside_its_policy():
    tree, builder = shipped(), Builder(es_cc("small/policy.json"))
    assert builder.build(tree)[0].read_bytes() == Path("small/app").read_bytes()
    program, said = builder.build(tree.edited("util.c", "PLACE", IN_RAM))
    assert "util.c has changed" in said
    assert not calls_out_of_ram(program)
    assert builder.build(tree.linking("-Wl,--wrap=allowed"))[0] is None


def test_es_cc_leaves_to_the_folder_only_what_was_checked_with_that_policy(monkeypatch):
    tree = shipped()
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")

    def compiled(*flags, wrapper=()):
        """The object, and whether es_cc read the policy for it."""
        words = [*flags, *wrapper, *tree.commands()[0]["./util.o"], "-MD"]
        said = succeed(*es_cc("small/policy.json"), *words).stderr
        assert "small/policy.json" in Path("util.d").read_text()
        return Path("util.o").read_bytes(), "es.policy.file" in said

    tuned, has_read = compiled()
    assert not has_read
    assert compiled("--all_levels") == compiled(wrapper=["env"]) == (tuned, True)
    tree.edited("util.c", "/*TOP*/", "/* A comment. */").write()
    assert compiled() == compiled() == (tuned, True)
    tree.write()
    policy = Path("small/policy.json")
    policy.write_text(policy.read_text().replace('"inline": false', '"inline": true'))
    other, has_read = compiled()
    assert has_read
    assert other != tuned
