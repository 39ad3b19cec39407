"""However many tests one cause breaks, it reads as one finding."""

import json
from dataclasses import replace

import pytest

from pytest_flakedetect.model import Conditions, Failure, Finding, Replay, Report, Verdict
from pytest_flakedetect.notes import FailedInProbe
from pytest_flakedetect.reports import terminal
from pytest_flakedetect.reports.json_report import to_json
from pytest_flakedetect.reports.markdown import to_markdown
from pytest_flakedetect.reports.replay_command import command, own_command


def failing(n, verdict, phase="call", place=None, **explanation):
    test, place = f"test_{n // 50}.py::test_{n}", place or f"test_{n // 50}.py:{n}"
    failure = Failure(phase, "Error", place, f"Error: not {n}", "a line of a traceback\n" * 8)
    return Finding(test, verdict, 4, 2, failed_attempts=(failure,), **explanation)


def victim(n):
    # The search for the state, and the probes, get to only some of the victims.
    known = {"state": ("app.settings",), "notes": (FailedInProbe(),)} if n % 7 == 1 else {}
    return failing(n, Verdict.FLAKY, cause="polluted", culprits=("z.py::test_euros",), **known)


CAUSES = {
    "polluter": victim,
    "fixture": lambda n: failing(n, Verdict.BROKEN, "setup", "conftest.py:9"),
    "flaky fixture": lambda n: failing(n, Verdict.FLAKY, "setup", "conftest.py:9", cause="unknown"),
    "date": lambda n: failing(
        n,
        Verdict.FRAGILE,
        cause="clock",
        conditions=Conditions({"clock": "2028-02-29T12:00:00"}),
        where=f"test_0.py:{n}",
    ),
}


def report_of(findings):
    findings = [replace(each, replay=Replay((each.test,))) for each in findings]
    return Report(None, 1, 4, True, findings)


def printed(report, verbose=False):
    lines = [*terminal.tracebacks(report, verbose), *terminal.summary(report, verbose)]
    return "\n".join(line.text for line in lines)


@pytest.mark.parametrize("cause", CAUSES)
def test_200_tests_with_one_cause_take_at_most_twice_the_lines_of_2(cause):
    two, many = (report_of(map(CAUSES[cause], range(size))) for size in (2, 200))
    assert printed(many).count("\n") <= 2 * printed(two).count("\n")
    assert (printed(many).count("replay:"), "and 195 more" in printed(many)) == (1, True)
    assert to_markdown(many).count("replay:") == 1
    entries = json.loads(to_json(many))["tests"]
    assert (len(entries), len({entry["group"] for entry in entries})) == (200, 1)
    assert {each.test for each in many.findings} <= set(printed(many, verbose=True).split())


def test_the_victim_whose_state_is_known_stands_for_the_others():
    assert "all 9: fails after z.py::test_euros, which leaves app.settings" in printed(
        report_of(map(victim, range(9)))
    )


def test_thousands_of_broken_tests_give_a_short_summary():
    words = printed(report_of(failing(n, Verdict.BROKEN) for n in range(3_000)))
    assert (words.count("\n") < 80, "and 2990 more. -v describes" in words) == (True, True)


@pytest.mark.parametrize(
    ("root", "replay", "fix"),
    [
        (".", "t/a.py::test[a/../b] -c p.ini --flake-disposable=out", "flakedetect fix x"),
        (
            "..",
            "'../t/a.py::test[a/../b]' -c ../p.ini --flake-disposable=../out",
            "flakedetect fix x",
        ),
        ("-a b", "'./-a b/t/a.py::test[a/../b]' -c './-a b/p.ini'", "(cd './-a b' && flakedetect"),
    ],
)
def test_commands_start_where_they_are_printed(root, replay, fix):
    options = ("-c", "p.ini", "--flake-disposable=out", "--flake-disposable=db:5432")
    line = command(Replay(("t/a.py::test[a/../b]",), options=options), root)
    assert replay.replace("'", "") in line.replace("'", "")
    assert line.endswith(" --flake-disposable=db:5432")
    assert own_command(["fix", "x"], root).startswith(fix)
