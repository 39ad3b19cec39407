"""Find the bugs that a test catches before a change, and see whether it still does after it."""

from __future__ import annotations

import contextlib
import json
import os
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import mock

from pytest_flakedetect import factors
from pytest_flakedetect.checkout.source.file import Source
from pytest_flakedetect.checkout.source.roles import is_test_code
from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.factors.random_seed import RANDOM_SEED, unused_relative
from pytest_flakedetect.lab.lab import Lab, passed
from pytest_flakedetect.lab.patches import content
from pytest_flakedetect.lab.workspace import Workspace
from pytest_flakedetect.model import Failure, Outcome, Setup
from pytest_flakedetect.nodeid import file_of, function_of
from pytest_flakedetect.workflows.verify.bugs import planting
from pytest_flakedetect.workflows.verify.bugs.mutants import Mutant, mutants

MOST_TRIED, MOST_KEPT = 30, 10  # bugs, for each test
REPEATS = 3  # a bug is caught, or missed, only if that happens every time
PATIENCE_SECONDS, TIMES_AS_LONG = 2, 10
_SLOWER_SECONDS = 0.05


@dataclass
class Survey:
    """What one version of a test does."""

    job: Job | None = None  # in which it passes
    seconds: float = 0.0
    covered: dict[str, set[int]] = field(default_factory=dict)
    caught: list[Mutant] = field(default_factory=list)


class _Planter:
    """Every run is guarded, since code with a bug in it may delete what it should not."""

    def __init__(self, lab: Lab, root: Path, orders: Path) -> None:
        self.lab, self._root, self._orders = lab, root, orders

    def _run(self, job: Job, **orders: object) -> JobResult:
        self._orders.write_text(json.dumps({"test": job.tests[-1], **orders}), encoding="utf-8")
        return self.lab.repeat(replace(job, sweeping=True))

    def source(self, file: str) -> Source:
        return Source.decode(content(self._root / file) or b"", file)

    def trace(self, test: str, setups: Sequence[Setup]) -> Survey:
        """Under the first of these setups in which it passes."""
        for setup in setups:
            before = [each for each in setup.tests if each in self.lab.suite.cases]
            job = Job(self.lab.suite.ending_with(before, test), setup.conditions)
            result = self._run(job)
            if passed(result.last(test)):
                covered = {
                    name.removeprefix(planting.LINES_OF): set(map(int, re.findall(r"\d+", lines)))
                    for name, lines in result.properties.get(test, ())
                    if name.startswith(planting.LINES_OF)
                }
                return Survey(job, _seconds(result), covered)
        return Survey()

    def runs_with(self, mutant: Mutant, survey: Survey) -> Iterator[JobResult]:
        """Each has another random seed, so that no lucky draw decides."""
        assert survey.job is not None
        text = mutant.applied_to(self.source(mutant.file))
        seconds = PATIENCE_SECONDS + TIMES_AS_LONG * survey.seconds
        for number in range(REPEATS):
            job = survey.job
            if number and RANDOM_SEED in self.lab.plan.varied:
                job = job.under(RANDOM_SEED, unused_relative(job.conditions[RANDOM_SEED], number))
            self.lab.progress.status(f"planted bugs: {mutant.file}:{mutant.line}")
            yield self._run(job, file=mutant.file, text=text, seconds=seconds)

    def candidates(self, test: str, survey: Survey) -> list[Mutant]:
        """Those in the functions that the test's file names come first."""
        found: list[Mutant] = []
        for file, lines in sorted(survey.covered.items()):
            if not is_test_code(file, [test]) and file != file_of(test):
                with contextlib.suppress(InputError):
                    found += mutants(self.source(file), lines)
        random.Random(0).shuffle(found)
        words = set(re.findall(rb"\w+", content(self._root / file_of(test)) or b""))
        return sorted(found, key=lambda each: each.function.encode() not in words)[:MOST_TRIED]


def _seconds(result: JobResult) -> float:
    """Without the time that the planting took."""
    return float(dict(result.properties.get(result.job.tests[-1], ())).get(planting.SECONDS, 0))


def _failure(result: JobResult) -> Failure | None:
    """A run that we ended tells nothing of what the test checks."""
    execution = result.last(result.job.tests[-1])
    return execution.failure if execution and execution.outcome is Outcome.FAILED else None


class BugCheck:
    """It keeps what it has learnt of each tree, which must stay as it is."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._surveys: dict[tuple[Path, str], Survey] = {}

    @contextlib.contextmanager
    def _planter(self, tree: Path, tests: Sequence[str]) -> Iterator[_Planter]:
        orders = self._workspace.scratch / "planting.json"
        orders.write_text("", encoding="utf-8")
        plugins = ",".join(filter(None, [os.environ.get("PYTEST_PLUGINS"), planting.__name__]))
        variables = {"PYTEST_PLUGINS": plugins, planting.ORDERS: str(orders)}
        with mock.patch.dict(os.environ, variables), self._workspace.lab(tree, tests) as lab:
            yield _Planter(lab, tree / self._workspace.prefix, orders)

    def covered(self, tree: Path, test: str, control: Setup | None) -> dict[str, set[int]]:
        """The lines that a pass runs, by file."""
        with self._planter(tree, [test]) as planter:
            return planter.trace(test, _passing_setups(planter.lab, control)).covered

    def surveys(self, tree: Path, controls: Mapping[str, Setup | None]) -> dict[str, Survey]:
        """`controls` has the tests, each with a setup in which it is known to pass."""
        if new := [test for test in controls if (tree, test) not in self._surveys]:
            with self._planter(tree, new) as planter:
                for test in new:
                    self._surveys[tree, test] = _survey(planter, test, controls[test])
        return {test: self._surveys[tree, test] for test in controls}

    def missed(
        self, tree: Path, surveys: Mapping[str, Survey], may_wait: bool
    ) -> dict[str, Mutant | None]:
        """For each test that could be tried in this tree, a bug that it no longer catches."""
        lost = {}
        with self._planter(tree, list(surveys)) as planter:
            for test, old in surveys.items():
                if old.job and old.job.tests[-1] in planter.lab.suite.cases:
                    before = Setup(old.job.tests[:-1], old.job.conditions)
                    if (new := planter.trace(old.job.tests[-1], [before])).job:
                        misses = (x for x in old.caught if _misses(planter, x, new, may_wait))
                        lost[test] = next(misses, None)
        return lost


def _passing_setups(lab: Lab, control: Setup | None) -> list[Setup]:
    usual = lab.plan.conditions(0)
    if control is None:
        return [Setup((), usual)]
    plain = usual | factors.unprovoked(control.conditions)
    return [Setup(control.tests, plain), Setup(control.tests, usual | control.conditions)]


def _survey(planter: _Planter, name: str, control: Setup | None) -> Survey:
    """A name without parameters stands for its first case."""
    lab = planter.lab
    cases = (test for test in lab.suite.ids if name in (test, function_of(test)))
    if not (test := next(cases, None)):
        return Survey()
    setups = _passing_setups(lab, control)
    survey = planter.trace(test, setups)
    crashes = []  # any test that runs the line catches these, so they say less
    for mutant in planter.candidates(test, survey):
        runs = planter.runs_with(mutant, survey)
        if failure := _failure(next(runs)):
            if not is_test_code(failure.location.rpartition(":")[0], [test]):
                crashes.append(mutant)
            elif all(map(_failure, runs)):
                survey.caught.append(mutant)
        if len(survey.caught) == MOST_KEPT:
            break
    survey.caught += [x for x in crashes[:2] if all(map(_failure, planter.runs_with(x, survey)))]
    # A test that fails on what its own last run left would seem to catch every bug.
    if survey.caught and not planter.trace(test, setups).job:
        survey.caught.clear()
    return survey


def _misses(planter: _Planter, mutant: Mutant, survey: Survey, may_wait: bool) -> bool:
    """A change that only slows the code is no bug, though a test that slept would fail for it."""
    seconds = []
    for result in planter.runs_with(mutant, survey):
        if not passed(result.last(result.job.tests[-1])):
            return False
        seconds.append(_seconds(result))
    return not may_wait or min(seconds) < 2 * survey.seconds + _SLOWER_SECONDS
