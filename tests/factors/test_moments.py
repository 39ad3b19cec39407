"""A finding is the same whenever we run, and its replay fails at any hour."""

import time
from datetime import datetime

import pytest

# Every Python process then lives at the scripted moment, and our own clock moves on from there.
SHIFTS_THE_CLOCK = """
    import os, time, time_machine
    time_machine.travel(time.time() + float(os.environ["SHIFT"])).start()
    """
LATE_IN_LOS_ANGELES = "2031-01-15T07:30:00+00:00"
DUE_TODAY = """
    from datetime import datetime, timedelta
    def test_a():
        now = datetime.now()
        assert (now + timedelta(hours=1)).date() == now.date()
    """
LOCAL_DATE_IS_UTCS = """
    from datetime import date, datetime, timezone
    def test_a():
        assert date.today() == datetime.now(timezone.utc).date()
    """


def go_to(project, moment, zone="UTC"):
    (project.outside / "sitecustomize.py").write_text(SHIFTS_THE_CLOCK.replace("\n    ", "\n"))
    shift = datetime.fromisoformat(moment).timestamp() - time.time()
    project.env |= {"SHIFT": str(shift), "TZ": zone}


def detect(project, source, factors="clock,time-zone"):
    project.write("test_a.py", source)
    return project.detect(1, f"--flake-provoke={factors}", "--flake-vary=none", probes=True)


def assert_replay_always_fails(project, entry):
    for moment in ("2031-01-16T09:00:00+00:00", "2031-07-20T19:00:00+00:00"):
        go_to(project, moment)
        assert "1 failed" in project.shell(entry["replay"]).out, (moment, entry["replay"])


def test_why_names_the_red_jobs_hour_and_not_the_zone_that_has_it_now(project):
    go_to(project, LATE_IN_LOS_ANGELES)
    project.write("test_a.py", DUE_TODAY)
    project.write(
        "ci.xml",
        '<testsuite name="pytest" timestamp="2030-12-24T23:30:00+00:00">'
        '<testcase classname="test_a" name="test_a"><failure message="assert"/></testcase>'
        "</testsuite>",
    )
    result = project.flakedetect("why", "test_a", "--from", "ci.xml")
    assert "--flake-with=clock=2030-12-24T23:30:00" in result.out
    assert "fails in the time zone" not in result.out


@pytest.mark.long
@pytest.mark.parametrize(
    ("check", "zone", "verdict"),
    [
        ("now.hour != 21", "UTC", "fragile"),  # as in Kiritimati, and no clock probe tries it
        ("now.hour != 16", "Asia/Tokyo", "broken"),
        ("now < datetime(2031, 1, 15, 20)", "UTC", "fragile"),
    ],
)
def test_an_hour_that_a_zone_happens_to_have_is_put_down_to_the_clock(
    project, check, zone, verdict
):
    go_to(project, LATE_IN_LOS_ANGELES, zone)
    source = f"from datetime import datetime\ndef test_a():\n now = datetime.now()\n assert {check}"
    entry = detect(project, source).entry("test_a")
    assert (entry["verdict"], entry["cause"], entry["where"]) == (verdict, "clock", "test_a.py:3")
    assert_replay_always_fails(project, entry)


def test_a_test_that_is_exempt_from_the_clock_is_not_blamed_on_a_zone(project):
    go_to(project, LATE_IN_LOS_ANGELES)
    marker = "import pytest\n    @pytest.mark.flake_exempt('clock', reason='by design')\n    def"
    assert detect(project, DUE_TODAY.replace("def", marker)).verdicts == {"test_a": "passed"}


@pytest.mark.parametrize(
    ("hour", "zone"), [("03", "UTC"), ("09", "UTC"), ("11", "Asia/Tokyo"), ("20", "Asia/Tokyo")]
)
def test_a_zone_fault_that_follows_the_hour_gets_a_replay_that_always_fails(project, hour, zone):
    go_to(project, f"2031-01-15T{hour}:10:00+00:00", zone)
    entry = detect(project, LOCAL_DATE_IS_UTCS).entry("test_a")
    assert (entry["cause"], list(entry["conditions"])) == ("time-zone", ["time-zone"])
    assert_replay_always_fails(project, entry)


@pytest.mark.parametrize("check", ["abs(ahead) < 600", "ahead < 600"])
def test_local_time_held_against_a_clock_that_we_cannot_move_is_a_zone_fault(project, check):
    project.env["TZ"] = "UTC"
    source = f"""
        import datetime, sqlite3
        def test_a():
            (stamp,) = sqlite3.connect(":memory:").execute("select datetime('now')").fetchone()
            ahead = (datetime.datetime.now() - datetime.datetime.fromisoformat(stamp))
            ahead = ahead.total_seconds()
            assert {check}
        """
    entry = detect(project, source, "time-zone").entry("test_a")
    assert (entry["cause"], "clock=" in entry["replay"]) == ("time-zone", False)


@pytest.mark.long
@pytest.mark.parametrize(
    ("began", "ends"), [("23:50", "00:00"), ("00:10", "00:00"), ("08:30", "08:37")]
)
def test_an_expiry_is_found_by_a_run_that_starts_at_its_time_of_day(project, began, ends):
    go_to(project, f"2031-01-15T{began}:00+00:00")
    source = (
        f"import datetime\ndef test_a(): assert str(datetime.datetime.now()) < '2031-05-06 {ends}'"
    )
    entry = detect(project, source, "clock").entry("test_a")
    assert entry["conditions"] == {"clock": "2031-05-06T12:00:00"}


@pytest.mark.long
def test_an_edge_that_moves_with_the_real_time_is_no_expiry(project):
    """Sensing does not know `lstat` for another clock, so only the moving gives it away."""
    source = """
        import time
        def test_a(tmp_path):
            made = tmp_path.lstat().st_mtime
            assert time.time() - made < 20 * 86_400 + 300
        """
    assert detect(project, source, "clock").verdicts == {"test_a": "passed"}


def test_every_way_to_read_the_clock_is_seen_and_moved(project):
    go_to(project, "2031-01-15T12:00:00+00:00")
    source = """
        import time
        from time import asctime
        def test_ctime(): assert "Feb 29" not in time.ctime()
        def test_asctime(): assert "Feb 29" not in asctime()
        def test_ns(): assert time.clock_gettime_ns(time.CLOCK_REALTIME) < 1_935_792_000 * 10**9
        def test_given(): assert time.ctime(0) == asctime(time.gmtime(0))
        """
    tests = detect(project, source, "clock").report["tests"]
    assert {each["id"].split("::")[1]: (each["cause"], each["where"]) for each in tests} == {
        "test_ctime": ("clock", "test_a.py:3"),
        "test_asctime": ("clock", "test_a.py:4"),
        "test_ns": ("clock", "test_a.py:5"),
        "test_given": (None, None),
    }


def test_without_time_machine_the_clock_is_not_tried_and_the_run_says_why(project):
    hides_it = "import sys\nsys.modules['time_machine'] = None"
    (project.outside / "sitecustomize.py").write_text(hides_it)
    result = detect(project, "import time\ndef test_a(): time.time()", "clock")
    assert (result.code, "time-machine" in result.out) == (0, True)
    result = project.pytest("--flake-replay=1", "--flake-with=clock=2031-01-15T12:00:00")
    assert (result.code, "only on CPython" in result.out) == (4, True)


@pytest.mark.long
def test_what_this_run_has_stamped_is_no_expiry(project):
    """As the rows that a migration makes once, and that every later job gets a copy of."""
    go_to(project, "2031-01-15T09:20:00+00:00")
    source = """
        import os, pathlib, time
        def test_a():
            stamp = pathlib.Path(os.environ["COUNTERS"], "stamp")
            if "stamp" not in os.listdir(stamp.parent):
                stamp.write_text(str(time.time()))
            assert time.time() - float(stamp.read_text()) < 20 * 86_400
        """
    assert detect(project, source, "clock").verdicts == {"test_a": "passed"}
