"""--flake-record and -m known_flaky, as a user meets them."""

import os

import pytest

from pytest_flakedetect.history import History, default_path
from pytest_flakedetect.model import Outcome, Purpose

FAILS_ONCE = """
    from script import count

    def test_flaky():
        assert count("flaky") > 1

    def test_sound():
        pass
"""
both_ways = pytest.mark.parametrize("workers", ["-n0", "-n2"])


def traces(project):
    with History(default_path(project.root)) as history:
        return [trace for run in history.runs() for trace in history.traces(run.uid)]


def executions(project):
    found = [execution for trace in traces(project) for execution in trace.executions]
    by_name = {execution.test.split("::")[-1]: execution for execution in found}
    assert len(by_name) == len(found)
    return by_name


def outcomes(project):
    return {name: execution.outcome for name, execution in executions(project).items()}


def held_as_flaky(project):
    with History(default_path(project.root)) as history:
        return history.known_flaky(history.runs()[-1].provenance)


@both_ways
def test_each_test_is_stored_once_with_its_true_outcome(project, workers):
    project.write(
        "test_a.py",
        """
        import pytest

        @pytest.fixture
        def bad_ending():
            yield
            raise OSError("no")

        def test_passes(): pass
        def test_fails(): assert 1 == 2
        def test_teardown(bad_ending): pass
        def test_skips(): pytest.skip()
        def test_xfails(): pytest.xfail()

        @pytest.mark.quarantine(until="2030-01-02")
        def test_excused(): raise KeyError("k")
        """,
    )
    project.commit()
    result = project.pytest("--flake-record", workers, env={"FLAKEDETECT_TODAY": "2030-01-01"})
    assert result.code == 1
    assert "flakedetect: warning" not in result.out
    assert outcomes(project) == {
        "test_passes": Outcome.PASSED,
        "test_fails": Outcome.FAILED,
        "test_teardown": Outcome.FAILED,
        "test_skips": Outcome.SKIPPED,
        "test_xfails": Outcome.XFAILED,
        "test_excused": Outcome.FAILED,
    }
    stored = executions(project)
    assert stored["test_fails"].failure.fingerprint == "call|AssertionError|test_a.py:9"
    assert stored["test_teardown"].failure.phase == "teardown"
    assert stored["test_excused"].failure.message == "KeyError: 'k'"
    assert project.git("status", "--porcelain") == ""


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest 9 brought subtests")
def test_a_failed_subtest_fails_its_one_execution(project):
    project.write(
        "test_a.py",
        """
        def test_parts(subtests):
            for n in range(3):
                with subtests.test(n=n):
                    assert n != 1
        """,
    )
    project.pytest("--flake-record")
    assert outcomes(project) == {"test_parts": Outcome.FAILED}


def test_each_worker_has_a_trace_of_what_it_really_ran(project):
    project.write(
        "test_a.py",
        """
        import os, pytest

        grouped = pytest.param("g", marks=pytest.mark.xdist_group("db"))

        @pytest.mark.parametrize("n", [*range(8), "a@b", grouped])
        def test_n(n, worker_id):
            with open(worker_id, "a") as log:
                print(f"test_a.py::test_n[{n}]", file=log)
        """,
    )
    project.pytest("--flake-record", "-n2", "--dist=loadgroup")
    assert {t.worker: [e.test for e in t.executions] for t in traces(project) if t.parallel} == {
        worker: project.read(worker).split() for worker in ("gw0", "gw1")
    }


def test_a_test_that_kills_its_worker_is_a_failure(project):
    project.write("test_a.py", "import os\ndef test_dies(): os._exit(1)\ndef test_next(): pass")
    project.pytest("--flake-record", "-n1")
    assert outcomes(project) == {"test_dies": Outcome.CRASHED, "test_next": Outcome.PASSED}


def test_seeds_are_stored_where_they_are_known(project):
    pytest.importorskip("pytest_randomly")
    project.write("test_a.py", "def test_a(): pass")
    project.pytest("--flake-record", env={"PYTHONHASHSEED": "random"})
    project.plugins.append("randomly")
    project.pytest("--flake-record", "--randomly-seed=81", env={"PYTHONHASHSEED": "0"})
    assert [t.conditions for t in traces(project)] == [{}, {"hash-seed": "0", "random-seed": "81"}]


@both_ways
def test_reruns_are_executions_of_their_own(project, workers):
    pytest.importorskip("pytest_rerunfailures")
    project.plugins.append("rerunfailures")
    project.write("test_a.py", FAILS_ONCE.replace("> 1", "> 2"))
    assert project.pytest("--flake-record", "--reruns=3", workers).code == 0
    assert [
        (trace.purpose, execution.test[11:], execution.outcome)
        for name in ("test_flaky", "test_sound")
        for trace in traces(project)
        for execution in trace.executions
        if execution.test.endswith(name)
    ] == [
        (Purpose.ORDINARY, "test_flaky", Outcome.FAILED),
        (Purpose.RETRY, "test_flaky", Outcome.FAILED),
        (Purpose.RETRY, "test_flaky", Outcome.PASSED),
        (Purpose.ORDINARY, "test_sound", Outcome.PASSED),
    ]
    assert held_as_flaky(project) == {"test_a.py::test_flaky"}


def test_ctrl_c_stores_what_finished(project):
    project.write(
        "test_a.py",
        """
        def test_first(): pass
        def test_interrupted(): raise KeyboardInterrupt
        def test_never(): pass
        """,
    )
    assert project.pytest("--flake-record").code == 2
    assert outcomes(project) == {"test_first": Outcome.PASSED}


@pytest.mark.parametrize("mode", ["--collect-only", "--setup-only"])
def test_a_run_of_no_test_stores_nothing(project, mode):
    project.write("test_a.py", FAILS_ONCE)
    assert project.pytest("--flake-record", mode).code == 0
    assert not (project.root / ".flakedetect").exists()


def test_a_chosen_history_gets_no_gitignore_even_if_a_test_changes_directory(project):
    project.write("test_a.py", "import os\ndef test_a(tmp_path): os.chdir(tmp_path)")
    project.pytest("--flake-record", env={"FLAKEDETECT_DB": "var/runs.db"})
    assert os.listdir(project.root / "var") == ["runs.db"]
    assert not (project.root / ".flakedetect").exists()


@pytest.mark.parametrize(
    ("obstacle", "complaint"),
    [(".flakedetect", "cannot be used"), (".flakedetect/history.db", "not a flakedetect history")],
)
def test_trouble_is_one_warning_each_and_costs_no_result(project, obstacle, complaint):
    project.write("test_a.py", "def test_a(): pass")
    project.write(obstacle, "mine")
    result = project.pytest(
        "--flake-record", "-Werror", "-m", "not known_flaky", env={"PATH": str(project.outside)}
    )
    assert result.code == 0, result.out
    assert "1 passed" in result.out
    assert result.out.count(complaint) == result.out.count("git cannot be started") == 1
    assert project.read(obstacle) == "mine"


def test_known_flaky_selects_what_passed_and_failed(project):
    project.write("test_a.py", FAILS_ONCE)
    project.commit()
    assert project.pytest("-m", "known_flaky").code == pytest.ExitCode.NO_TESTS_COLLECTED
    assert not (project.root / ".flakedetect").exists()
    assert [project.pytest("--flake-record").code for _ in range(2)] == [1, 0]
    project.commit("later")
    for arguments, chosen, other in [
        (["known_flaky"], "test_flaky", "test_sound"),
        (["not known_flaky", "-n2"], "test_sound", "test_flaky"),
    ]:
        result = project.pytest("-v", "-m", *arguments)
        assert "the history holds 1 test as flaky" in result.out
        assert "1 passed" in result.out
        assert f"::{chosen}" in result.out
        assert f"::{other}" not in result.out


@pytest.mark.parametrize("git", [True, False], ids=["git", "no git"])
def test_editing_a_red_test_until_it_is_green_never_makes_it_flaky(project, git):
    project.write("test_a.py", "def test_a(): assert open('want.txt').read() == 'yes'")
    if git:
        project.commit()
    codes = []
    for text in ("no", "yes"):
        project.write("want.txt", text)
        codes.append(project.pytest("--flake-record").code)
    assert codes == [1, 0]
    assert held_as_flaky(project) == set()


def test_a_warning_cannot_give_ci_a_command(project):
    project.write("test_a.py", "def test_a(): pass")
    project.write("##[error].db", "garbage " * 200)
    assert "# #[error].db" in project.pytest("--flake-record", "--flake-db=##[error].db").out


def test_a_run_during_which_source_is_edited_is_no_evidence(project):
    project.write("shop.py", "RATE = 1")
    project.write(
        "test_a.py",
        """
        from pathlib import Path
        from script import count

        def test_someone_edits_meanwhile():
            if count("runs") == 2:
                Path("shop.py").write_text("RATE = 22")

        def test_rate():
            import shop
            assert shop.RATE == 22
        """,
    )
    project.commit()
    assert project.pytest("--flake-record").code == 1
    result = project.pytest("--flake-record")
    assert result.code == 0
    assert "shop.py changed while the tests ran" in result.out
    assert held_as_flaky(project) == set()
