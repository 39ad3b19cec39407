"""A newcomer's slips are answered, and each result points to the next step."""

import re

import pytest

PAIR = """
    import functools
    lookup = functools.cache(str)
    def test_victim(): assert not lookup.cache_info().currsize
    def test_polluter(): lookup(1)
"""


@pytest.fixture
def pair(project):
    project.plugins = ["flakedetect"]
    project.write("pytest.ini", "[pytest]\nflake_vary = order\n")
    project.write("test_a.py", PAIR)
    return project


def test_options_that_need_detection_are_not_ignored_in_silence(pair):
    typed = pair.pytest("-Werror", "--flake-changed", "--flake-json", "out.json")
    warning = "warning: --flake-changed, --flake-json had no effect without --flake-detect=N"
    assert (typed.code, warning in typed.out) == (0, True)
    retrying = pair.pytest("--flake-retry=1", "--flake-changed", "--flake-json=out.json")
    assert "warning: --flake-changed had no effect" in retrying.out
    pair.write("pytest.ini", "[pytest]\naddopts = --flake-changed\nflake_json = out.json\n")
    assert "flakedetect:" not in pair.pytest("--flake-expired=warn").out


def test_the_printed_fix_works_shows_its_progress_and_names_the_next_step(pair):
    found = pair.detect(2, diagnose=True)
    assert "test_a.lookup is a functools cache" in found.out
    victim = pair.flakedetect("report", "--json").json()["states"][0]
    assert [step["command"] in found.out for step in victim["steps"]] == [True] * 3
    fixed = pair.shell(re.search(r"(?m)^  fix: +(.*)", found.out)[1] + " --runs=4 --apply")
    assert fixed.code == 0, fixed.out
    assert "rerun: 1 of 4" in fixed.stderr
    assert "pytest --flake-detect=20" in fixed.stderr
    pair.write("test_a.py", pair.read("test_a.py") + "# edited since\n")
    victim = pair.flakedetect("report", "--json").json()["states"][0]
    assert victim["state"] == "fixed, awaiting clean rounds"
    assert pair.detect(2).code == 0


def test_a_misspelt_name_ends_with_the_suggestion(pair):
    result = pair.flakedetect("why", "test_victum")
    assert (result.code, result.stderr.split()[-1]) == (2, "test_a.py::test_victim")


def test_quarantine_takes_a_tests_name_alone(project):
    text = 'import pytest\n@pytest.mark.parametrize("n", [1, 2])\ndef test_pay(n): assert 0\n'
    project.write("tests/test_a.py", text + "def test_payment(): pass\n")
    assert project.flakedetect("quarantine", "add", "test_pay", cwd="tests").code == 0
    assert "1 passed, 2 xfailed" in project.pytest().out
    assert "Did you mean" in project.flakedetect("quarantine", "remove", "test_pey").stderr
    assert project.flakedetect("quarantine", "remove", "test_pay").code == 0
    assert project.read("tests/test_a.py").startswith(text)


def test_a_checkout_without_a_commit_is_told_so(pair):
    pair.git("init", "-q")
    result = pair.detect(1, "--flake-changed")
    assert (result.code, "has no commit yet" in result.stderr) == (4, True)


def test_settings_above_the_checkout_are_pointed_out(project):
    project.git("init", "-q", "inner")
    assert "pytest.ini" in project.flakedetect("top", cwd="inner").stderr
    project.write("inner/pytest.ini", "")
    assert project.flakedetect("top", cwd="inner").stderr == ""


def test_a_history_that_is_not_there_is_told_from_an_empty_one(project):
    assert "no such file" in project.flakedetect("top", "--db=typo.db").out
