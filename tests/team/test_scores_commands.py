"""`top`, `show` and what `quarantine list` takes from the history, as a user runs them."""

import in_process
import pytest
from histories import Past, trace

project = in_process.project

POLLUTER = "import os\ndef test_polluter():\n    os.environ['CURRENCY'] = 'EUR'\n"
VICTIM = "import os\ndef test_victim():\n    assert 'CURRENCY' not in os.environ\n"


@pytest.fixture
def past(project):
    past = Past(project.outside / "history.db")
    project.env["FLAKEDETECT_DB"] = past.history.path
    with past.history:
        yield past


def test_no_history_is_a_plain_answer_and_makes_no_file(project):
    result = project.flakedetect("top")
    assert (result.code, "has no runs yet" in result.stdout) == (0, True)
    assert project.flakedetect("top", "--json").json() == []
    assert project.flakedetect("show", "a").code == 2
    assert not (project.root / ".flakedetect").exists()


@pytest.mark.slow
def test_a_detected_flake_from_top_to_release(project):
    project.write("test_a.py", VICTIM)
    project.write("test_b.py", POLLUTER)
    project.write("pytest.ini", "[pytest]\nflake_vary = order\nflake_no_probes = true\n")
    project.commit()
    entry = project.detect(2, diagnose=True).entry("test_victim")
    (listed,) = project.flakedetect("top", "--json").json()
    assert (listed["score"], listed["cause"], listed["replay"]) == (1, "polluted", entry["replay"])
    shown = project.flakedetect("show", "victim").stdout
    assert "fails after test_b.py::test_polluter" in shown
    assert entry["replay"] in shown
    assert "tests (last author)" in shown

    project.flakedetect("quarantine", "add", "test_a.py::test_victim")
    project.write("test_b.py", "def test_polluter():\n    pass\n")
    project.detect(20, "test_a.py", "--flake-vary=none")
    advice = project.flakedetect("quarantine", "list").stdout
    assert "20 passes in a row, but none in the order and seeds that failed" in advice
    assert project.shell(advice.partition("Run: ")[2]).code == 0
    assert "has earned release" in project.flakedetect("quarantine", "list").stdout


def test_only_the_first_failure_after_an_edit_leaves_the_rates(project, past):
    project.write("sub/pytest.ini", "[pytest]\n")
    project.write(".github/CODEOWNERS", "/sub/test_a.py @pay\n")
    project.write("sub/test_b.py", "")
    for version, marks in (1, "."), (2, "FF"), (3, ".F"), (3, "F"):
        project.write("sub/test_a.py", f"# {version}")
        commit = project.commit()
        for mark in marks:
            past.run(trace({"test_a.py::t": mark, "test_b.py::t": mark}), commit=commit)
    past.strip("test_a.py::t", "F", commit="f" * 40)  # not in this checkout
    a, b = (project.flakedetect("show", f"test_{n}", "--json", cwd="sub").json() for n in "ab")
    assert (a["failures"], a["runs"], len(a["left_out"]["failures_after_edit"])) == (4, 6, 1)
    assert (b["failures"], b["runs"]) == (4, 6)
    assert a["owner"] == {"name": "@pay", "source": "CODEOWNERS"}
    note = "first failure of test_a.py::t after its file changed"
    assert note in project.flakedetect("top", cwd="sub").stdout


def test_a_quarantine_has_an_age_and_may_hide_a_broken_test(project, past):
    for day, until in (1, 10), (9, 20), (12, 20), (19, 28):
        marker = f'@pytest.mark.quarantine(until="2027-01-{until}", owner="pay", issue="{day}")'
        project.write("test_a.py", f"import pytest\n{marker}\ndef test_a(): pass\n")
        project.env["GIT_AUTHOR_DATE"] = f"2027-01-{day:02}T12:00:00Z"
        project.commit()
    past.strip("test_a.py::test_a", ".FFFFF")
    shown = project.flakedetect("show", "test_a", "--json").json()
    assert (shown["life"], shown["owner"]["source"]) == ("quarantined", "marker")
    listed = project.flakedetect("quarantine", "list", "--static").stdout
    assert "since 2027-01-01, renewed 2 times" in listed
    assert "now always fails" in listed
    project.write("junk.db", "junk")
    result = project.flakedetect("quarantine", "list", "--static", "--json", "--db=junk.db")
    assert (result.code, result.json()[0]["standing"]) == (0, None)
    assert "not a flakedetect history" in result.stderr


def test_names_stay_whole_text_and_settings_apply(project, past):
    name = "[red]" + "long" * 60
    past.strip(f"{name}\x1b[2J\n::error::x", ".F")
    past.strip("twin", ".F")
    past.strip("twin", ".", repo="other")
    listed = project.flakedetect("top").stdout
    assert f"{name}\\x1b[2J\\n::error::x" in listed
    assert "flagged" not in listed
    assert "Choose one with --repo" in project.flakedetect("show", "twin").stderr
    assert "Did you mean" in project.flakedetect("show", "twine").stderr
    project.write("pytest.ini", "[pytest]\nflake_flag_commits = 1\n")
    assert project.flakedetect("show", "twin", "--repo=shop", "--json").json()["flagged"]
    project.write("pytest.ini", "[pytest]\nflake_flag_score = 10%\n")
    result = project.flakedetect("top")
    assert (result.code, "flake_flag_score='10%' is not valid" in result.stderr) == (2, True)
