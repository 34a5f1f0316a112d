"""es_eval, es_trainer and es_tune count alike under the user's own link and size commands."""

import json

import pytest

from tests.support import run

GZIP = "--size_command=gzip -c < {output} | wc -c"
ONE_ROUND = "--gin_bindings=WarmStart.rounds = 1\nBlackboxLearnerConfig.total_steps = 1"


@pytest.fixture
def es(toolchain):
    def es(name, *flags, **options):
        return run(name, f"--clang_path={toolchain.clang}", *flags, **options)

    return es


def sizes(done):
    result = json.loads(done.stdout)
    return result["baseline_bytes"], result["policy_bytes"]


@pytest.mark.slow
def test_es_eval_measures_again_what_es_tune_reported(es, corpus_path, toolchain, tmp_path):
    link = (
        f"--link_command={toolchain.clang} -fuse-ld=lld -Wl,--gc-sections {{objects}} -o {{output}}"
    )
    places = [f"--corpus={corpus_path}", f"--output_path={tmp_path}"]
    before, after = sizes(es("es_tune", *places, link, GZIP, "--max_compiles=25", "--json"))
    again = ["es_eval", f"--corpora={corpus_path}", f"--policy={tmp_path}", "--thresholds=", link]
    assert after < before
    assert sizes(es(*again, GZIP, "--json")) == (before, after)
    assert sizes(es(*again, "--json"))[0] != before
    assert "--size_command is empty" in es(*again, "--size_command=", expect=2).stderr


@pytest.mark.slow
def test_training_is_judged_by_the_size_command_and_resumes_only_with_it(es, corpus_path, tmp_path):
    train = ["es_trainer", f"--train_corpora={corpus_path}", f"--output_path={tmp_path}"]
    train += [ONE_ROUND, "--max_compiles=50", "--json"]
    trained = sizes(es(*train, GZIP))
    again = ["es_eval", f"--corpora={corpus_path}", f"--policy={tmp_path / 'last_policy.json'}"]
    assert sizes(es(*again, "--thresholds=", GZIP, "--json")) == trained
    assert 'size command: "gzip' in es(*train, expect=2).stderr


@pytest.mark.slow
def test_an_image_that_overflows_is_measured(es, corpus_path, toolchain, tmp_path):
    layout = tmp_path / "flash.ld"
    lld = f"{toolchain.tool('ld.lld')} --unresolved-symbols=ignore-all -e main -T {layout}"
    link = f"--link_command={lld} {{objects}} -o {{output}}"

    def flash_of(length):
        layout.write_text(
            f"MEMORY {{ FLASH : ORIGIN = 0, LENGTH = {length} }}\n"
            "SECTIONS { .text : { *(.text* .rodata*) } > FLASH /DISCARD/ : { *(.eh_frame) } }"
        )

    flash_of(100)
    train = [f"--train_corpora={corpus_path}", f"--output_path={tmp_path / 'run'}", ONE_ROUND]
    trained = es("es_trainer", *train, link, "--max_compiles=50", "--json")
    before, after = sizes(trained)
    assert 100 < after < before and json.loads(trained.stdout)["fits"] is False
    again = ["es_eval", f"--corpora={corpus_path}", f"--policy={tmp_path / 'run'}", "--thresholds="]
    assert "The image still does not fit." in es(*again, link).stdout
    flash_of((before + after) // 2)
    said = es(*again, link).stdout
    assert f"{before:,} -> {after:,}" in said and "The image now fits." in said
