"""flakedetect azure import, against a local server that follows the Test and Build APIs."""

import base64
import time

import in_process
import pytest
from fake_service import Answer, FakeService, iso, seconds

from pytest_flakedetect.history import History
from pytest_flakedetect.model import Outcome

project = in_process.project

TOKEN = "pat_only_for_this_test"
DAY = 86_400


class FakeAzure(FakeService):
    def __init__(self):
        super().__init__()
        self.runs, self.results, self.builds = [], {}, {}
        self.version, self.refusal = "7.1", ""

    def add_run(self, results, days_ago=1, build=None, job="linux", state="Completed"):
        number, at = len(self.runs) + 1, iso(time.time() - days_ago * DAY)
        run = {"id": number, "name": f"Results_{build}", "state": state}
        run |= {"startedDate": at.replace("Z", ".123Z"), "lastUpdatedDate": at}
        run["pipelineReference"] = {"jobReference": {"jobName": job}}
        self.runs.append(run | ({"build": {"id": str(build)}} if build else {}))
        self.results[number] = [result | {"id": n} for n, result in enumerate(results)]

    def route(self, request):
        basic = base64.b64encode(f":{TOKEN}".encode()).decode()
        if request.headers["Authorization"] != f"Basic {basic}":
            return Answer(203, b"<html>Sign in</html>")
        query = request.query
        if query.get("api-version") != self.version:
            return Answer(400, {"message": self.refusal})
        match request.path.removeprefix("/acme/Web%20Shop/_apis/").split("/"):
            case ["test", "runs"]:
                return self._runs(query)
            case ["test", "Runs", run, "results"] if int(query["$top"]) <= 1000:
                page = self.results[int(run)][int(query["$skip"]) :][: int(query["$top"])]
                plain = [{k: v for k, v in each.items() if k != "subResults"} for each in page]
                return Answer(200, {"count": len(plain), "value": plain})
            case ["test", "Runs", run, "results", one] if query["detailsToInclude"] == "subResults":
                return Answer(200, self.results[int(run)][int(one)])
            case ["build", "builds", build] if int(build) in self.builds:
                repository = {"type": "GitHub", "id": "acme/shop"}
                fields = {"sourceBranch": "refs/heads/release/1", "repository": repository}
                return Answer(200, fields | {"sourceVersion": self.builds[int(build)]})
        return Answer(404, {"message": "Not found"})

    def _runs(self, query):
        first, last = query["minLastUpdatedDate"], query["maxLastUpdatedDate"]
        if seconds(last) - seconds(first) > 7 * DAY or int(query["$top"]) > 100:
            return Answer(400, {"message": "too much"})
        runs = [run for run in self.runs if first <= run["lastUpdatedDate"] <= last]
        start = int(query.get("continuationToken", "0;+").removesuffix(";+"))
        more = {"x-ms-continuationtoken": f"{start + 2};+"} if runs[start + 2 :] else {}
        return Answer(200, {"count": len(runs), "value": runs[start : start + 2]}, more)


@pytest.fixture
def azure(project):
    with FakeAzure() as server:
        project.env |= {"ADO_URL": server.url, "ADO_ORG": "acme", "ADO_PROJECT": "Web Shop"}
        project.env["ADO_PAT"] = TOKEN
        yield server


def result(name, outcome, **fields):
    storage = {"automatedTestStorage": "tests.test_a", "durationInMs": 250.0}
    return {"automatedTestName": name, "outcome": outcome, **storage, **fields}


def group(kind, *children):
    numbered = [child | {"sequenceId": n} for n, child in enumerate(children, 1)]
    return {"resultGroupType": kind, "subResults": numbered[::-1]}


def test_two_weeks_of_paged_runs_are_imported_once_despite_an_interruption(project, azure):
    project.write("tests/test_a.py", "")
    azure.builds = {501: "a" * 40, 502: "a" * 40}
    red, green = {"outcome": "Failed", "errorMessage": f"no {TOKEN}"}, {"outcome": "Passed"}
    many = [result(f"test_{n}", "Passed") for n in range(1000)]
    azure.add_run([*many, result("test_flip", "Timeout")], days_ago=13, build=501)
    azure.add_run([result("test_flip", "Passed"), result("test_os", "Passed")], build=502)
    azure.add_run([result("test_os", "Error")], build=502, job="windows")
    azure.add_run(
        [
            result("test_rerun", "Passed", **group("rerun", group("rerun", red, red), green)),
            result("test_rows", "Failed", **group("dataDriven", red, green)),
            result("test_off", "NotExecuted"),
        ],
        build=502,
    )
    azure.add_run([result("test_orphan", "Passed")], build=404)
    azure.add_run([result("test_busy", "Failed")], state="InProgress")
    azure.add_run([result("test_old", "Failed")], days_ago=15)
    azure.next("/2/results", Answer(429, {}, {"Retry-After": 0}))
    azure.next("/3/results", Answer(429, {}, {"Retry-After": 60}))

    stopped = project.flakedetect("azure", "import", "--max-wait=5")
    assert stopped.code == 2
    assert "Kept 2 runs" in stopped.stderr
    assert project.flakedetect("azure", "import", "--json").json() | {"warnings": []} == {
        "runs": 3,
        "already_there": 2,
        "unfinished": 1,
        "without_commit": 1,
        "passed": 2,
        "failed": 4,
        "skipped": 1,
        "warnings": [],
    }
    assert "Added 0 test runs" in project.flakedetect("azure", "import").stdout
    assert len(azure.calls("/Runs/1/results")) == 2

    with History(project.root / ".flakedetect/history.db") as history:
        runs = {run.details["azure_run"][-1]: run for run in history.runs()}
        origin = runs["1"].provenance
        assert (origin.repo, origin.commit, origin.branch) == ("acme/shop", "a" * 40, "release/1")
        flaky = history.known_flaky(origin)
        executions = [each for trace in history.traces(runs["4"].uid) for each in trace.executions]
    assert flaky == {"tests/test_a.py::test_flip", "tests/test_a.py::test_rerun"}
    attempts = [each for each in executions if each.test.endswith("test_rerun")]
    assert [each.outcome for each in attempts] == [Outcome.FAILED, Outcome.FAILED, Outcome.PASSED]
    assert attempts[0].failure.message == "no ***"
    assert [each.seconds for each in executions if each.test.endswith("rows")] == [0.25]


def test_an_older_server_is_asked_in_its_own_version(project, azure):
    azure.add_run([result("test_a", "Passed")])
    azure.version, azure.refusal = "6.0", "Version 7.1 liegt ausserhalb des Bereichs."
    assert "--api-version" in project.flakedetect("azure", "import").stderr
    assert project.flakedetect("azure", "import", "--api-version=6.0", "--json").json()["runs"] == 1
    azure.add_run([result("test_a", "Passed")])
    azure.refusal = (
        "The requested REST API version of 7.1 is out of range for this server. "
        "The latest REST API version this server supports is 6.0."
    )
    assert project.flakedetect("azure", "import", "--json").json()["runs"] == 1
    assert project.flakedetect("azure", "import", "--api-version=7.1").code == 2


def test_bad_settings_are_named_and_the_token_is_not(project, azure):
    def error(**env):
        refused = project.flakedetect("azure", "import", env=env)
        assert refused.code == 2, refused.out
        assert env.get("ADO_PAT", TOKEN) not in refused.out
        return refused.stderr

    assert "Set ADO_ORG." in error(ADO_ORG="")
    assert "Check ADO_ORG and ADO_PROJECT" in error(ADO_PROJECT="Other")
    assert "token is wrong" in error(ADO_PAT="pat_wrong")
    with FakeService() as sign_in:
        azure.next("/runs", Answer(302, b"", {"Location": sign_in.url}))
        assert "token is wrong" in error()
    assert sign_in.requests == []
    assert not (project.root / ".flakedetect").exists()
