"""Run trials, within an allowance of work and any deadline that the user gave."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from pytest_flakedetect.engine.jobs import Disk, Engine, Job, JobResult
from pytest_flakedetect.lab.compare import Comparison
from pytest_flakedetect.lab.costs import Costs
from pytest_flakedetect.lab.ration import Ration
from pytest_flakedetect.model import Conditions, Execution, Outcome
from pytest_flakedetect.suite import Suite


class Spent(Exception):
    """The allowance or the time is used up, or the user has interrupted."""


class Rationed(Spent):
    """The test on trial may run no more. Others still may."""


@dataclass(frozen=True)
class Setup:
    """Every input to a trial, except the test on trial."""

    before: tuple[str, ...]
    conditions: Conditions
    # None: all that the user's command collects. Else only the tests' own files and these.
    imports: tuple[str, ...] | None = None
    disk: Disk | None = None

    def under(self, factor: str, value: str | None) -> Setup:
        return replace(self, conditions=self.conditions | {factor: value})


def passed(execution: Execution | None) -> bool:
    return execution is not None and execution.outcome is Outcome.PASSED


def failed_as(execution: Execution | None, fingerprint: str) -> bool:
    failure = execution.failure if execution else None
    return failure is not None and failure.fingerprint == fingerprint


def passes_in(result: JobResult) -> set[str]:
    return {test for test, execution in result.ends.items() if passed(execution)}


class Trials:
    def __init__(
        self,
        engine: Engine,
        suite: Suite,
        rng: random.Random,
        deadline: float | None = None,
        costs: Costs | None = None,
        ration: Ration | None = None,
    ) -> None:
        self.engine = engine
        self.suite = suite
        self.rng = rng
        self.deadline = deadline
        self.costs = costs or Costs(engine)
        self.ration = ration or Ration(suite)
        self.ration_share = 1.0  # how much of each test's ration may be gone after these trials
        self.allowance = math.inf  # in the nominal seconds of `costs`
        self.work = 0.0
        self.tick: Callable[[], None] = lambda: None

    @property
    def has_time(self) -> bool:
        in_time = self.deadline is None or time.monotonic() < self.deadline
        return in_time and not self.engine.stopped

    def job(self, setup: Setup, tests: Sequence[str], fresh: bool = False) -> Job:
        if len(tests) == 1:
            order = self.suite.ending_with(setup.before, tests[0])
        else:
            order = self.suite.arrange([*setup.before, *tests])
        files = None
        if setup.imports is not None:
            files = tuple(dict.fromkeys((*setup.imports, *self.suite.files(order))))
        many = len(tests) > 1
        return Job(
            order, setup.conditions, carry_on=many, fresh=fresh, files=files, disk=setup.disk
        )

    def _charge(self, jobs: Iterable[Job]) -> None:
        if not self.has_time or self.work >= self.allowance:
            raise Spent
        self.work += sum(map(self.costs.of, jobs))
        self.tick()

    def _whole(self, result: JobResult) -> JobResult:
        if not result.finished and not self.has_time:
            raise Spent
        return result

    def _rationed(
        self, jobs: Sequence[Job], run: Callable[[list[Job]], Sequence[JobResult]]
    ) -> list[JobResult]:
        self._charge(jobs)
        parts = [self.ration.take(job, self.ration_share) for job in jobs]
        for job, (_, lost) in zip(jobs, parts, strict=True):
            if lost and job.tests[-1] in lost and not job.carry_on:
                raise Rationed
        ended = run([job for job, lost in parts if job.tests or not lost])
        by_job = {id(result.job): result for result in ended}
        results = []
        for job, lost in parts:
            result = by_job.get(id(job), JobResult(job, finished=bool(lost) and not job.tests))
            result.withheld |= lost
            self.ration.connected |= result.connected
            results.append(self._whole(result))
        return results

    def _in_turn(self, jobs: list[Job]) -> list[JobResult]:
        return [self.engine.run(job, self.deadline) for job in jobs]

    def _side_by_side(self, jobs: list[Job]) -> list[JobResult]:
        ended: list[JobResult] = []
        self.engine.run_all(jobs, ended.append, lambda _: None, self.deadline)
        return ended

    def run(self, job: Job) -> JobResult:
        """While nothing else runs."""
        return self._rationed([job], self._in_turn)[0]

    def run_all(self, jobs: Sequence[Job]) -> list[JobResult]:
        """On all slots. They may disturb each other, so what they show is no proof."""
        if len(jobs) == 1 or self.engine.slots == 1:
            if all(job.needs_own_interpreter for job in jobs) and self.has_time:
                self.engine.prepare(jobs)
            return list(map(self.run, jobs))
        return self._rationed(jobs, self._side_by_side)

    def run_together(self, first: Job, second: Job, lag: float) -> list[JobResult]:
        def together(jobs: list[Job]) -> list[JobResult]:
            if len(jobs) < 2:
                raise Rationed
            return self.engine.run_together(jobs[0], jobs[1], lag, self.deadline)

        # A job may run beside itself, and each side needs a result of its own.
        return self._rationed([first, replace(second)], together)

    def attempt(self, setup: Setup, test: str, fresh: bool = False) -> JobResult:
        job = self.job(setup, [test], fresh)
        for _ in range(3):  # an earlier test may have crashed by chance
            result = self.run(job)
            if result.finished or result.errors:
                break
        return result

    def trial(self, setup: Setup, test: str, fresh: bool = False) -> Execution | None:
        """How the test ended, or None if it was never reached."""
        return self.attempt(setup, test, fresh).last(test)

    def comparison(self, subjects: Collection[str]) -> Comparison:
        return Comparison(subjects, self.rng)
