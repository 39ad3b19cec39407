"""The docs say what the product does."""

import re
import runpy
import shutil

import pytest
from documents import PAGES, TOP

from pytest_flakedetect.history import History
from pytest_flakedetect.reports.json_report import ENTRY_FIELDS, REPORT_FIELDS


def test_the_reference_is_current():
    generated = runpy.run_path(str(TOP / "docs/make_reference.py"))["page"]()
    assert (TOP / "docs/reference.md").read_text() == generated, "run docs/make_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_options_and_commands_exist(page):
    text, reference = page.read_text(), (TOP / "docs/reference.md").read_text()
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    for file, anchor in re.findall(r"\]\(([\w/.-]*)#([\w-]+)\)", text):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / file if file else page).read_text())
        assert anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]
    words = {*re.findall(r"--flake-(?!finder|runs)[a-z-]*[a-z]|\bflake_[a-z_]*[a-z]\b", text)}
    words |= {*re.findall(r"(?m)(?:^|`|\$ )(flakedetect [a-z]+)", text)}
    assert [word for word in sorted(words) if word not in reference] == []


def test_the_readme_links_every_page():
    readme = PAGES[0].read_text()
    assert [
        page for page in PAGES[1:] if f"({page.relative_to(TOP).as_posix()})" not in readme
    ] == []


def test_every_json_field_is_documented(project):
    project.write("test_a.py", "def test_a(): pass")
    report = project.detect(1).report
    assert (list(report), list(report["tests"][0])) == (list(REPORT_FIELDS), list(ENTRY_FIELDS))


@pytest.mark.parametrize(("version", "detected"), [(1, 24), (2, 24), (3, 26)])
def test_a_history_of_each_released_schema_opens_whole(project, version, detected):
    path = shutil.copy(TOP / f"tests/released/history-{version}.db", project.outside)
    with History(path) as history:
        counts = [
            (run.kind, sum(len(trace.executions) for trace in history.traces(run.uid)))
            for run in history.runs()
        ]
    assert sorted(counts) == [("detect", detected), ("import", 6), ("record", 6), ("verify", 0)]
    shown = project.flakedetect("show", "test_price_in_dollars", "--db", path, "--json").json()
    assert shown["diagnosis"]["culprits"] == ["tests/test_europe.py::test_price_in_euros"]
    project.write("test_a.py", "def test_a(): pass")
    assert "history-" not in project.pytest("--flake-record", f"--flake-db={path}").out
    assert project.flakedetect("report", "--json", "--repo=shop", "--db", path).code == 0


def test_a_released_history_merges_whole_and_is_left_unchanged(project, database):
    released = TOP / "tests/released/history-1.db"
    path = shutil.copy(released, project.outside)
    merged = project.flakedetect("merge", path, "--db", database, "--json").json()
    assert (merged["runs"], merged["executions"]) == (4, 36)
    shown = project.flakedetect("show", "test_price_in_dollars", "--db", database, "--json").json()
    assert "--flake-replay" in shown["replay"]
    assert (project.outside / released.name).read_bytes() == released.read_bytes()


def test_the_manual_stays_short():
    manual = [page for page in PAGES if page.name not in ("reference.md", "architecture.md")]
    words = [word for page in manual for word in page.read_text().split() if re.search(r"\w", word)]
    assert len(words) <= 12_000
