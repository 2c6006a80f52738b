"""What the docs point at exists, and so does what the code points at in the docs."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FOLDERS = ["kmrt", "nodes", "tui", "scripts", "tests", "docs"]
MODULES = [module for folder in FOLDERS for module in (ROOT / folder).rglob("*.py")]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def text(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"```.*?```", "", text(page), flags=re.DOTALL)


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), target


@each_page
def test_paths_and_names_exist(page):
    for path in re.findall(rf"(?<![\w/.-])(?:{'|'.join(FOLDERS)})/[\w/.-]*[\w/]", text(page)):
        assert (ROOT / path).exists()
    for module in re.findall(r"python -m (scripts(?:\.\w+)+)", text(page)):
        path = ROOT / module.replace(".", "/")
        assert path.with_suffix(".py").exists() or (path / "__main__.py").exists()
    for ending, names in re.findall(r"`([\w/]+\.py)`((?:[:,] `\w+`)*)", prose(page)):
        sources = "".join(text(module) for module in MODULES if module.as_posix().endswith(f"/{ending}"))
        assert sources, ending
        for name in re.findall(r"\w+", names):
            assert re.search(rf"(def|class) {name}\b", sources), name


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {target for target, _ in links(PAGES[0])}


def test_the_code_names_pages_that_exist():
    named = {path for module in MODULES for path in re.findall(r"docs/[\w/-]+\.md", text(module))}
    assert named
    assert [path for path in named if not (ROOT / path).exists()] == []
