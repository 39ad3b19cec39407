"""Turn an ordinary run and its retries into findings, and those into lines for the terminal."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from pytest_flakedetect import text
from pytest_flakedetect.judge import judge, tally
from pytest_flakedetect.model import (
    Execution,
    Finding,
    Note,
    Outcome,
    Purpose,
    Report,
    Trace,
    sentences,
)
from pytest_flakedetect.notes import (
    RetriesFailed,
    RetryFailsAlone,
    RetryLeftovers,
    RetryNoResult,
    RetryPassed,
    RetryPolluted,
    RetryUnsettled,
)
from pytest_flakedetect.paths import is_inside, relative_path
from pytest_flakedetect.reports import terminal
from pytest_flakedetect.reports.terminal import Line
from pytest_flakedetect.workflows.retry import CONTROLS, REPLAYS, FailedTest, Ruling


def finding_of(test: str, executions: Sequence[Execution], quarantined: bool) -> Finding:
    trace = Trace(tuple(map(_without_shared_failure, executions)), Purpose.ORDINARY)
    return judge(replace(tally([trace], [test])[test].evidence(test), quarantined=quarantined))


def _without_shared_failure(execution: Execution) -> Execution:
    failure = execution.failure
    if failure is None or not failure.shared_fixture:
        return execution
    outcome = Outcome.DISCOUNTED if failure.phase == "setup" else Outcome.PASSED
    return execution._replace(outcome=outcome, failure=None)


def explanation(suspect: FailedTest, root: str) -> Note:
    retries, trouble = len(suspect.retries), suspect.trouble or "the retries were stopped"
    match suspect.ruling:
        case Ruling.BROKEN:
            return RetriesFailed(retries)
        case Ruling.POLLUTED:
            return RetryPolluted(CONTROLS + 1, REPLAYS)
        case Ruling.LEFTOVERS:
            names = (relative_path(p, root) if is_inside(p, root) else p for p in suspect.needs)
            return RetryLeftovers(tuple(names))
        case Ruling.CHANCE:
            if suspect.failed_control:
                return RetryFailsAlone(retries)
            return RetryPassed(retries)
        case Ruling.UNSETTLED if suspect.conditions is None:
            return RetryNoResult(trouble)
        case Ruling.UNSETTLED:
            return RetryUnsettled(retries, trouble)


def summary(report: Report, retried: Collection[str], show_tracebacks: bool) -> Iterator[Line]:
    findings = [finding for finding in report.findings if finding.test in retried]
    forgiven = [finding for finding in findings if finding.test not in report.failing]
    standing = [finding for finding in findings if finding.test in report.failing]
    if show_tracebacks:  # pytest prints those of the failures that stand
        yield from terminal.tracebacks(replace(report, findings=forgiven, shared_failures=[]))
    for title, colour, group in (
        ("flaky tests that passed on retry", "yellow", forgiven),
        ("retried tests that fail the run", "red", standing),
    ):
        if group:
            yield Line(title, colour, rule="=")
        for finding in group:
            # The notes say all that is known of the cause.
            yield from terminal.describe([replace(finding, cause=None, notes=())], colour)
            yield from (
                Line(f"  {text.one_line(each, 2_000)}") for each in sentences(finding.notes)
            )
    yield from (Line(f"flakedetect: {each}", "yellow") for each in sentences(report.notes))
