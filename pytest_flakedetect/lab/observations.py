"""What a lab's runs have shown, by test."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping

from pytest_flakedetect.engine.jobs import JobResult, Watched
from pytest_flakedetect.judge import Record, Sighting, sightings, tally
from pytest_flakedetect.lab.surroundings import Memory
from pytest_flakedetect.model import Execution, Failure, Outcome, Trace


def discounted(trace: Trace, is_ours: Callable[[str, Failure], bool]) -> Trace:
    executions = tuple(
        Execution(each.test, Outcome.DISCOUNTED, each.seconds)
        if each.failure and is_ours(each.test, each.failure)
        else each
        for each in trace.executions
    )
    return dataclasses.replace(trace, executions=executions)


def about(trace: Trace, tests: Collection[str]) -> Trace:
    """Without the failures of bystanders, which no control has checked."""
    return discounted(trace, lambda test, _: test not in tests)


class Observations:
    """The rounds' results, kept in step with the history, and what other experiments added."""

    def __init__(self, tests: Collection[str], store: Memory) -> None:
        self.rounds: list[JobResult] = []
        # Passes and failures outside the rounds that count towards a verdict, but not as runs.
        self.other_passes: dict[str, list[Sighting]] = {}
        self.other_failures: dict[str, list[Sighting]] = {}
        self.not_parallel_safe: dict[str, Failure] = {}  # by test, or by shared fixture
        self.watched: Mapping[str, Watched] = {}
        self.planned_rounds = 0
        self.planned_tests: set[str] = set()
        self.spared: set[str] = set()  # meant to get only a run or two
        self.set_aside: set[str] = set()  # broken in two rounds, like very many others
        self.sample: list[str] = []  # the broken tests that stand for those
        self._tests = tests
        self._store = store
        self._records: dict[str, Record] | None = None

    @property
    def traces(self) -> list[Trace]:
        ordered = sorted(self.rounds, key=lambda result: result.job.round or 0)
        return [trace for result in ordered for trace in result.traces]

    @property
    def records(self) -> dict[str, Record]:
        if self._records is None:
            self._records = tally(self.traces, self._tests)
        return self._records

    def add(self, result: JobResult) -> None:
        self.rounds.append(result)
        self._records = None
        for trace in result.traces:
            self._store.add_trace(trace)

    def remove(self, result: JobResult) -> None:
        self.rounds = [each for each in self.rounds if each is not result]
        self._records = None
        for trace in result.traces:
            self._store.remove_trace(trace.uid)

    def discount(self, is_ours: Callable[[str, Failure], bool]) -> None:
        """Stop counting these failures against their tests."""
        self._records = None
        for result in self.rounds:
            for number, trace in enumerate(result.traces):
                if (changed := discounted(trace, is_ours)) != trace:
                    result.traces[number] = changed
                    self._store.add_trace(result.traces[number])
        self.other_failures = {
            test: kept
            for test, seen in self.other_failures.items()
            if (kept := [each for each in seen if not is_ours(test, each.failure)])
        }

    def note(self, result: JobResult, tests: Collection[str]) -> None:
        """Count what an experiment showed of these tests."""
        for trace in result.traces:
            for place, each in enumerate(trace.executions):
                if each.test in tests:
                    self.note_sighting(Sighting(trace, place))

    def note_sighting(self, sighting: Sighting) -> None:
        test, outcome, _, failure = sighting.execution
        if failure or outcome is Outcome.PASSED:
            kept = self.other_failures if failure else self.other_passes
            kept.setdefault(test, []).append(sighting)

    def has_run(self, test: str) -> bool:
        """Whether a round got a result from it, and did not have to wait out a hang."""
        record = self.records[test]
        hangs = any(each.failure.kind == "Timeout" for each in record.failed)
        return bool(set(record.strip) & set(".F")) and not hangs

    def has_passed(self, test: str) -> bool:
        record = self.records[test]
        return "." in record.strip or record.passed_too or test in self.other_passes

    def failures_of(self, test: str) -> list[Sighting]:
        return self.records[test].failed + self.other_failures.get(test, [])

    def passes_of(self, test: str) -> list[Sighting]:
        in_rounds = sightings(self.traces, test)
        passes = [each for each in in_rounds if each.execution.outcome is Outcome.PASSED]
        return passes + self.other_passes.get(test, [])
