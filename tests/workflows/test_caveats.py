import json

import pytest

from tests.support import SOURCES, make_corpus, run


@pytest.mark.slow
def test_the_default_link_of_several_programs_says_so(toolchain, corpus_path, tmp_path):
    texts = {
        "a.c": "int main(void) { return 1; }",
        "b.c": "int main(void) { return 2; }",
        "start.c": "int main(void); int start(void) { return main(); }",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    several = make_corpus(toolchain.clang, tmp_path / "c", [tmp_path / name for name in texts])

    def evaluated(corpus, *flags):
        common = ["--policy=compiler", "--thresholds=", f"--clang_path={toolchain.clang}"]
        return run("es_eval", f"--corpora={corpus}", *common, *flags).stdout

    said = evaluated(several)
    assert "2 modules of c define main (a.c and b.c)" in said and "es_shrink" in said
    assert "define main" not in evaluated(corpus_path)
    own = f"--link_command={toolchain.tool('ld.lld')} -z muldefs {{objects}} -o {{output}}"
    assert "define main" not in evaluated(several, own)


@pytest.mark.slow
def test_a_small_budget_names_what_it_skipped_and_a_subset_is_not_called_unseen(
    toolchain, corpus_path, tmp_path
):
    clang, out = f"--clang_path={toolchain.clang}", tmp_path / "out"
    link = f"--link_command={toolchain.clang} -fuse-ld=lld {{objects}} -o {{output}}"
    tune = ["es_tune", f"--corpus={corpus_path}", f"--output_path={out}", clang, link]
    said = run(*tune, "--max_compiles=25").stdout
    assert "no room to measure -inline-threshold=0/15/40/60 and -flto." in said
    subset = make_corpus(toolchain.clang, tmp_path / "subset", SOURCES[1:3])
    said = run("es_eval", f"--corpora={subset}", f"--policy={out}", "--thresholds=", clang).stdout
    assert "subset (2 modules, no LTO)" in said


@pytest.mark.slow
def test_a_corpus_that_is_older_than_its_sources_names_the_file(toolchain, tmp_path):
    source, corpus = tmp_path / "a.c", tmp_path / "corpus"
    source.write_text("int f(void) { return 1; }")
    entry = {"directory": str(tmp_path), "file": "a.c", "command": "clang -Oz -c a.c"}
    (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))
    clang = f"--clang_path={toolchain.clang}"
    run("es_corpus", f"--compile_commands={tmp_path}", f"--output_path={corpus}", clang)
    evaluate = ["es_eval", f"--corpora={corpus}", "--policy=compiler", "--thresholds=", clang]
    assert "is older than" not in run(*evaluate).stdout
    source.write_text("int renamed(void) { return 1; }")
    assert f"is older than {source}" in " ".join(run(*evaluate).stdout.split())
