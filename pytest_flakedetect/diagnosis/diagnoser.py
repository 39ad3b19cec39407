"""Diagnose many flaky tests within one budget, sharing what each search finds."""

from __future__ import annotations

import contextlib
import random
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_flakedetect.detection.evidence import Sighting
from pytest_flakedetect.diagnosis import leaks
from pytest_flakedetect.diagnosis.causes import CauseFinder, Subject
from pytest_flakedetect.diagnosis.lab import Lab, OutOfTime, Setup, failed_as, passed
from pytest_flakedetect.diagnosis.leftovers import Leftovers
from pytest_flakedetect.diagnosis.proof import Claim, Prover
from pytest_flakedetect.diagnosis.search import minimise
from pytest_flakedetect.engine.jobs import Change, Job
from pytest_flakedetect.model import Cause, Outcome, Seeds

_SHAREABLE = (Cause.POLLUTED, Cause.BRITTLE, Cause.HASH_SEED)
# A second look at the tests that the first left open tries this much harder.
_EFFORTS = (1, 30)


class Diagnoser:
    def __init__(
        self,
        lab: Lab,
        rng: random.Random,
        words: leaks.Words = lambda test: (),
        leaked: Mapping[str, Sequence[Change]] | None = None,
        leftovers: Leftovers | None = None,
    ) -> None:
        self.claims: dict[str, Claim] = {}
        self.out_of_time: set[str] = set()
        self.known_culprits: list[tuple[str, ...]] = []
        self.current = ""
        self._lab = lab
        self._words = words
        self._leaked = leaked or {}
        self._leftovers = leftovers
        self._fingerprints: dict[str, str] = {}
        self._prover = Prover(lab, self._fingerprints, rng)
        self._subjects: dict[str, Subject] = {}
        self._watched: dict[tuple[str, ...], list[Change]] = {}

    def diagnose(self, subjects: Sequence[Subject]) -> None:
        lab, deadline = self._lab, self._lab.deadline
        self._subjects = {subject.test: subject for subject in subjects}
        self._fingerprints |= {each.test: each.smallest.failure.fingerprint for each in subjects}
        for effort in _EFFORTS:
            waiting = [each for each in subjects if each.test not in self.claims]
            for place, subject in enumerate(waiting):
                if subject.test not in self.claims:
                    # No one test may starve the rest, but an even share is too little for most.
                    share = min(1.0, 3 / (len(waiting) - place))
                    share = max(share, 0.5) if effort == 1 else share
                    lab.deadline = time.monotonic() + (deadline - time.monotonic()) * share
                    self._diagnose_one(subject, effort, deadline)
        lab.deadline = deadline

    def _diagnose_one(self, subject: Subject, effort: int, deadline: float) -> None:
        test = self.current = subject.test
        suspects = leaks.suspects(self._leaked, self._words_of(test))
        subject.guesses = [*self.known_culprits[-5:][::-1], *((each,) for each in suspects[:3])]
        if not self._lab.engine.forking:
            effort = min(effort, 5)
        finder = CauseFinder(self._lab, self._prover, subject, self._fingerprints, self._leftovers)
        try:
            claim = finder.find(effort)
        except OutOfTime:
            self.out_of_time.add(test)
            return
        self.out_of_time.discard(test)
        if claim is not None:
            self._lab.deadline = deadline
            with contextlib.suppress(OutOfTime):
                self._accept(test, claim)
                if claim.cause in _SHAREABLE:
                    self._try_on_others(claim)

    def _accept(self, test: str, claim: Claim) -> None:
        self.claims[test] = claim
        self.out_of_time.discard(test)
        if claim.culprits and claim.culprits not in self.known_culprits:
            self.known_culprits.append(claim.culprits)
        if culprits := claim.failing.before or claim.control.before:
            changes = self._changes_left_by(culprits, claim.failing.seeds)
            likeliest = leaks.likeliest(changes, self._words_of(test))
            self.claims[test] = replace(
                claim,
                state=tuple(change.name for change in likeliest),
                caches=tuple(change.name for change in likeliest if change.kind == "cache"),
            )

    def _words_of(self, test: str) -> set[str]:
        message = self._subjects[test].smallest.failure.message
        return {*self._words(test), *re.findall(r"\w+", message[:300])}

    def _changes_left_by(self, tests: tuple[str, ...], seeds: Seeds) -> list[Change]:
        if tests not in self._watched:
            result = self._lab.run(Job(self._lab.suite.arrange(tests), seeds, watch=True))
            changes = [change for test in tests for change in result.changes.get(test, ())]
            self._watched[tests] = [change for change in changes if change.kind != "draws"]
        return self._watched[tests]

    def _try_on_others(self, proved: Claim) -> None:
        """One batch of trials serves every other test in a file that has the same cause."""
        lab = self._lab
        by_import = proved.cause is Cause.POLLUTED and not proved.failing.before
        claim = replace(proved if by_import else proved.importing(None), notes=(), state=())
        others = [
            test
            for test in lab.suite.ids
            if test in self._subjects and test not in self.claims and test not in claim.culprits
        ]
        if not others:
            return
        batch = replace(lab.job(claim.failing, others), carry_on=True)
        ends = {each.test: each for each in lab.run(batch).executions}
        by_file = defaultdict(list)
        for test in others:
            fingerprint = self._fingerprints[test]
            # On its own as well, because that is what its replay command will run.
            if failed_as(ends.get(test), fingerprint) and failed_as(
                lab.trial(claim.failing, test), fingerprint
            ):
                by_file[lab.suite.cases[test].file].append(test)
        for tests in by_file.values():
            # Most that merely fail here have another cause, which their control shows at once.
            controls = {e.test: e for e in lab.run(lab.job(claim.control, tests)).executions}
            tests = [test for test in tests if passed(controls.get(test))]
            for test, confirmed in (self._prover.prove(claim, tests) if tests else {}).items():
                if self._needs_every_culprit(test, claim):
                    self._accept(test, confirmed)

    def _needs_every_culprit(self, test: str, claim: Claim) -> bool:
        lab, before = self._lab, claim.failing.before
        parts = [before[:n] + before[n + 1 :] for n in range(len(before))] if before[1:] else []
        return all(passed(lab.trial(replace(claim.failing, before=part), test)) for part in parts)

    def explain_skip(self, test: str, sighting: Sighting) -> tuple[str, ...]:
        """The tests after which this one is skipped although it passes alone, if there are any."""
        lab = self._lab

        def skips(before: tuple[str, ...]) -> bool:
            execution = lab.trial(Setup(before, sighting.seeds), test)
            return execution is not None and execution.outcome is Outcome.SKIPPED

        def is_sound(culprits: tuple[str, ...]) -> bool:
            alone = Setup((), sighting.seeds)
            return all(skips(culprits) and passed(lab.trial(alone, test)) for _ in range(6))

        if not passed(lab.trial(Setup((), sighting.seeds), test)) or not skips(sighting.before):
            return ()
        known = [each for each in self.known_culprits if set(each) <= set(sighting.before)]
        culprits = minimise(sighting.before, skips, known)
        return culprits if is_sound(culprits) else ()
