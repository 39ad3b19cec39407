"""Check that a failure is the test's own, and not down to an outage, a fork or parallelism."""

from __future__ import annotations

import dataclasses
import time
from collections import Counter
from collections.abc import Collection, Iterator

from pytest_flakedetect.detection.evidence import Evidence
from pytest_flakedetect.detection.suite import Suite
from pytest_flakedetect.engine.jobs import Coverage, Disk, Engine, Job, JobResult
from pytest_flakedetect.model import Failure, Outcome, Purpose
from pytest_flakedetect.stats import chance_of_split, is_outage

# How unlikely luck must be before parallelism is blamed: at once, and after the last trial.
CLEAR_CHANCE = 0.002
LAST_CHANCE = 0.02


def mostly_failed(result: JobResult, among: Collection[str] | None = None) -> bool:
    ran = [each for each in result.executions if each.failure or each.outcome is Outcome.PASSED]
    failed = sum(bool(each.failure) and (among is None or each.test in among) for each in ran)
    return is_outage(failed, len(ran))


class Controls:
    """A subject is a test, or a shared fixture whose teardown failed."""

    def __init__(
        self,
        engine: Engine,
        suite: Suite,
        evidence: Evidence,
        deadline: float | None,
        budget: float,
    ) -> None:
        self._engine = engine
        self._suite = suite
        self._evidence = evidence
        self._deadline = deadline
        self._budget = budget
        self.warnings: list[str] = []
        self.lost_rounds = 0
        self.not_parallel_safe: dict[str, Failure] = {}
        self.notes: dict[str, str] = {}

    @property
    def has_time(self) -> bool:
        in_time = self._deadline is None or time.monotonic() < self._deadline
        return in_time and not self._engine.stopped

    @property
    def _last_moment(self) -> float | None:
        """Short runs go on a little past the budget, which must not cause a false alarm."""
        grace = max(2.0, self._budget * 0.15, 4 * self._engine.start_seconds)
        return self._deadline and self._deadline + grace

    def _run(self, job: Job, short: bool = True) -> JobResult:
        deadline = self._last_moment if short else self._deadline
        if deadline is not None and time.monotonic() >= deadline:
            return JobResult(job)
        return self._engine.run(job, deadline)

    def run(self, only: str | None = None) -> None:
        self._set_aside_outages()
        suspects = {
            subject
            for result in self._evidence.rounds
            if any(trace.forked or trace.parallel for trace in result.traces)
            for subject in result.failures
            if only in (None, subject)
        }
        conditions = ["forked"] * self._engine.forking + ["parallel"] * (self._engine.slots > 1)
        suspects -= self._check_the_disk(suspects)
        suspects -= self._recur(suspects, fresh=True)
        if self._engine.slots > 1:
            suspects -= self._check_parallelism(suspects)
        if self._engine.forking:
            suspects -= self._check_forking(suspects)
        ending = "a replay did not repeat it" if self.has_time else "no time was left to check"
        for subject in suspects:
            self.notes[subject] = f"failed in {' and '.join(conditions)} rounds; {ending}"

    def _set_aside_outages(self) -> None:
        evidence = self._evidence
        candidates = [result for result in evidence.rounds if mostly_failed(result)]
        if not candidates:
            return
        can_pass = {test for test in self._suite.ids if evidence.has_passed(test)}
        healthy = next((each for each in evidence.rounds if not mostly_failed(each)), None)
        polluted: list[set[str]] = []
        for result in candidates:
            failed = set(result.failures)
            known = any(len(failed & other) * 10 >= len(failed) * 8 for other in polluted)
            if known or not mostly_failed(result, can_pass) or not self.has_time:
                continue
            again = self._run(dataclasses.replace(result.job, coverage=Coverage.OFF), short=False)
            if not again.finished:
                continue
            if not mostly_failed(again):
                self._set_aside(result, "its replay did not", again)
            elif healthy and not self._engine.made_files and mostly_failed(self._replay(healthy)):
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
        self._evidence.remove(result)
        if instead is None:
            self.lost_rounds += 1
        else:
            self._evidence.add(instead)

    def _replay(
        self,
        result: JobResult,
        upto: Collection[str] = (),
        fresh: bool = False,
        disk: Disk | None = None,
    ) -> JobResult:
        tests = result.job.tests
        if upto and all(subject in self._suite.cases for subject in upto):
            tests = tests[: max(map(tests.index, upto)) + 1]
        return self._run(
            Job(tests, result.job.seeds, carry_on=True, fresh=fresh, disk=disk), short=False
        )

    def _covering_rounds(self, subjects: set[str]) -> Iterator[tuple[JobResult, set[str]]]:
        """Few rounds that hold a failure of each subject. Callers may shrink `subjects`."""
        failed = [(result, set(result.failures)) for result in self._evidence.rounds]
        covered: set[str] = set()
        while self.has_time and failed:
            left = subjects - covered
            result, here = max(failed, key=lambda pair: len(pair[1] & left))
            if not here & left:
                return
            covered |= here
            yield result, here & left

    def _recur(self, subjects: set[str], fresh: bool) -> set[str]:
        """The subjects that fail again when their round is replayed while nothing else runs."""
        left = set(subjects)
        for result, wanted in self._covering_rounds(left):
            again = self._replay(result, wanted, fresh)
            left -= set(again.failures)
            self._evidence.note(again, wanted & left)
        return subjects - left

    def _job_of(self, tests: Collection[str], fresh: bool = False) -> Job:
        """Just these tests, under seeds with which one of them failed."""
        rounds = self._evidence.rounds
        seeds = next((r for r in rounds if r.failures.keys() & tests), rounds[0]).job.seeds
        order = self._suite.arrange([test for test in self._suite.ids if test in tests])
        return Job(order, seeds, carry_on=True, fresh=fresh)

    def _check_the_disk(self, suspects: set[str]) -> set[str]:
        """Settle the tests that fail on files which fresh, serial rounds would not leave."""
        engine, files = self._engine, self._engine.made_files
        tests = suspects & self._suite.cases.keys() if files else set()

        clean = Disk(tuple(files))

        def passing(fresh: bool, disk: Disk | None) -> set[str]:
            if not tests:
                return set()
            result = self._run(dataclasses.replace(self._job_of(tests, fresh), disk=disk))
            return {e.test for e in result.executions if e.outcome is Outcome.PASSED}

        def survive_a_round(fresh: bool) -> set[str]:
            longest = max(self._evidence.rounds, key=lambda result: len(result.job.tests))
            if not self._replay(longest, (), fresh, clean).finished:
                return set()
            return tests & passing(fresh, Disk(used=True))

        for pair in range(6):
            tests &= passing(True, clean)
            tests -= passing(False, Disk())  # an interpreter's exit might clean them up
            if pair == 0 and tests:
                tests = survive_a_round(fresh=True)
        if not tests:
            return set()
        by_forks = tests - survive_a_round(fresh=False) if engine.slots > 1 else tests
        engine.avoid(files)
        for test in tests - by_forks:
            self._blame_parallelism(test, [])
            self._evidence.note(self._run(self._job_of([test])), [test])
        if by_forks:
            self._redo_by_spawn(by_forks, every_time=True)
        return tests

    def _check_parallelism(self, suspects: set[str]) -> set[str]:
        tests = suspects & self._suite.cases.keys()
        if tests:
            job = self._job_of(tests)
            tests = self._collide(job, job, 0.0, tests)
        for test in sorted(tests):
            for neighbour, lag in self._neighbours(test):
                beside = dataclasses.replace(job, tests=self._suite.ending_with((), neighbour))
                if self.has_time and not self._collide(self._job_of([test]), beside, lag, {test}):
                    tests.discard(test)
                    break
        self._compare_whole_rounds(tests | (suspects - self._suite.cases.keys()))
        return set(self.not_parallel_safe)

    def _collide(self, job: Job, beside: Job, lag: float, tests: set[str]) -> set[str]:
        """Try tests beside a job and apart from it. Returns those that failed in neither way."""
        failures: dict[str, list[Failure]] = {test: [] for test in tests}
        runs = 0
        watched = 2 if beside is job else 1
        open_cases = set(tests)
        innocent: set[str] = set()
        for trial in range(1, 31):
            # This much is done even past the budget, which must not cause a false alarm.
            over = self._engine.stopped or time.monotonic() > (self._last_moment or float("inf"))
            if not open_cases or over or (trial > 8 and not self.has_time):
                break
            runs += watched
            for result in self._engine.run_together(job, beside, lag, self._last_moment)[:watched]:
                for test, failure in result.failures.items():
                    failures.get(test, []).append(failure)
            for _ in range(watched):
                control = self._run(job)
                self._evidence.note(control, open_cases - control.failures.keys())
                open_cases -= control.failures.keys()
            for test in sorted(open_cases):
                if chance_of_split(len(failures[test]), runs, 0, runs) < CLEAR_CHANCE:
                    self._blame_parallelism(test, failures[test])
                    open_cases.remove(test)
                elif trial >= 4 and not failures[test]:
                    innocent.add(test)
                    open_cases.remove(test)
        for test in open_cases:
            if chance_of_split(len(failures[test]), runs, 0, runs) < LAST_CHANCE:
                self._blame_parallelism(test, failures[test])
        return innocent

    def _neighbours(self, test: str) -> list[tuple[str, float]]:
        """The tests that most often ran while this one failed, and how much later they began."""
        counts: Counter[str] = Counter()
        lags = {}
        for result in self._evidence.rounds:
            if test in result.failures and test in result.spans:
                began, ended = result.spans[test]
                for other in self._evidence.rounds:
                    for name, (start, end) in other.spans.items():
                        if other is not result and start < ended and end > began:
                            counts[name] += 1
                            lags[name] = start - began
        return [(name, lags[name]) for name, _ in counts.most_common(3)]

    def _compare_whole_rounds(self, subjects: set[str]) -> None:
        """A frequent failure that no serial replay repeats needs its whole parallel setting."""
        rounds = self._evidence.rounds
        failures = {s: [r.failures[s] for r in rounds if s in r.failures] for s in subjects}

        def clear(subject: str, replays: int) -> bool:
            return chance_of_split(len(failures[subject]), len(rounds), 0, replays) < LAST_CHANCE

        left = {subject for subject in subjects if clear(subject, 16)}
        for replays in range(2, 17):
            left -= self._recur(left, fresh=False)
            if not self.has_time:
                return
            for subject in [subject for subject in left if clear(subject, replays)]:
                self._blame_parallelism(subject, failures[subject])
                left.remove(subject)

    def _blame_parallelism(self, subject: str, failures: list[Failure]) -> None:
        seen = [r.failures[subject] for r in self._evidence.rounds if subject in r.failures]
        self.not_parallel_safe[subject] = max(seen + failures, key=lambda f: len(f.traceback))
        # With time, a serial replay has cleared its other failures too.
        kinds = None if self.has_time else {failure.fingerprint for failure in failures}
        self._evidence.discount(
            lambda test, failure: test == subject and (not kinds or failure.fingerprint in kinds)
        )

    def _check_forking(self, suspects: set[str]) -> set[str]:
        """Returns the suspects that are settled, as real failures or as the fork's."""
        left = set(suspects)
        for _ in range(3):  # chance failures show in these short runs, which spares long replays
            if tests := left & self._suite.cases.keys():
                control = self._run(self._job_of(tests, fresh=True))
                left -= control.failures.keys()
                self._evidence.note(control, left)
        settled = suspects - left
        recurred: Counter[str] = Counter()
        # Past the budget, which must not cause a false alarm, only short runs are affordable.
        for _ in range(0 if self.has_time else 3):
            if tests := left & self._suite.cases.keys():
                recurred.update(self._run(self._job_of(tests)).failures.keys())
        for trial in range(6):
            recurred.update(self._recur(left, fresh=False))
            left = {subject for subject in left if recurred[subject] or trial == 0}
            if trial:
                real = self._recur(left, fresh=True)
                settled |= real
                left -= real
        ours = {subject for subject in left if recurred[subject] >= 2}
        if ours:
            every_time = max(recurred[subject] for subject in ours) == 6
            for result, again in self._redo_by_spawn(ours, every_time):
                # Trials have not put these down to the fork, so they still count.
                self._evidence.note(result, result.failures.keys() - again.failures.keys())
        return settled | ours

    def _redo_by_spawn(
        self, subjects: set[str], every_time: bool
    ) -> list[tuple[JobResult, JobResult]]:
        """Returns each round that was dropped, with the one that took its place."""
        reason = f"{min(subjects)} fails in forks and not in fresh interpreters"
        affected = [result for result in self._evidence.rounds if result.failures.keys() & subjects]
        redone = []
        if every_time:
            self._engine.stop_forking(reason)
        self._evidence.discount(lambda test, _: test in subjects)
        for result in affected:
            if self.has_time:
                job = dataclasses.replace(result.job, purpose=Purpose.ROUND, fresh=True)
                again = self._run(job)
                # A test that can pass only once, on a clean disk, must not lose that pass.
                self._evidence.note(result, again.failures.keys() - result.failures.keys())
                self._evidence.remove(result)
                self._evidence.add(again)
                redone.append((result, again))
        left = len(affected) - len(redone)
        ending = f"; no time for {left} more" if left else ""
        self.warnings.append(f"{len(redone)} rounds were redone by spawn, because {reason}{ending}")
        return redone
