"""Find why one test is flaky, by varying one input at a time."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from pytest_flakedetect.detection.evidence import Sighting, sightings
from pytest_flakedetect.diagnosis.lab import Lab, Setup, failed_as, passed
from pytest_flakedetect.diagnosis.leftovers import Leftovers
from pytest_flakedetect.diagnosis.proof import Claim, Prover, race
from pytest_flakedetect.diagnosis.search import minimise
from pytest_flakedetect.engine.jobs import FAMILY_SIZE, Disk, JobResult, family
from pytest_flakedetect.model import Cause, Execution, Seeds

FIRST_LOOK = 3
RATE_TRIALS = 12
MOST_FRESH_TRIALS = 60


@dataclass
class Subject:
    """A flaky test, and what is known of it so far."""

    test: str
    smallest: Sighting  # its shortest reproduction
    passes: Sequence[Sighting]
    failure_text: str = ""
    guesses: list[tuple[str, ...]] = field(default_factory=list)
    alone: list[Execution | None] = field(default_factory=list)
    reproduced: bool = False
    suspect_files: Sequence[str] = ()


class CauseFinder:
    def __init__(
        self,
        lab: Lab,
        prover: Prover,
        subject: Subject,
        fingerprints: dict[str, str],
        leftovers: Leftovers | None,
    ) -> None:
        self._lab = lab
        self._prover = prover
        self._subject = subject
        self._test = subject.test
        self._fingerprints = fingerprints
        self._leftovers = leftovers
        self._alone = Setup((), subject.smallest.seeds)

    def find(self, effort: int = 1) -> Claim | None:
        """`effort` multiplies the trials spent on a failure that is slow to come back."""
        looks = self._look_alone(FIRST_LOOK * effort)
        if self._is_mixed():
            return self._by_chance()
        if all(map(passed, looks)):
            claim = self._pollution(effort)
        elif looks[-1] is not None and looks[-1].failure is not None:
            self._subject.reproduced = True
            self._fingerprints[self._test] = looks[-1].failure.fingerprint
            claim = self._failure_alone()
        else:
            return None
        if claim is None:
            self._look_alone(RATE_TRIALS if self._lab.engine.forking else FIRST_LOOK)
        # Forks share what was drawn at import, so only fresh interpreters show that chance.
        return claim or (self._by_chance() if self._is_mixed() or effort > 1 else None)

    def _fails(self, setup: Setup, tries: int = 1) -> bool:
        for _ in range(tries):
            result = self._lab.attempt(setup, self._test)
            if failed_as(result.last(self._test), self._fingerprints[self._test]):
                self._subject.reproduced = True
                self._keep_if_smaller(result)
                return True
        return False

    def _keep_if_smaller(self, result: JobResult) -> None:
        for sighting in sightings(result.traces, self._test):
            if sighting.place < self._subject.smallest.place:
                self._subject.smallest = sighting

    def _guessed_tests(self) -> list[tuple[str, ...]]:
        others = self._lab.suite.cases.keys() - {self._test}
        return [guess for guess in self._subject.guesses if set(guess) <= others][:8]

    def _passes(self, setup: Setup) -> bool:
        return passed(self._lab.trial(setup, self._test))

    def _proved(self, claim: Claim) -> Claim | None:
        return self._prover.prove(claim, [self._test]).get(self._test)

    def _look_alone(self, trials: int) -> list[Execution | None]:
        looks = self._subject.alone
        for _ in range(trials):
            if not self._is_mixed():
                looks.append(self._lab.trial(self._alone, self._test))
        return looks

    def _is_mixed(self) -> bool:
        looks = self._subject.alone
        return any(map(passed, looks)) and any(each and each.failure for each in looks)

    def _by_chance(self) -> Claim | None:
        """See it pass and fail alone, as the replay command would run it."""
        lab, test = self._lab, self._test
        exact = replace(self._alone, imports=())
        looks = self._subject.alone
        while lab.engine.forking and len(looks) < RATE_TRIALS:
            looks.append(lab.trial(self._alone, test))
        mixed = self._is_mixed()
        self._subject.reproduced |= mixed
        looks = looks if mixed else []
        fresh: list[Execution | None] = []
        while len(fresh) < (MOST_FRESH_TRIALS if mixed else RATE_TRIALS):
            jobs = [lab.job(exact, [test]) for _ in range(2)]
            lab.engine.prepare(jobs)
            fresh += [lab.run(job).last(test) for job in jobs]
            if any(map(passed, fresh)) and any(each and each.failure for each in fresh):
                failures = sum(bool(each and each.failure) for each in looks + fresh)
                rate = f"the replay failed in {failures} of {len(looks + fresh)} trials"
                return Claim(Cause.NONDETERMINISTIC, exact, exact, notes=(rate,))
        return None

    def _pollution(self, effort: int) -> Claim | None:
        subject, suite = self._subject, self._lab.suite
        before = subject.smallest.before

        def after(tests: Sequence[str]) -> Setup:
            return replace(self._alone, before=tuple(tests))

        guess = next((g for g in self._guessed_tests() if self._fails(after(g))), None)
        if guess is None and not (before and self._fails(after(before), tries=2 + effort)):
            return None
        culprits = minimise(guess or before, lambda tests: self._fails(after(tests)), [before[-1:]])
        if not all(self._fails(after(culprits)) for _ in range(2)):
            self._look_alone(RATE_TRIALS)
            if self._is_mixed():
                return None
            rate = (1 + sum(self._fails(after(culprits)) for _ in range(10))) / 12
            tries = math.ceil(math.log(0.01) / math.log(1 - rate))
            culprits = minimise(culprits, lambda tests: self._fails(after(tests), tries))
        # A culprit brings the tests that it needs, and one of those may be the real one.
        if len(culprits) == 1:
            carried = suite.ending_with((), culprits[0])[:-1]
            culprits = next(((t,) for t in carried[:20] if self._fails(after([t]))), culprits)
        return self._proved(Claim(Cause.POLLUTED, after(culprits), self._alone, culprits))

    def _failure_alone(self) -> Claim | None:
        explanations: list[Callable[[], Claim | None]] = [
            self._seed_dependence,
            self._leftover_files,
            self._missing_state,
            self._import_pollution,
        ]
        for explain in explanations:
            if claim := explain():
                return claim
        return None

    def _passing_seeds(self) -> Iterator[Seeds]:
        mine = self._alone.seeds
        others = dict.fromkeys(each.seeds for each in self._subject.passes if each.seeds != mine)
        near = [seeds for seeds in others if seeds.hash == mine.hash][:2]
        yield from near
        yield from [seeds for seeds in others if seeds.hash != mine.hash][:2]

    def _seed_dependence(self) -> Claim | None:
        bad = self._alone.seeds
        good = next((s for s in self._passing_seeds() if self._passes(Setup((), s))), None)
        if good is None:
            return None
        if good.hash != bad.hash:
            mixed = Seeds(good.hash, bad.random)
            if self._passes(Setup((), mixed)):
                return self._proved(Claim(Cause.HASH_SEED, self._alone, Setup((), mixed)))
            # A neighbouring seed shares the interpreter, which makes the proof far cheaper.
            first = family(bad.random) * FAMILY_SIZE
            near = [Seeds(bad.hash, first + number) for number in range(8)]
            near.append(Seeds(bad.hash, good.random))
            found = next((seeds for seeds in near if self._passes(Setup((), seeds))), None)
            bad, good = (bad, found) if found else (mixed, good)
        return self._proved(Claim(Cause.RANDOM_SEED, Setup((), bad), Setup((), good)))

    def _missing_state(self) -> Claim | None:
        helped = [each for each in self._subject.passes if each.place]
        for sighting in sorted(helped, key=lambda each: each.place)[:3]:
            alone = Setup((), sighting.seeds)

            def helps(tests: tuple[str, ...], alone: Setup = alone) -> bool:
                return self._passes(replace(alone, before=tests))

            if helps(sighting.before) and self._fails(alone):
                setters = minimise(sighting.before, helps, self._guessed_tests())
                control = replace(alone, before=setters)
                return self._proved(Claim(Cause.BRITTLE, alone, control, setters))
        return None

    def _import_pollution(self) -> Claim | None:
        suite, own = self._lab.suite, replace(self._alone, imports=())
        others = [file for file in suite.collected_files if file != suite.cases[self._test].file]
        if not others or not self._passes(own):
            return None

        def harms(files: tuple[str, ...]) -> bool:
            trial = self._lab.trial(replace(own, imports=files), self._test)
            return failed_as(trial, self._fingerprints[self._test])

        files = minimise(others, harms, [g for g in self._subject.guesses if g[0] in others])
        return self._proved(Claim(Cause.POLLUTED, replace(own, imports=files), own, files))

    def _leftover_files(self) -> Claim | None:
        lab, test, leftovers = self._lab, self._test, self._leftovers
        if leftovers is None:
            return None
        candidates = leftovers.candidates(lab.engine.made_files, self._subject.failure_text)

        text = self._subject.failure_text
        named = [path for path in candidates if os.path.basename(path) in text]
        self._subject.suspect_files = list(map(leftovers.shown, named))

        def without(paths: Sequence[str], setup: Setup = self._alone) -> JobResult:
            return lab.attempt(replace(setup, disk=Disk(tuple(paths))), test)

        if not candidates or not passed(without(candidates).last(test)):
            return None
        # In a copy, installed code lies outside the rootdir, which moves a failure's location.
        with_them = without(()).last(test)
        if with_them is None or with_them.failure is None:
            return None
        self._fingerprints[test] = with_them.failure.fingerprint
        paths = minimise(candidates, lambda some: passed(without(some).last(test)))

        def pair(setup: Setup = self._alone) -> tuple[set[str], set[str]]:
            in_turn = self._prover.in_turn
            return in_turn(lambda: without((), setup), lambda: without(paths, setup), [test])

        exact = replace(self._alone, imports=())
        if not race(pair, {test}, patient=False) or not all(pair(exact)):
            return None
        note = "the replay fails while those files exist; on a clean checkout, run it twice"
        state = tuple(map(leftovers.shown, paths))
        return Claim(Cause.LEFTOVER_FILES, exact, exact, state=state, notes=(note,))
