import re
import subprocess

import pytest

from es.errors import InputError
from es.linkers import lld_arguments as lld


def spelt(text):
    return [str(each) for each in lld.read_arguments(text.split())]


def test_each_spelling_becomes_one_word():
    text = "-m elf_x86_64 -z now -O2 -e main -Lx -L y -lc -T a.ld -Tb.ld -Ttext 0x10 -s a.o -( -)"
    assert spelt(text) == [
        *["-melf_x86_64", "-znow", "-O2", "--entry=main", "--library-path=x", "--library-path=y"],
        *["--library=c", "--script=a.ld", "--script=b.ld", "--Ttext=0x10", "--strip-all", "a.o"],
        *["--start-group", "--end-group"],
    ]
    assert spelt("-mllvm -x=1 -plugin-opt=O2") == ["--mllvm=-x=1", "--plugin-opt=O2"]
    assert all(str(lld.job_argument(word)) == word for word in spelt(text))


def test_what_does_not_shape_the_image_is_left_out():
    idle = "-o out -Map m --Map=m --cref --threads=4 -plugin-opt=jobs=2 --thinlto-cache-dir=c"
    assert spelt(f"{idle} a.o") == ["a.o"]


@pytest.mark.parametrize("word", ["--load-pass-plugin=p.so", "--lto-sample-profile=p", "--new"])
def test_an_unknown_argument_is_named(word):
    with pytest.raises(InputError, match=word):
        lld.read_arguments([word])


@pytest.mark.slow
def test_lld_agrees_on_which_names_take_a_value(toolchain):
    def unknown(words):
        done = subprocess.run([toolchain.tool("ld.lld"), *words], capture_output=True, text=True)
        return re.findall(r"unknown argument '(\S+)'", done.stderr)

    names = sorted(lld.SWITCHES)
    for first in range(0, len(names), 10):  # lld stops at 20 errors.
        some = names[first : first + 10]
        # A name that took a value would swallow the unknown word after it.
        words = [word for name in some for word in (f"--{name}", f"--after-{name}")]
        assert unknown(words) == words[1::2]
    assert not unknown(f"--{name}={'all' if name == 'icf' else 1}" for name in lld.WITH_VALUE)
