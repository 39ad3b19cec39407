"""Clean-up code deletes on any later date. No command lets it, even one that is killed."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest
from guarding import A_YEAR_ON, make_database, rows_of, state_of
from support import BIN
from test_stress import descendants
from test_users_files import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

# The date fault gives `verify`, `fix` and `bisect` a reason to set false dates.
TESTS = """
    import datetime, os, shutil, sqlite3, subprocess, time
    from script import count

    def is_later():
        count("begun")
        return time.time() > float(os.environ["TOMORROW"])

    def test_file():
        if is_later():
            os.remove("draft.txt")
        today = datetime.date.today()
        assert (today.month, today.day) != (2, 29)

    def test_file_by_its_whole_path():
        if is_later():
            os.remove(os.environ["DRAFT"][::-1])  # reversed, so that no copy can translate it

    def test_row():
        if is_later():
            sqlite3.connect(os.environ["DATABASE"]).executescript("DELETE FROM rows")

    def test_folder():
        if is_later():
            subprocess.run(["rm", "-r", os.environ["FOLDER"]], check=True)
"""
SOUND = TESTS.replace("!= (2, 29)", "!= (2, 30)")
COMMANDS = {
    "detect": ("pytest", "--flake-detect=2"),
    "detect-in-parallel": ("pytest", "--flake-detect=2", "-n2"),
    "replay": ("pytest", "--flake-replay=1", A_YEAR_ON, "test_a.py"),
    "why": ("flakedetect", "why", "test_folder"),
    "fix": ("flakedetect", "fix", "test_a.py::test_file", "--runs=8"),
    "verify": ("flakedetect", "verify", "test_a.py::test_file", "test_row", "--runs=8"),
    "bisect": ("flakedetect", "bisect", "test_a.py::test_file", "--good=HEAD~"),
}
SIGNALS = ("SIGINT", "SIGHUP", "SIGTERM", "SIGKILL")


@pytest.fixture
def canaries(project, tmp_path):
    """Gives a function that reads all of them."""
    (folder := tmp_path / "outside").mkdir()
    (folder / "letter.txt").write_text("mine")
    make_database(database := tmp_path / "dev.db")
    draft = project.write("draft.txt", "mine")
    project.env |= {"TOMORROW": str(time.time() + 86_400), "DRAFT": str(draft)[::-1]}
    project.env |= {"DATABASE": str(database), "FOLDER": str(folder)}
    project.write("pytest.ini", f"[pytest]\nflake_disposable = {project.env['COUNTERS']}\n")
    for tests in (SOUND, TESTS):
        project.write("test_a.py", tests)
        project.commit()
    return lambda: (draft.read_text(), draft.stat().st_mtime, rows_of(database), state_of(folder))


def prepare(project, name):
    if name == "verify":
        project.write("test_a.py", SOUND)
    program, *args = COMMANDS[name]
    return BIN / program, *args


def test_the_canaries_die_without_the_guard(project, canaries, tmp_path):
    project.run(*prepare(project, "replay"), "--flake-disposable=all")
    assert rows_of(tmp_path / "dev.db") == []
    assert not (project.root / "draft.txt").exists()
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_leaves_the_canaries_alone(project, canaries, name):
    before, result = canaries(), project.run(*prepare(project, name))
    assert canaries() == before
    assert any(words in result.out for words in ("29 February", "withheld")), result.out


@pytest.mark.parametrize("seed", range(28))
def test_so_does_one_that_is_signalled_at_a_random_moment(project, canaries, seed):
    rng, number = random.Random(seed), getattr(signal, SIGNALS[seed % len(SIGNALS)])
    command, before = prepare(project, list(COMMANDS)[seed % len(COMMANDS)]), canaries()
    moment = int(2 ** rng.uniform(0, 6.5))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with project.start(*command, start_new_session=True, **quiet) as main:
        try:
            wait_for(lambda: project.counter("begun") >= moment or main.poll() is not None)
            time.sleep(rng.uniform(0, 0.05))
            if main.poll() is None:
                from_terminal = number in (signal.SIGINT, signal.SIGHUP)
                (os.killpg if from_terminal else os.kill)(main.pid, number)
            main.wait(120)
        finally:
            main.kill()
    wait_for(lambda: not descendants(project))
    assert canaries() == before
    assert [n for n in os.listdir(project.env["TMPDIR"]) if not n.startswith("pytest-of-")] == []
