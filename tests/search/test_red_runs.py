"""From one red run to its cause: `why --from`, the parallel partner and remembered options."""

import shutil
import socket

import pytest
from fake_engine import FakeEngine, detect

from pytest_flakedetect.history import History, red_runs

QUICK = ("--", "--flake-no-probes", "--flake-detect=1")
# No search would guess this order or this minute.
HIDDEN = """
    from datetime import datetime
    ran = []
    def test_victim(): assert ran != ["b", "a"]
    def test_a(): ran.append("a")
    def test_cleaner(): ran.clear()
    def test_b(): ran.append("b")
    def test_c(): ran.append("c")
    def test_due(): assert f"{datetime.now():%H:%M %d %B %Y}" != "03:17 05 March 2024"
"""
LOG = "".join(
    f"2024-03-05T03:17:02.0000000Z [gw{worker}] [ 50%] {word} test_a.py::test_{name}\n"
    for worker, word, name in [
        (0, "PASSED", "b"),
        (1, "PASSED", "cleaner"),
        (0, "PASSED", "a"),
        (0, "FAILED", "victim"),
        (1, "FAILED", "due"),
        (1, "FAILED", "gone"),
    ]
)


def test_every_failure_in_a_log_gets_its_cause(project):
    project.write("test_a.py", HIDDEN)
    project.write("ci.log", LOG)
    result = project.flakedetect("why", "--from", "ci.log", "--json", "--flake-provoke=clock")
    victim, due = result.json()
    assert victim["culprits"] == ["test_a.py::test_b", "test_a.py::test_a"]
    assert due["conditions"] == {"clock": "2024-03-05T03:17:02"}
    assert "did not tell the hash seed (set PYTHONHASHSEED" in result.stderr
    assert "does not collect them here:\n  test_a.py::test_gone" in result.stderr


@pytest.mark.slow
def test_an_imported_failure_gives_its_time(project):
    project.write("test_a.py", HIDDEN)
    commit = project.commit()
    report = project.outside / "ci.xml"
    report.write_text(
        '<testsuite timestamp="2024-03-05T03:15:02Z">'
        '<testcase classname="test_a" name="test_c" time="120"/>'
        '<testcase classname="test_a" name="test_due"><failure/></testcase></testsuite>'
    )
    assert project.flakedetect("import", report, "--commit", commit).code == 0
    notes = project.flakedetect("why", "test_due", "--json", *QUICK).json()["notes"]
    assert notes[0].endswith("its order (1 test before it), the time 2024-03-05T03:17:02")


@pytest.mark.slow
def test_dots_are_read_in_the_order_of_pytest_randomlys_seed(project):
    project.plugins.append("randomly")
    tests = "".join(f"def test_{n}(): ran.append({n})\n" for n in range(8))
    project.write("test_a.py", f"ran = []\n{tests}def test_victim(): print(ran); assert not ran")
    log = project.pytest("-p", "randomly", "--randomly-seed=7").stdout
    before = len(log.partition("assert not [")[2].partition("]")[0].split(","))
    project.write("ci.log", log)
    notes = project.flakedetect("why", "victim", "--from=ci.log", "--json", *QUICK).json()["notes"]
    assert before > 1
    assert (
        f"taken from the red run: its order ({before} tests before it), --randomly-seed=7" in notes
    )


def test_a_failure_that_does_not_recur_and_a_file_without_one_are_said_to_be_so(project):
    project.write("test_a.py", "def test_a(): pass\ndef test_b(): pass")
    project.write("ci.log", "FAILED test_a.py::test_a - OSError: disk full")
    result = project.flakedetect("why", "test_a.py::test_a", "--from=ci.log", *QUICK)
    assert "its failure did not recur: OSError: disk full" in result.stdout
    assert "did not tell the order in its process (keep the log of pytest -v)" in result.stdout
    other = project.flakedetect("why", "test_b", "--from=ci.log")
    assert (other.code, "is not among the failures" in other.stderr) == (2, True)


# Each waits for the other, so with enough patience they always meet.
WAITING = """
    import os, socket, time
    from pathlib import Path
    def soon(happened):
        end = time.monotonic() + float(os.environ.get("PATIENCE", 0.2))
        while not happened() and time.monotonic() < end:
            time.sleep(0.005)
        return happened()
"""
PATIENT = {"PATIENCE": "60"}


@pytest.mark.long
def test_the_partner_and_the_file_are_named_and_the_replay_shows_them(project):
    project.write(
        "test_a.py",
        WAITING
        + """
    picture = Path("picture.txt")
    def test_badge():
        picture.write_text("round")
        try:
            assert not soon(lambda: picture.read_text() != "round")
        finally:
            picture.unlink()
    def test_poster():
        if soon(lambda: picture.exists() and picture.read_text()):
            open(picture, "r+").write("square")
        else:
            picture.touch(); picture.unlink(missing_ok=True)
    """,
    )
    assert project.pytest("-n2", "--flake-record", env=PATIENT).code == 1
    entry = project.flakedetect("why", "test_badge", "--json", *QUICK).json()
    assert (entry["verdict"], entry["cause"]) == ("fragile", "not-parallel-safe")
    assert (entry["culprits"], entry["state"]) == (["test_a.py::test_poster"], ["picture.txt"])
    assert "1 failed, 1 passed" in project.shell(entry["replay"], env=PATIENT).out


def test_detection_names_the_neighbour_that_it_has_proved():
    def badge(process):
        return "a::poster" not in process.beside

    class WithSpans(FakeEngine):
        def run(self, job, deadline=None, beside=()):
            result = super().run(job, deadline, beside)
            result.spans = dict.fromkeys(job.tests, (0.0, 1.0))
            return result

    report, _ = detect(WithSpans({"a::badge": badge, "a::poster": lambda process: True}, slots=2))
    finding = report.findings[0]
    assert (finding.cause, finding.culprits) == ("not-parallel-safe", ("a::poster",))


@pytest.mark.long
def test_a_shared_port_is_found_from_a_log_that_names_no_neighbour(project):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = f"""
        with socket.create_server(("127.0.0.1", {port})): soon(bool)
    """
    tests = f"    def test_api():{serve}def test_idle(): pass\n    def test_web():{serve}"
    project.write("test_a.py", WAITING + tests)
    project.write("ci.log", "bringing up nodes...\n.F.\nFAILED test_a.py::test_web - OSError")
    entry = project.flakedetect("why", "test_web", "--from=ci.log", "--json", *QUICK).json()
    assert (entry["culprits"], entry["state"]) == (["test_a.py::test_api"], [f"port {port}"])


def needing_an_option(project):
    project.write(
        "app/checks/conftest.py",
        """
        import pytest
        def pytest_addoption(parser): parser.addoption("--db-name")
        @pytest.fixture(autouse=True)
        def database(request): assert request.config.getoption("db_name") == "my db"
        """,
    )
    project.write(
        "app/checks/test_a.py",
        "S = {}\ndef test_polluter(): S['x'] = 1\ndef test_victim(): assert not S",
    )
    project.commit()
    assert project.pytest("app/checks", "--db-name", "my db", "-xq", "--flake-record").code == 1


def test_the_options_of_the_run_that_saw_the_failure_are_reused(project):
    needing_an_option(project)
    project.pytest("--flake-record")  # without the option, and later
    result = project.flakedetect("why", "test_victim", "--json", cwd="app")
    assert result.json()["cause"] == "polluted"
    assert "an earlier run here: app/checks --db-name 'my db' (" in result.stderr


@pytest.mark.long
def test_fix_and_verify_reuse_them_unless_told_not_to(project):
    needing_an_option(project)
    assert project.flakedetect("fix", "test_victim", "--runs=2").code == 0
    ends_early = ("verify", "test_victim", "--base=nowhere")
    assert "--db-name" in project.flakedetect(*ends_early).stderr
    assert "--db-name" not in project.flakedetect(*ends_early, "--no-remembered-options").stderr


def test_options_never_come_from_a_copied_or_merged_history(project):
    project.write("test_a.py", "def test_a(): assert 0")
    project.pytest("--flake-record", "-Werror")
    own, merged = project.root / ".flakedetect/history.db", project.outside / "merged.db"
    assert project.flakedetect("merge", own, "--db", merged).code == 0
    found = []
    for path in (own, shutil.copy(own, project.outside), merged):
        with History(path) as history:
            found.append(red_runs.own_options(history, ["test_a"]))
    assert found == [[["-Werror"]], [], []]
    assert b"-Werror" not in merged.read_bytes()
