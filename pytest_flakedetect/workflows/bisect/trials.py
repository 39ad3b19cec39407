"""What fails the test on the bad commit, and doing the same on another."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.factors.random_seed import FAMILY_SIZE, RANDOM_SEED
from pytest_flakedetect.judge import judge
from pytest_flakedetect.lab.carrying import Carrier, Tree
from pytest_flakedetect.lab.lab import Lab, passed
from pytest_flakedetect.model import Cause, Finding, Trace
from pytest_flakedetect.nodeid import file_of, find_test
from pytest_flakedetect.search.bisection import search
from pytest_flakedetect.search.bisection.search import Step, Trial
from pytest_flakedetect.stats import Tally
from pytest_flakedetect.workflows.why import hunt

_MOST_FORKS, _MOST_STARTS = 600, 100
_MOST_STAND_INS = 50
_BY_CHANCE = (Cause.NONDETERMINISTIC, Cause.UNKNOWN)
_BY_SEED = (HASH_SEED, RANDOM_SEED)


@dataclass(frozen=True)
class OnBadCommit:
    """What was learned there."""

    failing: Job  # its last test is the one that is bisected
    control: Job | None = None  # which passes
    # What a seed does changes with the code, so each trial draws a new value of this factor.
    drawn: str | None = None
    kind: str | None = None  # the failure's phase and type; its line moves from commit to commit
    lines: dict[str, str] = field(default_factory=dict)  # the text of those that conditions name
    tests: Sequence[str] = ()  # the whole suite

    @property
    def test(self) -> str:
        return self.failing.tests[-1]


def study(name: str, traces: Sequence[Trace], lab: Lab) -> tuple[Finding, OnBadCommit, Tally]:
    suite = lab.suite
    test = find_test(name, suite.cases, "on the bad commit")
    results = hunt(lab, test, traces)
    finding = judge(results.evidence(test))
    failed = min(lab.observed.failures_of(test), key=lambda s: s.place, default=None)
    job = results.smallest_failing_job(test) or (
        Job((*failed.before, test), failed.conditions)
        if failed
        else Job(suite.ending_with((), test), lab.plan.conditions(0))
    )
    kind = next((f"{each.phase} {each.kind}" for each in finding.failed_attempts), None)
    lines = Tree(Path(lab.project.root)).texts_in(job.conditions)
    variants = [learned := OnBadCommit(job, kind=kind, lines=lines, tests=suite.ids)]
    if finding.cause in _BY_SEED or not finding.failed_attempts:
        variants.insert(0, replace(learned, drawn=finding.cause or RANDOM_SEED))
    elif finding.cause in _BY_CHANCE:  # forks share what was left to chance at import
        variants.append(replace(learned, failing=replace(job, fresh=True)))
    for learned in variants:
        forks = lab.engine.forking and not learned.failing.fresh and learned.drawn != HASH_SEED
        most = _MOST_FORKS if forks else _MOST_STARTS
        seen = search.count_failures(_trial(learned, "bad", lab), search.FAILURES_AT_FIRST, most)
        always = seen.failures == seen.runs and finding.cause in _BY_CHANCE
        if not finding.failed_attempts or (seen.failures > 2 and not always):
            break
    passing = min(lab.observed.passes_of(test), key=lambda s: s.place, default=None)
    if passing and seen.failures == seen.runs:
        control = Job((*passing.before, test), passing.conditions)
        if search.count_failures(_control(control, lab), 1, 3) == Tally(0, 3):
            learned = replace(learned, control=control)
    return finding, learned, seen


def repeat(learned: OnBadCommit, commit: str, bad: Tally, number: int, lab: Lab) -> Step:
    carrier = Carrier(learned.tests, lab, Tree(None))

    def carried(job: Job) -> Job:
        """A test that is missing may have gone by any name that has since been dropped."""
        there = carrier.job(job, learned.lines)
        missing = len(there.tests) < len(job.tests)
        stand_ins = [t for t in carrier.gone if t not in there.tests] if missing else []
        return replace(there, tests=(*stand_ins[:_MOST_STAND_INS], *there.tests))

    for file in map(file_of, learned.failing.tests):
        if carrier.is_uncollected(file) and file in lab.suite.collected_files:
            return Step(commit, skipped=f"pytest collects nothing from {file} there")
    if carrier.counterpart(learned.test) is None:
        return Step(commit, 0, search.runs_for(bad), absent=True)
    trial = _trial(replace(learned, failing=carried(learned.failing)), f"{commit} {number}", lab)
    control = _control(carried(learned.control), lab) if learned.control else None
    return search.try_commit(commit, trial, control, bad)


def _control(job: Job, lab: Lab) -> Trial:
    return _trial(OnBadCommit(job), "control", lab)


def _trial(learned: OnBadCommit, seed: str, lab: Lab) -> Trial:
    rng, runs, job = random.Random(seed), 0, learned.failing
    files = None if job.imports is None else lab.suite.files(job.tests)
    job = Job(job.tests, job.conditions, carry_on=True, fresh=job.fresh, imports=files)

    def with_new_draw(factor: str) -> Job:
        first = int(job.conditions[factor]) // FAMILY_SIZE * FAMILY_SIZE
        return job.under(factor, str(first + rng.randrange(FAMILY_SIZE)))

    def trial() -> bool | None:
        nonlocal runs
        runs += 1
        lab.progress.status(f"trial: {runs}")
        result = lab.repeat(with_new_draw(learned.drawn) if learned.drawn else job)
        execution = result.last(learned.test)
        if execution and (failure := execution.failure):
            return learned.kind in (None, f"{failure.phase} {failure.kind}") or None
        return False if passed(execution) else None

    return trial
