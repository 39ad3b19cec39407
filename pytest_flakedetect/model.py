"""The words that every layer shares: outcomes, executions, traces and findings."""

from __future__ import annotations

import enum
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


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
    CLOCK = "clock"
    TIME_ZONE = "time-zone"
    TIMING = "timing"
    FILE_ORDER = "file-order"
    ROW_ORDER = "row-order"
    UNKNOWN = "unknown"


class Purpose(enum.Enum):
    """Why a process ran its tests."""

    ROUND = "round"
    PROBE = "probe"
    ORDINARY = "ordinary"
    RETRY = "retry"


_PASSING_DETAIL = re.compile(r"0x[0-9a-f]+|\d+[.:][\d.:]+|\d{4,}|flakedetect-\S+")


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

    @property
    def gist(self) -> tuple[str, str]:
        """Tells apart the errors of one line, though not by addresses, times or long numbers."""
        return self.fingerprint, _PASSING_DETAIL.sub("", self.message.partition("\n")[0])


class Execution(NamedTuple):
    """One test's setup, call, subtests and teardown, reduced to one outcome."""

    test: str
    outcome: Outcome
    seconds: float
    failure: Failure | None = None


class Conditions(Mapping[str, str]):
    """Each factor's value, by name. A factor that is absent is left as it happens to be."""

    def __init__(self, values: Mapping[str, object] | None = None) -> None:
        given = sorted((values or {}).items())
        self._values = {name: str(value) for name, value in given if value is not None}

    def __getitem__(self, name: str) -> str:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(tuple(self._values.items()))

    def __or__(self, changes: Mapping[str, object]) -> Conditions:
        return Conditions({**self._values, **changes})

    def __repr__(self) -> str:
        return f"Conditions({self._values})"


NO_CONDITIONS = Conditions()


@dataclass(frozen=True)
class Reproduction:
    """What shows a failure. A replay is this, written as a command."""

    tests: tuple[str, ...] = ()  # as typed at the rootdir
    imports: tuple[str, ...] = ()  # other files to collect
    conditions: Conditions = NO_CONDITIONS
    program: tuple[str, ...] = ("pytest",)
    options: tuple[str, ...] = ()
    ids_file: str | None = None  # holds `tests` and `imports`, where they are too much to type
    earlier: Reproduction | None = None  # a run that must come first, for the files that it leaves
    command: str | None = None  # all that a history of schema 1 kept


class Remark(enum.Enum):
    """What a note says; `reports.notes` has the words. Histories store the names."""

    TEXT = enum.auto()  # all that a history of schema 1 kept
    # On one test.
    FAILED_IN_PROBE = enum.auto()
    PASSED_IN_PROBE = enum.auto()
    NOT_REPEATED = enum.auto()
    NOT_CHECKED = enum.auto()
    RATE = enum.auto()
    NEEDS_IMPORTS = enum.auto()
    NEEDS_FILES = enum.auto()
    SUSPECT_FILES = enum.auto()
    CACHE = enum.auto()
    NEVER_STOPPED = enum.auto()
    STILL_RUNNING = enum.auto()
    RELOADED = enum.auto()
    FIRST_IMPORT = enum.auto()
    STATE_LEADS = enum.auto()
    LEAVES_GARBAGE = enum.auto()
    HINT = enum.auto()
    MARGIN = enum.auto()
    FROM_THEN_ON = enum.auto()
    EVERY_DAY = enum.auto()
    CUT_SHORT = enum.auto()
    UNSETTLED = enum.auto()
    NEVER_AGAIN = enum.auto()
    REMEMBERED = enum.auto()
    FLAKY_BEFORE = enum.auto()
    SHARED_SET_UP = enum.auto()
    SHARED_TEARDOWN = enum.auto()
    STRAY = enum.auto()
    RETRIES_FAILED = enum.auto()
    RETRY_POLLUTED = enum.auto()
    RETRY_FAILS_ALONE = enum.auto()
    RETRY_PASSED = enum.auto()
    RETRY_NO_RESULT = enum.auto()
    RETRY_UNSETTLED = enum.auto()
    RETRY_LEFTOVERS = enum.auto()
    FAILS_BY_OPTION = enum.auto()
    ASK_WHY = enum.auto()
    RERUN_MARKER = enum.auto()
    BOTH_USE = enum.auto()
    JOB_TOLD = enum.auto()
    JOB_UNTOLD = enum.auto()
    JOB_DIFFERS = enum.auto()
    NO_RANDOMLY = enum.auto()
    UNMARKABLE = enum.auto()
    # On a run.
    NO_CHANGES = enum.auto()
    NO_RISK = enum.auto()
    NOT_COLLECTED = enum.auto()
    IDLE_SHARD = enum.auto()
    MISSING_ROUNDS = enum.auto()
    FIXED_EXAMPLES = enum.auto()
    HASH_SEEDS = enum.auto()
    NO_FORK = enum.auto()
    EARLY_FORK = enum.auto()
    LITTLE_MEMORY = enum.auto()
    MIGRATES_EACH_TIME = enum.auto()
    SLOW_START = enum.auto()
    RISKY_FORK = enum.auto()
    PROBE_SHARE = enum.auto()
    PROBES_CUT = enum.auto()
    NOT_TRIED = enum.auto()
    UNCHECKED_LEADS = enum.auto()
    GIVEN_UP = enum.auto()
    WITHHELD = enum.auto()
    RATIONED = enum.auto()
    DIAGNOSIS_CUT = enum.auto()
    NOT_RETRIED = enum.auto()
    RETRIES_CUT = enum.auto()


class Note(NamedTuple):
    remark: Remark
    values: tuple[Any, ...] = ()  # text, numbers, and tuples of text


def note(remark: Remark, *values: object) -> Note:
    return Note(remark, values)


def new_uid() -> str:
    return os.urandom(16).hex()


@dataclass(frozen=True)
class Trace:
    """What one process really ran, in order. A round that crashed has several traces."""

    executions: tuple[Execution, ...]
    purpose: Purpose
    conditions: Conditions = NO_CONDITIONS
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
    conditions: Conditions = NO_CONDITIONS  # those that make it fail
    where: str | None = None  # "file:line", from the rootdir
    replay: Reproduction | None = None
    notes: tuple[Note, ...] = ()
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
class ProbeCounts:
    possible: int = 0
    planned: int = 0
    done: int = 0
    withheld: int = 0  # wholly or in part, because they could change something lasting
    alone: set[str] = field(default_factory=set)  # the tests that ran by themselves
    values: dict[str, int] = field(default_factory=dict)  # by provoked factor, the most a test met
    unfinished: set[str] = field(default_factory=set)  # the tests that missed some of those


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
    probes: ProbeCounts = field(default_factory=ProbeCounts)
    notes: list[Note] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
