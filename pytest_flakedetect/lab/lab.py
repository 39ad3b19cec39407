"""The one place that runs, compares and shrinks setups, for every command."""

from __future__ import annotations

import contextlib
import copy
import math
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from pytest_flakedetect.engine.jobs import Engine, Job, JobResult
from pytest_flakedetect.judge import Evidence
from pytest_flakedetect.lab.compare import PERFECT_PAIRS, Comparison
from pytest_flakedetect.lab.costs import Costs
from pytest_flakedetect.lab.leftovers import Leftovers
from pytest_flakedetect.lab.observations import Observations
from pytest_flakedetect.lab.plan import USUAL_ROUNDS, Limits, Plan
from pytest_flakedetect.lab.project import Project
from pytest_flakedetect.lab.ration import Ration
from pytest_flakedetect.lab.replays import Replays
from pytest_flakedetect.lab.shrink import minimise
from pytest_flakedetect.lab.surroundings import Memory, Progress
from pytest_flakedetect.model import Execution, Outcome, Setup, Verdict

T = TypeVar("T")


class OutOfBudget(Exception):
    """The allowance or the time is used up, or the user has interrupted."""


class Rationed(OutOfBudget):
    """The test on trial may run no more. Others still may."""


def passed(execution: Execution | None) -> bool:
    return execution is not None and execution.outcome is Outcome.PASSED


def failed_as(execution: Execution | None, fingerprint: str) -> bool:
    failure = execution.failure if execution else None
    return failure is not None and failure.fingerprint == fingerprint


def passes_in(result: JobResult) -> set[str]:
    return {test for test, execution in result.ends.items() if passed(execution)}


class Lab:
    """One project at one version of its code, an engine that runs it, and what that has shown.

    Make it before any test runs, so that it can tell which files the tests leave.
    """

    def __init__(
        self,
        engine: Engine,
        project: Project,
        plan: Plan,
        limits: Limits | None = None,
        progress: Progress | None = None,
        memory: Memory | None = None,
    ) -> None:
        self.engine = engine
        self.project = project
        self.suite = project.suite
        self.plan = plan
        self.limits = limits or Limits()
        self.progress = progress or Progress()
        self.memory = memory or Memory()
        self.observed = Observations(self.suite.ids, self.memory)
        self.costs = Costs(engine)
        self.ration = Ration(self.suite, USUAL_ROUNDS if plan.auto else plan.rounds)
        self.replays = Replays(project)
        self.leftovers = Leftovers(project.root, self.suite.collected_files)
        self._begin_step("lab", self.limits.deadline)

    def _begin_step(self, purpose: str, deadline: float | None) -> None:
        self.rng = self.plan.rng(purpose)
        self.deadline = deadline
        self.allowance = math.inf  # in the nominal seconds of `costs`
        self.work = 0.0
        self.ration_share = 1.0  # how much of each test's ration may be gone after this step
        self.tick: Callable[[], None] = lambda: None  # called before each job

    def step(self, purpose: str, seconds: float | None = None) -> Lab:
        """The same lab, with a deadline, an allowance of work and random choices of its own."""
        step = copy.copy(self)
        step._begin_step(purpose, self.deadline_in(seconds))
        return step

    def for_another_test(self) -> Lab:
        """A lab on the same code and engine, which has observed nothing yet."""
        return Lab(self.engine, self.project, self.plan, self.limits, self.progress, self.memory)

    def deadline_in(self, seconds: float | None) -> float | None:
        deadlines = (seconds and time.monotonic() + seconds, self.limits.deadline)
        return min(filter(None, deadlines), default=None)

    def evidence(self, test: str) -> Evidence:
        """What the runs so far say of a test, without any explanation."""
        observed, least = self.observed, self.limits.least_runs
        evidence = observed.records[test].evidence(test)
        if test in observed.spared:
            least = min(least, 1)
        if test in self.engine.overdue_at_interrupt:  # the run that matters has not ended
            least = len(evidence.strip) + 1
        elsewhere = tuple(each.failure for each in observed.other_failures.get(test, [])[:1])
        return replace(
            evidence,
            failures=evidence.failures or elsewhere,
            passed_elsewhere=evidence.passed_elsewhere or test in observed.other_passes,
            failed_elsewhere=bool(elsewhere),
            failed_when_provoked=test in observed.not_parallel_safe,
            least_runs=least,
            quarantined=test in self.project.quarantined,
            excuse=self.project.quarantined.get(test, evidence.excuse),
        )

    def verdict(self, test: str) -> Verdict:
        return self.evidence(test).verdict

    @property
    def has_time(self) -> bool:
        in_time = self.deadline is None or time.monotonic() < self.deadline
        return in_time and not self.engine.stopped

    def job(self, setup: Setup, tests: Sequence[str], fresh: bool = False) -> Job:
        """The job that runs these tests at the end of the setup."""
        if len(tests) == 1:
            order = self.suite.ending_with(setup.tests, tests[0])
        else:
            order = self.suite.arrange([*setup.tests, *tests])
        files = None
        if setup.imports is not None:
            files = tuple(dict.fromkeys((*setup.imports, *self.suite.files(order))))
        many = len(tests) > 1
        return Job(
            order, setup.conditions, carry_on=many, fresh=fresh, imports=files, disk=setup.disk
        )

    def _charge(self, jobs: Iterable[Job]) -> None:
        if not self.has_time or self.work >= self.allowance:
            raise OutOfBudget
        cost = sum(map(self.costs.of, jobs))
        self.work += cost
        self.costs.spent += cost
        self.tick()

    def _whole(self, result: JobResult) -> JobResult:
        if not result.finished and not self.has_time:
            raise OutOfBudget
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

    def repeat(self, job: Job) -> JobResult:
        """A run that the command consists of, so it counts against no allowance or ration."""
        return self.engine.run(job, self.deadline)

    def run_all(self, jobs: Sequence[Job]) -> list[JobResult]:
        """On all slots. They may disturb each other, so what they show is no proof."""
        if len(jobs) == 1 or self.engine.slots == 1:
            if all(job.needs_own_interpreter for job in jobs) and self.has_time:
                self.engine.prepare(jobs)
            return list(map(self.run, jobs))
        return self._rationed(jobs, self._side_by_side)

    def for_each(self, items: Iterable[T], work: Callable[[T], None]) -> None:
        """Side by side where there are lanes. An item whose test is rationed is left undone."""
        is_out_of_budget = False

        def task(item: T) -> None:
            nonlocal is_out_of_budget
            try:
                with contextlib.suppress(Rationed):
                    work(item)
            except OutOfBudget:
                is_out_of_budget = True

        self.engine.do_all([partial(task, item) for item in items])
        if is_out_of_budget:
            raise OutOfBudget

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

    def compare(
        self,
        test: str,
        fails: Callable[[], bool],
        control: Callable[[], JobResult],
        most_pairs: int = PERFECT_PAIRS,
    ) -> tuple[int, int] | None:
        """The trial's failures and runs, if they prove that it differs from the control."""
        comparison = self.comparison([test]).run(
            lambda: [test] if fails() else [], lambda: passes_in(control()), most_pairs=most_pairs
        )
        return comparison.proved.get(test)

    def shrink(
        self,
        test: str,
        items: Sequence[str],
        setup_of: Callable[[tuple[str, ...]], Setup],
        shows: Callable[[JobResult], bool],
        guesses: Sequence[tuple[str, ...]] = (),
    ) -> tuple[str, ...]:
        """The fewest of these tests or files whose setup still shows what all of them do."""

        def holds(parts: Sequence[tuple[str, ...]]) -> list[bool]:
            setups = list(map(setup_of, parts))
            results = self.run_all([self.job(setup, [test]) for setup in setups])
            # An earlier test may have crashed by chance.
            pairs = zip(setups, results, strict=True)
            return [shows(r if r.finished else self.attempt(s, test)) for s, r in pairs]

        return minimise(items, holds, guesses, self.engine.slots)
