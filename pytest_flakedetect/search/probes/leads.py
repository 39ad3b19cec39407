"""A surprise in a probe is only a lead, until a fresh interpreter shows it too."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.factors.random_seed import RANDOM_SEED
from pytest_flakedetect.judge import Sighting, sightings
from pytest_flakedetect.lab.compare import PERFECT_PAIRS
from pytest_flakedetect.lab.costs import START
from pytest_flakedetect.lab.lab import Lab, OutOfBudget, Rationed, failed_as, passed
from pytest_flakedetect.lab.observations import about
from pytest_flakedetect.model import Conditions, Disk, Note, Setup
from pytest_flakedetect.notes import FailedInProbe, PassedInProbe
from pytest_flakedetect.suite import Suite


@dataclass(frozen=True)
class Lead:
    setup: Setup
    result: JobResult
    first: Sighting
    kind: str  # of the probe


class Leads:
    def __init__(self, lab: Lab) -> None:
        self.notes: dict[str, Note] = {}
        self.not_idempotent: dict[str, Sighting] = {}
        self.unchecked: set[str] = set()
        self.confirmed: list[JobResult] = []
        self._lab = lab
        self._observed = lab.observed
        self._open: dict[str, Lead] = {}
        self._second_runs: dict[str, Conditions] = {}

    def is_clean(self, test: str) -> bool:
        """It has only ever passed, and no lead is waiting."""
        observed = self._observed
        return (
            observed.has_passed(test) and not observed.failures_of(test) and test not in self._open
        )

    def is_broken(self, test: str) -> bool:
        observed = self._observed
        failed = bool(observed.records[test].failed)
        return failed and not observed.has_passed(test) and test not in self._open

    def examine(self, result: JobResult, tests: Sequence[str], setup: Setup, kind: str) -> None:
        """Look for a failure of a clean test, or a pass of a broken one."""
        firsts = result.firsts
        for test in tests:
            execution = firsts.get(test)
            failed = execution is not None and execution.failure is not None
            if (failed and self.is_clean(test)) or (passed(execution) and self.is_broken(test)):
                lead = Lead(setup, result, next(sightings(result.traces, test)), kind)
                if lead.first.trace.forked or not _was_undisturbed(result):
                    self._open[test] = lead
                else:
                    self._accept(test, lead)

    def examine_twice(self, result: JobResult, tests: Sequence[str]) -> None:
        failures = result.failures
        for test in tests:
            if test in failures and self.is_clean(test) and _second_failure(result, test):
                self._second_runs.setdefault(test, result.job.conditions)

    def _accept(self, test: str, lead: Lead) -> None:
        self._observed.note_sighting(lead.first)
        seen = FailedInProbe if lead.first.execution.failure else PassedInProbe
        self.notes[test] = seen(lead.kind, lead.setup.tests)
        self.confirmed.append(lead.result)
        self.unchecked.discard(test)

    def check(self) -> None:
        self.unchecked = {*self._open, *self._second_runs}
        # Probes that differ only in their random seeds share the first one's interpreter.
        alike = defaultdict(list)
        for test, lead in self._open.items():
            alike[lead.setup.under(RANDOM_SEED, None)].append(test)
        groups = {self._open[tests[0]].setup: tests for tests in alike.values()}
        with contextlib.suppress(OutOfBudget):
            for setup, tests in groups.items() if self._lab.costs.start > START else ():
                self._check_in_own_files(setup, tests)
            for setup, tests in groups.items():
                if left := [test for test in tests if test in self.unchecked]:
                    with contextlib.suppress(Rationed):
                        self._check_together(setup, left)
            self._check_second_runs()

    def store(self) -> None:
        for result in self.confirmed:
            for trace in result.traces:
                self._lab.memory.add_trace(about(trace, self.notes))

    def forget_cleared(self) -> None:
        """Drop the leads whose failures have since been put down to something else."""
        observed = self._observed
        self.notes = {test: each for test, each in self.notes.items() if observed.failures_of(test)}

    def _check_in_own_files(self, setup: Setup, tests: list[str]) -> None:
        """Most failures show without the rest of the suite, which is slow to collect."""
        ends = self._lab.run(self._lab.job(replace(setup, imports=()), tests, True)).ends
        for test in tests:
            failure = self._open[test].first.execution.failure
            if failure and failed_as(ends.get(test), failure.fingerprint):
                self._accept(test, self._open[test])

    def _check_together(self, setup: Setup, tests: list[str]) -> None:
        lab = self._lab
        batch = lab.run(lab.job(setup, tests, fresh=True))
        for test in tests:
            lead = self._open[test]

            def agrees(result: JobResult, lead: Lead = lead) -> bool:
                execution = result.last(lead.first.execution.test)
                failed = bool(execution and execution.failure)
                return failed if lead.first.execution.failure else passed(execution)

            own = lead.setup
            confirmed = agrees(batch) or (tests[1:] and agrees(lab.attempt(own, test, True)))
            if confirmed and own.disk:  # the copy itself may be what makes the difference
                confirmed = not agrees(lab.attempt(replace(own, disk=Disk()), test))
            # A rare failure counts, unless forks repeat it or it may be our slots' or copy's doing.
            if confirmed or (
                _was_undisturbed(lead.result)
                and not any(agrees(lab.run(lead.result.job)) for _ in range(3))
            ):
                self._accept(test, lead)
            self.unchecked.discard(test)

    def _check_second_runs(self) -> None:
        lab = self._lab
        tests = list(filter(self.is_clean, self._second_runs))
        self.unchecked -= self._second_runs.keys() - tests
        groups = [[test] for test in tests] if lab.engine.forking else [tests]
        steady = [
            test for group in filter(None, groups) for test in self._fail_when_repeated(group)
        ]
        self.unchecked -= set(tests) - set(steady)
        if steady:
            batch = lab.run(replace(self._twice(steady), fresh=True))
        for test in steady:
            found = _second_failure(batch, test) or _second_failure(
                lab.run(replace(self._twice([test]), fresh=True)), test
            )
            if found:
                self.not_idempotent[test] = found
            self.unchecked.discard(test)

    def _twice(self, tests: list[str]) -> Job:
        return twice(self._lab.suite, tests, self._second_runs[tests[0]])

    def _fail_when_repeated(self, tests: list[str]) -> list[str]:
        """A trial holds its own control: the first run, which must pass."""

        def failing() -> list[str]:
            result = self._lab.run(self._twice(tests))
            return [test for test in tests if _second_failure(result, test)]

        comparison = self._lab.comparison(tests)
        return list(comparison.run(failing, lambda: tests, most_pairs=PERFECT_PAIRS).proved)


def twice(suite: Suite, tests: Sequence[str], conditions: Conditions) -> Job:
    repeated = {test for test in tests if suite.cases[test].repeatable}
    order = []
    for test in suite.arrange(tests):
        order += [test, test] if test in repeated else [test]
    return Job(tuple(order), conditions, carry_on=True, speculative=True)


def _was_undisturbed(result: JobResult) -> bool:
    in_parallel = any(trace.parallel for trace in result.traces)
    return not (result.in_copy or result.job.needs_guard or in_parallel)


def _second_failure(result: JobResult, test: str) -> Sighting | None:
    runs = list(sightings(result.traces, test))
    return runs[1] if runs[1:] and passed(runs[0].execution) and runs[1].execution.failure else None
