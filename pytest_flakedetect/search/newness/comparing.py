"""Run symptoms on a copy of the base, and where that leaves a doubt, on one of the change too.

Only the second can show that a symptom is new. The real checkout differs from a copy in more
than the change: in its path, its .git and what earlier runs have left.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from pytest_flakedetect import factors
from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.factors.random_seed import FAMILY_SIZE
from pytest_flakedetect.lab.carrying import Carrier
from pytest_flakedetect.lab.duel import Duel
from pytest_flakedetect.lab.lab import Lab, OutOfBudget
from pytest_flakedetect.model import Failure
from pytest_flakedetect.search.newness.symptoms import Symptom, Trial
from pytest_flakedetect.stats import Tally

_RUNS_IN_ANY_CASE = 8
_MOST_PAIRS = 200
_FAILURES_OVERDUE = 6  # a trial that owes this many does not fail in a copy
_MISSING_CODE = ("ImportError", "ModuleNotFoundError", "CollectionError")


@dataclass(frozen=True)
class Side:
    """A lab on a copy, and the way there from the real checkout."""

    lab: Lab
    carrier: Carrier

    def failures(self, job: Job, trial: Trial, symptoms: Sequence[Symptom]) -> list[list[Failure]]:
        """For each symptom, the failures that could be it."""
        job = self.carrier.job(job)
        if trial.as_collected:
            wanted = {*job.tests, *self.carrier.deleted}
            job = replace(job, tests=tuple(test for test in self.lab.suite.ids if test in wanted))
        partner = self.carrier.job(trial.beside[0]) if trial.beside else None
        if trial.beside and job.tests and partner and partner.tests:
            results = self.lab.run_together(job, partner, trial.beside[1])
        else:
            results = [self.lab.run(job)] if job.tests else []
        failures = {name: each for result in results for name, each in result.failures.items()}

        def of(symptom: Symptom) -> list[Failure]:
            own = failures.get(self.carrier.counterpart(symptom.test) or "")
            return list(failures.values()) if symptom.lands_anywhere else [own] if own else []

        return list(map(of, symptoms))


@dataclass
class Compared:
    """What the copies have shown of one symptom."""

    symptom: Symptom
    at_base: Tally = field(default_factory=Tally)
    duel: Duel = field(default_factory=Duel)
    fails_as_often: bool = False  # at the base, which made a duel needless
    cannot_import: int = 0  # the base's runs that failed for that

    @property
    def is_settled(self) -> bool:
        return self.fails_as_often or self.duel.is_settled

    @property
    def base_could_run(self) -> bool:
        return self.at_base.runs > self.cannot_import


class Comparer:
    def __init__(self, lab: Lab, base: Side, change: Callable[[], Side]) -> None:
        """`lab` is a step of the real checkout's. It runs nothing, but pays for all."""
        self._lab = lab
        self._base = base
        self._change = change
        self._started = {factors.start_key(lab.plan.conditions(0))}
        self._limit = 0.0

    def compare(self, symptoms: Sequence[Symptom]) -> Iterator[Compared]:
        """Symptoms with one trial share its runs."""
        by_trial = defaultdict(list)
        for each in symptoms:
            by_trial[each.trial, each.lands_anywhere and each].append(each)
        for place, batch in enumerate(by_trial.values()):
            left = self._lab.allowance - self._lab.work
            self._limit = self._lab.work + left / (len(by_trial) - place)
            for found in self._together(batch, batch[0].trial):
                yield self._made_sure(found, was_alone=not batch[1:])

    def _made_sure(self, found: Compared, was_alone: bool) -> Compared:
        trial, never_showed = found.symptom.trial, not (found.is_settled or found.duel.suspect)
        # The test before it may have cleaned up.
        if never_showed and found.base_could_run and not was_alone:
            found = self._again(found, trial)
        all_or_none = not found.fails_as_often and (found.duel.is_perfect or not found.duel.suspect)
        if all_or_none and trial.forks_may_agree and self._base.lab.engine.forking:
            found = self._again(found, replace(trial, job=replace(trial.job, fresh=True)))
        return found

    def _again(self, earlier: Compared, trial: Trial) -> Compared:
        (found,) = self._together([earlier.symptom], trial)
        if not found.at_base.runs:
            return earlier
        found.at_base = found.at_base.plus(earlier.at_base)
        found.cannot_import += earlier.cannot_import
        return found

    def _together(self, symptoms: Sequence[Symptom], trial: Trial) -> list[Compared]:
        found = list(map(Compared, symptoms))
        with contextlib.suppress(OutOfBudget):
            self._look_at_base(found, trial)
            self._duel([f for f in found if not f.fails_as_often and f.base_could_run], trial)
        return found

    def _look_at_base(self, found: list[Compared], trial: Trial) -> None:
        """Repeat there what failed here. Most findings are old, and this soon shows it."""
        limit = self._lab.work + (self._limit - self._lab.work) / 3
        for runs in itertools.count():
            found = [each for each in found if _may_fail_as_often(each)]
            if not found or (runs >= _RUNS_IN_ANY_CASE and self._lab.work >= limit):
                return
            self._run(self._base, _job(trial, found, runs), trial, found)
            for each in found:
                each.fails_as_often = each.at_base.failures >= _failures_needed(each.symptom)

    def _duel(self, found: list[Compared], trial: Trial) -> None:
        for pairs in range(_MOST_PAIRS):
            is_spent = self._lab.work >= self._limit
            found = [each for each in found if _is_worth_a_pair(each, is_spent)]
            if not found:
                return
            job, sides = self._drawn(_job(trial, found, pairs), trial), [self._change(), self._base]
            order = self._lab.rng.sample(range(2), 2)
            failed = {side: self._run(sides[side], job, trial, found) for side in order}
            for each, with_change, at_base in zip(found, failed[0], failed[1], strict=True):
                each.duel.add(with_change, at_base)

    def _drawn(self, job: Job, trial: Trial) -> Job:
        if trial.drawn is None:
            return job
        first = int(job.conditions[trial.drawn]) // FAMILY_SIZE * FAMILY_SIZE
        return job.under(trial.drawn, str(first + self._lab.rng.randrange(FAMILY_SIZE)))

    def _run(self, side: Side, job: Job, trial: Trial, found: Sequence[Compared]) -> list[bool]:
        """Whether each symptom showed."""
        lab, key = self._lab, factors.start_key(job.conditions)
        if not lab.has_time:
            raise OutOfBudget
        lab.work += lab.costs.of(job) + 2 * lab.costs.start * (key not in self._started)
        self._started.add(key)
        lab.progress.status(f"comparing with the base: {found[0].symptom.finding}")
        seen, shown = side.failures(job, trial, [each.symptom for each in found]), []
        for each, failures in zip(found, seen, strict=True):
            shown.append(any(side.carrier.is_alike(each.symptom.failure, f) for f in failures))
            if side is self._base:
                each.at_base = each.at_base.plus(Tally(shown[-1], 1))
                each.cannot_import += not shown[-1] and any(
                    f.kind in _MISSING_CODE for f in failures
                )
        return shown


def _job(trial: Trial, found: Sequence[Compared], number: int) -> Job:
    seeds = trial.failing_seeds or [trial.job.conditions]
    tests = (*trial.job.tests, *(each.symptom.test for each in found))
    return replace(trial.job, tests=tests, conditions=seeds[number % len(seeds)])


def _failures_needed(symptom: Symptom) -> int:
    """A failure that is certain here must be so there. Where runs are dear, one will do."""
    is_dear = symptom.failure.kind == "Timeout" or symptom.trial.as_collected
    return 1 if is_dear else math.ceil(2 + 6 * symptom.rate)


def _may_fail_as_often(found: Compared) -> bool:
    """Until it has passed twice as often as it would have with the change."""
    rate, (failures, runs) = found.symptom.rate, found.at_base
    most_passes = 2 * _failures_needed(found.symptom) * (1 - rate) / rate
    return not found.fails_as_often and runs - failures <= most_passes


def _is_worth_a_pair(found: Compared, is_spent: bool) -> bool:
    duel = found.duel
    rate = found.symptom.rate if found.symptom.trial.drawn is None else 0.1
    never_shows = not duel.suspect and duel.pairs * rate >= _FAILURES_OVERDUE
    return not duel.is_settled and not never_shows and (duel.is_promising or not is_spent)
