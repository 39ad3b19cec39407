"""The experiment that turns a suspicion into a cause: a setup that fails beside one that passes."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from pytest_flakedetect.diagnosis.lab import Lab, Setup, failed_as, passed
from pytest_flakedetect.diagnosis.search import minimise
from pytest_flakedetect.engine.jobs import JobResult, family
from pytest_flakedetect.model import Cause

# Whatever a test's own failure rate, luck gives a false cause at most 1 time in 4,096 by each
# rule: 6 pairs that all split the right way (1/4 each), or 12 failures before the control's
# first (1/2 each).
PERFECT_PAIRS = 6
UNANSWERED_FAILURES = 12
MOST_PAIRS = 150


@dataclass(frozen=True)
class Claim:
    cause: Cause
    failing: Setup
    control: Setup
    culprits: tuple[str, ...] = ()
    state: tuple[str, ...] = ()
    caches: tuple[str, ...] = ()  # among the state
    notes: tuple[str, ...] = ()

    def importing(self, imports: tuple[str, ...] | None) -> Claim:
        failing, control = (replace(s, imports=imports) for s in (self.failing, self.control))
        return replace(self, failing=failing, control=control)


def race(
    pair: Callable[[], tuple[set[str], set[str]]], tests: set[str], patient: bool
) -> dict[str, tuple[int, int]]:
    """Run pairs of trials. Each gives the tests that failed, and those that passed the control.

    Returns the failures and trials of each test that is proved.
    """
    failures: Counter[str] = Counter()
    proved = {}
    left = set(tests)
    for pairs in range(1, MOST_PAIRS + 1):
        if not left:
            break
        failed, controlled = pair()
        left &= controlled if patient else controlled & failed
        failures.update(failed)
        for test in sorted(left):
            perfect = failures[test] == pairs == PERFECT_PAIRS
            if perfect or failures[test] == UNANSWERED_FAILURES:
                proved[test] = (failures[test], pairs)
                left.remove(test)
            elif pairs >= 20 and failures[test] * MOST_PAIRS < pairs * UNANSWERED_FAILURES:
                left.remove(test)
    return proved


class Prover:
    def __init__(self, lab: Lab, fingerprints: Mapping[str, str], rng: random.Random) -> None:
        self._lab = lab
        self._fingerprints = fingerprints
        self._rng = rng

    def in_turn(
        self, failing: Callable[[], JobResult], control: Callable[[], JobResult], tests: list[str]
    ) -> tuple[set[str], set[str]]:
        # In a fixed order, a test that fails on every other run would look caused.
        if self._rng.random() < 0.5:
            bad, good = failing(), control()
        else:
            good, bad = control(), failing()
        bad_ends, good_ends = ({each.test: each for each in r.executions} for r in (bad, good))
        return (
            {test for test in tests if failed_as(bad_ends.get(test), self._fingerprints[test])},
            {test for test in tests if passed(good_ends.get(test))},
        )

    def _pair(self, claim: Claim, tests: list[str], fresh: bool) -> tuple[set[str], set[str]]:
        lab = self._lab
        bad, good = (lab.job(setup, tests, fresh) for setup in (claim.failing, claim.control))
        if bad.needs_own_interpreter and lab.seconds_left > 0:
            lab.engine.prepare([bad, good])
        return self.in_turn(lambda: lab.run(bad), lambda: lab.run(good), tests)

    def prove(self, claim: Claim, tests: list[str]) -> dict[str, Claim]:
        """The tests of which the claim is true, each with the setup that a replay should use."""
        patient = len(tests) == 1
        one, other = claim.failing.seeds, claim.control.seeds
        # Forks of one interpreter share its luck, so interpreters are compared by new ones only.
        apart = one.hash != other.hash or family(one.random) != family(other.random)
        if claim.failing.imports is not None:
            exact = claim
        elif apart:
            exact = self._as_replayed(claim, tests, tries=1) or claim
        else:
            rates = race(lambda: self._pair(claim, tests, False), set(tests), patient)
            return self._confirm_fresh(claim, rates)
        rates = race(lambda: self._pair(exact, tests, True), set(tests), patient)
        return {test: _with_rate(exact, *rate) for test, rate in rates.items()}

    def _confirm_fresh(self, claim: Claim, rates: dict[str, tuple[int, int]]) -> dict[str, Claim]:
        tests = [test for test in self._lab.suite.ids if test in rates]
        if len(tests) > 1:
            exact = self._own_files(claim)
            failed, controlled = self._pair(exact, tests, True)
            return dict.fromkeys(failed & controlled, exact)
        for test, (failures, trials) in rates.items():
            tries = 1 if failures == trials else 5 * trials // failures
            if confirmed := self._as_replayed(claim, tests, tries):
                return {test: _with_rate(confirmed, failures, trials)}
        return {}

    def _own_files(self, claim: Claim) -> Claim:
        return claim.importing(self._lab.suite.files(claim.failing.before + claim.control.before))

    def _as_replayed(self, claim: Claim, tests: list[str], tries: int) -> Claim | None:
        """The claim in fresh interpreters, with as few files collected as will show it."""

        def shows(candidate: Claim) -> bool:
            return any(set.intersection(*self._pair(candidate, tests, True)) for _ in range(tries))

        narrow = self._own_files(claim)
        if shows(narrow):
            return narrow
        if not shows(claim):
            return None
        own = {*(narrow.failing.imports or ()), *self._lab.suite.files(tests)}
        others = [file for file in self._lab.suite.collected_files if file not in own]
        needed = minimise(others, lambda files: shows(claim.importing((*sorted(own), *files))))
        note = f"it shows only when {', '.join(needed)} is imported too"
        wide = claim.importing((*sorted(own), *needed))
        return replace(wide, notes=(*claim.notes, note)) if needed else narrow


def _with_rate(claim: Claim, failures: int, trials: int) -> Claim:
    if failures == trials:
        return claim
    return replace(
        claim, notes=(*claim.notes, f"the replay failed in {failures} of {trials} trials")
    )
