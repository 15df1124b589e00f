"""The manual's code runs, page by page, and its links lead somewhere."""

import re
import runpy
import shutil

import pytest

from .support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_CODE = [page for page in PAGES if "```python" in page.read_text()]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib").use("Agg")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "manual"}
    for block in re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        exec(compile(block, str(page), "exec"), scope)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
    anchored = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text())
    assert [x for x in anchored if x[1] not in anchors(page.parent / (x[0] or page.name))] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def test_the_diabetes_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "diabetes.py"))
    assert re.search(r"^ 4  0\.4[78]", capsys.readouterr().out, re.MULTILINE)


def test_the_readme_shows_the_real_report(capsys):
    from pcr_backend.cli import main

    main([str(ROOT / "examples" / "wine.csv")])
    printed, shown = capsys.readouterr().out, PAGES[0].read_text().split("```text\n")[1]
    assert [part for part in shown.split("```")[0].split("...\n") if part not in printed] == []
