"""Run one experiment at a time, within a time limit."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_flakedetect.detection.suite import Suite
from pytest_flakedetect.engine.jobs import Disk, Engine, Job, JobResult
from pytest_flakedetect.model import Execution, Outcome, Seeds


class OutOfTime(Exception):
    """The budget is spent, or the user has interrupted."""


@dataclass(frozen=True)
class Setup:
    """Every input to a trial, except the test on trial."""

    before: tuple[str, ...]
    seeds: Seeds
    # None: all that the user's command collects. Else only the tests' own files and these.
    imports: tuple[str, ...] | None = None
    disk: Disk | None = None


def passed(execution: Execution | None) -> bool:
    return execution is not None and execution.outcome is Outcome.PASSED


def failed_as(execution: Execution | None, fingerprint: str) -> bool:
    failure = execution.failure if execution else None
    return failure is not None and failure.fingerprint == fingerprint


class Lab:
    def __init__(
        self, engine: Engine, suite: Suite, deadline: float, tick: Callable[[], None] = lambda: None
    ) -> None:
        self.engine = engine
        self.suite = suite
        self.deadline = deadline
        self.trials = 0
        self._tick = tick

    @property
    def seconds_left(self) -> float:
        return 0.0 if self.engine.stopped else self.deadline - time.monotonic()

    def job(self, setup: Setup, tests: Sequence[str], fresh: bool = False) -> Job:
        if len(tests) == 1:
            order = self.suite.ending_with(setup.before, tests[0])
        else:
            order = self.suite.arrange([*setup.before, *tests])
        files = None
        if setup.imports is not None:
            files = tuple(dict.fromkeys((*setup.imports, *self.suite.files(order))))
        return Job(order, setup.seeds, fresh=fresh, files=files, disk=setup.disk)

    def run(self, job: Job) -> JobResult:
        if self.seconds_left <= 0:
            raise OutOfTime
        self.trials += 1
        self._tick()
        result = self.engine.run(job, self.deadline)
        if not result.finished and self.seconds_left <= 0:
            raise OutOfTime
        return result

    def trial(self, setup: Setup, test: str, fresh: bool = False) -> Execution | None:
        """How the test ended, or None if it was never reached."""
        return self.attempt(setup, test, fresh).last(test)

    def attempt(self, setup: Setup, test: str, fresh: bool = False) -> JobResult:
        job = self.job(setup, [test], fresh)
        for _ in range(3):  # an earlier test may have crashed by chance
            result = self.run(job)
            if result.finished or result.errors:
                break
        return result
