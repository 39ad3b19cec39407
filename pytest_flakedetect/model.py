"""The words that every layer shares: outcomes, executions, traces and findings."""

from __future__ import annotations

import enum
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Final, NamedTuple

if TYPE_CHECKING:
    from typing_extensions import Self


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


TROUBLED = (Verdict.FLAKY, Verdict.BROKEN, Verdict.FRAGILE)


class Cause:
    """The causes that are no factor. The name of each factor is a cause too."""

    POLLUTED: Final = "polluted"
    BRITTLE: Final = "brittle"
    LEFTOVER_FILES: Final = "leftover-files"
    NONDETERMINISTIC: Final = "nondeterministic"
    NOT_IDEMPOTENT: Final = "not-idempotent"
    NOT_PARALLEL_SAFE: Final = "not-parallel-safe"
    UNKNOWN: Final = "unknown"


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
    # The names of the exception's base classes, with spaces between. Stored traces lack them.
    bases: str = field(default="", compare=False)

    @property
    def fingerprint(self) -> str:
        return f"{self.phase}|{self.kind}|{self.location}"

    @property
    def gist(self) -> tuple[str, str]:
        """Tells apart the errors of one line, though not by addresses, times or long numbers."""
        return self.fingerprint, _PASSING_DETAIL.sub("", self.message.partition("\n")[0])


@dataclass(frozen=True)
class Excuse:
    """The failures that a quarantine excuses. With neither field, it excuses all."""

    raises: tuple[str, ...] = ()  # exception classes by name, since a failure outlives its process
    match: str | None = None

    def covers(self, failure: Failure) -> bool:
        if self.raises and {failure.kind, *failure.bases.split()}.isdisjoint(self.raises):
            return False
        texts = (failure.message.removeprefix(f"{failure.kind}: "), failure.message)
        return self.match is None or any(re.search(self.match, text) for text in texts)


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
class Disk:
    """A disposable copy of the project as it is now."""

    without: tuple[str, ...] = ()
    used: bool = False  # as the slot's last job in a copy left it


@dataclass(frozen=True)
class Setup:
    """All that decides an outcome. A job is a setup to run, and a replay is one to type."""

    tests: tuple[str, ...] = ()  # in order
    conditions: Conditions = NO_CONDITIONS
    # The files to collect, besides those of the tests. None: all that the user's command collects.
    imports: tuple[str, ...] | None = None
    disk: Disk | None = None  # None: the project itself

    def under(self, factor: str, value: str | None) -> Self:
        return replace(self, conditions=self.conditions | {factor: value})


@dataclass(frozen=True, kw_only=True)
class Replay(Setup):
    """A setup that shows a failure, with its tests as they are typed at the rootdir."""

    program: tuple[str, ...] = ("pytest",)
    options: tuple[str, ...] = ()
    ids_file: str | None = None  # holds `tests` and `imports`, where they are too much to type
    earlier: Replay | None = None  # a run that must come first, for the files that it leaves
    quoted: str | None = None  # in place of all that, a command that another program wrote


@dataclass(frozen=True)
class Note:
    """Something to tell the user. `notes` and `run_notes` hold the kinds."""

    words: ClassVar[str]  # with fields in braces
    is_mechanics: ClassVar[bool] = False  # the user cannot act on it, so it shows only under -v

    @classmethod
    def kind(cls) -> str:
        """Its name in a history, such as NEEDS_IMPORTS."""
        return re.sub(r"\B([A-Z])", r"_\1", cls.__name__).upper()

    def __str__(self) -> str:
        return self.words.format(note=self, **vars(self))


def sentences(notes: Iterable[Note], mechanics: bool = True) -> list[str]:
    return [str(note) for note in notes if mechanics or not note.is_mechanics]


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
    cause: str | None = None
    culprits: tuple[str, ...] = ()
    state: tuple[str, ...] = ()
    conditions: Conditions = NO_CONDITIONS  # those that make it fail
    where: str | None = None  # "file:line", from the rootdir
    replay: Replay | None = None
    notes: tuple[Note, ...] = ()
    # One character a round: "." passed, "F" failed, "s" skipped, "x" xfailed, "~" discounted.
    strip: str = ""
    failed_attempts: tuple[Failure, ...] = ()
    seconds: float = 0.0  # mean of one execution
    unexcused: str = ""  # the kind of a failure that its quarantine does not cover


class Age(NamedTuple):
    """Whether a finding came with the change, or was there at the merge base."""

    is_new: bool
    reason: Note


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
    project: str | None = None  # pytest's rootdir, from the top of the checkout; None if unknown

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
    ages: dict[str, Age] = field(default_factory=dict)  # --flake-only-new: by finding
    new_culprits: set[str] = field(default_factory=set)  # those that the merge base lacks
    root: str = "."  # pytest's rootdir, as seen from where the report is printed
    probes: ProbeCounts = field(default_factory=ProbeCounts)
    notes: list[Note] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def is_new(self, test: str) -> bool | None:
        """None where that was not asked."""
        return self.ages[test].is_new if test in self.ages else None

    def quarantine_excuses(self, finding: Finding) -> bool:
        """No marker covers a test that the change has broken outright."""
        broken_now = finding.verdict is Verdict.BROKEN and self.is_new(finding.test)
        return finding.quarantined and not finding.unexcused and not broken_now
