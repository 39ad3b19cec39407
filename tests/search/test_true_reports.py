"""With no option, what detection prints is true."""

import itertools
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from fake_engine import FakeEngine, detect
from support import BIN

from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.model import Conditions, Verdict
from pytest_flakedetect.reports import progress

BROKER = """
import pytest
from script import count

@pytest.fixture(scope="session", autouse=True)
def broker():
    if count("starts") in (2, 4):
        raise ConnectionError("the broker was not ready")
"""
TWELVE = "import pytest\n@pytest.mark.parametrize('n', range(12))\ndef test_batch(n): pass"
HANGS_ALONE = """
import pathlib, threading
from script import count
READY = threading.Event()

def test_starts(): READY.set()
def test_waits():
    count("waits")
    READY.wait(3600)
"""


@pytest.mark.long
def test_a_fixture_that_sometimes_fails_is_one_finding(project):
    project.write("conftest.py", BROKER)
    project.write("test_a.py", TWELVE)
    result = project.detect_by_default(4)
    (shared,) = result.report["shared_failures"]
    assert (shared["id"], shared["verdict"], result.code) == ("broker", "flaky", 1)
    assert set(result.verdicts.values()) == {"passed"}
    assert "outage" not in result.out
    top = project.flakedetect("top").out
    assert ("No flaky or failing test" in top, "1. broker" in top) == (True, True)


def test_a_fixture_that_fails_only_in_probes_is_one_finding_too():
    def test_that_fails_once():
        runs = itertools.count(1)
        return lambda process: next(runs) != 4  # after two rounds and the watched one

    engine = FakeEngine({f"a.py::test_{n}": test_that_fails_once() for n in range(3)})
    engine.failed_fixtures = {f"call|Error|{test}": "broker" for test in engine.tests}
    report, _ = detect(engine, rounds=2)
    assert [each.test for each in report.shared_failures] == ["broker"]
    assert {each.verdict for each in report.findings} == {Verdict.PASSED}


def test_a_polluter_that_breaks_a_shared_fixture_is_still_named(project):
    project.write("state.py", "LIVE = []")
    project.write("test_a.py", "import state\ndef test_pollutes(): state.LIVE.append(1)")
    project.write(
        "test_b.py",
        """
        import pytest, state
        @pytest.fixture(scope="module", autouse=True)
        def offline(): assert not state.LIVE
        def test_one(): pass
        def test_two(): pass
        """,
    )
    result = project.detect_by_default(2)
    assert result.entry("test_two")["culprits"] == ["test_a.py::test_pollutes"]
    assert result.report["shared_failures"] == []


def test_a_hang_is_named_while_it_lasts_and_again_at_the_interrupt(project):
    project.write("test_a.py", HANGS_ALONE)
    with project.start(BIN / "pytest", "--flake-detect=4", stderr=subprocess.STDOUT) as main:
        try:
            named = next(line for line in main.stdout if b"still running" in line)
            main.send_signal(signal.SIGINT)
            rest = main.communicate(timeout=project.patience)[0].decode()
        finally:
            main.kill()
    assert b"test_a.py::test_waits" in named
    assert "test_a.py::test_waits was running" in rest
    assert "at test_a.py:8" in rest
    assert "2 passed" not in rest


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_wait_that_nothing_can_end_is_explained_without_any_timeout(project):
    project.write("test_a.py", HANGS_ALONE.replace("3600", ""))
    result = project.detect_by_default(4)
    assert "test_waits hangs with no thread left to wake it" in result.out
    assert (result.code, result.entry("test_waits")["cause"]) == (1, "brittle")


@pytest.mark.long
def test_the_same_hang_is_waited_out_only_once(project):
    project.write("test_a.py", HANGS_ALONE)
    result = project.detect(3, "--flake-timeout=6")
    entry = result.entry("test_waits")
    assert (entry["verdict"], entry["outcomes"]) == ("flaky", ".FF")
    history = project.flakedetect("show", "test_waits", "--json").out
    assert "stopped early" in history


def test_an_interrupt_during_the_probes_blames_no_limit_and_claims_nothing(project):
    project.write(
        "test_a.py",
        """
        import threading, time
        from script import count
        def test_threads():
            threading.Thread().start()
            if count("runs") == 5:
                threading.Event().wait()
        """,
    )
    with project.start(BIN / "pytest", "--flake-detect=2", stderr=subprocess.STDOUT) as main:
        try:
            while project.counter("runs") < 5 and main.poll() is None:
                time.sleep(0.01)
            main.terminate()
            output = main.communicate(timeout=project.patience)[0].decode()
        finally:
            main.kill()
    assert "the interrupt stopped the experiments" in output
    assert "time limit" not in output
    assert "delay" not in output


def test_the_time_left_is_estimated_from_whole_rounds_with_their_start_ups(monkeypatch):
    lines, clock = [], SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    live = progress.LiveProgress(lines.append, is_terminal=False, width=80)
    jobs = [Job(("test",), Conditions(), round=number) for number in range(4)]
    live.rounds_begin(jobs)
    for job in jobs[:2]:
        live.executed(1)
        clock.now += 40
        live.round_ended(JobResult(job))
    assert [line for line in lines if "left" in line] == [
        "flakedetect: 2 of 4 rounds done, about 80s left\n"
    ]


@pytest.mark.long
def test_the_writer_is_named_even_if_it_comes_first(project):
    project.write(
        "test_a.py",
        """
        from pathlib import Path
        def test_writes(): Path("report.txt").touch()
        def test_reads(): assert not Path("report.txt").exists()
        def test_broken(): assert False
        """,
    )
    result = project.detect_by_default(2)
    entry = result.entry("test_reads")
    assert (entry["cause"], entry["culprits"], entry["state"]) == (
        *("leftover-files", ["test_a.py::test_writes"], ["report.txt"]),
    )
    assert result.entry("test_broken")["verdict"] == "broken"


@pytest.mark.parametrize(
    "key", ["str(uuid.uuid4())", "''.join(random.SystemRandom().choices('abcdef', k=12))"]
)
def test_cases_from_a_set_with_random_ids_are_told_apart(project, key):
    project.write(
        "test_a.py",
        f"""
        import pytest, random, uuid
        @pytest.mark.parametrize(("key", "n"), {{({key}, n) for n in range(6)}})
        def test_key(key, n): assert n % 2
        """,
    )
    result = project.detect(5)
    verdicts = {test["id"][-2]: test["verdict"] for test in result.report["tests"]}
    assert verdicts == {str(n): "passed" if n % 2 else "broken" for n in range(6)}
    replay = project.pytest("--flake-replay=1", result.entry("-4]")["id"])
    assert "1 failed" in replay.out
    assert "assert (4 % 2)" in replay.out


def test_different_errors_from_one_line_are_each_shown(project):
    project.write(
        "test_a.py",
        """
        import pytest
        @pytest.mark.parametrize("name", ["tea", "milk"])
        def test_price(name): assert {}[name]
        """,
    )
    output = project.detect(1, "--tb=no").out
    assert "KeyError: 'tea'" in output
    assert "in test_price[milk]: KeyError: 'milk'" in output


@pytest.mark.parametrize("seed", [1, 2])
def test_a_polluter_stands_beside_its_own_error(project, seed):
    project.write(
        "test_a.py",
        """
        STATE = {}
        def test_euros(): STATE["currency"] = "euros"
        def test_pounds(): STATE["currency"] = "pounds"
        def test_victim(): assert STATE.get("currency") is None
        """,
    )
    result = project.detect_by_default(8, f"--flake-seed={seed}", "--tb=no")
    entry = result.entry("test_victim")
    currency = entry["culprits"][0].rpartition("_")[2]
    assert len(entry["errors"]) == 2
    assert currency in entry["errors"][0]["message"]
    lines = result.out.splitlines()
    cause = next(n for n, line in enumerate(lines) if "fails after" in line)
    assert currency in lines[cause + 1]
    assert lines[cause + 2].startswith("  in other runs:")
