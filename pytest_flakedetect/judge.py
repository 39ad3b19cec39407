"""Evidence in, finding out: for a live run, shards, retries, `verify` and the history alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import NamedTuple

from pytest_flakedetect.model import (
    NO_CONDITIONS,
    Cause,
    Conditions,
    Excuse,
    Execution,
    Failure,
    Finding,
    Note,
    Outcome,
    Replay,
    Report,
    Trace,
    Verdict,
)

FAILING = {
    "never": (),
    "broken": (Verdict.BROKEN, Verdict.NOT_RUN),
    "flaky": (Verdict.FLAKY, Verdict.BROKEN, Verdict.NOT_RUN),
    "fragile": (Verdict.FLAKY, Verdict.BROKEN, Verdict.FRAGILE, Verdict.NOT_RUN),
}


class Sighting(NamedTuple):
    """One execution in the context that it ran in."""

    trace: Trace
    place: int

    @property
    def execution(self) -> Execution:
        return self.trace.executions[self.place]

    @property
    def failure(self) -> Failure:
        assert self.execution.failure is not None
        return self.execution.failure

    @property
    def before(self) -> tuple[str, ...]:
        return tuple(each.test for each in self.trace.executions[: self.place])

    @property
    def conditions(self) -> Conditions:
        return self.trace.conditions


@dataclass(slots=True)
class Record:
    strip: str = ""
    seconds: float = 0.0
    last_round: int | None = None
    failed: list[Sighting] = field(default_factory=list)
    passed_too: bool = False  # in a round that shows its failure

    def evidence(self, test: str) -> Evidence:
        # A strict xfail that only sometimes passes turns plain pytest both red and green.
        failures = tuple(filter(None, (each.execution.failure for each in self.failed)))
        passed_strictly = "x" in self.strip and any(
            each.message.startswith("[XPASS(strict)]") for each in failures
        )
        passed = self.passed_too or passed_strictly
        return Evidence(test, self.strip, failures, self.seconds, passed_elsewhere=passed)


@dataclass(frozen=True)
class Explanation:
    """What experiments have proved of a failure. The fields are those of a `Finding`."""

    cause: str | None = None
    culprits: tuple[str, ...] = ()
    state: tuple[str, ...] = ()
    conditions: Conditions = NO_CONDITIONS
    where: str | None = None
    replay: Replay | None = None
    notes: tuple[Note, ...] = ()

    @classmethod
    def of(cls, finding: Finding) -> Explanation:
        return cls(**{each.name: getattr(finding, each.name) for each in fields(cls)})


@dataclass(frozen=True)
class Evidence:
    """All that is known of one test, or of one shared fixture."""

    test: str
    strip: str  # the rounds, as in a `Finding`
    failures: tuple[Failure, ...] = ()  # the one to show comes first
    seconds: float = 0.0  # of all rounds together
    passed_elsewhere: bool = False  # than in the rounds
    failed_elsewhere: bool = False  # in a way that plain pytest could meet too
    failed_when_provoked: bool = False  # under conditions that only we set
    least_runs: int = 1  # that a pass takes
    quarantined: bool = False
    explanation: Explanation | None = None
    excuse: Excuse = field(default_factory=Excuse)  # what its quarantine covers

    @property
    def verdict(self) -> Verdict:
        verdict = verdict_of(
            self.strip, self.least_runs, passed=self.passed_elsewhere, failed=self.failed_elsewhere
        )
        is_fragile = verdict is Verdict.PASSED and self.failed_when_provoked
        return Verdict.FRAGILE if is_fragile else verdict


def judge(evidence: Evidence) -> Finding:
    """The only maker of findings."""
    verdict, strip = evidence.verdict, evidence.strip
    unexplained = Explanation(Cause.UNKNOWN if verdict is Verdict.FLAKY else None)
    explanation = evidence.explanation or unexplained
    runs, failures, discounted = len(strip), strip.count("F"), strip.count("~")
    # Failures that were put down to our parallelism count only towards that finding.
    if explanation.cause == Cause.NOT_PARALLEL_SAFE:
        failures += discounted
    else:
        runs -= discounted
    uncovered = (each.kind for each in evidence.failures if not evidence.excuse.covers(each))
    return Finding(
        evidence.test,
        verdict,
        runs,
        failures,
        evidence.quarantined,
        strip=strip,
        failed_attempts=evidence.failures,
        seconds=evidence.seconds / max(1, len(strip)),
        unexcused=next(uncovered, ""),
        **vars(explanation),
    )


def worst_outcome(executions: Iterable[Execution], test: str) -> Outcome | None:
    """How a test did in a job that may run it twice. None if it never ran."""
    outcomes = [each.outcome for each in executions if each.test == test]
    return max(
        outcomes, key=lambda each: (each.is_failure, each is not Outcome.PASSED), default=None
    )


def sightings(traces: Iterable[Trace], test: str) -> Iterator[Sighting]:
    for trace in traces:
        for place, execution in enumerate(trace.executions):
            if execution.test == test:
                yield Sighting(trace, place)


def tally(traces: Iterable[Trace], tests: Iterable[str]) -> dict[str, Record]:
    """`traces` come in order of round. A test counts once a round, and a failure comes first."""
    records = {test: Record() for test in tests}
    for trace in traces:
        for place, (test, outcome, seconds, _) in enumerate(trace.executions):
            if (record := records.get(test)) is not None:
                letter = outcome.letter
                if trace.round is not None and record.last_round == trace.round:
                    if letter != "F" or record.strip.endswith("F"):
                        continue
                    record.passed_too |= record.strip.endswith(".")
                    record.strip = record.strip[:-1]
                record.last_round = trace.round
                record.strip += letter
                record.seconds += seconds
                if letter == "F":
                    record.failed.append(Sighting(trace, place))
    return records


def commonest_failure(failed: Collection[Sighting]) -> Sighting:
    """The sighting to work from: the commonest kind of failure, after the fewest other tests."""
    counts = Counter(each.failure.fingerprint for each in failed)
    return min(failed, key=lambda each: (-counts[each.failure.fingerprint], each.place))


def verdict_of(
    strip: str, min_runs: int = 1, *, passed: bool = False, failed: bool = False
) -> Verdict:
    """`strip` holds the rounds; `passed` and `failed` say what other experiments saw."""
    passed = passed or "." in strip
    if failed or "F" in strip:
        return Verdict.FLAKY if passed else Verdict.BROKEN
    if not strip or len(strip) < min_runs:
        return Verdict.NOT_RUN
    if passed:
        return Verdict.PASSED
    if "~" in strip:
        return Verdict.NOT_RUN
    return Verdict.XFAILED if "x" in strip else Verdict.SKIPPED


def apply_gate(
    report: Report,
    fail_on: str,
    *,
    lost_rounds: bool,
    expired: bool,
    min_runs: int = 1,
    excused: Collection[str] = (),
) -> None:
    """Fill in what fails the session. Rounds that a budget left out are not lost."""
    verdicts = [v for v in FAILING[fail_on] if min_runs or v is not Verdict.NOT_RUN]
    failing = [
        finding
        for finding in report.findings + report.shared_failures
        if finding.verdict in verdicts and finding.test not in excused
        if not report.quarantine_excuses(finding) and report.is_new(finding.test) is not False
    ]
    report.failing = {finding.test for finding in failing}
    seen = {finding.verdict for finding in failing}
    report.exit_reasons = [verdict.value for verdict in verdicts if verdict in seen]
    if expired:
        report.exit_reasons.append("expired")
    if fail_on != "never" and not report.complete and (lost_rounds or Verdict.NOT_RUN in seen):
        report.exit_reasons.append("incomplete")
