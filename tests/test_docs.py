"""The manual is short, its links lead somewhere, and the README lists every page."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_links_resolve(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_two_headings_of_a_page_share_an_anchor(page):
    found = anchors(page)
    assert not {anchor for anchor in found if found.count(anchor) > 1}


def test_the_pages_that_the_source_names_exist():
    sources = (path.read_text(encoding="utf-8") for path in (ROOT / "es").rglob("*.py"))
    named = {name for text in sources for name in re.findall(r"\bdocs/(\w+\.md)", text)}
    assert named
    assert named <= {page.name for page in PAGES}


def test_the_manual_has_at_most_16_pages():
    assert len(PAGES) <= 16


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in PAGES} <= {file for file, _ in links(README)}
