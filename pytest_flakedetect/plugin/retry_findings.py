"""Turn an ordinary run and its retries into findings, and those into lines for the terminal."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from pytest_flakedetect import text
from pytest_flakedetect.detection.retry import CONTROLS, REPLAYS, Ruling, Suspect
from pytest_flakedetect.detection.verdicts import verdict_of
from pytest_flakedetect.model import Cause, Execution, Finding, Outcome, Report, Verdict
from pytest_flakedetect.reports import terminal
from pytest_flakedetect.reports.terminal import Line


def finding_of(test: str, executions: Sequence[Execution], quarantined: bool) -> Finding:
    executions = [_without_shared_failure(execution) for execution in executions]
    strip = "".join(execution.outcome.letter for execution in executions)
    verdict = verdict_of(strip)
    return Finding(
        test,
        verdict,
        runs=len(strip),
        failures=strip.count("F"),
        quarantined=quarantined,
        cause=Cause.UNKNOWN if verdict is Verdict.FLAKY else None,
        strip=strip,
        failed_attempts=tuple(each.failure for each in executions if each.failure),
        seconds=sum(each.seconds for each in executions) / max(1, len(executions)),
    )


def _without_shared_failure(execution: Execution) -> Execution:
    failure = execution.failure
    if failure is None or not failure.shared_fixture:
        return execution
    outcome = Outcome.DISCOUNTED if failure.phase == "setup" else Outcome.PASSED
    return execution._replace(outcome=outcome, failure=None)


def explanation(suspect: Suspect) -> str:
    retries = len(suspect.retries)
    match suspect.ruling:
        case Ruling.BROKEN:
            return f"no pass in {retries} {'retry' if retries == 1 else 'retries'}"
        case Ruling.POLLUTED:
            return (
                f"pollution, not chance: it passed {CONTROLS + 1} times alone, and failed all "
                f"{REPLAYS} replays after what was imported and run before it"
            )
        case Ruling.CHANCE if suspect.failed_control:
            return f"passed on retry {retries}; it can fail alone too, so the order is not to blame"
        case Ruling.CHANCE:
            return f"passed on retry {retries}, and in a replay of the order in which it failed"
        case Ruling.UNSETTLED:
            trouble = suspect.trouble or "the retries were stopped"
            if suspect.seeds is None:
                return f"the failure stands, because no retry gave a result: {trouble}"
            return f"passed on retry {retries}, but pollution could not be ruled out: {trouble}"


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
            yield from (Line(f"  {text.one_line(note, 2_000)}") for note in finding.notes)
    yield from (Line(f"flakedetect: {note}", "yellow") for note in report.notes)
