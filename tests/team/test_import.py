"""flakedetect import, and what it leaves in the history."""

import random
import tracemalloc
from collections import Counter

import in_process
import pytest
from support import BIN
from test_import_parsing import FAILURE, case, commit, go, suite, zipped

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import History, default_path, names
from pytest_flakedetect.history.importing import Added, Batch, store_results
from pytest_flakedetect.model import Execution, Failure, Outcome, Provenance, Purpose
from pytest_flakedetect.team.scores import Filters, Scoreboard

project = in_process.project

ORIGIN = Provenance("shop", "c1", "main", "", "")
PASS = suite(case("t"), more='timestamp="2026-03-14T15:09:26Z"')


def counts(result):
    return tuple(result.json()[name] for name in ("passed", "failed", "skipped"))


def stored(project):
    with History(default_path(project.root)) as history:
        return [(run, history.traces(run.uid)) for run in history.runs()]


def test_every_kind_of_source_and_bad_files_stop_nothing(project):
    project.write("one.xml", suite(case("file")))
    project.write("folder/deep/a.xml", suite(case("folder", FAILURE)))
    project.write("folder/package.json", "{}")
    project.write("folder/coverage.xml", "<coverage/>")
    project.write("cut.xml", suite(*(case(f"cut{n}") for n in range(25_000)))[:-5])
    project.write("shards/1/go.log", go("run A", "skip A", "pass"))
    inner = zipped({"b.xml": suite(case("inner"))})
    archive = zipped({"a.xml": suite(case("zip")), "in.zip": inner, "__MACOSX/._a.xml": "\0"})
    sources = "cut.xml", "missing.xml", "one.xml", "folder", "shards/**/*.log", "-"
    result = project.run(BIN / "flakedetect", "import", *sources, "--json", input=archive)  # a pipe
    assert (result.code, counts(result)) == (2, (3, 1, 1))
    for words in ("cut.xml: truncated", "missing.xml: no such", "coverage.xml: not a test report"):
        assert words in result.stderr
    assert len(result.json()["errors"]) == 3
    with History(default_path(project.root)) as history:
        tests = history.known_tests("project")
    assert tests == {"C::file", "C::folder", "p::A", "C::zip", "C::inner"}


def test_the_commit_comes_from_the_file_then_the_option_then_ci(project):
    project.write("plain.xml", PASS)
    project.write("named.xml", PASS.replace("</testsuite>", commit("file") + "</testsuite>"))
    project.commit()
    ci = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_SHA": "ci",
        "GITHUB_REF_NAME": "b",
        "GITHUB_RUN_ID": "7",
    }
    assert "left out of the commit score" in project.flakedetect("import", "plain.xml").out
    project.flakedetect("import", "named.xml", "plain.xml", "--commit=option", env=ci)
    assert "commit score" not in project.flakedetect("import", "plain.xml", env=ci).out
    runs = [run for run, _ in stored(project)]
    # All four have one timestamp, and keep the order of import.
    assert [run.provenance.commit for run in runs] == [None, "file", "option", "ci"]
    assert {round(run.started_at) for run in runs} == {1773500966}
    assert runs[-1].provenance == Provenance("project", "ci", "b", "", "", "", "7", project=".")


def test_a_report_counts_once_for_each_commit_and_run(project):
    def added(*options, report=PASS):
        return counts(project.flakedetect("import", "--json", *options, input=report.encode()))[0]

    assert [added("--commit=a"), added("--commit=a", report=f"\ufeff{PASS}")] == [1, 0]
    assert added("--commit=b") == added("--commit=a", "--run=2") == 1
    assert added("--commit=a", report=PASS.replace(":26Z", ":27Z")) == 1


SUITE = """
    import pytest, script

    class TestCart:
        def test_steady(self):
            pass

        def test_flaky(self):
            assert script.count("flaky") % 2 == 0

    @pytest.mark.quarantine(until="2026-03-20")
    def test_excused():
        assert False
"""


@pytest.mark.parametrize(
    ("options", "flaky"),
    [
        (["--flake-retry=1"], {"FAILED": 1, "PASSED": 1}),
        (["--flake-record"], {"FAILED": 1}),
        (
            ["--flake-detect=2", "--flake-no-probes", "--flake-no-diagnose"],
            {"FAILED": 1, "PASSED": 1},
        ),
    ],
)
@pytest.mark.slow
def test_our_own_junit_files_match_what_pytest_stored(project, options, flaky):
    project.write("tests/test_cart.py", SUITE)
    head = project.commit()
    project.git("remote", "add", "origin", "https://example.invalid/acme/shop.git")
    # Outside the project, a history's only repository is not assumed to be ours.
    env = {"FLAKEDETECT_DB": str(project.outside / "h.db"), "FLAKEDETECT_TODAY": "2026-03-14"}
    project.pytest(*options, "--junitxml=out.xml", env=env)
    # Without the name of its run, the report is taken for another one.
    project.write("out.xml", project.read("out.xml").replace('flakedetect.run"', 'other"'))
    assert project.flakedetect("import", "../out.xml", env=env, cwd="tests").code == 0
    with History(env["FLAKEDETECT_DB"]) as history:
        assert len(history.repos()) == 1
        (run,) = [run for run in history.runs() if run.kind == "import"]
        executions = [each for trace in history.traces(run.uid) for each in trace.executions]
    assert run.provenance.commit == head
    found = {}
    for each in executions:
        found.setdefault(each.test, Counter())[each.outcome.name] += 1
    assert found == {
        "tests/test_cart.py::TestCart::test_steady": {"PASSED": 1},
        "tests/test_cart.py::TestCart::test_flaky": flaky,
        "tests/test_cart.py::test_excused": {"FAILED": 1},
    }


def test_imports_give_a_score(project):
    project.write("pass.xml", PASS)
    project.write("retried.xml", suite(case("t", "<flakyFailure/>")))
    project.flakedetect("import", "pass.xml", "--commit=a")
    project.flakedetect("import", "retried.xml", "--commit=b")
    (entry,) = project.flakedetect("top", "--json").json()
    assert (entry["id"], entry["score"]) == ("C::t", 0.5)


def test_a_failure_half_way_stores_nothing(tmp_path):
    def batches():
        yield Batch.of([Execution("lost", Outcome.PASSED, 0)])
        raise InputError("the source broke")

    with History(tmp_path / "h.db") as history:
        with pytest.raises(InputError, match="source broke"):
            store_results(history, batches(), ORIGIN, "key")
        assert (history.runs(), history.known_tests("shop")) == ([], set())
        whole = [Batch.of([Execution("kept", Outcome.PASSED, 0)])]
        assert store_results(history, whole, ORIGIN, "key") == Added(passed=1)
        assert store_results(history, whole, ORIGIN, "key") == Added(already_there=True)


@pytest.mark.parametrize("seed", range(8))
def test_each_tests_attempts_come_back_in_order(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(names, "NAMES_IN_MEMORY", chance.choice([1, 7, 20, 1000]))
    tests = [f"t{n}{chance.choice(['', chr(0), chr(0xD800)])}" for n in range(40)]

    def execution():
        outcome = chance.choice([Outcome.PASSED, Outcome.FAILED, Outcome.SKIPPED])
        failure = Failure("call", "E", "", str(chance.random())) if outcome.is_failure else None
        return Execution(chance.choice(tests), outcome, chance.randrange(9) / 4, failure)

    with History(tmp_path / "h.db") as history:
        for key in "abc":
            parts = [[execution() for _ in range(chance.randrange(1, 20))] for _ in range(3)]
            given = [each for part in parts for each in part]
            assert sum(store_results(history, map(Batch.of, parts), ORIGIN, key, 1e9)) == len(given)
            traces = history.traces(history.runs()[-1].uid)
            for test in tests:
                back = [(t.purpose, e) for t in traces for e in t.executions if e.test == test]
                ours = [each for each in given if each.test == test]
                purposes = [Purpose.ORDINARY] + [Purpose.RETRY] * len(ours)
                assert back == list(zip(purposes, ours, strict=False))


def test_reports_that_each_bring_new_ids_cost_in_proportion(tmp_path):
    def peak_bytes(work, *args):
        tracemalloc.start()
        try:
            work(*args)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def add(report):
        new = [Execution(f"t[{report}-{n}]", Outcome.PASSED, 0) for n in range(20)]
        store_results(history, [Batch.of(new)], ORIGIN, str(report))

    importing, ranking = [], []
    with History(tmp_path / "h.db") as history:
        for start in (0, 300):
            with history.writing():
                for report in range(start + 1, start + 300):
                    add(report)
            importing.append(peak_bytes(add, start))
            ranking.append(peak_bytes(lambda: Scoreboard(history, Filters()).top()))
    assert importing[1] < 1.3 * importing[0]
    assert ranking[1] < 2.4 * ranking[0]


def test_a_repeated_report_is_counted_in_words(project):
    project.write("pass.xml", PASS)
    project.flakedetect("import", "pass.xml")
    assert "Already in the history: 1 report." in project.flakedetect("import", "pass.xml").out


def test_any_spelling_of_a_commit_is_that_commit(project):
    project.write("pass.xml", PASS)
    project.write("fail.xml", suite(case("t", FAILURE)))
    refused = project.flakedetect("import", "pass.xml", "--commit=HEAD")
    assert (refused.code, "--commit HEAD names no commit" in refused.stderr) == (2, True)
    red = project.commit()
    project.flakedetect("import", "fail.xml", "--commit=HEAD")
    green = project.commit()
    project.flakedetect("import", "pass.xml", "--commit=HEAD")
    assert project.flakedetect("top", "--json").json()[0]["score"] == 0
    project.flakedetect("import", "pass.xml", f"--commit={red[:7]}")
    assert project.flakedetect("top", "--json").json()[0]["score"] == 0.5
    project.flakedetect("import", "pass.xml", f"--commit={'AB' * 20}")
    project.flakedetect("import", "pass.xml", "--commit=Build-7")
    commits = {run.provenance.commit for run, _ in stored(project)}
    assert commits == {red, green, "ab" * 20, "Build-7"}


def test_a_damaged_go_event_is_named_and_makes_no_failure(project):
    ending = go("pass A")
    report = go("start", "run A") + ending[:-9] + "\n" + "{not an event\n" + go("fail B", "fail")
    project.write("go.json", report)
    result = project.flakedetect("import", "go.json", "--commit=c1", "--json")
    assert counts(result) == (0, 1, 0)
    assert ["1 damaged line" in line for line in result.json()["warnings"]] == [True]
