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
from pytest_flakedetect.lab.lab import Lab, passed
from pytest_flakedetect.model import Cause, Conditions, Finding, Trace
from pytest_flakedetect.nodeid import file_of, find_test, names_of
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
    lines = _texts(job.conditions, Path(lab.project.root))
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
    here, root = lab.suite.cases, Path(lab.project.root)
    known = set(learned.tests)
    gone = [test for test in here if test not in known]
    moved = {names_of(test): test for test in gone}

    def renamed(job: Job) -> Job:
        """A test that is missing may have gone by any name that has since been dropped."""
        found = [test if test in here else moved.get(names_of(test)) for test in job.tests]
        stand_ins = [] if all(found) else [t for t in gone if t not in found][:_MOST_STAND_INS]
        return replace(job, tests=(*stand_ins, *filter(None, found)))

    collected = set(map(file_of, here))
    for file in map(file_of, learned.failing.tests):
        if file not in collected and (root / file).exists() and file in lab.suite.collected_files:
            return Step(commit, skipped=f"pytest collects nothing from {file} there")
    if learned.test not in here and names_of(learned.test) not in moved:
        return Step(commit, 0, search.runs_for(bad), absent=True)
    failing = renamed(learned.failing)
    for name, value in failing.conditions.items():
        failing = failing.under(name, _moved_lines(value, learned.lines, root))
    trial = _trial(replace(learned, failing=failing), f"{commit} {number}", lab)
    control = _control(renamed(learned.control), lab) if learned.control else None
    return search.try_commit(commit, trial, control, bad)


def _texts(conditions: Conditions, root: Path) -> dict[str, str]:
    texts = {}
    for place in (place for value in conditions.values() for place in value.split("@")[1:]):
        file, _, number = place.rpartition(":")
        texts[place] = "".join(_lines_of(root / file)[int(number) - 1 : int(number)])
    return texts


def _lines_of(path: Path) -> list[str]:
    try:
        return [line.strip().decode(errors="replace") for line in path.read_bytes().splitlines()]
    except OSError:
        return []


def _moved_lines(value: str, texts: dict[str, str], root: Path) -> str:
    """Aim a condition at the same text in this commit, or everywhere if some is missing."""
    whole, *places = value.split("@")
    found = []
    for place in places:
        file = place.rpartition(":")[0]
        lines = _lines_of(root / file)
        numbers = [n for n, line in enumerate(lines, 1) if line == texts[place]]
        if not numbers:
            return whole
        found += [f"{file}:{number}" for number in numbers]
    return "@".join((whole, *found))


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
