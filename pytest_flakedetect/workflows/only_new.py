"""`--flake-only-new`: which findings the change brought, and which the merge base has too."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.judge import Explanation
from pytest_flakedetect.lab.carrying import Carrier, Tree
from pytest_flakedetect.lab.lab import Lab, OutOfBudget
from pytest_flakedetect.lab.proof import Difference
from pytest_flakedetect.lab.ration import Ration
from pytest_flakedetect.lab.workspace import CopyFailed
from pytest_flakedetect.model import TROUBLED, Age, Cause, Finding, Report, Setup, Verdict
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.notes import Rate
from pytest_flakedetect.search.causes.state import StateSearch
from pytest_flakedetect.search.explaining import Results
from pytest_flakedetect.search.newness import reasons, symptoms
from pytest_flakedetect.search.newness.comparing import Compared, Comparer, Side
from pytest_flakedetect.search.newness.polluters import Pollution, hidden_pollution
from pytest_flakedetect.search.newness.symptoms import Symptom
from pytest_flakedetect.stats import is_outage
from pytest_flakedetect.text import count, one_line

LEAST_ALLOWANCE = 5.0  # nominal seconds
_SURE_RUNS = 8  # after which a test that has never passed is taken to be broken
_MILDEST_FIRST = (Verdict.FRAGILE, Verdict.FLAKY, Verdict.BROKEN)
OpenLab = Callable[[Sequence[str]], AbstractContextManager[Lab]]


@dataclass(frozen=True)
class Base:
    """The merge base, and how the checkout differs from it."""

    name: str
    lab: OpenLab  # on a copy of it. These tests run even if their quarantine says not to
    lab_with_change: OpenLab  # on a copy of the checkout
    cannot_run: str = ""  # why, if that is known beforehand
    has_changes: bool = True
    edits_python: bool = False
    reached: Collection[str] = ()  # the tests that the change can bear on
    dropped_files: Sequence[str] = ()
    findings: Mapping[str, Finding] = field(default_factory=dict)  # the history's, of that commit
    known: Mapping[str, Verdict] = field(default_factory=dict)  # the history's, of its branch


def tell_new_from_old(results: Results, report: Report, base: Base, allowance: float) -> None:
    """Give each finding its age. `allowance` is the work that this may take."""
    findings, trouble = troubled(report), base.cannot_run
    if not base.has_changes:
        report.ages = {
            each.test: Age(False, reasons.NothingChanged(base.name)) for each in findings
        }
        return
    if not trouble:
        try:
            with contextlib.ExitStack() as labs:
                _Inquiry(results, report, base, labs, allowance).run(findings)
            trouble = "they did not get to run there"
        except (InputError, OSError) as error:
            trouble = error.reason if isinstance(error, CopyFailed) else str(error)
        except OutOfBudget:
            trouble = "the run was stopped first"
    _warn_of_an_outage(report)
    left = [each for each in findings if each.test not in report.ages]
    if len(left) < len(findings):
        report.notes.append(reasons.ComparedWith(base.name))
    if left:
        report.ages |= {each.test: _by_history(each, base) for each in left}
        report.warnings.append(
            f"the history decides what is new for {count(len(left), 'finding')}, since the base "
            f"cannot be run: {one_line(trouble, 600)}"
        )


def _warn_of_an_outage(report: Report) -> None:
    broken = [each for each in report.findings if each.verdict is Verdict.BROKEN]
    old = sum(report.is_new(each.test) is False for each in broken)
    if is_outage(old, len(report.findings)):
        report.warnings.append(
            f"{old} of {len(report.findings)} tests are broken at the base too, so this run says "
            "little about the change. Check the services that they need"
        )


def troubled(report: Report) -> list[Finding]:
    return [f for f in report.findings + report.shared_failures if f.verdict in TROUBLED]


def _by_history(finding: Finding, base: Base) -> Age:
    before = base.known.get(finding.test)
    if before is None:
        # A marker is a record too.
        return (
            Age(False, reasons.Marked()) if _is_marked(finding) else Age(True, reasons.Unrecorded())
        )
    is_worse = _MILDEST_FIRST.index(finding.verdict) > _MILDEST_FIRST.index(before)
    return Age(is_worse, reasons.Recorded(before.value))


def _is_marked(finding: Finding) -> bool:
    return finding.quarantined and not finding.unexcused


class _Inquiry:
    def __init__(
        self,
        results: Results,
        report: Report,
        base: Base,
        labs: contextlib.ExitStack,
        allowance: float,
    ) -> None:
        self._results = results
        self._report = report
        self._base = base
        self._labs = labs
        self._step = step = results.lab.step("comparing with the base")
        step.allowance = max(LEAST_ALLOWANCE, allowance)
        if step.deadline is not None:  # without this step, a budget would fail every old finding
            grace = max(step.limits.budget * 0.15, 30 * step.engine.start_seconds, 20.0)
            step.deadline = max(step.deadline, time.monotonic() + grace)

    def run(self, findings: Sequence[Finding]) -> None:
        """Findings that the base cannot run get no age."""
        report, cases = self._report, self._step.suite.cases

        def old_tests() -> list[Finding]:
            return [f for f in findings if report.is_new(f.test) is False and f.test in cases]

        # The history saves work where it has just this failure at the merge base.
        for each in findings:
            if _fail_alike_every_time(each, self._base.findings.get(each.test)):
                report.ages[each.test] = Age(False, reasons.SameOnRecord())
        self._compare_main_symptoms(
            [each for each in findings if each.test not in report.ages and each.failed_attempts]
        )
        with contextlib.suppress(OutOfBudget):
            self._look_for_new_polluters(old_tests())
            self._compare_other_symptoms(old_tests())

    def _compare_main_symptoms(self, findings: Sequence[Finding]) -> None:
        to_run, by_name = [], {each.test: each for each in findings}
        for finding in findings:
            symptom = symptoms.main_symptom(self._results, finding)
            needed = [] if symptom.lands_anywhere else [symptom.test]
            needed += finding.culprits if finding.cause != Cause.BRITTLE else ()
            lacking = self._lacking(needed)
            if any(map(self._cannot_be_collected, lacking)):
                continue
            if lacking:
                self._report.ages[finding.test] = Age(True, reasons.Lacks(lacking[0], symptom.test))
            else:
                to_run.append(symptom)
        for found in self._comparer.compare(to_run) if to_run else ():
            if found.base_could_run:
                finding = by_name[found.symptom.finding]
                self._report.ages[finding.test] = self._age(finding, found)

    def _compare_other_symptoms(self, old: Sequence[Finding]) -> None:
        """Only proof makes a finding new whose main symptom is old."""
        step, base, by_name = self._step, self._base, {each.test: each for each in old}
        others = [symptom for each in old for symptom in symptoms.other_symptoms(step, each)]
        if base.reached or base.edits_python:
            changed = tuple(test for test in step.suite.ids if test in base.reached)
            broken = (each for each in old if each.verdict is Verdict.BROKEN)
            others += (symptoms.in_file_order(step, each, changed) for each in broken)
        for found in self._comparer.compare(others) if others else ():
            name, failure = found.symptom.finding, found.symptom.failure
            if found.duel.is_worse:
                is_main = failure is by_name[name].failed_attempts[0]
                reason = _tallies(found) if is_main else reasons.NewWay(failure, _tallies(found))
                self._report.ages[name] = Age(True, reason)

    def _lacking(self, names: Sequence[str]) -> list[str]:
        """Those of the tests that the base lacks. A culprit may be a file, which is not one."""
        tests = [name for name in names if name in self._step.suite.cases]
        lacking = [test for test in tests if self._at_base.carrier.counterpart(test) is None]
        self._report.new_culprits.update(lacking)
        return lacking

    def _cannot_be_collected(self, test: str) -> bool:
        carrier = self._at_base.carrier
        return carrier.theirs.words_of(test) is not None and carrier.is_uncollected(file_of(test))

    def _age(self, finding: Finding, found: Compared) -> Age:
        if found.fails_as_often:
            return Age(False, reasons.FailsAtBase(*found.at_base))
        if found.duel.is_worse:
            return Age(True, _tallies(found))
        # The runs prove no difference, as with a rare failure. Then the change must bear on it.
        never_before = not found.at_base.failures and finding.test not in self._base.known
        is_suspect = found.duel.is_likely_worse or never_before
        if is_suspect and not self._is_reached(found.symptom):
            return Age(False, reasons.OutOfReach(_tallies(found)))
        return Age(is_suspect, _tallies(found))

    def _is_reached(self, symptom: Symptom) -> bool:
        trial = symptom.trial
        tests = (symptom.test, *trial.job.tests, *(trial.beside[0].tests if trial.beside else ()))
        has_only_moved = self._at_base.carrier.has_only_moved
        return any(test in self._base.reached and not has_only_moved(test) for test in tests)

    def _look_for_new_polluters(self, old: Sequence[Finding]) -> None:
        # In the real checkout, where it is a diagnosis of its own.
        lab = self._step.step("new polluters")
        lab.deadline, lab.allowance = self._step.deadline, max(self._step.allowance, _rounds(lab))
        suspects = [test for test in lab.suite.ids if test in self._base.reached]
        by_name = {each.test: each for each in old}
        for pollution in hidden_pollution(lab, old, suspects):
            for test, age in self._ages_of(pollution, by_name):
                if not self._report.is_new(test):
                    self._report.ages[test] = age
                    self._blame(lab, test, pollution)

    def _ages_of(
        self, pollution: Pollution, findings: Mapping[str, Finding]
    ) -> Iterator[tuple[str, Age]]:
        """Of the victims for which this pollution is new."""
        culprits, victims = pollution
        if lacking := self._lacking(culprits):
            yield from ((test, Age(True, reasons.Lacks(lacking[0], test))) for test in victims)
            return
        own = [symptoms.after(self._step, findings[t], culprits, s) for t, s in victims.items()]
        for found in self._comparer.compare(own):
            if found.duel.is_worse:
                yield found.symptom.finding, Age(True, _tallies(found))

    def _blame(self, lab: Lab, test: str, pollution: Pollution) -> None:
        """The author must hear of the cause that the change brought, and not of the old one."""
        culprits, seen = pollution.culprits, pollution.victims[test]
        failing, alone = Setup(culprits, seen.conditions), Setup((), seen.conditions)
        replay = lab.replays.of(lab.suite.ending_with(culprits, test), seen.conditions)
        explanation = Explanation(Cause.POLLUTED, culprits, replay=replay)
        if test == next(iter(pollution.victims)):
            with contextlib.suppress(OutOfBudget):
                difference = Difference(Cause.POLLUTED, failing, alone, culprits)
                explanation = (
                    StateSearch(lab).of_difference(test, difference, seen).add_to(explanation)
                )
        findings = self._report.findings
        place, old = next((n, each) for n, each in enumerate(findings) if each.test == test)
        findings[place] = replace(
            old,
            verdict=Verdict.FLAKY,
            failed_attempts=(seen.failure, *old.failed_attempts),
            **vars(explanation),
        )

    @cached_property
    def _at_base(self) -> Side:
        self._step.progress.status(f"starting the base, {self._base.name}")
        return self._side(self._base.lab)

    @cached_property
    def _with_change(self) -> Side:
        return self._side(self._base.lab_with_change)

    @cached_property
    def _comparer(self) -> Comparer:
        return Comparer(self._step, self._at_base, lambda: self._with_change)

    def _side(self, open_lab: OpenLab) -> Side:
        step = self._step
        if not step.has_time:
            raise OutOfBudget
        asked = [each.test for each in troubled(self._report) if each.quarantined]
        lab = self._labs.enter_context(open_lab(asked))
        lab.deadline = step.deadline
        ours = Tree(Path(step.project.root))
        carrier = Carrier(step.suite.ids, lab, ours, self._base.dropped_files)
        # A copy's tests reach the same databases and servers.
        lab.ration = Ration(lab.suite, step.ration.rounds)
        for test, obstacle in step.ration.connected.items():
            lab.ration.connected[carrier.counterpart(test) or test] = obstacle
        return Side(lab, carrier)


def _rounds(lab: Lab) -> float:
    return lab.costs.of_rounds(result.job for result in lab.observed.rounds)


def _tallies(found: Compared) -> reasons.Tallies:
    return reasons.Tallies(found.duel.suspect, found.duel.pairs, *found.at_base)


def _fail_alike_every_time(now: Finding, before: Finding | None) -> bool:
    def story(each: Finding) -> object:
        errors = [failure.gist for failure in each.failed_attempts[:1]]
        return each.verdict, each.cause, each.culprits, each.conditions, errors

    if before is None or story(before) != story(now):
        return False
    if before.verdict is Verdict.BROKEN:
        return before.runs >= _SURE_RUNS
    is_proved = before.culprits or (before.verdict is Verdict.FRAGILE and before.conditions)
    return bool(is_proved) and not any(isinstance(note, Rate) for note in before.notes)
