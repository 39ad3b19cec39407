"""`flakedetect quarantine check` and `list`, and the source scan behind them."""

from datetime import date

import pytest

from pytest_flakedetect.quarantine.scan import scan_project

SPELLINGS = """
    import datetime as dt
    import pytest as pt
    from datetime import date
    from pytest import mark as m, param

    LAST_DAY = "2026-12-03"
    q = pt.mark.quarantine(until="2026-12-02", owner="shared")
    hold = m.quarantine
    CASES = [1, param(2, marks=[m.skip, hold(until=dt.date(2026, 12, 5))])]
    pytestmark = [m.quarantine("2026-12-01")]

    @q
    def test_alias(): pass
    @hold(until=LAST_DAY, condition=False)
    async def test_constant(): pass
    class TestOuter:
        @m.quarantine(until=date(2026, 12, day=4))
        def test_date(self): pass
    @m.parametrize("n", CASES)
    def test_case(n): pass
    ours = m.quarantine(owner="us")
    @ours(until="2026-12-06")
    def test_completed(): pass
    left_over = m.quarantine(until="2020-01-01")
    # @m.quarantine(until="2020-01-01")
    TEXT = '@m.quarantine(until="2020-01-01")'
    raise RuntimeError("must not be imported")
"""


@pytest.fixture
def project(project):
    project.env["FLAKEDETECT_TODAY"] = "2027-01-01"
    return project


def marked(until, more=""):
    return f"import pytest\n@pytest.mark.quarantine(until={until}{more})\ndef test_it(): pass\n"


def test_scan_reads_every_spelling_without_importing(project):
    project.write("tests/test_a.py", SPELLINGS)
    for folder in (".tox", "build", "env/lib"):
        project.write(f"{folder}/test_copy.py", marked('"2020-01-01"'))
    project.write("env/pyvenv.cfg", "")
    found = sorted((one.until, one.tests, one.line) for one in scan_project(project.root))
    assert found == [
        (date(2026, 12, 1), ("tests/test_a.py",), 10),
        (date(2026, 12, 2), ("tests/test_a.py::test_alias",), 12),
        (date(2026, 12, 3), ("tests/test_a.py::test_constant",), 14),
        (date(2026, 12, 4), ("tests/test_a.py::TestOuter::test_date",), 17),
        (date(2026, 12, 5), ("tests/test_a.py::test_case",), 9),
        (date(2026, 12, 6), ("tests/test_a.py::test_completed",), 22),
    ]


def test_check_misses_no_marker_runs_no_test_and_spoils_no_report(project):
    project.write(
        "pytest.ini",
        """
        [pytest]
        testpaths = tests
        addopts = -x -m "not slow" --ignore=tests/test_ignored.py --junitxml=out.xml --cov -n 2
        markers = slow
        """,
    )
    for report in ("out.xml", ".coverage"):
        project.write(report, "of the last real run")
    project.write(
        "tests/conftest.py",
        """
        import pytest
        def pytest_collection_modifyitems(items):
            for item in items:
                if item.name == "test_hooked":
                    item.add_marker(pytest.mark.quarantine(until="2026-12-" + "01"))
        """,
    )
    project.write("tests/marks.py", "import pytest\nq = pytest.mark.quarantine('2026-12-02')")
    project.write(
        "tests/test_a.py",
        """
        import pytest, script
        from marks import q
        def test_hooked(): script.count("ran")
        @q
        def test_imported(): pass
        @pytest.mark.slow
        @pytest.mark.quarantine(until=f"2026-12-0{3}")
        def test_deselected(): pass
        @pytest.mark.quarantine(until=f"2026-12-0{4}", condition=False)
        def test_elsewhere(): pass
        """,
    )
    project.write("tests/test_ignored.py", marked('f"2026-12-0{5}"'))
    project.write("tests/test_0_broken.py", marked('"2026-12-06"') + "import missing_module")
    project.write("tests/test_skip.py", marked('"2026-12-07"') + "pytest.importorskip('nope')")
    project.write("other/test_outside.py", marked('"2026-12-08"'))
    result = project.flakedetect("quarantine", "check", "--json", cwd="other")
    assert result.code == 1, result.out
    assert [(one["id"], one["days_left"]) for one in result.json()["quarantines"]] == [
        ("tests/test_a.py::test_hooked", -31),
        ("tests/test_a.py::test_imported", -30),
        ("tests/test_a.py::test_deselected", -29),
        ("tests/test_a.py::test_elsewhere", -28),
        ("tests/test_ignored.py::test_it", -27),
        ("tests/test_0_broken.py::test_it", -26),
        ("tests/test_skip.py::test_it", -25),
        ("other/test_outside.py::test_it", -24),
    ]
    assert "tests/test_0_broken.py: ModuleNotFoundError" in result.stderr
    assert project.counter("ran") == 0
    assert project.read("out.xml") == project.read(".coverage") == "of the last real run"


def test_check_follows_the_settings_even_if_pytest_cannot_start(project):
    (project.root / "pytest.ini").unlink()
    project.write(
        "pyproject.toml",
        """
        [tool.pytest.ini_options]
        flake_quarantine_max_days = 30
        flake_expired = "warn"
        """,
    )
    project.write("conftest.py", "import missing_module")
    project.write("test_far.py", marked('"2027-01-31"'))
    project.write("test_old.py", marked('"2026-12-31"', ', owner="payments"'))
    result = project.flakedetect("quarantine", "check")
    assert result.code == 0, result.out
    assert "WARNING expired: test_old.py::test_it" in result.stdout
    assert "test_far" not in result.stdout
    assert "No module named 'missing_module'" in result.stderr

    strict = project.flakedetect("quarantine", "check", "--static", "--flake-expired=fail")
    assert (strict.code, strict.stderr) == (1, "")
    assert "test_old.py:2: the quarantine ended on 2026-12-31, 1 day overdue." in strict.stdout
    assert "owner: payments" in strict.stdout


def test_marker_that_cannot_be_read_fails_the_check(project):
    project.write("test_a.py", marked("DATES[0]").replace("\n", "\nfrom winreg import DATES\n", 1))
    project.write("test_b.py", marked('"2027-01-08"') + "def oops(:")
    result = project.flakedetect("quarantine", "check")
    assert result.code == 1
    assert "test_a.py:3: the quarantine has a computed date" in result.stdout
    assert "test_b.py:4 is not valid Python" in result.stdout
    static = project.flakedetect("quarantine", "check", "--static", "--exclude", "test_b.py")
    assert static.code == 0
    assert "WARNING unknown: test_a.py::test_it" in static.stdout


def test_list_shows_the_soonest_first_and_keeps_text_as_text(project):
    project.write("test_a.py", marked('"2027-01-09"', r', reason="[red]a\x1b[2J\nb"'))
    project.write("test_b.py", marked('"2026-12-30"', ', case="gone"'))
    result = project.flakedetect("quarantine", "list")
    assert result.code == 0
    assert [" ".join(line.split()) for line in result.stdout.splitlines()] == [
        "2026-12-30 2 days overdue test_b.py::test_it[gone]",
        "test_b.py:2",
        "2027-01-09 8 days left test_a.py::test_it",
        r"test_a.py:2, reason: [red]a\x1b[2J\nb",
    ]
    assert "there is no test test_b.py::test_it[gone]" in result.stderr


def test_a_reason_cannot_give_ci_a_command(project):
    project.write("test_a.py", marked('"2026-12-30"', ', reason="##vso[task.complete]"'))
    results = [project.flakedetect("quarantine", name) for name in ("check", "list")]
    for result in [*results, project.pytest("-rA", "--tb=no")]:
        assert "# #vso[task.complete]" in result.out
        assert "##vso[" not in result.out


def test_project_without_configuration_is_its_git_checkout(project):
    (project.root / "pytest.ini").unlink()
    project.write("unit/test_a.py", marked('"2026-12-31"'))
    project.write("system/test_b.py", "def test_fine(): pass")
    project.commit()
    result = project.flakedetect("quarantine", "check", cwd="system")
    assert result.code == 1
    assert "EXPIRED unit/test_a.py::test_it" in result.stdout


def test_bad_settings_are_named(project):
    result = project.flakedetect("quarantine", "check", env={"FLAKEDETECT_TODAY": "1.1.27"})
    assert result.code == 2
    assert "FLAKEDETECT_TODAY='1.1.27' is not a date" in result.stderr
    project.write("pytest.ini", "[pytest]\nflake_quarantine_max_days = many\n")
    result = project.flakedetect("quarantine", "check")
    assert result.code == 2
    assert "flake_quarantine_max_days='many' is not valid" in result.stderr
