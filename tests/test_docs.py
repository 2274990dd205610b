"""The manual leads where it says, and names the flags that the worker has."""

import re
import subprocess

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TASKS = ["classify", "predict", "prepare", "pretrain", "squad", "export", "fetch"]
CODE = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w-])--\w+")


def prose(page):
    return CODE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each link within the project, as its file and its anchor."""
    for link in re.findall(r"\]\((?!https:)([^)]*)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.fixture(scope="module")
def flags_of(build_dir):
    def listed(task):
        command = [build_dir / "bin" / "halay-worker", task, "--help"]
        text = subprocess.check_output(command, text=True, timeout=60)
        lines = re.findall(r"^ {1,10}(--\w+(?:, ?--\w+)*)", text, re.MULTILINE)
        return [FLAG.findall(line) for line in lines]

    return {task: listed(task) for task in TASKS}


def test_links_lead_somewhere():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) - {file for file, _ in links(PAGES[0])} == set()


def test_the_pages_commands_use_flags_that_exist(flags_of):
    blocks = "".join(block for page in PAGES for block in CODE.findall(page.read_text()))
    commands = re.findall(rf"halay-worker ({'|'.join(TASKS)})(.*)", blocks.replace("\\\n", ""))
    assert commands
    for task, rest in commands:
        known = {name for names in flags_of[task] for name in names}
        assert set(FLAG.findall(rest)) - known == set(), task + rest


def test_every_flag_is_on_a_page(flags_of):
    written = {name for page in PAGES for name in FLAG.findall(page.read_text())}
    for task, flags in flags_of.items():
        assert flags, task
        assert [names for names in flags if written.isdisjoint(names)] == [], task
