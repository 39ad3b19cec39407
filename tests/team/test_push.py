"""`flakedetect push`, to a real server."""

import json
import socket
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import in_process
import pytest
from histories import Past, trace
from serving import KEY, serving
from support import Project

from pytest_flakedetect.history import History
from pytest_flakedetect.model import (
    Cause,
    Conditions,
    Finding,
    Provenance,
    Purpose,
    Replay,
    Verdict,
)
from pytest_flakedetect.notes import NeedsImports
from pytest_flakedetect.team import push
from pytest_flakedetect.team.http import Patience, ServiceError
from pytest_flakedetect.team.server.snapshot import Snapshot

project = in_process.project

JUNIT = """
<testsuite name="s">
  <testcase classname="a" name="wobbly" time="0.5"><flakyFailure message="late"/></testcase>
  <testcase classname="a" name="off"><skipped/></testcase>
</testsuite>
"""
GO = '{"Time":"2026-01-31T12:00:00Z","Action":"fail","Package":"p","Test":"TestGo","Elapsed":1}\n'
GITHUB = {
    "GITHUB_ACTIONS": "true",
    "GITHUB_REPOSITORY": "acme/reports",
    "GITHUB_REF_NAME": "trunk",
    "GITHUB_SHA": "abc123",
    "GITHUB_RUN_ID": "41",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("push") / "project")
    with serving(project, str(project.outside / "team.db")) as server:
        server.database = project.outside / "team.db"
        yield server


def pushed(project, server, *args, **env):
    return project.flakedetect(
        "push", "--url", server.url, *args, env={"INGEST_API_KEY": KEY} | env
    )


@contextmanager
def standing_in(handler):
    with HTTPServer(("127.0.0.1", 0), handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


def parcel(repo, marks):
    executions = [(one, Purpose.ORDINARY) for one in trace(marks).executions]
    return push.Parcel("id", Provenance(repo, "c1", None, "", ""), 1e9, executions)


def test_reports_are_placed_by_ci_variables_and_count_once(project, server):
    project.write("reports/junit.xml", JUNIT)
    project.write("reports/go.json", GO)
    first, second = (pushed(project, server, "reports", **GITHUB) for _ in range(2))
    assert (first.code, first.stdout) == (0, "Sent 4 results: 4 new, 0 already there.\n")
    assert (second.code, second.stdout) == (0, "Sent 4 results: 0 new, 4 already there.\n")
    shown = server.show("acme/reports", "wobbly")
    assert (shown["status"], shown["strip"]) == ("flaky", "F.")
    failed = shown["executions"][1]
    assert (failed["commit"], failed["branch"], failed["ci_run"]) == ("abc123", "trunk", "41")
    assert (failed["message"], failed["seconds"]) == ("late", 0.5)
    assert server.show("acme/reports", "TestGo")["status"] == "broken"
    later = pushed(project, server, "--json", "reports/junit.xml", "gone", "--run=42", **GITHUB)
    assert (later.code, later.json()["recorded"]) == (2, 3)
    assert "Not sent: gone" in later.stderr


def test_an_imported_report_counts_once_whichever_way_it_is_pushed(project, server):
    project.write("junit.xml", JUNIT)
    project.commit()
    options = ("junit.xml", "--commit=HEAD", "--repo=both-ways")
    project.flakedetect("import", *options)
    assert pushed(project, server, "--json").json()["recorded"] == 3
    again = pushed(project, server, "--json", *options).json()
    assert (again["sent"], again["recorded"]) == (3, 0)


def test_local_runs_keep_their_code_so_a_repair_is_not_flaky(project, server):
    test = "import script\ndef test_wobbly(): assert script.count('a') > 1\ndef test_red(): assert "
    project.write("test_a.py", f"{test}0")
    project.commit()
    project.pytest("--flake-retry=1")
    project.write("test_a.py", f"{test}1")
    project.pytest("--flake-record")
    first, second = (pushed(project, server, "--json", "--repo=local").json() for _ in range(2))
    assert (first["recorded"], second["recorded"], second["sent"]) == (6, 0, 6)
    for name, status in (("test_wobbly", "flaky"), ("test_red", "failed")):
        here, there = project.flakedetect("show", name, "--json").json(), server.show("local", name)
        assert there["status"] == status
        for field in ("status", "strip", "score", "flip_rate", "retry_heavy"):
            assert here[field] == there[field]
    with History(project.root / ".flakedetect/history.db") as own, History(server.database) as team:
        theirs = [
            run.provenance.code for run in team.runs("ingest") if run.provenance.repo == "local"
        ]
        assert [code[1:] for code in theirs] == [run.provenance.code[1:] for run in own.runs()]


def diagnosed_past(project, repo):
    past = Past(project.root / ".flakedetect/history.db")
    ids = Replay(("a.py::p", "a.py::t"), ids_file=".flakedetect/replays/1.txt")
    leak = {"culprits": ("a.py::p",), "state": ("a.x\udc80",), "where": "a.py:2", "replay": ids}
    zone = Conditions({"time-zone": "UTC"})
    findings = [
        Finding("a.py::t", Verdict.FLAKY, 2, 1, cause=Cause.POLLUTED, **leak),
        Finding("probed", Verdict.FLAKY, notes=(NeedsImports(("b.py",)),)),
        Finding("zoned", Verdict.FRAGILE, cause="time-zone", conditions=zone),
    ]
    marks = ({"a.py::t": one, "probed": ".", "zoned": ".", "verified": "."} for one in ".F")
    with past.history:
        rounds = (trace(each, Purpose.ROUND) for each in marks)
        past.run(*rounds, kind="detect", findings=findings, repo=repo, days_ago=1)
        by_verify = [Finding("verified", Verdict.FLAKY, cause=Cause.NONDETERMINISTIC)]
        past.run(kind="diagnosis", findings=by_verify, repo=repo, commit="c2")


def test_the_server_gives_the_local_answers_with_their_causes(project, database):
    diagnosed_past(project, "causes")
    with serving(project, database) as server:
        for recorded in (8, 0):
            totals = pushed(project, server, "--json").json()
            assert (totals["recorded"], totals["findings"]) == (recorded, 4)
        for name in ("probed", "zoned", "verified"):
            here, there = (
                project.flakedetect("show", name, "--json").json(),
                server.show("causes", name),
            )
            for field in ("status", "score", "probe_findings", "fragility", "cause", "diagnosis"):
                assert here[field] == there[field], (name, field)
        shown = server.show("causes", "a.py::t")
        assert (shown["replay"], shown["probe_findings"]) == ("pytest a.py::p a.py::t", 0)
        assert shown["diagnosis"]["where"] == "a.py:2"
        assert server.get("/api/report").json()["summary"]["runs"] == 1


def test_a_push_that_a_server_refuses_half_way_is_completed_by_the_next(project, server):
    class OnlyResults(BaseHTTPRequestHandler):
        def do_POST(self):
            content = self.rfile.read(int(self.headers["Content-Length"]))
            answer = server.post(content=content) if self.path == "/ingest" else None
            self.send_response(answer.status_code if answer else 404)
            self.end_headers()
            self.wfile.write(answer.content if answer else b'{"error": "Not Found"}')

    diagnosed_past(project, "upgraded")
    with standing_in(OnlyResults) as url:
        first = pushed(project, SimpleNamespace(url=url))
    assert first.code == 2
    assert "404" in first.stderr
    assert "already there.\nSent 4 findings" in pushed(project, server).stdout
    assert server.show("upgraded", "a.py::t")["cause"] == "polluted"


def test_days_count_back_from_the_given_date(project, server):
    past = Past(project.root / ".flakedetect/history.db")
    with past.history:
        past.strip("t", ".", repo="dated")
    for today, sent in (("2999-01-01", 0), ("", 1)):
        result = pushed(project, server, "--days=2", "--json", FLAKEDETECT_TODAY=today)
        assert result.json()["sent"] == sent


def test_what_would_raise_a_false_alarm_stays_behind(tmp_path, server):
    past = Past(tmp_path / "history.db")
    rounds = [trace({"t": strip, "real": strip[-1]}, Purpose.ROUND) for strip in (".F", ".")]
    past.run(*rounds, trace({"t": "F"}, Purpose.PROBE), trace({"t": "~"}, Purpose.ROUND))
    past.run(trace({"t": "F"}, Purpose.ROUND), findings=[Finding("t", Verdict.FRAGILE)])
    past.run(trace({"t": "F"}, Purpose.ROUND, parallel=True), kind="detect", finished_at=None)
    past.run(trace({"t": "F"}), code_changed=True)
    past.run(trace(dict.fromkeys("tuvwxyzabc", "F")))
    past.run(trace({"t": "F"}), commit=None)
    past.run(trace({"t": "F"}), repo="another")
    past.run(trace({"t": "F"}), days_ago=9)
    left_out = Counter()
    with past.history as history, push.connect(server.url, KEY, Patience()) as service:
        for one in push.local_parcels(history, "shop", past.now - 100, left_out):
            list(push.send(service, one))
    assert left_out == {"unfinished": 1, "code-changed": 1, "outage": 1, "no-commit": 1}
    assert (server.show("shop")["strip"], server.show("shop")["basis"]) == ("..", "rounds")
    assert server.show("shop", "real")["status"] == "flaky"


def test_a_large_run_is_split_and_no_part_passes_for_an_outage(server, monkeypatch):
    monkeypatch.setattr(push, "PART_BYTES", 3000)
    marks = {f"m{n}": "F" if n < 30 else "." for n in range(100)} | {"t": "." * 90, "\0\udc80": "."}
    with push.connect(server.url, KEY, Patience()) as service:
        first, second = (list(push.send(service, parcel("large", marks))) for _ in range(2))
    assert len(first) > 5
    assert [sum(new for _, new in answers) for answers in (first, second)] == [191, 0]
    assert len(server.get("/api/top", repo="large").json()) == 30
    assert server.show("large")["runs"] == 90


def test_a_lost_answer_is_retried_and_counts_once(server):
    answers = []

    class LossyProxy(BaseHTTPRequestHandler):
        def do_POST(self):
            content = self.rfile.read(int(self.headers["Content-Length"]))
            answers.append(server.post(content=content).json())
            self.send_response(201 if len(answers) == 3 else 502)
            self.end_headers()
            self.wfile.write(json.dumps(answers[-1]).encode())

    patience = Patience(sleep=lambda _: None)
    with standing_in(LossyProxy) as url, push.connect(url, KEY, patience) as service:
        list(push.send(service, parcel("lossy", {"t": "."})))
    assert [answer["recorded"] for answer in answers] == [1, 0, 0]
    assert server.show("lossy")["runs"] == 1


def test_retries_end():
    pauses = []
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        service = push.connect(url, KEY, Patience(tries=3, sleep=pauses.append))
        with service, pytest.raises(ServiceError, match="in 3 attempts"):
            list(push.send(service, parcel("deaf", {"t": "."})))
    assert pauses == [1, 2]


def test_mistakes_name_the_next_step(project, server):
    project.write("junit.xml", JUNIT)
    for advice, args, key in (
        ("INGEST_API_KEY is not set", ["junit.xml"], ""),
        ("Set INGEST_API_KEY", ["junit.xml", "--commit=c"], "stale-key"),
        ("Give --commit", ["junit.xml"], KEY),
        ("no runs to push", [], KEY),
    ):
        refused = pushed(project, server, *args, INGEST_API_KEY=key)
        assert (refused.code, advice in refused.stderr) == (2, True), refused.out
        assert "stale-key" not in refused.out


PYTESTS_REPORT = """
<testsuites><testsuite name="pytest">
  <testcase classname="tests.test_a.TestB" name="test_c[1.5]" time="0.1"/>
</testsuite></testsuites>
"""


@pytest.mark.parametrize("folders", [("elsewhere", "project"), ("project", "elsewhere")])
def test_a_report_from_outside_the_checkout_doubles_no_test(project, database, folders):
    project.write("tests/test_a.py", "")
    commit = project.commit()
    with serving(project, database) as server:
        for folder in folders:
            project.write(f"../{folder}/junit.xml", PYTESTS_REPORT)
            options = ("junit.xml", f"--commit={commit}", "--repo=shop", f"--run={folder}")
            words = ("push", "--url", server.url, *options)
            project.flakedetect(*words, cwd=f"../{folder}", env={"INGEST_API_KEY": KEY})
        (listed,) = server.get("/api/top", all=True).json()
        assert (listed["id"], listed["runs"]) == ("tests/test_a.py::TestB::test_c[1.5]", 2)
        assert {run["branch"] for run in server.show("shop", "test_c")["executions"]} == {
            "main",
            None,
        }


@pytest.mark.parametrize("wrong", [{"markers": [{"marker": 1}]}, {"at": 1e30}, {"repo": ""}])
def test_a_wrong_account_of_a_checkout_is_refused(server, wrong):
    empty = Snapshot("seen", None, "main", "c1", "", 1e9, [], 14, [], False, {}, {}, [], [], None)
    for fields, status in ((wrong, 400), ({}, 201)):
        sent = empty.to_json() | fields
        answer = server.http.post("/checkout", json=sent, headers={"X-API-Key": KEY})
        assert answer.status_code == status, answer.text
    assert server.http.post("/checkout", json=sent).status_code == 401
