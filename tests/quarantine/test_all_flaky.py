"""`flakedetect quarantine add --all-flaky`, on a suite that is flaky already."""

import re

import pytest

PAY = """
    from script import count
    import pytest
    def test_card(): assert count("card") % 2
    @pytest.mark.parametrize("n", range(3))
    def test_some(n): assert n == 1 or count(f"some{n}") % 2
    @pytest.mark.parametrize("n", range(2))
    def test_all(n): assert count(f"all{n}") % 2
    @pytest.mark.quarantine(until="2027-01-03", owner="me")
    def test_marked(): assert count("marked") % 2
    @pytest.mark.parametrize("n", range(20))  # or a round of failures would be an outage
    def test_sound(n): pass
"""
SHIP = """
    from script import count
    class TestShip:
        def test_late(self): assert count("late") % 2
    def test_gone(): assert count("gone") % 2
    def test_broken(): assert False
"""


def add(project, *args, **options):
    return project.flakedetect("quarantine", "add", *args, **options)


@pytest.mark.long
def test_what_the_last_run_found_is_marked_with_its_owners(project):
    project.env["FLAKEDETECT_TODAY"] = "2027-01-01"
    project.write("pytest.ini", "[pytest]\nflake_quarantine_require = owner")
    project.write(".github/CODEOWNERS", "/pay/ @shop/pay @ann\n")
    project.write("pay/test_pay.py", PAY)
    project.write("test_ship.py", SHIP)
    project.commit()
    early = add(project, "--all-flaky")
    assert (early.code, "Run `pytest --flake-detect=20`" in early.stderr) == (2, True)
    project.detect(2, "--flake-vary=order")
    project.write("test_ship.py", SHIP.replace("test_gone", "gone"))
    project.commit()

    dry = add(project, "--all-flaky", "--dry-run", cwd="pay")
    assert "found 8 flaky tests" in dry.stdout
    assert "Would quarantine pay/test_pay.py::test_card until 2027-01-15, owner @shop" in dry.stdout
    assert "Would quarantine" in add(project, "test_late", "--dry-run", "--owner=x").stdout
    assert project.git("status", "--porcelain") == ""

    done = add(project, "--all-flaky", "--days=7", "--json").json()
    names = ("test_card", "test_some[0]", "test_some[2]", "test_all")
    assert sorted((one["id"], one["owner"], one["until"]) for one in done["markers"]) == sorted(
        (f"pay/test_pay.py::{name}", "@shop/pay @ann", "2027-01-08") for name in names
    )
    assert done["already_marked"] == ["pay/test_pay.py::test_marked"]
    assert "lacks owner=" in done["not_marked"]["test_ship.py::TestShip::test_late"]
    assert "There is no test" in done["not_marked"]["test_ship.py::test_gone"]
    assert "still fails: test_ship.py::test_broken" in done["warnings"][-1]

    rest = add(project, "--all-flaky", "--owner=ops", "--json").json()
    assert [(one["line"], one["owner"]) for one in rest["markers"]] == [(4, "ops")]
    assert len(rest["already_marked"]) == 6
    after = project.detect(2, "--flake-vary=order", "-k", "not broken")
    assert (after.code, bool(re.search("21 passed, 7 quarantined", after.out))) == (0, True)
    assert add(project).code == add(project, "test_late", "--all-flaky").code == 2
