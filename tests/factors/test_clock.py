"""Equal readings and file times, the sweep of days, and a stall. Each has its sound twins."""

from datetime import datetime

import pytest
from test_moments import go_to
from test_provoking import explained, provoke

from pytest_flakedetect.factors.clock.sweeps import moments

A_TUESDAY_MORNING = "2031-01-14T10:10:00+00:00"


def test_equal_readings_are_found_and_a_test_that_waits_is_sound(project):
    source = """
        import datetime, time
        def test_elapsed():
            began = time.monotonic()
            assert time.monotonic() - began > 0
        def test_sleeps():
            began = time.time()
            time.sleep(0.002)
            assert time.time() - began >= 0.0019
        def test_spins():
            began = time.time_ns()
            while time.time_ns() == began: pass
        def test_never_backwards():
            assert datetime.datetime.now() <= datetime.datetime.now()
        def test_beside_a_file(tmp_path):
            time.time()
            (tmp_path / "a").touch()
            assert (tmp_path / "a").stat().st_mtime <= time.time()
        """
    result = provoke(project, "clock", source)
    assert explained(project, result) == {"test_elapsed": ("clock", "test_a.py:4")}
    assert "fails when two readings are equal" in result.out


@pytest.mark.long
def test_equal_file_times_are_found_and_times_that_the_test_sets_are_kept(project):
    source = """
        import os, shutil, time
        def test_touched(tmp_path):
            (file := tmp_path / "a").touch()
            before = os.path.getmtime(file)
            time.sleep(0.02), file.touch()
            assert os.path.getmtime(file) > before
        def test_sets_the_time(tmp_path):
            (file := tmp_path / "a").touch()
            later = file.stat().st_mtime_ns + 1_000
            os.utime(file, ns=(later, later))
            assert file.stat().st_mtime_ns == later
        def test_copied(tmp_path):
            (tmp_path / "old").mkdir()
            (tmp_path / "old/a").touch()
            shutil.copytree(tmp_path / "old", tmp_path / "new")
            with os.scandir(tmp_path / "new") as entries:
                assert next(entries).stat().st_mtime == (tmp_path / "old/a").stat().st_mtime
        """
    result = provoke(project, "clock", source)
    assert explained(project, result) == {"test_touched": ("clock", "test_a.py:6")}
    assert result.entry("test_touched")["conditions"] == {"clock": "file-tick=1000"}


def test_a_short_sweep_has_every_hour_weekday_and_month_and_a_long_one_every_day():
    first_day = datetime.fromisoformat("2031-01-16")
    short, long = moments(first_day, 32), moments(first_day, 512)
    seen = [{each.strftime(part) for each in short} for part in ("%H", "%a", "%m")]
    assert list(map(len, seen)) == [24, 7, 12]
    assert len({each.date() for each in long}) == 365


@pytest.mark.long
def test_a_sweep_finds_the_day_that_a_fixture_reads(project):
    go_to(project, A_TUESDAY_MORNING)
    source = """
        import datetime, pytest
        @pytest.fixture
        def today(tmp_path):
            return datetime.date.today()
        def test_unlucky(today):
            assert (today.day, today.weekday()) != (13, 4)
        SEEN = []
        def test_cannot_be_repeated():
            SEEN.append(datetime.date.today())
            assert len(SEEN) < 5
        """
    result = provoke(project, "clock", source)
    assert explained(project, result) == {"test_unlucky": ("clock", "test_a.py:4")}
    assert "will fail on Friday 13 June 2031\n" in result.out


@pytest.mark.long
def test_a_sweep_finds_any_weekday_hour_or_month(project):
    go_to(project, A_TUESDAY_MORNING)
    source = """
        import datetime, email.utils, unittest, pytest
        now = datetime.datetime.now
        def test_wednesday(): assert now().weekday() != 2
        def test_night(): assert now().hour != 3
        def test_october(): assert now().month != 10
        def test_by_a_library(): assert " 17 Sep " not in email.utils.formatdate()
        class TestCase(unittest.TestCase):
            def setUp(self): self.day = now().day
            def test_eighth(self): assert self.day != 8
        def test_skips_itself():
            if now().weekday() > 4: pytest.skip("weekend")
        """
    result = provoke(project, "clock", source)
    assert explained(project, result) == {
        "test_wednesday": ("clock", "test_a.py:3"),
        "test_night": ("clock", "test_a.py:4"),
        "test_october": ("clock", "test_a.py:5"),
        "test_by_a_library": ("clock", "test_a.py:6"),
        "test_eighth": ("clock", "test_a.py:8"),
    }
    assert result.out.count("on that day of other weeks too") == 1
    assert result.out.count("at that time on other days too") == 1


@pytest.mark.long
def test_a_boundary_is_found_between_a_librarys_readings_and_after_collection(project):
    go_to(project, A_TUESDAY_MORNING)
    project.write("dates.py", "import datetime\nTODAY = datetime.date.today()")
    project.write("test_0.py", "import dates\ndef test_imports_it_first(): pass")
    source = """
        import datetime, gzip, time, dates
        def test_collected(): assert {datetime.date.today() for _ in range(6)} >= {dates.TODAY}
        def test_late_readings():
            for _ in range(20): time.time()
            first = gzip.compress(b"", mtime=None)
            assert first == gzip.compress(b"", mtime=None)
        """
    assert explained(project, provoke(project, "clock", source)) == {
        "test_collected": ("clock", "test_a.py:2"),
        "test_late_readings": ("clock", "test_a.py:6"),
    }


@pytest.mark.long
def test_one_stall_is_found_with_its_margin_and_many_are_no_finding(project):
    source = """
        import threading, time
        def test_close():
            stamp = time.time()
            assert time.time() - stamp < 0.68
        def test_quick():
            began = time.perf_counter()
            assert time.perf_counter() - began < 0.68
        def test_within_a_second():
            stamp = time.time()
            assert time.time() - stamp < 1
        def test_many_readings():
            stamps = [time.time() for _ in range(30)]
            assert stamps[-1] - stamps[0] < 5
        def test_polls():
            done = []
            deadline = time.monotonic() + 0.8
            (timer := threading.Timer(0.01, done.append, [1])).start()
            while time.monotonic() < deadline and not done: time.sleep(0.005)
            result = list(done)
            timer.join()
            assert result
        """
    result = provoke(project, "clock", source)
    assert explained(project, result) == {
        "test_close": ("clock", "test_a.py:4"),
        "test_quick": ("clock", "test_a.py:7"),
    }
    assert "stalls for 900 ms between two readings" in result.out
    assert "a delay of 700 ms is enough" in result.out


@pytest.mark.parametrize("value", ["file-tick=x", "2031-01-01,tock=1", "2031-01-01,sweep=-1"])
def test_a_bad_value_says_what_to_give(project, value):
    result = project.pytest("--flake-replay=1", f"--flake-with=clock={value}")
    assert (result.code, "is not valid: give" in result.out) == (4, True)
