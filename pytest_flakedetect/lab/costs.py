"""What a job costs, in nominal seconds that do not follow the machine's load.

Anything quick has a fixed price, or one for each call that it makes. Only what is clearly slower
than that is measured, without its wait for a core, and then rounded coarsely.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TypeVar

from pytest_flakedetect import factors
from pytest_flakedetect.engine.jobs import Engine, Job, Watched

TEST, FORK, START = 0.001, 0.01, 0.5
CALL = 0.5e-6
LEAST_WAIT = 0.022  # sleeps last as long on any machine, so even short ones are measured

T = TypeVar("T")


def within(priced: Iterable[tuple[T, float]], allowance: float) -> list[T]:
    """In their order, those that the allowance can still pay for."""
    chosen = []
    for item, price in priced:
        if price <= allowance:
            chosen.append(item)
            allowance -= price
    return chosen


def _rounded(seconds: float, usual: float, slow_from: float, step: int = 4) -> float:
    return usual if seconds < slow_from else float(step ** round(math.log(seconds, step)))


class Costs:
    def __init__(self, engine: Engine) -> None:
        self.spent = 0.0  # by all steps of a lab together
        self._engine = engine
        self._tests: dict[str, float] = {}
        self._fixtures: dict[str, dict[str, float]] = {}

    def learn(self, watched: Mapping[str, Watched]) -> None:
        for test, seen in watched.items():
            counted = _rounded(seen.steps * CALL, TEST, 2 * TEST)
            measured = _rounded(seen.seconds, counted, max(0.125, 4 * counted))
            waiting = _rounded(seen.seconds - seen.cpu_seconds, 0.0, LEAST_WAIT, step=2)
            self._tests[test] = waiting if waiting > seen.cpu_seconds else measured
            dear = {name: _rounded(s, 0.0, 0.032) for name, s in seen.fixture_seconds.items()}
            self._fixtures[test] = {name: seconds for name, seconds in dear.items() if seconds}

    @property
    def start(self) -> float:
        return _rounded(self._engine.start_seconds, START, 1.42, step=2)

    @property
    def fork(self) -> float:
        seconds = self._engine.fork_seconds  # where each has to collect
        return _rounded(seconds, 6 * FORK, 0.177, step=2) if seconds else FORK

    @property
    def own_files(self) -> float:
        return min(self.start, _rounded(self._engine.own_files_seconds, START / 2, 0.71, step=2))

    def of_test(self, test: str) -> float:
        return self._tests.get(test, TEST)

    def of(self, job: Job) -> float:
        forks = self._engine.forking and not job.needs_own_interpreter
        fixtures = {k: v for test in job.tests for k, v in self._fixtures.get(test, {}).items()}
        tests = sum(map(self.of_test, job.tests))
        needs = (factor.needs(value) for factor, value in factors.known(job.conditions))
        tests += len(job.tests) * sum(each.seconds + each.wait for each in needs)
        start = self.start if job.fresh or job.anew or job.imports is None else self.own_files
        return (self.fork if forks else start) + sum(fixtures.values()) + tests

    def of_rounds(self, jobs: Iterable[Job]) -> float:
        jobs = list(jobs)
        starts = {factors.start_key(job.conditions) for job in jobs if self._engine.forking}
        return len(starts) * self.start + sum(map(self.of, jobs))
