"""The runs on the changed code: what failed on the base, the other tests, and a new search."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_flakedetect import factors
from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.plan import HASH_SEEDS_PER_WAVE
from pytest_flakedetect.model import TROUBLED, Cause, Outcome, Trace
from pytest_flakedetect.nodeid import short_name
from pytest_flakedetect.suite import Suite
from pytest_flakedetect.workflows.verify.follow_ups import follow_up_orders
from pytest_flakedetect.workflows.verify.steps import (
    Baseline,
    ending,
    functions_of,
    has_failed,
    run_jobs,
    search_again,
)

MOST_FAILURES = 10
MOST_FAILING_SECONDS = 5  # a wrong wait runs to its deadline, or hangs
IDLE_SECONDS, IDLE_RUNS = 8, 2  # a wait that always takes this long is only a sleep


@dataclass
class Rerun:
    # Test -> each job, and how the test ended in it.
    endings: dict[str, list[tuple[Job, Outcome | None]]]
    gone: set[str]  # accomplices that are now skipped or not collected
    whole_rounds: list[JobResult]
    failing: list[Trace]
    follow_ups: list[JobResult] = field(default_factory=list)  # files, right after the culprits
    uncollected: set[str] = field(default_factory=set)  # any tests of the base
    idle: dict[str, float] = field(default_factory=dict)  # test -> the seconds it always waits
    relapses: list[Baseline] | None = None  # what a new search found; None if there was none


def rerun(
    baselines: Sequence[Baseline],
    runs: Mapping[str, int],
    keep_declared_order: bool,
    changed: Sequence[str],
    lab: Lab,
) -> Rerun:
    suite, found = lab.suite, Rerun({}, set(), [], [])
    found.uncollected = _uncollected(baselines[0].collected, suite)
    for baseline in baselines:
        test = baseline.test
        endings = found.endings[test] = []
        added: list[float] = []  # seconds, to what it took on the base
        found.gone |= baseline.accomplices - suite.cases.keys()
        for job in _rotation(baseline, runs[test], lab) if test in suite.cases else ():
            lab.progress.status(f"rerun: {len(endings) + 1} of {runs[test]}")
            order = [each for each in job.tests if each in suite.cases]
            tests = suite.ending_with(order[:-1], test) if keep_declared_order else tuple(order)
            result = lab.repeat(replace(job, tests=tests, carry_on=True))
            endings.append((job, ending(result, test)))
            skipped = {each.test for each in result.executions if each.outcome is Outcome.SKIPPED}
            found.gone |= skipped & baseline.accomplices
            found.failing += result.traces if has_failed(result, test) else []
            misses = sum(outcome is not Outcome.PASSED for _, outcome in endings)
            lost = (e.seconds for t in found.failing for e in t.executions if e.test == test)
            if misses >= MOST_FAILURES or sum(lost) > MOST_FAILING_SECONDS:
                break
            if baseline.finding.cause == "timing" and (execution := result.last(test)):
                added.append(execution.seconds - 2 * baseline.finding.seconds)
                if len(added) == IDLE_RUNS and min(added) > IDLE_SECONDS:
                    found.idle[test] = execution.seconds
                    break
    ran = [outcome for endings in found.endings.values() for _, outcome in endings]
    if ran and not found.idle and all(outcome is Outcome.PASSED for outcome in ran):
        found.whole_rounds = run_jobs(replace(lab.plan, rounds=4).jobs(suite), lab)
        culprits = [test for each in baselines for test in each.finding.culprits]
        conditions = baselines[0].smallest.conditions
        orders = follow_up_orders(lab.project, culprits, changed)
        found.follow_ups = run_jobs([Job(order, conditions) for order in orders], lab)
        for result in found.whole_rounds + found.follow_ups:
            found.failing += result.traces if result.failures.keys() & found.endings.keys() else []
        if not found.failing:
            found.relapses = _relapses(baselines, lab)
    return found


def _relapses(baselines: Sequence[Baseline], lab: Lab) -> list[Baseline]:
    """A patch moves lines and readings, so the old conditions may simply miss the old fault."""
    relapses = []
    for baseline in baselines:
        again = search_again(baseline.finding, (), lab)
        is_alike = again.finding.cause in (baseline.finding.cause, Cause.UNKNOWN, None)
        if again.finding.verdict in TROUBLED and is_alike:
            relapses.append(again)
    return relapses


def _rotation(baseline: Baseline, runs: int, lab: Lab) -> list[Job]:
    """Three runs in four repeat what failed on the base. The fourth tries something new."""
    suite, plan, test = lab.suite, lab.plan, baseline.test
    first = baseline.smallest
    short = [job for job in baseline.failing if len(job.tests) <= max(50, len(first.tests))]
    long = [job for job in baseline.failing if job not in short] * 2
    files = suite.files(
        each for each in (*first.tests, *baseline.finding.culprits) if each in suite.cases
    )
    near = suite.part([each for each, case in suite.cases.items() if case.file in files])
    jobs = []
    for number in range(runs):
        if number % 4 == 3:
            order = near.shuffled(plan.rng(number))
            before = order[: order.index(test)][-50:]
            seeds = plan.conditions_in_lane(number % HASH_SEEDS_PER_WAVE, number)
            jobs.append(Job(suite.ending_with(before, test), seeds))
        elif number % 4 == 2 and long:
            jobs.append(long.pop())
        else:
            jobs.append(short[(number - number // 4) % len(short)])
    # They stand in for repeats, but never for all of those.
    return baseline.neighbours + _by_interpreter(jobs[: max(4, runs - len(baseline.neighbours))])


def _by_interpreter(jobs: Sequence[Job]) -> list[Job]:
    """There are more hash seeds than warm interpreters, so taking turns would restart them all."""
    groups: dict[object, list[Job]] = {}
    for job in jobs:
        groups.setdefault(factors.start_key(job.conditions), []).append(job)
    return [job for group in groups.values() for job in group]


def _uncollected(before: frozenset[str], suite: Suite) -> set[str]:
    """A test that moved does not count, nor does a doctest, whose name follows the source."""
    now = functions_of(suite)
    moved = {short_name(test) for test in now - before}
    names = {test: short_name(test) for test in before - now}
    return {test for test, name in names.items() if name.isidentifier() and name not in moved}
