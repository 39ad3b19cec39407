"""What queries return. Field names are the JSON names: add to them, never change them."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, datetime, timezone

from pytest_flakedetect.model import Finding, Replay


@dataclass(frozen=True)
class Score:
    id: str
    repo: str
    # "flaky": passed and failed on the same code. "broken": never passed. "failed": failed, but
    # never on code on which it passed. "clean": no failure counts. "no-evidence": only skipped.
    status: str
    score: float
    flagged: bool
    flaky_commits: int
    commits: int
    # What the counts and rates rest on: "ordinary" runs, or for lack of any, detection "rounds".
    basis: str
    runs: int
    failures: int
    flips: int
    flip_rate: float
    failure_rate: float
    failure_rate_interval: tuple[float, float]
    recent_failure_rate: float  # over the 14 days up to its latest execution
    recent_flip_rate: float  # of its last 20 executions
    recommendation: str | None
    retry_heavy: bool
    priority: int
    urgency: str  # "now", "this sprint" or "backlog"
    rounds: int
    round_failures: int
    strip: str  # its last 20 counted outcomes, oldest first: "." passed, "F" failed
    always_failing: bool  # its last 5 or more executions all failed
    life: str | None  # "new", "quarantined", "resolved" or "relapsed"; None if it never flaked
    quarantined: bool
    last_flake: datetime | None
    cause: str | None
    replay: Replay | None
    probe_findings: int = 0  # flaky verdicts from runs in which only a probe saw it fail
    # "current" for a fragile verdict, and "earlier" once later code has been through rounds.
    fragility: str | None = None


@dataclass(frozen=True)
class SeenAt:
    at: datetime
    commit: str | None
    branch: str | None


@dataclass(frozen=True)
class PastExecution:
    at: datetime
    commit: str | None
    branch: str | None
    outcome: str  # "passed", "failed", "skipped", or "left-out" where it is no evidence
    purpose: str  # "ordinary", "retry" or "round"
    seconds: float | None
    message: str | None
    ci_run: str | None
    pipeline: str | None


@dataclass(frozen=True)
class Message:
    pattern: str  # with <n>, <address> and <id> for what varies
    count: int
    hint: str | None
    message: str  # the latest one, whole
    location: str
    traceback: str


@dataclass(frozen=True)
class Durations:
    """Seconds, over the latest passes and failures."""

    samples: int
    mean: float
    stdev: float
    least: float
    most: float


@dataclass(frozen=True)
class Owner:
    name: str
    source: str  # "marker", "CODEOWNERS" or "last author"


@dataclass(frozen=True)
class QuarantineState:
    until: date | None
    reason: str | None
    owner: str | None
    issue: str | None
    path: str
    line: int
    since: date | None  # None until the marker is committed
    renewals: int


@dataclass(frozen=True)
class Standing:
    """What the history says of a quarantined test."""

    state: str  # "earned-release", "replay-first", "always-failing", "waiting" or "no-evidence"
    message: str


@dataclass(frozen=True)
class LeftOutRun:
    at: datetime
    commit: str | None
    branch: str | None
    reason: str  # "outage", or "code-changed" while it ran
    passed: int
    failed: int


@dataclass(frozen=True)
class LeftOutFailure:
    """The first execution after the test's own file changed, where it failed."""

    id: str
    at: datetime
    commit: str | None


@dataclass(frozen=True)
class LeftOut:
    runs: tuple[LeftOutRun, ...]
    failures_after_edit: tuple[LeftOutFailure, ...]
    runs_without_commit: int  # they count in the rates, and not in the score
    runs_on_other_branches: int
    other_branches: tuple[str, ...]


@dataclass(frozen=True)
class Detail:
    """In JSON, the fields of `score` stand beside the others."""

    score: Score
    executions: tuple[PastExecution, ...]  # newest first
    messages: tuple[Message, ...]  # the three commonest
    durations: Durations | None
    last_pass: SeenAt | None
    last_failure: SeenAt | None
    first_flaky: SeenAt | None
    resolved: SeenAt | None  # where it last earned release
    diagnosis: Finding | None
    owner: Owner | None
    quarantine: QuarantineState | None
    standing: Standing | None  # only while it is quarantined
    left_out: LeftOut


@dataclass(frozen=True)
class Day:
    day: date  # UTC
    runs: int
    flaky: int  # tests that flaked that day
    jump: bool
    label: str | None


@dataclass(frozen=True)
class SinceLastReport:
    """Unresolved flaky tests, against those of the last report with the same filters."""

    since: datetime
    before: int
    now: int
    added: tuple[str, ...]
    gone: tuple[str, ...]


@dataclass(frozen=True)
class Trend:
    days: tuple[Day, ...]  # oldest first, ending today
    change: SinceLastReport | None  # None before the first report


@dataclass(frozen=True)
class GridRow:
    id: str
    cells: tuple[str | None, ...]  # "passed", "failed", "flaky", or None for no evidence


@dataclass(frozen=True)
class Grid:
    commits: tuple[SeenAt, ...]  # oldest first, each as first seen
    rows: tuple[GridRow, ...]


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)
