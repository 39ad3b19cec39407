"""Each way in which a finding fails, with the cheapest setup that is known to show it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pytest_flakedetect import factors
from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.factor_names import SEEDS
from pytest_flakedetect.judge import Sighting
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.model import Cause, Conditions, Failure, Finding, Verdict
from pytest_flakedetect.notes import Rate
from pytest_flakedetect.search.explaining import Results

_MOST_OTHER_WAYS = 3
_MOST_SEEDS = {"hash-seed": 3}  # each costs an interpreter
_NEARLY_ALWAYS = 0.8  # for leftovers and collisions, which the first run may miss


@dataclass(frozen=True)
class Trial:
    """How to run the tests that share a setup."""

    job: Job  # with the tests that come before them
    drawn: str | None = None  # the seed that decides. What a value does changes with the code
    failing_seeds: tuple[Conditions, ...] = ()  # to take in turn, in place of the job's
    beside: tuple[Job, float] | None = None  # what another worker runs, and how much later
    as_collected: bool = False  # in each version's own order, with the tests that only it has
    forks_may_agree: bool = False  # since they share what was left to chance at import


@dataclass(frozen=True)
class Symptom:
    finding: str
    trial: Trial
    test: str
    failure: Failure
    rate: float  # at which the trial fails with the change, as far as that is known
    lands_anywhere: bool = False  # on a shared fixture, or on whichever test is running


def _symptom(finding: Finding, job: Job, failure: Failure, rate: float) -> Symptom:
    trial = Trial(replace(job, tests=job.tests[:-1], carry_on=True))
    return Symptom(finding.test, trial, job.tests[-1], failure, rate)


def main_symptom(results: Results, finding: Finding) -> Symptom:
    """The one that the finding's cause and replay are about."""
    lab, failure, cause = results.lab, finding.failed_attempts[0], finding.cause
    test, usual = _test_of(lab, finding), lab.plan.conditions(0)
    share = max(1, finding.failures) / max(1, finding.runs)
    if test is None:
        return replace(
            _symptom(finding, _round_of(lab, finding), failure, share), lands_anywhere=True
        )
    alone = Job(lab.suite.ending_with((), test), usual)
    if cause == Cause.NOT_PARALLEL_SAFE:  # with no partner named, it collides with itself
        partner, lag, conditions = results.checks.partners.get(test, (test, 0.0, usual))
        symptom = _symptom(finding, replace(alone, conditions=conditions), failure, _NEARLY_ALWAYS)
        beside = Job(lab.suite.ending_with((), partner), conditions), lag
        return replace(symptom, trial=replace(symptom.trial, beside=beside))
    if cause == Cause.LEFTOVER_FILES:
        job = replace(alone, tests=lab.suite.ending_with(finding.culprits, test))
        return _symptom(finding, job, failure, _NEARLY_ALWAYS)
    rate = next((n.failures / n.trials for n in finding.notes if isinstance(n, Rate)), 1.0)
    job = results.smallest_failing_job(test) or _replayed(lab, finding) or alone
    if cause == Cause.NONDETERMINISTIC:
        job, rate = alone, max(rate, share)
    elif cause in (None, Cause.UNKNOWN) and finding.verdict is not Verdict.BROKEN:
        rate = share
    symptom = _symptom(finding, job, failure, rate)
    trial = symptom.trial
    if cause in SEEDS:
        trial = replace(trial, drawn=cause, failing_seeds=_failing_seeds(lab, test, cause, job))
    elif (
        cause is None and finding.verdict is Verdict.BROKEN
    ):  # the base may fail on some seeds only
        seeds = tuple(lab.plan.conditions_in_lane(number // 3, number) for number in range(8))
        trial = replace(trial, failing_seeds=seeds)
    elif cause in (Cause.NONDETERMINISTIC, Cause.UNKNOWN):
        trial = replace(trial, forks_may_agree=not _forks_have_differed(lab, test))
    return replace(symptom, trial=trial)


def other_symptoms(lab: Lab, finding: Finding) -> Iterator[Symptom]:
    """A diagnosis explains one failure, and a change may have added another."""
    failed = lab.observed.failures_of(finding.test) if finding.test in lab.suite.cases else []
    counts = Counter(each.failure.fingerprint for each in failed)
    del counts[finding.failed_attempts[0].fingerprint]
    for fingerprint, times in counts.most_common(_MOST_OTHER_WAYS):
        seen = min((s for s in failed if s.failure.fingerprint == fingerprint), key=_place)
        job = Job((*seen.before, finding.test), seen.conditions)
        yield _symptom(finding, job, seen.failure, times / max(times, finding.runs))


def in_file_order(lab: Lab, finding: Finding, changed: tuple[str, ...]) -> Symptom:
    """A test that is broken now may have passed after one that the change edits or deletes."""
    job = Job((*changed, finding.test), lab.plan.conditions(0))
    symptom = _symptom(finding, job, finding.failed_attempts[0], 1.0)
    return replace(symptom, trial=replace(symptom.trial, as_collected=True))


def after(lab: Lab, finding: Finding, culprits: tuple[str, ...], seen: Sighting) -> Symptom:
    job = Job(lab.suite.ending_with(culprits, finding.test), seen.conditions)
    return _symptom(finding, job, seen.failure, 1.0)


def _place(sighting: Sighting) -> int:
    return sighting.place


def _test_of(lab: Lab, finding: Finding) -> str | None:
    """A fixture that fails to set up was diagnosed through one of its tests."""
    if finding.test in lab.suite.cases:
        return finding.test
    job = _replayed(lab, finding)
    return job.tests[-1] if job else None


def _replayed(lab: Lab, finding: Finding) -> Job | None:
    if finding.replay is None or not finding.replay.tests:
        return None
    ids = {case.address: test for test, case in lab.suite.cases.items()}
    return Job(tuple(ids[t] for t in finding.replay.tests if t in ids), finding.replay.conditions)


def _round_of(lab: Lab, finding: Finding) -> Job:
    """One in which a shared failure showed. Of a fixture's, only its users are needed."""
    rounds = sorted(lab.observed.rounds, key=lambda result: result.job.round or 0)
    by_strip = rounds[min(max(0, finding.strip.find("F")), len(rounds) - 1)]
    job = next((each for each in rounds if finding.test in each.failures), by_strip).job
    users = [test for test in job.tests if finding.test in lab.suite.cases[test].fixtures]
    return Job(lab.suite.arrange(users) or job.tests, job.conditions)


def _failing_seeds(lab: Lab, test: str, factor: str, job: Job) -> tuple[Conditions, ...]:
    values = (each.conditions.get(factor) for each in lab.observed.failures_of(test))
    distinct = dict.fromkeys([job.conditions[factor], *filter(None, values)])
    # Those that share the first one's interpreter come first.
    seeds = sorted(
        (job.conditions | {factor: value} for value in distinct),
        key=lambda each: factors.start_key(each) != factors.start_key(job.conditions),
    )
    return tuple(seeds[: _MOST_SEEDS.get(factor, 8)])


def _forks_have_differed(lab: Lab, test: str) -> bool:
    endings = defaultdict(set)
    for each in (*lab.observed.passes_of(test), *lab.observed.failures_of(test)):
        if each.trace.forked:
            interpreter = each.trace.worker, factors.start_key(each.conditions)
            endings[interpreter].add(each.execution.outcome)
    return any(len(outcomes) > 1 for outcomes in endings.values())
