"""With no option, detection changes nothing that N plain runs would not."""

import os
import time

import pytest
from guarding import (
    lasting_server,
    make_database,
    needs_kernel,
    rows_of,
    state_of,
    without_the_kernel,
    write_clean_up,
)
from support import wait_until_gone

LEAP_DAY_BUG = """
import datetime
def test_anniversary():
    today = datetime.date.today()
    assert (today.month, today.day) != (2, 29)
"""
pytestmark = pytest.mark.skipif(time.localtime()[1:3] == (2, 29), reason="today is the bad day")


@pytest.mark.parametrize("kernel", [True, False])
def test_old_files_are_purged_only_in_a_copy(project, isolation, kernel):
    if not kernel:
        without_the_kernel(project)
    draft = project.write("uploads/draft.txt", "saved today")
    write_clean_up(project, "os.remove('uploads/draft.txt')")
    result = project.detect_by_default(1, isolation, "--flake-provoke=clock")
    assert (result.verdicts, draft.exists()) == ({"test_cleans_up": "passed"}, True)
    assert result.report["probes"]["withheld"] == 0


def test_a_cache_is_not_stamped_with_a_false_date(project):
    project.write(
        "test_a.py",
        """
        import pathlib, time
        def test_token_is_valid(cache):
            stamp, now = pathlib.Path(__file__).with_name("issued"), time.time()
            if not stamp.exists() or float(stamp.read_text()) + 3600 < now:
                stamp.write_text(str(now))
            cache.set("app/issued", max(now, cache.get("app/issued", 0)))
            assert max(float(stamp.read_text()), cache.get("app/issued", 0)) <= now
        """,
    )
    assert project.detect_by_default(2).verdicts == {"test_token_is_valid": "passed"}
    assert project.pytest().code == 0


@needs_kernel
def test_a_refusal_in_a_child_is_counted_and_is_no_finding(project, tmp_path):
    (kept := tmp_path / "kept").mkdir()
    (kept / "file").write_text("mine")
    write_clean_up(project, f"subprocess.run(['rm', {str(kept / 'file')!r}], check=True)")
    project.write("test_b.py", LEAP_DAY_BUG)
    before, result = state_of(kept), project.detect_by_default(1)
    assert result.verdicts == {"test_cleans_up": "passed", "test_anniversary": "fragile"}
    assert state_of(kept) == before
    assert result.report["probes"]["withheld"] > 0
    (line,) = [line for line in result.out.splitlines() if "withheld" in line]
    assert f"test_cleans_up, which would change {kept / 'file'}" in line
    assert "clock settings" not in result.out


def test_a_file_whose_import_is_refused_costs_no_other_file_its_probes(project, tmp_path):
    log = tmp_path / "imports.log"
    project.write(
        "test_a.py",
        f"""
        import time
        print(time.gmtime().tm_year, time.gmtime().tm_yday, file=open({str(log)!r}, "a"))
        def test_reads(): time.time()
        """,
    )
    project.write("test_b.py", LEAP_DAY_BUG)
    result = project.detect_by_default(1, "--flake-provoke=clock")
    assert result.verdicts == {"test_reads": "passed", "test_anniversary": "fragile"}
    assert len(set(log.read_text().splitlines())) <= 2  # midnight may really pass


def test_a_log_that_was_opened_at_import_gets_no_false_date(project):
    project.write("conftest.py", "import logging\nLOG = logging.FileHandler('app.log').stream")
    write_clean_up(project, "import conftest; print('later', file=conftest.LOG, flush=True)")
    assert project.detect_by_default(1).code == 0
    assert project.read("app.log") == ""


UNIQUE_KEYS = """
import os, random, sqlite3, threading, time, uuid, pytest

def connect():
    return sqlite3.connect(os.environ["DATABASE"], isolation_level=None)

@pytest.fixture(scope="session")
def shared():
    return connect()

def insert(database, value):
    database.execute("INSERT INTO rows VALUES (?)", [value])

def test_random(shared): insert(shared, f"random {random.getrandbits(64)}")
def test_uuid(shared): insert(shared, f"uuid {uuid.uuid4()}")
def test_dated():
    insert(connect(), f"dated {time.time() > float(os.environ['TOMORROW'])} {uuid.uuid4()}")
def test_threads():
    insert(connect(), f"threads {uuid.uuid4()}")
    threading.Thread(target=time.sleep, args=[0]).start()
"""


@pytest.mark.parametrize("kernel", [True, False])
def test_a_lasting_database_gets_no_sweep_and_at_most_4n_further_runs(project, tmp_path, kernel):
    if not kernel:
        without_the_kernel(project)
    make_database(database := tmp_path / "dev.db")
    project.write("test_a.py", UNIQUE_KEYS)
    variables = {"DATABASE": str(database), "TOMORROW": str(time.time() + 86_400)}
    result = project.detect_by_default(3, env=variables)
    assert set(result.verdicts.values()) == {"passed"}
    rows = rows_of(database)
    for name in ("random", "uuid", "dated False", "threads"):
        assert 3 < sum(row.startswith(name) for row in rows) <= 3 + 4 * 3
    assert not [row for row in rows if "True" in row]
    assert f"--flake-disposable={database}" in result.out
    # Which other tests reach their limit too depends on how quickly an interpreter starts.
    assert "withheld further experiments from test_a.py::test_" in result.out


@needs_kernel
def test_a_connection_that_a_test_leaves_open_rations_the_later_ones(project):
    with lasting_server() as (port, _):
        project.write(
            "test_a.py",
            f"""
            import functools, socket, threading, time
            from script import count

            @functools.cache
            def client():
                connection = socket.create_connection(("localhost", {port}))
                connection.send(b"hello")
                return connection

            def test_first(): client()
            def test_second():
                client(), count("second")
                threading.Thread(target=time.sleep, args=[0]).start()
            """,
        )
        assert project.detect_by_default(1).code == 0
    assert project.counter("second") <= 1 + 4


@needs_kernel
def test_rows_on_a_postgresql_server_stay(project, postgres):
    import psycopg

    project.env["DSN"] = postgres
    write_clean_up(
        project,
        "import psycopg; psycopg.connect(os.environ['DSN'], autocommit=True)"
        ".execute('DELETE FROM kept')",
    )
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 1 AS n")
        result = project.detect_by_default(1)
        assert connection.execute("SELECT n FROM kept").fetchall() == [(1,)]
    assert (result.code, "would use the server at" in result.out) == (0, True)


@pytest.mark.long
def test_a_date_fault_in_a_test_that_writes_is_found_in_a_real_checkout(project):
    project.write(".gitignore", "data/\nnode_modules/\n.venv/\n*.log\n")
    project.write("node_modules/tool/index.js", "code")
    project.write(".venv/pyvenv.cfg", "")
    (project.root / "data").mkdir()
    for number in range(31_000):
        os.mknod(project.root / (f"data/{number}" if number % 4 else f"{number}.log"))
    project.write(
        "src/shop.py",
        """
        import datetime, pathlib
        def save():
            today = datetime.date.today()
            pathlib.Path(__file__).with_name("saved").write_text(str(today))
            assert (today.month, today.day) != (2, 29)
        """,
    )
    project.write(
        "tests/test_a.py",
        """
        import os, shop
        def test_saves():
            assert os.path.exists("data/1") and os.path.exists("node_modules/tool/index.js")
            shop.save()
        """,
    )
    project.write("pytest.ini", "[pytest]\ntestpaths = tests\n")
    project.commit()
    # An editable install puts the folder on the path.
    (project.outside / "sitecustomize.py").write_text(
        f"import sys; sys.path.append({str(project.root / 'src')!r})"
    )
    result = project.detect_by_default(1, "--flake-provoke=clock")
    entry, saved = result.entry("test_saves"), project.read("src/saved")
    assert (entry["verdict"], entry["cause"], entry["where"]) == (
        *("fragile", "clock", "src/shop.py:3"),
    )
    replay = project.shell(entry["replay"])
    assert (replay.code, "(2, 29) != (2, 29)" in replay.out or "AssertionError" in replay.out) == (
        *(1, True),
    )
    assert project.read("src/saved") == saved
    assert saved.startswith(time.strftime("%Y"))


def test_each_probe_draws_names_of_its_own(project):
    project.write(
        "test_a.py",
        """
        import pathlib, random, threading
        def test_adds():
            with open("names", "a") as names:
                print(random.getrandbits(64), file=names)
            threading.Thread().start()
        def test_other(): pass
        """,
    )
    assert project.detect_by_default(4).code == 0
    names = project.read("names").split()
    assert len(set(names)) == len(names) > 6


def test_a_test_that_draws_names_is_still_found_to_fail_alone(project):
    project.write(
        "test_a.py",
        """
        import pathlib, random
        ran = []
        def test_first(): ran.append(1)
        def test_adds():
            pathlib.Path(f"{random.getrandbits(64)}.seg").touch(exist_ok=False)
            assert ran
        """,
    )
    assert project.detect(1, probes=True).entry("test_adds")["verdict"] == "flaky"


@needs_kernel
def test_a_child_in_a_session_of_its_own_ends_with_the_run(project, isolation):
    project.write(
        "test_a.py",
        """
        import subprocess
        def test_starts():
            child = subprocess.Popen(["/bin/sleep", "600"], start_new_session=True, env={})
            print(child.pid, file=open("pids", "a"))
        """,
    )
    assert project.detect(2, isolation).code == 0
    pids = project.read("pids").split()
    assert len(pids) == 2
    wait_until_gone(pids)


def test_forks_clean_up_what_the_standard_library_would_at_exit(project):
    project.write(
        "test_a.py",
        """
        import multiprocessing.util, tempfile
        KEPT = [tempfile.TemporaryDirectory()]
        def test_leaves():
            multiprocessing.util.get_temp_dir()
            KEPT.append(tempfile.TemporaryDirectory())
            open(f"{KEPT[0].name}/file", "w")
        """,
    )
    assert project.detect(3, "--flake-vary=order").code == 0
    assert os.listdir(project.env["TMPDIR"]) == []
