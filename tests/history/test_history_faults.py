"""Files that are not ours, locks, crowds, crashes and full disks."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from pytest_flakedetect.history import History, HistoryError, schema
from pytest_flakedetect.model import Execution, Outcome, Provenance, Purpose, Trace

CODE = Provenance("shop", "c1", "main", "", "py311")
WRITER = """
import sys
from pytest_flakedetect.history import History
from pytest_flakedetect.model import *

path, name, count = sys.argv[1:]
history = History(path)
print("ready", flush=True)
sys.stdin.read()
run = history.start_run(Provenance("shop", "c1", "main", "", "py311"), "detect", uid=name)
for number in range(int(count)):
    tests = ["shared", f"{name}-{number}"]
    executions = tuple(Execution(test, Outcome.PASSED, 0.0) for test in tests)
    history.add_traces(run, Trace(executions, Purpose.ROUND))
    print(number, flush=True)
"""
# Stands in for a detection run, which calls RunHistory from inside pytest in this way.
BOOKS_TEST = """
import sqlite3, time
from pytest_flakedetect.model import *
from pytest_flakedetect.plugin.run_history import RunHistory

def passing():
    return Trace((Execution("t", Outcome.PASSED, 0.0),), Purpose.ROUND)

def test_books(pytestconfig):
    first = RunHistory(pytestconfig)
    first.start_run("detect", {})
    first.add_trace(passing())
    assert first.earlier_clean_runs() == {}
    first.close()

    holder = sqlite3.connect(first.path, isolation_level=None)
    books = RunHistory(pytestconfig)
    books.provenance
    holder.execute("BEGIN EXCLUSIVE")
    began = time.monotonic()
    books.start_run("detect", {})
    for _ in range(20):
        books.add_trace(passing())
    assert books.earlier_clean_runs() == {}
    assert time.monotonic() - began < 50  # waiting for each would take 110
    (warning,) = books.warnings
    assert "locked by another process" in warning

    holder.close()
    books.finish_run([])
    assert books.warnings == []
    books.close()
    assert RunHistory(pytestconfig).earlier_clean_runs() == {"t": 21}
"""


def passing(*tests):
    return Trace(tuple(Execution(test, Outcome.PASSED, 0.0) for test in tests), Purpose.ROUND)


def fill(path):
    with History(path) as history:
        history.add_traces(history.start_run(CODE, "detect"), passing("t"))


def sql(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        for statement in statements:
            connection.execute(statement)


def newer(path):
    fill(path)
    sql(path, "PRAGMA user_version = 99")


def truncated(path):
    fill(path)
    os.truncate(path, 10_000)


def scribbled(path):
    fill(path)
    path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096)


def start_writer(path, name, count):
    command = [sys.executable, "-c", WRITER, path, name, str(count)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda path: path.write_bytes(b"garbage " * 1000), "not a flakedetect history"),
        (lambda path: path.write_bytes(b"\n"), "not a flakedetect history"),
        (lambda path: sql(path, "CREATE TABLE users (name)"), "not a flakedetect history"),
        (
            lambda path: sql(path, "PRAGMA journal_mode = WAL", "CREATE TABLE users (name)"),
            "not a flakedetect history",
        ),
        (newer, "has schema 99, but this release reads up to"),
        (truncated, "is damaged"),
        (scribbled, "is damaged"),
    ],
    ids=["garbage", "one-byte", "foreign", "foreign-wal", "newer", "truncated", "scribbled"],
)
def test_an_unusable_file_is_refused_and_left_as_it_was(tmp_path, make, complaint):
    path = tmp_path / "history.db"
    make(path)
    before = path.read_bytes()
    with History(path) as history, pytest.raises(HistoryError, match=complaint) as refusal:
        history.start_run(CODE, "record")
    assert str(path) in str(refusal.value)
    assert "--flake-db" in str(refusal.value)
    assert path.read_bytes() == before
    assert os.listdir(tmp_path) == ["history.db"]


def test_reading_creates_nothing(tmp_path):
    with History(tmp_path / "new" / "history.db", own_folder=True) as history:
        assert history.known_flaky(CODE) == set()
        assert history.runs() == history.failing_traces(CODE, "t") == []
    assert os.listdir(tmp_path) == []


def test_an_empty_file_with_an_odd_name_becomes_a_history(tmp_path):
    path = tmp_path / "a?b #c%20.db"
    path.touch()
    fill(path)
    with History(path) as history:
        assert history.clean_rounds(CODE) == {"t": 1}
    assert os.listdir(tmp_path) == [path.name]


def test_a_migration_keeps_the_data_and_is_applied_whole_or_not_at_all(tmp_path, monkeypatch):
    path = tmp_path / "history.db"
    fill(path)
    released, step = schema.MIGRATIONS, "ALTER TABLE runs ADD COLUMN note TEXT"
    monkeypatch.setattr(schema, "MIGRATIONS", (*released, (step, "NONSENSE")))
    with History(path) as history:
        with pytest.raises(HistoryError):
            history.runs()
        monkeypatch.setattr(schema, "MIGRATIONS", (*released, (step,)))
        assert history.clean_rounds(CODE) == {"t": 1}
        history.start_run(CODE, "record")  # only a write changes the file
    monkeypatch.undo()
    with History(path) as history, pytest.raises(HistoryError, match="Upgrade"):
        history.runs()


def test_eight_writers_share_a_new_file(tmp_path):
    path = tmp_path / "new" / "history.db"
    writers = [start_writer(path, f"w{n}", 5) for n in range(8)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    for writer in writers:
        with writer:
            assert writer.wait() == 0
    own = {f"w{n}-{number}": 1 for n in range(8) for number in range(5)}
    with History(path) as history:
        assert history.clean_rounds(CODE) == {"shared": 40, **own}


def test_a_killed_writer_loses_no_finished_trace(tmp_path):
    path = tmp_path / "history.db"
    for finished in (1, 4, 9):
        with start_writer(path, f"w{finished}", 10**9) as writer:
            writer.stdin.close()
            for _ in range(finished + 1):
                writer.stdout.readline()
            writer.kill()
        with History(path) as history:
            assert len(history.traces(f"w{finished}")) >= finished


def test_a_write_that_fails_leaves_no_trace_of_its_tests(tmp_path):
    with History(tmp_path / "history.db") as history:
        run = history.start_run(CODE, "detect")
        with pytest.raises(AttributeError):
            history.add_traces(run, passing("lost"), None)
        history.add_traces(run, passing("kept"))
    with History(history.path) as again:
        assert again.clean_rounds(CODE) == {"kept": 1}


@pytest.mark.skipif(sys.platform == "win32", reason="needs ulimit")
def test_a_full_disk_costs_a_warning_and_no_earlier_run(project):
    project.write(
        "test_a.py",
        """
        import pytest
        @pytest.mark.parametrize("n", range(40), ids=lambda n: str(n) * 5000)
        def test_many(n): pass
        """,
    )
    project.commit()
    path = project.outside / "history.db"
    fill(path)
    blocks = path.stat().st_size // 512 + 1
    result = project.shell(
        f"ulimit -f {blocks}; pytest -s -p no:cacheprovider --flake-record --flake-db={path}"
    )
    assert result.code == 0, result.out
    assert result.out.count("the disk has room") == 1
    with History(path) as history:
        assert history.clean_rounds(CODE) == {"t": 1}


@pytest.mark.slow
def test_a_lock_is_waited_for_once_and_the_writes_follow_when_it_lifts(project):
    project.write("test_books.py", BOOKS_TEST)
    project.commit()
    result = project.pytest()
    assert result.code == 0, result.out
