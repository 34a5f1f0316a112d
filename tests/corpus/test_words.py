import random
import shlex

import pytest

from es.compilers.gnu_driver import expand_response_files
from es.corpus.database import split_words
from es.errors import InputError
from es.tool_names import compiler_position


def test_splitting_undoes_shell_quoting():
    rng = random.Random(0)
    for _ in range(300):
        words = ["".join(rng.choices("a é\xa0'\"\\$\n{", k=rng.randrange(6))) for _ in range(4)]
        assert split_words(shlex.join(words)) == words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (r'-DX=\"a\ b\" "-DY=\"\$z\\\n\""', ['-DX="a b"', '-DY="$z\\\\n"']),
        ("cc \\\n  -c\ta.c\r\n", ["cc", "-c", "a.c"]),
        ("-DQ=\\' -DX={a,b} *.c", ["-DQ='", "-DX={a,b}", "*.c"]),
    ],
)
def test_splitting(text, words):
    assert split_words(text) == words


def test_an_open_quote_is_refused():
    with pytest.raises(InputError, match="never closed"):
        split_words('cc "-DX=1 -c a.c')


@pytest.mark.parametrize(
    ("command", "compiler"),
    [
        ("/usr/bin/ccache arm-none-eabi-g++ -c a.cc", "arm-none-eabi-g++"),
        ("env CC=/bin/gcc sccache clang-19 -c a.c", "clang-19"),
        ("cmake -E env A=1 es_cc --policy p.json ccache c++ -c a.cc", "c++"),
        ("python3 wrapper.py clang++ -c a.cc", "clang++"),
        ("emcc -x c++ -c a.cc", "emcc"),
        ("ccache armclang -isystem /usr/include/c++ -c a.cc", "armclang"),
    ],
)
def test_the_compiler_is_found_behind_wrappers(command, compiler):
    words = command.split()
    assert words[compiler_position(words)] == compiler


def test_response_files_nest_and_may_be_utf16(tmp_path):
    (tmp_path / "a.rsp").write_text('"-Ia b"\r\n@b.rsp -O2', encoding="utf-16")
    (tmp_path / "b.rsp").write_text("-DX")
    assert expand_response_files(["cc", "@a.rsp"], tmp_path) == ["cc", "-Ia b", "-DX", "-O2"]


def test_response_files_that_loop_or_multiply_are_refused(tmp_path):
    (tmp_path / "loop").write_text("@loop")
    for level in range(10):
        (tmp_path / str(level)).write_text(f"@{level + 1} " * 10 if level < 9 else "")
    for start in ("@loop", "@0"):
        with pytest.raises(InputError, match="response files nest over 16 deep, or number over"):
            expand_response_files([start], tmp_path, strict=True)
