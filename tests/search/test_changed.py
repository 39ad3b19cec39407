"""--flake-changed and --flake-budget, on real git repositories."""

import pytest

FAST = ("--flake-changed", "--flake-vary=order")
APP = """
    LIMIT = 3
    settings = {}

    def total(numbers):
        return sum(numbers)

    def greeting():
        return "hello"
"""
TESTS = """
    import app
    import pytest

    def helper():
        return 1

    def test_defaults():
        assert app.settings == {}

    def test_total():
        assert app.total([1, 2]) == 3

    def test_helper():
        assert helper() == 1

    def test_fixture(basket):
        assert basket == []

    class TestGroup:
        size = 1

        def test_member(self):
            assert self.size
"""
CONFTEST = """
    import pytest

    @pytest.fixture
    def basket():
        return []
"""


@pytest.fixture
def branch(project):
    project.write("pytest.ini", "[pytest]\npythonpath = .\n")
    project.write("app.py", APP)
    project.write("tests/conftest.py", CONFTEST)
    project.write("tests/test_app.py", TESTS)
    project.write("test_other.py", "def test_other(): pass\n")
    project.commit()
    project.git("checkout", "-qb", "feature")
    return project


def edit(project, name, old, new):
    assert old in project.read(name)
    project.write(name, project.read(name).replace(old, new))


def chosen(result):
    return {test.split("::")[-1]: why for test, why in result.report["chosen"].items()}


def test_a_new_coin_flip_fails_the_branch_and_only_it_gets_every_round(branch):
    branch.write("test_new.py", "from script import count\ndef test_coin(): assert count('c') % 2")
    result = branch.detect(4, *FAST)
    assert (result.code, result.verdicts["test_coin"]) == (1, "flaky")
    assert chosen(result) == {"test_coin": "in a new file"}
    assert sorted(test["runs"] for test in result.report["tests"]) == [2] * 6 + [6]


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_new_polluter_of_an_old_test_fails_the_branch(branch, workers):
    for name in "abc":
        branch.write(f"z/test_{name}.py", "def test_1(): pass\ndef test_2(): pass\n")
    branch.commit()
    branch.git("branch", "-f", "main")
    branch.write("z/test_z.py", "import app\ndef test_polluter(): app.settings['a'] = 1\n")
    branch.commit()
    result = branch.detect(2, *FAST, "-n", workers, diagnose=True)
    assert (result.code, result.entry("test_defaults")["culprits"]) == (
        1,
        ["z/test_z.py::test_polluter"],
    )
    assert [result.entry(name)["runs"] for name in ("test_polluter", "test_defaults")] == [4, 4]


@pytest.mark.parametrize("flags", [[], ["-n", "2"], ["--cov=app"]])
def test_a_source_function_made_nondeterministic_fails_the_branch(branch, flags):
    edit(branch, "app.py", "sum(numbers)", "sum(numbers) + (__import__('script').count('n') == 4)")
    result = branch.detect(4, *FAST, *flags)
    assert chosen(result) == {"test_total": "executed app.py:5"}
    assert (result.code, result.verdicts["test_total"]) == (1, "flaky")
    assert "executed app.py:5:\n  tests/test_app.py::test_total" in result.out


IN_FILE = {"test_defaults", "test_total", "test_helper", "test_fixture", "test_member"}


@pytest.mark.parametrize(
    ("name", "old", "new", "at_risk"),
    [
        ("tests/test_app.py", "[1, 2]", "[2, 1]", {"test_total"}),
        ("tests/test_app.py", "return 1", "return 2 - 1", {"test_helper"}),
        ("tests/test_app.py", "size = 1", "size = 2", {"test_member"}),
        ("tests/test_app.py", "import pytest", "import pytest\nimport os", set()),
        ("tests/conftest.py", "return []", "return list()", {"test_fixture"}),
        ("tests/conftest.py", "import pytest", "import pytest\nprint()", IN_FILE),
        ("app.py", "LIMIT = 3", "LIMIT = 4", IN_FILE),
        ("app.py", '"hello"', '"hi"', set()),
    ],
)
@pytest.mark.slow
def test_a_harmless_edit_passes_and_chooses_its_tests(branch, name, old, new, at_risk):
    edit(branch, name, old, new)
    branch.write("page.html", "<p>")
    result = branch.detect(1, *FAST)
    assert (result.code, set(chosen(result))) == (0, at_risk)
    assert result.report["unmapped_files"] == sorted(["page.html", *([] if at_risk else [name])])


READERS = {
    "test_direct.py": """
        import subprocess
        def test_opens(): open("direct.json").close()
        def test_tells_a_child(): subprocess.run(["cat", "child.sql"], check=True)
        def test_opens_a_namesake(): open("old/direct.json").close()
        def test_only_writes(tmp_path): (tmp_path / "direct.json").write_text("")
    """,
    "test_shared.py": """
        import pytest
        @pytest.fixture(scope="module")
        def schema(): open("schema.sql").close()
        def test_first_sharer(schema): pass
        def test_middle_sharer(schema): pass
        def test_last_sharer(schema): pass
        def test_no_sharer(): pass
    """,
    "rates.py": "open('rates.csv').close()",
    "test_rates.py": "import rates\ndef test_imports(): pass",
    "pages.py": "import functools\n@functools.cache\ndef page(): open('page.html').close()",
    "test_pages.py": "from pages import page\n"
    + "".join(f"def test_page_{n}(): page()\n" for n in range(3)),
}


def test_a_changed_data_file_gives_its_readers_every_round(branch):
    data = ("direct.json", "child.sql", "schema.sql", "rates.csv", "page.html", "notes.txt")
    for name, text in (READERS | dict.fromkeys((*data, "old/direct.json"), "1")).items():
        branch.write(name, text)
    branch.commit()
    branch.git("branch", "-f", "main")
    for name in data:
        branch.write(name, "2")
    result = branch.detect(3, *FAST)
    assert chosen(result) == {
        "test_opens": "opened direct.json",
        "test_tells_a_child": "opened child.sql",
        "test_first_sharer": "opened schema.sql",
        "test_middle_sharer": "shares a fixture that opened schema.sql",
        "test_last_sharer": "shares a fixture that opened schema.sql",
        "test_imports": "uses a module that opened rates.csv at import",
        "test_page_0": "opened page.html",
        "test_page_1": "uses a module that opened page.html once, and keeps it",
        "test_page_2": "opened page.html",
    }
    runs = {test["id"].split("::")[-1]: test["runs"] for test in result.report["tests"]}
    assert runs == {test: 5 if test in chosen(result) else 2 for test in runs}
    assert (result.code, result.report["unmapped_files"]) == (0, ["notes.txt"])
    guessed = chosen(branch.detect(1, *FAST, "--flake-no-whole-suite"))
    assert guessed["test_page_1"] == "uses a module that names page.html"
    assert "test_other" not in guessed


def test_whole_suite_rounds_can_be_dropped(branch):
    edit(branch, "app.py", "sum(numbers)", "sum(list(numbers))")
    result = branch.detect(2, *FAST, "--flake-no-whole-suite")
    assert (result.code, set(result.verdicts)) == (0, IN_FILE)
    assert {test["runs"] for test in result.report["tests"]} == {2}


def test_no_change_is_a_success_even_with_reports_lying_around(branch):
    branch.pytest("--junitxml=junit.xml")
    result = branch.detect(2, *FAST)
    assert (result.code, result.report["tests"]) == (0, [])
    assert "no changes since main" in result.out


def test_the_base_is_the_pull_requests_target_and_a_bad_one_is_explained(branch):
    branch.write("test_new.py", "def test_new(): pass\n")
    branch.commit()
    branch.git("branch", "release")
    ci = {"GITHUB_ACTIONS": "true", "GITHUB_BASE_REF": "release"}
    assert "no changes since release" in branch.detect(1, *FAST, env=ci).out
    unknown = branch.detect(1, *FAST, "--flake-base=--output=x")
    assert (unknown.code, "does not know the base" in unknown.stderr) == (4, True)
    url = branch.root.as_uri()
    branch.git("clone", "-q", "--depth=1", "--no-single-branch", url, "../shallow")
    shallow = branch.detect(1, *FAST, "--flake-base=main", cwd="../shallow")
    assert (shallow.code, "git fetch --unshallow" in shallow.stderr) == (4, True)


@pytest.mark.long
def test_flakiness_from_the_base_branch_is_shown_and_can_be_let_through(branch):
    branch.git("checkout", "-q", "main")
    branch.write("test_old.py", "from script import count\ndef test_old(): assert count('o') % 2")
    branch.commit()
    branch.detect(2, "--flake-vary=order")
    branch.git("checkout", "-qB", "feature")
    branch.write("test_new.py", "def test_new(): pass\n")
    strict, lenient = branch.detect(1, *FAST), branch.detect(1, *FAST, "--flake-only-new")
    assert (strict.code, lenient.code) == (1, 0)
    assert "flaky before this change" in strict.out
    assert lenient.verdicts["test_old"] == "flaky"


def test_a_budget_goes_to_the_riskiest_tests_first(branch):
    branch.write(
        "conftest.py",
        """
        import os, time
        from script import count

        def pytest_runtest_call(item):
            # Each old test moves the main process's clock on, in place of taking its time.
            if item.name != "test_risky":
                count("slow")

        if "PYTHONHASHSEED" not in os.environ:
            real, spent = time.monotonic, os.environ["COUNTERS"] + "/slow"
            time.monotonic = lambda: real() + (os.path.exists(spent) and os.path.getsize(spent) * 8)
        """,
    )
    branch.commit()
    branch.git("branch", "-f", "main")
    branch.write("z/test_z.py", "def test_risky(): pass\n")
    result = branch.detect(20, "--flake-budget=400", "--flake-vary=order")
    runs = {test["id"]: test["runs"] for test in result.report["tests"]}
    assert runs.pop("z/test_z.py::test_risky") == 20
    assert all(1 <= count < 12 for count in runs.values())
    assert (result.code, result.report["complete"]) == (0, False)


def test_a_generous_budget_changes_no_count(branch):
    branch.write("z/test_z.py", "import app\ndef test_polluter(): app.settings['a'] = 1\n")
    result = branch.detect(4, "--flake-budget=3000", "--flake-vary=order")
    assert {test["runs"] for test in result.report["tests"]} == {4}
    assert (result.verdicts["test_defaults"], result.report["complete"]) == ("flaky", True)


def test_lines_reached_through_caches_shared_fixtures_and_other_test_files_count(project):
    project.write("pytest.ini", "[pytest]\npythonpath = .\n")
    project.write("cached.py", "import functools\n@functools.cache\ndef value():\n    return 1\n")
    project.write("built.py", "def value():\n    return 1\n")
    project.write(
        "test_cache.py", "import cached\ndef test_c1(): cached.value()\ntest_c2 = test_c1"
    )
    project.write("test_helper.py", "def helper():\n    return 1\ndef test_bystander(): pass\n")
    project.write(
        "test_users.py",
        """
        import built, pytest
        from test_helper import helper
        @pytest.fixture(scope="module")
        def value(): return built.value()
        def test_f1(value): pass
        def test_f2(value): pass
        def test_imports_helper(): helper()
        """,
    )
    project.commit()
    for name in ("cached.py", "built.py", "test_helper.py"):
        edit(project, name, "return 1", "return 2")
    at_risk = {"test_c1", "test_c2", "test_f1", "test_f2", "test_imports_helper"}
    assert set(chosen(project.detect(1, *FAST))) == at_risk
    assert set(chosen(project.detect(1, *FAST, "--cov=cached"))) == at_risk


def test_a_test_that_fails_both_whole_suite_rounds_gets_more_runs(project):
    project.write("test_old.py", "from script import count\ndef test_coin(): assert count('c') > 2")
    project.commit()
    project.git("checkout", "-qb", "feature")
    project.write("test_new.py", "def test_new(): pass")
    entry = project.detect(4, *FAST, "--flake-isolation=spawn").entry("test_coin")
    assert (entry["verdict"], entry["runs"]) == ("flaky", 6)
