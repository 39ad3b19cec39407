"""flakedetect github import and issues, against a local server that follows GitHub's API."""

import re
import time

import in_process
import pytest
from fake_github_service import EXPIRED, REPO, TOKEN, FakeGitHub, zipped
from fake_service import HANG_UP, Answer, FakeService, iso
from histories import Past, trace
from markdown_it import MarkdownIt
from support import BIN

from pytest_flakedetect.history import History
from pytest_flakedetect.model import Cause, Finding, Provenance, Purpose, Replay, Verdict
from pytest_flakedetect.team import logs
from pytest_flakedetect.team.github import actions, issue_text, issues
from pytest_flakedetect.team.github.client import GitHub
from pytest_flakedetect.team.github.ledger import Scope
from pytest_flakedetect.team.github.tally import FailedRun, Failing, FlakeSurvey, base_name
from pytest_flakedetect.team.http import Patience, Uncertain

project = in_process.project

SECTIONS = [
    *("Broken Tests", "Flaky Tests", "Commit Analysis"),
    *("Sample Failure Output", "Affected Versions"),
]
GO_LOG = """\
=== RUN   TestSync_retry
=== RUN   TestSync_retry/slow
    sync_test.go:31: no answer in 5s
--- FAIL: TestSync_retry (5.00s)
    --- FAIL: TestSync_retry/slow (5.00s)
=== RUN   TestOther
    other_test.go:3: fine
--- PASS: TestOther (0.00s)
FAIL
FAIL\texample.test/shop/sync\t5.012s
"""


@pytest.fixture
def github(project):
    with FakeService() as storage, FakeGitHub(storage) as server:
        project.env |= server.env
        yield server


@pytest.fixture
def pauses():
    return []


@pytest.fixture
def api(github, pauses):
    patience = Patience(sleep=pauses.append)
    with GitHub.from_environment(environ=github.env, patience=patience) as client:
        yield client


def failed(*names):
    return "".join(f"FAILED tests/test_a.py::{name} - assert 1 == 2\n" for name in names)


def junit(**passed):
    failure = '<failure message="assert 1 == 2">one\ntwo</failure>'
    cases = "".join(
        f'<testcase classname="tests.test_a" name="{name}">{"" if ok else failure}</testcase>'
        for name, ok in passed.items()
    )
    return f'<testsuite name="pytest">{cases}</testsuite>'


def run(project, *args, code=0, **options):
    result = project.flakedetect("github", *args, **options)
    assert result.code == code, result.out
    assert TOKEN not in result.out
    return result


def sections(body):
    parts = re.split(r"(?m)^## (.+)\n", body)[1:]
    assert parts[::2] == SECTIONS
    return dict(zip(SECTIONS, (part.strip() for part in parts[1::2]), strict=True))


def stored(project):
    with History(project.root / ".flakedetect/history.db") as history:
        return history.runs()


def tally_of(*tests, runs=10, output=("boom",)):
    """Each test is a name and its number of failures."""
    failing = [
        Failing(
            name, runs, [FailedRun(str(n), 1e9, "a", "job", list(output)) for n in range(count)]
        )
        for name, count in tests
    ]
    return FlakeSurvey("github", Scope("trunk", 3), runs, failing)


def test_a_paged_history_gives_exactly_the_expected_issues_once(project, github):
    for log in failed("test_pay[eur]", "test_rare"), GO_LOG, GO_LOG:
        twice = github.add_run()
        github.add_job(twice, "test (3.10, linux)", log)
        github.add_job(twice, "test (3.12, windows)", log)
    rerun = github.add_run("success", run_attempt=2)
    github.add_job(rerun, "test (3.11, macos)", failed("test_pay[eur]"))
    github.add_job(rerun, "test (3.11, macos)", attempt=2, conclusion="success")
    github.add_job(github.add_run(), log=EXPIRED)
    for _ in range(5):
        github.add_job(github.add_run("success"), conclusion="success")
    for fields in (
        *({"conclusion": word} for word in ("cancelled", "skipped", "stale")),
        {"conclusion": None, "status": "in_progress"},
        {"head_branch": "topic"},
        {"created_at": iso(time.time() - 4 * 86_400)},
    ):
        github.add_job(github.add_run(**fields), log=failed("test_rare"))
    github.add_job(github.add_run(name="Lint", path="lint.yml", workflow_id=8), "ruff", "E501")
    github.add_commit("Too early for test_pay", hours_ago=48)
    fix = github.add_commit("Wait for the gateway, @octocat", "tests/test_a.py")
    github.add_commit("Mend test_payment", "README.md")
    github.add_issue("[flaky-test] TestSync", "closed")
    github.add_issue("[flaky-test] TestSync", pull_request={})
    github.next("/runs/2/jobs", Answer(403, {"message": "rate limit"}, {"retry-after": 0}))

    result = run(project, "import", "--json")
    assert "limiting the rate" in result.stderr
    counts = result.json()
    assert [counts[key] for key in ("runs", "left_out", "logs", "expired_logs")] == [11, 3, 8, 1]
    assert "Would file: [flaky-test] TestSync" in run(project, "issues", "--dry-run").stdout
    assert len(github.issues) == 2
    assert "Filed #4" in project.run(BIN / "flakedetect", "github", "issues").stdout

    go, pay = github.issues[2:]
    assert go["title"] == "[flaky-test] TestSync"
    assert pay["title"] == "[flaky-test] tests/test_a.py::test_pay"
    assert go["labels"] == pay["labels"] == [{"name": "flaky-test"}]
    assert "1 log of failed jobs could not be read" in pay["body"]
    go, pay = sections(go["body"]), sections(pay["body"])
    assert pay["Broken Tests"] == "None."
    assert pay["Flaky Tests"] == "- `tests/test_a.py::test_pay[eur]`: failed in 2/10 runs (20%)"
    assert re.findall(r"may already be addressed in (\w+)", pay["Commit Analysis"]) == [fix]
    assert pay["Affected Versions"] == "- `3.10, linux`\n- `3.11, macos`\n- `3.12, windows`"
    assert go["Flaky Tests"].count("2/10") == 2
    assert "none appears to" in go["Commit Analysis"]
    assert len(go["Sample Failure Output"].splitlines()) == 2 + 5
    assert "no answer in 5s" in go["Sample Failure Output"]

    before, downloads = stored(project), len(github.storage.requests)
    assert run(project, "import", "--json").json()["already_there"] == 11
    assert (stored(project), len(github.storage.requests)) == (before, downloads)
    assert "all already filed (2 open)" in run(project, "issues").stdout
    assert len(github.issues) == 4

    assert not any("Authorization" in request.headers for request in github.storage.requests)
    assert TOKEN.encode() not in (project.root / ".flakedetect/history.db").read_bytes()
    assert project.flakedetect("top", "--all", "--json").json() == []
    with History(project.root / ".flakedetect/history.db") as history:
        assert history.known_flaky(Provenance(REPO, None, None, "", "")) == set()


def test_runs_from_forks_are_left_out(project, github):
    for _ in range(4):
        github.add_job(github.add_run("success"), conclusion="success")
    strangers = [github.add_run(event="pull_request") for _ in range(3)]
    jobs = [github.add_job(each, log=failed("test_pay")) for each in strangers]
    strangers.append(github.add_run(event="pull_request"))
    jobs.append(github.add_job(strangers[-1]))
    github.add_artifact(jobs[-1], "junit", junit(test_pay=False).encode())
    for each in strangers:
        each["head_repository"] = {"full_name": "stranger/shop"}
    strangers[0]["head_repository"] = None  # the fork has been deleted
    done = run(project, "import", "--json").json()
    assert (done["from_forks"], done["reports"], done["runs"]) == (4, 0, 4)
    assert run(project, "issues", "--json").json()["reason"] == "no-failures"


def test_runs_in_which_the_tests_never_started_do_not_dilute_a_failure(project, github):
    for _ in range(3):
        github.add_job(github.add_run(), log=failed("test_pay"))
    for conclusion in ("action_required", "startup_failure", "failure"):
        github.add_run(conclusion)
    unbuilt = github.add_run()
    github.add_job(unbuilt, "build", "error: no compiler")
    github.add_job(unbuilt, "test", conclusion="skipped")
    assert run(project, "import", "--json").json()["left_out"] == 3
    run(project, "issues")
    assert "3/3" in sections(github.issues[0]["body"])["Broken Tests"]


def test_artifacts_feed_scores_and_logs_fill_their_gaps(project, github):
    project.write("tests/test_a.py", "")
    first = github.add_run(run_attempt=2)
    for attempt in (1, 2):
        job = github.add_job(first, "test (3.10)", failed("test_unread"), attempt)
        report = junit(test_old=False, test_flip=attempt == 2)
        github.add_artifact(job, f"junit-py310-attempt-{attempt}", zipped(a_xml=report))
    job = github.add_job(first, "test (3.12)", conclusion="success")
    github.add_artifact(job, "junit-py312", junit(test_old=True, test_flip=True).encode())
    github.add_artifact(job, "coverage", zipped(coverage_xml="<coverage/>"))
    github.add_artifact(job, "cut", zipped(a_xml=junit(test_old=True)[:-5]))
    job = github.add_job(github.add_run(), "test (3.11)", failed("test_old") + f"x {TOKEN}")
    github.add_artifact(job, "junit-py311", EXPIRED)

    result = run(project, "import", "--json")
    assert [result.json()[key] for key in ("reports", "passed", "failed", "logs")] == [3, 3, 3, 1]
    (warning,) = result.json()["warnings"]
    assert "cut!a.xml" in warning
    with History(project.root / ".flakedetect/history.db") as history:
        flaky = history.known_flaky(Provenance(REPO, None, None, "", ""))
    assert flaky == {"tests/test_a.py::test_flip"}

    old, flip = run(project, "issues", "--dry-run", "--json").json()["issues"]
    assert "test_old`: failed in 2/2" in sections(old["body"])["Broken Tests"]
    assert sections(old["body"])["Affected Versions"] == "- `3.10`\n- `3.11`"
    assert "test_flip`: failed in 1/2 runs (50%)" in sections(flip["body"])["Flaky Tests"]


def test_an_import_resumes_and_follows_filters_and_later_attempts(project, github):
    runs = [github.add_run(head_branch="dev") for _ in range(3)]
    for each in runs:
        github.add_job(each, "unit", failed("test_unit"))
        browser = github.add_job(each, "browser", failed("test_browser"))
    github.add_run(head_branch="dev", path="lint.yml", workflow_id=8)
    github.next("/runs/3/jobs", Answer(429, {}, {"retry-after": 3600}))
    narrow = ("import", "--branch=dev", "--workflow=ci.yml", "--job=UNIT")
    error = run(project, *narrow, code=2).stderr
    assert "3600 s" in error
    assert "Kept 2 runs" in error
    assert "Read 1 run on dev" in run(project, *narrow).stdout
    assert len(github.storage.requests) == 3
    (issue,) = run(project, "issues", "--dry-run", "--json").json()["issues"]
    assert "test_unit`: failed in 3/3 runs (100%)" in sections(issue["body"])["Broken Tests"]

    runs[-1]["run_attempt"] = 2
    github.add_job(runs[-1], "unit", attempt=2, conclusion="success")
    github.jobs.append(browser | {"id": 1, "run_attempt": 2})  # not repeated, and listed again
    counts = run(project, *narrow[:-1], "--json").json()
    assert (counts["logs"], counts["expired_logs"]) == (3, 0)
    filing = run(project, "issues", "--dry-run", "--json").json()
    assert (filing["broken"], filing["flaky"]) == (1, 1)


def test_issues_come_from_a_local_history_without_a_token(project, github):
    project.write(
        "test_a.py",
        """
        import os, script
        def test_second(): assert script.count("second") != 2
        def test_draft(): assert not os.path.exists("draft.py")
        def test_fine(): pass
        """,
    )
    project.commit()
    for _ in range(3):
        project.pytest("--flake-record", "--flake-env=py-oldest")
    project.write("draft.py", "")
    project.pytest("--flake-record")
    (issue,) = run(project, "issues", "--dry-run", "--json", env={"GITHUB_TOKEN": ""}).json()[
        "issues"
    ]
    assert github.requests == []
    found = sections(issue["body"])
    counts, state, _ = found["Flaky Tests"].splitlines()
    assert counts == "- `test_a.py::test_second`: failed in 1/3 runs (33%)"
    assert state.startswith("  - State: flaky.")
    assert "assert 2 != 2" in found["Sample Failure Output"]
    assert found["Affected Versions"] == "- `py-oldest`"
    assert "GITHUB_TOKEN" in run(project, "issues", code=2, env={"GITHUB_TOKEN": ""}).stderr
    run(project, "issues")
    assert [filed["title"] for filed in github.issues] == [issue["title"]]


def test_a_detected_cause_and_its_replay_are_added(project, github):
    victim, polluter = "test_a.py::test_victim", "test_a.py::test_polluter"
    replay = f"pytest --flake-replay=1 {polluter} {victim}"
    found = Finding(
        victim,
        Verdict.FLAKY,
        cause=Cause.POLLUTED,
        culprits=(polluter,),
        replay=Replay(quoted=replay),
    )
    past = Past(project.root / ".flakedetect/history.db")
    with past.history:
        rounds = [trace({victim: mark}, Purpose.ROUND) for mark in ".F"]
        # The repository is named by its folder.
        past.run(*rounds, kind="detect", findings=[found], repo="project", branch="trunk")
    (issue,) = run(project, "issues", "--dry-run", "--json").json()["issues"]
    flaky = sections(issue["body"])["Flaky Tests"]
    assert "fails after test_a.py::test_polluter" in flaky
    assert f"Replay: `{replay}`" in flaky

    top = project.flakedetect("top").stdout
    github.add_job(github.add_run(), log="FAILED test_a.py::test_victim")
    run(project, "import")
    assert project.flakedetect("top").stdout == top
    (issue,) = run(project, "issues", "--dry-run", "--json").json()["issues"]
    assert replay in sections(issue["body"])["Broken Tests"]


def test_issues_count_their_days_back_from_the_given_date(project, github):
    github.add_job(github.add_run(), log=failed("test_pay"))
    run(project, "import")
    past = Past(project.root / ".flakedetect/history.db")
    with past.history:
        past.strip("t", ".F", repo=REPO)
    for source in ("--source=github", "--source=history"):
        for today, expected in (("", None), ("2999-01-01", "no-runs")):
            env = {"FLAKEDETECT_TODAY": today}
            filing = run(project, "issues", source, "--dry-run", "--json", env=env).json()
            assert filing["reason"] == expected


def test_a_repository_is_one_in_any_case_of_letters(project, github):
    past = Past(project.root / ".flakedetect/history.db")
    with past.history:
        past.strip("t", ".", repo="Acme/Shop")
    github.add_job(github.add_run(), log=failed("test_pay"))
    run(project, "import")
    assert {one.provenance.repo for one in stored(project)} == {"Acme/Shop"}
    assert run(project, "issues", "--dry-run", "--json").json()["broken"] == 1
    assert "no runs of acme/other" in run(project, "issues", "--repo=acme/other", code=2).stderr


def test_bad_input_is_named_and_the_token_is_not(project, github):
    error = run(project, "import", code=2, env={"GITHUB_TOKEN": "ghp_wrong"}).stderr
    assert "wrong or has expired" in error
    assert "ghp_wrong" not in error
    assert "OWNER/NAME" in run(project, "import", "--repo=a/..", code=2).stderr
    assert "access to acme/other" in run(project, "import", "--repo=acme/other", code=2).stderr
    github.next("/actions/runs", Answer(200, []))
    assert "does not describe" in run(project, "import", code=2).stderr
    assert "there are no runs" in run(project, "issues").stdout
    assert not (project.root / ".flakedetect").exists()


def test_the_repository_comes_from_the_origin_remote(project, github):
    project.commit()
    project.git("remote", "add", "origin", f"git@example.invalid:{REPO}.git")
    github.add_job(github.add_run(), log="error: no space left")
    env = {"GITHUB_REPOSITORY": "", "GITHUB_TOKEN": "", "GH_TOKEN": TOKEN}
    assert "There are: CI" in run(project, "import", "--workflow=nope", env=env).stderr
    run(project, "import", env=env)
    said = run(project, "issues", env=env).stdout
    assert "no test failures in the logs or reports (1 log of failed jobs read" in said


def test_over_a_thousand_runs_are_all_listed(github, api):
    github.page_size = 100
    for _ in range(1100):
        github.add_run()
    now = int(time.time())
    listed = [run["id"] for run in actions.runs_between(api, "trunk", now - 2 * 86_400, now)]
    assert sorted(listed) == list(range(1, 1101))


def test_the_worst_tests_get_the_room_and_nothing_is_left_unexplained(github, api, pauses):
    github.add_issue("Slow start")
    github.add_issue("[flaky-test] TestOld")
    github.keeps_labels = False
    tally = tally_of(("TestC", 2), ("TestA", 10), ("TestB/x", 5), ("TestB_y", 3), ("TestD", 1))
    filing = issues.plan(tally, {}, api, 3)
    issues.file_all(filing, api, lambda issue: None)
    assert [issue.tests for issue in filing.issues] == [["TestA"], ["TestB/x", "TestB_y"]]
    assert pauses == [1]
    assert "push access" in filing.warnings[0]
    again = issues.plan(tally, {}, api, 3)
    assert (again.reason, again.issues) == ("no-room", [])
    assert "no room for 1 issue, with 3 open and a limit of 3" in again.summary
    assert len(issues.plan(tally, {}, api, 4).issues) == 1
    quiet = issues.plan(tally_of(("TestD", 19), runs=100), {}, api, 9)
    assert (quiet.reason, quiet.below_threshold) == ("below-threshold", 1)


def test_a_filing_with_no_answer_is_looked_up_and_never_repeated(github, api):
    github.next("/commits", Answer(409, {"message": "Git Repository is empty"}))
    filing = issues.plan(tally_of(("TestA", 9), ("TestB", 8)), {}, api, 3)
    assert "could not be read" in filing.issues[0].body
    github.next("/issues", lambda request: github.route(request) and HANG_UP)
    github.next("/issues", github.route, Answer(502))
    with pytest.raises(Uncertain):
        issues.file_all(filing, api, lambda issue: None)
    assert [issue.number for issue in filing.issues] == [1, None]
    assert [request.method for request in github.calls("/issues")].count("POST") == 2


def test_log_text_stays_in_code_and_within_the_limits(github, api):
    hostile = "`` @octocat #1 <img src=x>"
    names = [(f"a.py::test_{'x' * 300}[{n}{hostile}]", 5 + n % 2 * 5) for n in range(900)]
    tally = tally_of(*names, output=["```", "````", f"## {hostile}"])
    issues.file_all(issues.plan(tally, {}, api, 3), api, lambda issue: None)
    (issue,) = github.issues
    html = MarkdownIt().render(issue["body"])
    assert re.findall("<h2>(.*)</h2>", html) == SECTIONS
    assert "@octocat" in html
    assert "octocat" not in re.sub(r"(?s)<code.*?</code>", "", html)
    assert "Left out" in html
    assert issue_text.title_of("x" * 300) != issue_text.title_of("x" * 301)


@pytest.mark.parametrize(
    ("test", "base"),
    [
        ("t/test_a.py::TestB::test_c_d[a[0]::b]", "t/test_a.py::TestB::test_c_d"),
        ("t.test_a::test_c[1]", "t.test_a::test_c"),
        ("example.test/a_b::TestSync_retry/slow", "TestSync"),
        ("TestSync/a_b", "TestSync"),
        ("Test_sync_retry", "Test_sync"),
    ],
)
def test_base_names(test, base):
    assert base_name(test) == base


def test_a_real_pytest_log_is_read(project):
    project.write("test_broken.py", "import nothing_of_the_kind")
    project.write(
        "test_a.py",
        """
        import logging, pytest
        @pytest.mark.parametrize("word", ["a - b] c"])
        def test_words(word):
            logging.error("test_a.py::test_logged")
            raise ValueError("[x] - y")
        class TestGroup:
            def test_setup(self, missing): pass
        def test_fine(): pass
        """,
    )
    for flags in (["-q"], ["-v", "--color=yes"]):
        out = project.pytest("--continue-on-collection-errors", *flags).stdout
        with project.write("log", "x" * 100_000 + "\n" + out).open("rb") as file:
            found = logs.failures_in(logs.lines_of(file))
        words, setup = "test_a.py::test_words[a - b] c]", "test_a.py::TestGroup::test_setup"
        assert set(found) == {words, setup, "test_broken.py"}
        assert "E       ValueError: [x] - y" in found[words]
        assert any("'missing' not found" in line for line in found[setup])
        assert all(5 <= len(sample) <= 15 for sample in found.values())


@pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="pytest 9 reports subtests")
def test_a_failing_subtest_in_a_real_log_fails_its_test(project):
    project.write(
        "test_a.py",
        """
        import unittest
        class TestA(unittest.TestCase):
            def test_plain(self):
                with self.subTest(i=1): self.fail("one")
            def test_plain_too(self):
                with self.subTest("see b.py - [c] (d)", word="x) y"): self.fail("two")
            def test_bare(self):
                with self.subTest(): self.fail("three")
            def test_fine(self):
                with self.subTest(i=1): pass
        """,
    )
    for flags in (["-q"], ["-v"], ["-vs", "-rN"]):
        found = logs.failures_in(project.pytest(*flags).stdout.splitlines())
        words = {"test_plain": "one", "test_plain_too": "two", "test_bare": "three"}
        assert set(found) == {f"test_a.py::TestA::{name}" for name in words}
        for name, word in words.items():
            assert f"E       AssertionError: {word}" in found[f"test_a.py::TestA::{name}"]


def test_go_failures_get_their_package_and_their_own_output():
    found = logs.failures_in([*GO_LOG.splitlines(), "ERROR shop::db - not a test"])
    parent = "example.test/shop/sync::TestSync_retry"
    assert set(found) == {parent, f"{parent}/slow"}
    assert found[f"{parent}/slow"][0] == "    sync_test.go:31: no answer in 5s"
