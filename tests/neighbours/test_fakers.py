"""Provoking beside others that fake or use the clock: only the planted test is reported."""

import time

import pytest

PLANTED = """
    import time
    def test_planted():
        day = time.strftime("%Y-%m-%d")
        assert day in {today!r} or not day.endswith("02-29")
"""
# What is installed -> its entry point, and a sound suite.
NEIGHBOURS = {
    "freezegun": (
        None,
        """
        import datetime, time, pytest
        from freezegun import freeze_time
        @freeze_time("2020-01-31 23:59:59")
        def test_frozen(): assert str(datetime.date.today()) == "2020-01-31"
        def test_ticks():
            with freeze_time("2020-01-01") as clock:
                before = time.time()
                clock.tick(5)
                assert time.time() - before == 5
            assert datetime.date.today().year > 2020
        """,
    ),
    "time-machine": (
        "time_machine",
        """
        import datetime, time, time_machine as machine
        @machine.travel(86_400, tick=False)
        def test_travels(): assert time.time() == time.time() == 86_400
        def test_fixture(time_machine):
            time_machine.move_to(1_000, tick=False)
            time_machine.shift(5)
            assert datetime.datetime.now(datetime.timezone.utc).timestamp() == 1_005
        """,
    ),
    "pyfakefs": (
        "fakefs",
        """
        import os, time
        def test_lists(fs):
            for name in "ba": fs.create_file(f"/data/{name}")
            assert sorted(os.listdir("/data")) == ["a", "b"]
            assert os.stat("/data/a").st_mtime <= time.time()
        """,
    ),
    "mock": (
        None,
        """
        import os, time
        from unittest import mock
        @mock.patch("time.time", side_effect=[1, 3])
        def test_two_readings(_): assert time.time() - time.time() == -2
        @mock.patch("time.sleep")
        def test_sleeps(sleep):
            time.sleep(60)
            sleep.assert_called_once_with(60)
        @mock.patch("os.listdir", return_value=["b", "a"])
        def test_lists(_): assert os.listdir(".") == ["b", "a"]
        """,
    ),
    "pytest-timeout": (
        "timeout",
        """
        import threading, time, pytest
        @pytest.mark.parametrize("_", [pytest.param(1, marks=pytest.mark.timeout(60, method=method))
                                       for method in ("signal", "thread")])
        def test_in_time(_):
            thread = threading.Thread(target=time.sleep, args=[0.001])
            thread.start()
            thread.join()
            assert time.time() <= time.time()
        """,
    ),
    "pytest-asyncio": (
        "asyncio",
        """
        import asyncio, pytest
        @pytest.mark.asyncio
        async def test_waits():
            results = await asyncio.gather(asyncio.sleep(0.001, 1), asyncio.to_thread(int))
            assert results == [1, 0]
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(asyncio.Event().wait(), 0.001)
        """,
    ),
    "pytest-trio": (
        "trio",
        """
        import pytest, trio
        @pytest.mark.trio
        async def test_jumps(autojump_clock):
            await trio.sleep(3_600)
            assert trio.current_time() == 3_600
        @pytest.mark.trio
        async def test_thread(): assert await trio.to_thread.run_sync(int) == 0
        """,
    ),
    "pytest-django": (
        "django",
        """
        from django.contrib.auth.models import User
        from django.core import signing
        from django.utils import timezone
        def test_joined(db):
            users = [User.objects.create(username=name) for name in "ab"]
            assert users[0].date_joined <= timezone.now()
            assert list(User.objects.order_by("pk")) == users
        def test_signs():
            signer = signing.TimestampSigner(key="k")
            assert signer.unsign(signer.sign("a"), max_age=60) == "a"
        """,
    ),
}
SETTINGS = """
    SECRET_KEY, USE_TZ = "k", True
    INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes"]
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
"""


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_provoking_beside(project, name):
    entry_point, sound = NEIGHBOURS[name]
    project.plugins += [entry_point] if entry_point else []
    project.write("pytest.ini", "[pytest]\npythonpath = .\n")
    project.write("settings.py", SETTINGS)
    project.write("test_sound.py", sound)
    today = [time.strftime("%Y-%m-%d", time.gmtime(time.time() + n * 86_400)) for n in (-1, 0, 1)]
    project.write("test_z.py", PLANTED.format(today=today))
    options = ["--ds=settings"] * (entry_point == "django")
    result = project.detect(1, "--flake-vary=none", *options, probes=True)
    unclean = {test: verdict for test, verdict in result.verdicts.items() if verdict != "passed"}
    assert unclean == {"test_planted": "fragile"}, result.out
