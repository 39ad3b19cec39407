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
from pytest_flakedetect.search.bisection.belief import Tally
from pytest_flakedetect.search.bisection.search import Step, Trial
from pytest_flakedetect.workflows.why import hunt

_MOST_FORKS, _MOST_STARTS = 600, 100
_MOST_STAND_INS = 50
_BY_CHANCE = (Cause.NONDETERMINISTIC, Cause.UNKNOWN)
_BY_SEED = (HASH_SEED, RANDOM_SEED)


@dataclass
class Recipe:
    """Plain data, since it is saved as JSON."""

    tests: Sequence[str]  # the last is the test that is bisected
    conditions: dict[str, str]
    fresh: bool = False
    own_files: bool = False  # no other file is collected
    # What a seed does changes with the code, so each trial draws a new one.
    drawn: str | None = None
    control: tuple[Sequence[str], dict[str, str]] | None = None  # which passes
    kind: str | None = None  # the failure's phase and type; its line moves from commit to commit
    lines: dict[str, str] = field(default_factory=dict)  # the text of those that conditions name
    known: Sequence[str] = ()  # every test of the bad commit


def study(name: str, traces: Sequence[Trace], lab: Lab) -> tuple[Finding, Recipe, Tally]:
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
    recipe = Recipe(job.tests, dict(job.conditions), job.fresh, job.imports is not None)
    recipe.known = suite.ids
    for place in (place for value in job.conditions.values() for place in value.split("@")[1:]):
        file, _, number = place.rpartition(":")
        recipe.lines[place] = "".join(
            _lines_of(Path(lab.project.root, file))[int(number) - 1 : int(number)]
        )
    if finding.failed_attempts:
        recipe.kind = f"{finding.failed_attempts[0].phase} {finding.failed_attempts[0].kind}"
    variants = [recipe]
    if finding.cause in _BY_SEED or not finding.failed_attempts:
        variants.insert(0, replace(recipe, drawn=finding.cause or RANDOM_SEED))
    elif finding.cause in _BY_CHANCE:  # forks share what was left to chance at import
        variants.append(replace(recipe, fresh=True))
    for recipe in variants:
        forks = lab.engine.forking and not recipe.fresh and recipe.drawn != HASH_SEED
        trial = _trial(recipe, "bad", lab)
        seen = search.count_failures(
            trial, search.FAILURES_AT_FIRST, _MOST_FORKS if forks else _MOST_STARTS
        )
        always = seen.failures == seen.runs and finding.cause in _BY_CHANCE
        if not finding.failed_attempts or (seen.failures > 2 and not always):
            break
    passing = min(lab.observed.passes_of(test), key=lambda s: s.place, default=None)
    if passing and seen.failures == seen.runs:
        recipe.control = ((*passing.before, test), dict(passing.conditions))
        control = _control(recipe, lab)
        if not control or search.count_failures(control, 1, 3) != Tally(0, 3):
            recipe.control = None
    return finding, recipe, seen


def repeat(recipe: Recipe, commit: str, bad: Tally, number: int, lab: Lab) -> Step:
    here, root = lab.suite.cases, Path(lab.project.root)
    known = set(recipe.known)
    gone = [test for test in here if test not in known]
    moved = {names_of(test): test for test in gone}

    def renamed(tests: Sequence[str]) -> list[str]:
        """A test that is missing may have gone by any name that has since been dropped."""
        found = [test if test in here else moved.get(names_of(test)) for test in tests]
        stand_ins = [] if all(found) else [t for t in gone if t not in found][:_MOST_STAND_INS]
        return [*stand_ins, *filter(None, found)]

    collected = set(map(file_of, here))
    for file in map(file_of, recipe.tests):
        if file not in collected and (root / file).exists() and file in lab.suite.collected_files:
            return Step(commit, skipped=f"pytest collects nothing from {file} there")
    test = recipe.tests[-1]
    if test not in here and names_of(test) not in moved:
        return Step(commit, 0, search.runs_for(bad), absent=True)
    control = recipe.control and (renamed(recipe.control[0]), recipe.control[1])
    conditions = {
        name: _moved_lines(v, recipe.lines, root) for name, v in recipe.conditions.items()
    }
    recipe = replace(recipe, tests=renamed(recipe.tests), conditions=conditions, control=control)
    trial = _trial(recipe, f"{commit} {number}", lab)
    return search.try_commit(commit, trial, _control(recipe, lab), bad)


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


def _control(recipe: Recipe, lab: Lab) -> Trial | None:
    if recipe.control is None:
        return None
    return _trial(Recipe(*recipe.control), "control", lab)


def _trial(recipe: Recipe, seed: str, lab: Lab) -> Trial:
    rng, test, runs = random.Random(seed), recipe.tests[-1], 0
    files = lab.suite.files(recipe.tests) if recipe.own_files else None

    def trial() -> bool | None:
        nonlocal runs
        runs += 1
        lab.progress.status(f"trial: {runs}")
        conditions = Conditions(recipe.conditions)
        if recipe.drawn:
            first = int(conditions[recipe.drawn]) // FAMILY_SIZE * FAMILY_SIZE
            conditions |= {recipe.drawn: first + rng.randrange(FAMILY_SIZE)}
        job = Job(tuple(recipe.tests), conditions, carry_on=True, fresh=recipe.fresh, imports=files)
        execution = lab.repeat(job).last(test)
        if execution and (failure := execution.failure):
            return recipe.kind in (None, f"{failure.phase} {failure.kind}") or None
        return False if passed(execution) else None

    return trial
