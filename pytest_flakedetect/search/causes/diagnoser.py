"""Diagnose many flaky tests within one allowance, sharing what each search finds."""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_flakedetect.engine.jobs import Leak
from pytest_flakedetect.judge import Sighting
from pytest_flakedetect.lab import leaks
from pytest_flakedetect.lab.compare import PERFECT_PAIRS
from pytest_flakedetect.lab.lab import Setup, Spent, Trials, failed_as, passed, passes_in
from pytest_flakedetect.lab.proof import Claim, Prover
from pytest_flakedetect.lab.shrink import minimise, one_by_one
from pytest_flakedetect.model import Cause, Outcome
from pytest_flakedetect.search.causes.finder import CauseFinder, Subject
from pytest_flakedetect.search.causes.leftovers import Leftovers

_SHAREABLE = (Cause.POLLUTED, Cause.BRITTLE, Cause.HASH_SEED)
# A second look at the tests that the first left open tries this much harder.
_EFFORTS = (1, 30)


class Diagnoser:
    def __init__(
        self,
        trials: Trials,
        mentions: leaks.Mentions = lambda test: (),
        leaked: Mapping[str, Sequence[Leak]] | None = None,
        leftovers: Leftovers | None = None,
    ) -> None:
        self.claims: dict[str, Claim] = {}
        self.cut_short: set[str] = set()
        self.known_culprits: list[tuple[str, ...]] = []
        self.current = ""
        self._trials = trials
        self._mentions = mentions
        self._leaked = leaked or {}
        self._leftovers = leftovers
        self._fingerprints: dict[str, str] = {}
        self._subjects: dict[str, Subject] = {}

    def diagnose(self, subjects: Sequence[Subject]) -> None:
        trials = self._trials
        allowance, deadline = limits = trials.allowance, trials.deadline
        self._subjects = {subject.test: subject for subject in subjects}
        self._fingerprints |= {each.test: each.smallest.failure.fingerprint for each in subjects}
        for effort in _EFFORTS:
            waiting = [each for each in subjects if each.test not in self.claims]
            for place, subject in enumerate(waiting):
                if subject.test in self.claims:
                    continue
                # No one test may starve the rest, but an even share is too little for most.
                share = max(min(1.0, 3 / (len(waiting) - place)), 0.5 if effort == 1 else 0.0)
                now = time.monotonic()
                trials.allowance = trials.work + (allowance - trials.work) * share
                trials.deadline = deadline and now + (deadline - now) * share
                claim = self._find(subject, effort)
                trials.allowance, trials.deadline = math.inf, deadline
                with contextlib.suppress(Spent):
                    if claim is not None:
                        self._accept(subject.test, claim)
                        self._try_on_others(claim)
        trials.allowance, trials.deadline = limits

    def _find(self, subject: Subject, effort: int) -> Claim | None:
        test = self.current = subject.test
        suspects = leaks.suspects(self._leaked, self._words_of(test))
        subject.guesses = [*self.known_culprits[-5:][::-1], *((each,) for each in suspects[:3])]
        finder = CauseFinder(self._trials, subject, self._fingerprints, self._leftovers)
        try:
            claim = finder.find(effort if self._trials.engine.forking else min(effort, 5))
        except Spent:
            self.cut_short.add(test)
            return None
        self.cut_short.discard(test)
        return claim

    def _accept(self, test: str, claim: Claim) -> None:
        self.claims[test] = claim
        self.cut_short.discard(test)
        if claim.culprits and claim.culprits not in self.known_culprits:
            self.known_culprits.append(claim.culprits)

    def _words_of(self, test: str) -> set[str]:
        message = self._subjects[test].smallest.failure.message
        return {*self._mentions(test), *re.findall(r"\w+", message[:300])}

    def _try_on_others(self, proved: Claim) -> None:
        """One batch of trials serves every other test in a file that has the same cause."""
        trials = self._trials
        by_import = proved.failing.imports != proved.control.imports
        claim = replace(proved if by_import else proved.importing(None), notes=(), state=())
        unexplained = self._subjects.keys() - self.claims.keys() - set(claim.culprits)
        others = [test for test in trials.suite.ids if test in unexplained]
        if not others or claim.cause not in _SHAREABLE:
            return
        ends = trials.run(trials.job(claim.failing, others)).ends
        by_file = defaultdict(list)
        for test in others:
            fingerprint = self._fingerprints[test]
            # On its own as well, because that is what its replay command will run.
            if failed_as(ends.get(test), fingerprint) and failed_as(
                trials.trial(claim.failing, test), fingerprint
            ):
                by_file[trials.suite.cases[test].file].append(test)
        for group in by_file.values():
            # Most that merely fail here have another cause, which their control shows at once.
            passing = passes_in(trials.run(trials.job(claim.control, group)))
            if tests := [test for test in group if test in passing]:
                for test, confirmed in (
                    Prover(trials, self._fingerprints).prove(claim, tests).items()
                ):
                    if self._needs_every_culprit(test, claim):
                        self._accept(test, confirmed)

    def _needs_every_culprit(self, test: str, claim: Claim) -> bool:
        before = claim.failing.before
        parts = [before[:n] + before[n + 1 :] for n in range(len(before))] if before[1:] else []
        return all(
            passed(self._trials.trial(replace(claim.failing, before=p), test)) for p in parts
        )

    def explain_skip(self, test: str, sighting: Sighting) -> tuple[str, ...]:
        """The tests after which this one is skipped although it passes alone, if there are any."""
        trials, alone = self._trials, Setup((), sighting.conditions)

        def skips(before: tuple[str, ...]) -> bool:
            execution = trials.trial(replace(alone, before=before), test)
            return execution is not None and execution.outcome is Outcome.SKIPPED

        if not passed(trials.trial(alone, test)) or not skips(sighting.before):
            return ()
        known = [each for each in self.known_culprits if set(each) <= set(sighting.before)]
        culprits = minimise(sighting.before, one_by_one(skips), known)
        comparison = trials.comparison([test]).run(
            lambda: [test] * skips(culprits),
            lambda: passes_in(trials.attempt(alone, test)),
            most_pairs=PERFECT_PAIRS,
        )
        return culprits if comparison.proved else ()
