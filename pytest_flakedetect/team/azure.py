"""Read test runs and their results from Azure DevOps into the history."""

from __future__ import annotations

import base64
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import quote

from pytest_flakedetect.checkout.vcs.git import hosted_name
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import History
from pytest_flakedetect.history.importing import Batch, store_results
from pytest_flakedetect.model import Execution, Outcome, Provenance
from pytest_flakedetect.team.http import Patience, Service, ServiceError
from pytest_flakedetect.team.importers.nodeids import NodeIds
from pytest_flakedetect.team.importers.values import failure_of, seconds_of
from pytest_flakedetect.team.moments import seconds_at, stamp
from pytest_flakedetect.team.scores.formulas import DAY

DEFAULT_URL = "https://dev.azure.com"
_NEWEST_VERSION = "7.1"
_OFFERED_VERSION = re.compile(r"version this server supports is (\d+\.\d+)")
_WINDOW_SECONDS = 7 * DAY
_RUNS_IN_A_PAGE = 100
_RESULTS_IN_A_PAGE = 1000
_UNFINISHED = ("notstarted", "inprogress", "waiting")
_OUTCOMES = {
    "passed": Outcome.PASSED,
    "failed": Outcome.FAILED,
    "error": Outcome.FAILED,
    "timeout": Outcome.TIMED_OUT,
}
_BAD_TOKEN = (
    "The token is wrong, has expired or lacks a scope: put one that may read Test Management "
    "and Build in ADO_PAT."
)

Json = dict[str, Any]


class Azure:
    """One project's Test and Build APIs."""

    def __init__(
        self,
        org: str,
        project: str,
        token: str,
        url: str,
        patience: Patience | None = None,
        version: str | None = None,
    ) -> None:
        """Without a `version`, it takes the one that an older server offers."""
        self._version = version
        self.name = f"{org}/{project}"
        self._root = f"/{quote(org, safe='')}/{quote(project, safe='')}/_apis"
        encoded = base64.b64encode(f":{token}".encode(errors="replace")).decode()
        self.service = Service(
            "Azure DevOps",
            url,
            credentials={"Authorization": f"Basic {encoded}"},
            secrets=[token, encoded],
            headers={"Accept": "application/json", "X-TFS-FedAuthRedirect": "Suppress"},
            advice={
                **dict.fromkeys((301, 302, 303, 307, 401, 403), _BAD_TOKEN),
                400: "If the server is older, name its version, such as --api-version=6.0.",
                404: "Check ADO_ORG and ADO_PROJECT.",
            },
            patience=patience,
            follow_redirects=False,  # they lead to a sign-in page
        )

    @classmethod
    def from_environment(
        cls,
        org: str | None,
        project: str | None,
        url: str | None,
        *,
        version: str | None = None,
        patience: Patience | None = None,
        environ: Mapping[str, str] = os.environ,
    ) -> Azure:
        token = environ.get("ADO_PAT", "").strip()
        if not (org and project and token):
            given = {"ADO_ORG": org, "ADO_PROJECT": project, "ADO_PAT": token}
            missing = ", ".join(name for name, value in given.items() if not value)
            raise InputError(
                f"Azure DevOps needs an organization, a project and a token. Set {missing}."
            )
        return cls(org, project, token, url or DEFAULT_URL, patience, version)

    def runs(self, first: int, last: int) -> list[Json]:
        """Automated runs last updated in these seconds, oldest first."""
        found: dict[int, Json] = {}  # one that is updated meanwhile shows up in two windows
        for start in range(first, last, _WINDOW_SECONDS):
            query: Json = {
                "minLastUpdatedDate": stamp(start),
                "maxLastUpdatedDate": stamp(min(start + _WINDOW_SECONDS, last)),
                "isAutomated": "true",
                "$top": _RUNS_IN_A_PAGE,
            }
            tokens: list[str | None] = [None]
            while True:
                page, token = self._get("/test/runs", query | {"continuationToken": tokens[-1]})
                found |= {int(run["id"]): run for run in page["value"]}
                if not token:
                    break
                if token in tokens:
                    raise self._circle("runs")
                tokens.append(token)
        return [found[run] for run in sorted(found)]

    def results(self, run: int) -> Iterator[Json]:
        path, previous = f"/test/Runs/{run}/results", None
        for skip in itertools.count(0, _RESULTS_IN_A_PAGE):
            page = self._get(path, {"$skip": skip, "$top": _RESULTS_IN_A_PAGE})[0]["value"]
            if page == previous:
                raise self._circle("results")
            for result in page:
                # The list is not known to give sub-results, even when asked.
                if _is_rerun(result):
                    wanted = {"detailsToInclude": "subResults"}
                    result = result | self._get(f"{path}/{int(result['id'])}", wanted)[0]
                yield result
            if len(page) < _RESULTS_IN_A_PAGE:
                return
            previous = page

    def build(self, build: int) -> Json:
        """Empty if it has been deleted."""
        try:
            return self._get(f"/build/builds/{build}", {})[0]
        except ServiceError as error:
            if error.status != 404:
                raise
            return {}

    def _get(self, path: str, query: Json) -> tuple[Json, str | None]:
        version = {"api-version": self._version or _NEWEST_VERSION}
        try:
            response = self.service.get(self._root + path, query | version)
        except ServiceError as error:
            if self._version or not (offered := _OFFERED_VERSION.search(str(error))):
                raise
            self._version = offered[1]
            return self._get(path, query)
        try:
            body = response.json()
        except ValueError:
            body = None
        if response.status_code == 203 or body is None:
            raise self.service.error(f"answered with a sign-in page. {_BAD_TOKEN}", 401)
        return body, response.headers.get("x-ms-continuationtoken")

    def _circle(self, what: str) -> ServiceError:
        return self.service.error(f"gave the same page of {what} twice. Try again later.")


@dataclass
class Imported:
    runs: int = 0
    already_there: int = 0
    unfinished: int = 0
    without_commit: int = 0
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    warnings: list[str] = field(default_factory=list)


class Importer:
    """Each run is stored whole, so an import that stops can simply start again."""

    def __init__(self, azure: Azure, history: History, ids: NodeIds, repo: str | None) -> None:
        self._azure, self._history, self._ids, self._repo = azure, history, ids, repo
        self._build = cache(azure.build)
        self.done = Imported()

    def run(self, days: int, now: float) -> Imported:
        stored = {
            run.details.get("azure_run")
            for run in self._history.runs()
            if self._repo in (None, run.provenance.repo)
        }
        with self._azure.service.expecting_its_format():
            last = int(now) + 1
            for run in self._azure.runs(last - days * DAY, last):
                key = f"{self._azure.name}/{run['id']}"
                if key in stored:
                    self.done.already_there += 1
                elif (run.get("state") or "").lower() in _UNFINISHED:
                    self.done.unfinished += 1
                else:
                    self._import(run, key)
        return self.done

    def _import(self, run: Json, key: str) -> None:
        done = self.done
        try:
            results = self._azure.results(int(run["id"]))
            executions = [each for result in results for each in self._executions(result)]
        except ServiceError as error:
            if error.status != 404:
                raise
            done.warnings.append(f"Left out test run {run['id']}: it has been deleted.")
            return
        if not executions:
            return
        origin = self._provenance(run)
        dates = (run.get(name) for name in ("startedDate", "completedDate", "lastUpdatedDate"))
        at = next(filter(None, map(seconds_at, dates)), None)
        details = {"azure_run": key, "source": run.get("name")}
        added = store_results(self._history, [Batch.of(executions)], origin, key, at, details)
        done.runs += not added.already_there
        done.without_commit += origin.commit is None
        done.passed += added.passed
        done.failed += added.failed
        done.skipped += added.skipped

    def _provenance(self, run: Json) -> Provenance:
        configuration = run.get("buildConfiguration") or {}
        build_id = (run.get("build") or {}).get("id") or configuration.get("id")
        build = self._build(int(build_id)) if build_id else {}
        branch = build.get("sourceBranch") or configuration.get("branchName")
        label = _environment(run, [build.get("buildNumber"), build_id, run["id"]])
        return Provenance(
            repo=self._repo or _repo_of(build) or self._azure.name,
            commit=build.get("sourceVersion") or configuration.get("sourceVersion") or None,
            branch=branch.removeprefix("refs/heads/") if branch else None,
            fingerprint="",
            environment=label,
            environment_label=label,
            ci_run=str(build_id) if build_id else None,
            pipeline=(build.get("definition") or {}).get("name"),
        )

    def _executions(self, result: Json) -> Iterator[Execution]:
        name = result.get("automatedTestName") or result.get("testCaseTitle")
        if not name:
            return
        storage = result.get("automatedTestStorage")
        # A JUnit class name arrives as the storage.
        test = f"{self._ids.container(storage) or storage}::{name}" if storage else name
        redact = self._azure.service.redact
        for attempt in _attempts(result):
            outcome = _OUTCOMES.get((attempt.get("outcome") or "").lower(), Outcome.SKIPPED)
            message, trace = (redact(attempt.get(k) or "") for k in ("errorMessage", "stackTrace"))
            failure = failure_of(message, "", trace) if outcome.is_failure else None
            seconds = seconds_of(f"{attempt.get('durationInMs') or 0}ms")
            yield Execution(test, outcome, seconds, failure)


def _is_rerun(result: Json) -> bool:
    return (result.get("resultGroupType") or "").lower() == "rerun"


def _attempts(result: Json) -> Iterator[Json]:
    """A rerun is only its children. Those of a data-driven or ordered test are no retries."""
    if _is_rerun(result) and result.get("subResults"):
        for child in sorted(result["subResults"], key=lambda child: child.get("sequenceId") or 0):
            yield from _attempts(child)
    else:
        yield result


def _repo_of(build: Json) -> str | None:
    """The name that a pytest run in the same pipeline gets."""
    repository = build.get("repository") or {}
    if (repository.get("type") or "").startswith("GitHub"):
        return repository.get("id") or None
    return hosted_name(repository.get("url") or "")


def _environment(run: Json, numbers: list[object]) -> str:
    """What tells a matrix's jobs apart, without the numbers that change from build to build."""
    title = run.get("name") or ""
    for number in filter(None, numbers):
        title = re.sub(rf"(?<![\d.]){re.escape(str(number))}(?!\.?\d)", "", title)
    pipeline = run.get("pipelineReference") or {}
    configuration = run.get("buildConfiguration") or {}
    parts = [
        *((pipeline.get(f"{p}Reference") or {}).get(f"{p}Name") for p in ("stage", "phase", "job")),
        title.strip(" _-#"),
        configuration.get("platform"),
        configuration.get("flavor"),
    ]
    return " ".join(part for part in parts if part and part != "__default")
