"""The runs behind a verification: on the base, and on the changed code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_flakedetect import factors
from pytest_flakedetect.engine.jobs import Job, JobResult, Leak
from pytest_flakedetect.judge import judge, worst_outcome
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.plan import HASH_SEEDS_PER_WAVE
from pytest_flakedetect.model import Cause, Finding, Outcome, Trace, Verdict
from pytest_flakedetect.nodeid import find_test, function_of, short_name
from pytest_flakedetect.stats import Tally, total
from pytest_flakedetect.suite import Suite
from pytest_flakedetect.workflows.verify.follow_ups import follow_up_orders
from pytest_flakedetect.workflows.why import hunt

BASE_TRIALS = 3  # of each condition
SEEDS_TO_TRY = 10
CHANCE_FAILURES = 15  # enough to put a floor under an intermittent failure's rate
CHANCE_TRIALS = 300
LONG_ORDERS = 3
_BY_CHANCE = (Cause.NONDETERMINISTIC, Cause.UNKNOWN)


@dataclass
class Baseline:
    test: str
    finding: Finding
    failing: dict[Job, Tally] = field(default_factory=dict)  # the smallest job comes first
    neighbours: list[Job] = field(default_factory=list)  # where the failure may have moved to
    by_chance: bool = False
    is_connected: bool = False  # to something lasting, which a sweep of seeds would fill
    tried: int = 0  # runs spent looking for a failure
    accomplices: set[str] = field(default_factory=set)  # ran, unskipped, before the failure
    leaks: Sequence[Leak] = ()  # the proved state
    traces: list[Trace] = field(default_factory=list)  # of the smallest failure
    collected: frozenset[str] = frozenset()  # the whole suite, without parameters

    @property
    def smallest(self) -> Job:
        return next(iter(self.failing))


def ending(result: JobResult, test: str) -> Outcome | None:
    return worst_outcome(result.executions, test)


def has_failed(result: JobResult, test: str) -> bool:
    outcome = ending(result, test)
    return outcome is not None and outcome.is_failure


def reproduce(names: Sequence[str], traces: Sequence[Trace], lab: Lab) -> list[Baseline]:
    tests = [find_test(name, lab.suite.cases, "on the base") for name in names]
    collected = _functions(lab.suite)
    return [
        replace(_baseline(test, traces, lab), collected=collected) for test in dict.fromkeys(tests)
    ]


def _functions(suite: Suite) -> frozenset[str]:
    return frozenset(function_of(test) for test in suite.ids)


def _uncollected(before: frozenset[str], suite: Suite) -> set[str]:
    """A test that moved does not count, nor does a doctest, whose name follows the source."""
    now = _functions(suite)
    moved = {short_name(test) for test in now - before}
    names = {test: short_name(test) for test in before - now}
    return {test for test, name in names.items() if name.isidentifier() and name not in moved}


def diagnose(test: str, traces: Sequence[Trace], lab: Lab) -> Baseline:
    """The cause alone, without the measurements that judging a patch needs."""
    return _diagnosed(test, traces, lab)[0]


def _diagnosed(test: str, traces: Sequence[Trace], lab: Lab) -> tuple[Baseline, list[Job]]:
    lab = lab.for_another_test()
    results = hunt(lab, test, traces)
    finding, smallest = judge(results.evidence(test)), results.smallest_failing_job(test)
    baseline = Baseline(test, finding, tried=finding.runs)
    baseline.is_connected = test in lab.ration.connected
    jobs = [smallest] if smallest else []
    if smallest and (state := results.diagnosis.states.get(test)):
        baseline.leaks = state.proved
        baseline.traces = lab.repeat(smallest).traces
    seen = [Job((*each.before, test), each.conditions) for each in lab.observed.failures_of(test)]
    return baseline, jobs + sorted(seen, key=lambda job: len(job.tests))[:LONG_ORDERS]


def _baseline(test: str, traces: Sequence[Trace], lab: Lab) -> Baseline:
    baseline, jobs = _diagnosed(test, traces, lab)
    finding = baseline.finding
    if not jobs and not baseline.is_connected:
        jobs = _persist(test, lab, baseline)
    if not jobs:
        return baseline
    for factor, value in factors.known(finding.conditions):
        for other in factor.neighbours(value):
            moved = jobs[0].conditions | {factor.name: other}
            job = replace(jobs[0], conditions=moved, anew=factor.needs(other).own_imports)
            baseline.neighbours.append(job)
    baseline.by_chance = finding.cause in _BY_CHANCE or finding.verdict is Verdict.PASSED
    jobs += [
        replace(jobs[0], conditions=jobs[0].conditions | lab.plan.conditions(number))
        for number in range(SEEDS_TO_TRY)
    ]
    tallies = dict.fromkeys(jobs, Tally())
    trials = [job for job in tallies for _ in range(BASE_TRIALS)]
    for number, job in enumerate(trials, 1):
        lab.progress.status(f"trial: {number} of {len(trials)}")
        result = lab.repeat(job)
        tallies[job] = tallies[job].plus(_tally_of(result, test))
        if job == jobs[0]:
            ran = (each for each in result.executions if each.outcome is not Outcome.SKIPPED)
            baseline.accomplices = {each.test for each in ran} - {test}
    baseline.by_chance |= 0 < tallies[jobs[0]].failures < tallies[jobs[0]].runs
    if baseline.by_chance:
        tallies = _with_rate_measured(tallies, test, lab)
    baseline.by_chance |= not total(tallies.values()).failures  # seen in the search, never again
    # For a random failure every job is kept, since dropping any would bias the rate.
    baseline.failing = {job: t for job, t in tallies.items() if t.failures or baseline.by_chance}
    return baseline


def _persist(test: str, lab: Lab, baseline: Baseline) -> list[Job]:
    """A rare failure takes more runs than a search for an order does."""
    alone = lab.suite.ending_with((), test)
    for number in range(CHANCE_TRIALS if lab.engine.forking else 20):
        job = Job(alone, lab.plan.conditions_in_lane(number % HASH_SEEDS_PER_WAVE, 100 + number))
        baseline.tried += 1
        lab.progress.status(f"search: run {baseline.tried}")
        if has_failed(lab.repeat(job), test):
            return [job]
    return []


def _tally_of(result: JobResult, test: str) -> Tally:
    """It is empty if an earlier test ended the process."""
    return Tally() if ending(result, test) is None else Tally(int(has_failed(result, test)), 1)


def _with_rate_measured(so_far: Mapping[Job, Tally], test: str, lab: Lab) -> dict[Job, Tally]:
    tallies = dict(so_far)
    short = [job for job in tallies if job.tests == next(iter(tallies)).tests]
    for number in range(CHANCE_TRIALS):
        if total(tallies.values()).failures >= CHANCE_FAILURES or lab.engine.stopped:
            break
        lab.progress.status(f"failure rate: run {number + 1} of at most {CHANCE_TRIALS}")
        job = short[number % len(short)]
        tallies[job] = tallies[job].plus(_tally_of(lab.repeat(job), test))
    return tallies


@dataclass
class Rerun:
    # Test -> each job, and how the test ended in it.
    endings: dict[str, list[tuple[Job, Outcome | None]]]
    gone: set[str]  # accomplices that are now skipped or not collected
    whole_rounds: list[JobResult]
    failing: list[Trace]
    follow_ups: list[JobResult] = field(default_factory=list)  # files, right after the culprits
    uncollected: set[str] = field(default_factory=set)  # any tests of the base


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
            if sum(outcome is not Outcome.PASSED for _, outcome in endings) >= 10:
                break
    ran = [outcome for endings in found.endings.values() for _, outcome in endings]
    if ran and all(outcome is Outcome.PASSED for outcome in ran):
        found.whole_rounds = run_jobs(replace(lab.plan, rounds=4).jobs(suite), lab)
        culprits = [test for each in baselines for test in each.finding.culprits]
        conditions = baselines[0].smallest.conditions
        orders = follow_up_orders(lab.project, culprits, changed)
        found.follow_ups = run_jobs([Job(order, conditions) for order in orders], lab)
        for result in found.whole_rounds + found.follow_ups:
            found.failing += result.traces if result.failures.keys() & found.endings.keys() else []
    return found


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


def run_jobs(jobs: Sequence[Job], lab: Lab) -> list[JobResult]:
    results = []
    for number, job in enumerate(jobs, 1):
        lab.progress.status(f"other tests: run {number} of {len(jobs)}")
        tests = tuple(test for test in job.tests if test in lab.suite.cases)
        results.append(lab.repeat(replace(job, tests=tests)))
    return results
