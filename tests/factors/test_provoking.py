"""Each provoked factor, as a user meets it: the cause, the line, and a replay that fails."""

import time

import pytest

# A test that counts our pauses cannot be failed by load on the machine.
COUNTS_PAUSES = """
from pytest_flakedetect.factors.timing.overruns import Overruns
late = []
real = Overruns._pause
def note(self, line):
    before = self._spent.total()
    real(self, line)
    late.append(self._spent.total() - before)
Overruns._pause = note
"""


def provoke(project, factor, source, *more, vary="none", rounds=1, **options):
    project.write("test_a.py", source)
    flags = (f"--flake-provoke={factor}", f"--flake-vary={vary}", "--tb=no", *more)
    return project.detect(rounds, *flags, probes=True, **options)


def explained(project, result):
    """By test, its cause and line. Each replay must fail."""
    found = {}
    for entry in result.report["tests"]:
        if entry["verdict"] != "passed":
            assert "1 failed" in project.shell(entry["replay"]).out, entry
            found[entry["id"].split("::")[-1]] = (entry["cause"], entry["where"])
    return found


@pytest.fixture
def steady_day(project):
    """In a zone where it is about noon, so that no real midnight passes."""
    project.env["TZ"] = f"ZZZ{time.gmtime().tm_hour - 12:+}"
    return project


@pytest.mark.long
def test_dates_and_ticks_are_found_and_other_clocks_are_not_blamed(steady_day):
    ends = time.strftime("%Y-%m-%d", time.gmtime(time.time() + 100 * 86_400))
    today = time.strftime("%Y-%m-%d", time.gmtime())
    result = provoke(
        steady_day,
        "clock",
        f"""
        import datetime, time, pytest
        def test_leap():
            day = time.strftime("%Y-%m-%d")
            assert day == "{today}" or not day.endswith("02-29")
        def test_expires():
            assert str(datetime.date.today()) < "{ends}"
        def test_midnight():
            first = datetime.date.today()
            assert first == datetime.date.today()
        def test_new_file(tmp_path):
            assert time.time() - tmp_path.stat().st_mtime < 20 * 86_400
        def test_between():
            assert time.time() <= time.time() <= time.time()
        @pytest.mark.flake_exempt("clock", reason="by design")
        def test_exempt():
            assert str(datetime.date.today()) < "{ends}"
        """,
    )
    assert explained(steady_day, result) == {
        "test_leap": ("clock", "test_a.py:3"),
        "test_expires": ("clock", "test_a.py:6"),
        "test_midnight": ("clock", "test_a.py:9"),
    }
    assert (result.code, result.entry("test_leap")["verdict"]) == (0, "fragile")
    assert result.entry("test_expires")["conditions"] == {"clock": f"{ends}T12:00:00"}
    assert "will fail on" in result.out
    assert "midnight passes between two readings" in result.out


def test_a_doctest_that_reads_the_clock_is_provoked(steady_day):
    today = time.strftime("%m-%d", time.gmtime())
    check = f"time.strftime('%m-%d') not in {{'01-31', '02-29'}} - {{'{today}'}}"
    source = f'"""\n>>> import time\n>>> {check}\nTrue\n"""'
    steady_day.write("pytest.ini", "[pytest]\naddopts = --doctest-modules")
    (entry,) = provoke(steady_day, "clock", source).report["tests"]
    assert (entry["verdict"], entry["cause"]) == ("fragile", "clock")


def test_a_test_that_hangs_when_provoked_is_given_up_without_a_finding(project):
    project.write(
        "conftest.py",
        "from pytest_flakedetect.engine import process_run\nprocess_run.EXPERIMENT_SECONDS = 1",
    )
    source = """
        import os, script, threading, time
        def test_a():
            time.localtime()
            if os.environ.get("TZ") == "Pacific/Kiritimati":
                script.count("hung")
                threading.Event().wait()
        """
    counters = f"--flake-disposable={project.env['COUNTERS']}"
    (entry,) = provoke(project, "time-zone", source, counters).report["tests"]
    assert (entry["verdict"], project.counter("hung")) == ("passed", 1)


def test_a_date_that_has_passed_is_broken_and_gets_its_cause(project):
    ended = time.time() - 100 * 86_400
    source = f"import time\ndef test_a():\n    assert time.time() < {ended}"
    result = provoke(project, "clock", source, env={"GITHUB_ACTIONS": "true"})
    assert "::error file=test_a.py,line=3," in result.out
    assert (result.code, result.verdicts) == (1, {"test_a": "broken"})
    assert explained(project, result) == {"test_a": ("clock", "test_a.py:3")}


def test_a_delay_is_narrowed_to_the_line_that_matters(project):
    project.write("conftest.py", COUNTS_PAUSES)
    result = provoke(
        project,
        "timing",
        """
        import time
        from conftest import late
        def test_mail():
            time.monotonic()
            time.sleep(0)
            late.clear()
            time.sleep(0)
            assert max(late, default=0) < 50
        """,
    )
    assert explained(project, result) == {"test_mail": ("timing", "test_a.py:7")}
    assert "a sleep at test_a.py:7 runs" in result.out
    assert "a delay of 60 ms is enough" in result.out


def test_listing_and_row_orders_are_found_at_their_lines(project):
    result = provoke(
        project,
        "file-order,row-order",
        """
        import os, sqlite3, pytest
        @pytest.fixture
        def folder(tmp_path):
            for name in "ab": (tmp_path / name).touch()
            return tmp_path
        def test_glob(folder):
            assert os.listdir(folder) == os.listdir(folder)
            names = [path.name for path in folder.glob("*")]
            assert sorted(os.listdir(folder)) == names
        def test_sorted(folder):
            assert sorted(next(os.walk(folder))[2]) == ["a", "b"]
        def test_rows():
            db = sqlite3.connect(":memory:")
            db.executescript("create table t (a); insert into t values (1), (2)")
            rows = db.execute("select a from t").fetchall()
            wanted = db.execute("select a from t order by a").fetchall()
            db.close()
            assert rows == wanted
        """,
    )
    assert explained(project, result) == {
        "test_glob": ("file-order", "test_a.py:9"),
        "test_rows": ("row-order", "test_a.py:15"),
    }


def test_a_sweep_reaches_every_source_and_spares_what_is_seeded(project):
    result = provoke(
        project,
        "none",
        """
        import random, uuid, pytest

        OWN = random.Random()
        def test_own(request):
            assert OWN.randrange(300) or not wide(request)
        def test_uuid(request):
            assert uuid.uuid4().bytes[0] or not wide(request)
        def wide(request):  # real entropy would fail a round now and again
            return "runtest" in vars(request.node)
        @pytest.fixture
        def seeded():
            random.seed(1)
        def test_seeded(seeded):
            assert random.random() == random.Random(1).random()
        def test_runs_out(tmp_path):
            (tmp_path / str(random.random())).touch()
            assert len(list(tmp_path.iterdir())) < 3
        """,
        vary="random",
    )
    assert explained(project, result) == {
        "test_own": ("random-seed", "test_a.py:5"),
        "test_uuid": ("random-seed", "test_a.py:7"),
    }
    assert (result.code, result.entry("test_own")["verdict"]) == (1, "flaky")


@pytest.mark.long
def test_moving_the_failure_to_another_date_is_not_verified(project):
    source = "import time\nfrom app import due\ndef test_due(): due(time.strftime('%m-%d'))\n"
    guard = f"def due(day):\n    if day != {time.strftime('%m-%d')!r}: 1 / (day != '{{}}')\n"
    project.write("test_a.py", source)
    project.write("app.py", guard.format("02-29"))
    project.commit()
    verify = ("verify", "test_due", "--runs=20", "--json", "--pytest-arg=--flake-provoke=clock")
    task = project.outside / "task"
    project.flakedetect("fix", "test_due", f"--agent=tee {task}", verify[-1])
    assert "look at: test_a.py:3\nCondition: clock=" in task.read_text()
    project.write("app.py", guard.format("03-01"))
    assert project.flakedetect(*verify).json()["verdict"] == "not-proven"
    project.write("app.py", "def due(day): pass\n")
    assert project.flakedetect(*verify).json()["verdict"] == "verified"


@pytest.mark.parametrize("condition", ["clock=soon", "timing=nap:3", "file-order=x", "row-order=x"])
def test_a_bad_condition_says_what_to_give(project, condition):
    result = project.pytest("--flake-replay=1", f"--flake-with={condition}")
    assert (result.code, "is not valid: give" in result.out) == (4, True)


def test_a_misspelt_exemption_is_refused(project):
    source = "import pytest\n@pytest.mark.flake_exempt('time')\ndef test_a(): pass"
    result = provoke(project, "none", source)
    assert (result.code, "Give one or more of time-zone, clock" in result.out) == (4, True)


def test_a_sleep_that_comes_after_many_others_is_delayed_too(project):
    project.write("conftest.py", COUNTS_PAUSES)
    source = """
        import time
        from conftest import late
        def test_batches():
            time.monotonic()
            for _ in range(10):
                late.clear()
                time.sleep(0)
            assert max(late, default=0) < 50
        """
    result = provoke(project, "timing", source)
    assert explained(project, result) == {"test_batches": ("timing", "test_a.py:7")}
    assert "a sleep at test_a.py:7, after the test's first 7, runs 60 ms over" in result.out
