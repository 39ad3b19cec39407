"""Limit the further runs of tests that are connected to a lasting database or server."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from pytest_flakedetect.engine.guard.rules import Obstacle
from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.suite import Suite

RUNS_FOR_EACH_ROUND = 4


class Ration:
    """Each such run may add rows that stay, so the user's N rounds buy at most 4N more."""

    def __init__(self, suite: Suite, rounds: float = math.inf) -> None:
        self.connected: dict[str, Obstacle] = {}  # by test, once a watched job has shown it
        self.used_up: dict[str, Obstacle] = {}  # the tests that have reached their limit
        self.rounds = rounds
        self._suite = suite
        self._most = RUNS_FOR_EACH_ROUND * rounds
        self._runs: Counter[str] = Counter()

    def take(self, job: Job, share: float = 1.0) -> tuple[Job, dict[str, Obstacle]]:
        """What may run of the job, and the tests that may not. A guarded job changes nothing."""
        if job.needs_guard:
            return job, {}
        wanted, lost = Counter(job.tests), {}
        for test in job.tests if self.connected else ():
            if test in self.connected and self._runs[test] + wanted[test] > self._most * share:
                lost[test] = self.connected[test]
            elif lost and (needed := lost.keys() & self._suite.cases[test].needs):
                lost[test] = lost[min(needed)]
        self.used_up |= lost
        kept = tuple(test for test in job.tests if test not in lost)
        self._runs.update(kept)
        return replace(job, tests=kept) if lost else job, lost
