"""Check that a failure is the test's own, and not down to an outage, a fork or parallelism."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from pytest_flakedetect.engine.jobs import Coverage, Job, JobResult
from pytest_flakedetect.lab.compare import MOST_PAIRS, PERFECT_PAIRS, Comparison
from pytest_flakedetect.lab.lab import Lab, OutOfBudget, passes_in
from pytest_flakedetect.model import Conditions, Disk, Failure, Note, Outcome, Purpose
from pytest_flakedetect.notes import NotChecked, NotRepeated
from pytest_flakedetect.search.rounds.crowds import ONLY_IN_FORKS
from pytest_flakedetect.search.rounds.lanes import check_lanes
from pytest_flakedetect.stats import is_outage

MOST_PAIRS_OF_ROUNDS = 40
# To blame our own fork by mistake costs only speed, so long jobs are not compared to the end.
LONG_JOB_SECONDS, PAIRS_OF_LONG_JOBS = 10.0, 2


def mostly_failed(result: JobResult, among: Collection[str] | None = None) -> bool:
    ran = [each for each in result.executions if each.failure or each.outcome is Outcome.PASSED]
    failed = sum(bool(each.failure) and (among is None or each.test in among) for each in ran)
    return is_outage(failed, len(ran))


class Controls:
    """A subject is a test, or a shared fixture whose teardown failed."""

    def __init__(self, whole: Lab, short: Lab) -> None:
        """`short` goes on a little past the budget, which must not cause a false alarm."""
        self._whole = whole
        self._short = short
        self._engine = whole.engine
        self._suite = whole.suite
        self._observed = whole.observed
        self._suspects: set[str] = set()
        self._seen: dict[str, Failure] = {}
        self.warnings: list[str] = []
        self.lost_rounds = 0
        self.partners: dict[str, tuple[str, float, Conditions]] = {}  # each with its lag
        self.notes: dict[str, Note] = {}

    def run(self, only: str | None = None) -> None:
        with contextlib.suppress(OutOfBudget):
            self._set_aside_outages()
        self._suspects = {
            subject
            for result in self._observed.rounds
            if any(trace.forked or trace.parallel for trace in result.traces)
            for subject in result.failures
            if only in (None, subject)
        }
        forking = any(trace.forked for trace in self._observed.traces)
        parallel = self._engine.slots > 1
        checks = [self._check_the_disk, self._replay_afresh]
        if parallel:
            checks.append(self._check_lanes if self._engine.has_lanes else self._check_parallelism)
        if forking:
            checks.append(self._check_forking)
        for check in checks:
            with contextlib.suppress(OutOfBudget):
                check()
        unsettled = NotRepeated if self._whole.has_time else NotChecked
        self.notes = dict.fromkeys(self._suspects, unsettled(parallel))

    @property
    def _tests(self) -> set[str]:
        return self._suspects & self._suite.cases.keys()

    def _set_aside_outages(self) -> None:
        observed, run = self._observed, self._whole.run
        candidates = [result for result in observed.rounds if mostly_failed(result)]
        can_pass = set(filter(observed.has_passed, self._suite.ids if candidates else ()))
        healthy = next((each for each in observed.rounds if not mostly_failed(each)), None)
        polluted: list[set[str]] = []
        for result in candidates:
            failed = set(result.failures)
            known = any(len(failed & other) * 10 >= len(failed) * 8 for other in polluted)
            if known or not mostly_failed(result, can_pass):
                continue
            again = run(replace(result.job, coverage=Coverage.OFF))
            if not again.finished:
                continue
            if not mostly_failed(again):
                self._set_aside(result, "its replay did not", again)
            elif (
                healthy and not self._engine.made_files and mostly_failed(run(self._upto(healthy)))
            ):
                self._set_aside(result, "so does an order that passed before", None)
            else:
                polluted.append(failed)

    def _set_aside(self, result: JobResult, why: str, instead: JobResult | None) -> None:
        messages = Counter(each.message.partition("\n")[0] for each in result.failures.values())
        self.warnings.append(
            f"round {(result.job.round or 0) + 1} is set aside as an outage: most of its tests "
            f"failed ({len(result.failures)} of {len(result.job.tests)}), and {why}. "
            f"Commonest failure: {messages.most_common(1)[0][0]}"
        )
        self._observed.remove(result)
        if instead is None:
            self.lost_rounds += 1
        else:
            self._observed.add(instead)

    def _upto(self, result: JobResult, subjects: Collection[str] = ()) -> Job:
        """The round again, as far as the last of these."""
        tests = result.job.tests
        if subjects and all(subject in self._suite.cases for subject in subjects):
            tests = tests[: max(map(tests.index, subjects)) + 1]
        return Job(tests, result.job.conditions, carry_on=True)

    def _job_of(self, tests: Collection[str]) -> Job:
        """Just these tests, under conditions in which one of them failed."""
        rounds = self._observed.rounds
        job = next((r for r in rounds if r.failures.keys() & tests), rounds[0]).job
        order = self._suite.arrange([test for test in self._suite.ids if test in tests])
        return Job(order, job.conditions, carry_on=True)

    def _covering_rounds(self, subjects: set[str]) -> Iterator[tuple[JobResult, set[str]]]:
        """Few rounds that hold a failure of each subject that is still a suspect."""
        failed = [(result, set(result.failures)) for result in self._observed.rounds]
        while subjects := subjects & self._suspects:
            result, here = max(failed, key=lambda pair: len(pair[1] & subjects))
            if not here & subjects:
                return
            yield result, here & subjects
            subjects = subjects - here

    def _compare(
        self,
        subjects: set[str],
        trial: Callable[[], list[JobResult]],
        control: Callable[[], list[JobResult]],
        scouts: int,
        most_pairs: int = MOST_PAIRS,
        pairs_if_long: int = PERFECT_PAIRS,
    ) -> Comparison:
        """Subjects that fail the control are cleared as real. Those `proved` fail by our doing."""
        comparison = self._short.comparison(subjects)

        def failing() -> set[str]:
            failures = {k: v for result in trial() for k, v in result.failures.items()}
            self._seen = failures | self._seen
            return set(failures)

        def passing() -> set[str]:
            results = control()
            failed = {subject for result in results for subject in result.failures}
            self._suspects -= failed & subjects
            for result in results:
                self._observed.note(result, comparison.open - failed)
                if sum(each.seconds for each in result.executions) > LONG_JOB_SECONDS:
                    comparison.perfect_pairs = pairs_if_long
            return subjects - failed

        try:
            comparison.run(failing, passing, scouts=scouts, most_pairs=most_pairs)
        except OutOfBudget:
            # A false alarm is worse than a miss, so we take the blame for any difference so far.
            leaning = [each for each in comparison.open if comparison.failures[each] >= 2]
            comparison.proved |= dict.fromkeys(leaning, (0, 1))
        self._suspects -= comparison.proved.keys()
        return comparison

    def _replay_afresh(self) -> None:
        for result, wanted in self._covering_rounds(self._suspects):
            again = self._whole.run(replace(self._upto(result, wanted), fresh=True))
            self._suspects -= again.failures.keys()
            self._observed.note(again, wanted & self._suspects)

    def _check_the_disk(self) -> None:
        """Settle the tests that fail on files which fresh, serial rounds would not leave."""
        files, tests, run = tuple(self._engine.made_files), self._tests, self._short.run
        if not files or not tests:
            return
        job = self._job_of(tests)
        as_it_is, clean = replace(job, disk=Disk()), replace(job, disk=Disk(files), fresh=True)
        longest = self._upto(max(self._observed.rounds, key=lambda result: len(result.job.tests)))

        def survivors(fresh: bool) -> set[str]:
            if not self._whole.run(replace(longest, disk=clean.disk, fresh=fresh)).finished:
                return set()
            return passes_in(run(replace(job, disk=Disk(used=True), fresh=fresh)))

        tests &= passes_in(run(clean))
        tests &= run(as_it_is).failures.keys() if tests else set()
        tests &= survivors(fresh=True) if tests else set()
        comparison = self._short.comparison(tests)
        ours = comparison.run(lambda: run(as_it_is).failures, lambda: passes_in(run(clean))).proved
        if not ours:
            return
        has_workers = self._engine.slots > 1 and not self._engine.has_lanes
        by_slots = ours.keys() & survivors(fresh=False) if has_workers else set()
        self._suspects -= ours.keys()
        self._engine.avoid(files)
        self._blame_parallelism(by_slots)
        self._redo_by_spawn(ours.keys() - by_slots, every_time=True)
        if by_slots:
            self._observed.note(run(job), by_slots)

    def _check_lanes(self) -> None:
        self.warnings += check_lanes(self._short, self._suspects)
        self._suspects = {
            s for s in self._suspects if s not in self._tests or self._observed.failures_of(s)
        }

    def _check_parallelism(self) -> None:
        tests = self._tests
        unseen = self._collide(tests, None, 0.0) if tests else set()
        for test in sorted(unseen):
            conditions = self._job_of({test}).conditions
            for neighbour, lag in self._neighbours(test) if self._whole.has_time else ():
                if not self._collide({test}, self._suite.ending_with((), neighbour), lag):
                    unseen.discard(test)
                    if test in self._observed.not_parallel_safe:
                        self.partners[test] = (neighbour, lag, conditions)
                    break
        # A failure that is frequent, and that nothing smaller repeats, may need the whole setting.
        counts = Counter(subject for each in self._observed.rounds for subject in each.failures)
        left = unseen | (self._suspects - self._tests)
        for result, wanted in self._covering_rounds({each for each in left if counts[each] > 1}):
            self._collide_rounds(result, wanted)

    def _collide(self, tests: set[str], beside: tuple[str, ...] | None, lag: float) -> set[str]:
        """Try tests beside others, or beside themselves. Returns those that never failed so."""
        lab, job = self._short, self._job_of(tests)
        other, watched = (replace(job, tests=beside), 1) if beside else (job, 2)
        comparison = self._compare(
            tests,
            lambda: lab.run_together(job, other, lag)[:watched],
            lambda: [lab.run(job) for _ in range(watched)],
            scouts=4,
        )
        self._blame_parallelism(comparison.proved)
        return comparison.unseen

    def _collide_rounds(self, result: JobResult, subjects: set[str]) -> None:
        lab, job = self._whole, self._upto(result, subjects)
        others = [each for each in self._observed.rounds if each is not result] or [result]

        def beside_another() -> list[JobResult]:
            pair = [job, self._upto(lab.rng.choice(others))]
            lab.rng.shuffle(pair)  # which slot it is may matter too
            return [each for each in lab.run_all(pair) if each.job is job]

        comparison = self._compare(
            subjects, beside_another, lambda: [lab.run(job)], 6, MOST_PAIRS_OF_ROUNDS
        )
        self._blame_parallelism(comparison.proved)

    def _neighbours(self, test: str) -> list[tuple[str, float]]:
        """The tests that most often ran while this one failed, and how much later they began."""
        counts: Counter[str] = Counter()
        lags = {}
        for result in self._observed.rounds:
            if test in result.failures and test in result.spans:
                began, ended = result.spans[test]
                for other in self._observed.rounds:
                    for name, (start, end) in other.spans.items():
                        if other is not result and start < ended and end > began:
                            counts[name] += 1
                            lags[name] = start - began
        return [(name, lags[name]) for name, _ in counts.most_common(3)]

    def _blame_parallelism(self, subjects: Collection[str]) -> None:
        for subject in subjects:
            seen = [r.failures[subject] for r in self._observed.rounds if subject in r.failures]
            self._observed.not_parallel_safe[subject] = max(
                seen, key=lambda each: len(each.traceback)
            )

        def is_ours(test: str, failure: Failure) -> bool:
            # With time, a serial replay has cleared its other kinds of failure too.
            alike = self._seen.get(test, failure).fingerprint == failure.fingerprint
            return test in subjects and (alike or self._whole.has_time)

        self._observed.discount(is_ours)

    def _check_forking(self) -> None:
        proved: dict[str, tuple[int, int]] = {}

        def compare(subjects: set[str], lab: Lab, job: Job, most_pairs: int) -> set[str]:
            fresh = replace(job, fresh=True)
            sides = (lambda: [lab.run(job)], lambda: [lab.run(fresh)])
            comparison = self._compare(subjects, *sides, 3, most_pairs, PAIRS_OF_LONG_JOBS)
            proved.update(comparison.proved)
            return comparison.unseen

        tests = self._tests
        unseen = compare(tests, self._short, self._job_of(tests), MOST_PAIRS) if tests else set()
        for result, wanted in self._covering_rounds(unseen | (self._suspects - tests)):
            compare(wanted, self._whole, self._upto(result, wanted), MOST_PAIRS_OF_ROUNDS)
        self._redo_by_spawn(set(proved), any(each == pairs for each, pairs in proved.values()))

    def _redo_by_spawn(self, subjects: set[str], every_time: bool) -> None:
        if not subjects:
            return
        observed = self._observed
        reason = f"{min(subjects)} {ONLY_IN_FORKS}"
        affected = [result for result in observed.rounds if result.failures.keys() & subjects]
        if every_time:
            self._engine.stop_forking(reason)
        observed.discount(lambda test, _: test in subjects)
        redone = 0
        with contextlib.suppress(OutOfBudget):
            for result in affected:
                again = self._whole.run(replace(result.job, purpose=Purpose.ROUND, fresh=True))
                # No trial has put the round's other outcomes down to the fork, so they still count.
                observed.note(result, again.failures.keys() ^ result.failures.keys())
                observed.remove(result)
                observed.add(again)
                redone += 1
        ending = f"; no time for {len(affected) - redone} more" if affected[redone:] else ""
        self.warnings.append(f"{redone} rounds were redone by spawn, because {reason}{ending}")
