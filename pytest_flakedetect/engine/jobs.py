"""The engine's interface: what callers ask for, and what they get back."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from pytest_flakedetect import factors
from pytest_flakedetect.engine.guard.rules import Obstacle
from pytest_flakedetect.engine.messages import Output, Read
from pytest_flakedetect.factors.base import Contact
from pytest_flakedetect.factors.setting import Intervention
from pytest_flakedetect.model import Execution, Failure, Purpose, Setup, Trace

# Stands for every xdist_group that has shared fixtures. A process keeps it to its end, since
# those fixtures outlive the group's tests. It sorts first, so it is always taken first.
LASTING_GROUP = ""


class Coverage(enum.Enum):
    OFF = "off"
    USERS = "users"  # as the user's own --cov options say
    CONTEXTS = "contexts"  # which test executes which line of some files
    BOTH = "both"


class Stage(enum.IntEnum):
    """How far an interpreter gets before it forks for each job."""

    SPAWN = 0  # it never does
    BARE = 1  # pytest and its plugins are loaded
    IMPORTED = 2  # and the first conftest.py files
    CONFIGURED = 3  # the session is about to start
    COLLECTED = 4


class Leak(NamedTuple):
    """A piece of process state that differs after a test."""

    name: str  # an expression, such as shop.settings['currency']
    kind: str
    module: str = ""  # the module that `name` starts with, if any
    holder: str = ""  # the object whose attribute or contents changed, if any
    detail: str = ""  # what a repair needs to know of this kind
    own: bool = False  # the project holds it, and no library
    where: str = ""  # the line of test code during which it changed


class StateExperiment(NamedTuple):
    """An experiment on what a job's earlier tests leave for its last."""

    step: str  # "survey" it all, "undo" or "locate" these leaks, or "sweep" each test's garbage
    leaks: tuple[Leak, ...] = ()
    earlier: int | None = None  # how many tests come first, if not all but the last


@dataclass(frozen=True, kw_only=True)
class Job(Setup):
    """A setup, and how to run it in one process.

    A repeated id gets a newly collected item. `imports`, if given, holds the tests' own files too.
    """

    purpose: Purpose = Purpose.PROBE
    round: int | None = None
    carry_on: bool = False  # after a crash, run the remaining tests in a new process
    fresh: bool = False  # a new interpreter, never a fork, and with no shortcut
    speculative: bool = False  # nothing has failed this way yet, so a hang is soon given up
    anew: bool = False  # the project is imported anew, under the job's own conditions
    watch: bool = False  # report what each test leaves changed, touches and costs
    coverage: Coverage = Coverage.OFF
    state_experiment: StateExperiment | None = None
    sweeping: bool = False  # one of many that differ only in their seeds

    @property
    def needs_guard(self) -> bool:
        """It may do what the user's N plain runs would not, so it may change nothing lasting."""
        return self.sweeping or factors.need_guard(self.conditions)

    @property
    def is_offline(self) -> bool:
        return any(factor.needs(value).offline for factor, value in factors.known(self.conditions))

    @property
    def folders(self) -> set[str]:
        return {file.rpartition("/")[0] for file in self.imports or ()}

    @property
    def needs_own_interpreter(self) -> bool:
        own_imports = self.anew or self.imports is not None
        return self.fresh or own_imports or self.coverage is not Coverage.OFF


class Use(NamedTuple):
    """Something outside its process that a test touched."""

    how: str  # "read", "port", or a way of writing
    name: str  # a path, from the project's top if it lies within; or "port 8080"


class Watched(NamedTuple):
    """One test in a watched job. Its times leave out the wait for a core."""

    leaks: Sequence[Leak] = ()
    contacts: Mapping[str, Contact] = {}  # by factor
    seconds: float = 0.0
    fixture_seconds: Mapping[str, float] = {}  # the first set-up of each fixture that it uses
    steps: int = 0  # the calls that its body made
    reached_out: bool = False  # it wrote a file, started a process or used a socket
    beside_threads: bool = False  # others were there as its body began
    cpu_seconds: float = 0.0  # of its body's `seconds`


@dataclass
class JobResult:
    job: Job
    traces: list[Trace] = field(default_factory=list)
    finished: bool = False  # false if a deadline, an interrupt or an error cut it short
    missing: set[str] = field(default_factory=set)  # ids that this interpreter did not collect
    renamed: set[str] = field(default_factory=set)  # ids that it spelled in another way
    errors: list[str] = field(default_factory=list)  # our trouble or pytest's, not a test's
    shared_failures: list[Failure] = field(default_factory=list)  # of shared fixtures' teardown
    watched: dict[str, Watched] = field(default_factory=dict)
    interventions: dict[str, dict[str, Intervention]] = field(
        default_factory=dict
    )  # by test, then factor
    properties: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    spans: dict[str, tuple[float, float]] = field(default_factory=dict)  # in parallel runs only
    reads: list[tuple[str, Read]] = field(default_factory=list)  # each with its test
    outputs: dict[str, Output] = field(default_factory=dict)
    order: Mapping[str, int] = field(default_factory=dict)  # as in `messages.Ready`
    shaped_imports: Sequence[str] = ()  # the factors that collection drew on
    used: dict[str, list[Use]] = field(default_factory=dict)  # by test; in a copy only
    in_copy: bool = False
    withheld: dict[str, Obstacle] = field(default_factory=dict)  # the tests that were left out
    connected: dict[str, Obstacle] = field(default_factory=dict)  # by test; in a watched job only
    output: str = ""  # what was printed, where capturing is off

    @property
    def executions(self) -> Iterator[Execution]:
        for trace in self.traces:
            yield from trace.executions

    @property
    def failures(self) -> dict[str, Failure]:
        """By test, or by shared fixture."""
        fixtures = {str(failure.shared_fixture): failure for failure in self.shared_failures}
        return fixtures | {each.test: each.failure for each in self.executions if each.failure}

    @property
    def firsts(self) -> dict[str, Execution]:
        return {each.test: each for each in reversed(list(self.executions))}

    @property
    def ends(self) -> dict[str, Execution]:
        return {execution.test: execution for execution in self.executions}

    def last(self, test: str) -> Execution | None:
        return self.ends.get(test)


class Engine(Protocol):
    """Deadlines are `time.monotonic` values. A test that has begun is allowed to end."""

    @property
    def forking(self) -> bool: ...

    @property
    def stopped(self) -> bool:
        """The user interrupted the run. Jobs then return at once, unfinished."""

    @property
    def slots(self) -> int: ...

    @property
    def has_lanes(self) -> bool:
        """Its further slots are our own idea, and no xdist workers."""

    @property
    def may_open_lanes(self) -> bool:
        """The user has left that to us, and nothing so far rules it out."""

    def keep_to_themselves(self, tests: Collection[str]) -> bool:
        """Their first round has shown that they cannot have reached outside their process."""

    def open_lanes(self, tests: Collection[str]) -> None:
        """Add slots for jobs of these tests, if they can be kept out of each other's way."""

    @property
    def start_seconds(self) -> float:
        """About how long an interpreter takes to start and collect."""

    @property
    def fork_seconds(self) -> float:
        """The part of that which every fork repeats."""

    @property
    def own_files_seconds(self) -> float:
        """The part of it that a job repeats if it collects files of its own."""

    @property
    def made_files(self) -> Sequence[str]:
        """The paths that tests have created so far, and that still exist."""

    @property
    def overdue_at_interrupt(self) -> Collection[str]:
        """The tests that the user interrupted when they had taken far longer than usual."""

    @property
    def failed_fixtures(self) -> Mapping[str, str]:
        """By a failure's fingerprint, the shared fixture whose set-up raised it."""

    def run(self, job: Job, deadline: float | None = None) -> JobResult:
        """Run one job while nothing else runs, but for the other tasks of a `do_all`."""

    def do_all(self, tasks: Sequence[Callable[[], None]]) -> None:
        """Each in a lane of its own, if there are lanes. A new interpreter still runs alone."""

    def run_all(
        self,
        jobs: Sequence[Job],
        on_result: Callable[[JobResult], None],
        on_progress: Callable[[int], None],
        deadline: float | None = None,
    ) -> None:
        """Share jobs among the slots. The callbacks are called one at a time."""

    def run_together(
        self, first: Job, second: Job, lag: float = 0.0, deadline: float | None = None
    ) -> list[JobResult]:
        """Run two jobs in lockstep. Each test of the second begins `lag` seconds later."""

    def start_early(self, jobs: Sequence[Job], beside_tests: bool = True) -> None:
        """Start later jobs' interpreters, and do not wait. `beside_tests`, on idle cores only."""

    def prepare(self, jobs: Sequence[Job]) -> None:
        """Start the interpreters for jobs that will soon run, side by side where that is safe."""

    def avoid(self, paths: Sequence[str]) -> None:
        """Our own way of running left these files, so go on in a copy without them."""

    def stop_forking(self, reason: str) -> None: ...
