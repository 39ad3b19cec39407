"""Find why one test is flaky, by varying one input at a time."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pytest_flakedetect import factors
from pytest_flakedetect.engine.jobs import JobResult
from pytest_flakedetect.judge import Sighting, sightings
from pytest_flakedetect.lab.lab import Lab, failed_as, passed
from pytest_flakedetect.lab.proof import Difference, Prover
from pytest_flakedetect.lab.shrink import minimise, one_by_one
from pytest_flakedetect.model import Cause, Conditions, Disk, Execution, Setup
from pytest_flakedetect.notes import NeedsFiles, Rate
from pytest_flakedetect.search.causes.left_by import left_by

FIRST_LOOK = 3
RATE_TRIALS = 12
MOST_FRESH_TRIALS = 60
Names = tuple[str, ...]


@dataclass
class FlakyTest:
    """A flaky test, and what is known of it so far."""

    test: str
    smallest: Sighting  # its failure after the fewest other tests
    passes: Sequence[Sighting]
    failure_text: str = ""
    guesses: list[Names] = field(default_factory=list)
    alone: list[Execution | None] = field(default_factory=list)
    reproduced: bool = False
    suspect_files: Names = ()


def _is_mixed(looks: Sequence[Execution | None]) -> bool:
    return any(map(passed, looks)) and any(each and each.failure for each in looks)


class CauseFinder:
    def __init__(
        self,
        lab: Lab,
        flaky: FlakyTest,
        fingerprints: dict[str, str],
    ) -> None:
        self._lab = lab
        self._flaky = flaky
        self._test = flaky.test
        self._fingerprints = fingerprints
        self._alone = Setup((), flaky.smallest.conditions)
        self._own_file = replace(self._alone, imports=())
        file = lab.suite.cases[flaky.test].file
        self._other_files = [each for each in lab.suite.collected_files if each != file]

    def find(self, effort: int = 1) -> Difference | None:
        """`effort` multiplies the trials spent on a failure that is slow to come back."""
        looks = self._look_alone(FIRST_LOOK * effort)
        if _is_mixed(looks):
            return self._by_chance()
        explanations: list[Callable[[], Difference | None]]
        if all(map(passed, looks)):
            explanations = [lambda: self._pollution(effort), self._missing_import]
        elif looks[-1] is not None and looks[-1].failure is not None:
            self._flaky.reproduced = True
            self._fingerprints[self._test] = looks[-1].failure.fingerprint
            explanations = [
                self._one_factor,
                self._leftover_files,
                self._missing_state,
                self._import_pollution,
            ]
        else:
            return None
        if difference := next(filter(None, (explain() for explain in explanations)), None):
            return difference
        self._look_alone(RATE_TRIALS if self._lab.engine.forking else FIRST_LOOK)
        # Forks share what was drawn at import, so only fresh interpreters show that chance.
        return self._by_chance() if _is_mixed(looks) or effort > 1 else None

    def _failed_in(self, result: JobResult) -> bool:
        if not failed_as(result.last(self._test), self._fingerprints[self._test]):
            return False
        self._flaky.reproduced = True
        for sighting in sightings(result.traces, self._test):
            if sighting.place < self._flaky.smallest.place and not sighting.trace.parallel:
                self._flaky.smallest = sighting
        return True

    def _passed_in(self, result: JobResult) -> bool:
        return passed(result.last(self._test))

    def _fails(self, setup: Setup, tries: int = 1) -> bool:
        return any(self._failed_in(self._lab.attempt(setup, self._test)) for _ in range(tries))

    def _passes(self, setup: Setup) -> bool:
        return passed(self._lab.trial(setup, self._test))

    def _guesses(self, among: Sequence[str]) -> list[Names]:
        others = set(among) - {self._test}
        return [guess for guess in self._flaky.guesses if set(guess) <= others][:8]

    def _proved(self, difference: Difference) -> Difference | None:
        return Prover(self._lab, self._fingerprints).prove(difference, [self._test]).get(self._test)

    def _look_alone(self, times: int) -> list[Execution | None]:
        looks = self._flaky.alone
        for _ in range(times):
            if not _is_mixed(looks):
                looks.append(self._lab.trial(self._alone, self._test))
        return looks

    def _by_chance(self) -> Difference | None:
        """See it pass and fail alone, as the replay command would run it."""
        lab, test, looks = self._lab, self._test, self._flaky.alone
        while lab.engine.forking and len(looks) < RATE_TRIALS:
            looks.append(lab.trial(self._alone, test))
        mixed = _is_mixed(looks)
        self._flaky.reproduced |= mixed
        fresh: list[Execution | None] = []
        while len(fresh) < (MOST_FRESH_TRIALS if mixed else RATE_TRIALS):
            jobs = [lab.job(self._own_file, [test], fresh=True) for _ in range(2)]
            lab.engine.prepare(jobs)
            fresh += [lab.run(job).last(test) for job in jobs]
            if _is_mixed(fresh):
                seen = looks + fresh if mixed else fresh
                rate = Rate(sum(bool(e and e.failure) for e in seen), len(seen))
                return Difference(
                    Cause.NONDETERMINISTIC, self._own_file, self._own_file, notes=(rate,)
                )
        return None

    def _pollution(self, effort: int) -> Difference | None:
        suite, before = self._lab.suite, self._flaky.smallest.before

        def after(tests: Names) -> Setup:
            return replace(self._alone, tests=tests)

        guess = next((g for g in self._guesses(suite.ids) if self._fails(after(g))), None)
        if guess is None and not (before and self._fails(after(before), tries=2 + effort)):
            return None
        culprits = self._lab.shrink(
            self._test, guess or before, after, self._failed_in, [before[-1:]]
        )
        if not all(self._fails(after(culprits)) for _ in range(2)):
            if _is_mixed(self._look_alone(RATE_TRIALS)):
                return None
            rate = (1 + sum(self._fails(after(culprits)) for _ in range(10))) / 12
            tries = math.ceil(math.log(0.01) / math.log(1 - rate))
            culprits = minimise(culprits, one_by_one(lambda some: self._fails(after(some), tries)))
        # A culprit brings the tests that it needs, and one of those may be the real one.
        if len(culprits) == 1:
            carried = suite.ending_with((), culprits[0])[:-1]
            culprits = next(((t,) for t in carried[:20] if self._fails(after((t,)))), culprits)
        return self._proved(Difference(Cause.POLLUTED, after(culprits), self._alone, culprits))

    def _passing_conditions(self) -> list[Conditions]:
        """Two that share the failure's interpreter, and two that do not."""
        mine = self._alone.conditions
        others = [c for c in dict.fromkeys(p.conditions for p in self._flaky.passes) if c != mine]
        near = [each for each in others if factors.start_key(each) == factors.start_key(mine)]
        return near[:2] + [each for each in others if each not in near][:2]

    def _one_factor(self) -> Difference | None:
        """Walk from the failing conditions to passing ones, a factor a step, until it passes."""
        good = next((c for c in self._passing_conditions() if self._passes(Setup((), c))), None)
        bad = self._alone
        for factor, value in factors.known(good) if good else ():
            step = bad.under(factor.name, value)
            if step == bad:
                continue
            if step.conditions != good and not self._passes(step):
                bad = step
                continue
            # A value that shares the first failure's interpreter makes the proof far cheaper.
            values = factor.controls(self._alone.conditions.get(factor.name, value))
            near = (self._alone.under(factor.name, each) for each in values)
            if factors.start_key(step.conditions) != factors.start_key(self._alone.conditions):
                control = next(filter(self._passes, near), None)
                bad, step = (self._alone, control) if control else (bad, step)
            return self._proved(Difference(factor.name, bad, step))
        return None

    def _missing_state(self) -> Difference | None:
        helped = [each for each in self._flaky.passes if each.place]
        for sighting in sorted(helped, key=lambda each: each.place)[:3]:
            alone = Setup((), sighting.conditions)

            def after(tests: Names, alone: Setup = alone) -> Setup:
                return replace(alone, tests=tests)

            if self._passes(after(sighting.before)) and self._fails(alone):
                guesses = self._guesses(self._lab.suite.ids)
                setters = self._lab.shrink(
                    self._test, sighting.before, after, self._passed_in, guesses
                )
                return self._proved(Difference(Cause.BRITTLE, alone, after(setters), setters))
        return None

    def _importing(self, files: Names) -> Setup:
        return replace(self._alone, imports=files)

    def _import_pollution(self) -> Difference | None:
        others = self._other_files
        if not others or not self._passes(self._own_file):
            return None
        files = self._lab.shrink(
            self._test, others, self._importing, self._failed_in, self._guesses(others)
        )
        return self._proved(
            Difference(Cause.POLLUTED, self._importing(files), self._own_file, files)
        )

    def _missing_import(self) -> Difference | None:
        others = self._other_files
        if not others or not self._fails(self._own_file):
            return None
        files = self._lab.shrink(
            self._test, others, self._importing, self._passed_in, self._guesses(others)
        )
        return self._proved(
            Difference(Cause.BRITTLE, self._own_file, self._importing(files), files)
        )

    def _leftover_files(self) -> Difference | None:
        lab, test, text = self._lab, self._test, self._flaky.failure_text
        leftovers = lab.leftovers
        candidates = tuple(leftovers.candidates(lab.engine.made_files, text))
        named = [path for path in candidates if os.path.basename(path) in text]
        self._flaky.suspect_files = tuple(map(leftovers.shown, named))

        def without(paths: Names) -> Setup:
            return replace(self._alone, disk=Disk(paths))

        with_them = (
            lab.trial(without(()), test)
            if candidates and self._passes(without(candidates))
            else None
        )
        if with_them is None or with_them.failure is None:
            return None
        paths = self._lab.shrink(self._test, candidates, without, self._passed_in)
        # In a copy, installed code lies outside the rootdir, which moves a failure's location.
        prover = Prover(lab, {test: with_them.failure.fingerprint})
        difference = Difference(Cause.LEFTOVER_FILES, without(()), without(paths))
        if (proved := prover.prove(difference, [test]).get(test)) is None:
            return None
        leavers = left_by(lab, test, with_them.failure.fingerprint, without(candidates))
        own = leavers == (test,)
        advice = [NeedsFiles(own)] if own or not leavers else []
        return replace(
            proved,
            culprits=() if own else leavers,
            state=tuple(map(leftovers.shown, paths)),
            notes=(*advice, *proved.notes),
        )
