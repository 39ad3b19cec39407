"""Read workflow runs into the history: test reports from artifacts, else failures from logs."""

from __future__ import annotations

import fnmatch
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from pytest_flakedetect.history.importing import store_results
from pytest_flakedetect.model import Outcome, Provenance
from pytest_flakedetect.team import logs
from pytest_flakedetect.team.github import actions
from pytest_flakedetect.team.github.actions import Job
from pytest_flakedetect.team.github.client import GitHub
from pytest_flakedetect.team.github.ledger import Entry, Ledger, Scope, Source
from pytest_flakedetect.team.http import ServiceError, TooLarge
from pytest_flakedetect.team.importers.limits import MEGABYTE
from pytest_flakedetect.team.importers.report import ParsedReport
from pytest_flakedetect.team.importers.sources import Reader, Refused
from pytest_flakedetect.team.moments import seconds_at
from pytest_flakedetect.team.scores.formulas import DAY

DEFAULT_DAYS = 3
ARTIFACT_BYTES = 100 * MEGABYTE
LOG_BYTES = 1024 * MEGABYTE
_NOT_COUNTED = ("cancelled", "skipped", "stale", "action_required", "startup_failure")
_EXPIRED = "it has expired"


@dataclass
class Imported:
    branch: str
    runs: int = 0
    already_there: int = 0
    left_out: int = 0  # cancelled, stale or never started
    from_forks: int = 0
    reports: int = 0
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    logs: int = 0
    log_failures: int = 0
    expired_logs: int = 0
    warnings: list[str] = field(default_factory=list)


class Importer:
    """A run enters the ledger last, and whole. So an import that stops can simply start again."""

    def __init__(
        self, github: GitHub, ledger: Ledger, reader: Reader, scope: Scope, artifacts: str = "*"
    ) -> None:
        self._github, self._ledger, self._reader = github, ledger, reader
        self._artifacts = artifacts
        with github.service.expecting_its_format():
            branch = scope.branch or github.get()["default_branch"]
        self._days = scope.days or DEFAULT_DAYS
        self._scope = scope._replace(branch=branch, days=self._days)
        self.done = Imported(branch)

    def run(self, now: float) -> Imported:
        scope, done = self._scope, self.done
        with self._github.service.expecting_its_format():
            window = int(now - self._days * DAY), int(now) + 1
            # Pages shift while new runs finish, so one can be listed twice.
            listed = {r["id"]: r for r in actions.runs_between(self._github, done.branch, *window)}
            runs = [r for r in listed.values() if scope.has_workflow(actions.workflow_names(r))]
            for run in sorted(runs, key=lambda run: (run["created_at"], run["id"])):
                if actions.is_from_fork(run, self._github.repo):
                    done.from_forks += 1
                elif run.get("conclusion") in _NOT_COUNTED:
                    done.left_out += 1
                elif run.get("status", "completed") == "completed":
                    self._import(run, now)
        self._ledger.note_scope(scope, now)
        if listed and not runs:
            names = sorted({actions.workflow_names(run)[0] for run in listed.values()})
            done.warnings.append(
                f"No run is of the workflow {scope.workflow!r}. There are: {', '.join(names[:20])}."
            )
        known = [self._ledger.entries[r["id"]] for r in runs if r["id"] in self._ledger.entries]
        if scope.job and known and not any(any(map(scope.has_job, e.jobs)) for e in known):
            done.warnings.append(f"No job has {scope.job!r} in its name. Check --job.")
        return done

    def _import(self, run: dict[str, Any], now: float) -> None:
        attempt, job_filter = run.get("run_attempt") or 1, self._scope.job
        entry = self._ledger.entries.get(run["id"]) or Entry(
            int(run["id"]),
            seconds_at(run["created_at"]) or now,
            run["head_sha"],
            run.get("head_branch") or self.done.branch,
            actions.workflow_names(run),
        )
        if entry.attempt >= attempt and entry.job_filter in (None, job_filter):
            self.done.already_there += 1
            return
        listed = actions.jobs_of(self._github, entry.id)
        jobs = [job for job in listed if job.conclusion != "skipped"]
        if not jobs and run.get("conclusion") != "success":  # as with a broken workflow file
            self.done.left_out += 1
            return
        explained = set(self._read_artifacts(entry, jobs, run.get("event") or ""))
        for job in jobs:
            good = job.conclusion == "success"
            entry.jobs[job.name] = job.attempt if good else entry.jobs.get(job.name, 0)
            key = f"log {job.id}"
            wanted = job.failed and job not in explained and self._scope.has_job(job.name)
            if wanted and key not in entry.sources:
                entry.sources[key] = self._read_log(job)
        entry.skipped_jobs = sorted({job.name for job in listed} - entry.jobs.keys())
        entry.attempt, entry.job_filter = attempt, job_filter
        self._ledger.put(entry)
        self._ledger.note_scope(self._scope, now)
        self.done.runs += 1

    def _read_artifacts(self, entry: Entry, jobs: list[Job], event: str) -> Iterator[Job]:
        """Yields the jobs whose failure the reports explain, so that their logs are not needed."""
        listing = self._github.items(f"/actions/runs/{entry.id}/artifacts", "artifacts")
        for artifact in sorted(listing, key=lambda artifact: artifact["id"]):
            name, key = artifact["name"], f"artifact {artifact['id']}"
            makers = actions.possible_makers(name, seconds_at(artifact.get("created_at")), jobs)
            named = all(self._scope.has_job(job.name) for job in makers)
            if not (named or self._scope.has_job(name)):
                continue
            if artifact.get("expired") or not fnmatch.fnmatchcase(name, self._artifacts):
                continue
            failed = [job for job in makers if job.failed]
            if key not in entry.sources:
                suspects = failed or makers
                job = suspects[0].name if len({job.name for job in suspects}) == 1 else name
                source = Source(job, max((job.attempt for job in suspects), default=1))
                self._read_artifact(entry, artifact, source, event)
                entry.sources[key] = source
            if entry.sources[key].failures:
                yield from (job for job in failed if job.attempt == entry.sources[key].attempt)

    def _read_artifact(
        self, entry: Entry, artifact: dict[str, Any], source: Source, event: str
    ) -> None:
        label = _environment(artifact["name"], entry)
        # A pull request's run tests a merge with the base, which head_sha does not identify.
        fingerprint = f"run {entry.id}" if event.startswith("pull_request") else ""
        origin = Provenance(
            *(self._ledger.repo, entry.commit, entry.branch, fingerprint),
            *(label, label, str(entry.id), entry.workflow[0]),
        )
        with tempfile.TemporaryFile() as file:
            if artifact.get("size_in_bytes", 0) > ARTIFACT_BYTES:
                source.unread = f"it is larger than {ARTIFACT_BYTES:,} bytes"
            else:
                path = f"/actions/artifacts/{int(artifact['id'])}/zip"
                source.unread = self._download(path, file, ARTIFACT_BYTES)
            if source.unread:
                self._warn(entry, f"the artifact {artifact['name']}", source.unread)
                return
            at = seconds_at(artifact.get("created_at")) or entry.at
            for report in self._reader.read_stream(file, artifact["name"]):
                if not isinstance(report, Refused):
                    self._store(report, origin, f"{artifact['id']} {report.name}", at)
                    self._note_failures(report, source)
                elif not report.foreign:
                    self._warn(entry, report.name, report.cause.rstrip("."))

    def _store(self, report: ParsedReport, origin: Provenance, key: str, at: float) -> None:
        details, key = {"source": report.name}, report.own_key or key
        added = store_results(self._ledger.history, report.batches(), origin, key, at, details)
        self.done.reports += not added.already_there
        self.done.passed += added.passed
        self.done.failed += added.failed
        self.done.skipped += added.skipped

    def _note_failures(self, report: ParsedReport, source: Source) -> None:
        failed = set()
        for test, outcome, _, failure in report.executions():
            if outcome.is_failure:
                failed.add(test)
                output = self._github.service.redact(logs.output_of(failure))
                source.failures.setdefault(test, logs.sample_of(output.splitlines()))
        if failed:
            passed = (each for each in report.executions() if each.outcome is Outcome.PASSED)
            source.passed_too += sorted({each.test for each in passed if each.test in failed})

    def _read_log(self, job: Job) -> Source:
        source = Source(job.name, job.attempt)
        with tempfile.TemporaryFile() as file:
            source.unread = self._download(f"/actions/jobs/{job.id}/logs", file, LOG_BYTES)
            if source.unread == _EXPIRED:
                self.done.expired_logs += 1
            elif source.unread:
                self.done.warnings.append(f"Left out the log of job {job.id}: {source.unread}.")
            else:
                lines = map(self._github.service.redact, logs.lines_of(file))
                source.failures = logs.failures_in(lines)
                self.done.logs += 1
                self.done.log_failures += len(source.failures)
        return source

    def _download(self, path: str, file: IO[bytes], max_bytes: int) -> str:
        """Why it can never be read, if that is so."""
        try:
            self._github.download(path, file, max_bytes)
        except TooLarge as error:
            return str(error)
        except ServiceError as error:
            if error.status not in (404, 410):
                raise
            return _EXPIRED
        return ""

    def _warn(self, entry: Entry, what: str, why: str) -> None:
        self.done.warnings.append(f"Left out {what} of run {entry.id}: {why}.")


def _environment(artifact: str, entry: Entry) -> str:
    """Matrix jobs upload under different names, and must not be compared with each other."""
    varying = rf"(?<!\d){entry.id}(?:[-_]\d+$)?(?!\d)|{re.escape(entry.commit)}|attempt[-_ ]?\d+"
    return re.sub(rf"[-_ .]?(?:{varying})", "", artifact) or artifact
