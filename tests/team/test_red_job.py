"""What is read from a red job's log or report, as CI systems save them."""

import pytest
from support import Project

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.model import Failure
from pytest_flakedetect.team import red_job

FIRST, ODD, VICTIM, LAST = TESTS = (
    "tests/test_a.py::test_first",
    "tests/test_a.py::test_odd[a b - FAILED]",
    "tests/test_b.py::TestB::test_victim",
    "tests/test_b.py::test_last",
)
STYLES = {"quiet": "-q", "plain": "--tb=short", "verbose": "-vs", "listed": "-qrA"}
SAVED_BY = {
    "nothing": "{}\n",
    "github": "2026-12-24T23:30:05.1234567Z {}\n",
    "gh": "test (3.12)\tRun pytest\t2026-12-24T23:30:05.1234567Z {}\n",
    "gitlab": "2026-12-24T23:30:05.123456Z 01O {}\r\n",
    "jenkins": "[2026-12-24T23:30:05.123Z] {}\r\n",
    "buildkite": "\x1b_bk;t=1798155005123\x07{}\r\n",
    "compose": "tests-1  | {}\n",
}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Real pytest output in each style, in colour."""
    project = Project(tmp_path_factory.mktemp("red") / "project")
    project.plugins = []
    project.write(
        "tests/test_a.py",
        """
        import pytest
        def test_first(): print("hello")
        @pytest.mark.parametrize("x", ["a b - FAILED"])
        def test_odd(x): pass
        """,
    )
    project.write(
        "tests/test_b.py",
        """
        class TestB:
            def test_victim(self): raise KeyError("beta")
        def test_last(): pass
        """,
    )
    flags = ("--color=yes", "--junitxml=ci.xml")
    return project, {name: project.pytest(flag, *flags).stdout for name, flag in STYLES.items()}


def clues(tmp_path, text, encoding="utf-8", root="", order=TESTS):
    (tmp_path / "saved").write_bytes(text.encode(encoding))
    return red_job.clues_in(red_job.read(str(tmp_path / "saved")), root, TESTS, lambda seed: order)


def ran(clue):
    return tuple(each.test for each in clue.trace.executions)


@pytest.mark.parametrize("system", SAVED_BY)
@pytest.mark.parametrize("style", STYLES)
def test_a_log_gives_the_order_the_seed_the_time_and_the_message(job, tmp_path, style, system):
    lines = ["env:", "  PYTHONHASHSEED: 77", *job[1][style].splitlines()]
    (clue,) = clues(tmp_path, "".join(map(SAVED_BY[system].format, lines)))
    assert (ran(clue), clue.ordered) == ((FIRST, ODD, VICTIM), True)
    assert dict(clue.trace.conditions) == {"hash-seed": "77"}
    dated = system not in ("nothing", "compose")
    assert clue.clock_values[:1] == ["2026-12-24T23:30:05"] * dated
    assert clue.is_like([Failure("call", "KeyError", "moved.py:9", "KeyError: 'beta'")])
    assert not clue.is_like([Failure("call", "OSError", "tests/test_b.py:20", "OSError: full")])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_gives_the_order_and_the_time(job, tmp_path, encoding):
    project = job[0]
    (clue,) = clues(tmp_path, project.read("ci.xml"), encoding, str(project.root))
    assert (clue.test, ran(clue)) == (VICTIM, TESTS)
    assert f'timestamp="{clue.moments[1]:%Y-%m-%dT%H:%M:%S}' in project.read("ci.xml")


def test_dots_that_do_not_fit_the_tests_here_give_no_order(job, tmp_path):
    (clue,) = clues(tmp_path, job[1]["quiet"], order=TESTS[1:])
    assert (ran(clue), clue.ordered) == ((VICTIM,), False)


def test_a_worker_has_its_own_order_and_its_neighbours(tmp_path):
    log = f"""\
Using --randomly-seed=1234
2 workers [4 items]
[gw3] [ 25%] PASSED {FIRST}@group
[gw0] [ 50%] PASSED {ODD}
[gw3] [ 75%] FAILED {VICTIM}
[gw0] [100%] PASSED {LAST}
""".replace("tests/", "api\\tests\\")
    (clue,) = clues(tmp_path, log)
    assert (ran(clue), set(clue.beside)) == ((FIRST, VICTIM), {ODD, LAST})
    assert dict(clue.trace.conditions) == {"random-seed": "1234"}


def test_each_pytest_run_in_a_log_has_its_own_order(job, tmp_path):
    earlier = f"{LAST} PASSED [100%]\n===== 1 passed in 0.01s =====\n"
    (clue,) = clues(tmp_path, earlier + job[1]["verbose"])
    assert ran(clue) == (FIRST, ODD, VICTIM)


def test_an_archive_and_a_cut_report_are_refused(job, tmp_path):
    with pytest.raises(InputError, match="Unpack it"):
        clues(tmp_path, "PK\x03\x04")
    with pytest.raises(InputError, match="cannot be used"):
        clues(tmp_path, job[0].read("ci.xml")[:-40])
