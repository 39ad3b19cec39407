"""Abuse that takes too long for every commit. Whatever the timing, nothing may be lost."""

import os
import random
import re
import resource
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import BIN, wait_until_gone

from pytest_flakedetect.history import History

QUICK = ("--flake-no-probes", "--flake-no-diagnose")
MARKING = """
    import os, subprocess
    from script import count
    def test_first():
        count("begun")
        subprocess.Popen(["sleep", "600"])
    def test_second(): assert count("flip") % 2
"""


def descendants(project):
    """The scratch project's processes, known by a variable that only they inherit."""
    marker = f"COUNTERS={project.env['COUNTERS']}\0"
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [int(path.parent.name)] * (marker.encode() in path.read_bytes())
        except OSError:
            continue
    return found


def stored_rounds(project):
    with History(project.root / ".flakedetect/history.db") as history:
        return [trace for run in history.runs() for trace in history.traces(run.uid)]


@pytest.mark.skipif(not Path("/proc/self/environ").exists(), reason="needs /proc")
@pytest.mark.parametrize("batch", range(4))
def test_kill_9_at_100_random_moments(project, batch):
    project.write("test_a.py", MARKING)
    rng = random.Random(batch)
    mode = [[], ["--flake-isolation=spawn"], ["-n", "2"], ["--flake-vary=order"]][batch]
    slots = 2 if "-n" in mode else 1
    for _ in range(25):
        begun, stored = project.counter("begun"), len(stored_rounds(project))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with project.start(BIN / "pytest", "--flake-detect=5000", *QUICK, *mode, **quiet) as main:
            # Counted in rounds, so that a slow machine is not killed only while it starts.
            rounds = rng.choice([0, 1, 2, 4, 8])
            while project.counter("begun") < begun + rounds:
                assert main.poll() is None
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.1 if rounds else 2))
            main.kill()
        wait_until_gone(descendants(project))
        traces = stored_rounds(project)[stored:]
        assert all(len(trace.executions) == 2 for trace in traces)
        assert len(traces) >= project.counter("begun") - begun - slots
    assert stored_rounds(project)


def test_eight_invocations_share_one_new_history(project):
    project.write("test_a.py", "def test_a(): pass")
    project.commit()
    command = (BIN / "pytest", "--flake-detect=5", "--flake-vary=order", *QUICK)
    for process in [project.start(*command) for _ in range(8)]:
        output, _ = process.communicate()
        assert (process.returncode, b"warning" in output) == (0, False), output
    assert len(stored_rounds(project)) == 40


def test_a_full_disk_costs_no_verdict_and_no_earlier_run(project):
    many = "import pytest\n@pytest.mark.parametrize('n', range(3000))\ndef test_long_name(n): pass"
    project.write("test_a.py", "def test_a(): pass")
    project.detect(2)
    project.write("test_b.py", many)
    limit = (project.root / ".flakedetect/history.db").stat().st_size

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    result = project.pytest(
        "--flake-detect=2", *QUICK, "-p", "no:cacheprovider", preexec_fn=fill_disk
    )
    assert (result.code, "3001 passed" in result.out) == (0, True), result.out
    assert "history.db" in result.out
    assert len(stored_rounds(project)) == 2


@pytest.mark.parametrize(
    "garbage", [b"garbage " * 500, b"SQLite format 3\0" + bytes(range(256)) * 40], ids=len
)
def test_a_history_of_garbage_is_left_as_it_is(project, garbage):
    project.write("test_a.py", "def test_a(): pass")
    history = project.write(".flakedetect/history.db", "")
    history.write_bytes(garbage)
    for flag in ("--flake-detect=2", "--flake-record", "--flake-retry=1"):
        result = project.pytest(flag, *QUICK)
        assert (result.code, "history.db" in result.out) == (0, True), result.out
    for command in ("top", "verdicts", "prune --days=1"):
        result = project.flakedetect(*command.split())
        assert (result.code, "history.db" in result.stderr) == (2, True), result.out
    assert history.read_bytes() == garbage


AWKWARD_IDS = ["a b", 'it\'s "$HOME" `x` !*', "two\nlines", "試験", "a::b]", "##[x]", "x" * 10_000]


@pytest.mark.parametrize("word", AWKWARD_IDS, ids=lambda word: ascii(word[:12]))
def test_an_awkward_id_is_diagnosed_replayed_and_remembered(project, word):
    unescaped = "disable_test_id_escaping_and_forfeit_all_rights_to_community_support"
    project.write("pytest.ini", f"[pytest]\n{unescaped} = true\n")
    project.write(
        "test_a.py",
        f"""
        import pytest
        ran = []
        pytestmark = pytest.mark.parametrize("word", [1], ids=[{word!r}])
        def test_victim(word): assert not ran
        def test_polluter(word): ran.append(1)
        """,
    )
    junit = project.outside / "junit.xml"
    result = project.detect(2, "--flake-vary=order", f"--junitxml={junit}", diagnose=True)
    entry = result.entry(f"test_victim[{word}]")
    assert entry["culprits"] == [f"test_a.py::test_polluter[{word}]"]
    (printed,) = re.findall(r"replay: +(.*)", result.out)
    assert printed == entry["replay"]
    assert "1 failed, 1 passed" in project.shell(printed).out
    assert len(list(ElementTree.parse(junit).iter("testcase"))) == 2
    assert project.flakedetect("show", "test_victim", "--json").json()["id"] == entry["id"]


def test_a_daemon_in_its_own_session_holds_up_nothing(project, isolation):
    project.write(
        "test_a.py",
        """
        import os, time
        def test_leaves_a_daemon():
            if not (child := os.fork()):
                os.setsid()
                os.fork() or time.sleep(600)
                os._exit(0)
            os.waitpid(child, 0)
        """,
    )
    try:
        result = project.detect(2, isolation, "--flake-vary=order")
        assert (result.code, result.entry("daemon")["outcomes"]) == (0, "..")
    finally:
        for daemon in descendants(project):
            os.kill(daemon, signal.SIGKILL)


UNRULY = {
    "prints 200 MB": "for _ in range(200): print('x' * 1_000_000)",
    "prints 200 MB and fails": "print('x' * 200_000_000); assert False",
    "closes its output": "sys.stdout.close(); os.close(1)",
    "replaces its output": "sys.stdout = sys.stderr = io.StringIO()",
    "reads its input": "os.read(0, 1)",
    "forks": "os.waitpid(os.fork() or os._exit(0), 0)",
    "leaves a daemon": "os.fork() or time.sleep(600)",
    "leaves a thread": "threading.Thread(target=time.sleep, args=[600]).start()",
    "deletes its folder": "os.chdir(folder := tempfile.mkdtemp()); os.rmdir(folder)",
    "freezes the clock": "time.time = time.monotonic = time.perf_counter = lambda: 0.0",
    "patches open": "mock.patch('builtins.open').start(); mock.patch('json.dumps').start()",
    "closes every descriptor": "os.closerange(3, 200)",
    "calls os._exit": "os._exit(0)",
    "calls sys.exit": "sys.exit(0)",
    "calls pytest.exit": "pytest.exit('stop', returncode=0)",
    "raises KeyboardInterrupt": "raise KeyboardInterrupt",
    "segfaults": "ctypes.string_at(0)",
}


@pytest.mark.parametrize("capture", ["fd", "no"])
@pytest.mark.parametrize("name", UNRULY)
def test_an_unruly_test_harms_no_other(project, isolation, name, capture):
    imports = (
        "import ctypes, io, os, sys, tempfile, threading, time, pytest\nfrom unittest import mock"
    )
    project.write(
        "test_a.py",
        f"{imports}\ndef test_before(): pass\ndef test_unruly():\n    {UNRULY[name]}\n"
        "def test_after(): pass\n",
    )
    result = project.detect(2, isolation, f"--capture={capture}", "--flake-vary=order")
    assert result.report, result.out[-3000:]
    assert len(result.out) < 200_000
    assert result.report["complete"]
    assert [result.entry(test)["runs"] for test in ("test_before", "test_after")] == [2, 2]
    # Plain pytest's own capturing does not survive this one either.
    if name != "closes its output":
        assert {result.verdicts["test_before"], result.verdicts["test_after"]} == {"passed"}
    wait_until_gone(descendants(project))
