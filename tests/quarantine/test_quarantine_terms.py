"""A quarantine excuses the failure that it names, and several markers change at once."""

import json

import pytest

SUITE = """
    import re
    import pytest

    def marker(**terms): return pytest.mark.quarantine(until="2027-01-09", **terms)

    @marker(raises=OSError)
    def test_subclass():
        class GatewayDown(ConnectionError): pass
        raise GatewayDown
    @marker(raises=(KeyError, "pay.Declined"), match=re.compile("^card", re.I))
    def test_by_name(): raise type("Declined", (Exception,), {})("Card 4 expired")
    @marker(raises=TimeoutError)
    def test_typo(): chrage()
    @marker(match="gateway")
    def test_other_words(): raise TimeoutError("database")
"""
PAY = """
    from script import count


    class GatewayError(Exception):
        pass


    def test_pay():
        if count("pay") % 2:
            raise GatewayError
        assert count("paid") % 2
"""
MARKED = """
    import pytest


    @pytest.mark.quarantine(until="2026-12-01", owner="@shop/pay @ann")
    def test_card():
        pass


    @pytest.mark.quarantine(until="2026-12-02", raises=KeyError, owner="ops")
    def test_ship():
        pass
"""


@pytest.fixture
def project(project):
    project.env["FLAKEDETECT_TODAY"] = "2027-01-01"
    project.plugins = ["flakedetect"]
    return project


def quarantine(project, *args, code=0, **options):
    result = project.flakedetect("quarantine", *args, **options)
    assert result.code == code, result.out
    return result


def test_any_other_failure_fails_a_plain_run(project):
    project.write("test_a.py", SUITE)
    result = project.pytest()
    assert (result.code, "2 failed, 2 xfailed" in result.out) == (1, True), result.out
    assert "NameError: name 'chrage' is not defined  (the marker covers only Timeo" in result.out


@pytest.mark.parametrize("mode", [pytest.param("retry", marks=pytest.mark.long), "detect"])
def test_any_other_failure_fails_the_retry_job_and_detection(project, mode):
    project.write("test_a.py", SUITE)
    result = project.pytest(f"--flake-{mode}=1", "--flake-no-probes", "--flake-json=report.json")
    entries = json.loads(project.read("report.json"))["tests"]
    failing = [each["id"] for each in entries if each["fails_run"]]
    assert (result.code, failing) == (1, ["test_a.py::test_typo", "test_a.py::test_other_words"])
    assert "its quarantine does not cover this NameError" in result.out


def test_terms_that_mean_nothing_fail_the_gate(project):
    terms = ["raises=5", "raises=()", "raises='no name'", "match='('", "match=1"]
    marker = "@pytest.mark.quarantine(until='2027-01-09', {})\ndef test_{}(): pass\n"
    project.write("test_a.py", "import pytest\n" + "".join(map(marker.format, terms, range(5))))
    result = quarantine(project, "check", "--static", code=1)
    assert "5 invalid quarantines" in result.out
    assert "has match='(', which is no regular expression" in result.out
    assert "no regular expression" in quarantine(project, "add", "test_0", "--match=(", code=2).out


@pytest.mark.long
@pytest.mark.parametrize("which", ["test_pay", "--all-flaky"])
def test_add_names_what_was_seen_and_a_later_break_is_not_excused(project, which):
    project.write("test_a.py", PAY)
    project.commit()
    project.detect(4, "--flake-vary=order")
    project.write("test_a.py", PAY.replace("if count", "if cuont"))
    if which == "test_pay":
        project.pytest("--flake-record")
    assert "for GatewayError or AssertionError" in quarantine(project, "add", which).stdout
    assert 'raises=("GatewayError", AssertionError)' in project.read("test_a.py")
    quarantine(project, "add", "test_pay", "--days=3")
    assert project.pytest().code == 1
    project.write("test_a.py", project.read("test_a.py").replace("cuont", "count"))
    assert "1 xfailed" in project.pytest().out


def test_renew_takes_an_owner_and_keeps_the_other_terms(project):
    original = project.write("test_a.py", MARKED).read_text()
    done = quarantine(project, "renew", "--owner=Ann", "--days=5", "--json").json()
    assert done["renewed"] == ["test_a.py::test_card"]
    assert project.read("test_a.py") == original.replace("2026-12-01", "2027-01-06")


@pytest.mark.long
def test_renew_and_release_take_several_tests_or_all(project):
    original = project.write("test_a.py", MARKED).read_text()
    assert "--all or --owner" in quarantine(project, "release", code=2).stderr
    assert "max_days is 14" in quarantine(project, "renew", "--all", "--days=15", code=2).stderr
    assert "matches 'test_x'" in quarantine(project, "release", "test_card", "test_x", code=2).out
    assert project.read("test_a.py") == original
    assert quarantine(project, "renew", "--all").stdout.count("until 2027-01-15") == 2
    assert "Kept test_a.py::test_card: no pass" in quarantine(project, "release", "--all").stdout
    quarantine(project, "release", "test_card", "test_a.py::test_ship")
    assert (
        project.read("test_a.py") == "def test_card():\n    pass\n\n\ndef test_ship():\n    pass\n"
    )


@pytest.mark.long
def test_release_all_gives_the_patch_for_what_has_earned_it(project):
    project.write("test_a.py", MARKED.replace("2026-12", "2027-01"))
    project.commit()
    project.detect(20, "--flake-vary=order", "-k", "card")
    done = quarantine(project, "release", "--all", "--dry-run", "--json").json()
    assert (done["released"], list(done["kept"])) == (
        ["test_a.py::test_card"],
        ["test_a.py::test_ship"],
    )
    assert project.git("status", "--porcelain") == ""
    assert project.run("git", "apply", input=done["patch"].encode()).code == 0
    assert project.read("test_a.py").count("quarantine") == 1


@pytest.mark.parametrize("how", [["--static"], pytest.param([], marks=pytest.mark.long)])
def test_check_at_the_top_uses_each_roots_own_settings(project, how):
    (project.root / "pytest.ini").unlink()
    project.write("api/pyproject.toml", "[tool.pytest.ini_options]\nflake_quarantine_max_days = 60")
    project.write("web/tox.ini", "[pytest]\nflake_quarantine_require = owner\n")
    test = "import pytest\n@pytest.mark.quarantine(until='{}')\ndef test_health(): pass\n"
    project.write("api/tests/test_smoke.py", test.format("2027-02-15"))
    project.write("web/tests/test_smoke.py", test.format("2027-01-05"))
    project.commit()
    checked = quarantine(project, "check", "--json", *how, code=1).json()
    assert [(one["id"], one["status"]) for one in checked["quarantines"]] == [
        ("api/tests/test_smoke.py::test_health", "active"),
        ("web/tests/test_smoke.py::test_health", "invalid"),
    ]
    assert checked["warnings"] == []
