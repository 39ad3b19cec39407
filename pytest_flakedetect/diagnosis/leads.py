"""A surprise in a probe is only a lead, until a fresh interpreter shows it too."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from dataclasses import dataclass, replace

from pytest_flakedetect.detection.evidence import Evidence, Sighting, sightings
from pytest_flakedetect.diagnosis.lab import Lab, OutOfTime, Setup, failed_as, passed
from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.model import Seeds

REPEATS_OF_TWICE = 4
QUICK_START_SECONDS = 1.0


@dataclass(frozen=True)
class Lead:
    setup: Setup
    result: JobResult
    conditions: str


class Leads:
    def __init__(self, lab: Lab, evidence: Evidence) -> None:
        self.notes: dict[str, str] = {}
        self.not_idempotent: dict[str, Sighting] = {}
        self.unchecked: set[str] = set()
        self.confirmed: list[JobResult] = []
        self._lab = lab
        self._evidence = evidence
        self._open: dict[str, Lead] = {}
        self._second_runs: dict[str, Seeds] = {}

    def is_clean(self, test: str) -> bool:
        """It has only ever passed, and no lead is waiting."""
        evidence = self._evidence
        return (
            evidence.has_passed(test) and not evidence.failures_of(test) and test not in self._open
        )

    def is_broken(self, test: str) -> bool:
        evidence = self._evidence
        failed = bool(evidence.records[test].failed)
        return failed and not evidence.has_passed(test) and test not in self._open

    def examine(self, result: JobResult, tests: list[str], setup: Setup, conditions: str) -> None:
        """Look for a failure of a clean test, or a pass of a broken one."""
        firsts = {each.test: each for each in reversed(list(result.executions))}
        for test in tests:
            execution = firsts.get(test)
            failed = execution is not None and execution.failure is not None
            if (failed and self.is_clean(test)) or (passed(execution) and self.is_broken(test)):
                if any(trace.forked for trace in result.traces):
                    self._open[test] = Lead(setup, result, conditions)
                else:
                    self._accept(test, result, conditions)

    def examine_twice(self, result: JobResult, tests: list[str]) -> None:
        for test in tests:
            if self.is_clean(test) and _second_failure(result, test):
                self._second_runs.setdefault(test, result.job.seeds)

    def _accept(self, test: str, result: JobResult, conditions: str) -> None:
        first = next(sightings(result.traces, test))
        self._evidence.note_sighting(first)
        verb = "failed" if first.execution.failure else "passed"
        self.notes[test] = f"{verb} in a probe: {conditions}"
        self.confirmed.append(result)

    def check(self) -> None:
        self.unchecked = {*self._open, *self._second_runs}
        groups = defaultdict(list)
        for test, lead in self._open.items():
            groups[lead.setup].append(test)
        with contextlib.suppress(OutOfTime):
            if self._lab.engine.start_seconds > QUICK_START_SECONDS:
                for setup, tests in groups.items():
                    self._check_in_own_files(setup, tests)
            for setup, tests in groups.items():
                if left := [test for test in tests if test in self.unchecked]:
                    self._check_together(setup, left)
            self._check_second_runs()

    def _check_in_own_files(self, setup: Setup, tests: list[str]) -> None:
        """Most failures show without the rest of the suite, which is slow to collect."""
        lab = self._lab
        batch = lab.run(replace(lab.job(replace(setup, imports=()), tests), carry_on=True))
        for test in tests:
            lead = self._open[test]
            failure = next(sightings(lead.result.traces, test)).execution.failure
            if failure and failed_as(batch.last(test), failure.fingerprint):
                self._accept(test, lead.result, lead.conditions)
                self.unchecked.discard(test)

    def _check_together(self, setup: Setup, tests: list[str]) -> None:
        lab = self._lab
        batch = lab.run(replace(lab.job(setup, tests, fresh=True), carry_on=True))
        for test in tests:
            lead = self._open[test]
            was_pass = passed(next(sightings(lead.result.traces, test)).execution)

            def agrees(result: JobResult, test: str = test, was_pass: bool = was_pass) -> bool:
                execution = result.last(test)
                return passed(execution) if was_pass else bool(execution and execution.failure)

            if agrees(batch) or (tests[1:] and agrees(lab.attempt(setup, test, fresh=True))):
                self._accept(test, lead.result, lead.conditions)
            elif not any(agrees(lab.run(lead.result.job)) for _ in range(3)):
                self._accept(test, lead.result, f"{lead.conditions}, in a fork; not seen again")
            self.unchecked.discard(test)

    def _check_second_runs(self) -> None:
        lab = self._lab
        steady = []
        for test, seeds in self._second_runs.items():
            job = twice(lab, [test], seeds)
            repeats = REPEATS_OF_TWICE if lab.engine.forking else 2
            if self.is_clean(test) and all(
                _second_failure(lab.run(job), test) for _ in range(repeats)
            ):
                steady.append(test)
            else:
                self.unchecked.discard(test)
        if not steady:
            return
        seeds = self._second_runs[steady[0]]
        batch = lab.run(replace(twice(lab, steady, seeds), fresh=True))
        for test in steady:
            found = _second_failure(batch, test) or _second_failure(
                lab.run(replace(twice(lab, [test], seeds), fresh=True)), test
            )
            if found:
                self.not_idempotent[test] = found
            self.unchecked.discard(test)


def twice(lab: Lab, tests: list[str], seeds: Seeds) -> Job:
    repeated = {test for test in tests if lab.suite.cases[test].repeatable}
    order = [t for test in lab.suite.arrange(tests) for t in [test] * (1 + (test in repeated))]
    return Job(tuple(order), seeds, carry_on=True)


def _second_failure(result: JobResult, test: str) -> Sighting | None:
    runs = list(sightings(result.traces, test))
    return runs[1] if runs[1:] and passed(runs[0].execution) and runs[1].execution.failure else None
