"""The manual's links, and the references to it in the source."""

import re

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = [path for name in ("crash_tf", "depth", "tools") for path in (ROOT / name).rglob("*.py")]


def read_text(path):
    return path.read_text(encoding="utf-8")


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_text(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_have_targets(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]+`", "", read_text(page))
    for name, anchor in re.findall(r"""(?:\]\(|src=")(?!https:)([^)#"]*)#?([^)"]*)""", prose):
        target = page.parent / name if name else page
        assert target.is_file(), name
        assert not anchor or anchor in list_anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in read_text(PAGES[0])] == []


def test_pages_named_in_the_source_exist():
    for path in [*SOURCES, *(ROOT / "flags").rglob("*.cfg"), ROOT / "CHANGELOG.md"]:
        for name in re.findall(r"docs/[\w-]+\.md", read_text(path)):
            assert (ROOT / name).is_file(), f"{path} names {name}"
