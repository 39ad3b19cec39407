"""The time-zone factor, as a user meets it."""

import pytest

ONLY = ("--flake-provoke=time-zone", "--flake-vary=order")
SUITE = """
    import datetime, app
    def test_day(): assert app.day_of(1_700_000_000) == 14
    def test_aware(): assert datetime.datetime.fromtimestamp(0, datetime.timezone.utc).hour == 0
"""
APP = "import datetime\ndef day_of(moment):\n    return datetime.date.fromtimestamp(moment).day"


@pytest.mark.parametrize(
    ("here", "verdict", "code"), [("UTC", "fragile", 0), ("Asia/Tokyo", "broken", 1)]
)
def test_the_zone_and_the_line_are_named_and_the_replay_fails(project, here, verdict, code):
    project.write("app.py", APP)
    project.write("test_a.py", SUITE)
    result = project.detect(2, *ONLY, probes=True, env={"TZ": here})
    entry = result.entry("test_day")
    assert (result.code, result.verdicts) == (code, {"test_day": verdict, "test_aware": "passed"})
    assert (entry["cause"], entry["where"]) == ("time-zone", "app.py:3")
    assert f"fails in the time zone {entry['conditions']['time-zone']}" in result.out
    assert "1 failed" in project.shell(entry["replay"], env={"TZ": "UTC"}).out


@pytest.mark.long
def test_a_zone_that_is_read_at_import_is_set_before_it(project):
    project.write(
        "test_a.py", "import time\nHOUR = time.localtime(0).tm_hour\ndef test_a(): assert not HOUR"
    )
    entry = project.detect(1, *ONLY, probes=True, env={"TZ": "UTC"}).entry("test_a")
    assert (entry["cause"], entry["where"]) == ("time-zone", "test_a.py:2")


@pytest.mark.long
def test_a_test_that_passes_only_in_its_authors_zone_is_explained(project):
    project.write("test_a.py", "import time\ndef test_a(): assert time.localtime(0).tm_hour == 1")
    result = project.detect(1, "--flake-provoke=time-zone", probes=True, env={"TZ": "UTC"})
    assert (result.verdicts["test_a"], result.entry("test_a")["cause"]) == ("broken", "time-zone")


def test_a_project_that_chooses_its_own_zone_is_sound(project):
    project.write("conftest.py", "import os, time\nos.environ['TZ'] = 'UTC'\ntime.tzset()")
    project.write("app.py", APP)
    project.write("test_a.py", SUITE)
    assert set(project.detect(1, *ONLY, probes=True).verdicts.values()) == {"passed"}


def test_an_unknown_zone_is_refused(project):
    result = project.pytest("--flake-replay=1", "--flake-with=time-zone=Mars")
    assert (result.code, "give a zone's name" in result.out) == (4, True)
