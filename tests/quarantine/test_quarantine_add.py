"""`flakedetect quarantine add` and `remove`, judged by what pytest then does."""

import re
import shlex

import pytest

SUITE = '''
    """Every test here fails."""
    from __future__ import annotations

    import unittest
    import pytest
    from shared import Mixin, test_imported

    @pytest.fixture(params=["a::b", "é"])
    def kind(request): return request.param

    @pytest.mark.parametrize("n", range(2))
    @pytest.mark.parametrize("m", [[0]], ids=str)
    def test_grid(kind, n, m): assert False

    class TestBase(Mixin):
        def test_own(self): assert False

    class TestChild(TestBase): pass

    class Old(unittest.TestCase):
        def test_unit(self): self.fail()
'''


@pytest.fixture
def project(project):
    project.env["FLAKEDETECT_TODAY"] = "2027-01-01"
    project.plugins = ["flakedetect"]
    return project


def quarantine(project, *args, code=0, **options):
    result = project.flakedetect("quarantine", *args, **options)
    assert result.code == code, result.out
    return result


def failed(project):
    lines = project.pytest("--tb=no", env={"COLUMNS": "40"}).stdout.splitlines()
    return {line.split()[1] for line in lines if line.startswith("FAILED")}


@pytest.mark.long
def test_add_excuses_exactly_the_test_named_and_remove_undoes_it(project):
    project.write(
        "tests/shared.py",
        """
        def test_imported(): assert False
        class Mixin:
            def test_inherited(self): assert False
        """,
    )
    path = project.write("tests/test_a.py", SUITE)
    path.chmod(0o751)
    original, everything = path.read_bytes(), failed(project)
    chosen = {test for test in everything if "xe9" in test and "1" in test} | {
        "tests/test_a.py::TestBase::test_own",
        "tests/test_a.py::TestBase::test_inherited",
        "tests/test_a.py::Old::test_unit",
        "tests/test_a.py::test_imported",
    }
    assert (len(everything), len(chosen)) == (10, 5)
    for test in sorted(chosen):
        assert f"Quarantined {test} until 2027-01-15" in quarantine(project, "add", test).stdout
    assert failed(project) == everything - chosen
    assert {entry["id"] for entry in quarantine(project, "list", "--json").json()} == chosen
    for test in sorted(chosen):
        quarantine(project, "remove", test)
    assert path.read_bytes() == original
    assert path.stat().st_mode & 0o777 == 0o751


def test_add_again_renews_and_keeps_the_other_terms(project):
    project.write(
        "tests/test_a.py",
        """
        from pytest import mark

        @mark.quarantine(
            until="2026-01-01",  # agreed with ops
            owner="payments",
        )
        def test_pay(): assert False
        """,
    )
    args = ["add", "tests/test_a.py::test_pay", "--days=3", "--reason", 'a "b"\nc', "--no-run"]
    change = quarantine(project, *args, "--json", cwd="tests").json()
    assert (change["action"], change["markers"][0]["line"]) == ("renewed", 3)
    assert project.read("tests/test_a.py").splitlines()[2:8] == [
        "@mark.quarantine(",
        '    until="2027-01-04",  # agreed with ops',
        '    owner="payments",',
        """    reason='a "b"\\nc',""",
        "    run=False,",
        ")",
    ]


def test_markers_on_params_are_told_apart_and_wider_ones_are_left(project):
    project.write(
        "test_a.py",
        """
        import pytest
        q = pytest.mark.quarantine(until="2027-01-05")
        pytestmark = q
        @pytest.mark.parametrize("n", [pytest.param(1, marks=q), pytest.param(2, marks=q)])
        def test_n(n): pass
        """,
    )
    assert "test_a.py:3" in quarantine(project, "remove", "test_a.py::test_n[2]").stderr
    quarantine(project, "add", "test_a.py::test_n[1]")
    assert project.read("test_a.py").splitlines()[5:9] == [
        "    [",
        '        pytest.param(1, marks=pytest.mark.quarantine(until="2027-01-15")),',
        "        pytest.param(2),",
        "    ],",
    ]
    refused = quarantine(project, "remove", "test_a.py::test_n[2]", code=2)
    assert "has no marker of its own. The marker at test_a.py:3" in refused.stderr
    assert "give test_a.py as TEST" in refused.stderr
    quarantine(project, "remove", "test_a.py")
    assert quarantine(project, "list", "--json").json() == []


@pytest.mark.slow
def test_the_advice_that_detection_prints_works_for_awkward_ids(project):
    escaping = "disable_test_id_escaping_and_forfeit_all_rights_to_community_support"
    project.write("pytest.ini", f"[pytest]\n{escaping} = true\n")
    cases = ["a 'b' \"c\" $HOME \\ [日本]::x ", "two\nlines", "x" * 10_000]
    project.write(
        "my tests/test_a.py",
        f"""
        import pytest, script
        @pytest.mark.parametrize("case", {cases!r})
        def test_цена(case): assert script.count(str(len(case))) % 2
        """,
    )
    result = project.detect(2, "--flake-vary=order")
    advice = re.findall(r"(?m)^  quarantine: (.*)", result.stdout)
    assert {project.shell(line).code for line in advice} == {0}
    # An id that nobody could paste gets no advice, but a script can pass it on.
    ids = {test["id"] for test in result.report["tests"]}
    for test in ids - {shlex.split(line)[-1] for line in advice}:
        quarantine(project, "add", test)
    assert {entry["id"] for entry in quarantine(project, "list", "--json").json()} == ids


def test_a_reason_typed_under_an_ascii_locale_is_written_as_text(project):
    project.write("test_a.py", "def test_pay(): pass\n")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    quarantine(project, "add", "test_a.py::test_pay", "--reason", "é€", env=ascii_only)
    assert 'reason="é€"' in project.read("test_a.py")


def test_file_that_cannot_be_imported_is_still_edited(project):
    project.write("test_a.py", "import missing_module\ndef test_pay(): pass\n")
    assert "could not confirm" in quarantine(project, "add", "test_a.py::test_pay").stderr
    assert 'import pytest\n@pytest.mark.quarantine(until="2027-01-15")' in project.read("test_a.py")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["add", "test_b.py::test_pay"], "There is no file 'test_b.py'"),
        (["add", "test_" + "x" * 300], "No test that pytest collects"),
        (["add", "test_a.py::test_pay[2]"], "Did you mean test_a.py::test_pay[1]?"),
        (["add", "test_a.py::test_pay"], "lacks owner="),
        (["add", "test_a.py", "--owner=a", "--days=15"], "flake_quarantine_max_days is 14"),
        (["add", "test_a.py", "--until=8.1.2027"], "--until='8.1.2027' is not a date"),
        (["remove", "test_a.py::test_pay"], "is not quarantined"),
    ],
)
def test_bad_request_changes_nothing(project, args, message):
    project.write("pytest.ini", "[pytest]\nflake_quarantine_require = owner\n")
    text = 'import pytest\n@pytest.mark.parametrize("n", [1])\ndef test_pay(n): pass\n'
    project.write("test_a.py", text)
    assert message in quarantine(project, *args, code=2).stderr
    assert project.read("test_a.py") == text
