import html
import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from es.comparison import Comparison, RegionChange, compare
from es.jobs import Failure, FailureKind, Output, Result
from es.policy.policy import Policy
from es.project.linker import LinkRunner
from es.project.project import Project
from es.report.features import sample_observations
from es.report.findings import Findings, FrameGrowth
from es.report.page import write_report
from es.report.sweep_verdict import TrialResult
from es.report.text import verdict_text
from es.report.verdict import Verdict
from es.runs.reproducers import save_reproducer
from es.runs.runner import JobRunner
from tests.report.samples import FINDINGS, MARKUP, comparison, large_comparison, metrics, report
from tests.support import INLINE_NONE, randomised, script


@pytest.fixture
def render(tmp_path):
    """Each section's HTML, by its anchor."""

    def render(kind="training", **content):
        write_report(tmp_path / "report.html", report(kind, **content))
        main = (tmp_path / "report.html").read_text().partition("</main>")[0]
        return dict(re.findall(r'<section id="(\w+)">(.*?)</section>', main, re.DOTALL))

    return render


def words(section):
    text = re.sub(r"<script.*?</script>|<[^>]*>", " ", section, flags=re.DOTALL)
    return " ".join(html.unescape(text).split())


def traces(section):
    return json.loads(re.search(r"<script[^>]*>(.*?)</script>", section)[1])["data"]


def test_a_real_comparison(render, corpus, pool, toolchain, network):
    project = Project(
        corpus.modules, JobRunner(pool), LinkRunner(toolchain), outputs=Output.FUNCTION_SIZES
    )
    result = Comparison([compare(project, INLINE_NONE, [])])
    policy = randomised(network)
    seen = sample_observations(corpus.modules, policy, JobRunner(pool))
    page = render(comparison=result, policy=policy, observations=seen)
    assert list(page) == ["verdict", "modules", "functions", "features", "ship"]
    assert f"{result.baseline_bytes:,} -> {result.policy_bytes:,}" in words(page["verdict"])
    assert "appeared" in words(page["functions"])
    assert "_Z" not in words(page["functions"])
    assert "cost_estimate" in words(page["features"])


def test_a_gain_stands_beside_its_rivals_and_its_scope(render):
    page = render(comparison=comparison(), policy_path=Path("policy.json"))
    assert words(page["verdict"]).startswith("10.00% smaller The policy saves 100 linked bytes")
    assert "-inline-threshold=25 950 bytes 5.00% smaller" in words(page["verdict"])
    assert "2 modules, trained on, no LTO" in words(page["verdict"])
    assert f"es_cc --policy={Path('policy.json').absolute()} clang++" in words(page["ship"])


@pytest.mark.parametrize(
    ("after", "threshold", "figure", "advice"),
    [
        (1100, 1010, "10.00% larger", "nothing to ship"),
        (1000, None, "no change", "nothing to ship"),
        (1100, 950, "10.00% larger", "-mllvm -inline-threshold=25"),
        (950, 950, "5.00% smaller", "-mllvm -inline-threshold=25"),
    ],
)
def test_a_policy_that_does_not_win_is_not_shipped(render, after, threshold, figure, advice):
    page = render(comparison=comparison(after, threshold), policy_path=Path("policy.json"))
    assert words(page["verdict"]).startswith(figure)
    assert advice in words(page["ship"])
    assert "es_cc" not in page["ship"]


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_the_make_command_carries_an_awkward_path(render, tmp_path):
    policy = tmp_path / "Bob's $5 run" / "policy.json"
    ship = render(comparison=comparison(), policy_path=policy)["ship"]
    command = html.unescape(re.search(r"<code>(make .*?)</code>", ship, re.DOTALL)[1])
    script(tmp_path / "es_cc", 'printf "%s\\n" "$@" > arguments')
    (tmp_path / "Makefile").write_text("all:\n\t$(CXX) -c a.cc\n")
    subprocess.run(f'PATH="$PWD:$PATH"; {command}', shell=True, cwd=tmp_path, check=True)
    arguments = (tmp_path / "arguments").read_text().splitlines()
    assert arguments == [f"--policy={policy}", "clang++", "-c", "a.cc"]


@pytest.mark.parametrize(("after", "threshold"), [(900, 950), (990, 950), (1100, 1010)])
def test_the_terminal_and_the_page_give_the_same_advice(render, after, threshold):
    lto = Comparison([replace(comparison(after, threshold).projects[0], lto="full")])
    content = {"comparison": lto, "policy_path": Path("p"), "notes": ["A note."]}
    text, page = verdict_text(Verdict(**content)), render(**content)
    conclusion, steps = text.split("\n\n")[-2:]
    for line in conclusion.splitlines():
        assert line in words(page["verdict"])
    for line in steps.splitlines():
        assert line.strip().removesuffix(":") in words(page["ship"])
    assert ("--plugin-opt=-inline-threshold=25" in steps) == (after == 990)


def test_the_terminal_and_the_page_show_every_finding(render):
    content = {"comparison": comparison(), "findings": FINDINGS}
    page = words("".join(render(**content).values()))
    for said in (page, " ".join(verdict_text(Verdict(**content)).split())):
        assert re.search("options 70 bytes 7.00%.* inlining 30 bytes 3.00%", said)
        assert re.search("sink-common-insts=1 45 bytes.* tail-merge-size=2 12 bytes", said)
        assert re.search("--allow lto 160 bytes 16.00%.*how the program.*--allow unwind 90", said)
        assert "--allow icf" not in said
        assert "no build to try each alone: enable-pre=0. Some" in said
        assert "enable-ipra=1 was dropped: --check_command fails with it." in said
        assert "stack frame is 24 bytes, in gone." in said
        assert "3.1% slower" in said
        assert "test_6 and 5 more." in said
        assert "no room to measure LTO." in said


def test_the_terminal_counts_many_unmeasured_options_and_the_page_names_them(render):
    options = [f"option-{number}=1" for number in range(40)]
    content = {"comparison": comparison(), "findings": Findings(unmeasured_options=options)}
    verdict = Verdict(**content)
    text, page = verdict_text(verdict), words(render(**content)["levers"])
    assert "measure 40 of the options alone; report.html lists them." in text
    assert "option-" not in text
    assert all(option in page for option in options)
    assert verdict.to_json()["unmeasured_options"] == options


def test_a_result_with_the_level_oz_does_not_call_that_level_unmeasured(render):
    content = {"comparison": comparison(), "findings": Findings(skipped_rivals=["-Oz", "-flto"])}
    assert "no room to measure -Oz and -flto." in verdict_text(Verdict(**content))
    content["policy"] = Policy(options={"level": "Oz"})
    for said in (verdict_text(Verdict(**content)), words(render(**content)["levers"])):
        assert "includes level=Oz, but was not compared with a plain build at -Oz." in said
        assert "no room to measure -flto." in said
    assert Verdict(**content).to_json()["skipped_rivals"] == ["-Oz", "-flto"]


def test_only_a_search_or_a_policy_can_leave_nothing_to_ship():
    recorded = Verdict(comparison=comparison(1000, None), counts_data=True)
    assert "The build is recorded, and has 1,000 linked bytes." in verdict_text(recorded)
    assert "nothing" not in verdict_text(recorded)
    for tried in (replace(recorded, linked_only=True), replace(recorded, policy=INLINE_NONE)):
        assert "nothing to ship" in verdict_text(tried)


def test_json_holds_only_the_findings_that_were_measured():
    plain = Verdict(comparison=comparison())
    assert plain.to_json() == {**comparison().to_json(), "fits": True}
    findings = replace(FINDINGS, slowdown=0.0, frame_growth=FrameGrowth())
    document = json.loads(json.dumps(replace(plain, findings=findings).to_json()))
    assert document["levers"] == {"inlining": 30, "options": 70}
    assert (document["offers"][2]["allow"], document["offers"][2]["saved_bytes"]) == ("lto", 160)
    assert (document["slowdown"], document["frame_growth"]["growth_bytes"]) == (0, 0)
    assert "No stack frame grows." in findings.image_sentences()


def test_a_search_shows_the_image_first_and_no_bytes_of_objects(render):
    (project,) = comparison(module_bytes={"a.cc": 1827, "b.cc": 400}).projects
    project = replace(
        project,
        level="Os",
        oz_bytes=940,
        regions=[RegionChange("FLASH", 880, 1000, 900), RegionChange("RAM", 64, 8, 8)],
        compiler="gcc 12 for thumbv7m",
        protected=["Calls stay as they are for reset."],
    )
    content = {"comparison": Comparison([project]), "findings": FINDINGS, "linked_only": True}
    page, verdict = render(**content), Verdict(**content)
    assert list(page) == ["verdict", "image", "levers"]
    for fact in ("FLASH 1,000 → 900 bytes", "20 bytes too many", "gcc 12", "for reset", "in gone"):
        assert fact in words(page["image"])
    text, document = " ".join(verdict_text(verdict).split()), verdict.to_json()
    assert "-Oz 940 6.00%" in text and "FLASH 1,000 900 -100 880 -20 RAM 8 8 +0 64 56" in text
    for said in (text, words(page["verdict"])):
        assert "FLASH overflows by 20 bytes, and did by 120 without the policy." in said
        assert "40 bytes (4.26%) smaller than the plain build at -Oz" in said
    assert [each["free_bytes"] for each in document["regions"]] == [-20, 56]
    assert "The image still does not fit." in text and document["fits"] is False
    assert not re.search("object.bytes|1,?827", text + json.dumps(document) + str(page))


def test_seen_and_unseen_projects_are_given_apart():
    (seen,), (other,) = comparison(800, None).projects, comparison(1020, None).projects
    verdict = Verdict(comparison=Comparison([seen, replace(other, name="new", trained_on=False)]))
    text, document = verdict_text(verdict), verdict.to_json()
    assert "it was trained on (app), the policy saves 20.00%" in text
    assert "it was not trained on (new), the policy adds 2.00%" in text
    assert "Use the policy only for app" in text
    assert (document["seen"]["gain"], document["unseen"]["gain"]) == (0.2, -0.02)


def test_an_lto_link_gets_the_threshold_and_its_caveat_is_shown(render):
    (project,) = comparison(990, 950, caveat="Compile step only.").projects
    page = render(comparison=Comparison([replace(project, lto="full")]))
    assert "Compile step only." in page["verdict"]
    assert "-Wl,--plugin-opt=-inline-threshold=25" in page["ship"]


def test_in_mid_run_the_page_says_so_and_shows_the_curve(render, tmp_path):
    page = render(comparison=comparison(), metrics=metrics(1020, 900, 950), finished=False)
    assert "had not finished" in (tmp_path / "report.html").read_text()
    best, each, _threshold = traces(page["progress"])
    assert (best["x"], best["y"], each["y"]) == ([10, 30, 50], [0, 10, 10], [-2, 10, 5])


@pytest.mark.parametrize(("baseline", "lines"), [(1000, 3), (2000, 2)])
def test_the_threshold_is_drawn_only_against_the_same_link(render, baseline, lines):
    page = render(comparison=comparison(), metrics=metrics(900, baseline=baseline))
    assert len(traces(page["progress"])) == lines


def test_a_long_curve_is_thinned_and_keeps_its_end(render):
    line = {"baseline_bytes": 10_000, "mean_reward": float("nan")}
    lines = [{"step": i, "compiles": i, "best_bytes": 10_000 - i, **line} for i in range(5001)]
    progress = render(comparison=comparison(), metrics=lines)["progress"]
    best = traces(progress)[0]
    assert len(best["x"]) <= 1000
    assert (best["x"][-1], best["y"][-1]) == (5000, 50)
    assert "NaN" not in progress


def test_each_function_has_its_fate(render):
    result = comparison(function_bytes={"main": 125, "same": 7, "new": 3})
    section = render(comparison=result)["functions"]
    assert "1 vanished (−40), 1 grew (+25), 1 appeared (+3)" in words(section)
    assert "gone gone(int, int) −40 40 → 0, vanished" in words(section)
    assert "same" not in section


def test_functions_that_were_not_measured_have_not_vanished(render):
    assert "functions" not in render(comparison=comparison())


@pytest.mark.parametrize(("modules", "whole"), [(100, True), (1000, False)])
def test_the_treemap_keeps_every_byte_or_says_how_much_it_shows(render, modules, whole):
    result = large_comparison(modules)
    section = render(comparison=result)["functions"]
    (project,) = result.projects
    before, after = project.baseline.function_bytes, project.policy.function_bytes
    moved = sorted(abs(after.get(name, 0) - size) for name, size in before.items())
    areas = traces(section)[0]["values"]
    assert len(areas) < 310
    assert sum(areas) == sum(moved if whole else moved[-300:])
    assert (f"are drawn: {sum(moved[-300:]) / sum(moved):.0%} of" in section) is not whole


def test_several_projects_are_summed_first(render):
    both = Comparison([*comparison(900, 950).projects, *comparison(1020, 990).projects])
    totals = "2,000 bytes best threshold of each 1,940 bytes 3.00% smaller policy 1,920 bytes"
    assert totals in words(render(comparison=both)["verdict"])


def test_the_command_repeats_what_was_measured(render):
    page = render(comparison=comparison(), policy_path=Path("pretrained"), all_levels=True)
    assert "es_cc --policy=pretrained --all_levels clang++" in page["ship"]
    assert "LINKER_LAUNCHER" not in page["ship"]
    options = Policy(options={"linker-O": "2"})
    page = render(comparison=comparison(), policy=options, policy_path=Path("p"))
    assert "CXX_LINKER_LAUNCHER" in page["ship"]
    with_lto = Comparison([replace(comparison().projects[0], lto="thin")])
    assert "CXX_LINKER_LAUNCHER" in render(comparison=with_lto, policy_path=Path("p"))["ship"]


def test_failures_come_once_each_with_their_reproducers(render, tmp_path, corpus, toolchain):
    module = corpus.modules[0]
    failed = Result(failure=Failure(FailureKind.TIMEOUT, "over 30 s: <stopped>"))
    save_reproducer(tmp_path, module, module.job(INLINE_NONE), failed)
    (tmp_path / "failures" / "twice").mkdir()
    (tmp_path / "failures" / "twice" / "message.txt").write_text("app/a.cc: time-out\nslow\n")
    result = comparison(failures={"a.cc": "slow", "b.cc": "crashed"})
    text = words(render(comparison=result, run_directory=tmp_path)["failures"])
    assert text.startswith("Failures 3 modules failed")
    assert f"{module.label} time-out: over 30 s: <stopped>" in text
    assert "app/b.cc crashed" in text
    assert Path(re.search(r"To repeat it: (\S+)", text)[1]).is_file()


@pytest.mark.parametrize(
    ("best", "certainty"),
    [
        ([0.08], "one seed"),
        ([0.04, 0.12], "within the spread"),
        ([0.07, 0.09], "by more than the spread"),
    ],
)
def test_a_sweep_lists_its_trials_and_says_how_sure_it_is(render, best, certainty):
    trials = [
        TrialResult("fast", {"sigma": 2}, best, [metrics(920)], mean_bytes=920),
        TrialResult(
            "slow", {"sigma": 1}, [0.02, 0.06], [metrics(980), metrics(940)], mean_bytes=960
        ),
        TrialResult("broken", {}, [], note="failed"),
    ]
    page = render("sweep", trials=trials)
    assert words(page["verdict"]).startswith("8.00% smaller fast wins")
    assert certainty in words(page["verdict"])
    order = (
        r"1\. fast.*2\. slow 4.00% smaller.*2 seeds saved 2.00% to 6.00%.*broken no result failed"
    )
    assert re.search(order, words(page["trials"]))
    assert [trace["y"] for trace in traces(page["trials"])] == [[8], [2], [6]]


def test_an_exact_tie_has_no_winner(render):
    trials = [TrialResult(name, {}, [0.1, 0.2], mean_bytes=850) for name in ("a", "b")]
    page = render("sweep", trials=trials)
    said = words(page["verdict"])
    assert said.startswith("a tie at 15.00% smaller")
    assert re.findall(r"(\d)\. [ab] ", words(page["trials"])) == ["1", "1"]
    assert "a ties with b" in said and "wins" not in said


def test_names_stay_text_even_when_not_utf8(render):
    page = render(comparison=large_comparison(10, prefix=f"{MARKUP}\udcff"))
    for anchor in ("verdict", "modules", "functions"):
        assert f"{MARKUP}?" in words(page[anchor])
        assert "<img" not in page[anchor]
