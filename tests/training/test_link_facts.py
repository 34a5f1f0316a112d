"""A network that reads facts of the whole link: what it is told, and that every route agrees."""

import json
import os
import subprocess
from array import array
from dataclasses import replace

import pytest

from es.binaries.elf import Elf
from es.compilers.clang.answers import feature_rows
from es.compilers.clang.execute import execute
from es.config.load import configure
from es.errors import InputError
from es.jobs import FailureKind, Output
from es.policy.file import policy_from_json, policy_to_json, read_policy, write_policy
from es.policy.names import FunctionKey
from es.policy.policy import LINK_FEATURES, Feature, LinkFeatures, Network, Policy
from es.project.folding_link import FoldingLink
from es.project.linker import LinkRunner
from es.project.project import Project
from es.runs.runner import JobRunner
from es.search.link_features import TRACED, callee_facts, for_project
from es.training.flips import UnlinkedBuild
from es.training.links import KnownLink
from es.training.probing import REFERENCE
from es.training.rounds import without_protected_calls
from tests.lto_support import corpus_of, driver, write_sources
from tests.support import FIXTURES, INLINE_ALL, SIZE_FLAGS, command, run
from tests.tuning_support import helper, source

SOURCES = {
    "main.cpp": source(
        helper("once", 1),
        helper("shared", 2),
        helper("taken", 3),
        helper("public_once", 4, linkage=""),
        helper("local", 5, linkage="static"),
        helper("twin", 6),
        helper("other_twin", 6),
        helper("in_dead_code", 7),
        "inline int tiny(int x) { return x + 1; }",
        "int dead(int x) { return in_dead_code(tiny(x)); }",
        "int (*volatile pointer)(int) = taken; int other(int); }",
        "int main(int x, char **) { return !(once(x) + shared(x) + taken(x) + public_once(x)",
        " + local(x) + local(x + 1) + twin(x) + other_twin(x) + other(x) + pointer(x));",
    ),
    "other.cpp": source(
        helper("shared", 2),
        helper("local", 8, linkage="static"),
        "int other(int x) { return shared(x) + local(x) + local(x + 1) + local(x + 2); }",
    ),
    "sink.cpp": source("__attribute__((noinline)) int sink(int x) { return x % 97 + 1; }"),
}
# It inlines a callee that can leave the link, and has at most one call there.
ONLY_CALL = Network(
    (Feature("link_can_leave", (1,), ((-2.0, 1.0),)), Feature("link_calls", (2,), ((0.0, -2.0),))),
    (1,),
    array("f", [1, 1, 0]),
)
WITH_FACTS = "--gin_bindings=Training.link_facts = True"


@pytest.fixture(scope="module")
def program(toolchain, tmp_path_factory):
    return corpus_of(toolchain, tmp_path_factory.mktemp("program"), SOURCES)


@pytest.fixture(scope="module")
def project(program, toolchain, pool):
    linker = LinkRunner(toolchain, FoldingLink.of(program.modules))
    return Project(program.modules, JobRunner(pool), linker, outputs=TRACED)


@pytest.fixture
def general(tmp_path):
    """A file that holds the network, and no facts."""
    write_policy(Policy(ONLY_CALL), tmp_path / "general.json")
    return tmp_path / "general.json"


def plain_name(symbol):
    return "local" if "local" in symbol else symbol


def test_the_facts_tell_apart_callees_that_look_alike_in_their_module(project):
    facts = callee_facts(project)
    assert {(plain_name(f.name), f.source): each[:3] for f, each in facts.items()} == {
        ("once", ""): (1, 1, 1),
        ("public_once", ""): (1, 1, 1),
        ("shared", ""): (1, 1, 2),
        ("taken", ""): (1, 0, 1),
        ("twin", ""): (2, 1, 2),
        ("other_twin", ""): (2, 1, 2),
        ("local", "main.cpp"): (1, 1, 2),
        ("local", "other.cpp"): (1, 1, 3),
    }
    assert facts == callee_facts(replace(project, outputs=Output.NONE))


def test_a_root_in_a_response_file_cannot_leave(project, toolchain, tmp_path):
    (tmp_path / "roots").write_text("--undefined=public_once\n")
    lld = toolchain.tool("ld.lld")
    link = f"{lld} --gc-sections -e main @{tmp_path}/roots {{objects}} -o {{output}}"
    facts = callee_facts(replace(project, linker=LinkRunner(toolchain, link)))
    assert [facts[FunctionKey(name)].link_can_leave for name in ("once", "public_once")] == [1, 0]


def test_a_file_that_is_left_alone_keeps_its_callees_in_the_link(toolchain, pool, tmp_path):
    recursive = "int other(int x) { return x ? sink(other(x - 1)) : shared(x); }"
    texts = SOURCES | {"other.cpp": source(helper("shared", 2), recursive)}
    modules = corpus_of(toolchain, tmp_path, texts).modules
    linker, shared = LinkRunner(toolchain, FoldingLink.of(modules)), FunctionKey("shared")
    checked = Project(modules, JobRunner(pool), linker, outputs=TRACED)
    assert callee_facts(checked)[shared].link_can_leave
    link = KnownLink.of(replace(checked, unchecked=True))
    assert not link.facts[shared].link_can_leave
    inlined = checked.runner.run([(modules[0], modules[0].job(INLINE_ALL, TRACED))])
    assert shared not in UnlinkedBuild(checked.catalog, inlined).sizes
    assert shared in UnlinkedBuild(checked.catalog, inlined, link).sizes


def test_rewards_count_the_bytes_that_the_link_keeps(project):
    link = KnownLink.of(project).within(project.catalog)

    def names_and_bytes(results, link):
        return {f.name: n for f, n in UnlinkedBuild(project.catalog, results, link).sizes.items()}

    def compiled(policy):
        return project.runner.run([(m, m.job(policy, TRACED)) for m in project.modules])

    plain = compiled(Policy())
    in_objects, in_link = names_and_bytes(plain, None), names_and_bytes(plain, link)
    assert in_objects.keys() - in_link.keys() == {"dead", "in_dead_code"}
    assert (in_link["twin"], in_link["once"]) == (in_objects["twin"] / 2, in_objects["once"])
    inlined = compiled(INLINE_ALL)
    assert "public_once" in names_and_bytes(inlined, None)
    assert names_and_bytes(inlined, link).keys() == {"main", "other", "sink", "taken"}


def test_the_file_states_its_need_with_or_without_facts():
    stored = read_policy(FIXTURES / "policy_v1_link_facts.json")
    assert stored.network.link_facts == {
        FunctionKey("helper", "a.c"): LinkFeatures(1, 0, 3, 0, 25, 0),
        FunctionKey("once"): LinkFeatures(2, 1, 1, 4, 60, 1),
    }
    for policy in (stored, Policy(ONLY_CALL), Policy(replace(ONLY_CALL, link_facts={}))):
        document = json.loads(json.dumps(policy_to_json(policy)))
        assert document["needs"] == ["link_facts"]
        assert policy_from_json(document, "p") == policy
    for row in (["f", "", 1], ["f\0", "", *[1] * 6], ["f", "", *[0.5] * 6], 7):
        with pytest.raises(InputError, match="p cannot be used"):
            policy_from_json(document | {"link_facts": [row]}, "p")


def test_what_cannot_supply_the_facts_says_so(project, toolchain, general, tmp_path):
    job = project.modules[0].job(Policy(for_project(ONLY_CALL, project)))
    failure = execute(replace(job, sampling_seed=1), toolchain).failure
    assert failure.kind is FailureKind.UNSUPPORTED
    assert "only the pass plugin supplies" in failure.message
    export = [f"--policy={general}", "--format=mlgo", f"--output_path={tmp_path / 'model'}"]
    assert "LLVM shows a model none" in run("es_export", *export, expect=2).stderr
    assert not (tmp_path / "model").exists()
    with pytest.raises(InputError, match="not for --problem priority"):
        configure([], ["Training.link_facts = True", "Training.problem = 'priority'"])


@pytest.mark.slow
@pytest.mark.usefixtures("plugin")
def test_each_question_has_its_callees_facts_and_the_compiler_decides_the_rest(project, toolchain):
    network = for_project(ONLY_CALL, project)
    inlined, without_facts = set(), set()
    for index, module in enumerate(project.modules[:2]):
        result = execute(module.job(Policy(network), REFERENCE), toolchain)
        assert result.observations.feature_names[-6:] == LINK_FEATURES
        asked = [site for site in result.call_sites if site.optional]
        for site, row in zip(asked, feature_rows(result.observations).tolist(), strict=True):
            facts = network.link_facts.get(project.catalog.key(index, site.callee))
            assert tuple(row[-6:]) == (facts or (0,) * 6)
            inlined |= {site.callee} if site.inlined else set()
        learnt = without_protected_calls(result, Policy().decisions)
        assert feature_rows(learnt.observations)[:, -6].all()
        without_facts |= {s.callee for s in asked} - {
            site.callee for site in learnt.call_sites if site.optional
        }
    assert without_facts == {"tiny", "in_dead_code"}
    assert inlined == {"once", "public_once", "tiny"}  # The network would inline no unknown callee.


@pytest.mark.slow
@pytest.mark.usefixtures("plugin")
def test_es_cc_needs_both_the_facts_and_the_plugin(project, toolchain, general, tmp_path):
    compile_ = [toolchain.clang, "-Oz", "-c", write_sources(tmp_path, SOURCES)[0], "-o", "main.o"]
    refused = run("es_cc", f"--policy={general}", *compile_, cwd=tmp_path, expect=2)
    assert "Give it to es_shrink or es_tune" in refused.stderr
    write_policy(Policy(for_project(ONLY_CALL, project)), tmp_path / "own.json")
    off = {**os.environ, "ES_INLINER_PLUGIN": "0"}
    refused = run("es_cc", "--policy=own.json", *compile_, cwd=tmp_path, env=off, expect=2)
    assert "reads facts of the link, which takes a plugin" in refused.stderr
    assert not (tmp_path / "main.o").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("plugin")
@pytest.mark.parametrize("lto", [[], ["-flto=thin"]], ids=["plain", "thin"])
def test_es_shrink_stores_the_facts_and_es_cc_builds_its_file(lto, toolchain, general, tmp_path):
    write_sources(tmp_path, SOURCES)
    if lto:  # LTO takes the only calls by itself. This inlines one `local`, but not its namesake.
        twice = replace(ONLY_CALL.features[1], boundaries=(3,))
        write_policy(Policy(replace(ONLY_CALL, features=(ONLY_CALL.features[0], twice))), general)
    compiler = " ".join([str(toolchain.clang), *SIZE_FLAGS, *lto])
    link = " ".join([*driver(toolchain), "-Oz", *lto, "-Wl,--icf=all main.o other.o sink.o -o app"])
    script = "".join(f"$ES_CC {compiler} -c {name} && " for name in SOURCES) + f"$ES_CC {link}"
    flags = [f"--policy={general}", "--max_builds=0", "--levers=inlining", "--output_path=small"]
    done = run("es_shrink", *flags, "--num_workers=1", "--", "sh", "-c", script, cwd=tmp_path)
    assert "The search measured" not in done.stdout  # Its jobs gave what the sources give.
    plain = (tmp_path / "app").read_bytes()
    assert FunctionKey("shared") in read_policy(tmp_path / "small/policy.json").network.link_facts
    es_cc = " ".join(command("es_cc", "--policy=small/policy.json"))
    subprocess.run(script, shell=True, cwd=tmp_path, env={**os.environ, "ES_CC": es_cc}, check=True)
    built = (tmp_path / "app").read_bytes()
    assert built == (tmp_path / "small/app").read_bytes() != plain
    image = Elf(built)
    names = {image.symbol_name(symbol) for symbol in image.symbols}
    assert "taken" in names
    assert names.isdisjoint({"once", "public_once"})
    subprocess.run([tmp_path / "app"], check=True)


@pytest.mark.slow
@pytest.mark.usefixtures("plugin")
def test_es_trainer_es_eval_and_es_tune_agree(program, corpus_path, toolchain, tmp_path):
    def result(name, *flags):
        common = [f"--clang_path={toolchain.clang}", "--num_workers=1", "--json"]
        return json.loads(run(name, *common, *flags).stdout)

    places = [f"--train_corpora={corpus_path},{program.path}", f"--output_path={tmp_path / 'run'}"]
    trained = result("es_trainer", *places, "--max_compiles=80", WITH_FACTS)
    network = read_policy(tmp_path / "run/policy.json").network
    assert set(LINK_FEATURES) <= set(network.feature_names)
    assert network.link_facts is None
    assert trained["policy_bytes"] < trained["baseline_bytes"]
    policy, report = f"--policy={tmp_path / 'run'}", f"--report={tmp_path / 'report.html'}"
    both = f"--corpora={program.path},{corpus_path}"
    measured = result("es_eval", policy, both, "--thresholds=", report)
    assert measured["policy_bytes"] == trained["policy_bytes"]
    assert "es_shrink --policy" in (tmp_path / "report.html").read_text()
    assert "calls, the network inlines" in (tmp_path / "report.html").read_text()

    link = " ".join([*driver(toolchain), "-Wl,--icf=all {objects} -o {output}"])
    linked = [f"--corpora={corpus_path}", f"--link_command={link}", "--thresholds="]
    tuning = [f"--corpus={corpus_path}", linked[1], f"--output_path={tmp_path / 'tuned'}", policy]
    sizes = [result("es_eval", policy, *linked)["policy_bytes"]]
    for compiles in (20, 30):  # The second run resumes.
        sizes.append(result("es_tune", *tuning, f"--max_compiles={compiles}")["policy_bytes"])
        assert read_policy(tmp_path / "tuned/policy.json").network.link_facts
    assert sizes == sorted(sizes, reverse=True)
    assert read_policy(tmp_path / "tuned/policy.json").is_tuned  # So es_cc spares no checked file.
    tuned = result("es_eval", f"--policy={tmp_path / 'tuned'}", *linked)
    assert tuned["policy_bytes"] == sizes[-1]


def test_training_refuses_what_the_plugin_cannot_serve(corpus_path, toolchain, tmp_path):
    flags = [f"--train_corpora={corpus_path}", f"--clang_path={toolchain.clang}", WITH_FACTS]
    causes = {
        "corpus with LTO": "train.additional_compilation_flags = ('-flto=thin', '-emit-llvm-bc')",
        "PPO on whole modules": "Training.method = 'ppo'\nTraining.parts = False",
    }
    for cause, setting in causes.items():
        own = [f"--output_path={tmp_path / cause}", f"--gin_bindings={setting}"]
        assert cause in run("es_trainer", *flags, *own, expect=2).stderr
