"""The manual's examples of output, against the real index, and its links."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "data/cudalock_data/README.md"]
TEXTS = {page: page.read_text(encoding="utf-8") for page in sorted(PAGES)}
EXAMPLES = [
    pytest.param(command, output, id=page.stem)
    for page, text in TEXTS.items()
    for command, output in re.findall(r"```text\n\$ cudalock (.*?)\n(.*?)```", text, re.DOTALL)
]


@pytest.mark.real_index
@pytest.mark.parametrize(("command", "output"), EXAMPLES)
def test_an_example_prints_what_is_shown(command, output, cudalock, monkeypatch):
    monkeypatch.setenv("PIP_UPLOADED_PRIOR_TO", "2026-12-23T00:00:00Z")
    printed = " ".join(cudalock(*shlex.split(command)).out.split())
    for line in output.splitlines():
        assert " ".join(line.split()) in printed


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", TEXTS[page])
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", TEXTS, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", TEXTS[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = {ROOT / path for path in re.findall(r"\]\(([^)#]+)", TEXTS[ROOT / "README.md"])}
    assert set(PAGES) - linked == {ROOT / "README.md"}


def test_ci_runs_the_readmes_test_command():
    [command] = re.findall(r"(?m)^.*bin/pytest.*$", TEXTS[ROOT / "README.md"])
    assert command in (ROOT / ".ci/run").read_text(encoding="utf-8")


@pytest.mark.parametrize("command", ["sync", "resolve", "install", "validate", "explain", "export"])
def test_the_manual_has_every_flag(command, cudalock):
    manual = " ".join(text for page, text in TEXTS.items() if ROOT / "docs" in page.parents)
    flags = set(re.findall(r"--[a-z-]+", cudalock(command, "--help").out))
    assert "--help" in flags
    assert flags <= set(re.findall(r"--[a-z-]+", manual))
