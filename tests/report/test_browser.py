import os
import shutil
from pathlib import Path

import pytest

from es.report.page import write_report
from es.report.sweep_verdict import TrialResult
from tests.report.samples import MARKUP, comparison, large_comparison, metrics, report

pytestmark = pytest.mark.slow

PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with api.sync_playwright() as playwright:
        # Chromium's sandbox does not start as root.
        yield playwright.chromium.launch(
            executable_path=chromium, chromium_sandbox=os.getuid() != 0
        )


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report on a phone. The test fails on any console message or request."""
    page = browser.new_page(viewport=PHONE, offline=True)
    page.set_default_timeout(180_000)
    path, complaints, requests = tmp_path / "report.html", [], set()
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.add(request.url))

    def visit(content):
        write_report(path, content)
        page.goto(path.as_uri())
        for figure in page.locator("figure").all():
            figure.locator(".trace").first.wait_for(state="attached")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        return page

    yield visit
    page.close()
    assert complaints == []
    assert requests == {path.as_uri()}


def hover_text(page, target):
    """plotly's own layer lies over the marks, so the mouse goes by position."""
    target.scroll_into_view_if_needed()
    box = target.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    return target.locator("xpath=ancestor::figure").locator(".hovertext").text_content()


def test_five_thousand_modules(visit):
    content = {"metrics": metrics(990, 950, 960), "policy_path": Path("long" * 50)}
    page = visit(report("training", comparison=large_comparison(5000), **content))
    assert page.locator("figure").count() == 4
    assert page.locator("#modules .point").count() == 5000
    assert page.locator("#functions .slice").count() > 300


def test_a_losing_run(visit):
    result = comparison(1100, 1010, failures={"a.cc": "x" * 500}, function_bytes={"main": 300})
    page = visit(report("tuning", metrics(1100), comparison=result, finished=False))
    assert page.locator("h1").inner_text() == "10.00% larger"
    page.locator("#failures summary").click()
    assert page.locator("#failures pre").is_visible()


def test_names_stay_text_in_labels_and_hover_text(visit):
    page = visit(report("evaluation", comparison=large_comparison(12, prefix=MARKUP)))
    assert MARKUP in hover_text(page, page.locator("#modules .point").first)
    tile = page.locator("#functions .slice", has_text=MARKUP).first
    assert MARKUP in hover_text(page, tile)
    assert page.locator("main img, main b").count() == 0


def test_a_sweep_keeps_its_names_as_text(visit):
    name = "<b>x</b>&lt;"
    page = visit(
        report("sweep", trials=[TrialResult(name, {"k": MARKUP}, [0.1], [metrics(950, 900)])])
    )
    assert page.locator(".legendtext").text_content() == f"1. {name}"
    assert MARKUP in hover_text(page, page.locator("#trials .point").first)
