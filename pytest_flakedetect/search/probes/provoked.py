"""Prove that a provoked factor decides a test's outcome, and that our own faking does not."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.factors.base import Contact, Factor, Needs, Refined
from pytest_flakedetect.factors.clock import CLOCK, reads_clock
from pytest_flakedetect.factors.setting import Intervention
from pytest_flakedetect.factors.time_zone import TIME_ZONE
from pytest_flakedetect.factors.timing import TIMING
from pytest_flakedetect.factors.timing.values import lets_others_lead
from pytest_flakedetect.judge import commonest_failure
from pytest_flakedetect.lab.lab import Lab, OutOfBudget, failed_as, passed
from pytest_flakedetect.lab.proof import Difference, Prover
from pytest_flakedetect.lab.shrink import minimise, one_by_one
from pytest_flakedetect.model import Execution, Failure, Setup
from pytest_flakedetect.notes import KINDS
from pytest_flakedetect.search.probes.zone_or_hour import Sides, ZoneOrHour
from pytest_flakedetect.search.watching import contact_of

MOST_VALUES = 4  # of one sort that are followed up for one test
TRIALS_WITHOUT_CONTROL = 5


class ProvokedRun(NamedTuple):
    """How a test ended under one value of a provoked factor."""

    factor: str
    setup: Setup
    execution: Execution
    lines: Sequence[str]  # at which the setting acted
    passing: Sequence[str] = ()  # values that are known to pass it, in place of the controls
    is_telling: bool = False  # the setting saw two lines touch one thing in the failing order

    @property
    def lets_others_lead(self) -> bool:
        return self.factor == TIMING and lets_others_lead(self.setup.conditions[TIMING])

    def is_last_resort(self) -> bool:
        return FACTORS[self.factor].needs(self.setup.conditions[self.factor]).last_resort


def sort_of(factor: str, setup: Setup) -> tuple[str, Needs]:
    """Values that need the same may all fail a test for one wrong reason, as in a fork whose
    imports saw the true date. They must not crowd out the factor's other values."""
    return factor, FACTORS[factor].needs(setup.conditions[factor])


def _first_of_each_sort(runs: Sequence[ProvokedRun]) -> Iterator[ProvokedRun]:
    sorts = [sort_of(run.factor, run.setup) for run in runs]
    return (run for at, run in enumerate(runs) if sorts[:at].count(sorts[at]) < MOST_VALUES)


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
    def __init__(self, lab: Lab) -> None:
        self._proved: dict[str, Difference] = {}
        self._lab = lab
        self._observed = lab.observed
        self._failures: dict[str, Failure] = {}
        self._fingerprints: dict[str, str] = {}
        self._prover = Prover(lab, self._fingerprints)
        self._at_collection: dict[tuple[Setup, str], Difference | ProvokedRun | None] = {}

    def prove(self, seen: Mapping[str, Sequence[ProvokedRun]]) -> dict[str, Difference]:
        waiting = {
            test: sorted(self._worth_following(test, each), key=ProvokedRun.is_last_resort)
            for test, each in seen.items()
        }
        differences: dict[str, Difference] = {}

        def follow(test: str) -> None:
            found = self._difference(test, waiting[test].pop(0))
            if isinstance(found, Difference):
                differences[test] = found
            elif found and found.factor not in self._lab.suite.cases[test].exempt:
                waiting[test].append(found)  # last, since its value depends on when we ran

        with contextlib.suppress(OutOfBudget):
            while tests := [t for t, left in waiting.items() if left and t not in self._proved]:
                differences.clear()
                self._lab.for_each(tests, follow)
                self._prove_together({t: differences[t] for t in tests if t in differences})
        return {test: self._proved[test] for test in seen if test in self._proved}

    def _prove_together(self, differences: Mapping[str, Difference]) -> None:
        groups = defaultdict(list)
        for test, each in differences.items():
            groups[each.failing, each.control, self._lab.suite.cases[test].file].append(test)

        def prove(tests: list[str]) -> None:
            for test, proved in self._prove(differences[tests[0]], tests).items():
                own = differences[test]
                notes = proved.notes if tests == [test] else own.notes
                self._proved[test] = replace(
                    proved, where=own.where, notes=notes, failure=self._failures[test]
                )

        self._lab.for_each(groups.values(), prove)
        in_company = (test for tests in groups.values() if tests[1:] for test in tests)
        self._lab.for_each([[test] for test in in_company if test not in self._proved], prove)

    def _prove(self, difference: Difference, tests: Sequence[str]) -> dict[str, Difference]:
        if difference.cause in difference.control.conditions:
            return self._prover.prove(difference, tests)
        # The rounds stand for the control, so only the trial runs, at last as its replay will.
        lab, replayed = self._lab, difference.importing(())
        jobs = [lab.job(difference.failing, tests)] * TRIALS_WITHOUT_CONTROL
        for job in (*jobs, lab.job(replayed.failing, tests, fresh=True)):
            ends = lab.run(job).ends
            tests = [test for test in tests if failed_as(ends.get(test), self._fingerprints[test])]
        return dict.fromkeys(tests, replayed)

    def _worth_following(self, test: str, seen: Sequence[ProvokedRun]) -> Iterator[ProvokedRun]:
        sightings = self._observed.failures_of(test)
        commonest = commonest_failure(sightings) if sightings else None
        own = commonest.failure if commonest else None
        for name, factor in FACTORS.items():
            mine = [each for each in seen if each.factor == name]
            failing = [
                each
                for each in mine
                if each.execution.failure
                and (not own or failed_as(each.execution, own.fingerprint))
            ]
            # Where it often fails by itself, most values that seem to fail it are bystanders.
            if commonest:
                failing.sort(key=lambda each: (not each.lets_others_lead, not each.is_telling))
            if commonest is None or self._observed.has_passed(test):
                yield from _first_of_each_sort(failing)
            elif passing := [each for each in mine if passed(each.execution)]:
                yield from [each for each in failing if each.lets_others_lead][:MOST_VALUES]
                if here := factor.here():
                    first = passing[0]
                    failing = [
                        first._replace(
                            setup=first.setup.under(name, here), execution=commonest.execution
                        )
                    ]
                values = [each.setup.conditions[name] for each in passing]
                yield from (each._replace(passing=values[:2]) for each in failing[:MOST_VALUES])

    def _difference(self, test: str, run: ProvokedRun) -> Difference | ProvokedRun | None:
        """Another run to follow, if the trials point to another factor."""
        assert run.execution.failure is not None
        failure = self._failures[test] = run.execution.failure
        self._fingerprints[test] = failure.fingerprint
        if failure.phase != "collect":
            return self._reduced(test, run, failure)
        key = (run.setup, failure.location)  # all of a file's tests fail as one
        if key not in self._at_collection:
            self._at_collection[key] = self._reduced(test, run, failure)
        return self._at_collection[key]

    def _reduced(
        self, test: str, run: ProvokedRun, failure: Failure
    ) -> Difference | ProvokedRun | None:
        name, probed, _, lines, passing, _ = run
        lab, factor, value = self._lab, FACTORS[name], probed.conditions[name]
        # A test that fails by itself too may do so by luck.
        times = 3 if self._observed.failures_of(test) and not passing else 1

        seen: dict[Setup, Failure] = {}
        did: dict[Setup, Intervention] = {}

        def fails_in(setup: Setup) -> bool:
            for _ in range(times):
                result = lab.attempt(setup, test)
                execution = result.last(test)
                if not (
                    execution and execution.failure and failed_as(execution, failure.fingerprint)
                ):
                    return False
                seen[setup] = execution.failure
                did[setup] = result.interventions.get(test, {}).get(name, Intervention())
            return True

        def passes_in(setup: Setup) -> bool:
            return passed(lab.trial(setup, test))

        def fails(value: str) -> bool:
            return fails_in(setup.under(name, value))

        def control_for(value: str) -> Setup | None:
            setups = [setup.under(name, each) for each in passing or factor.controls(value)]
            if not setups:
                return setup.under(name, None)
            # Where there is a choice, one that passes only now and then must not win.
            repeats = range(2 if setups[1:] and name == TIMING else 1)
            return next((s for s in setups * times**2 if all(passes_in(s) for _ in repeats)), None)

        hours, clock = None, self._contact(test, CLOCK)
        if name == TIME_ZONE and reads_clock(clock) and not FACTORS[CLOCK].unavailable():
            zones = [value, *(passing or factor.controls(value))]
            hours = ZoneOrHour(zones, clock, fails_in, passes_in)
        # Forks are far cheaper, and most tests do not mind what was imported.
        for setup in dict.fromkeys((replace(probed, tests=(), imports=None), probed)):  # noqa: B007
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
            return ProvokedRun(CLOCK, sides.failing, run.execution, clock.lines, harmless)
        self._failures[test] = replace(failure, message=seen.get(sides.failing, failure).message)
        told = did.get(sides.failing, Intervention())
        lines = told.lines if told.notes else lines  # `where` is one of those that the notes name
        return Difference(
            factor.name,
            *sides,
            culprits=setup.tests,
            notes=(*(KINDS[kind](*fields) for kind, *fields in told.notes), *refined.notes),
            needs_own_interpreter=setup.imports is not None,
            where=nearest(needed or lines, failure),
            certain=True,
        )

    def _contact(self, test: str, factor: str) -> Contact:
        return contact_of(self._lab, test, factor) or Contact({})


def _needed_lines(
    factor: Factor, value: str, lines: Sequence[str], fails: Callable[[str], bool]
) -> Sequence[str]:
    def holds(some: Sequence[str]) -> bool:
        narrowed = factor.narrowed(value, some)
        return narrowed is not None and fails(narrowed)

    return minimise(lines, one_by_one(holds)) if lines and holds(lines) else ()
