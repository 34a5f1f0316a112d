import json
import os
import signal
import subprocess

import pytest

from es.binaries.image_size import image_bytes
from es.policy.file import read_policy
from es.search.limits import matches
from tests.ship.launcher.support import PROGRAMS, compiled, es_cc, saved, succeed
from tests.support import INLINE_ALL, SOURCES, command, make_corpus, run, wait_until


@pytest.fixture
def options(corpus_path, toolchain, tmp_path):
    return [
        "--corpus",
        corpus_path,
        "--output_path",
        tmp_path,
        "--clang_path",
        toolchain.clang,
        "--num_workers",
        2,
    ]


@pytest.mark.slow
def test_a_tuned_program_still_runs_and_the_run_is_recorded(options, toolchain, tmp_path):
    link = f"{toolchain.clang} -fuse-ld=lld -Wl,--gc-sections {{objects}} -o {{output}}"
    more = ["--link_command", link, "--check_command", "{output}", "--max_compiles", 25, "--json"]
    done = run("es_tune", *options, *more)
    result = json.loads(done.stdout)
    assert result["policy_bytes"] < result["threshold_bytes"] < result["baseline_bytes"]
    assert result["compiles"] <= 25
    assert result["decisions"] == len(read_policy(tmp_path / "policy.json").decisions) > 0
    assert "bytes saved" in done.stderr
    assert (tmp_path / "report.html").exists()
    assert "another --seed" in run("es_tune", *options, *more, "--seed", 1, expect=2).stderr
    edited = make_corpus(toolchain.clang, tmp_path / "edited", SOURCES[:1])
    assert "retune with --policy" in run("es_tune", *options, "--corpus", edited, expect=2).stderr


@pytest.mark.slow
def test_tuning_breaks_no_coroutine_setjmp_or_noinline(options, toolchain, tmp_path):
    flags = ["-Oz", "-std=c++20", "-w", "-ffunction-sections"]
    corpus = make_corpus(toolchain.clang, tmp_path / "corpus", [PROGRAMS / "hazards.cpp"], flags)
    link = f"{toolchain.clang} --driver-mode=g++ -fuse-ld=lld -Wl,--gc-sections"
    more = ["--corpus", corpus, "--output_path", tmp_path / "out", "--max_compiles", 40, "--json"]
    more += ["--link_command", f"{link} {{objects}} -o {{output}}", "--check_command", "{output}"]
    done = run("es_tune", *options, *more)
    assert json.loads(done.stdout)["gain"] > 0
    assert "--check_command" not in done.stderr


@pytest.mark.slow
def test_the_result_depends_on_neither_the_workers_nor_the_process(options, tmp_path):
    for count in "12":
        more = ["--output_path", tmp_path / count, "--num_workers", count, "--max_compiles", 60]
        run("es_tune", *options, *more, env={**os.environ, "PYTHONHASHSEED": count})
    for name in ("policy.json", "metrics.jsonl"):
        assert (tmp_path / "1" / name).read_text() == (tmp_path / "2" / name).read_text()


@pytest.mark.slow
def test_ctrl_c_keeps_the_best_and_the_same_command_resumes(options, tmp_path):
    # The size command holds the run still once a result is written, so that it cannot end first.
    hold = f"cd {tmp_path}; while grep -qs callee policy.json && [ ! -e go ]; do "
    hold += "touch held; sleep 0.1; done"
    options += ["--max_compiles", 40, "--size_command", f"{hold}; wc -c < {{output}}"]
    process = subprocess.Popen(command("es_tune", *options), stdout=subprocess.PIPE, text=True)
    wait_until((tmp_path / "held").exists, 600)
    process.send_signal(signal.SIGINT)
    assert "The policy saves" in process.communicate()[0]
    assert process.returncode == 130
    (tmp_path / "go").touch()
    assert "Resuming after round 0, at " in run("es_tune", *options).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--max_minutes", "nan"], "above 0"),
        (["--check_command", ""], "is empty"),
        (["--size_command", "wc -c"], "needs {output}"),
        (["--link_command", "echo no linker here; false {objects} {output}"], "no linker here"),
    ],
)
def test_bad_flags_get_one_message_and_write_no_policy(options, tmp_path, flags, said):
    assert said in run("es_tune", *options, *flags, expect=2).stderr
    assert not (tmp_path / "policy.json").exists()


@pytest.mark.parametrize("pattern", ["List::grow", "List<int>::*", "*grow*", "_ZN4ListIiE4growEv"])
def test_patterns_match_plain_and_mangled_names(pattern):
    assert matches(pattern, "_ZN4ListIiE4growEv")
    assert not matches(pattern, "_Z6medianii")


@pytest.mark.parametrize("lto", [[], ["-flto"]])
def test_a_network_ships_as_it_was_measured_in_a_file_with_a_recursion(
    options, toolchain, tmp_path, monkeypatch, lto
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sources").mkdir()
    work = "{ n = ((n ^ 5) * 3 + 7) ^ (n >> 2); return (n * n + 9) ^ (n >> 1) ^ port; }"
    texts = {
        "main.c": f"volatile int port; int far(int n) {work}\n"
        "int entry(int); int main(int n) { return entry(n); }",
        "walk.c": f"extern volatile int port; int far(int); int near(int n) {work}\n"
        "#pragma clang attribute push(__attribute__((noinline)), apply_to = function)\n"
        "int walk(int n) { return n > 1 ? walk(n - 1) + walk(n - 2) : port; }\n"
        "int entry(int n) { return near(n) + far(n) + far(1) + walk(n); }\n"
        "#pragma clang attribute pop\n",
    }
    sources = [tmp_path / "sources" / name for name in texts]
    for source in sources:
        source.write_text(texts[source.name])
    flags = ["-Oz", "-ffunction-sections", "-Wno-main", *lto]
    words = [str(toolchain.clang), *flags, "-c"]
    commands = [
        {"directory": str(tmp_path), "file": each, "arguments": [*words, each]}
        for each in map(str, sources)
    ]
    (tmp_path / "compile_commands.json").write_text(json.dumps(commands))
    run("es_corpus", "--compile_commands", ".", "--output_path", "corpus")
    linking = ["-fuse-ld=lld", "-Wl,--gc-sections,--export-dynamic-symbol=entry", *lto]
    link = f"--link_command={toolchain.clang} {' '.join(linking)} {{objects}} -o {{output}}"
    common = [link, "--json", *options[4:]]
    start = ["--policy", saved(INLINE_ALL, "network.json"), "--max_builds", 2]
    done = run("es_tune", "--corpus", "corpus", "--output_path", "tuned", *start, *common)
    tuned = json.loads(done.stdout)
    assert read_policy(tmp_path / "tuned/policy.json").network, done.stderr
    assert tuned["policy_bytes"] < tuned["baseline_bytes"]

    done = run("es_eval", "--corpora", "corpus", "--policy", "tuned", "--thresholds=", *common)
    assert json.loads(done.stdout)["policy_bytes"] == tuned["policy_bytes"]
    launcher = es_cc("tuned/policy.json", toolchain.clang)
    for source in sources:
        succeed(*launcher, *flags, "-c", source)
    succeed(*launcher, *linking, "main.o", "walk.o", "-o", "app")
    assert image_bytes((tmp_path / "app").read_bytes()) == tuned["policy_bytes"]

    unseen = tmp_path / "unseen.c"
    unseen.write_text(texts["walk.c"])
    assert compiled(launcher, unseen, flags) == compiled([toolchain.clang], unseen, flags)
