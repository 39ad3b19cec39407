"""Nothing of the user's is moved, deleted or overwritten, and we cause nothing that we report."""

import os
import signal
import socket
import subprocess
from contextlib import closing

import pytest
from support import BIN, wait_until_gone

ORDER = "--flake-vary=order"
BACKUP = """
    import os, pytest
    @pytest.fixture(scope="{scope}")
    def empty_database():
        os.replace("dev.db", "dev.db.bak")
        open("dev.db", "w").close()
        yield
        os.replace("dev.db.bak", "dev.db")
    def test_database(empty_database): {body}
    def test_other(empty_database): sum(range(2_000_000))
"""


def test_a_folder_that_a_test_made_stays_in_place_through_every_trial(project):
    project.write(
        "test_a.py",
        """
        import os
        from script import count
        def test_export():
            os.makedirs("out", exist_ok=True)
            # Stands for an editor that saves into the project while each trial runs.
            saved = os.environ["SAVE_TO"].replace("|", "/") + f"/{count('saved')}"
            os.system(f"echo work > {saved}")
            assert not os.path.exists("out/report.csv")
            open("out/report.csv", "w").close()
        """,
    )
    out = project.root / "out"
    env = {"SAVE_TO": str(out).replace("/", "|")}
    entry = project.detect(3, ORDER, diagnose=True, env=env).entry("test_export")
    assert (entry["cause"], entry["state"]) == ("leftover-files", ["out"])
    assert len(list(out.iterdir())) == project.counter("saved") + 1


def test_a_folder_that_a_test_rebuilds_stays_as_committed(project):
    project.write("generated/schema.json", "{}\n")
    project.write(
        "test_a.py",
        """
        import os, pathlib, shutil
        seen = []
        def test_regenerate():
            shutil.rmtree("generated")
            os.mkdir("generated")
            seen.append(1)
            assert len(seen) == 1
            pathlib.Path("generated/schema.json").write_text("{}\\n")
        """,
    )
    project.commit()
    result = project.detect(2, ORDER, probes=True)
    assert result.entry("test_regenerate")["cause"] == "not-idempotent"
    assert project.git("status", "--porcelain") == ""


@pytest.mark.parametrize("scope", ["function", "session"])
def test_a_test_that_writes_into_the_project_never_overlaps_itself(project, scope):
    project.write("dev.db", "precious")
    project.write("test_a.py", BACKUP.format(scope=scope, body="sum(range(9_000_000))"))
    selection = "test_database" if scope == "function" else "test"
    result = project.detect(4, "-n", "2", ORDER, "-k", selection)
    assert (project.read("dev.db"), result.entry("database")["outcomes"]) == ("precious", "....")


def test_a_timeout_lets_fixtures_tear_down(project, isolation):
    project.write("dev.db", "precious")
    project.write("test_a.py", BACKUP.format(scope="function", body="os.read(os.pipe()[0], 1)"))
    result = project.detect(1, isolation, "--flake-timeout=1", "-k", "test_database")
    assert (project.read("dev.db"), result.verdicts["test_database"]) == ("precious", "broken")


WAITS = """
    import os, socket
    from script import count
    def wait():
        if count("wait") == 1:
            with socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))) as link:
                link.sendall(b"%d\\n" % os.getpid())
                link.recv(1)
"""


@pytest.fixture
def waiting_round(project):
    """Starts detection, and gives its process, the waiting round's id, and the link to that."""
    project.write("waits.py", WAITS)
    with closing(socket.create_server(("127.0.0.1", 0))) as server:
        server.settimeout(120)

        def start(*options):
            flags = ["--flake-detect=2", "--flake-no-probes", ORDER, *options]
            port = {"PORT": str(server.getsockname()[1])}
            process = project.start(BIN / "pytest", *flags, env=port)
            link = server.accept()[0]
            return process, int(link.recv(100)), link

        yield start


@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGKILL])
def test_fixtures_tear_down_when_pytest_is_ended(project, waiting_round, ending):
    project.write("dev.db", "precious")
    project.write("test_a.py", BACKUP.format(scope="function", body="import waits; waits.wait()"))
    process, round_id, link = waiting_round()
    with process, link:
        process.send_signal(ending)
        process.communicate()
        wait_until_gone([round_id])
    assert project.read("dev.db") == "precious"


def test_a_round_that_is_killed_from_outside_charges_no_test(project, waiting_round, isolation):
    project.write("test_a.py", "from waits import wait\ndef test_sound(): wait()")
    process, round_id, link = waiting_round(isolation)
    with process, link:
        os.kill(round_id, signal.SIGKILL)
        output = process.communicate()[0].decode()
    assert (process.returncode, "no failure in 2 runs" in output) == (0, True)
    assert "killed from outside during test_a.py::test_sound" in output


def test_ctrl_z_stops_the_rounds_and_their_timeout(project, waiting_round):
    project.write("test_a.py", "from waits import wait\ndef test_sound(): wait()")
    process, round_id, link = waiting_round("--flake-timeout=4")
    with process, link:
        process.send_signal(signal.SIGTSTP)
        os.waitpid(process.pid, os.WUNTRACED)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(5)
        state = project.run("ps", "-o", "stat=", "-p", round_id).stdout
        link.sendall(b".")
        process.send_signal(signal.SIGCONT)
        process.communicate()
    assert (state[0], process.returncode) == ("T", 0)


@pytest.mark.long
def test_a_file_that_no_copy_can_hide_is_a_lead_and_is_left(project):
    marker = project.outside / "marker"
    project.write("test_a.py", f"def test_a(): open({str(marker)!r}, 'x').close()")
    entry = project.detect(2, ORDER, diagnose=True).entry("test_a")
    assert (entry["cause"], marker.exists()) == ("unknown", True)
    assert any("a lead" in note and str(marker) in note for note in entry["notes"])


def test_why_holds_no_failure_of_a_fork_against_a_bystander(project):
    project.write(
        "test_a.py",
        """
        import os
        PID = os.getpid()
        def test_same_process(): assert PID == os.getpid()
        def test_sound(): pass
        """,
    )
    project.commit()
    project.flakedetect("why", "test_sound", "--", "--flake-no-probes", "--flake-detect=2")
    project.pytest("--flake-record")
    assert "test_same_process" not in project.flakedetect("top").out


def test_a_draw_at_import_varies_with_the_random_seed_alone(project):
    project.write(
        "test_a.py", "import random\nDRAW = random.random()\ndef test_a(): assert DRAW < 0.5"
    )
    assert project.detect(5, "--flake-vary=random").verdicts == {"test_a": "flaky"}


@pytest.mark.parametrize(
    "options", [["--flake-budget=4"], pytest.param([], marks=pytest.mark.long)], ids=str
)
def test_a_lock_taken_at_import_is_named(project, options):
    lock = "import fcntl\nLOCK = open('lock', 'w')\nfcntl.flock(LOCK, fcntl.LOCK_EX)"
    project.write("conftest.py", lock)
    project.write("test_a.py", "def test_a(): pass")
    result = project.detect(2, *options)
    assert (result.code, "may still hold this" in result.out) == (1, True)
    assert "at conftest.py:3" in result.out


def test_controls_begin_no_round_after_the_budget(project):
    project.write(
        "test_a.py",
        """
        import time
        from script import count
        def test_outlasts_the_budget(): count("slow"); time.sleep(6)
        def test_fails(): open("made", "x").close(); assert False
        """,
    )
    project.detect(5, ORDER, "--flake-budget=6")
    assert project.counter("slow") == 1


def test_coverage_run_reports_what_a_plain_run_does(project):
    project.write("lib.py", "def used(flag):\n    if flag:\n        return 1\n    return 2\n")
    project.write("test_a.py", "def test_a():\n    import lib\n    assert lib.used(1)\n")

    def total(*options):
        run = ("coverage", "run", "--branch", "--include=lib.py", "-m", "pytest", *options)
        assert project.run(*run).code == 0
        return project.run("coverage", "report").out

    assert total("--flake-detect=2", ORDER, "--flake-no-probes") == total()


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "os._exit(3)"])
def test_a_crash_later_in_the_round_hides_no_leftover_files(project, ending):
    project.write(
        "test_a.py",
        f"""
        import os
        def test_export(): os.mkdir("exported")
        def test_crash(): {ending}
        def test_last(): pass
        """,
    )
    entry = project.detect(2, "--flake-vary=none", diagnose=True).entry("test_export")
    assert (entry["verdict"], entry["cause"]) == ("flaky", "leftover-files")
