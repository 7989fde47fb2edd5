"""The Markdown files lead only to pages, headings and files that exist."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = (
    ".ci",
    "benchmarks",
    "client",
    "contextcodec",
    "deploy",
    "docs",
    "gateway",
    "model",
    "server",
    "streaming",
    "tests",
)
PATTERNS = ("*.md", "docs/**/*.md", "streaming/models/*/*.md", "tests/**/*.md")
PAGES = sorted(page for pattern in PATTERNS for page in ROOT.glob(pattern))
# These two describe past releases, and name files as they were then.
HISTORY = {ROOT / "CHANGELOG.md", ROOT / "tests" / "release" / "README.md"}


def name(page):
    return page.relative_to(ROOT).as_posix()


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{repeat}" if repeat else slug for slug, count in counts.items() for repeat in range(count)}


def links(page):
    """Each relative link, with the file that it names and its anchor."""
    for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        url = urlsplit(link)
        if not url.scheme:
            yield link, (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


def broken_links(page):
    return [link for link, file, anchor in links(page) if not file.exists() or (anchor and anchor not in anchors(file))]


def missing_paths(page):
    words = [word for span in re.findall(r"`([^`\n]+)`", prose(page)) for word in span.split()]
    paths = [word for word in words if "/" in word and word.partition("/")[0] in FOLDERS]
    return [path for path in paths if not any(ROOT.glob(path))]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_every_link_and_anchor_resolves(page):
    assert broken_links(page) == []


@pytest.mark.parametrize("page", [page for page in PAGES if page not in HISTORY], ids=name)
def test_every_path_exists(page):
    assert missing_paths(page) == []


def test_the_readme_leads_to_every_page():
    pages, reached = set(ROOT.resolve().glob("docs/**/*.md")), {file for _, file, _ in links(ROOT / "README.md")}
    reached |= {file for page in reached & pages for _, file, _ in links(page)}
    assert pages - reached == set()


def test_the_checks_find_what_is_wrong(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `b`, c\n```sh\n# comment\n```\n[1](#a-b-c) [2](page.md#comment) [3](gone.md) [4](https://example.com)\n"
        "`tests/test_docs.py` `python tests/gone.py` `out/report.json`\n"
    )
    assert broken_links(page) == ["page.md#comment", "gone.md"]
    assert missing_paths(page) == ["tests/gone.py"]
