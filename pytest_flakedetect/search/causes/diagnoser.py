"""Diagnose many flaky tests within one allowance, sharing what each search finds."""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.judge import Sighting
from pytest_flakedetect.lab import leaks
from pytest_flakedetect.lab.lab import Lab, OutOfBudget, failed_as, passed, passes_in
from pytest_flakedetect.lab.proof import Difference, Prover
from pytest_flakedetect.lab.shrink import minimise, one_by_one
from pytest_flakedetect.model import Cause, Outcome, Setup
from pytest_flakedetect.search.causes.finder import CauseFinder, FlakyTest
from pytest_flakedetect.search.watching import leaked

_SHAREABLE = (Cause.POLLUTED, Cause.BRITTLE, HASH_SEED)
# A second look at the tests that the first left open tries this much harder.
_EFFORTS = (1, 30)


class Diagnoser:
    def __init__(self, lab: Lab) -> None:
        self.differences: dict[str, Difference] = {}
        self.cut_short: set[str] = set()
        self.known_culprits: list[tuple[str, ...]] = []
        self.current = ""
        self._lab = lab
        self._leaked = leaked(lab)
        self._fingerprints: dict[str, str] = {}
        self._flaky_tests: dict[str, FlakyTest] = {}

    def diagnose(self, flaky_tests: Sequence[FlakyTest]) -> None:
        lab = self._lab
        allowance, deadline = limits = lab.allowance, lab.deadline
        self._flaky_tests = {flaky.test: flaky for flaky in flaky_tests}
        self._fingerprints |= {each.test: each.smallest.failure.fingerprint for each in flaky_tests}
        for effort in _EFFORTS:
            waiting = [each for each in flaky_tests if each.test not in self.differences]
            for place, flaky in enumerate(waiting):
                if flaky.test in self.differences:
                    continue
                # No one test may starve the rest, but an even share is too little for most.
                share = max(min(1.0, 3 / (len(waiting) - place)), 0.5 if effort == 1 else 0.0)
                now = time.monotonic()
                lab.allowance = lab.work + (allowance - lab.work) * share
                lab.deadline = deadline and now + (deadline - now) * share
                difference = self._find(flaky, effort)
                lab.allowance, lab.deadline = math.inf, deadline
                with contextlib.suppress(OutOfBudget):
                    if difference is not None:
                        self._accept(flaky.test, difference)
                        self._try_on_others(difference)
        lab.allowance, lab.deadline = limits

    def _find(self, flaky: FlakyTest, effort: int) -> Difference | None:
        test = self.current = flaky.test
        suspects = leaks.suspects(self._leaked, self._words_of(test))
        flaky.guesses = [*self.known_culprits[-5:][::-1], *((each,) for each in suspects[:3])]
        finder = CauseFinder(self._lab, flaky, self._fingerprints)
        try:
            difference = finder.find(effort if self._lab.engine.forking else min(effort, 5))
        except OutOfBudget:
            self.cut_short.add(test)
            return None
        self.cut_short.discard(test)
        return difference

    def _accept(self, test: str, difference: Difference) -> None:
        self.differences[test] = difference
        self.cut_short.discard(test)
        if difference.culprits and difference.culprits not in self.known_culprits:
            self.known_culprits.append(difference.culprits)

    def _words_of(self, test: str) -> set[str]:
        message = self._flaky_tests[test].smallest.failure.message
        return {*self._lab.project.mentions(test), *re.findall(r"\w+", message[:300])}

    def _try_on_others(self, proved: Difference) -> None:
        """One batch of trials serves every other test that has the same cause."""
        lab = self._lab
        by_import = proved.failing.imports != proved.control.imports
        difference = replace(proved if by_import else proved.importing(None), notes=(), state=())
        unexplained = self._flaky_tests.keys() - self.differences.keys() - set(difference.culprits)
        others = [test for test in lab.suite.ids if test in unexplained]
        if not others or difference.cause not in _SHAREABLE:
            return
        tests = self._failing_in([lab.job(difference.failing, others)], others)
        # Most that merely fail here have another cause, which their control shows at once.
        passing = passes_in(lab.run(lab.job(difference.control, tests))) if tests else ()
        tests = [test for test in tests if test in passing]
        # On its own as well, and without the others' files, as its replay command will run it.
        tests = self._failing_in([lab.job(difference.failing, [test]) for test in tests], tests)
        by_file = defaultdict(list)
        for test in tests:
            by_file[lab.suite.cases[test].file].append(test)
        if len(by_file) > 1:
            narrow = replace(difference.failing, imports=difference.failing.imports or ())
            tests = self._failing_in([lab.job(narrow, each) for each in by_file.values()], tests)
        confirmed = Prover(lab, self._fingerprints).prove(difference, tests) if tests else {}
        for test, each in confirmed.items():
            if self._needs_every_culprit(test, difference):
                self._accept(test, each)

    def _failing_in(self, jobs: Sequence[Job], tests: Sequence[str]) -> list[str]:
        ends = {t: end for result in self._lab.run_all(jobs) for t, end in result.ends.items()}
        return [test for test in tests if failed_as(ends.get(test), self._fingerprints[test])]

    def _needs_every_culprit(self, test: str, difference: Difference) -> bool:
        before = difference.failing.tests
        parts = [before[:n] + before[n + 1 :] for n in range(len(before))] if before[1:] else []
        return all(
            passed(self._lab.trial(replace(difference.failing, tests=p), test)) for p in parts
        )

    def explain_skip(self, test: str, sighting: Sighting) -> tuple[str, ...]:
        """The tests after which this one is skipped although it passes alone, if there are any."""
        lab, alone = self._lab, Setup((), sighting.conditions)

        def skips(before: tuple[str, ...]) -> bool:
            execution = lab.trial(replace(alone, tests=before), test)
            return execution is not None and execution.outcome is Outcome.SKIPPED

        if not passed(lab.trial(alone, test)) or not skips(sighting.before):
            return ()
        known = [each for each in self.known_culprits if set(each) <= set(sighting.before)]
        culprits = minimise(sighting.before, one_by_one(skips), known)
        proved = lab.compare(test, lambda: skips(culprits), lambda: lab.attempt(alone, test))
        return culprits if proved else ()
