import shlex
import subprocess
from pathlib import Path

import pytest

from es.compilers.gnu_driver import Command, Invocation, expand_response_files, printed_jobs
from es.corpus.database import read_database
from es.corpus.record import record_compile
from es.depfile import prerequisites


def read(line):
    return Invocation(shlex.split(line))


@pytest.mark.parametrize(
    "line",
    [
        "-c a.c",
        "-S -emit-llvm a.c",
        "a.c b.o libc.a -lm -o program",
        "-c -include first.c -MF d.c -o out.c a.c",
        "-c -Xclang -main-file-name -Xclang b.c a.c",
        "-c -Xlinker -E -- a.c",
        "-cc1 -emit-obj -main-file-name b.c -x c a.c",
    ],
)
def test_one_compile(line):
    Path("a.c").touch()
    assert read(line).is_one_compile
    assert read(line).sources == ["a.c"]


@pytest.mark.parametrize(
    "line",
    [
        *("a.o b.o", "-c a.c b.c", "-c a.c b.S", "-c a.s", "-c a.h", "-c -x c -", "-E a.c"),
        *("-MM a.c", "-fsyntax-only a.c", "-### -c a.c", "--version", "-print-search-dirs a.c"),
        *("-c -x c++-header a.c", "-c -xassembler a.c", "-c a.c -Xclang -emit-pch"),
    ],
)
def test_not_one_compile(line):
    Path("a.c").touch()
    assert not read(line).is_one_compile


@pytest.mark.parametrize(
    ("flags", "depfile"),
    [
        ("", None),
        ("-MF x.d", None),
        ("-MD", "a.d"),
        ("-MMD -o out/b.c.o", "out/b.c.d"),
        ("-MD -MFx.d", "x.d"),
        ("-MD -oout.o", "out.d"),
        ("-Wp,-MMD,.a.o.d", ".a.o.d"),
    ],
)
def test_the_depfile_is_found(flags, depfile):
    assert read(f"-c src/a.c {flags}").depfile == depfile


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_response_files_are_read_as_clang_reads_them(clang, encoding):
    text = "-DA=\"x y\"\r\n'-DB=\\'q\\''\t-DC=a\\ b -DD=é\u00a0z @inner.rsp"
    Path("outer.rsp").write_bytes(text.encode(encoding))
    Path("inner.rsp").write_text("-DE=1\u00a02\n", encoding="utf-8")
    printed = subprocess.run(
        [clang, "-###", "-c", "-x", "c", "/dev/null", "@outer.rsp"], capture_output=True, text=True
    )
    (job,) = printed_jobs(printed.stderr)
    defined = [f"-D{job[at + 1]}" for at, word in enumerate(job) if word == "-D"][:5]
    assert expand_response_files(["@outer.rsp"]) == defined


@pytest.mark.parametrize(
    "text", [rb"""'-DA="x\\ny"'""", rb'"-DA=\1"', rb"'-DA=\'q\''", rb"'-DA=a\\b'", b"-DA=caf\xe9"]
)
def test_a_recorded_response_file_means_what_it_does_to_clang(clang, text):
    Path("flags.rsp").write_bytes(text)
    Path("a.c").touch()
    record_compile("records", [clang, "@flags.rsp", "-c", "a.c"])
    (entry,) = read_database(Path("records"))
    by_clang = subprocess.check_output([clang, "-E", "-dM", "@flags.rsp", "a.c"])
    assert "@flags.rsp" not in entry.arguments
    assert subprocess.check_output([*entry.arguments, "-E", "-dM", "-w"]) == by_clang


@pytest.mark.parametrize(
    ("line", "output"),
    [("-o a -o b", "b"), ("-oa -mllvm -outliner-x", "a"), ("--output=a", "a"), ("-c a.c", "")],
)
def test_the_output_is_found(line, output):
    assert read(line).output == output


def test_a_response_file_that_names_itself_is_left_to_clang():
    Path("loop.rsp").write_text("@loop.rsp -c @loop.rsp")
    assert expand_response_files(["@loop.rsp", "@no"]) == ["@loop.rsp", "-c", "@loop.rsp", "@no"]


@pytest.mark.parametrize("setter", ["env", "/usr/bin/cmake -E env"])
def test_the_compiler_is_found_behind_wrappers(setter):
    command = Command(f"{setter} A=b=c /usr/bin/ccache distcc clang -c B=d.c".split())
    assert command.variables == {"A": "b=c"}
    assert command.wrappers == ["/usr/bin/ccache", "distcc"]
    assert command.with_flags(["-w"]) == ["clang", "-w", "-c", "B=d.c"]


def test_the_first_rule_of_a_depfile_is_read():
    name = r"/my\ $$1\ \#2.json"
    Path("a.d").write_text(f"a.o: a.c \\\n  a.h \\\n  {name}\na.h:\n{name}:\n")
    assert prerequisites(Path("a.d")) == ["a.c", "a.h", "/my $1 #2.json"]
