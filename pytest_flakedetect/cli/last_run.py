"""What the last run found flaky, as requests for `quarantine add --all-flaky`."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from pytest_flakedetect.checkout.vcs.owners import Authorship
from pytest_flakedetect.cli.project import find_project, other_histories
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import History
from pytest_flakedetect.history.database import decoding
from pytest_flakedetect.history.scope import only_scope
from pytest_flakedetect.history.store import Run
from pytest_flakedetect.history.timeline import Timeline
from pytest_flakedetect.model import Cause, Finding, Verdict
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.quarantine.changes import Request
from pytest_flakedetect.workflows.verdicts import joint_report


class LastRun(NamedTuple):
    name: str
    findings: list[Finding]
    warnings: list[str]

    def with_verdict(self, verdict: Verdict) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict is verdict]


def last_run(history: History, repo: str | None) -> LastRun:
    """The newest detection that finished, or a later run in which a retry passed.

    Runs of other projects and branches, and those that the history has set aside, are passed over.
    """
    scope = only_scope(history, repo, find_project().root)
    passed_over: list[str] = []
    with decoding(history.path):
        timeline = Timeline(history, scope.repo, None, None, scope=scope)
        ours = {run.uid for run in timeline.runs}
        set_aside = {each.run.uid: each.reason for each in timeline.dropped}
        for run in reversed(history.runs()):
            if run.uid in ours and run.finished_at and run.kind in _OPTIONS:
                found = _read(history, run)
                if run.kind != "detect" and not found.with_verdict(Verdict.FLAKY):
                    continue
                if run.uid not in set_aside:
                    return found._replace(warnings=[*passed_over[:1], *found.warnings])
                reason = _REASONS[set_aside[run.uid]]
                passed_over.append(f"{found.name} is set aside, because {reason}")
    if passed_over:
        raise InputError(f"{passed_over[0]}. Run `pytest --flake-detect=20` again.")
    place = " for this branch" if timeline.on_other_branches else ""
    raise InputError(
        f"The history {history.path} has no finished detection{place}. "
        f"Run `pytest --flake-detect=20`. {other_histories(history.path)}"
    )


_OPTIONS = {"detect": "--flake-detect", "record": "--flake-retry"}
_REASONS = {"code-changed": "the code changed while it ran", "outage": "most of its tests failed"}


def _read(history: History, run: Run) -> LastRun:
    commit, moment = run.provenance.commit, datetime.fromtimestamp(run.started_at, timezone.utc)
    name = f"The {_OPTIONS[run.kind]} run of {moment:%Y-%m-%d %H:%M} UTC"
    name += f" at {commit[:7]}" if commit else ""
    if not run.details.get("shard"):
        return LastRun(name, history.findings(run.uid), [])
    report = joint_report(
        history, commit, run.provenance.fingerprint, "never", run.provenance.project
    )
    return LastRun(name, report.findings, report.warnings)


def requests_for(flaky: list[Finding], terms: Request, root: Path) -> dict[str, Request]:
    """What `terms` leaves open comes from CODEOWNERS and from the finding."""
    owners = Authorship(str(root))

    def request(finding: Finding) -> Request:
        known = finding.cause if finding.cause != Cause.UNKNOWN else None
        reason = f"flaky: {known}" if known else "flaky"
        owner = terms.owner or owners.code_owners(file_of(finding.test))
        return replace(terms, owner=owner, reason=terms.reason or reason)

    return {finding.test: request(finding) for finding in flaky}
