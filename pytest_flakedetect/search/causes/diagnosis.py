"""The step after the probes: find the cause of each flaky test, and the state behind it."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_flakedetect import factors
from pytest_flakedetect.judge import Sighting, commonest_failure, sightings
from pytest_flakedetect.lab.lab import Lab, OutOfBudget
from pytest_flakedetect.lab.observations import about
from pytest_flakedetect.lab.proof import Difference
from pytest_flakedetect.model import Cause, Finding, Outcome, Verdict
from pytest_flakedetect.nodeid import function_of
from pytest_flakedetect.search.causes.diagnoser import Diagnoser
from pytest_flakedetect.search.causes.finder import FlakyTest
from pytest_flakedetect.search.causes.state import StateProof, StateSearch
from pytest_flakedetect.search.probes.probes import Probes
from pytest_flakedetect.search.watching import watch

LEAST_ALLOWANCE = 120.0  # nominal seconds
STARTS_FOR_A_CAUSE = 10
VICTIMS_WORTH_A_BATCH = 2


@dataclass
class Diagnosis:
    """Each mapping is by test."""

    proved: dict[str, Difference] = field(default_factory=dict)
    remembered: dict[str, Finding] = field(default_factory=dict)  # from an earlier run
    searched: dict[str, FlakyTest] = field(default_factory=dict)
    cut_short: set[str] = field(default_factory=set)
    states: dict[str, StateProof] = field(default_factory=dict)
    skipped_after: dict[str, tuple[str, ...]] = field(default_factory=dict)  # its polluters

    def explains(self, test: str) -> bool:
        return test in self.remembered or test in self.proved


def diagnose(lab: Lab, tests: Sequence[str], probes: Probes) -> Diagnosis:
    """It goes on with the `probes` where a cause suggests more of them."""
    found, seconds = Diagnosis(dict(probes.proved)), lab.limits.diagnosis_seconds
    flaky = [test for test in tests if lab.verdict(test) is Verdict.FLAKY]
    skipping, twice = list(passed_and_skipped(lab, tests)), probes.leads.not_idempotent
    if not (flaky or skipping or twice):
        return found
    if lab.plan.provoked and not lab.observed.watched:
        _watch_failures(lab, flaky)
    step = lab.step("diagnosis", seconds)
    if seconds is None:
        rounds = lab.costs.of_rounds(result.job for result in lab.observed.rounds)
        step.allowance = max(LEAST_ALLOWANCE, 2 * rounds)
    diagnoser = Diagnoser(step)
    step.tick = lambda: lab.progress.status(
        f"diagnosis: {len(diagnoser.differences) + len(found.remembered)} of {len(flaky)} causes "
        f"found, now {diagnoser.current}"
    )

    def search(flaky_tests: Sequence[FlakyTest]) -> None:
        # Each cause is confirmed in new interpreters, however slowly they start.
        step.allowance += STARTS_FOR_A_CAUSE * lab.costs.start * len(flaky_tests)
        found.searched |= {each.test: each for each in flaky_tests}
        diagnoser.diagnose(flaky_tests)

    earlier = lab.memory.latest_findings()
    diagnoser.known_culprits += dict.fromkeys(f.culprits for f in earlier.values() if f.culprits)
    found.remembered = {t: earlier[t] for t in flaky if _still_applies(lab, earlier.get(t))}
    new = [_flaky_test(lab, t, resume=t in earlier) for t in flaky if t not in found.remembered]
    search(sorted(new, key=lambda each: each.smallest.place))
    if further := _further_victims(step, probes, {**found.remembered, **diagnoser.differences}):
        flaky += further
        search([_flaky_test(lab, test, resume=False) for test in further])
    found.proved |= diagnoser.differences
    provoked = _provoke_the_unexplained(step, probes, found)
    found.proved |= provoked
    found.cut_short = diagnoser.cut_short - provoked.keys()
    for test, each in found.searched.items():
        if test not in diagnoser.differences and each.smallest.trace.round is None:
            lab.memory.add_trace(about(each.smallest.trace, [test]))  # to resume from
    with contextlib.suppress(OutOfBudget):
        for test, sighting in skipping:
            diagnoser.current = test
            found.skipped_after[test] = diagnoser.explain_skip(test, sighting)
    step.allowance += step.work
    states = StateSearch(step)
    with contextlib.suppress(OutOfBudget):
        for difference, (test, *others) in _by_cause(diagnoser.differences):
            diagnoser.current, seen = test, found.searched[test].smallest
            proof = found.states[test] = states.of_difference(test, difference, seen)
            if len(others) >= VICTIMS_WORTH_A_BATCH and difference.cause == Cause.POLLUTED:
                found.states |= dict.fromkeys(states.shared(proof, difference, others), proof)
            for test in (each for each in others if each not in found.states):
                diagnoser.current, seen = test, found.searched[test].smallest
                found.states[test] = states.of_difference(test, diagnoser.differences[test], seen)
        # A function's cases share one description, so the first is enough.
        for test in {function_of(each): each for each in reversed(twice)}.values():
            diagnoser.current = test
            found.states[test] = states.of_second_run(test, twice[test])
    return found


def _by_cause(differences: Mapping[str, Difference]) -> Iterator[tuple[Difference, list[str]]]:
    """Each group of tests comes with the difference of its first."""
    groups = defaultdict(list)
    for test, each in differences.items():
        groups[each.cause, each.culprits].append(test)
    return ((differences[tests[0]], tests) for tests in groups.values())


def passed_and_skipped(lab: Lab, tests: Sequence[str]) -> Iterator[tuple[str, Sighting]]:
    for test in tests:
        strip = lab.observed.records[test].strip
        # A declared dependency skips by design when what it needs has failed.
        if "." in strip and "s" in strip and not lab.suite.cases[test].needs:
            runs = sightings(lab.observed.traces, test)
            skips = [each for each in runs if each.execution.outcome is Outcome.SKIPPED]
            yield test, min(skips, key=lambda each: each.place)


def _watch_failures(lab: Lab, flaky: Sequence[str]) -> None:
    """That shows which tests are connected to something lasting, before they are repeated."""
    failures = (commonest_failure(lab.observed.failures_of(test)) for test in flaky)
    tests = (test for each in failures for test in (*each.before, each.execution.test))
    watch(lab.step("watching"), list(filter(lab.observed.has_run, tests)))


def _further_victims(
    lab: Lab, probes: Probes, explained: Mapping[str, Difference | Finding]
) -> list[str]:
    polluters = {
        test: each.culprits
        for test, each in explained.items()
        if each.cause == Cause.POLLUTED and each.culprits[0] in lab.suite.cases
    }
    if not polluters or "order" not in lab.plan.vary:
        return []
    return list(probes.follow(polluters, lab).notes)


def _provoke_the_unexplained(lab: Lab, probes: Probes, found: Diagnosis) -> dict[str, Difference]:
    by_chance = [
        test
        for test in found.searched
        if test not in found.proved or found.proved[test].cause == Cause.NONDETERMINISTIC
    ]
    if by_chance and not probes.has_run and lab.plan.provoked:
        probes.run(by_chance)
    step = lab.step("provoking")
    step.deadline = lab.deadline
    return probes.prove(step, by_chance)


def _still_applies(lab: Lab, earlier: Finding | None) -> bool:
    if earlier is None or earlier.verdict is not Verdict.FLAKY:
        return False
    if earlier.cause in (None, Cause.UNKNOWN) or not (earlier.replay and earlier.replay.tests):
        return False
    failure = commonest_failure(lab.observed.failures_of(earlier.test)).failure
    return (
        failure.fingerprint in {each.fingerprint for each in earlier.failed_attempts}
        and set(earlier.culprits) <= {*lab.suite.ids, *lab.suite.collected_files}
        and os.path.exists(os.path.join(lab.project.root, earlier.replay.ids_file or ""))
    )


def _flaky_test(lab: Lab, test: str, resume: bool) -> FlakyTest:
    failures = lab.observed.failures_of(test)
    smallest = _cheapest(lab, failures)
    for old in sightings(lab.memory.failing_traces(test) if resume else (), test):
        failure = old.execution.failure
        usable = old.conditions.keys() == smallest.conditions.keys() and all(
            each in lab.suite.cases for each in old.before
        )
        same = failure is not None and failure.fingerprint == smallest.failure.fingerprint
        if usable and same and old.place < smallest.place:
            smallest = old
    text = "".join({each.failure.message + each.failure.traceback: None for each in failures})
    return FlakyTest(test, smallest, lab.observed.passes_of(test), text)


def _cheapest(lab: Lab, failures: Sequence[Sighting]) -> Sighting:
    """To search from. Under the first round's seeds, no interpreter has to start."""
    kind = commonest_failure(failures).failure.fingerprint
    usual = factors.start_key(lab.observed.rounds[0].job.conditions)

    def cost(each: Sighting) -> float:
        start = 0.0 if factors.start_key(each.conditions) == usual else lab.costs.start
        return 2 * sum(map(lab.costs.of_test, each.before)) + start

    return min((each for each in failures if each.failure.fingerprint == kind), key=cost)
