"""Races between threads and tasks: found unaided, named by both lines, and always replayed."""

import json
import shutil
from pathlib import Path

import pytest

PLANTED = Path(__file__).parents[2] / "benchmarks/planted/races"
TIMING_ONLY = ("--flake-provoke=timing", "--flake-vary=none")
REGISTRY = """
    class Registry:
        made = None
        def client(self):
            if self.made is None:
                self.made = object()
            return self.made
    """
SHARES_A_CLIENT = """
    import threading
    from registry import Registry
    def clients(guard):
        registry, got = Registry(), []
        def ask():
            with guard():
                got.append(registry.client())
        threads = [threading.Thread(target=ask) for _ in range(2)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        return got
    def test_racy():
        assert len(set(clients(threading.Lock))) == 1
    def test_sound():
        lock = threading.Lock()
        assert len(set(clients(lambda: lock))) == 1
    """


@pytest.fixture
def planted(project):
    shutil.copytree(PLANTED, project.root, dirs_exist_ok=True)
    project.plugins.append("asyncio")
    return project


def replay(project, file, test, value, text=None):
    """`text` is the first line of that test, or after it, to which the value applies."""
    if text:
        lines = project.read(file).splitlines()
        start = next(n for n, line in enumerate(lines) if f"def {test}(" in line)
        value += f"@{file}:{next(n for n in range(start, len(lines)) if text in lines[n]) + 1}"
    return project.pytest("--flake-replay=1", f"--flake-with=timing={value}", f"{file}::{test}")


def test_a_race_gets_both_lines_and_its_twin_with_a_lock_stays_clean(project):
    project.write("registry.py", REGISTRY)
    project.write("test_a.py", SHARES_A_CLIENT)
    result = project.detect(1, *TIMING_ONLY, probes=True, diagnose=True)
    entry = result.entry("test_racy")
    assert (entry["cause"], entry["where"]) == ("timing", "registry.py:5")
    both = "uses `self.made` at registry.py:4 before another thread does at registry.py:5"
    assert both in result.out
    assert "ms is enough" in result.out
    assert "1 failed" in project.shell(entry["replay"]).out
    assert result.verdicts["test_sound"] == "passed"


def test_a_race_that_is_always_lost_here_is_broken_and_explained(project):
    source = """
        import sys, threading
        def test_a():
            done = []
            timer = threading.Timer(0.02 if sys.gettrace() else 60, lambda: done.append(1))
            timer.daemon = True
            timer.start()
            assert done
        """
    project.write("test_a.py", source)
    entry = project.detect(2, *TIMING_ONLY, probes=True, diagnose=True).entry("test_a")
    assert (entry["verdict"], entry["cause"]) == ("broken", "timing")
    assert "1 failed" in project.shell(entry["replay"]).out


def test_a_test_that_starts_nothing_pays_nothing(project):
    source = """
        import sys, threading
        from script import count
        def test_alone():
            if sys.gettrace(): count("alone")
        def test_with_a_thread():
            if sys.gettrace(): count("with a thread")
            thread = threading.Thread(target=int)
            thread.start()
            thread.join()
        """
    project.write("test_a.py", source)
    project.detect(1, *TIMING_ONLY, probes=True)
    assert (project.counter("alone"), project.counter("with a thread") > 1) == (0, True)


@pytest.mark.parametrize(
    ("test", "value", "text"),
    [
        ("test_loop_of_another_thread_is_running", "start:150", None),
        ("test_count_is_read_and_written_in_one_line", "middle:150#1/other", "counts.get"),
        ("test_timer_is_cancelled_in_time", "line:150#1/test", "alarm.cancel"),
        ("test_child_process_has_written_after_a_sleep", "child:2000", "child.start"),
        ("test_work_fits_into_a_short_timeout", "timer:150#1", "wait_for"),
        ("test_finished_tasks_come_in_order", "sets:newest-first", None),
    ],
)
def test_each_kind_of_hold_fails_its_race(planted, test, value, text):
    assert "1 failed" in replay(planted, "test_racy.py", test, value, text).out


def test_a_hold_does_not_undo_what_another_thread_does_to_a_shared_variable(planted):
    test = "test_closure_counts_under_a_lock"
    result = replay(planted, "test_sound.py", test, "line:150#1/other", "with lock")
    assert "1 passed" in result.out


def test_a_deadlock_fails_at_once_with_each_threads_stack_and_the_process_ends(project):
    source = """
        import threading
        def test_a():
            left, right, has_right = threading.Lock(), threading.Lock(), threading.Event()
            def backwards():
                with right:
                    has_right.set()
                    with left: pass
            with left:
                threading.Thread(target=backwards, name="clerk").start()
                has_right.wait()
                right.acquire()
            right.acquire()
        """
    project.write("test_a.py", source)
    result = replay(project, "test_a.py", "test_a", "start:150")
    assert (result.code, "every thread waits" in result.out) == (1, True)
    assert ("clerk:" in result.out, "line 7, in backwards" in result.out) == (True, True)


@pytest.mark.parametrize(
    ("condition", "ending"),
    [("not done.is_set()", "the test polls"), ("time.monotonic() < end", "1 passed")],
)
def test_a_poll_hangs_only_if_nothing_is_left_to_end_it(project, condition, ending):
    source = f"""
        import threading, time
        def test_a():
            done, end = threading.Event(), time.monotonic() + 3
            threading.Thread(target=int).start()
            while {condition}:
                time.sleep(0.01)
        """
    project.write("test_a.py", source)
    assert ending in replay(project, "test_a.py", "test_a", "start:150").out


def test_a_job_that_ends_before_its_future_is_stored_is_found(project):
    source = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        class Task:
            future = None
            def start(self, pool):
                self.future = pool.submit(lambda: self.future is not None)
        def test_a():
            with ThreadPoolExecutor(1) as pool:
                pool.submit(int).result()
                task = Task()
                task.start(pool)
                assert task.future.result()
        """
    project.write("test_a.py", source)
    result = project.pytest("--flake-replay=1", "--flake-with=timing=starter:150@test_a.py:6")
    assert "1 failed" in result.out


def test_a_stall_that_asyncios_debug_mode_logs_is_found(project):
    source = """
        import asyncio
        def test_a(caplog):
            async def main():
                await asyncio.create_task(asyncio.sleep(0))
            asyncio.run(main(), debug=True)
            assert not caplog.records
        """
    project.write("test_a.py", source)
    entry = project.detect(1, *TIMING_ONLY, probes=True).entry("test_a")
    assert (entry["verdict"], entry["conditions"]["timing"][:5]) == ("fragile", "step:")


def test_a_race_that_tracing_alone_loses_is_proved_by_a_control_with_late_threads(project):
    source = """
        import sys, threading
        def test_a():
            order = []
            thread = threading.Thread(target=order.append, args=["thread"])
            thread.start()
            thread.join(0.005 if sys.gettrace() else 0)
            order.append("test")
            thread.join()
            assert order[0] == "test" or not sys.gettrace()
        """
    project.write("test_a.py", source)
    ends = {}
    for value in ("line:150#1/test", "line:0#1/test", "line:0#1/test!"):
        ends[value] = replay(project, "test_a.py", "test_a", value, "order.append(").code
    assert list(ends.values()) == [1, 1, 0]


def test_a_control_can_give_a_slow_child_a_head_start(project):
    source = """
        import subprocess, sys, time
        def test_a():
            began = time.monotonic()
            with subprocess.Popen([sys.executable, "-S", "-c", ""]):
                assert time.monotonic() - began > 0.3
        """
    project.write("test_a.py", source)
    assert replay(project, "test_a.py", "test_a", "child:0!", "Popen").code == 0


def test_children_that_cannot_start_are_not_waited_for(project):
    source = """
        import pytest, subprocess
        def test_a():
            for _ in range(2):
                with pytest.raises(OSError): subprocess.Popen(["./absent"])
        """
    project.write("test_a.py", source)
    assert "1 passed" in replay(project, "test_a.py", "test_a", "child:150").out


def test_state_that_threads_share_inside_a_library_is_found(project):
    library = project.outside / "site-packages"
    library.mkdir()
    project.write("registry.py", REGISTRY).rename(library / "registry.py")
    project.write("test_a.py", SHARES_A_CLIENT)
    env = {"PYTHONPATH": str(library)}
    result = project.detect(1, *TIMING_ONLY, "-k", "racy", probes=True, diagnose=True, env=env)
    entry = result.entry("test_racy")
    assert (entry["cause"], entry["where"].partition(":")[0]) == ("timing", "test_a.py")
    assert entry["conditions"]["timing"].endswith("~registry.py:5")


@pytest.mark.long
def test_every_planted_race_is_explained_and_no_sound_test_is_reported(planted):
    planted.patience = 900
    result = planted.detect_by_default(2, "--flake-probe-budget=600")
    truth = json.loads(planted.read("truth.json"))
    found = {e["id"]: e["cause"] for e in result.report["tests"] if e["verdict"] != "passed"}
    assert found == dict.fromkeys(truth, "timing")
