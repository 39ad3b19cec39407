"""`flakedetect github comment`, and the night's issues and pull requests, on a fake GitHub."""

import json

import in_process
import pytest
from fake_github_service import REPO, TOKEN, FakeGitHub
from fake_service import Answer, FakeService
from markdown_it import MarkdownIt

from pytest_flakedetect.model import Failure, Finding, Replay, Report, Verdict
from pytest_flakedetect.reports.json_report import to_json
from pytest_flakedetect.team.github.client import GitHub
from pytest_flakedetect.team.github.proposals import Proposal, Proposals
from pytest_flakedetect.team.http import Patience

project = in_process.project
PATCH = "--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-old\n+new\n"


@pytest.fixture
def github(project):
    with FakeService() as storage, FakeGitHub(storage) as server:
        project.env |= server.env
        yield server


def flaky(test, message="boom", **more):
    failure = Failure("call", "Error", "a.py:3", message)
    fields = {"replay": Replay((test,)), "failed_attempts": (failure,)} | more
    return Finding(test, Verdict.FLAKY, 20, 4, **fields)


def comment(project, new=(), known=(), *args, encoding="utf-8", code=0, **facts):
    facts = {"complete": True, "failing": {each.test for each in new}} | facts
    report = Report("c0ffee12", 1, 20, findings=[*known, *new], **facts)
    report.flaky_before = {each.test for each in known}
    (project.root / "report.json").write_text(to_json(report), encoding)
    result = project.flakedetect("github", "comment", "report.json", "--pr=7", "--json", *args)
    assert result.code == code, result.out
    return result.json()["action"] if code == 0 else result.stderr


def test_one_comment_leads_with_what_is_new_and_then_says_that_it_is_fixed(project, github):
    for n in range(4):
        github.add_comment(7, f"review {n}", "someone")
    victims = [
        flaky(f"a.py::test_{n}", cause="polluted", culprits=("b.py::test_vat",), where="b.py:9")
        for n in range(3)
    ]
    old = flaky("old.py::test_old")
    fixes = [{"verdict": "verified", "patch": PATCH, "diagnosis": {"id": "a.py::test_1"}}]
    fixes += [{"verdict": "still-flaky", "patch": "+guess", "diagnosis": {"id": "a.py::test_0"}}]
    project.write("fixes.json", json.dumps(fixes))
    assert comment(project, victims, [old], "--fixes=fixes.json") == "created"
    lead, folded = github.comments[4]["body"].split("<details>")
    for part in ("1 finding to fix", "fails the check", "b.py::test_vat", "b.py:9", PATCH):
        assert part in lead
    assert "pytest --flake-replay" in lead or "pytest a.py::test_0" in lead
    assert ("test_old" in lead, "test_old" in folded, "+guess" in lead) == (False, True, False)

    assert comment(project, victims, [old], "--fixes=fixes.json", encoding="utf-16") == "unchanged"
    assert comment(project, [], [old], complete=False) == "updated"
    assert "cut short" in github.comments[4]["body"]
    assert comment(project, [], [old]) == "updated"
    assert "fixed, no new flaky test is left" in github.comments[4]["body"]
    assert len(github.comments) == 5


def test_a_clean_pull_request_gets_no_comment_but_an_expired_quarantine_does(project, github):
    assert comment(project, [], [flaky("old.py::test_old")]) == "none"
    assert github.comments == []
    assert comment(project, exit_reasons=["expired"]) == "created"
    assert "flakedetect quarantine check" in github.comments[0]["body"]


def test_another_jobs_comment_and_a_persons_copy_stay_as_they_are(project, github):
    comment(project, [flaky("a.py::test_a")])
    body = github.comments.pop()["body"]
    github.add_comment(7, body, "someone")
    assert comment(project, [flaky("a.py::test_a")], [], "--name=windows") == "created"
    assert comment(project) == "none"
    assert [each["body"] == body for each in github.comments] == [True, False]


def test_names_and_messages_stay_text_and_fit(project, github):
    odd = f"@octocat #1 `` <img src=x> </details> [a](http://x.invalid)\n```\n# é {TOKEN}"
    new = [flaky(f"a.py::test[{n} {odd}]", odd * 50, cause=odd, where=odd) for n in range(300)]
    comment(project, new, [flaky(f"old.py::test[{n} {odd}]") for n in range(3_000)])
    (body,) = [each["body"] for each in github.comments]
    blocks = MarkdownIt().parse(body)
    tokens = [*blocks, *(child for block in blocks for child in block.children or ())]
    outside_code = "".join(t.content for t in tokens if t.type in ("text", "html_block"))
    assert not [part for part in ("@", "#1", "<img", "x.invalid") if part in outside_code]
    assert not {"link_open", "html_inline"} & {token.type for token in tokens}
    assert ("Left out" in body, body.endswith("</details>\n"), TOKEN in body) == (True, True, False)


def test_a_token_that_cannot_write_leaves_it_to_the_job_summary(project, github):
    github.may_write = False
    assert "Give the token that permission" in comment(project, [flaky("a.py::test_a")], code=2)
    project.env["GITHUB_STEP_SUMMARY"] = str(project.root / "summary.md")
    assert comment(project, [flaky("a.py::test_a")]) == "summary"
    assert "a.py::test_a" in project.read("summary.md")


def test_a_comment_whose_answer_is_lost_is_not_sent_twice(project, github):
    def lose(request):
        github.route(request)
        return Answer(502, b"")

    github.next("/comments", github.route, lose)
    assert comment(project, [flaky("a.py::test_a")]) == "created"
    assert len(github.comments) == 1


@pytest.mark.parametrize("text", ["", "[]", '{"schema": 2}', '{"schema": 1, "tests": [{}]}'])
def test_what_is_no_report_is_refused(project, github, text):
    project.write("report.json", text)
    result = project.flakedetect("github", "comment", "report.json", "--pr=7")
    assert (result.code, "--flake-json" in result.stderr, github.requests) == (2, True, [])


def test_a_repair_is_proposed_once_even_after_it_was_declined(project, github):
    project.write("a.py", "old\n")
    project.commit()
    project.git("clone", "-q", "--bare", ".", project.outside / "remote.git")
    project.git("remote", "add", "origin", project.outside / "remote.git")
    repair = Proposal("repair a", "Fix flaky a", "proof", PATCH)

    def night(proposal):
        quick = Patience(sleep=lambda _: None)
        with GitHub(REPO, TOKEN, github.env["GITHUB_API_URL"], quick) as api:
            return Proposals(api, project.root, "main").open(proposal)

    assert night(repair)
    assert project.git("show", f"origin/{repair.branch}:a.py") == "new"
    assert (project.read("a.py"), project.git("status", "--short")) == ("old\n", "")
    assert not night(repair._replace(diff=PATCH.replace("+new", "+newer")))
    assert not night(repair._replace(subject="repair b"))
    github.pulls[0]["state"] = "closed"
    project.commit("main moves on")
    project.git("push", "-q", "origin", "main")
    assert not night(repair)
    assert len(github.pulls) == 1
