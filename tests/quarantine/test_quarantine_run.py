"""Quarantine markers in pytest runs."""

import json
from xml.etree import ElementTree

import pytest

BOTH_WAYS = pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["serial", "xdist"])


@pytest.fixture
def project(project):
    project.env["FLAKEDETECT_TODAY"] = "2027-01-01"
    return project


def one_test(project, arguments, body="assert False"):
    project.write(
        "test_a.py",
        f"""
        import pytest

        @pytest.mark.filterwarnings("error")
        @pytest.mark.quarantine({arguments})
        def test_pay():
            {body}
        """,
    )


@BOTH_WAYS
def test_failures_of_every_phase_are_listed_and_fail_nothing(project, workers):
    project.write("pytest.ini", "[pytest]\nxfail_strict = true\naddopts = --strict-markers\n")
    project.write(
        "conftest.py",
        """
        import os

        def pytest_runtest_logreport(report):
            if getattr(report, "flakedetect_excused", False):
                if "PYTEST_XDIST_WORKER" not in os.environ:
                    failure = report.flakedetect_failure
                    print(f"\\nTRUE {failure['phase']} {failure['kind']} {failure['location']}")
        """,
    )
    project.write(
        "test_a.py",
        """
        import unittest, pytest, script
        pytestmark = pytest.mark.quarantine(until="2027-01-08", owner="pay", reason="\\x1b[31mx")

        @pytest.fixture
        def bad_setup(): raise OSError("no socket")
        @pytest.fixture
        def bad_teardown():
            yield
            raise KeyError("left open")

        def test_setup(bad_setup): pass
        def test_call(): assert 1 == 2
        def test_teardown(bad_teardown): pass
        def test_passes(): script.count("ran")
        @pytest.mark.xfail
        def test_strict(): pass
        @pytest.mark.quarantine(until="2027-01-09", run=False)
        def test_hangs(): script.count("hung")
        class TestOld(unittest.TestCase):
            def test_sub(self):
                with self.subTest(1):
                    self.fail("in a subtest")
        """,
    )
    result = project.pytest("-x", "--junitxml=out.xml", *workers)
    assert result.code == 0, result.out
    for name in ("test_setup", "test_call", "test_teardown", "test_strict", "TestOld::test_sub"):
        assert f"failed  test_a.py::{name}  (until 2027-01-08, owner: pay" in result.out
    assert "passed  test_a.py::test_passes" in result.out
    assert "not run test_a.py::test_hangs  (until 2027-01-09)" in result.out
    assert "excused in teardown: KeyError: 'left open'  (test_a.py:9)" in result.out
    assert "TRUE setup OSError test_a.py:5" in result.out
    assert "\x1b" not in result.out
    assert (project.counter("ran"), project.counter("hung")) == (1, 0)
    xml = ElementTree.parse(project.root / "out.xml")
    assert len(xml.findall(".//testcase")) == 7
    assert xml.findall(".//failure") == xml.findall(".//error") == []


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="the subtests fixture came with pytest 9")
@BOTH_WAYS
def test_failed_subtest_is_excused_and_not_listed_as_a_pass(project, workers):
    project.write(
        "test_a.py",
        """
        import pytest
        @pytest.mark.quarantine(until="2027-01-08")
        def test_many(subtests):
            for number in range(3):
                with subtests.test(number=number):
                    assert number != 1
        """,
    )
    result = project.pytest(*workers)
    assert result.code == 0, result.out
    assert "failed  test_a.py::test_many" in result.out


def test_other_tests_and_shared_fixtures_are_never_excused(project):
    project.write(
        "test_a.py",
        """
        import pytest

        @pytest.fixture(scope="module")
        def server():
            yield
            raise OSError("will not stop")

        def test_other(server): assert False
        @pytest.mark.quarantine(until="2027-01-08")
        def test_last(): pass
        """,
    )
    project.write(
        "test_b.py",
        """
        import pytest

        @pytest.fixture(scope="module", params=[1, 2])
        def database(request):
            yield
            assert request.param == 2

        @pytest.mark.quarantine(until="2027-01-08", case="2")
        def test_next(database): pass
        """,
    )
    result = project.pytest()
    assert result.code == 1
    assert "FAILED test_a.py::test_other" in result.out
    assert "ERROR test_a.py::test_last" in result.out
    assert "not excused: the teardown of the shared fixture test_a.py::server" in result.out
    assert "ERROR test_b.py::test_next[2]" in result.out


@pytest.mark.parametrize(
    "args",
    [[], ["-m", "not quarantine"], ["-m", "not quarantine", "-n", "2"], ["--collect-only"]],
    ids=" ".join,
)
def test_expired_marker_fails_the_run_though_no_test_does(project, args):
    one_test(project, 'until="2026-12-29", owner="payments"', "pass")
    result = project.pytest(*args)
    assert result.code == 1, result.out
    assert result.out.count("EXPIRED test_a.py::test_pay") == 1
    assert "test_a.py:4: the quarantine ended on 2026-12-29, 3 days overdue." in result.out
    assert "owner: payments" in result.out
    assert "the run fails: 1 expired quarantine" in result.out


@pytest.mark.parametrize(
    ("today", "code", "warns"),
    [("05", 0, False), ("06", 0, True), ("08", 0, True), ("09", 1, False)],
)
def test_last_day_is_included_and_the_last_three_warn(project, today, code, warns):
    one_test(project, 'until="2027-01-08"')
    result = project.pytest("-W", "error", env={"FLAKEDETECT_TODAY": f"2027-01-{today}"})
    assert (result.code, "WARNING expiring" in result.out) == (code, warns), result.out


def test_expiry_keeps_the_exit_code_of_a_collection_error(project):
    one_test(project, 'until="2026-12-29"')
    project.write("test_b.py", "import missing_module")
    assert project.pytest().code == 2


def test_bad_markers_fail_the_run_with_file_and_line(project):
    project.write("pytest.ini", "[pytest]\nflake_quarantine_require = owner\n")
    project.write(
        "test_a.py",
        """
        import pytest
        from datetime import date
        @pytest.mark.quarantine
        def test_bare(): pass
        @pytest.mark.quarantine(until="08/01/2027", owner="a")
        def test_local(): pass
        @pytest.mark.quarantine(until="20270108", owner="a")
        def test_compact(): pass
        @pytest.mark.quarantine(until=date(2027, 1, 16), owner="a")
        def test_far(): pass
        @pytest.mark.quarantine(until="2027-01-08")
        def test_nobody(): pass
        @pytest.mark.quarantine(until="2027-01-08", owner="a", conditon=False)
        def test_typo(): pass
        @pytest.mark.quarantine(until="2027-01-08", owner="a", condition="nonsense")
        def test_condition(): pass
        @pytest.mark.quarantine(date(2027, 1, 15), owner="a")
        def test_at_the_limit(): assert False
        """,
    )
    result = project.pytest()
    assert result.code == 1
    for expected in (
        "test_a.py:3: the quarantine has no date",
        "test_a.py:5: until='08/01/2027' is not a date",
        "test_a.py:7: until='20270108' is not a date",
        "test_a.py:9: the quarantine ends on 2027-01-16, 15 days ahead",
        "test_a.py:11: the quarantine lacks owner=",
        "test_a.py:13: the quarantine has the unknown argument conditon=",
        "test_a.py:15: the quarantine has a condition that raises NameError",
        "7 invalid quarantines",
        "7 passed, 1 xfailed",
    ):
        assert expected in result.out


def test_warn_softens_every_date_check(project):
    project.write(
        "test_a.py",
        """
        import pytest
        @pytest.mark.quarantine(until="2020-01-01")
        def test_old(): assert False
        @pytest.mark.quarantine(until="2030-01-01")
        def test_far(): assert False
        @pytest.mark.quarantine(until="soon")
        def test_vague(): pass
        """,
    )
    result = project.pytest("--flake-expired=warn")
    assert result.code == 0, result.out
    assert result.out.count("WARNING") == 3


def test_no_limit_allows_a_far_date(project):
    one_test(project, 'until="2099-01-01"')
    assert project.pytest("-o", "flake_quarantine_max_days=0").code == 0


def test_bad_today_is_a_usage_error(project):
    result = project.pytest(env={"FLAKEDETECT_TODAY": "tomorrow"})
    assert result.code == 4
    assert "FLAKEDETECT_TODAY='tomorrow' is not a date" in result.out


def test_collected_code_cannot_move_the_date(project):
    one_test(project, 'until="2020-01-01"', "pass")
    project.write("test_0.py", "import os; os.environ['FLAKEDETECT_TODAY'] = '2020-01-01'")
    assert project.pytest(env={"FLAKEDETECT_TODAY": ""}).code == 1


def test_marker_covers_only_what_its_case_test_and_condition_name(project):
    project.write(
        "conftest.py",
        """
        import pytest
        def pytest_collection_modifyitems(items):
            for item in items:
                if item.name == "test_hooked":
                    item.add_marker(pytest.mark.quarantine(until="2027-01-02"))
        """,
    )
    project.write(
        "test_a.py",
        """
        import pytest
        Q = pytest.mark.quarantine(until="2027-01-08")

        @pytest.mark.quarantine(until="2027-01-08", case="2")
        @pytest.mark.parametrize("n", [1, 2, pytest.param(3, marks=Q)])
        def test_n(n): assert False
        @pytest.mark.quarantine(until="2020-01-01", condition=False)
        def test_elsewhere(): assert False
        @pytest.mark.quarantine(until="2027-01-08", condition="sys.version_info > (3,)")
        def test_here(): assert False
        def test_hooked(): assert False
        @pytest.mark.quarantine(until="2027-01-08", test="TestPair::test_a")
        class TestPair:
            def test_a(self): assert False
            def test_ab(self): assert False
        """,
    )
    result = project.pytest()
    failed = [line.split()[1] for line in result.out.splitlines() if line.startswith("FAILED")]
    assert [test.partition("::")[2] for test in failed] == [
        "test_n[1]",
        "test_elsewhere",
        "TestPair::test_ab",
    ]
    assert "EXPIRED" not in result.out
    assert "conftest.py:5: the quarantine expires in 1 day" in result.out
    selected = project.pytest("--collect-only", "-q", "-m", "not quarantine")
    assert selected.stdout.split("\n\n")[0].splitlines() == failed


@pytest.mark.parametrize(
    ("role", "ran", "gate"),
    [("ordinary", 0, True), ("detect", 0, True), ("round", 0, False), ("replay", 1, False)],
)
def test_each_role_does_its_share(project, role, ran, gate):
    project.plugins = []
    project.write(
        "conftest.py",
        f"""
        from pytest_flakedetect.plugin import options, quarantine
        def pytest_addoption(parser): options.declare(parser)
        def pytest_configure(config): quarantine.register(config, {role!r})
        def pytest_collection_finish(session):
            lines = {{test: one.line for test, one in quarantine.active(session.config).items()}}
            print("\\nSEEN", lines, quarantine.gate_failed(session.config))
        """,
    )
    project.write(
        "test_a.py",
        """
        import pytest, script
        @pytest.mark.quarantine(until="2027-01-08")
        def test_fails(): assert False
        @pytest.mark.quarantine(until="2027-01-08", run=False)
        def test_off(): script.count("ran")
        @pytest.mark.quarantine(until="2020-01-01")
        def test_old(): pass
        """,
    )
    result = project.pytest()
    assert (result.code, project.counter("ran")) == (1, ran)
    assert f"SEEN {{'test_a.py::test_fails': 2, 'test_a.py::test_off': 4}} {gate}" in result.out
    assert ("EXPIRED" in result.out) == gate
    assert ("1 xfailed" in result.out) == (role == "ordinary")


@pytest.mark.parametrize("marked", [False, True])
def test_run_loads_only_what_it_needs(project, marked):
    project.plugins = ["flakedetect"]
    project.write(
        "conftest.py",
        """
        import atexit, json, sys
        atexit.register(lambda: print(json.dumps(list(sys.modules))))
        """,
    )
    project.write("test_b.py", "def test_plain(): pass")
    if marked:
        one_test(project, 'until="2099-01-01"')
    result = project.pytest(env={"FLAKEDETECT_TODAY": ""})
    modules = set(json.loads(result.stdout.splitlines()[-1]))
    assert not modules & {"sqlite3", "click", "rich"}
    assert ("pytest_flakedetect.quarantine" in modules) == marked
    assert ("= quarantine =" in result.out) == marked


@pytest.mark.parametrize("mode", [[], ["-n", "2"], ["--flake-detect=2", "--flake-no-probes"]])
def test_a_marker_that_fails_the_run_is_a_failure_in_junit(project, mode):
    one_test(project, 'until="2026-12-31"', body="pass")
    project.write("test_b.py", "import pytest\n@pytest.mark.quarantine\ndef test_b(): pass\n")
    assert project.pytest("--junitxml=out.xml", *mode).code == 1
    suite = ElementTree.parse(project.root / "out.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "2")
    failed = {case.get("name"): case[0] for case in suite.findall("testcase[failure]")}
    assert set(failed) == {"EXPIRED test_a.py::test_pay", "INVALID test_b.py::test_b"}
    assert "1 day overdue" in failed["EXPIRED test_a.py::test_pay"].get("message")
    assert project.flakedetect("import", "out.xml", "--commit=abc1234").code == 0
    assert project.flakedetect("show", "EXPIRED").code == 2


@pytest.mark.long
@pytest.mark.parametrize("command", [["why"], ["fix", "--runs=4"]], ids=["why", "fix"])
def test_only_the_test_asked_about_runs_against_its_marker(project, command):
    project.write("pytest.ini", "[pytest]\nflake_vary = order\n")
    project.write(
        "test_a.py",
        """
        import pytest, script
        SEEN = []
        @pytest.mark.quarantine(until="2027-01-08", run=False)
        def test_pay_for_real(): script.count("forbidden")
        def test_polluter():
            SEEN.append(1)
        @pytest.mark.quarantine(until="2027-01-08", run=False)
        def test_pay(): assert not SEEN
        """,
    )
    project.write("test_b.py", "def test_other(): pass")
    result = project.flakedetect(*command, "test_pay", "--json")
    assert result.json().get("diagnosis", result.json())["cause"] == "polluted", result.out
    assert project.counter("forbidden") == 0
