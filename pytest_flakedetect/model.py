"""The words that every layer shares: outcomes, executions, traces and findings."""

from __future__ import annotations

import enum
import os
from dataclasses import dataclass, field
from typing import NamedTuple


class Outcome(enum.IntEnum):
    """How one execution ended. Histories store the numbers, so they never change."""

    PASSED = 1
    FAILED = 2
    SKIPPED = 3
    XFAILED = 4
    CRASHED = 5
    TIMED_OUT = 6
    # It failed, but trials put that down to something else: our parallelism, or an outage.
    DISCOUNTED = 7

    @property
    def is_failure(self) -> bool:
        return self in FAILURES

    @property
    def letter(self) -> str:
        """How it shows in a `Finding.strip`."""
        return _LETTERS.get(self, "F")


FAILURES = frozenset({Outcome.FAILED, Outcome.CRASHED, Outcome.TIMED_OUT})
_LETTERS = {
    Outcome.PASSED: ".",
    Outcome.SKIPPED: "s",
    Outcome.XFAILED: "x",
    Outcome.DISCOUNTED: "~",
}


class Verdict(enum.Enum):
    PASSED = "passed"
    FLAKY = "flaky"
    BROKEN = "broken"
    FRAGILE = "fragile"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    NOT_RUN = "not-run"


class Cause(enum.Enum):
    POLLUTED = "polluted"
    BRITTLE = "brittle"
    HASH_SEED = "hash-seed"
    RANDOM_SEED = "random-seed"
    LEFTOVER_FILES = "leftover-files"
    NONDETERMINISTIC = "nondeterministic"
    NOT_IDEMPOTENT = "not-idempotent"
    NOT_PARALLEL_SAFE = "not-parallel-safe"
    UNKNOWN = "unknown"


class Purpose(enum.Enum):
    """Why a process ran its tests."""

    ROUND = "round"
    PROBE = "probe"
    ORDINARY = "ordinary"
    RETRY = "retry"


@dataclass(frozen=True, slots=True)
class Failure:
    phase: str
    kind: str  # the exception's type, or "Crash" or "Timeout"
    location: str  # "file:line" of the innermost frame in the project
    message: str
    traceback: str = ""  # empty where the same failure was formatted before
    # The class-, module- or session-scoped fixture whose teardown merely landed on this test.
    shared_fixture: str | None = None

    @property
    def fingerprint(self) -> str:
        return f"{self.phase}|{self.kind}|{self.location}"


class Execution(NamedTuple):
    """One test's setup, call, subtests and teardown, reduced to one outcome."""

    test: str
    outcome: Outcome
    seconds: float
    failure: Failure | None = None


class Seeds(NamedTuple):
    hash: int
    random: int


def new_uid() -> str:
    return os.urandom(16).hex()


@dataclass(frozen=True)
class Trace:
    """What one process really ran, in order. A round that crashed has several traces."""

    executions: tuple[Execution, ...]
    purpose: Purpose
    # None where nobody chose one, as in an ordinary run.
    hash_seed: int | None = None
    random_seed: int | None = None
    round: int | None = None
    worker: str = ""  # the xdist identity, if any
    forked: bool = False
    parallel: bool = False  # other traces ran at the same time
    uid: str = field(default_factory=new_uid)


@dataclass(frozen=True)
class Finding:
    """The verdict on one test, and what is known of its cause."""

    test: str
    verdict: Verdict
    runs: int = 0
    failures: int = 0
    quarantined: bool = False
    cause: Cause | None = None
    culprits: tuple[str, ...] = ()
    state: tuple[str, ...] = ()
    replay: str | None = None
    notes: tuple[str, ...] = ()
    # One character a round: "." passed, "F" failed, "s" skipped, "x" xfailed, "~" discounted.
    strip: str = ""
    failed_attempts: tuple[Failure, ...] = ()
    seconds: float = 0.0  # mean of one execution


@dataclass(frozen=True)
class Provenance:
    """Which code ran, and where. Results compare only within one `code` key."""

    repo: str
    commit: str | None
    branch: str | None
    fingerprint: str  # of uncommitted changes; empty for a clean tree
    environment: str  # digest of Python, platform, installed packages and the label
    environment_label: str = ""
    ci_run: str | None = None
    pipeline: str | None = None

    @property
    def code(self) -> tuple[str, str | None, str, str]:
        return (self.repo, self.commit, self.fingerprint, self.environment)


@dataclass
class Report:
    """All that one detection found."""

    commit: str | None
    seed: int
    rounds: int
    complete: bool
    findings: list[Finding]
    # Failures that wander between tests, each under the name of its source.
    shared_failures: list[Finding] = field(default_factory=list)
    exit_reasons: list[str] = field(default_factory=list)
    failing: set[str] = field(default_factory=set)  # the findings that fail the session
    hash_seeds: int = 0
    isolation: str = ""
    earlier_clean_runs: dict[str, int] = field(default_factory=dict)
    properties: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    # Test -> its file, as seen from the rootdir, and line. Only for tests that need attention.
    locations: dict[str, tuple[str, int]] = field(default_factory=dict)
    chosen: dict[str, str] = field(default_factory=dict)  # --flake-changed: test -> why
    unmapped_files: list[str] = field(default_factory=list)  # changed, and used by no test
    flaky_before: set[str] = field(default_factory=set)  # on the base branch, says the history
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
