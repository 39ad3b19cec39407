"""Prove a cause, and find the smallest setup that a replay needs to show it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_flakedetect import factors
from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.lab.compare import MOST_PAIRS, PERFECT_PAIRS, Side
from pytest_flakedetect.lab.lab import Lab, failed_as, passes_in
from pytest_flakedetect.lab.shrink import minimise, one_by_one
from pytest_flakedetect.model import Conditions, Failure, Note, Setup
from pytest_flakedetect.notes import NeedsImports, Rate


@dataclass(frozen=True)
class Difference:
    """Two setups that differ in one cause. It is a guess until `Prover` returns it."""

    cause: str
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
    def needs_fresh_interpreters(self) -> bool:
        """Its sides cannot share an interpreter, and forks of one share its memory addresses."""
        one, other = (factors.start_key(each.conditions) for each in (self.failing, self.control))
        return one != other

    def importing(self, imports: tuple[str, ...] | None) -> Difference:
        failing, control = (replace(s, imports=imports) for s in (self.failing, self.control))
        return replace(self, failing=failing, control=control)


class Prover:
    def __init__(self, lab: Lab, fingerprints: Mapping[str, str]) -> None:
        self._lab = lab
        self._fingerprints = fingerprints
        self._seen: dict[str, Failure | None] = {}

    def _sides(self, difference: Difference, tests: Sequence[str], anew: bool) -> tuple[Side, Side]:
        lab = self._lab
        jobs = [
            replace(
                lab.job(setup, tests, fresh=anew and difference.needs_fresh_interpreters), anew=anew
            )
            for setup in (difference.failing, difference.control)
        ]
        started: list[Job] = []

        def start(job: Job) -> Job:
            if job.needs_own_interpreter and not started and lab.has_time:
                lab.engine.prepare(jobs)  # both of a pair start side by side
                started.extend(jobs)
            del started[-1:]
            return job

        def failing() -> list[str]:
            ends = lab.run(start(jobs[0])).ends
            failed = [test for test in tests if failed_as(ends.get(test), self._fingerprints[test])]
            self._seen |= {test: ends[test].failure for test in failed}
            return failed

        return failing, lambda: passes_in(lab.run(start(jobs[1])))

    def _split(self, difference: Difference, tests: Sequence[str]) -> set[str]:
        """The tests that show the difference in one pair of fresh interpreters."""
        return set.intersection(
            *self._lab.comparison(tests).pair(*self._sides(difference, tests, True))
        )

    def _compare(
        self, difference: Difference, tests: Sequence[str], anew: bool
    ) -> dict[str, tuple[int, int]]:
        # Swapping the trial and the control leaves the comparison's error rate as it is.
        sides = self._sides(difference, tests, anew)
        if difference.certain:
            sides = sides[::-1]
        comparison = self._lab.comparison(tests)
        proved = comparison.run(
            *sides, most_pairs=PERFECT_PAIRS if tests[1:] else MOST_PAIRS
        ).proved
        return dict.fromkeys(proved, (1, 1)) if difference.certain else proved

    def prove(self, difference: Difference, tests: Sequence[str]) -> dict[str, Difference]:
        """The tests that show the difference, each with the setup that a replay should use."""
        proved = self._prove(difference, tests)
        return {test: replace(each, failure=self._seen.get(test)) for test, each in proved.items()}

    def _prove(self, difference: Difference, tests: Sequence[str]) -> dict[str, Difference]:
        if difference.failing.imports is not None:
            exact = difference
        elif difference.needs_fresh_interpreters:
            exact = self._as_replayed(difference, tests, tries=1) or difference
        else:
            return self._confirm_fresh(difference, self._compare(difference, tests, False))
        rates = self._compare(exact, tests, True)
        return {test: _with_rate(exact, *rate) for test, rate in rates.items()}

    def _confirm_fresh(
        self, difference: Difference, rates: dict[str, tuple[int, int]]
    ) -> dict[str, Difference]:
        tests = [test for test in self._lab.suite.ids if test in rates]
        if len(tests) > 1:
            exact = self._own_files(difference)
            return dict.fromkeys(self._split(exact, tests), exact)
        for test, (failures, pairs) in rates.items():
            tries = 1 + difference.certain if failures == pairs else 5 * pairs // failures
            if confirmed := self._as_replayed(difference, tests, tries):
                return {test: _with_rate(confirmed, failures, pairs)}
        return {}

    def _own_files(self, difference: Difference) -> Difference:
        return difference.importing(
            self._lab.suite.files(difference.failing.tests + difference.control.tests)
        )

    def _as_replayed(
        self, difference: Difference, tests: Sequence[str], tries: int
    ) -> Difference | None:
        """The difference in fresh interpreters, with as few files collected as will show it."""

        def shows(candidate: Difference) -> bool:
            return any(self._split(candidate, tests) for _ in range(tries))

        narrow, suite = self._own_files(difference), self._lab.suite
        if shows(narrow):
            return narrow
        own = sorted({*(narrow.failing.imports or ()), *suite.files(tests)})
        others = [file for file in suite.collected_files if file not in own]
        if not others or not shows(difference):
            return None
        needed = minimise(
            others, one_by_one(lambda files: shows(difference.importing((*own, *files))))
        )
        notes = (*difference.notes, NeedsImports(needed))
        return replace(difference.importing((*own, *needed)), notes=notes)


def _with_rate(difference: Difference, failures: int, pairs: int) -> Difference:
    rate = Rate(failures, pairs)
    return difference if failures == pairs else replace(difference, notes=(*difference.notes, rate))
