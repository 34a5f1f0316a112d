"""The options lever, on a bundled C program with real links."""

import json
import platform
import subprocess
import time
from dataclasses import replace
from shutil import copytree

import pytest

from es.compilers.clang.apply import apply_to_link
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.option_table import OPTIONS
from es.policy.file import read_policy
from es.policy.options import LinkerKind
from es.policy.policy import Policy
from es.project.link import SharingLink
from es.project.linker import LinkRunner
from es.project.project import Project
from es.project.user_commands import UserCommand
from es.runs.budget import Budget
from es.runs.directory import Checkpoint, read_metrics
from es.runs.runner import JobRunner
from es.search import window
from es.search.limits import find_limits
from es.search.loop import Loop
from es.search.meter import Meter
from es.search.options.attributes import AttributesPass
from es.search.options.files import FileOptionsPass
from es.search.options.offers import OffersPass
from es.search.options.program import ProgramOptionsPass
from es.search.options.pruning import prune
from es.search.options.space import available_attributes, available_options, options_trial
from es.search.passes import OptionChange, View, build, keep_if_smaller
from es.search.settings import TuningSettings
from es.search.speed import SpeedLimit
from tests.support import C_SOURCES, SIZE_FLAGS, make_corpus, run, script

OUTLINER = "enable-machine-outliner=always"


@pytest.fixture(scope="module")
def corpora(toolchain, tmp_path_factory):
    def make(*flags):
        folder = tmp_path_factory.mktemp("logger")
        command = [str(toolchain.clang), *SIZE_FLAGS, *flags, "-c"]
        entries = [
            {"directory": str(folder), "file": str(source), "arguments": [*command, str(source)]}
            for source in C_SOURCES
        ]
        (folder / "compile_commands.json").write_text(json.dumps(entries))
        run("es_corpus", "--compile_commands", folder, "--output_path", folder / "corpus")
        return folder / "corpus"

    return {
        "plain": make(),
        "lto": make("-flto", "-fno-asynchronous-unwind-tables"),
        "hardened": make("-fcf-protection"),
    }


@pytest.fixture(scope="module")
def link(toolchain):
    return f"{toolchain.clang} -fuse-ld=lld -Wl,--gc-sections {{objects}} -o {{output}}"


@pytest.fixture
def view_on(toolchain, pool, corpora, link):
    def make(name, builds=20, link=link, max_stack_growth=None):
        modules, budget = Corpus(corpora[name], toolchain).modules, Budget(max_builds=builds)
        outputs = TuningSettings(budget=budget).outputs
        project = Project(modules, JobRunner(pool), LinkRunner(toolchain, link), outputs=outputs)
        limits = find_limits(project, {}, max_stack_growth)
        meter = Meter(project, budget)
        return View(project=project, meter=meter, limits=limits, best=project.baseline, say=print)

    return make


def played(chosen, view, **checks):
    loop, view.states[chosen.name] = Loop(view, **checks), chosen.start(view, Checkpoint({}))
    while chosen.can_go_on(view.states[chosen.name], view):
        loop.play(chosen, chosen if isinstance(chosen, ProgramOptionsPass) else None)
    view.meter.budget = replace(view.meter.budget, max_builds=100)
    if hasattr(chosen, "finish"):
        loop.run(chosen.finish(view))
    return view.best.policy


def few_options():
    """One that pays on this program, and one that cannot act on it."""
    outliner = replace(OPTIONS["enable-machine-outliner"], values=("always",))
    return ProgramOptionsPass(options=[outliner, OPTIONS["enable-linkonceodr-outlining"]])


@pytest.mark.slow
def test_only_options_that_earn_bytes_are_kept_and_each_saving_is_measured(view_on):
    view = view_on("lto")
    assert played(few_options(), view).options == {"enable-machine-outliner": "always"}
    saved = view.project.baseline.linked_bytes - view.best.linked_bytes
    assert view.measured.option_savings == {OUTLINER: saved}
    assert saved > 0


@pytest.mark.slow
@pytest.mark.parametrize("builds", [2, 3])
def test_the_options_that_pass_are_kept_if_no_build_is_left_to_try_again(view_on, builds):
    view = view_on("lto", builds=builds)
    view.meter.resume_at(0)
    loop = Loop(view, UserCommand("--check_command", "! grep -q OUTLINED {output}"))
    settings = ["apply-ext-tsp-for-size=1", "disable-lsr=1", OUTLINER, "enable-pre=0"]
    trial = options_trial(view.best, [OptionChange(*each.split("=")) for each in settings])
    assert not loop.run(keep_if_smaller(trial, view))
    assert view.best.policy.options.keys() == {"apply-ext-tsp-for-size", "disable-lsr"}
    assert view.best.linked_bytes < view.project.baseline.linked_bytes


@pytest.mark.slow
def test_an_option_that_a_check_needs_gets_no_figure(view_on):
    view, check = view_on("lto"), UserCommand("--check_command", "grep -q OUTLINED {output}")
    assert played(few_options(), view, check=check).options == {"enable-machine-outliner": "always"}
    view.measured.option_savings.clear()
    view.project.linker.size_command = UserCommand("--size_command", "echo 1 # {output}")
    Loop(view, check).run(few_options().finish(view))
    assert view.measured.needed_options == {"enable-machine-outliner"}
    assert not view.measured.option_savings


@pytest.mark.slow
def test_an_option_that_fails_the_check_is_named_and_dropped(view_on):
    view, check = view_on("lto"), UserCommand("--check_command", "! grep -q OUTLINED {output}")
    assert not played(few_options(), view, check=check).options
    assert view.dropped_options.keys() == {OUTLINER}
    assert "--check_command" in view.dropped_options[OUTLINER]


@pytest.mark.parametrize(
    "fault", ["kill -SEGV $$", pytest.param("while :; do :; done", marks=pytest.mark.slow)]
)
def test_an_option_that_crashes_or_hangs_the_linker_is_named_and_dropped(
    view_on, toolchain, tmp_path, monkeypatch, fault
):
    monkeypatch.setattr("es.project.linker.LEAST_LTO_SECONDS", 2)
    monkeypatch.setattr("es.project.linker._SLOWEST_LTO", 0)
    body = f'case "$*" in *{OUTLINER}*) {fault};; esac\nexec {toolchain.tool("ld.lld")} "$@"'
    linker = script(tmp_path / "ld.lld", body)
    link = f"{toolchain.clang} --ld-path={linker} -fuse-ld=lld {{objects}} -o {{output}}"
    view = view_on("lto", link=link)
    assert not played(few_options(), view).options
    assert view.dropped_options.keys() == {OUTLINER}
    assert "SEGV" not in fault or "linker crashed" in view.dropped_options[OUTLINER]


@pytest.mark.slow
@pytest.mark.parametrize(("cap", "is_kept"), [(10, False), (60, True)])
def test_the_cap_on_slowdown_decides(view_on, cap, is_kept):
    timer = UserCommand("--time_command", "grep -q OUTLINED {output} && echo 1.5s || echo 1.0s")
    view, speed = view_on("lto"), SpeedLimit(timer, cap)
    speed.calibrate(view.project)
    assert bool(played(few_options(), view, speed=speed).options) == is_kept
    assert ("50.0% slower" in view.dropped_options.get(OUTLINER, "")) != is_kept


@pytest.mark.slow
def test_the_space_leaves_out_what_needs_consent_or_what_the_user_decided(view_on, link):
    def names(view, allow=()):
        return {option.name for option in available_options(view, allow)}

    usual = names(view_on("lto"))
    assert {"linker-O", "enable-pre", "enable-machine-outliner"} <= usual
    assert names(view_on("lto"), {"icf"}) - usual == {"icf"}
    decided = view_on("lto", link=f"{link} -Wl,-O1,--plugin-opt=-enable-pre=1")
    assert usual - names(decided) == {"linker-O", "enable-pre"}
    assert "enable-machine-outliner" not in names(view_on("lto", max_stack_growth=64))


@pytest.mark.slow
def test_files_and_functions_get_their_own_settings_which_a_whole_build_confirms(view_on):
    view = view_on("plain", builds=9)
    assert played(FileOptionsPass(options=available_options(view, ())), view).file_options
    by_file = view.best.linked_bytes
    assert played(AttributesPass(attributes=available_attributes(view)), view).attributes
    assert view.best.linked_bytes < by_file < view.project.baseline.linked_bytes
    assert view.project.build(view.best.policy).image == view.best.image


def tuned(corpus, link, out, builds, *flags):
    done = run(
        "es_tune",
        *("--corpus", corpus, "--link_command", link, "--output_path", out, "--json"),
        *("--levers", "inlining,options", "--max_builds", builds, *flags),
    )
    return json.loads(done.stdout)


@pytest.mark.slow
def test_both_levers_share_a_budget_and_es_eval_measures_the_same(corpora, link, tmp_path):
    verdict = tuned(corpora["lto"], link, tmp_path, 16, "--check_command", "{output}")
    assert 12 <= verdict["builds"] <= 16
    assert verdict["levers"]["options"] > 0
    assert "inlining" in verdict["levers"]
    assert sum(verdict["levers"].values()) == verdict["baseline_bytes"] - verdict["policy_bytes"]
    options = read_policy(tmp_path / "policy.json").options
    assert not any(OPTIONS[n].consent_for(v, platform.machine()) for n, v in options.items())
    flags = ("--corpora", corpora["lto"], "--link_command", link, "--json")
    again = json.loads(run("es_eval", *flags, "--policy", tmp_path / "policy.json").stdout)
    assert again["policy_bytes"] == verdict["policy_bytes"]


@pytest.mark.slow
def test_a_run_that_is_cut_off_resumes_to_the_same_policy(tune, toolchain, corpora, link, tmp_path):
    def policy(out, rounds=None):
        corpus, budget = Corpus(corpora["plain"], toolchain), Budget(max_builds=22)
        tune(corpus, budget, tmp_path / out, rounds, link, levers=("inlining", "options"))
        return (tmp_path / out / "policy.json").read_bytes()

    policy("cut", rounds=3)
    assert policy("cut") == policy("whole")


@pytest.mark.slow
def test_lto_is_offered_then_taken_with_consent_and_given_up_without(corpora, link, tmp_path):
    first = tuned(corpora["plain"], link, tmp_path, 3)
    (offer,) = (each for each in first["offers"] if each["allow"] == "lto")
    assert "lto" not in read_policy(tmp_path / "policy.json").options

    second = tuned(corpora["plain"], link, tmp_path, 2, "--allow", "lto,unwind")
    assert second["baseline_bytes"] == first["baseline_bytes"]
    assert second["policy_bytes"] < first["policy_bytes"] - offer["saved_bytes"]
    assert {"lto", "no-unwind-tables"} <= read_policy(tmp_path / "policy.json").options.keys()

    tuned(corpora["plain"], link, tmp_path, 0)
    options = read_policy(tmp_path / "policy.json").options
    assert not any(OPTIONS[n].consent_for(v, platform.machine()) for n, v in options.items())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--levers", "option"], "It takes inlining, options"),
        (["--allow", "icf"], "Add --levers inlining,options"),
        (["--levers", "options", "--allow", "experimental"], "needs --check_command"),
        (["--max_slowdown", "5"], "needs --time_command"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, said, tmp_path):
    done = run("es_tune", "--corpus", tmp_path, "--output_path", tmp_path, *flags, expect=2)
    assert said in done.stderr


@pytest.mark.parametrize(
    ("statement", "is_safe"),
    [('"nop"', True), ('"" ::: "rbp"', False), (r'"inc\t%ebp\n\tdec\t%ebp"', False)],
)
def test_assembly_that_uses_rbp_rules_out_frame_pointers(
    toolchain, corpora, view_on, tmp_path, monkeypatch, statement, is_safe
):
    (source := tmp_path / "a.c").write_text(f"void _start(void) {{ __asm__({statement}); }}")
    flags = ["--target=x86_64-linux-gnu", "-Oz"]
    corpus = make_corpus(toolchain.clang, tmp_path / "corpus", [source], flags)
    monkeypatch.setitem(corpora, "assembly", corpus)
    view = view_on("assembly", link=f"{toolchain.tool('ld.lld')} {{objects}} -o {{output}}")
    assert ("frame-pointer" in [option.name for option in available_options(view, ())]) == is_safe
    assert ("frame-pointer" in available_attributes(view)) == is_safe


def test_each_set_of_options_has_its_own_folder_in_llvmgolds_cache():
    def folder(threshold):
        policy, words = Policy(options={"inline-threshold": threshold}), ["-plugin-opt=cache-dir=c"]
        return apply_to_link(policy, "x86_64-linux", "thin", LinkerKind.GNU, words).flags[-1]

    assert folder("15").startswith("--plugin-opt=cache-dir=c/")
    assert folder("15") != folder("25")


def test_a_warm_thinlto_cache_hides_no_option(toolchain, tmp_path):
    def linked(options, cache):
        words = [f"--thinlto-cache-dir={tmp_path / cache}", "-shared", "a.o", "-o", "out"]
        flags = apply_to_link(Policy(options=options), "x86_64-linux", "thin", command=words).flags
        subprocess.run([toolchain.tool("ld.lld"), *words, *flags], cwd=tmp_path, check=True)
        return (tmp_path / "out").read_bytes()

    (source,) = (path for path in C_SOURCES if path.name == "text.c")
    flags = [*SIZE_FLAGS, "-fPIC", "-flto=thin", "-c", source, "-o", tmp_path / "a.o"]
    subprocess.run([toolchain.clang, *flags], check=True)
    options = {"disable-lsr": "1", "disable-block-placement": "1"}
    assert linked({}, "warm") != linked(options, "warm") == linked(options, "cold")


def test_save_restore_is_left_out_where_another_lto_link_takes_the_same_objects(
    toolchain, corpora, view_on, tmp_path, monkeypatch
):
    (source := tmp_path / "a.c").write_text("void _start(void) {}")
    flags = ["--target=riscv32-none-elf", "-Oz"]
    corpus = make_corpus(toolchain.clang, tmp_path / "corpus", [source], flags)
    for file in corpus.glob("*.cmd"):
        file.write_bytes(file.read_bytes().replace(b"-emit-obj", b"-emit-llvm-bc\0-flto=full"))
    monkeypatch.setitem(corpora, "riscv", corpus)
    link = f"{toolchain.tool('ld.lld')} --defsym=__riscv_save_0=_start {{objects}} -o {{output}}"
    view = view_on("riscv", link=link)
    assert "save-restore" in [option.name for option in available_options(view, ())]
    view.project.linker.sharing_links = [SharingLink("other", view.project.linker.link)]
    assert "save-restore" not in [option.name for option in available_options(view, ())]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the rule is for x86")
def test_hardened_x86_code_is_never_outlined(view_on):
    def outliners(name):
        return [o for o in available_options(view_on(name), ()) if "outlin" in o.name]

    assert outliners("plain")
    assert not outliners("hardened")


class OneBuildAtATime:
    """A pass that leaves all slots but one idle, for three builds in a row."""

    name = "one at a time"

    def round(self, state, view):
        for name in ("disable-lsr", "skip-licm", "skip-indvars"):
            yield from build(options_trial(view.best, [OptionChange(name, "1")]))


def scouted_beside(view, monkeypatch, delay):
    """The scout's state after such a round, in which each build first waits for `delay(index)`."""
    scout, started, running = ProgramOptionsPass(options=available_options(view, ())), [], []
    Loop(view).run(
        keep_if_smaller(options_trial(view.best, [OptionChange(*OUTLINER.split("="))]), view)
    )
    view.states = {scout.name: scout.start(view, Checkpoint({})), OneBuildAtATime.name: None}

    def slow_build(project, *arguments, real=Project.build):
        running.append(project)
        started.append(len(running))
        time.sleep(delay(len(started)))
        built = real(project, *arguments)
        running.pop()
        return built

    with monkeypatch.context() as patch:
        patch.setattr(Project, "build", slow_build)
        scouts = Loop(view).play(OneBuildAtATime(), scout)
    return view.states[scout.name], scouts, max(started)


@pytest.mark.slow
def test_scouts_fill_idle_slots_and_learn_the_same_however_long_builds_take(view_on, monkeypatch):
    view, before = view_on("lto", builds=128), 2  # The plain build, and the outliner's.
    state, scouts, at_once = scouted_beside(view, monkeypatch, lambda index: 0.2)
    assert (view.meter.batch_size, at_once) == (4, 6)
    assert scouts == sum(bool(each.growths) for each in state.search.observations) == 15
    assert view.meter.builds == before + 3 + scouts
    again = scouted_beside(view_on("lto", builds=128), monkeypatch, lambda index: index % 3 / 3)
    assert again[0] == state


def test_scouts_leave_the_last_builds_to_the_pass_that_they_work_beside(view_on, monkeypatch):
    view = view_on("lto", builds=10)
    assert scouted_beside(view, monkeypatch, lambda index: 0)[1] == 1
    assert view.meter.builds == 6


@pytest.mark.slow
def test_a_wide_window_outlasts_rounds_and_a_resumed_run_plays_them_again(
    tune, toolchain, corpora, link, tmp_path, monkeypatch
):
    monkeypatch.setattr(window, "_WIDE_BATCH", 4)
    monkeypatch.setattr(window, "_LASTING_BATCHES", 6)

    def tuned(name, rounds):
        corpus, budget = Corpus(corpora["lto"], toolchain), Budget(max_builds=128)
        return tune(corpus, budget, tmp_path / name, rounds, link, levers=("options",))

    whole, cut = tuned("whole", rounds=3), tuned("cut", rounds=2)
    assert cut.meter.builds > 1 + 3 * cut.meter.batch_size  # More than the round itself asks for.
    spent = tune(
        Corpus(corpora["lto"], toolchain),
        Budget(max_builds=1),
        copytree(cut.out, tmp_path / "spent"),
        link=link,
        levers=("options",),
    )
    assert (
        spent.written.linked_bytes
        == cut.written.linked_bytes
        < read_metrics(cut.out)[1]["best_bytes"]
    )
    resumed = tuned("cut", rounds=3)
    assert resumed.said[0].startswith("Resuming after round 1")
    assert (resumed.policy, read_metrics(resumed.out)) == (whole.policy, read_metrics(whole.out))


@pytest.mark.slow
def test_options_that_are_not_missed_go_together(view_on):
    view = view_on("lto", builds=256)
    idle = ["hoist-const-loads", "misched-cluster", "cgp-split-large-offset-gep"]
    changes = [OptionChange(name, OPTIONS[name].values[0]) for name in idle]
    trial = options_trial(view.best, [OptionChange(*OUTLINER.split("=")), *changes])
    Loop(view).run(keep_if_smaller(trial, view))
    before = view.meter.builds
    Loop(view).run(prune([*idle, "enable-machine-outliner"], 0, view))
    assert list(view.best.policy.options) == ["enable-machine-outliner"]
    assert view.meter.builds - before == 4 + 1 + 1  # Each alone, two together, and the last again.


def test_no_offer_is_measured_once_the_time_is_up(view_on):
    view = view_on("lto")
    view.meter.budget, before = Budget(max_seconds=1e-9), view.meter.builds
    Loop(view).run(OffersPass(()).finish(view))
    assert view.meter.builds == before
    assert "--allow relr" in view.measured.skipped
