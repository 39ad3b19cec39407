"""What pytest's own options, and other reporters, show of a detection."""

import json
import re

SUITE = """
    import pytest, warnings
    seen = []
    @pytest.mark.flaky(reruns=2)
    def test_victim():
        print("victim says", len(seen))
        assert not seen
    def test_polluter():
        print("polluter says")
        warnings.warn("old api", DeprecationWarning)
        seen.append(1)
    def test_broken(): assert False
    @pytest.mark.skip(reason="needs gpu")
    def test_skipped(): pass
    @pytest.mark.xfail(reason="known bug")
    def test_expected(): assert False
"""


def test_a_reporter_hears_one_result_a_test_and_nothing_from_rounds(project):
    project.plugins.append("rerunfailures")
    project.write("test_a.py", SUITE)
    project.write(
        "conftest.py",
        """
        import json, pytest
        from script import count
        heard = []
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_makereport(item):
            report = yield
            report.description = item.name
            return report
        def pytest_runtest_logreport(report):
            if report.when == "call":
                count("heard")
                heard.append([report.description, report.outcome, report.capstdout])
                assert report.duration > 0
        def pytest_sessionfinish():
            if heard: json.dump(heard, open("heard.json", "w"))
        """,
    )
    result = project.detect(2, "--flake-vary=order")
    assert json.loads(project.read("heard.json")) == [
        ["test_victim", "failed", "victim says 1\n"],
        ["test_polluter", "passed", "polluter says\n"],
        ["test_broken", "failed", ""],
        ["test_skipped", "skipped", ""],
        ["test_expected", "skipped", ""],
    ]
    assert project.counter("heard") == 5
    assert result.out.count("@pytest.mark.flaky has been hiding this") == 1
    assert not re.search("FAILURES|short test summary", result.out)


def test_pytests_own_options_show_each_test_once(project):
    project.write("pytest.ini", "[pytest]\nmarkers = flaky")
    project.write("test_a.py", SUITE)
    out = project.detect(2, "--flake-vary=order", "-v", "-rA", "--durations=0", "-vv").out
    assert re.findall(r"(?m)^test_a.py::test_(\w+) ([A-Z]+)", out) == [
        ("victim", "FLAKY"),
        ("polluter", "PASSED"),
        ("broken", "BROKEN"),
        ("skipped", "SKIPPED"),
        ("expected", "XFAIL"),
    ]
    for once in (
        "polluter says\n",
        "DeprecationWarning: old api",
        "call     test_a.py::test_victim",
    ):
        assert out.count(once) == 1, out
    assert "FLAKY test_a.py::test_victim - flaky: failed 1 of 2" in out
    assert re.search(r"SKIPPED \[1\] test_a.py:\d+: needs gpu", out)
    assert "XFAIL test_a.py::test_expected - known bug" in out
    assert " 1 flaky, 1 broken, 1 passed, 1 skipped, 1 xfailed, 1 warning in " in out
    assert "hiding" not in out  # no plugin acts on the marker


def test_a_hook_that_fixtures_rely_on_stays_and_a_failing_reporter_costs_no_verdict(project):
    project.write(
        "conftest.py",
        """
        import pytest
        outcomes = {}
        def pytest_runtest_logreport(report): outcomes[report.nodeid] = report.outcome
        @pytest.fixture(autouse=True)
        def screenshot(request):
            yield
            assert outcomes[request.node.nodeid]
        class Tracker:
            def __init__(self): self.begun = []
            def pytest_runtest_logreport(self, report): self.begun.append(report.nodeid)
            def pytest_runtest_call(self, item): assert item.nodeid in self.begun
        def pytest_configure(config): config.pluginmanager.register(Tracker())
        """,
    )
    project.write("sub/conftest.py", "def pytest_runtest_logreport(report): report.missing")
    project.write("sub/test_a.py", "def test_a(): pass")
    result = project.detect(2, "--flake-vary=order")
    assert (result.code, result.verdicts) == (0, {"test_a": "passed"})
    assert result.out.count("a reporter failed") == 1


def test_an_order_that_follows_the_hash_seed_is_warned_of(project):
    project.write(
        "test_a.py",
        """
        import pytest, random
        @pytest.mark.parametrize("name", set("abcdefgh"))
        def test_from_a_set(name): pass
        @pytest.mark.parametrize("name", sorted(set("abcdefgh")))
        def test_sorted(name): pass
        @pytest.mark.parametrize("name", random.sample("abcdefghijkl", 12))
        def test_shuffled(name): pass
        """,
    )
    project.commit()
    result = project.detect(4)
    (warning,) = result.report["warnings"]
    assert "other hash seeds, so `pytest -n 2` aborts" in warning
    assert (result.code, warning.splitlines()[1:]) == (0, ["  test_a.py::test_from_a_set"])
