"""Prove that a provoked factor decides a test's outcome, and that our own faking does not."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_flakedetect.diagnosis.proof import Claim, Prover
from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.model import Failure
from pytest_flakedetect.probes.prober import Provocation
from pytest_flakedetect.trials.runner import Setup, Spent, Trials, failed_as, passed

MOST_VALUES = 4  # of one factor that are followed up for one test


class ProvokedCauses:
    def __init__(self, trials: Trials) -> None:
        self.claims: dict[str, Claim] = {}
        self.failures: dict[str, Failure] = {}
        self._trials = trials
        self._fingerprints: dict[str, str] = {}
        self._prover = Prover(trials, self._fingerprints)

    def prove(
        self, seen: Mapping[str, Sequence[Provocation]], broken: Mapping[str, Failure]
    ) -> None:
        """`broken` holds the failure of each test that never passes here."""
        waiting = {test: self._leads(each, broken.get(test)) for test, each in seen.items()}
        with contextlib.suppress(Spent):
            while waiting := {
                t: left for t, left in waiting.items() if left and t not in self.claims
            }:
                groups: dict[tuple[Claim, str], list[str]] = defaultdict(list)
                for test, left in waiting.items():
                    if claim := self._suspect(test, *left.pop(0)):
                        groups[claim, self._trials.suite.cases[test].file].append(test)
                for (claim, _), tests in groups.items():
                    self.claims |= self._prover.prove(claim, tests)
                    for test in tests if tests[1:] else ():
                        self.claims |= (
                            {} if test in self.claims else self._prover.prove(claim, [test])
                        )

    def _leads(
        self, seen: Sequence[Provocation], broken: Failure | None
    ) -> list[tuple[str, Setup, list[Setup], Failure]]:
        """Each a factor, a setup that may fail the test, some that may pass it, and the failure."""
        leads = []
        for name in dict.fromkeys(each.factor for each in seen):
            factor, mine = FACTORS[name], [each for each in seen if each.factor == name]
            passing = [each.setup for each in mine if passed(each.execution)]
            failing = [(e.setup, e.execution.failure) for e in mine if e.execution.failure]
            if broken and not passing:
                continue
            if broken:
                here = factor.here()
                failing = [(passing[0].under(name, here), broken)] if here else failing
            for setup, failure in failing[:MOST_VALUES]:
                harmless = [setup.under(name, v) for v in factor.controls(setup.conditions[name])]
                leads.append((name, setup, passing[:2] if broken else harmless, failure))
        return leads

    def _suspect(
        self, test: str, name: str, setup: Setup, controls: Sequence[Setup], failure: Failure
    ) -> Claim | None:
        trials, factor = self._trials, FACTORS[name]

        def fails(value: str) -> bool:
            return failed_as(trials.trial(setup.under(name, value), test), failure.fingerprint)

        value = setup.conditions[name]
        if not fails(value):
            return None
        control = next((each for each in controls if passed(trials.trial(each, test))), None)
        if control is None:
            return None
        self._fingerprints[test], self.failures[test] = failure.fingerprint, failure
        at_import = setup.imports is not None
        if at_import:  # forks are far cheaper, and most tests do not mind what was imported
            fork, fork_control = (replace(each, imports=None) for each in (setup, control))
            if failed_as(trials.trial(fork, test), failure.fingerprint) and passed(
                trials.trial(fork_control, test)
            ):
                setup, control, at_import = fork, fork_control, False
        if value != factor.here():
            value = factor.refine(value, fails)
        return Claim(
            factor.cause, setup.under(name, value), control, needs_own_interpreter=at_import
        )
