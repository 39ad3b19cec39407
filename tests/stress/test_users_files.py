"""Our commands are killed beside a process that writes into the project, and nothing is lost."""

import contextlib
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import BIN
from test_stress import descendants

pytestmark = pytest.mark.skipif(not Path("/proc/self/environ").exists(), reason="needs /proc")

# The tests make the folder and the database, so both look like leftovers.
TESTS = """
    import os, sqlite3
    from script import count

    SEEN = []

    def test_export():
        count("begun")
        os.makedirs("out", exist_ok=True)
        assert not os.path.exists("out/report.csv")
        open("out/report.csv", "w").close()

    def test_database():
        count("begun")
        fresh = not os.path.exists("app.db")
        sqlite3.connect("app.db", timeout=60).execute("CREATE TABLE IF NOT EXISTS rows (n)")
        assert fresh

    def test_victim():
        count("begun")
        assert not SEEN

    def test_polluter():
        count("begun")
        SEEN.append(1)
"""
# Like a server, it carries on after an error. It prints each write that succeeded.
WRITER = """
import contextlib, itertools, os, select, sqlite3, sys

for n in itertools.count():
    if os.path.isdir("out") or os.path.exists(sys.argv[1]):
        try:
            with open(f"out/saved-{n}", "x") as file:
                file.write(str(n))
            print("file", n, flush=True)
        except OSError as error:
            print("trouble", repr(error), flush=True)
        open(sys.argv[1], "w").close()
    if os.path.exists("app.db") or os.path.exists(sys.argv[2]):
        try:
            with contextlib.closing(sqlite3.connect("file:app.db?mode=rw", 60, uri=True)) as db:
                db.execute("CREATE TABLE IF NOT EXISTS rows (n)")
                db.execute("INSERT INTO rows VALUES (?)", [n])
                db.commit()
            print("row", n, flush=True)
        except sqlite3.Error as error:
            print("trouble", repr(error), flush=True)
        open(sys.argv[2], "w").close()
    if select.select([sys.stdin], [], [], 0.02)[0]:
        break
"""
COMMANDS = {
    "detect": ("pytest", "--flake-detect=4"),
    "why": ("flakedetect", "why", "test_export"),
    "fix": ("flakedetect", "fix", "test_victim", "--runs=8"),
    "verify": ("flakedetect", "verify", "test_victim", "--runs=8"),
}
SIGNALS = ("SIGHUP", "SIGTERM", "SIGKILL")


@contextlib.contextmanager
def writing_beside(project, log):
    seen = [project.outside / name for name in ("seen-folder", "seen-database")]
    with log.open("w") as output:
        # Not by project.start, so that it does not pass for a process of ours.
        writer = subprocess.Popen(
            [sys.executable, "-c", WRITER, *seen],
            cwd=project.root,
            stdin=subprocess.PIPE,
            stdout=output,
        )
    try:
        yield seen
    finally:
        writer.communicate(timeout=90)
    assert writer.returncode == 0


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("seed", range(100))
def test_a_signal_at_a_random_moment_costs_the_user_nothing(project, seed):
    rng = random.Random(seed)
    name, number = list(COMMANDS)[seed % 4], getattr(signal, SIGNALS[seed % 3])
    project.write("test_a.py", TESTS)
    project.write(".gitignore", "out/\napp.db*\n" if rng.random() < 0.5 else "")
    project.commit()
    if name == "verify":
        project.write("test_a.py", TESTS.replace("SEEN.append(1)", "assert [*SEEN, 1]"))
    if name in ("fix", "verify"):  # their tests run in copies, and make nothing here
        project.pytest()
    sources = {each: project.read(each) for each in ("test_a.py", "pytest.ini", ".gitignore")}
    log, (program, *args) = project.outside / "written", COMMANDS[name]
    # Counted in tests, so that a slow machine is not killed only while it starts.
    moment = project.counter("begun") + int(2 ** rng.uniform(0, 7.5)) - 1
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with writing_beside(project, log) as seen:
        with project.start(BIN / program, *args, start_new_session=True, **quiet) as main:
            try:
                wait_for(lambda: project.counter("begun") >= moment or main.poll() is not None)
                time.sleep(rng.uniform(0, 0.3))
                if main.poll() is None:
                    # A closing terminal signals the whole group, and `kill` just one process.
                    (os.killpg if number == signal.SIGHUP else os.kill)(main.pid, number)
                main.wait(120)
            finally:
                main.kill()
        wait_for(lambda: not descendants(project))

    written = [line.split(" ", 1) for line in log.read_text().splitlines()]
    assert [what for kind, what in written if kind == "trouble"] == []
    saved = {path: path.read_text() for path in project.root.rglob("saved-*")}
    assert saved == {project.root / f"out/saved-{n}": n for kind, n in written if kind == "file"}
    if seen[1].exists():
        with contextlib.closing(sqlite3.connect(project.root / "app.db")) as db:
            rows = [str(n) for (n,) in db.execute("SELECT n FROM rows ORDER BY n")]
        assert rows == [n for kind, n in written if kind == "row"]
    assert {each: project.read(each) for each in sources} == sources
    known = {"out", "app.db", "app.db-journal", ".git", ".flakedetect", ".pytest_cache"}
    assert set(os.listdir(project.root)) <= {*sources, *known, "__pycache__"}
    assert [n for n in os.listdir(project.env["TMPDIR"]) if not n.startswith("pytest-of-")] == []
