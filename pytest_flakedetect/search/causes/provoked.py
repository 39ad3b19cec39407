"""Prove that a provoked factor decides a test's outcome, and that our own faking does not."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.factors.base import Contact, Factor, Refined
from pytest_flakedetect.factors.clock import reads_clock
from pytest_flakedetect.judge import commonest_failure
from pytest_flakedetect.lab.lab import Rationed, Setup, Spent, Trials, failed_as, passed
from pytest_flakedetect.lab.observations import Observations
from pytest_flakedetect.lab.proof import Claim, Prover
from pytest_flakedetect.lab.shrink import minimise, one_by_one
from pytest_flakedetect.model import Failure
from pytest_flakedetect.search.causes.zone_or_hour import CLOCK, ZONE, Sides, ZoneOrHour
from pytest_flakedetect.search.probes.planning import Knowledge
from pytest_flakedetect.search.probes.prober import Provocation

MOST_VALUES = 4  # of one factor that are followed up for one test


class Suspicion(NamedTuple):
    factor: Factor
    setup: Setup  # that may fail the test
    failure: Failure
    lines: Sequence[str]
    passing: Sequence[str] = ()  # values that are known to pass it, in place of the controls


def nearest(lines: Sequence[str], failure: Failure) -> str | None:
    """The line that comes last before the failure in its file, or else the first."""
    failed_in, _, failed_at = failure.location.rpartition(":")

    def distance(line: str) -> tuple[bool, int]:
        file, _, number = line.rpartition(":")
        before = int(failed_at) - int(number) if failed_at.isdecimal() else -1
        near = file == failed_in and before >= 0
        return not near, before if near else 0

    return min(lines, key=distance, default=None)


class ProvokedCauses:
    def __init__(self, trials: Trials, observed: Observations, known: Knowledge) -> None:
        self.claims: dict[str, Claim] = {}
        self.failures: dict[str, Failure] = {}
        self._trials = trials
        self._observed = observed
        self._known = known
        self._fingerprints: dict[str, str] = {}
        self._prover = Prover(trials, self._fingerprints)
        self._at_collection: dict[tuple[Setup, str], Claim | Suspicion | None] = {}

    def prove(self, seen: Mapping[str, Sequence[Provocation]]) -> None:
        waiting = {test: list(self._suspicions(test, each)) for test, each in seen.items()}
        with contextlib.suppress(Spent):
            while waiting := {t: s for t, s in waiting.items() if s and t not in self.claims}:
                claims = {}
                for test, left in waiting.items():
                    found = None
                    with contextlib.suppress(Rationed):
                        found = self._claim(test, left.pop(0))
                    if isinstance(found, Claim):
                        claims[test] = found
                    elif found and found.factor.name not in self._trials.suite.cases[test].exempt:
                        left.append(found)  # last, since its value depends on when we ran
                self._prove_together(claims)

    def _prove_together(self, claims: Mapping[str, Claim]) -> None:
        groups = defaultdict(list)
        for test, claim in claims.items():
            groups[claim.failing, claim.control, self._trials.suite.cases[test].file].append(test)
        for tests in groups.values():
            for some in (tests, *([test] for test in tests if tests[1:])):
                if some[0] in self.claims:
                    continue
                with contextlib.suppress(Rationed):
                    for test, proved in self._prover.prove(claims[some[0]], some).items():
                        own = claims[test]
                        notes = proved.notes if some == [test] else own.notes
                        self.claims[test] = replace(proved, where=own.where, notes=notes)

    def _suspicions(self, test: str, seen: Sequence[Provocation]) -> Iterator[Suspicion]:
        sightings = self._observed.failures_of(test)
        own = commonest_failure(sightings).failure if sightings else None
        for name, factor in FACTORS.items():
            mine = [each for each in seen if each.factor == name]
            failing = [
                Suspicion(factor, each.setup, each.execution.failure, each.lines)
                for each in mine
                if each.execution.failure
                and (not own or failed_as(each.execution, own.fingerprint))
            ]
            if own is None or self._observed.has_passed(test):
                yield from failing[:MOST_VALUES]
            elif passing := [each for each in mine if passed(each.execution)]:
                if here := factor.here():
                    first = passing[0]
                    failing = [Suspicion(factor, first.setup.under(name, here), own, first.lines)]
                values = [each.setup.conditions[name] for each in passing]
                yield from (each._replace(passing=values[:2]) for each in failing[:MOST_VALUES])

    def _claim(self, test: str, suspicion: Suspicion) -> Claim | Suspicion | None:
        """A new suspicion, if the trials point to another factor."""
        failure = self.failures[test] = suspicion.failure
        self._fingerprints[test] = failure.fingerprint
        if failure.phase != "collect":
            return self._reduced(test, suspicion)
        key = (suspicion.setup, failure.location)  # all of a file's tests fail as one
        if key not in self._at_collection:
            self._at_collection[key] = self._reduced(test, suspicion)
        return self._at_collection[key]

    def _reduced(self, test: str, suspicion: Suspicion) -> Claim | Suspicion | None:
        trials, (factor, probed, failure, lines, passing) = self._trials, suspicion
        name, value = factor.name, probed.conditions[factor.name]
        # A test that fails by itself too may do so by luck.
        times = 3 if self._observed.failures_of(test) and not passing else 1

        seen: dict[Setup, Failure] = {}

        def fails_in(setup: Setup) -> bool:
            for _ in range(times):
                execution = trials.trial(setup, test)
                if not (
                    execution and execution.failure and failed_as(execution, failure.fingerprint)
                ):
                    return False
                seen[setup] = execution.failure
            return True

        def passes_in(setup: Setup) -> bool:
            return passed(trials.trial(setup, test))

        def fails(value: str) -> bool:
            return fails_in(setup.under(name, value))

        def control_for(value: str) -> Setup | None:
            setups = [setup.under(name, each) for each in passing or factor.controls(value)]
            return next(filter(passes_in, setups * times), None)

        hours, clock = None, self._contact(test, CLOCK)
        if name == ZONE and reads_clock(clock) and not FACTORS[CLOCK].unavailable():
            zones = [value, *(passing or factor.controls(value))]
            hours = ZoneOrHour(zones, clock, fails_in, passes_in)
        # Forks are far cheaper, and most tests do not mind what was imported.
        for setup in dict.fromkeys((replace(probed, imports=None), probed)):  # noqa: B007
            if fails(value) and (control := control_for(value)):
                break
        else:
            return None
        needed = _needed_lines(factor, value, lines, fails)
        contact = self._contact(test, name)._replace(lines=needed)
        refined = Refined(value) if passing else factor.refine(value, contact, fails)
        if refined is not None and refined.value != value:
            control = control_for(refined.value)
        if refined is None or control is None:
            return None
        sides = Sides(setup.under(name, refined.value), control)
        if hours and (sides := hours.settle(sides)).blames_clock:
            harmless = [sides.control.conditions[CLOCK]]
            return Suspicion(FACTORS[CLOCK], sides.failing, failure, clock.lines, harmless)
        self.failures[test] = replace(failure, message=seen.get(sides.failing, failure).message)
        return Claim(
            factor.cause,
            *sides,
            notes=refined.notes,
            needs_own_interpreter=setup.imports is not None,
            where=nearest(needed or lines, failure),
            certain=True,
        )

    def _contact(self, test: str, factor: str) -> Contact:
        return self._known.contact(test, self._trials.suite.cases[test].file, factor) or Contact({})


def _needed_lines(
    factor: Factor, value: str, lines: Sequence[str], fails: Callable[[str], bool]
) -> Sequence[str]:
    def holds(some: Sequence[str]) -> bool:
        narrowed = factor.narrowed(value, some)
        return narrowed is not None and fails(narrowed)

    return minimise(lines, one_by_one(holds)) if lines and holds(lines) else ()
