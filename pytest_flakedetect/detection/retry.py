"""Retry an ordinary run's failures alone, and tell chance from pollution."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from pytest_flakedetect.detection.plan import Plan
from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.model import Conditions, Execution, Outcome, Purpose, Trace

# Pollution is claimed once every replay has failed and every control has passed. A test that
# fails by chance, at whatever rate, does that at most 1 time in 200. Controls are the cheap ones.
CONTROLS_AFTER_REPLAY = (2, 2, 1)
REPLAYS = len(CONTROLS_AFTER_REPLAY)
CONTROLS = sum(CONTROLS_AFTER_REPLAY)


class Ruling(enum.Enum):
    UNSETTLED = "unsettled"
    BROKEN = "broken"
    CHANCE = "chance"
    POLLUTED = "polluted"


class Runner(Protocol):
    @property
    def stopped(self) -> bool:
        """An interrupt or the budget has ended the retries."""

    def run(self, job: Job, worker: str) -> JobResult:
        """Run a job in a fresh process, as this xdist worker if one is named."""


@dataclass
class Suspect:
    """A test that failed in the ordinary run."""

    test: str
    trace: Trace  # of the process in which it failed
    place: int  # in that trace
    alone: tuple[str, ...]  # the test, after those that are declared to come before it
    files: tuple[str, ...] | None  # that hold those tests
    retries: list[Execution] = field(default_factory=list)
    ruling: Ruling = Ruling.UNSETTLED
    conditions: Conditions | None = None  # of its replays; set once a retry has passed
    failed_replays: int = 0
    failed_control: bool = False
    trouble: str = ""  # why a process gave no result for it

    @property
    def sequence(self) -> tuple[str, ...]:
        return tuple(execution.test for execution in self.trace.executions[: self.place + 1])


class Retrier:
    def __init__(
        self,
        runner: Runner,
        plan: Plan,
        pinned: Conditions,
        status: Callable[[str], None],
    ) -> None:
        """The plan has one round for each retry that a test may get."""
        self._runner = runner
        self._plan = plan
        self._pinned = pinned
        self._status = status
        self.traces: list[Trace] = []

    def settle(self, suspects: Sequence[Suspect]) -> None:
        # All retries come first, because a replay may leave the polluter's files behind again.
        for number, suspect in enumerate(suspects, 1):
            self._status(f"retrying: {number} of {len(suspects)}, {suspect.test}")
            self._retry(suspect)
        # One replay serves all suspects of a process.
        groups: dict[tuple[str, Conditions], list[Suspect]] = defaultdict(list)
        for suspect in sorted(suspects, key=lambda suspect: suspect.place):
            if suspect.conditions is not None:
                groups[suspect.trace.uid, suspect.conditions].append(suspect)
        for (_, conditions), group in groups.items():
            self._replay(group, conditions)

    def _retry(self, suspect: Suspect) -> None:
        for number in range(self._plan.rounds):
            # A seed that the project pins stays: a failure under it is no accident.
            conditions = self._plan.conditions(number) | self._pinned
            execution = self._run_alone(suspect, conditions, Purpose.RETRY)
            if execution is None:
                continue
            suspect.retries.append(execution)
            if execution.outcome is Outcome.PASSED:
                suspect.conditions = conditions | suspect.trace.conditions
                return
        if any(execution.outcome.is_failure for execution in suspect.retries):
            suspect.ruling = Ruling.BROKEN

    def _replay(self, group: list[Suspect], conditions: Conditions) -> None:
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

    def _weigh(self, suspect: Suspect, conditions: Conditions, replayed: Execution | None) -> None:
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

    def _run_alone(
        self, suspect: Suspect, conditions: Conditions, purpose: Purpose
    ) -> Execution | None:
        if self._runner.stopped:
            return None
        job = Job(suspect.alone, conditions, purpose, files=suspect.files)
        result = self._run(job, suspect)
        if not result.traces and suspect.files is not None and not self._runner.stopped:
            # Some files can be collected only as the user named them, or only after others.
            suspect.files = None
            result = self._run(replace(job, files=None), suspect)
        return _execution_of(suspect, result)

    def _run(self, job: Job, suspect: Suspect) -> JobResult:
        result = self._runner.run(job, suspect.trace.worker)
        self.traces += result.traces
        return result


def _execution_of(suspect: Suspect, result: JobResult) -> Execution | None:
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
