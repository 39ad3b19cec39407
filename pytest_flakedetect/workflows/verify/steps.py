"""The runs on the base of a verification: find the failure, and measure it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_flakedetect import factors
from pytest_flakedetect.engine.jobs import Job, JobResult, Leak
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.judge import judge, worst_outcome
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.plan import HASH_SEEDS_PER_WAVE
from pytest_flakedetect.model import TROUBLED, Cause, Finding, Outcome, Setup, Trace, Verdict
from pytest_flakedetect.nodeid import file_of, find_test, function_of
from pytest_flakedetect.stats import Tally, total
from pytest_flakedetect.suite import Suite
from pytest_flakedetect.workflows.why import hunt

BASE_TRIALS = 3  # of each condition
SEEDS_TO_TRY = 10
CHANCE_FAILURES = 15  # enough to put a floor under an intermittent failure's rate
CHANCE_TRIALS = 300
LONG_ORDERS = 3
_BY_CHANCE = (Cause.NONDETERMINISTIC, Cause.UNKNOWN)
_REPEATABLE = (*factors.FACTORS, Cause.POLLUTED, Cause.NOT_IDEMPOTENT, Cause.LEFTOVER_FILES)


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
    example: Job | None = None  # in which the search saw it fail
    control: Setup | None = None  # in which it passes
    is_gone: bool = False  # what the history knew of it no longer happens

    @property
    def smallest(self) -> Job:
        return next(iter(self.failing))


def ending(result: JobResult, test: str) -> Outcome | None:
    return worst_outcome(result.executions, test)


def has_failed(result: JobResult, test: str) -> bool:
    outcome = ending(result, test)
    return outcome is not None and outcome.is_failure


def reproduce(
    names: Sequence[str], traces: Sequence[Trace], lab: Lab, known: Sequence[Finding] = ()
) -> list[Baseline]:
    """`known` are findings on earlier code, which may have been fixed since."""
    tests = [find_test(name, lab.suite.cases, "on the base") for name in names]
    collected, earlier = functions_of(lab.suite), {finding.test: finding for finding in known}
    baselines = []
    for test in dict.fromkeys(tests):
        gone = _gone(earlier[test], traces, lab) if test in earlier else None
        baselines.append(replace(gone or _baseline(test, traces, lab), collected=collected))
    return baselines


def still_fails(finding: Finding, lab: Lab) -> bool:
    """Whether its replay does. A failure of chance, or one that needs workers, cannot be told."""
    replay, suite = finding.replay, lab.suite
    if finding.cause not in _REPEATABLE or not replay or finding.test not in suite.cases:
        return True
    setups = [replay.earlier, replay] if replay.earlier else [replay]
    ids = {case.address: test for test, case in suite.cases.items()}
    anew = any(f.provoked and f.needs(v).own_imports for f, v in factors.known(replay.conditions))
    orders = [tuple(ids[test] for test in setup.tests if test in ids) for setup in setups]
    jobs = [Job(order, replay.conditions, anew=anew) for order in orders]
    results = (lab.repeat(job) for job in jobs * BASE_TRIALS)
    ran = (result for result in results if finding.test in result.job.tests)
    return any(ending(result, finding.test) is not Outcome.PASSED for result in ran)


def _gone(known: Finding, traces: Sequence[Trace], lab: Lab) -> Baseline | None:
    """A whole search takes minutes to find nothing, so only the known ways are tried."""
    if still_fails(known, lab):
        return None
    if known.cause not in factors.FACTORS:  # another test may pollute too
        others = [test for test in lab.suite.ids if test != known.test]
        last = Job(lab.suite.ending_with(others, known.test), lab.plan.conditions(0), carry_on=True)
        if has_failed(lab.repeat(last), known.test):
            return None
    again = search_again(known, traces, lab, near_only=True)
    return None if again.finding.verdict in TROUBLED else replace(again, is_gone=True)


def search_again(
    known: Finding, traces: Sequence[Trace], lab: Lab, near_only: bool = False
) -> Baseline:
    """A short search for the same cause, with seeds that no earlier search had."""
    cause, suite, test = known.cause, lab.suite, known.test
    if cause in factors.FACTORS:
        suite = suite.part(suite.ending_with((), test))
    elif near_only:
        files = {file_of(each) for each in (test, *known.culprits)}
        near = [each for each in suite.ids if file_of(each) in files]
        suite = suite.part(suite.ending_with([each for each in near if each != test], test))
    plan = replace(
        lab.plan,
        rounds=HASH_SEEDS_PER_WAVE if cause == HASH_SEED else 1,
        seed=lab.plan.seed + 1,
        pinned_hash_seed=int(lab.plan.conditions(0)[HASH_SEED]),  # if it is not to vary
        provoked=tuple(name for name in lab.plan.provoked if name == cause),
    )
    project = replace(lab.project, suite=suite)
    return diagnose(test, traces, Lab(lab.engine, project, plan, lab.limits, lab.progress))


def functions_of(suite: Suite) -> frozenset[str]:
    return frozenset(function_of(test) for test in suite.ids)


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
    if difference := results.diagnosis.proved.get(test):
        baseline.control = difference.control
    baseline.example = smallest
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
    is_provoked = finding.cause in lab.plan.provoked  # so it is proved that seeds do not decide
    jobs += [
        replace(jobs[0], conditions=jobs[0].conditions | lab.plan.conditions(number))
        for number in range(1 if is_provoked else SEEDS_TO_TRY)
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


def run_jobs(jobs: Sequence[Job], lab: Lab) -> list[JobResult]:
    results = []
    for number, job in enumerate(jobs, 1):
        lab.progress.status(f"other tests: run {number} of {len(jobs)}")
        tests = tuple(test for test in job.tests if test in lab.suite.cases)
        results.append(lab.repeat(replace(job, tests=tests)))
    return results
