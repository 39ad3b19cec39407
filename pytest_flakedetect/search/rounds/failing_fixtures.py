"""Report a shared fixture that sometimes fails to set up once, and not as all of its tests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pytest_flakedetect.judge import Evidence, Sighting, judge
from pytest_flakedetect.lab.lab import Lab, OutOfBudget, failed_as
from pytest_flakedetect.model import Failure, Report, Setup
from pytest_flakedetect.notes import SharedSetUp


@dataclass
class _Fixture:
    stand_in: str  # the one test that keeps these failures, so that their cause is sought
    tests: set[str] = field(default_factory=set)  # all that it has failed


class FailingFixtures:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._observed = lab.observed
        self._found: dict[str, _Fixture] = {}
        self._left_to_tests: set[str] = set()

    def _fixture_of(self, failure: Failure) -> str | None:
        return self._lab.engine.failed_fixtures.get(failure.fingerprint)

    def explains(self, failure: Failure) -> bool:
        return self._fixture_of(failure) in self._found

    def gather(self) -> None:
        """Clear the tests of the failures that are a fixture's own."""
        lab, observed, seen = self._lab, self._observed, defaultdict(list)
        if not lab.engine.failed_fixtures:
            return
        for test in filter(observed.has_passed, lab.suite.ids):
            for sighting in observed.failures_of(test):
                if name := self._fixture_of(sighting.failure):
                    seen[name].append(sighting)
        for name in seen.keys() - self._left_to_tests:
            tests = {each.execution.test for each in seen[name]}
            users = tests | {t for t, case in lab.suite.cases.items() if name in case.fixtures}
            if name not in self._found and len(users) > 1:
                first = self._simplest(seen[name])
                if self._follows_the_order(first):
                    self._left_to_tests.add(name)  # they are victims, and a polluter is to be named
                else:
                    self._found[name] = _Fixture(first.execution.test)
            if fixture := self._found.get(name):
                fixture.tests |= tests
                self._discount(name, fixture.tests - {fixture.stand_in})

    def _simplest(self, seen: Sequence[Sighting]) -> Sighting:
        def rank(sighting: Sighting) -> tuple[bool, int]:
            failures = self._observed.failures_of(sighting.execution.test)
            return not all(self._fixture_of(each.failure) for each in failures), sighting.place

        return min(seen, key=rank)

    def _follows_the_order(self, failed: Sighting) -> bool:
        lab, test = self._lab, failed.execution.test
        passed = min(self._observed.passes_of(test), key=lambda each: each.place)
        bad, good = (Setup(each.before, failed.conditions) for each in (failed, passed))

        def fails() -> bool:
            return failed_as(lab.trial(bad, test), failed.failure.fingerprint)

        try:
            return bad != good and bool(lab.compare(test, fails, lambda: lab.attempt(good, test)))
        except OutOfBudget:
            return False

    def _discount(self, name: str, tests: set[str]) -> None:
        self._observed.discount(lambda test, how: test in tests and self._fixture_of(how) == name)

    def move_to(self, report: Report, without_fixture: Callable[[str], Evidence]) -> None:
        """What was found of each stand-in becomes the fixture's finding."""
        findings = {finding.test: finding for finding in report.findings}
        for name, fixture in self._found.items():
            if (found := findings.get(fixture.stand_in)) is None:
                continue
            affected = [findings[test] for test in fixture.tests if test in findings]
            report.shared_failures.append(
                replace(
                    found,
                    test=name,
                    quarantined=all(each.quarantined for each in affected),
                    notes=(SharedSetUp(len(affected)), *found.notes),
                )
            )
            self._discount(name, fixture.tests)
            findings[fixture.stand_in] = judge(without_fixture(fixture.stand_in))
        report.findings = list(findings.values())
