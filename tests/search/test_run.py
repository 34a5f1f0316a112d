import json
import shutil
import subprocess
from dataclasses import replace

import pytest

from es.compilers.clang.corpus import Corpus
from es.compilers.clang.plugin.build import find_plugin
from es.errors import InputError
from es.policy.file import read_policy
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Policy
from es.project.catalog import Catalog
from es.project.linker import LinkRunner
from es.project.project import Project
from es.runs.directory import Checkpoint, RunDirectory, read_metrics
from es.runs.runner import JobRunner
from tests.support import FIXTURES, OZ_RULE, SIZE_FLAGS
from tests.tuning_support import GC_LINK, helper, inlined, once, source

COMPILES = 50


@pytest.fixture(scope="module")
def tuned(tune, corpus):
    return tune(corpus, COMPILES)


@pytest.fixture
def measure(toolchain, pool):
    def linked_bytes(corpus, policy, link=None):
        built = Project(corpus.modules, JobRunner(pool), LinkRunner(toolchain, link))
        return built.build(policy).linked_bytes

    return linked_bytes


def test_result_beats_the_threshold_and_measures_the_same_again(tuned, corpus, measure):
    comparison = tuned.comparison()
    assert comparison.gain > 0.2
    assert comparison.policy_bytes < comparison.threshold_bytes
    policy = read_policy(tuned.out / "policy.json")
    assert policy.needs == ["callee_names"]
    assert measure(corpus, policy) == comparison.policy_bytes
    assert tuned.project.runner.compiles <= COMPILES
    best = [step["best_bytes"] for step in read_metrics(tuned.out)]
    assert best == sorted(best, reverse=True)


@pytest.mark.slow
def test_a_run_stopped_and_resumed_equals_one_that_was_not(tuned, tune, corpus, measure):
    stopped = tune(corpus, COMPILES, rounds=2)
    assert measure(corpus, read_policy(stopped.out / "policy.json")) == stopped.written.linked_bytes
    tune(corpus, COMPILES, stopped.out)
    for name in ("policy.json", "metrics.jsonl"):
        assert (stopped.out / name).read_text() == (tuned.out / name).read_text()


def test_a_stored_checkpoint_still_resumes(tune, corpus, tmp_path):
    shutil.copy(FIXTURES / "tuning_checkpoint_v1.npz", tmp_path / "checkpoint.npz")
    resumed = tune(corpus, 500, tmp_path, rounds=3)
    assert resumed.said[0].startswith("Resuming after round 2")
    assert resumed.gain > 0.2


def test_only_decisions_that_matter_are_written(tune, project):
    wrapper = "inline int wrapper(int x) { return deep(x); }\n"
    getter = "inline int getter(int x) { return x + 1; }\n"
    entry = "int entry(int x) { return wrapper(getter(x)); }"
    tuning = tune(project({"a.cpp": source(helper("deep"), wrapper, getter, entry)}), 30)
    # With `deep` inside it, the wrapper is no longer cheap enough for the compiler.
    assert set(tuning.policy.decisions.callees) == {FunctionKey("deep"), FunctionKey("wrapper")}


@pytest.mark.slow
def test_a_shared_function_is_not_copied_to_each_of_its_single_callers(tune, project):
    files = {f"{name}.cpp": once("shared", f"own_{name}", entry=name) for name in "abcd"}
    assert inlined(tune(project(files), 30)) == {f"own_{name}" for name in "abcd"}


def test_a_cheap_function_with_many_calls_is_outlined(tune, project):
    stores = "".join(f"p[{9 * i}] = {1000003 * (i + 1)};" for i in range(6))
    users = [f"void use{i}(int* p) {{ fill(p); sink({i}); }}\n" for i in range(12)]
    tuning = tune(
        project({"a.cpp": source(f"inline void fill(int* p) {{ {stores} }}\n", *users)}), 20
    )
    assert tuning.policy.decisions.callees == {FunctionKey("fill"): False}


@pytest.mark.slow
def test_an_external_function_is_inlined_only_if_the_link_drops_it(tune, project):
    corpus = project(
        {"a.cpp": source(helper("api", linkage=""), "int entry(int x) { return api(x) + 1; }")}
    )
    assert inlined(tune(corpus, 12)) == set()
    assert inlined(tune(corpus, 12, link=GC_LINK)) == {"api"}


def test_nothing_to_gain_ends_the_run_early_with_no_advice_to_stop(tune, project):
    tuning = tune(project({"a.cpp": source(helper("entry", linkage=""))}), 1000)
    assert not tuning.said
    assert tuning.policy.is_compiler
    assert tuning.project.runner.compiles < 20


@pytest.mark.slow
def test_the_verdict_knows_what_the_link_could_save(tune, project):
    unused = "".join(helper(f"unused{i}", linkage="") for i in range(6))
    corpus = project({"a.cpp": once("one") + source(unused)})
    tuning = tune(corpus, 40, link=GC_LINK.replace("--gc-sections", ""))
    assert tuning.view.measured.unused_flags.keys() == {
        "-Wl,--gc-sections",
        "-Wl,--icf=all",
        "-flto",
    }
    assert tuning.view.measured.unused_flags["-Wl,--gc-sections"] < tuning.written.linked_bytes


@pytest.mark.slow
def test_retuning_keeps_old_lines_and_adds_the_new(tune, project):
    old = tune(project({"a.cpp": once("kept", "renamed")}), 12).policy
    edited = project({"a.cpp": once("kept", "new_name", "added")}, name="moved")
    assert (Catalog(edited.modules).count_applicable(old.decisions), len(old.decisions)) == (1, 2)
    retuned = tune(edited, 16, start=old)
    assert retuned.said[0] == "1 of the policy's 2 decisions still apply."
    assert inlined(retuned) == {"kept", "new_name", "added"}


@pytest.mark.slow
def test_a_harmful_start_gives_up_only_its_harmful_part(tune, project):
    users = "".join(f"int use{i}(int x) {{ return popular(x) + {i}; }}\n" for i in range(9))
    corpus = project({"a.cpp": once("good") + source(helper("popular"), users)})
    start = Policy(decisions=Decisions({FunctionKey("good"): True, FunctionKey("popular"): True}))
    tuning = tune(corpus, 16, start=start)
    assert "saves nothing here" in tuning.said[1]
    assert inlined(tuning) == {"good"}


def test_a_training_runs_folder_is_refused(tune, corpus, tmp_path):
    with RunDirectory(tmp_path, {}) as directory:
        directory.save(Checkpoint({"step": 3}))
    with pytest.raises(InputError, match="holds a training run"):
        tune(corpus, COMPILES, tmp_path)


def test_too_small_a_budget_is_refused(tune, corpus):
    with pytest.raises(InputError, match="one round on 5 modules take 15"):
        tune(corpus, 14)


@pytest.mark.slow
def test_restarts_never_lose_the_best_and_resume_exactly(tune, corpus):
    whole = tune(corpus, 300)
    steps = read_metrics(whole.out)
    away = next(step["step"] for step in steps if step["validation_bytes"] > step["best_bytes"])
    assert whole.written.linked_bytes <= min(step["best_bytes"] for step in steps)
    assert (whole.out / "best_trajectory_repo.json").exists()
    stopped = tune(corpus, 300, rounds=away)
    assert read_metrics(tune(corpus, 300, stopped.out).out) == steps


@pytest.fixture
def lto_project(project, toolchain):
    """`entry` makes many calls of a function in another file, which only the link can inline."""

    def make(mode, attribute=""):
        stores = "".join(f"p[{9 * i}] = {1000003 * (i + 1)};" for i in range(6))
        calls = "".join(f"fill(p + sink({i}));" for i in range(12))
        files = {
            "a.cpp": source(f"void fill(int* p);\n{attribute} void entry(int* p) {{ {calls} }}"),
            "b.cpp": source(f"void fill(int* p) {{ {stores} }}"),
        }
        if attribute:  # The same again, outside the section.
            for name, text in {"c.cpp": files["a.cpp"], "d.cpp": files["b.cpp"]}.items():
                text = text.replace(attribute, "__attribute__((used, retain))")
                files[name] = text.replace("fill", "spill").replace("entry", "other")
        path, flags = project(files).path, f"-emit-llvm-bc\0{mode}".encode()
        for command in path.glob("*.cmd"):
            command.write_bytes(command.read_bytes().replace(b"-emit-obj", flags))
        return Corpus(path, toolchain)

    return make


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-flto=full", "-flto=thin"])
def test_under_lto_the_link_is_tuned_too(tune, lto_project, measure, mode):
    corpus = lto_project(mode)
    tuning = tune(corpus, 16, link=GC_LINK)
    assert tuning.policy.decisions.callees == {FunctionKey("fill"): False}
    assert measure(corpus, tuning.policy, GC_LINK) == tuning.written.linked_bytes


@pytest.mark.slow
def test_under_lto_no_new_call_leaves_a_named_section(tune, lto_project):
    corpus = lto_project("-flto=full", '__attribute__((section(".ramfunc")))')
    callees = tune(corpus, 32, link=GC_LINK).policy.decisions.callees
    assert callees[FunctionKey("spill")] is False
    assert callees.get(FunctionKey("fill"), True)


@pytest.mark.slow
def test_by_caller_inlines_where_a_constant_folds(tune, project, measure, toolchain):
    if not find_plugin(toolchain):
        pytest.skip("this clang cannot build the plugin")
    body = "if (a) { sink(sink(sink(b) + c) * d); sink(e); sink(f); } return sink(sink(g));"
    files = source(
        f"int wide(int a, int b, int c, int d, int e, int f, int g) {{ {body} }}\n",
        "int plain(int x) { return wide(x, x, x, x, x, x, x) + 1; }\n",
        "int other(int x) { return wide(x, x, x, x, x, x, 2) + 2; }\n",
        "int folds(int x) { return wide(0, 70001, 70002, 70003, 70004, 70005, x) + 3; }\n",
    )
    corpus = project({"a.cpp": files})
    tuning = tune(corpus, 30, by_caller=True)
    assert tuning.policy.decisions.pairs == {(FunctionKey("folds"), FunctionKey("wide")): True}
    assert measure(corpus, tuning.policy) == tuning.written.linked_bytes


@pytest.mark.slow
def test_tuning_on_top_of_a_network(tune, corpus, measure):
    network = OZ_RULE.network
    start = Policy(replace(network, prior=replace(network.prior, below=25)))
    tuning = tune(corpus, 60, start=start)
    assert tuning.policy.network == start.network
    assert measure(corpus, tuning.policy) == tuning.written.linked_bytes < measure(corpus, start)


@pytest.mark.slow
def test_webassembly_is_tuned_by_instruction_counts(tune, toolchain, tmp_path):
    if not (toolchain.tool("wasm-ld") and toolchain.tool("llvm-size")):
        pytest.skip("wasm-ld or llvm-size is missing")
    (tmp_path / "a.cpp").write_text(once("one", "two"))
    flags = [*SIZE_FLAGS, "--target=wasm32"]
    early = ["-Xclang", "-disable-llvm-passes", "-emit-llvm", "-c", "a.cpp", "-o", "a.bc"]
    subprocess.run([toolchain.clang, *flags, *early], cwd=tmp_path, check=True)
    description = {"modules": ["a"], "global_command_override": flags}
    (tmp_path / "corpus_description.json").write_text(json.dumps(description))
    link = f"{toolchain.tool('wasm-ld')} -e entry --allow-undefined {{objects}} -o {{output}}"
    tuning = tune(Corpus(tmp_path, toolchain), 12, link=link)
    said = "\n".join(tuning.said)
    assert "only ELF symbols" in said and "stripping" not in said
    assert inlined(tuning) == {"one", "two"}
