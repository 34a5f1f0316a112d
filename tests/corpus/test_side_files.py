"""Files that a compile names by a relative path, once the build's folder is gone."""

import shutil

import pytest

from es.compilers.clang.corpus import Corpus
from tests.corpus.support import EMBED, names, notes, skips

COVERAGE = "-fsanitize-coverage=func,trace-pc"
FILES = {
    "--warning-suppression-mappings=map.txt": "[unused]\nsrc:*\n",
    f"{COVERAGE} -fsanitize-coverage-allowlist=list": "src:*\nfun:f_a\n",
    f"{COVERAGE} -fsanitize-coverage-ignorelist=sub/list.txt": "fun:step\n",
    "-fsanitize=null -fsanitize-ignorelist=list.txt": "fun:step\n",
    "-fprofile-instr-generate -fprofile-list=list.txt": "fun:step\n",
    "-fxray-instrument -fxray-attr-list=list.txt": "[always]\nfun:f_a\n",
    "-fprofile-sample-use=samples.prof": "f_a:10:1\n 1: 10\n",
    "-fbasic-block-sections=list=blocks.txt": "v1\nf f_a\n",
}


@pytest.mark.parametrize("from_objects", [False, True])
@pytest.mark.parametrize("flags", FILES)
def test_the_module_compiles_after_the_build_is_gone(tree, flags, from_objects):
    if "suppression" in flags and tree.toolchain.major < 20:
        pytest.skip("this clang lacks the flag")
    tree.write(flags.rpartition("=")[2], FILES[flags])
    expected = tree.compile("a.c", *flags.split()).read_bytes()
    if from_objects:
        tree.compile("a.c", *flags.split(), *EMBED)
        fingerprint = tree.extract_objects().fingerprint
    else:
        fingerprint = tree.extract([tree.entry("a.c", *flags.split())]).fingerprint
    shutil.rmtree(tree.path)
    moved = Corpus(tree.output.rename(tree.output.with_name("moved")), tree.toolchain)
    assert tree.replay(moved.modules[0]) == expected
    assert moved.fingerprint == fingerprint


def test_a_changed_side_file_is_copied_again(tree):
    tree.write("a.c")
    listed = tree.write("list.txt", "src:*\nfun:f_a\n")
    tree.write("all", "")
    flags = [COVERAGE, "-fsanitize-coverage-allowlist=list.txt", "-fno-omit-frame-pointer"]
    assert f"reads {listed}. " in notes(tree.extract([tree.entry("a.c", *flags)]))
    listed.write_text("src:*\nfun:nothing\n")
    (module,) = tree.extract([tree.entry("a.c", *flags)]).modules
    assert tree.replay(module) == tree.compile("a.c", *flags).read_bytes()
    assert len(list((tree.output / ".side_files").iterdir())) == 1


@pytest.mark.parametrize("flags", [[], ["-flto"]])
def test_assembly_that_reads_a_relative_path_is_skipped_with_the_reason(tree, flags):
    blob = tree.write("blob.bin", "bytes")
    tree.write("macros.s", "")
    tree.write("embed.h", '#define EMBED(f) __asm__(".data\\n.incbin \\"" f "\\"\\n.text")\n')
    tree.write("relative.c", '#include "embed.h"\nEMBED("blob.bin");')
    tree.write("absolute.c", f'#include "embed.h"\nEMBED("{blob}");')
    tree.write("inside.c", 'void f(void) { __asm__(".include \\"macros.s\\""); }')
    sources = ("relative.c", "absolute.c", "inside.c")
    corpus = tree.extract([tree.entry(source, *flags) for source in sources])
    assert names(corpus) == ["absolute.c"]
    assert "blob.bin" in skips(corpus)["relative.c"]
    assert "macros.s" in skips(corpus)["inside.c"]
