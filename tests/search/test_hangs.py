"""A deadlock, or an experiment that hangs, does not cost a whole timeout."""

import sys

import pytest

# The first round keeps this order, so only an experiment runs the second test alone.
HANGS_ALONE = """
import script, time
ran = []
def test_first(): ran.append(1)
def test_second():
    if not ran:
        script.count("hung")
        time.sleep(3600)
"""

IMPATIENT = """
from pytest_flakedetect.engine import process_run
process_run.EXPERIMENT_SECONDS = 1
"""


def test_a_test_that_hangs_only_in_an_experiment_is_given_up_and_named(project):
    project.write("conftest.py", IMPATIENT)
    project.write("test_a.py", HANGS_ALONE)
    result = project.detect(1, "--flake-vary=order", probes=True)
    assert (result.entry("test_second")["verdict"], result.code) == ("passed", 0)
    assert "did not end in an experiment" in result.out
    assert "test_a.py::test_second" in result.out.partition("did not end")[2]


def detect_with_a_second_run_that(project, waits):
    project.write(
        "conftest.py", "from pytest_flakedetect.engine import hangs\nhangs.NAMED_SECONDS = 0.1"
    )
    source = f"""
        import script, signal, subprocess, threading
        def wait_for(event):
            event.wait()
        def test_a():
            done = threading.Event()
            if script.count("runs") == 2:
                {waits}
                done.wait()
        def test_b(): pass
        """
    project.write("test_a.py", source)
    return project.detect(2, "--flake-vary=none")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_deadlock_in_a_round_fails_without_its_timeout_and_shows_each_thread(project):
    waits = "threading.Thread(target=wait_for, args=[done], daemon=True).start()"
    result = detect_with_a_second_run_that(project, waits)
    assert [result.entry(test)["outcomes"] for test in ("test_a", "test_b")] == [".F", ".."]
    assert "Hang: every thread waits, and none is left to wake it   (test_a.py:8)" in result.out
    assert ("line 3 in wait_for" in result.out, "_multicall" in result.out) == (True, False)


@pytest.mark.parametrize(
    "waits",
    [
        "threading.Timer(1, done.set).start()",
        "signal.signal(signal.SIGALRM, lambda *_: done.set()); signal.alarm(1)",
        "signal.signal(signal.SIGUSR1, lambda *_: done.set()); "
        "subprocess.Popen('sleep 1; kill -USR1 $PPID', shell=True)",
    ],
    ids=["timer", "alarm", "child"],
)
def test_a_long_wait_that_something_will_end_is_no_deadlock(project, waits):
    assert detect_with_a_second_run_that(project, waits).entry("test_a")["outcomes"] == ".."
