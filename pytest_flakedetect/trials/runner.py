"""Run trials, within an allowance of work and any deadline that the user gave."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from pytest_flakedetect.engine.jobs import Disk, Engine, Job, JobResult
from pytest_flakedetect.model import Conditions, Execution, Outcome
from pytest_flakedetect.suite import Suite
from pytest_flakedetect.trials.compare import Comparison
from pytest_flakedetect.trials.costs import Costs


class Spent(Exception):
    """The allowance or the time is used up, or the user has interrupted."""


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
    ) -> None:
        self.engine = engine
        self.suite = suite
        self.rng = rng
        self.deadline = deadline
        self.costs = costs or Costs(engine)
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

    def run(self, job: Job) -> JobResult:
        """While nothing else runs."""
        self._charge([job])
        return self._whole(self.engine.run(job, self.deadline))

    def run_all(self, jobs: Sequence[Job]) -> list[JobResult]:
        """On all slots. They may disturb each other, so what they show is no proof."""
        if len(jobs) == 1 or self.engine.slots == 1:
            if all(job.needs_own_interpreter for job in jobs) and self.has_time:
                self.engine.prepare(jobs)
            return list(map(self.run, jobs))
        self._charge(jobs)
        ended: list[JobResult] = []
        self.engine.run_all(jobs, ended.append, lambda _: None, self.deadline)
        by_job = {id(result.job): result for result in ended}
        return [self._whole(by_job.get(id(job), JobResult(job))) for job in jobs]

    def run_together(self, first: Job, second: Job, lag: float) -> list[JobResult]:
        self._charge([first, second])
        return list(map(self._whole, self.engine.run_together(first, second, lag, self.deadline)))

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
