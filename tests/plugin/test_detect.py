"""--flake-detect from the command line to the reports."""

import json
import os
import pty
import re
from xml.etree import ElementTree

import pytest
from support import BIN

POLLUTED = """
    import os
    state = []
    def test_victim():
        assert "POLLUTER_SECRET" not in os.environ and not state
    def test_polluter(record_property):
        record_property("ticket", "T-1")
        os.environ["POLLUTER_SECRET"] = "hunter" + "2"
"""
ONE_HASH_SEED = "--flake-vary=order"  # and so one interpreter to start
PASSING = "def test_a(): pass\ndef test_b(): pass\n"


def test_the_summary_json_and_junit_agree(project):
    project.write("test_a.py", POLLUTED + "    def test_broken(): assert 1 == 2\n")
    commit = project.commit()
    result = project.detect(4, "--junitxml=out/junit.xml")
    assert result.code == 1
    assert f"flakedetect: 4 rounds of 3 tests at {commit[:7]}, seed 1" in result.out
    assert "1 of 4 rounds done" in result.out
    assert re.search(r"FLAKY test_a.py::test_victim   failed 2 of 4   \.F(\.F|F\.)", result.out)
    assert "1 other test: no failure in 4 runs (rate below 53% at 95% confidence)" in result.out
    assert re.search(r"= 1 flaky, 1 broken, 1 passed in [\d.]+s =", result.out)
    assert result.out.count("def test_victim():") == 1
    assert "hunter2" not in result.out + json.dumps(result.report)
    head = {key: result.report[key] for key in ("schema", "commit", "seed", "rounds", "complete")}
    assert head == {"schema": 1, "commit": commit, "seed": 1, "rounds": 4, "complete": True}
    assert result.report["exit_reasons"] == ["flaky", "broken"]
    clean = result.entry("test_polluter")
    assert [clean[key] for key in ("cause", "replay", "culprits", "state")] == [None, None, [], []]

    suite = ElementTree.parse(project.root / "out/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "2")
    assert suite.find("properties/property[@name='commit_sha']").get("value") == commit
    victim, polluter, broken = suite.findall("testcase")
    assert (victim.get("classname"), victim.get("name")) == ("test_a", "test_victim")
    assert len(victim.findall("flakyFailure")) == 2
    assert len(broken.findall("rerunFailure")) == 3
    assert polluter.find("properties/property[@name='ticket']").get("value") == "T-1"
    assert project.git("status", "--porcelain") == "?? out/"


@pytest.mark.parametrize(
    ("fail_on", "selection", "code"),
    [("never", "test", 0), ("broken", "not broken", 0), ("broken", "broken", 1)],
)
def test_the_exit_code_follows_fail_on(project, fail_on, selection, code):
    project.write("test_a.py", POLLUTED + "    def test_broken(): assert 1 == 2\n")
    result = project.detect(2, ONE_HASH_SEED, f"--flake-fail-on={fail_on}", "-k", selection)
    assert (result.code, len(result.report["exit_reasons"])) == (code, code)


def test_progress_redraws_one_line_on_a_terminal(project):
    project.write("test_a.py", PASSING)
    ours, theirs = pty.openpty()
    with project.start(BIN / "pytest", "--flake-detect=2", "--flake-no-probes", stdout=theirs):
        os.close(theirs)
        screen = b""
        while b"2 passed" not in screen:
            screen += os.read(ours, 1000)
    os.close(ours)
    assert re.search(rb"\rflakedetect: 1 of 2 rounds done[^\n]*\rflakedetect: 2 of 2", screen)


@pytest.mark.parametrize(
    "option",
    ["--flake-detect=0", "--flake-seed=x", "--flake-vary=colour", "--flake-timeout=-1", "--pdb"],
)
def test_a_bad_option_is_named(project, option):
    result = project.pytest("--flake-detect=2", option)
    assert result.code == pytest.ExitCode.USAGE_ERROR
    assert option.partition("=")[0] in result.stderr
    assert "Traceback" not in result.out


def test_updating_snapshots_is_refused(project):
    project.write(
        "conftest.py",
        'def pytest_addoption(parser): parser.addoption("--snapshot-update", action="store_true")',
    )
    result = project.pytest("--flake-detect=2", "--snapshot-update")
    assert (result.code, "--snapshot-update cannot" in result.stderr) == (4, True)


def test_a_collection_error_shows_once_and_no_tests_keep_their_exit_code(project):
    assert project.detect(2).code == pytest.ExitCode.NO_TESTS_COLLECTED
    project.write("test_a.py", "import no_such_module")
    result = project.detect(2)
    assert result.code == pytest.ExitCode.INTERRUPTED
    assert result.out.count("No module named") == project.pytest().out.count("No module named")


def test_a_round_that_cannot_start_is_shown_and_is_no_pass(project):
    project.write(
        "conftest.py", 'import os\nassert "PYTHONHASHSEED" not in os.environ, "cannot start"'
    )
    project.write("test_a.py", PASSING)
    result = project.detect(1)
    assert (result.code, result.report["exit_reasons"]) == (1, ["not-run", "incomplete"])
    assert "cannot start" in result.out


def test_an_id_that_differs_between_processes_is_matched(project):
    project.write(
        "test_a.py",
        """
        import os, pytest
        @pytest.mark.parametrize("pid", [os.getpid()])
        def test_moves(pid): pass
        @pytest.mark.parametrize("word", list({"a", "b", "c"}))
        def test_set(word): pass
        """,
    )
    result = project.detect(3)
    assert (result.code, [test["outcomes"] for test in result.report["tests"]]) == (0, ["..."] * 4)
    assert "matched by position" in result.out
    assert "1 passed" in project.pytest("--flake-replay=1", "test_a.py::test_moves[1]").out


def test_quarantine_excuses_a_flake_until_its_date(project):
    project.write("test_a.py", POLLUTED)
    today = {"FLAKEDETECT_TODAY": "2030-01-01"}
    advice = re.search("quarantine: (.*)", project.detect(2, ONE_HASH_SEED).out)[1]
    assert project.shell(advice + " --days 5", env=today).code == 0
    result = project.detect(2, ONE_HASH_SEED, "--junitxml=junit.xml", env=today)
    assert result.code == 0
    entry = result.entry("test_victim")
    assert (entry["verdict"], entry["quarantined"]) == ("flaky", True)
    assert "Failure" not in project.read("junit.xml")
    late = project.detect(1, env={"FLAKEDETECT_TODAY": "2030-01-07"})
    assert (late.code, late.report["exit_reasons"]) == (1, ["expired"])


def test_a_shared_fixture_is_blamed_once_and_never_excused(project):
    project.write(
        "test_a.py",
        """
        import pytest
        pytestmark = pytest.mark.quarantine(until="2030-01-02")
        @pytest.fixture(scope="module", autouse=True, params=[1, 2])
        def pool():
            yield
            raise OSError("cannot close")
        def test_a(): pass
        def test_b(): pass
        """,
    )
    result = project.detect(4, ONE_HASH_SEED, env={"FLAKEDETECT_TODAY": "2030-01-01"})
    assert set(result.verdicts.values()) == {"passed"}
    (shared,) = result.report["shared_failures"]
    assert (shared["id"], shared["verdict"], result.code) == ("test_a.py::pool", "broken", 1)


def test_clean_runs_add_up_on_the_same_code_only(project):
    project.write("test_a.py", PASSING)
    project.commit()
    project.detect(2, "--flake-vary=order")
    assert "no failure in 5 runs" in project.detect(3, "--flake-vary=order").out
    assert "no failure in 1 run " in project.detect(1, "--flake-env=other").out
    project.write("test_a.py", PASSING + "# edited\n")
    assert "no failure in 1 run " in project.detect(1).out


def test_detected_flakes_can_be_selected_and_detected_again(project):
    project.write("test_a.py", POLLUTED)
    project.detect(2, ONE_HASH_SEED)
    assert project.detect(1, "-m", "known_flaky").verdicts == {"test_victim": "passed"}


def test_a_damaged_history_costs_no_verdict(project):
    project.write("test_a.py", POLLUTED)
    project.write(".flakedetect/history.db", "garbage " * 200)
    result = project.detect(2, ONE_HASH_SEED)
    assert result.verdicts["test_victim"] == "flaky"
    assert re.search("warning: .*history.db", result.out)
    assert "No git information (not a git repository), so" in result.out
    assert project.read(".flakedetect/history.db") == "garbage " * 200


def test_a_budget_that_leaves_no_evidence_is_no_pass(project):
    project.write("test_a.py", PASSING)
    result = project.detect(3, ONE_HASH_SEED, "--flake-budget=0.001")
    assert (result.code, result.report["complete"]) == (1, False)
    assert set(result.verdicts.values()) == {"not-run"}


@pytest.mark.parametrize("workers", ["0", "2"])
def test_coverage_totals_equal_a_plain_run(project, workers):
    project.write("lib.py", "def used(x):\n    return 1 if x else 2\ndef unused():\n    return 3\n")
    project.write("test_a.py", "def test_a():\n    import lib\n    assert lib.used(1)\n")
    flags = ["--cov=lib", "--cov-branch", "--cov-fail-under=50"]
    plain = re.search(r"TOTAL.*", project.pytest(*flags).out)[0]
    result = project.detect(2, *flags, "-n", workers)
    assert (result.code, re.search(r"TOTAL.*", result.out)[0]) == (0, plain)
    assert [path.name for path in project.root.glob(".coverage*")] == [".coverage"]


def test_retry_plugins_cannot_hide_a_failure(project):
    project.plugins.append("rerunfailures")
    project.write(
        "test_a.py",
        """
        import pytest
        from script import count
        @pytest.mark.flaky(reruns=3)
        def test_marked(): assert count("marked") != 1
        def test_plain(): assert count("plain") != 1
        """,
    )
    result = project.detect(2, ONE_HASH_SEED, "--reruns=2", "--strict-markers")
    assert [test["outcomes"] for test in result.report["tests"]] == ["F.", "F."]


def test_hypothesis_gets_a_seed_and_stays_out_of_its_database(project):
    project.plugins.append("hypothesispytest")
    project.write(
        "test_a.py",
        """
        from hypothesis import given, settings, strategies
        @given(strategies.booleans())
        def test_fails(value): assert not value
        @settings(derandomize=True)
        @given(strategies.booleans())
        def test_fixed(value): pass
        """,
    )
    result = project.detect(2, "--flake-vary=random")
    assert result.verdicts == {"test_fails": "broken", "test_fixed": "passed"}
    assert not (project.root / ".hypothesis/examples").exists()
    assert "could not vary in 1 test" in result.out


def test_unasked_it_changes_nothing_and_loads_nothing_heavy(project):
    project.write("test_a.py", POLLUTED + "    def test_broken(): assert 1 == 2\n")
    project.write(
        "conftest.py",
        """
        import atexit, sys
        heavy = {"sqlite3", "click", "rich", "pytest_flakedetect.engine"}
        atexit.register(lambda: print("loaded:", sorted(heavy & set(sys.modules))))
        """,
    )

    def run():
        text = re.sub(r"plugins: .*|in [\d.]+s|=+", "", project.pytest("-v").out)
        return text, sorted(project.root.rglob("*"))

    project.plugins = ["xdist"]  # older versions of pytest-cov load sqlite3 themselves
    without = run()
    project.plugins.append("flakedetect")
    assert run() == without
    assert "loaded: []" in without[0]


def test_an_import_that_fails_in_some_rounds_fails_its_tests_there(project):
    project.write(
        "test_a.py",
        """
        import os
        assert int(os.environ.get("PYTHONHASHSEED", 1)) % 2, "bad import"
        def test_a(): pass
        """,
    )
    result = project.detect(4)
    assert (result.code, result.verdicts) == (1, {"test_a": "flaky"})
    assert "bad import" in project.shell(result.entry("test_a")["replay"]).out


def test_a_strict_xfail_that_sometimes_passes_is_flaky(project):
    project.write(
        "test_a.py",
        """
        import pytest
        from script import count
        @pytest.mark.xfail(strict=True)
        def test_a(): assert count("a") % 2
        """,
    )
    assert project.detect(2, "--flake-isolation=spawn").verdicts == {"test_a": "flaky"}
