"""Each command that a finding prints works for that kind of test."""

import re


def commands(result):
    return dict(re.findall(r"(?m)^  (replay|quarantine|fix): +(.*)", result.out))


def test_the_test_that_spoils_a_kept_file_is_named_and_replayed_on_a_clean_checkout(project):
    project.write(
        "test_a.py",
        """
        import pathlib, pytest
        @pytest.fixture(scope="session", autouse=True)
        def kept():
            path = pathlib.Path("kept.db")
            if not path.exists():
                path.write_text("seeded")
            return path
        def test_seeded(kept): assert kept.read_text()
        def test_writes_too(kept): kept.write_text(kept.read_text() * 2)
        def test_flushes(kept): kept.write_text("")
        def test_bystander(): pass
        """,
    )
    project.commit()
    result = project.detect(2, "--flake-vary=random", diagnose=True)
    entry = result.entry("test_seeded")
    assert (entry["cause"], entry["state"]) == ("leftover-files", ["kept.db"])
    assert entry["culprits"] == ["test_a.py::test_flushes"]
    assert "what test_a.py::test_flushes left in an earlier run: kept.db" in result.out
    assert "twice" not in result.out
    (project.root / "kept.db").unlink()
    assert project.flakedetect("verdicts", "--json").json()["tests"][0]["replay"] == entry["replay"]
    replayed = project.shell(entry["replay"])
    assert (replayed.code, "FAILED test_a.py::test_seeded" in replayed.out) == (1, True)


def test_a_doctest_shows_its_own_line_and_values_and_no_command_that_fails(project):
    project.write("pytest.ini", "[pytest]\naddopts = --doctest-modules --doctest-glob=*.txt")
    project.write(
        "shop.py",
        '''
        """
        >>> rates
        {}
        """
        rates = {}
        def first():
            """
            >>> 1 / (1 - len(rates))
            1.0
            """
        ''',
    )
    project.write("notes.txt", "Text.\n\n>>> import shop\n>>> len(shop.rates)\n0\n")
    project.write("test_z.py", "import shop\ndef test_polluter(): shop.rates['eur'] = 2")
    result = project.detect(2, "--flake-vary=order", diagnose=True)
    errors = [(e["location"], e["message"]) for t in result.report["tests"] for e in t["errors"]]
    assert sorted(errors) == [
        ("notes.txt:4", "DocTestFailure: len(shop.rates) gave 1, expected 0"),
        ("shop.py:2", "DocTestFailure: rates gave {'eur': 2}, expected {}"),
        (
            "shop.py:8",
            "UnexpectedException: 1 / (1 - len(rates)) raised ZeroDivisionError: division by zero",
        ),
    ]
    assert "quarantine" not in commands(result)
    assert "add the marker from pytest_collection_modifyitems" in result.out
    assert "1 failed, 1 passed" in project.shell(commands(result)["replay"]).out
    assert project.flakedetect("quarantine", "add", "shop.py::shop").code == 2
    refused = project.flakedetect("quarantine", "add", "--all-flaky")
    assert (refused.code, refused.stderr.count("pytest_collection_modifyitems")) == (2, 3)
    assert "quarantine" not in project.read("shop.py")
