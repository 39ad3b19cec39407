"""pytest and the command read the same settings and evidence, and say so when they cannot."""

import os
import shutil
import sqlite3
from contextlib import closing

import in_process
import pytest
from histories import Past, trace

from pytest_flakedetect.history import default_path

project = in_process.project

ALTERNATES = "from script import count\ndef test_a(): assert count('a') % 2\n"


def flaky_in_top(project):
    listed = project.flakedetect("top", "--json").json()
    return [one["id"] for one in listed if one["status"] == "flaky"]


def test_a_report_and_a_note_between_two_runs_hide_no_flake(project):
    project.write("test_a.py", ALTERNATES)
    project.commit()
    project.pytest("--flake-record")
    project.flakedetect("report", "--html", "report.html")
    project.write("notes.txt", "ask about test_a")
    project.pytest("--flake-record")
    assert flaky_in_top(project) == ["test_a.py::test_a"]


@pytest.mark.parametrize(
    ("runs", "flaky"),
    [
        ([{"test_a.py::test_a": ".F"}], ["test_a.py::test_a"]),
        (
            [
                {"test_a.py::test_a": "F"},
                {"test_a.py::test_a": "."} | dict.fromkeys("bcdefghijk", "F"),
            ],
            [],
        ),
    ],
    ids=["twice in one process", "a pass in an outage"],
)
def test_known_flaky_selects_what_top_calls_flaky(project, runs, flaky):
    project.write("test_a.py", "def test_a(): pass")
    past = Past(default_path(project.root))
    with past.history:
        for marks in runs:
            past.run(trace(marks), repo="project")
    selected = project.pytest("-m", "known_flaky", "--collect-only", "-q").stdout
    assert (
        [line for line in selected.splitlines() if "::" in line] == flaky_in_top(project) == flaky
    )


def test_verdicts_follow_the_projects_flake_fail_on(project):
    project.write("test_a.py", "def test_a(): assert False")
    project.write("pytest.ini", "[pytest]\nflake_fail_on = never\n")
    assert project.detect(1).code == project.flakedetect("verdicts").code == 0
    assert project.flakedetect("verdicts", "--fail-on=broken").code == 1
    project.write("pytest.ini", "[pytest]\nflake_fail_on = often\n")
    assert "flake_fail_on='often' is not valid" in project.flakedetect("verdicts").stderr


@pytest.mark.parametrize("ini", ["", "flake_db = ~/h.db", "addopts = --flake-db=~/h.db"])
def test_a_path_under_home_is_one_file_to_pytest_and_the_command(project, ini):
    project.write("test_a.py", "def test_a(): assert False")
    project.write("pytest.ini", f"[pytest]\n{ini}\n")
    project.env["FLAKEDETECT_DB"] = "" if ini else "~/h.db"
    project.pytest("--flake-record")
    assert "test_a" in project.flakedetect("top").stdout
    assert project.flakedetect("merge", "~/h.db", "--db=~/copy.db").code == 0
    project.flakedetect("report", "--html=~/page.html")
    assert {"h.db", "copy.db", "page.html"} <= set(os.listdir(project.outside))
    assert not (project.root / "~").exists()


def test_show_says_that_only_a_probe_exposed_a_test(project):
    project.write(
        "test_a.py",
        """
        ready = []
        def test_sets_up(): ready.append(1)
        def test_needs_it(): assert ready, "not set up"
        """,
    )
    project.commit()
    entry = project.detect(1, probes=True).entry("test_needs_it")
    assert (entry["verdict"], entry["failures"]) == ("flaky", 0)
    shown = project.flakedetect("show", "needs_it").stdout
    assert "only a probe made it fail in 1 run" in shown
    assert "not set up" in shown
    assert "last failure" in shown
    assert "exposed by a probe" in project.flakedetect("top").stdout


def test_an_empty_shard_is_refused(project):
    project.write("lost.db", "")
    result = project.flakedetect("merge", "lost.db")
    assert (result.code, "lost.db is empty" in result.stderr) == (2, True)


@pytest.mark.long
def test_no_damaged_field_of_a_shard_gives_a_traceback_or_half_a_merge(project):
    project.write("test_a.py", ALTERNATES)
    sound, damaged, joint = (project.outside / f"{name}.db" for name in ("a", "b", "joint"))
    project.detect(2, f"--flake-db={sound}")
    with closing(sqlite3.connect(sound)) as db:
        fields = db.execute(
            "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c"
            " WHERE m.type = 'table' AND NOT c.pk AND m.name NOT IN ('leftovers', 'last_reports')"
        ).fetchall()
    refused = set()
    for table, column in fields:
        for value in ('{"seed": []}', b"\xff", 1e300):
            shutil.copy(sound, damaged)
            joint.unlink(missing_ok=True)
            with closing(sqlite3.connect(damaged)) as db, db:
                db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = 1", [value])
            result = project.flakedetect("merge", damaged, "--db", joint)
            if result.code:
                assert (result.code, "b.db" in result.stderr, joint.exists()) == (2, True, False)
                refused.add((table, column))
            elif table == "runs":
                for command in ("verdicts", "top"):
                    project.flakedetect(command, "--db", joint)  # a traceback would be raised here
    assert refused == set(fields)


@pytest.mark.skipif(os.name != "posix", reason="uses device files")
@pytest.mark.parametrize(("target", "warns"), [("/dev/null", False), ("/dev/stdout", True)])
def test_junit_to_a_device_costs_no_verdict(project, target, warns):
    project.write("test_a.py", "def test_a(): pass")
    result = project.detect(1, f"--junitxml={target}")
    assert (result.code, result.verdicts) == (0, {"test_a": "passed"})
    assert ("not a regular file" in result.out) == warns


def test_an_unwritable_junit_path_is_refused_before_any_round(project):
    project.write("test_a.py", ALTERNATES)
    result = project.detect(1, "--junitxml=test_a.py/junit.xml")
    assert (result.code, "cannot write" in result.stderr, project.counter("a")) == (4, True, 0)
