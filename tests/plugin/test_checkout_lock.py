"""Runs in one checkout take turns with a detection."""

import contextlib
import signal
import sys
import time

import pytest
from support import BIN

DETECT = ("--flake-detect=2", "--flake-no-probes", "--flake-no-diagnose")
SCRATCH = """
    import os, time
    from pathlib import Path
    from script import count

    def test_scratch():
        Path("scratch").touch(exist_ok=False)
        count("begun")
        try:
            while "HOLD" in os.environ and not Path(os.environ["COUNTERS"], "gate").exists():
                time.sleep(0.01)
        finally:
            Path("scratch").unlink()
"""


@pytest.fixture
def project(project):
    project.write("test_a.py", SCRATCH)
    project.write("conftest.py", "import os, script\nscript.count(os.getenv('HOLD', 'imported'))")
    project.commit()
    return project


def open_gate(project):
    (project.outside / "counters/gate").touch()


@contextlib.contextmanager
def held_by(project, *options):
    """A run that stays in its test until the gate opens."""
    with project.start(BIN / "pytest", *options, env={"HOLD": "holder"}) as first:
        try:
            while not project.counter("begun"):
                assert first.poll() is None
                time.sleep(0.01)
            yield first
        finally:
            open_gate(project)
            first.communicate()


def waiting(project, *command):
    process = project.start(*command)
    assert b"waiting for another run" in process.stderr.readline()
    return process


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (DETECT, ("pytest", *DETECT)),
        (DETECT, ("pytest", "--flake-retry=1")),
        (DETECT, ("pytest", "--flake-record")),
        (DETECT, ("flakedetect", "why", "test_scratch", "--flake-no-probes", "--flake-detect=2")),
        (("--flake-record",), ("pytest", *DETECT)),
    ],
    ids=["detect", "retry", "record", "why", "after-record"],
)
def test_the_second_run_waits_and_nothing_is_flaky(project, first, second):
    with held_by(project, *first) as holder:
        process = waiting(project, *second)
        assert "--flake-record" in second or project.counter("imported") == 0
    output, _ = process.communicate()
    assert (holder.returncode, process.returncode) == (0, 0), output
    assert project.flakedetect("show", "test_scratch", "--json").json()["status"] == "clean"
    assert project.git("status", "--porcelain") == ""


def test_the_wait_ends_at_an_interrupt_at_the_budget_and_at_the_holders_death(project):
    with held_by(project, *DETECT) as holder:
        for options in (DETECT, ["--flake-record"]):
            process = waiting(project, "pytest", *options)
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate()
            assert (process.returncode, b"Traceback" in errors) == (2, False), errors
        late = project.pytest(*DETECT, "--flake-budget=0.2")
        assert (late.code, "--flake-budget ran out while waiting" in late.out) == (4, True)
        process = waiting(project, "pytest", *DETECT, "-k", "nothing")
        holder.kill()
        process.communicate()
        assert process.returncode == pytest.ExitCode.NO_TESTS_COLLECTED


def test_recorded_runs_do_not_wait_for_each_other(project):
    with held_by(project, "--flake-record"):
        assert "waiting" not in project.pytest("--flake-retry=1", "-k", "nothing").out


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_pytest_that_a_test_starts_does_not_wait_for_its_parent(project):
    project.write("inner.py", "def test_inner(): pass")
    project.write(
        "test_a.py",
        """
        import os, subprocess, pytest
        @pytest.mark.parametrize("dropped", ["nothing", "FLAKEDETECT"])
        def test_outer(dropped):
            kept = {k: v for k, v in os.environ.items() if not k.startswith(dropped)}
            subprocess.run(["pytest", "inner.py", "--flake-record"], env=kept, check=True)
        """,
    )
    assert project.detect(1).code == 0
