"""--flake-retry: chance is forgiven; pollution, breakage and everything else still fail."""

import json
import random
import signal
from xml.etree import ElementTree

import pytest
from fake_engine import FakeEngine

from pytest_flakedetect.lab.plan import Plan
from pytest_flakedetect.model import Conditions, Execution, Outcome, Purpose, Trace
from pytest_flakedetect.stats import is_outage
from pytest_flakedetect.workflows.retry import FailedTest, Left, Retrier, Ruling

ONCE = """
    from script import count

    def test_once():
        assert count("once") > 1

    def test_fine():
        pass
"""


def retry(project, *args, times=1, **options):
    path = project.outside / "report.json"
    result = project.pytest(f"--flake-retry={times}", f"--flake-json={path}", *args, **options)
    result.report = json.loads(path.read_text()) if path.exists() else None
    return result


def junit(project):
    """The suite, and the tags inside each case."""
    suite = ElementTree.parse(project.root / "out.xml").find("testsuite")
    cases = {case.get("name"): [child.tag for child in case] for case in suite.iter("testcase")}
    assert len(cases) == len(suite.findall("testcase")) == int(suite.get("tests"))
    return suite, cases


def test_chance_is_forgiven_listed_recorded_and_kept_in_junit(project):
    project.write(
        "test_a.py",
        """
        import unittest
        import pytest
        from script import count

        @pytest.fixture
        def leaky():
            yield
            assert count("teardown") > 1

        def test_twice(leaky):
            assert count("twice") > 2

        class TestParts(unittest.TestCase):
            def test_parts(self):
                first = count("parts") == 1
                for number in range(2):
                    with self.subTest(number):
                        assert not first

        def test_fine():
            pass
        """,
    )
    commit = project.commit()
    result = retry(project, "--junitxml=out.xml", times=3)
    assert result.code == 0, result.out
    assert "1 passed, 2 flaky" in result.stdout.splitlines()[-1]
    assert "short test summary" not in result.out
    assert "FLAKY test_a.py::test_twice   failed 2 of 3   FF." in result.out
    assert result.verdicts == {"test_twice": "flaky", "test_parts": "flaky", "test_fine": "passed"}
    assert result.report["exit_reasons"] == []
    suite, cases = junit(project)
    assert cases["test_twice"] == ["flakyFailure"] * 2
    assert cases["test_parts"] == ["flakyFailure"]
    assert (suite.get("failures"), suite.get("errors")) == ("0", "0")
    assert suite.find("properties/property[@name='commit_sha']").get("value") == commit
    assert "2/3 tests collected" in project.pytest("--co", "-q", "-m", "known_flaky").out
    assert "no previously failed tests" in project.pytest("--co", "--lf").out


def test_pollution_and_breakage_fail_the_run_and_the_printed_commands_work(project):
    project.write(
        "test_a.py",
        """
        state = []

        def test_polluter():
            state.append(1)
            assert False

        def test_victim():
            assert not state
        """,
    )
    result = retry(project, "--junitxml=out.xml", "--flake-fail-on=never", times=2)
    assert result.code == 1
    assert "2 failed" in result.stdout.splitlines()[-1]
    assert result.verdicts == {"test_polluter": "broken", "test_victim": "flaky"}
    assert "pollution, not chance" in result.out
    assert result.report["exit_reasons"] == ["flaky", "broken"]
    assert junit(project)[1] == {
        "test_polluter": ["failure", "rerunFailure", "rerunFailure"],
        "test_victim": ["failure", "flakyFailure"],
    }
    assert "2 failed" in project.shell(result.entry("test_victim")["replay"]).out
    why = result.stdout.partition("find the cause: ")[2].splitlines()[0]
    assert project.shell(f"{why} --json").json()["culprits"] == ["test_a.py::test_polluter"]


def test_xdist_retries_keep_identity_environment_and_declared_order(project):
    project.write(
        "conftest.py",
        """
        import os

        def pytest_configure(config):
            if not hasattr(config, "workerinput"):
                os.environ["SERVICE"] = "up"
        """,
    )
    project.write(
        "test_a.py",
        """
        import os
        import pytest
        from script import count

        @pytest.mark.xdist_group("steps")
        @pytest.mark.keep_order
        class TestSteps:
            done = []

            def test_first(self):
                self.done.append(1)

            def test_second(self, worker_id):
                count(worker_id)
                assert count("second") > 1 and self.done and os.environ["SERVICE"] == "up"
        """,
    )
    result = retry(project, "-n1", "--dist=loadgroup", "--junitxml=out.xml")
    assert result.code == 0, result.out
    assert result.verdicts == {"test_first": "passed", "test_second": "flaky"}
    assert project.counter("gw0") == 3
    assert junit(project)[0].get("failures") == "0"


@pytest.mark.parametrize(("restarts", "code"), [(1, 0), (0, 1)])
@pytest.mark.slow
def test_a_crashed_worker_is_forgiven_only_if_the_other_tests_ran(project, restarts, code):
    project.write("test_a.py", ONCE.replace("> 1", "> 1 or __import__('os')._exit(9)"))
    result = retry(project, "-n1", f"--max-worker-restart={restarts}", "--junitxml=out.xml")
    assert result.code == code, result.out
    assert result.verdicts["test_fine"] == ("not-run" if code else "passed")
    assert junit(project)[1]["test_once"] == ["error" if code else "flakyFailure"]


SHARED_TEARDOWN = """
    import pytest
    from script import count

    @pytest.fixture(scope="module")
    def server():
        yield
        assert count("server") > 1

    def test_bystander(server):
        pass
"""
EXPIRED = """
    import pytest

    @pytest.mark.quarantine(until="2020-01-01")
    def test_old():
        pass
"""


@pytest.mark.parametrize(
    ("other", "args", "says"),
    [
        ("import nowhere", ["--continue-on-collection-errors"], "1 flaky, 1 error"),
        (SHARED_TEARDOWN, [], "1 flaky, 1 error"),
        (EXPIRED, [], "2 passed, 1 flaky"),
        ("def f():\n  f()", ["--cov=.", "--cov-fail-under=100", "--no-cov-on-fail"], "1 flaky"),
        ("", ["--flake-fail-on=flaky"], "because of --flake-fail-on"),
        ("", ["-x"], "nothing was retried: the run stopped early"),
    ],
    ids=["collection", "shared-teardown", "expired", "coverage", "fail-on", "exitfirst"],
)
@pytest.mark.slow
def test_a_flaky_test_hides_no_other_reason_to_fail(project, other, args, says):
    project.write("test_a.py", ONCE)
    project.write("test_b.py", other)
    result = retry(project, *args)
    assert result.code == 1, result.out
    assert all(part in result.out for part in says.split(", ")), result.out


def test_more_than_half_of_ten_failing_is_not_retried(project):
    project.write(
        "test_a.py",
        """
        import pytest
        from script import count

        @pytest.mark.parametrize("n", range(10))
        def test_n(n):
            assert count(str(n)) > 1 or n >= 6
        """,
    )
    result = retry(project)
    assert (result.code, project.counter("0")) == (1, 1)
    assert "nothing was retried: 6 of 10 tests failed" in result.out
    assert not is_outage(5, 10)
    assert not is_outage(9, 9)


def test_a_quarantined_failure_is_not_retried_and_a_clean_run_loads_no_engine(project):
    project.write("pytest.ini", "[pytest]\nflake_retry = 2\n")
    project.write(
        "test_a.py",
        """
        import atexit, sys
        import pytest
        from script import count

        atexit.register(lambda: print("pytest_flakedetect.engine.slot" in sys.modules))

        @pytest.mark.quarantine(until="2030-01-02")
        def test_known():
            assert count("known") < 0
        """,
    )
    result = project.pytest(env={"FLAKEDETECT_TODAY": "2030-01-01"})
    assert (result.code, project.counter("known")) == (0, 1)
    assert result.stdout.splitlines()[-1] == "False"


@pytest.mark.parametrize(
    "args", [["--flake-replay=1", "test_a.py::test_once"], ["--pdb"], ["--flake-detect=1"]]
)
def test_the_setting_is_idle_in_other_modes(project, args):
    project.write("pytest.ini", "[pytest]\nflake_retry = 2\nflake_no_probes = true\n")
    project.write("test_a.py", ONCE.replace("> 1", "< 0"))
    result = project.pytest(*args)
    assert "test_once" in result.out
    assert "retr" not in result.out.replace(str(project.root), "")


def test_session_hooks_are_finished_before_a_retry_and_keep_their_say(project):
    project.write("test_a.py", ONCE)
    project.write(
        "conftest.py",
        """
        import os

        def pytest_sessionstart():
            os.mkdir("lock")

        def pytest_sessionfinish(session):
            os.rmdir("lock")
            session.exitstatus = 1
        """,
    )
    result = retry(project)
    assert (result.code, result.verdicts["test_once"]) == (1, "flaky")
    assert "1 passed, 1 flaky" in result.out


def test_an_interrupt_during_a_retry_leaves_the_failure_standing(project):
    project.write(
        "test_a.py",
        f"""
        import os, time
        from script import count

        def test_slow():
            assert count("slow") > 1
            os.kill(os.getppid(), {int(signal.SIGINT)})
            time.sleep(200)
        """,
    )
    result = retry(project)
    assert (result.code, result.verdicts) == (2, {"test_slow": "broken"})


def test_only_a_recorded_run_names_its_commit_in_junit(project):
    project.write("test_a.py", "def test_fine(): pass")
    commit = project.commit()
    for args in (["--flake-record"], ["--flake-retry=1"], []):
        project.pytest("--junitxml=out.xml", *args)
        assert (commit in project.read("out.xml")) == bool(args)


class FakeRunner(FakeEngine):
    def run(self, job, worker, empty_temp=False):
        return super().run(job)


def settle(passes, hash_seed=None, random_seed=None):
    """The ruling on "b", which failed after "a"."""
    runner = FakeRunner({"a": lambda process: not process.state.add("a"), "b": passes})
    executions = (Execution("a", Outcome.PASSED, 0), Execution("b", Outcome.FAILED, 0))
    conditions = Conditions({"hash-seed": hash_seed, "random-seed": random_seed})
    suspect = FailedTest("b", Trace(executions, Purpose.ORDINARY, conditions), 1, ("b",), ())
    pinned = conditions | {"random-seed": None}
    Retrier(runner, Plan(3, seed=1), pinned, lambda _: None, Left()).settle([suspect])
    return suspect.ruling


@pytest.mark.parametrize("rate", [0.2, 0.4, 0.5, 0.8])
def test_a_coin_flip_is_rarely_called_pollution(rate):
    rng = random.Random(1)
    rulings = [settle(lambda _: rng.random() > rate) for _ in range(1_000)]
    assert rulings.count(Ruling.POLLUTED) <= 10
    assert Ruling.UNSETTLED not in rulings


def test_replays_and_controls_use_the_original_seeds():
    assert (
        settle(lambda p: not (p.state and [*p.conditions.values()] == ["5", "7"]), 5, 7)
        is Ruling.POLLUTED
    )
    assert settle(lambda p: p.conditions["random-seed"] != "7", random_seed=7) is Ruling.CHANCE
    assert settle(lambda p: p.conditions["hash-seed"] != "5", hash_seed=5) is Ruling.BROKEN
