"""Retry an ordinary run's failures alone, and tell chance from pollution and leftovers."""

from __future__ import annotations

import enum
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.lab.lab import passed
from pytest_flakedetect.lab.plan import Plan
from pytest_flakedetect.model import (
    NO_CONDITIONS,
    Conditions,
    Disk,
    Execution,
    Outcome,
    Purpose,
    Trace,
)

# Pollution is claimed once every replay has failed and every control has passed. A test that
# fails by chance, at whatever rate, does that at most 1 time in 200. Controls are the cheap ones.
CONTROLS_AFTER_REPLAY = (2, 2, 1)
REPLAYS = len(CONTROLS_AFTER_REPLAY)
CONTROLS = sum(CONTROLS_AFTER_REPLAY)
# Leftovers are blamed once this many replays without them have failed, and as many controls with
# them have passed. Chance does that at most 1 time in 256.
CLEAN_PAIRS = 4
MOST_CLEAN_REPLAYS = 12


class Ruling(enum.Enum):
    UNSETTLED = "unsettled"
    BROKEN = "broken"
    CHANCE = "chance"
    POLLUTED = "polluted"
    LEFTOVERS = "leftovers"


class Left(NamedTuple):
    """The files that the failed run left. A retry sees them, and a clean checkout does not."""

    in_project: tuple[str, ...] = ()
    in_temp: tuple[str, ...] = ()


class Runner(Protocol):
    @property
    def stopped(self) -> bool:
        """An interrupt or the budget has ended the retries."""

    def run(self, job: Job, worker: str, empty_temp: bool = False) -> JobResult:
        """Run a job in a fresh process, as this xdist worker if one is named."""


@dataclass
class FailedTest:
    """A test that failed in the ordinary run."""

    test: str
    trace: Trace  # of the process in which it failed
    place: int  # in that trace
    alone: tuple[str, ...]  # the test, after those that are declared to come before it
    files: tuple[str, ...] | None  # that hold those tests
    retries: list[Execution] = field(default_factory=list)
    ruling: Ruling = Ruling.UNSETTLED
    conditions: Conditions | None = None  # of its replays; set once a retry has passed
    passed_under: Conditions = NO_CONDITIONS  # in that retry
    failed_clean: bool = False  # in a replay without the leftovers
    needs: tuple[str, ...] = ()  # the leftovers on which its pass rests
    no_copy: str = ""  # why a copy without them could not tell
    failed_replays: int = 0
    failed_control: bool = False
    trouble: str = ""  # why a process gave no result for it

    @property
    def sequence(self) -> tuple[str, ...]:
        return tuple(execution.test for execution in self.trace.executions[: self.place + 1])

    def fails_alike(self, execution: Execution | None) -> bool:
        first, again = self.trace.executions[self.place].failure, execution and execution.failure
        if not (first and again):
            return False
        return first.fingerprint == again.fingerprint or first.kind == again.kind == "Crash"


class Retrier:
    def __init__(
        self,
        runner: Runner,
        plan: Plan,
        pinned: Conditions,
        status: Callable[[str], None],
        left: Left,
    ) -> None:
        """The plan has one round for each retry that a test may get."""
        self._runner = runner
        self._plan = plan
        self._pinned = pinned
        self._status = status
        self._left = left
        self.traces: list[Trace] = []

    def settle(self, suspects: Sequence[FailedTest]) -> None:
        # All retries come first, because a replay may leave the polluter's files behind again.
        for number, suspect in enumerate(suspects, 1):
            self._status(f"retrying: {number} of {len(suspects)}, {suspect.test}")
            self._retry(suspect)
        # One replay serves all suspects of a process.
        groups: dict[tuple[str, Conditions], list[FailedTest]] = defaultdict(list)
        for suspect in sorted(suspects, key=lambda suspect: suspect.place):
            if suspect.conditions is not None:
                groups[suspect.trace.uid, suspect.conditions].append(suspect)
        for (_, conditions), group in groups.items():
            if any(self._left):
                self._replay_clean(group, conditions)
            self._replay(group, conditions)
        for suspect in suspects:
            if suspect.failed_clean and suspect.ruling is Ruling.CHANCE:
                self._weigh_leftovers(suspect)

    def _retry(self, suspect: FailedTest) -> None:
        for number in range(self._plan.rounds):
            # A seed that the project pins stays: a failure under it is no accident.
            conditions = self._plan.conditions(number) | self._pinned
            execution = self._run_alone(suspect, conditions, Purpose.RETRY)
            if execution is None:
                continue
            suspect.retries.append(execution)
            if execution.outcome is Outcome.PASSED:
                suspect.passed_under = conditions
                suspect.conditions = conditions | suspect.trace.conditions
                return
        if any(execution.outcome.is_failure for execution in suspect.retries):
            suspect.ruling = Ruling.BROKEN

    def _replay(self, group: list[FailedTest], conditions: Conditions) -> None:
        # Twice as many as needed, since one may end before it reaches a suspect.
        for _ in range(2 * REPLAYS):
            group = [suspect for suspect in group if suspect.ruling is Ruling.UNSETTLED]
            if not group or self._runner.stopped:
                return
            last = group[-1]
            self._status(f"replaying: {last.test}, after the tests that ran before it")
            result = self._run(Job(last.sequence, conditions), last)
            for suspect in group:
                self._weigh(suspect, conditions, _execution_of(suspect, result))

    def _weigh(
        self, suspect: FailedTest, conditions: Conditions, replayed: Execution | None
    ) -> None:
        if replayed is not None and replayed.outcome is Outcome.PASSED:
            suspect.ruling = Ruling.CHANCE
        if replayed is None or not replayed.outcome.is_failure:
            return
        for _ in range(CONTROLS_AFTER_REPLAY[suspect.failed_replays]):
            control = self._run_alone(suspect, conditions, Purpose.PROBE)
            if control is not None and control.outcome.is_failure:
                suspect.ruling, suspect.failed_control = Ruling.CHANCE, True
            if control is None or control.outcome is not Outcome.PASSED:
                return
        suspect.failed_replays += 1
        if suspect.failed_replays == REPLAYS:
            suspect.ruling = Ruling.POLLUTED

    def _replay_clean(self, group: list[FailedTest], conditions: Conditions) -> None:
        """The first replay is without the leftovers, so that chance costs no further one."""
        last = group[-1]
        result = self._run_clean(last, conditions, self._left)
        # A polluter that could not do its work in the copy would clear its victim.
        suspects, ends = {suspect.test for suspect in group}, result.ends
        faithful = all(
            each.test in suspects or (each.test in ends and ends[each.test].outcome is each.outcome)
            for each in last.trace.executions[: last.place]
        )
        for suspect in group:
            execution = _execution_of(suspect, result)
            if execution is None and self._left.in_project:
                suspect.no_copy = suspect.trouble
            suspect.failed_clean = execution is None or suspect.fails_alike(execution)
            if faithful and passed(execution):
                suspect.ruling = Ruling.CHANCE

    def _weigh_leftovers(self, suspect: FailedTest) -> None:
        """It passed with the leftovers. Its failure stands unless it can pass without them."""
        suspect.ruling = Ruling.UNSETTLED
        left = self._to_hide(suspect)
        controls_passed = 0
        for replays in range(1, MOST_CLEAN_REPLAYS + 1):
            execution = None
            if any(left):
                execution = _execution_of(
                    suspect, self._run_clean(suspect, suspect.passed_under, left)
                )
            if self._runner.stopped:
                suspect.trouble = ""
                return
            if not suspect.fails_alike(execution):
                suspect.ruling = Ruling.CHANCE
                return
            if controls_passed == replays - 1:
                controls_passed += passed(
                    self._run_alone(suspect, suspect.passed_under, Purpose.PROBE)
                )
            if controls_passed == CLEAN_PAIRS:
                suspect.ruling = Ruling.LEFTOVERS
                return
        suspect.trouble = (
            f"it failed all {MOST_CLEAN_REPLAYS} replays without the files that the run left"
        )

    def _to_hide(self, suspect: FailedTest) -> Left:
        """A copy may fail a test for what it lacks, such as .git. It counts once it passes one."""
        left, conditions = self._left, suspect.passed_under
        suspect.needs = _named_first(left.in_temp, suspect)
        if left.in_project and not suspect.no_copy:
            as_it_is = Job(suspect.alone, conditions, imports=suspect.files, disk=Disk())
            # The retry may have used up what the failure left, so let the test leave it again.
            twice = replace(as_it_is, tests=suspect.alone * 2, disk=Disk(left.in_project))
            for job in (as_it_is, as_it_is, twice):
                if not self._runner.stopped and passed(self._run(job, suspect).last(suspect.test)):
                    # No copy has what was left in the temporary folder.
                    others = left.in_temp if job is twice else ()
                    suspect.needs = _named_first((*others, *left.in_project), suspect)
                    return left
            suspect.no_copy = "the test fails in a copy that has them too"
        return Left(in_temp=left.in_temp)

    def _run_clean(self, suspect: FailedTest, conditions: Conditions, left: Left) -> JobResult:
        disk = Disk(without=left.in_project) if left.in_project else None
        job = Job(suspect.sequence, conditions, disk=disk)
        if self._runner.stopped:
            return JobResult(job)
        self._status(f"replaying: {suspect.test}, without the files that the run left")
        return self._run(job, suspect, empty_temp=disk is None)  # a copy has its own

    def _run_alone(
        self, suspect: FailedTest, conditions: Conditions, purpose: Purpose
    ) -> Execution | None:
        if self._runner.stopped:
            return None
        job = Job(suspect.alone, conditions, purpose=purpose, imports=suspect.files)
        result = self._run(job, suspect)
        if not result.traces and suspect.files is not None and not self._runner.stopped:
            # Some files can be collected only as the user named them, or only after others.
            suspect.files = None
            result = self._run(replace(job, imports=None), suspect)
        return _execution_of(suspect, result)

    def _run(self, job: Job, suspect: FailedTest, empty_temp: bool = False) -> JobResult:
        result = self._runner.run(job, suspect.trace.worker, empty_temp)
        self.traces += result.traces
        return result


def _named_first(paths: Sequence[str], suspect: FailedTest) -> tuple[str, ...]:
    failure = suspect.trace.executions[suspect.place].failure
    text = failure.message + failure.traceback if failure else ""
    return tuple(sorted(paths, key=lambda path: os.path.basename(path) not in text))


def _execution_of(suspect: FailedTest, result: JobResult) -> Execution | None:
    execution = result.last(suspect.test)
    if execution is not None:
        conclusive = execution.outcome is Outcome.PASSED or execution.outcome.is_failure
        suspect.trouble = "" if conclusive else f"it was {execution.outcome.name.lower()}"
    elif result.errors:
        suspect.trouble = result.errors[0]
    elif suspect.test in result.missing:
        suspect.trouble = "a fresh process does not collect this id"
    else:
        suspect.trouble = "the process ended before the test"
    return execution
