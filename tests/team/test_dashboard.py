"""`flakedetect report`: what it prints and stores, and the state that it gives each test."""

import shlex
import socket
from dataclasses import replace
from pathlib import Path

import in_process
import pytest
from histories import Past, gather, trace

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.lab.patches import Patch
from pytest_flakedetect.model import Cause, Finding, Provenance, Purpose, Verdict
from pytest_flakedetect.team.dashboard import to_json
from pytest_flakedetect.team.scores import LocalProject
from pytest_flakedetect.workflows.verify.delivery import Delivery, Origin, note_written
from pytest_flakedetect.workflows.verify.evidence import Verification, store

project = in_process.project

TEST = "a.py::test_a"


@pytest.fixture
def past(project):
    past = Past(project.root / ".flakedetect/history.db")
    with past.history:
        yield past


def test_each_report_is_compared_with_the_last_that_was_made(project, past):
    def change(*options):
        return project.flakedetect("report", "--json", *options).json()["trend"]["change"]

    past.strip("test_a", ".F")
    assert change() is None
    past.strip("test_b", ".F")
    assert change("--preview")["added"] == ["test_b"]
    assert change("--days=7") is None
    unwritten = project.flakedetect("report", "--html", "pytest.ini/report.html")
    assert (unwritten.code, "Cannot write" in unwritten.stderr) == (2, True)
    assert "from 1 to 2 (1 new, 0 gone)" in project.flakedetect("report", "--markdown").stdout
    assert "from 2 to 2" in project.flakedetect("report", "--html", "report.html").stdout


def test_a_history_that_refuses_the_note_still_gives_its_report(project, past):
    past.strip("test_a", ".F")
    with past.history.database.writing():
        past.history.database.execute(
            "CREATE TRIGGER refuse BEFORE INSERT ON last_reports"
            " BEGIN SELECT RAISE(ABORT, 'no writing'); END"
        )
    result = project.flakedetect("report", "--json")
    assert (result.code, result.json()["unresolved"]) == (0, ["test_a"])
    assert "the next report cannot compare" in result.stderr


def test_bad_usage_is_explained_and_harms_nothing(project, past):
    past.strip("test_a", ".F")
    for options, advice in (
        ([], "Choose a format"),
        (["--json", "--markdown"], "Give one of them"),
        (["--json", "--repo=other"], "It has: shop"),
        (["--html", ".flakedetect/history.db"], "is the history itself"),
    ):
        result = project.flakedetect("report", *options)
        assert (result.code, result.stdout, advice in result.stderr) == (2, "", True), result.out
    project.write("pytest.ini", "[pytest]\nflake_flag_commits = 1\n")
    assert project.flakedetect("report", "--json").json()["summary"]["flagged"] == 1


def test_filters_narrow_tests_and_fixes_with_no_checkout(past):
    past.strip("test_old", ".F", days_ago=30)
    past.strip("test_topic", ".F", branch="topic")
    past.strip("test_other", ".F", repo="other")
    fix = Verification("verified", ["test_topic"], None, "", [])
    store(past.history, Provenance("shop", "c1", "topic", "", "e"), fix)

    def found(**filters):
        report = to_json(gather(past.history, **filters))
        return [one["id"] for one in report["tests"]], len(report["fixes"])

    assert found(repo="shop", days=7) == (["test_topic"], 1)
    assert found(repo="shop", branch="main") == (["test_old"], 0)
    assert found(repo="other") == (["test_other"], 0)
    with pytest.raises(InputError, match="several repositories"):
        found()


def states(past, root=None):
    found = gather(past.history, workspace=LocalProject(root))
    return {one.id: one for one in found.states}


def steps(state):
    return {step.name: step.command for step in state.steps}


def judged(past, verdict, delivery=None, diagnoses=(), commit="c1"):
    evidence = Verification(verdict, [TEST], None, "", ["a.py"], ["it still failed"])
    origin = Provenance("shop", commit, "main", "", "e")
    return store(past.history, origin, evidence, diagnoses, delivery and delivery.details())


def test_a_fix_is_refused_then_verified_then_applied_then_outlived(project, past):
    def now():
        one = states(past, project.root)[TEST]
        return one.state, one.advice, next(iter(steps(one).values()))

    past.strip(TEST, ".F.F.F", days_ago=1)
    assert now() == ("flaky", "quarantine", f"flakedetect quarantine add {TEST}")
    judged(past, "not-proven", Delivery(Origin.FIX))
    assert now()[0] == "flaky"
    assert "was refused" in states(past, project.root)[TEST].summary

    source = project.write("a.py", "old")
    patch = Delivery.of_patch(Origin.FIX, Patch({"a.py": (b"old", b"new")}), Path())
    run = judged(past, "verified", patch)
    unapplied = ("patch verified, not applied", "apply", f"flakedetect fix {TEST} --apply")
    fixed = ("fixed, awaiting clean rounds", "confirm", "pytest --flake-detect=20")
    assert now() == unapplied
    source.write_text("new")  # by hand
    assert now() == fixed
    note_written(past.history, run)
    source.write_text("old")  # undone
    assert now() == unapplied
    source.write_text("new, and edited since")
    judged(past, "not-reproduced")
    past.strip(TEST, "F", days_ago=-1)  # a rerun of the old commit
    assert now() == fixed
    assert gather(past.history, workspace=LocalProject(project.root)).fix_first == ()
    past.strip(TEST, ".F", days_ago=-1, commit="c2")
    assert now()[0] == "relapsed"
    assert "failed again since the fix" in states(past, project.root)[TEST].summary


def test_verify_names_the_cause_and_blames_no_code(past):
    past.strip(TEST, ".F", days_ago=1)
    before = past.board().score(TEST)
    found = Finding(TEST, Verdict.FLAKY, cause=Cause.NONDETERMINISTIC)
    judged(past, "verified", Delivery(Origin.TREE), [found], commit="c2")
    assert past.board().score(TEST) == replace(before, cause="nondeterministic")
    assert past.history.latest_findings(Provenance("shop", "c2", "main", "", "e")) == {}
    assert states(past)[TEST].state == "fixed, awaiting clean rounds"


def test_a_fragile_test_is_open_until_other_code_is_through_rounds(past):
    def detect(*findings, **facts):
        past.run(trace({TEST: "."}, Purpose.ROUND), kind="detect", findings=findings, **facts)
        report = gather(past.history)
        return report.states[0].state, report.summary.fragile, report.fix_first

    fragile = Finding(TEST, Verdict.FRAGILE, cause="time-zone")
    assert detect(fragile, days_ago=3) == detect(days_ago=2) == ("fragile", 1, (TEST,))
    assert "Quarantine" not in steps(states(past)[TEST])
    assert detect(commit="c2", days_ago=1) == ("was fragile", 0, ())
    assert detect(fragile, commit="c2")[0] == "fragile"


def test_commands_are_quoted_and_only_for_tests_that_pytest_runs(past):
    odd = "a.py::test_a[$(x) 'y']"
    past.run(
        trace(
            dict.fromkeys(
                (odd, "pkg.TestGo", "tests.test_a::dotted", "-x.py::t", "a.py::t[\n]"), ".F"
            )
        )
    )
    found = states(past)
    assert shlex.split(steps(found.pop(odd))["Quarantine"])[-1] == odd
    assert [one.steps for one in found.values()] == [()] * 4


def test_markers_are_judged_as_quarantine_check_judges_them(project, past):
    project.write("pytest.ini", "[pytest]\nflake_quarantine_max_days = 5\n")
    days = {"a": "2026-03-09", "b": "2026-03-11", "c": "2026-03-14", "d": "2026-03-20", "e": "soon"}
    marked = (f"@pytest.mark.quarantine(until='{d}')\ndef test_{n}(): ..." for n, d in days.items())
    project.write("test_a.py", "\n".join(["import pytest", *marked]))
    past.run(trace({f"test_a.py::test_{name}": ".F" for name in days}))
    env = {"FLAKEDETECT_TODAY": "2026-03-10"}
    report = project.flakedetect("report", "--json", env=env).json()
    check = project.flakedetect("quarantine", "check", "--static", "--json", env=env).json()
    ours, its = ([(q["status"], q["fails"]) for q in one["quarantines"]] for one in (report, check))
    assert ours == its
    assert [(one["quarantine"], one["steps"][-1]["name"]) for one in report["states"]] == [
        ("quarantine expired", "Renew"),
        ("quarantine expiring", "Renew"),
        ("quarantined", "Diagnose"),
        ("quarantine too far ahead", "Renew"),
        ("quarantine invalid", "Check"),
    ]


def test_a_command_that_finds_no_history_names_it_and_the_nearest(project):
    project.write("examples/shop/.flakedetect/history.db", "")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        env = {"INGEST_API_KEY": "k", "FLAKEDETECT_URL": url, "GITHUB_API_URL": url}
        for words in (
            *("report --html=a.html", "report --json", "top", "show t", "explain", "verdicts"),
            *("prune", "quarantine add --all-flaky", "push", "github issues --dry-run"),
        ):
            said = project.flakedetect(*words.split(), env=env).out
            for fact in (str(project.root / ".flakedetect/history.db"), "--db", "examples/shop"):
                assert fact in said, (words, said)
    assert not (project.root / ".flakedetect").exists()
