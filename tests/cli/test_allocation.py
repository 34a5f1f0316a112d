"""Register allocation from training to a program that runs."""

import json
import shutil
import subprocess

import pytest

from es.binaries.image_size import image_bytes
from es.compilers.clang.execute import execute
from es.policy.file import read_policy, write_policy
from es.policy.policy import EVICTION, PRIORITY, Allocator, Policy
from es.runs.directory import read_metrics
from tests.allocation_support import allocating, noisy_network, upside_down
from tests.support import C_SOURCES, INLINE_ALL, SIZE_FLAGS, make_corpus, run, script

SOON = "--gin_bindings=Training.validate_every = 1"
FLASH = next(source for source in C_SOURCES if source.name == "flash.c")


@pytest.fixture(scope="module")
def train(toolchain, c_corpus):
    def train(out, *flags, corpus=c_corpus.path, clang=toolchain.clang, **options):
        places = [f"--train_corpora={corpus}", f"--output_path={out}", f"--clang_path={clang}"]
        return run("es_trainer", *places, "--json", *flags, **options)

    return train


@pytest.fixture(scope="module")
def trained(train, tmp_path_factory):
    out = tmp_path_factory.mktemp("priority")
    return out, json.loads(train(out, "--problem=priority", "--max_compiles=160", SOON).stdout)


@pytest.fixture
def cc(toolchain, tmp_path):
    def cc(*launcher, source=FLASH, flags=()):
        output = tmp_path / f"{source.stem}.o"
        words = [toolchain.clang, *SIZE_FLAGS, *flags, "-c", source, "-o", output]
        return output, run("es_cc", *launcher, *words).stderr

    return cc


@pytest.mark.slow
def test_training_ends_with_choices_by_name_that_es_eval_confirms(trained, c_corpus, toolchain):
    out, verdict = trained
    phases = [line["phase"] for line in read_metrics(out)]
    assert (phases[0], phases[-1]) == ("optimizer", "choices")
    assert verdict["compiles"] <= 160
    assert any(read_policy(out / "policy.json").allocators[PRIORITY].choices.values())
    places = [f"--policy={out}", f"--corpora={c_corpus.path}", f"--clang_path={toolchain.clang}"]
    (measured,) = json.loads(run("es_eval", *places, "--json").stdout)["corpora"]
    assert measured["policy_bytes"] == verdict["policy_bytes"] < verdict["baseline_bytes"]
    assert not measured["threshold_bytes"]


@pytest.mark.slow
def test_a_rebuild_has_the_reported_bytes_and_runs_alike(trained, cc, toolchain, tmp_path):
    def built(policy):
        objects = [cc(f"--policy={policy}", source=source)[0] for source in C_SOURCES]
        subprocess.run([toolchain.clang, *objects, "-o", tmp_path / "logger"], check=True)
        said = subprocess.check_output([tmp_path / "logger"], stdin=subprocess.DEVNULL)
        return sum(image_bytes(each.read_bytes()) for each in objects), said

    out, verdict = trained
    (plain_bytes, expected), (policy_bytes, said) = built("compiler"), built(out)
    assert said == expected != b""
    assert plain_bytes == verdict["baseline_object_bytes"]
    assert policy_bytes == verdict["policy_object_bytes"] < plain_bytes


def test_es_cc_applies_it_beside_an_inlining_policy(cc, c_corpus, toolchain, tmp_path):
    allocation = allocating(EVICTION)
    write_policy(INLINE_ALL, tmp_path / "inlining.json")
    write_policy(allocation, tmp_path / "eviction.json")
    flags = [f"--policy={tmp_path}/inlining.json", f"--allocation_policy={tmp_path}/eviction.json"]
    alone, both = (image_bytes(cc(*each)[0].read_bytes()) for each in (flags[:1], flags))
    merged = Policy(INLINE_ALL.network, allocators=allocation.allocators)
    assert both == execute(c_corpus.module(FLASH.name).job(merged), toolchain).sizes.total != alone


def test_es_cc_says_once_that_lto_is_left_alone(cc, tmp_path, monkeypatch):
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path / "cache"))
    write_policy(allocating(PRIORITY), tmp_path / "policy.json")
    first, second = (cc(f"--policy={tmp_path}", flags=["-flto"])[1] for _ in range(2))
    assert (first, second) == (
        "es_cc: The policy for priority does not apply to files built with LTO.\n",
        "",
    )


def test_code_in_a_named_section_keeps_its_registers(cc, tmp_path):
    source = tmp_path / "ram.c"
    source.write_text(f'#include "{FLASH}"\n__attribute__((section(".ram"))) void hot(void) {{}}\n')
    weights = upside_down(noisy_network(PRIORITY)).weights
    policy = allocating(PRIORITY)
    policy.allocators[PRIORITY].network.weights[:] = weights
    write_policy(policy, tmp_path / "policy.json")
    for each, is_same in [(source, True), (FLASH, False)]:
        plain, ours = (
            cc(f"--policy={p}", source=each)[0].read_bytes() for p in ("compiler", tmp_path)
        )
        assert (plain == ours) is is_same


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-flto"], "Use a build without LTO"),
        (["--target=aarch64-none-elf"], "--problem priority works there"),
        ([], "asks nothing"),
    ],
)
def test_a_corpus_that_cannot_gain_gets_one_message(train, toolchain, tmp_path, flags, message):
    (tmp_path / "f.c").write_text("int f(int x) { return x + 1; }\n")
    corpus = tmp_path / "corpus"
    entry = {"directory": str(tmp_path), "file": "f.c"}
    entry["arguments"] = [str(toolchain.clang), "-Oz", *flags, "-c", "f.c"]
    (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))
    run("es_corpus", f"--compile_commands={tmp_path}", f"--output_path={corpus}")
    said = train(tmp_path / "run", "--problem=eviction", corpus=corpus, expect=2).stderr
    assert message in said
    assert said.count("es_trainer:") == 1


def test_a_channel_that_crashes_gets_one_message(train, toolchain, tmp_path):
    body = f'case "$*" in *regalloc-evict*) kill -SEGV $$;; esac\nexec {toolchain.clang} "$@"'
    corpus = make_corpus(toolchain.clang, tmp_path / "corpus", C_SOURCES[:2])
    clang = script(tmp_path / "clang", body)
    said = train(
        tmp_path / "run", "--problem=eviction", corpus=corpus, clang=clang, expect=2
    ).stderr
    assert said.count("eviction channel crashes for") == 1


@pytest.mark.parametrize("kind", ["ship", "plugin"])
def test_exports_that_would_lose_it_refuse(trained, tmp_path, kind):
    flags = [f"--policy={trained[0]}", f"--format={kind}", f"--output_path={tmp_path}"]
    assert "Build with es_cc" in run("es_export", *flags, expect=2).stderr


def test_a_run_is_not_resumed_for_another_problem(trained, train, tmp_path):
    out = shutil.copytree(trained[0], tmp_path / "run")
    assert '"priority", not "eviction"' in train(out, "--problem=eviction", SOON, expect=2).stderr


@pytest.mark.slow
def test_a_run_too_short_to_beat_its_base_reports_the_base(trained, train, tmp_path):
    start, out = tmp_path / "poor.json", tmp_path / "run"
    poor = Allocator(upside_down(noisy_network(EVICTION)))
    write_policy(Policy(problem=EVICTION, allocators={EVICTION: poor}), start)
    flags = ["--problem=eviction", f"--base_policy={trained[0]}", "--max_compiles=80"]
    verdict = json.loads(train(out, *flags, f"--pretrained_policy_path={start}").stdout)
    assert list(read_policy(out / "policy.json").allocators) == [PRIORITY]
    assert verdict["policy_bytes"] == trained[1]["policy_bytes"]
    assert "have not begun" in (out / "report.html").read_text()


@pytest.mark.slow
def test_a_base_policy_holds_in_training_and_in_the_result(
    trained, train, c_corpus, toolchain, tmp_path
):
    base = Policy(options={"inline-threshold": "30"})
    write_policy(base, tmp_path / "base.json")
    for problem in ("inlining", "priority"):
        flags = [
            f"--problem={problem}",
            f"--base_policy={tmp_path}/base.json",
            "--max_compiles=160",
        ]
        verdict = json.loads(train(tmp_path / problem, *flags, SOON).stdout)
        policy = read_policy(tmp_path / problem / "policy.json")
        assert policy.options == base.options
        assert policy.network or policy.allocators
        places = [f"--corpora={c_corpus.path}", f"--clang_path={toolchain.clang}", "--thresholds="]
        sizes = [
            json.loads(run("es_eval", f"--policy={each}", *places, "--json").stdout)["policy_bytes"]
            for each in (tmp_path / problem, tmp_path / "base.json")
        ]
        assert verdict["policy_bytes"] == sizes[0] < sizes[1]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["es", "ppo"])
def test_a_reward_of_ones_own_chooses_the_network(train, tmp_path, method):
    (tmp_path / "mine.py").write_text("def growth(file):\n    return 1e5 - file.size\n")
    gin = f"--gin_bindings=Training.reward = '{tmp_path}/mine.py:growth'\n"
    gin += f"Training.method = '{method}'"
    flags = ["--problem=eviction", "--max_compiles=120", "--nosaved_models", gin, SOON]
    verdict = json.loads(train(tmp_path / "run", *flags).stdout)
    assert (
        verdict["own_reward"]
        == verdict["policy_object_bytes"] - verdict["baseline_object_bytes"]
        > 0
    )


@pytest.mark.slow
def test_ppo_trains_a_priority(train, toolchain, tmp_path):
    corpus = make_corpus(toolchain.clang, tmp_path / "corpus", [FLASH])
    flags = ["--problem=priority", "--gin_files=distillation", "--nosaved_models"]
    steps = "--gin_bindings=train_eval.num_policy_iterations = 3\nPPOAgent.discount_factor = 0.5"
    train(tmp_path / "run", *flags, steps, "--num_workers=1", corpus=corpus)
    metrics = read_metrics(tmp_path / "run")
    assert [line["phase"] for line in metrics] == ["ppo"] * 3
    assert all(line["kl_divergence"] > 0 for line in metrics)
    assert metrics[-1]["predictor_error"] < metrics[0]["predictor_error"]


@pytest.mark.slow
def test_a_trial_whose_link_fails_does_not_end_the_run(trained, train, toolchain, tmp_path):
    """The link refuses objects that are larger than the baseline's."""
    size = f"$({toolchain.tool('llvm-size')} -t {{objects}} | tail -n 1 | cut -f 1)"
    limit = trained[1]["baseline_object_bytes"]
    link = f"{toolchain.clang} {{objects}} -o {{output}} && test {size} -le {limit}"
    flags = ["--problem=priority", "--max_compiles=160", SOON, f"--link_command={link}"]
    assert json.loads(train(tmp_path, *flags).stdout)["policy_object_bytes"] <= limit
    assert read_metrics(tmp_path)[-1]["phase"] == "choices"


@pytest.mark.slow
def test_a_kept_function_keeps_its_whole_file(c_corpus, toolchain, tmp_path):
    kept = min(c_corpus.module(FLASH.name).contents.functions - {"main"})
    flags = [f"--corpus={c_corpus.path}", f"--clang_path={toolchain.clang}", "--max_builds=9"]
    for name, more in {"free": [], "kept": [f"--keep_functions={kept}"]}.items():
        run("es_tune", *flags, "--levers=allocation", f"--output_path={tmp_path / name}", *more)
        choices = read_policy(tmp_path / name / "policy.json").allocators[PRIORITY].choices
        assert (FLASH.name in choices) is (name == "free")


@pytest.mark.slow
def test_the_lever_saves_bytes_that_a_rebuild_confirms(toolchain, tmp_path):
    project = shutil.copytree(C_SOURCES[0].parents[1], tmp_path / "logger")
    build = ["make", "-B", "CFLAGS=-Oz -ffunction-sections", "LDFLAGS=-Wl,--gc-sections"]
    flags = ["--output_path=small", "--levers=allocation", "--max_builds=18", "--json"]
    flags += ["--check_command={output} </dev/null", "--", *build, f"CC={toolchain.clang}"]
    verdict = json.loads(run("es_shrink", *flags, cwd=project).stdout)
    assert verdict["levers"] == {"allocation": verdict["baseline_bytes"] - verdict["policy_bytes"]}
    assert verdict["gain"] > 0
    assert verdict["builds"] <= 18
    assert not (project / "small/ship").exists()
    launcher = f"{shutil.which('es_cc')} --policy=small/policy.json {toolchain.clang}"
    subprocess.run([*build, f"CC={launcher}"], cwd=project, check=True, capture_output=True)
    assert (project / "logger").read_bytes() == (project / "small/logger").read_bytes()
