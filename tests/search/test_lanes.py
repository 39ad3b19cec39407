"""Rounds run side by side by default, where that is safe, and that never makes a finding."""

import itertools
import re
import socket

import pytest
from fake_engine import FakeEngine, detect

from pytest_flakedetect.engine import system

TEST = "a.py::test_a"


def run(body, seconds=1.0):
    engine = FakeEngine({TEST: body, "a.py::test_sound": lambda process: True})
    engine.may_open_lanes, engine.test_seconds = True, seconds
    report, _ = detect(engine, rounds=8)
    return engine, report, report.findings[0]


def test_a_failure_that_only_our_lanes_bring_is_no_finding():
    engine, report, finding = run(lambda process: not process.beside)
    assert (engine.has_lanes, finding.verdict.value, finding.failures) == (True, "passed", 0)
    assert "~" in finding.strip
    assert [TEST in each and "-n 0" in each for each in report.warnings] == [True]


def test_a_rare_failure_that_happened_to_come_in_a_lane_still_counts():
    runs = itertools.count()

    def fails_in_a_lane_and_once_much_later(process):
        return next(runs) != 20 and not process.beside

    _, report, finding = run(fails_in_a_lane_and_once_much_later)
    assert (finding.verdict.value, report.warnings) == ("flaky", [])


def test_a_quick_suite_keeps_to_one_lane():
    engine, _, _ = run(lambda process: True, seconds=0.001)
    assert not engine.has_lanes


@pytest.mark.parametrize(
    ("group", "files"),
    [
        ("0::/job", {"job/cpu.max": "100000 100000"}),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "100000"}),
    ],
)
def test_a_containers_share_of_the_cores_is_respected(tmp_path, group, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": group}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert system.usable_cores(str(tmp_path)) == 1


QUIET = ("--flake-vary=none", "--flake-provoke=none")
# It is always broken, and its messages tell where its rounds ran.
WITNESS = """
    import os, time
    def test_witness():
        time.sleep(0.3)
        assert 0, f"{os.getppid():_} {os.fstat(1).st_ino:_} {'copy-' not in os.getcwd()}"
    """
TAKES_A_FILE = """
    import os, time
    def take():
        with open("busy", "x"):
            time.sleep(0.05)
        os.remove("busy")
    """
needs_two_cores = pytest.mark.skipif(system.usable_cores() < 2, reason="copies get a core each")


def places(project, *options, rounds=8):
    """The result; and of each round its interpreter, capture file, and if it is the project."""
    project.write("test_witness.py", WITNESS)
    result = project.detect(rounds, *QUIET, *options, probes=True)
    messages = str(result.entry("test_witness")["errors"])
    return result, set(re.findall(r"(\d[\d_]*) (\d[\d_]*) (True|False)", messages))


def test_each_lane_has_an_interpreter_and_captures_output_of_its_own(project):
    interpreters, captures, in_project = map(set, zip(*places(project)[1], strict=True))
    assert (len(interpreters) > 1, len(captures), in_project) == (True, len(interpreters), {"True"})


@pytest.mark.parametrize("option", ["-n0", "--flake-disposable=localhost:5"])
def test_there_are_no_lanes_if_the_user_says_so_or_names_something_shared(project, option):
    assert len(places(project, option)[1]) == 1


def test_a_test_that_connects_to_a_lasting_server_allows_no_lanes(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"socket.create_connection({server.getsockname()}).close()"
        project.write("test_a.py", f"import socket\ndef test_a(): {connect}")
        assert len(places(project)[1]) == 1


@pytest.mark.parametrize(("event", "is_first"), [("harmless", False), ("ctypes.dlopen", True)])
def test_watching_comes_before_the_lanes_only_if_code_may_connect_unseen(project, event, is_first):
    project.write("test_a.py", f"import sys\ndef test_a(): sys.audit({event!r}, 'libpq.so')")
    result, seen = places(project)
    assert (len(seen) > 1, "watching what the tests touch" in result.out) == (True, is_first)


def test_tests_that_use_one_file_take_turns(project):
    project.write("taking.py", TAKES_A_FILE)
    project.write("test_a.py", "from taking import take as test_a, take as test_b")
    result, seen = places(project)
    assert len(seen) > 1
    assert (result.entry("test_a")["runs"], result.verdicts["test_b"]) == (8, "passed")


@needs_two_cores
def test_a_shared_fixture_that_keeps_a_file_sends_the_lanes_into_copies(project):
    source = """
        import os, pytest
        @pytest.fixture(scope="session", autouse=True)
        def busy():
            with open("busy", "x"):
                yield
            os.remove("busy")
        """
    project.write("conftest.py", source)
    project.write("test_a.py", "def test_a(): pass")
    result, seen = places(project)
    assert {in_project for *_, in_project in seen} == {"True", "False"}
    assert (result.entry("test_a")["runs"], result.verdicts["test_a"]) == (8, "passed")
    assert not (project.root / "busy").exists()


@needs_two_cores
def test_a_lane_in_a_copy_collects_once_although_the_session_opens_a_database(project):
    conftest = """
        import os, sqlite3
        def pytest_sessionstart(session):
            session.config.database = sqlite3.connect("test.db")
            session.config.database.execute("CREATE TABLE rows (n)")
        def pytest_sessionfinish(session):
            session.config.database.close()
            os.remove("test.db")
        """
    source = """
        import os
        COLLECTED_IN = os.getpid()
        def test_rows(pytestconfig):
            pytestconfig.database.execute("INSERT INTO rows VALUES (1)")
            assert pytestconfig.database.execute("SELECT n FROM rows").fetchall() == [(1,)]
            pytestconfig.database.rollback()
        def test_place():
            assert 0, "collected here" if COLLECTED_IN == os.getpid() else "collected before"
        """
    project.write("conftest.py", conftest)
    project.write("test_a.py", source)
    result, _ = places(project)
    assert (result.verdicts["test_rows"], result.entry("test_rows")["runs"]) == ("passed", 8)
    assert "collected before" in str(result.entry("test_place")["errors"])
    assert not (project.root / "test.db").exists()


def test_a_shared_fixture_that_keeps_a_port_allows_no_lanes(project):
    source = """
        import pytest, socket
        @pytest.fixture(scope="session", autouse=True)
        def server():
            with socket.socket() as finder:
                finder.bind(("127.0.0.1", 0))
                address = finder.getsockname()
            with socket.create_server(address):
                yield
        """
    project.write("conftest.py", source)
    assert len(places(project)[1]) == 1


@needs_two_cores
def test_what_piles_up_over_many_rounds_is_not_lost_in_copies(project):
    source = """
        import pathlib, time
        def test_a():
            time.sleep(0.15)
            with open("rows", "a") as rows:
                rows.write("x")
            assert len(pathlib.Path("rows").read_text()) < 6
        """
    project.write("test_a.py", source)
    project.write("rows", "")
    assert project.detect(16, *QUIET, probes=True).verdicts == {"test_a": "flaky"}
