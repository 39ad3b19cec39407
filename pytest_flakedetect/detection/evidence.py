"""What the rounds showed, by test."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from pytest_flakedetect.engine.jobs import JobResult
from pytest_flakedetect.model import Execution, Failure, Outcome, Seeds, Trace


class TraceStore(Protocol):
    def add_trace(self, trace: Trace) -> None: ...

    def remove_trace(self, uid: str) -> None: ...


class Sighting(NamedTuple):
    """One execution in the context that it ran in."""

    trace: Trace
    place: int

    @property
    def execution(self) -> Execution:
        return self.trace.executions[self.place]

    @property
    def failure(self) -> Failure:
        assert self.execution.failure is not None
        return self.execution.failure

    @property
    def before(self) -> tuple[str, ...]:
        return tuple(each.test for each in self.trace.executions[: self.place])

    @property
    def seeds(self) -> Seeds:
        return Seeds(self.trace.hash_seed or 0, self.trace.random_seed or 0)


@dataclass(slots=True)
class Record:
    strip: str = ""
    seconds: float = 0.0
    slowest: float = 0.0
    last_round: int | None = None
    failed: list[Sighting] = field(default_factory=list)

    @property
    def mean_seconds(self) -> float:
        return self.seconds / len(self.strip) if self.strip else 0.0


def sightings(traces: Iterable[Trace], test: str) -> Iterator[Sighting]:
    for trace in traces:
        for place, execution in enumerate(trace.executions):
            if execution.test == test:
                yield Sighting(trace, place)


def tally(traces: Iterable[Trace], tests: Iterable[str]) -> dict[str, Record]:
    """`traces` come in order of round. A test counts once a round, and a failure comes first."""
    records = {test: Record() for test in tests}
    for trace in traces:
        for place, (test, outcome, seconds, _) in enumerate(trace.executions):
            if (record := records.get(test)) is not None:
                letter = outcome.letter
                if trace.round is not None and record.last_round == trace.round:
                    if letter != "F" or record.strip.endswith("F"):
                        continue
                    record.strip = record.strip[:-1]
                record.last_round = trace.round
                record.strip += letter
                record.seconds += seconds
                if seconds > record.slowest:
                    record.slowest = seconds
                if letter == "F":
                    record.failed.append(Sighting(trace, place))
    return records


def commonest_failure(failed: Collection[Sighting]) -> Sighting:
    """The sighting to work from: the commonest kind of failure, after the fewest other tests."""
    counts = Counter(each.failure.fingerprint for each in failed)
    return min(failed, key=lambda each: (-counts[each.failure.fingerprint], each.place))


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


class Evidence:
    """The rounds' results, kept in step with the history, and what other experiments added."""

    def __init__(self, tests: Collection[str], store: TraceStore) -> None:
        self.rounds: list[JobResult] = []
        # Passes and failures outside the rounds that count towards a verdict, but not as runs.
        self.other_passes: dict[str, list[Sighting]] = {}
        self.other_failures: dict[str, list[Sighting]] = {}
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

    def has_passed(self, test: str) -> bool:
        return "." in self.records[test].strip or test in self.other_passes

    def failures_of(self, test: str) -> list[Sighting]:
        return self.records[test].failed + self.other_failures.get(test, [])

    def passes_of(self, test: str) -> list[Sighting]:
        in_rounds = sightings(self.traces, test)
        passes = [each for each in in_rounds if each.execution.outcome is Outcome.PASSED]
        return passes + self.other_passes.get(test, [])
