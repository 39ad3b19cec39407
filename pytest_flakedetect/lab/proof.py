"""Turn a suspicion into a cause, and find the smallest setup that a replay needs to show it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_flakedetect import factors
from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.lab.compare import MOST_PAIRS, PERFECT_PAIRS, UNANSWERED_FAILURES, Side
from pytest_flakedetect.lab.lab import Setup, Trials, failed_as, passes_in
from pytest_flakedetect.lab.shrink import minimise, one_by_one
from pytest_flakedetect.model import Cause, Conditions, Failure, Note, Remark, note


@dataclass(frozen=True)
class Claim:
    cause: Cause
    failing: Setup
    control: Setup
    culprits: tuple[str, ...] = ()
    state: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()
    needs_own_interpreter: bool = False  # a fork cannot be given its conditions
    where: str | None = None
    # The trial must fail every time. Its control may then fail now and again, as on a busy machine.
    certain: bool = False
    failure: Failure | None = None  # as the proof saw it

    @property
    def conditions(self) -> Conditions:
        """Those that make it fail."""
        return Conditions(dict(self.failing.conditions.items() - self.control.conditions.items()))

    @property
    def needs_own_luck(self) -> bool:
        """Its sides cannot share an interpreter, and forks of one share its memory addresses."""
        one, other = (factors.start_key(each.conditions) for each in (self.failing, self.control))
        return one != other

    def importing(self, imports: tuple[str, ...] | None) -> Claim:
        failing, control = (replace(s, imports=imports) for s in (self.failing, self.control))
        return replace(self, failing=failing, control=control)


class Prover:
    def __init__(self, trials: Trials, fingerprints: Mapping[str, str]) -> None:
        self._trials = trials
        self._fingerprints = fingerprints
        self._seen: dict[str, Failure | None] = {}

    def _sides(self, claim: Claim, tests: Sequence[str], anew: bool) -> tuple[Side, Side]:
        trials = self._trials
        jobs = [
            replace(trials.job(setup, tests, fresh=anew and claim.needs_own_luck), anew=anew)
            for setup in (claim.failing, claim.control)
        ]
        started: list[Job] = []

        def start(job: Job) -> Job:
            if job.needs_own_interpreter and not started and trials.has_time:
                trials.engine.prepare(jobs)  # both of a pair start side by side
                started.extend(jobs)
            del started[-1:]
            return job

        def failing() -> list[str]:
            ends = trials.run(start(jobs[0])).ends
            failed = [test for test in tests if failed_as(ends.get(test), self._fingerprints[test])]
            self._seen |= {test: ends[test].failure for test in failed}
            return failed

        return failing, lambda: passes_in(trials.run(start(jobs[1])))

    def _split(self, claim: Claim, tests: Sequence[str]) -> set[str]:
        """The tests that bear the claim out in one pair of fresh interpreters."""
        return set.intersection(
            *self._trials.comparison(tests).pair(*self._sides(claim, tests, True))
        )

    def _compare(
        self, claim: Claim, tests: Sequence[str], anew: bool
    ) -> dict[str, tuple[int, int]]:
        most_pairs = 2 * UNANSWERED_FAILURES if claim.certain else MOST_PAIRS
        # The comparison is the same in a mirror, and so is its error rate.
        sides = self._sides(claim, tests, anew)[:: -1 if claim.certain else 1]
        comparison = self._trials.comparison(tests)
        proved = comparison.run(
            *sides, most_pairs=PERFECT_PAIRS if tests[1:] else most_pairs
        ).proved
        return dict.fromkeys(proved, (1, 1)) if claim.certain else proved

    def prove(self, claim: Claim, tests: Sequence[str]) -> dict[str, Claim]:
        """The tests of which the claim is true, each with the setup that a replay should use."""
        proved = self._prove(claim, tests)
        return {test: replace(each, failure=self._seen.get(test)) for test, each in proved.items()}

    def _prove(self, claim: Claim, tests: Sequence[str]) -> dict[str, Claim]:
        if claim.failing.imports is not None:
            exact = claim
        elif claim.needs_own_luck:
            exact = self._as_replayed(claim, tests, tries=1) or claim
        else:
            return self._confirm_fresh(claim, self._compare(claim, tests, False))
        rates = self._compare(exact, tests, True)
        return {test: _with_rate(exact, *rate) for test, rate in rates.items()}

    def _confirm_fresh(self, claim: Claim, rates: dict[str, tuple[int, int]]) -> dict[str, Claim]:
        tests = [test for test in self._trials.suite.ids if test in rates]
        if len(tests) > 1:
            exact = self._own_files(claim)
            return dict.fromkeys(self._split(exact, tests), exact)
        for test, (failures, pairs) in rates.items():
            tries = 1 + claim.certain if failures == pairs else 5 * pairs // failures
            if confirmed := self._as_replayed(claim, tests, tries):
                return {test: _with_rate(confirmed, failures, pairs)}
        return {}

    def _own_files(self, claim: Claim) -> Claim:
        return claim.importing(
            self._trials.suite.files(claim.failing.before + claim.control.before)
        )

    def _as_replayed(self, claim: Claim, tests: Sequence[str], tries: int) -> Claim | None:
        """The claim in fresh interpreters, with as few files collected as will show it."""

        def shows(candidate: Claim) -> bool:
            return any(self._split(candidate, tests) for _ in range(tries))

        narrow, suite = self._own_files(claim), self._trials.suite
        if shows(narrow):
            return narrow
        own = sorted({*(narrow.failing.imports or ()), *suite.files(tests)})
        others = [file for file in suite.collected_files if file not in own]
        if not others or not shows(claim):
            return None
        needed = minimise(others, one_by_one(lambda files: shows(claim.importing((*own, *files)))))
        notes = (*claim.notes, note(Remark.NEEDS_IMPORTS, needed))
        return replace(claim.importing((*own, *needed)), notes=notes)


def _with_rate(claim: Claim, failures: int, pairs: int) -> Claim:
    rate = note(Remark.RATE, failures, pairs)
    return claim if failures == pairs else replace(claim, notes=(*claim.notes, rate))
