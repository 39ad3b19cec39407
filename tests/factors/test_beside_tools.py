"""Sensing and delays beside threads, coverage, and a Python that lies inside the project."""

import json
import logging
import os
import sys
import threading
import time
from pathlib import Path

import pytest

from pytest_flakedetect.engine.sensing import Sensor
from pytest_flakedetect.factors.sites import Sites


def test_a_call_is_not_put_down_to_what_another_thread_is_in_the_middle_of():
    """The other thread stays inside `logging`, whose calls are no test's doing."""
    entered, finished = threading.Lock(), threading.Lock()
    entered.acquire(), finished.acquire()
    waits = logging.Filterer()
    waits.addFilter(lambda record: (entered.release(), time.monotonic(), finished.acquire()))
    thread = threading.Thread(target=waits.filter, args=[None])

    def body():
        thread.start()
        entered.acquire()
        os.listdir(os.path.dirname(__file__))
        finished.release()
        thread.join()

    sensor = Sensor(Sites(os.path.dirname(__file__)))
    with sensor.sensing():
        body()
    contacts = sensor.take()
    line = f"{Path(__file__).name}:{body.__code__.co_firstlineno + 3}"
    assert contacts["file-order"].lines == [line]
    assert ("time.monotonic" in contacts["timing"].calls) == (sys.version_info >= (3, 12))


@pytest.mark.parametrize("core", ["ctrace", "pytrace"])
def test_a_replay_that_pauses_at_a_line_is_covered_as_a_plain_run_is(project, core):
    project.write("app.py", "def add(totals):\n    total = totals[0]\n    totals[0] = total + 1\n")
    project.write(
        "test_a.py",
        """
        import threading, app
        def test_tills():
            totals = [0]
            tills = [threading.Thread(target=app.add, args=[totals]) for _ in range(2)]
            [till.start() for till in tills]
            [till.join() for till in tills]
            assert totals == [2]
        """,
    )
    replay = ("--flake-replay=1", "--flake-with=timing=line:150#1@app.py:3", "test_a.py")
    env = {"COVERAGE_CORE": core}
    result = project.pytest(*replay, "--cov=.", "--cov-report=json", env=env)
    assert ("1 failed" in result.out, "Warning" in result.out) == (True, False), result.out
    files = json.loads(project.read("coverage.json"))["files"]
    assert {name: each["missing_lines"] for name, each in files.items()} == {
        "app.py": [],
        "test_a.py": [],
    }
    assert "1 failed" in project.pytest(*replay, "--cov=test_a", env=env).out


def test_a_python_inside_the_project_is_not_the_projects_code(project):
    home = project.root / ".pixi/envs/default"
    library = home / Path(os.__file__).parent.relative_to(sys.base_prefix)
    library.parent.mkdir(parents=True)
    library.symlink_to(Path(os.__file__).parent)
    project.env["PYTHONHOME"] = str(home)
    project.write(
        "test_a.py",
        f"""
        import glob, json
        def test_python_is_inside(): assert json.__file__.startswith({str(home)!r})
        def test_listing(tmp_path):
            for name in "ab": (tmp_path / name).touch()
            found = glob.glob("*", root_dir=tmp_path)
            json.loads("1" if found == ["a", "b"] else "")
        """,
    )
    result = project.detect(1, "--flake-provoke=file-order", "--flake-vary=none", probes=True)
    assert result.verdicts["test_python_is_inside"] == "passed"
    assert result.entry("test_listing")["where"] == "test_a.py:5"
    assert result.entry("test_listing")["errors"][0]["location"] == "test_a.py:6"


def test_a_project_may_put_back_the_profile_function_that_it_found(project):
    swap = "import sys; found = sys.getprofile(); sys.setprofile(None); sys.setprofile(found)"
    project.write("conftest.py", f"{swap}\nprint()")
    project.write("test_a.py", f"{swap}\ndef test_a(): pass")
    assert project.detect(1, "--flake-provoke=clock", probes=True).verdicts == {"test_a": "passed"}
