"""Turn an ordinary run and its retries into findings, and those into lines for the terminal."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from pytest_flakedetect import text
from pytest_flakedetect.judge import judge, tally
from pytest_flakedetect.model import (
    Excuse,
    Execution,
    Finding,
    Note,
    Outcome,
    Purpose,
    Report,
    Trace,
)
from pytest_flakedetect.notes import (
    AskWhy,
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
from pytest_flakedetect.reports.grouping import grouped
from pytest_flakedetect.reports.replay_command import own_command
from pytest_flakedetect.reports.terminal import Line
from pytest_flakedetect.workflows.retry import CONTROLS, REPLAYS, FailedTest, Ruling


def finding_of(test: str, executions: Sequence[Execution], excuse: Excuse | None) -> Finding:
    """`excuse` is that of its quarantine, if it has one."""
    trace = Trace(tuple(map(_without_shared_failure, executions)), Purpose.ORDINARY)
    evidence = tally([trace], [test])[test].evidence(test)
    return judge(replace(evidence, quarantined=True, excuse=excuse) if excuse else evidence)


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
    for title, colour, some in (
        ("flaky tests that passed on retry", "yellow", forgiven),
        ("retried tests that fail the run", "red", standing),
    ):
        if some:
            yield Line(title, colour, rule="=")
        for group in grouped(report, some):
            # The notes say all that is known of the cause.
            bare = [replace(finding, cause=None, notes=()) for finding in group]
            yield from terminal.describe(bare, colour, report)
            for note in group[0].notes:
                yield Line(f"  {text.one_line(_as_printed(note, report.root), 2_000)}")
    yield from (Line(f"flakedetect: {note}", "yellow") for note in report.notes)


def _as_printed(note: Note, root: str) -> str:
    if isinstance(note, AskWhy):
        return f"find the cause: {own_command(['why', *note.arguments], root)}"
    return str(note)
