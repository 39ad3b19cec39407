"""Find a polluter that hides behind another cause, since a diagnosis names only one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.factor_names import SEEDS
from pytest_flakedetect.judge import Sighting
from pytest_flakedetect.lab.duel import Duel
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.shrink import minimise, one_by_one
from pytest_flakedetect.model import Conditions, Finding, Setup

_IN_A_ROW = 4  # failures that chance seldom gives


class Pollution(NamedTuple):
    culprits: tuple[str, ...]
    victims: dict[str, Sighting]  # each with its failure after the culprits


def hidden_pollution(
    lab: Lab, findings: Sequence[Finding], suspects: Sequence[str]
) -> Iterator[Pollution]:
    """Of these findings' tests, by `suspects` other than the culprits that they name."""
    known = {culprit for each in findings for culprit in each.culprits}
    suspects = [test for test in suspects if test not in known]
    by_conditions = defaultdict(list)
    for each in findings:
        if passes := lab.observed.passes_of(each.test):
            usual = passes[0].conditions if each.cause in SEEDS else lab.plan.conditions(0)
            by_conditions[usual].append(each.test)
    for conditions, tests in by_conditions.items():
        search = _Search(lab, conditions, tests)
        # Of a polluter and a test that cleans up after it, each comes last once.
        for order in dict.fromkeys([tuple(suspects), tuple(reversed(suspects))]):
            yield from search.among(order)


class _Search:
    def __init__(self, lab: Lab, conditions: Conditions, tests: Sequence[str]) -> None:
        self._lab = lab
        self._conditions = conditions
        self._tests = list(tests)
        self._cleared: set[str] = set()  # the suspects that have been dealt with

    def among(self, suspects: Sequence[str]) -> Iterator[Pollution]:
        while self._tests and (left := [test for test in suspects if test not in self._cleared]):
            order = self._lab.suite.arrange([*left, *(t for t in self._tests if t not in left)])
            hit = self._always_failing(order, [test for test in self._tests if test != order[0]])
            if not hit:
                return
            culprits = self._culprits(order[: order.index(hit[0])], hit[0])
            victims = (
                self._proved(culprits, [t for t in hit if t not in culprits]) if culprits else {}
            )
            if victims and not self._cleared.issuperset(culprits):
                self._cleared.update(culprits)
                yield Pollution(culprits, victims)
            else:
                self._tests.remove(hit[0])

    def _failures(self, order: Sequence[str], tests: Collection[str]) -> dict[str, Sighting]:
        result = self._lab.run(Job(tuple(order), self._conditions, carry_on=True))
        return {
            each.test: Sighting(trace, place)
            for trace in result.traces
            for place, each in enumerate(trace.executions)
            if each.failure and each.test in tests
        }

    def _always_failing(self, order: Sequence[str], tests: Collection[str]) -> list[str]:
        for _ in range(_IN_A_ROW):
            tests = self._failures(order, tests) if tests else ()
        return list(tests)

    def _after(self, before: Sequence[str], tests: Sequence[str]) -> tuple[str, ...]:
        return self._lab.job(Setup(tuple(before)), tests).tests

    def _culprits(self, before: Sequence[str], test: str) -> tuple[str, ...]:
        def fails_after(some: tuple[str, ...]) -> bool:
            return bool(self._always_failing(self._after(some, [test]), [test]))

        return () if fails_after(()) else minimise(before, one_by_one(fails_after))

    def _proved(self, culprits: tuple[str, ...], tests: list[str]) -> dict[str, Sighting]:
        duels = {test: Duel() for test in tests}
        seen: dict[str, Sighting] = {}
        while tests := [t for t in tests if not duels[t].is_settled and duels[t].is_promising]:
            sides = self._lab.rng.sample([culprits, ()], 2)
            failed = {side: self._failures(self._after(side, tests), tests) for side in sides}
            seen |= failed[culprits]
            for test in tests:
                duels[test].add(test in failed[culprits], test in failed[()])
        return {test: seen[test] for test, duel in duels.items() if duel.is_worse}
