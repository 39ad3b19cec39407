"""A run and its JUnit report are one run."""

from xml.etree import ElementTree

import pytest

DETECT = ["--flake-detect=2", "--flake-no-probes", "--flake-no-diagnose"]


@pytest.fixture
def project(project):
    project.write("test_a.py", "from script import count\ndef test_a(): assert count('a') > 1")
    project.commit()
    return project


def executions(project, *options):
    return project.flakedetect("show", "test_a", "--json", *options).json()["runs"]


@pytest.mark.parametrize("options", [["--flake-record"], ["--flake-retry=1"], DETECT], ids=str)
def test_the_report_of_a_stored_run_adds_nothing(project, options):
    project.pytest(*options, "--junitxml=out.xml")
    before = executions(project)
    assert project.flakedetect("import", "out.xml", "--json").json()["already_there"] == 1
    assert executions(project) == before


def test_a_run_that_is_merged_after_its_report_counts_once(project, database):
    project.pytest("--flake-record", "--junitxml=out.xml")
    assert project.flakedetect("import", "out.xml", f"--db={database}").code == 0
    assert project.flakedetect("merge", ".flakedetect/history.db", f"--db={database}").code == 0
    assert executions(project, f"--db={database}") == 1


@pytest.mark.parametrize("place", [0, 1])
def test_results_that_were_joined_to_a_report_are_not_lost(project, place):
    project.pytest("--flake-record", "--junitxml=out.xml")
    tree = ElementTree.parse(project.root / "out.xml")
    other = '<testsuite name="js"><testcase classname="cart" name="adds"/></testsuite>'
    tree.getroot().insert(place, ElementTree.fromstring(other))
    tree.write(project.root / "out.xml")
    assert project.flakedetect("import", "out.xml", "--json").json()["passed"] == 1
