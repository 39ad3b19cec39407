"""`pytest --flake-detect`: which tests are flaky, and why."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from pytest_flakedetect.engine.jobs import Coverage
from pytest_flakedetect.judge import apply_gate
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.model import Note, Report, Verdict
from pytest_flakedetect.run_notes import (
    BrokenCrowd,
    HashSeeds,
    IdleShard,
    MissingRounds,
    NoChanges,
    NoRisk,
)
from pytest_flakedetect.search.causes.diagnosis import Diagnosis, diagnose
from pytest_flakedetect.search.explaining import Results
from pytest_flakedetect.search.probes.probes import Probes
from pytest_flakedetect.search.probes.races import Riskiest
from pytest_flakedetect.search.rounds.checks import Checks, check_failures
from pytest_flakedetect.search.rounds.collection_order import collected_in_any_order, order_warning
from pytest_flakedetect.search.rounds.crowds import sample_has_passed
from pytest_flakedetect.search.rounds.schedule import Change, Schedule
from pytest_flakedetect.search.watching import watch
from pytest_flakedetect.workflows.only_new import Base, tell_new_from_old, troubled
from pytest_flakedetect.workflows.reporting import report_on, store
from pytest_flakedetect.workflows.verdicts import details_of


@dataclass(frozen=True)
class Question:
    """Which tests are asked about, and which answers fail the session."""

    base: str = ""  # under --flake-changed, what the change is a change to
    change: Change | None = None
    riskiest: Riskiest = tuple
    coverage: Coverage = Coverage.OFF
    fail_on: str = "flaky"
    flaky_before: Collection[str] = ()  # on the base branch
    # Under --flake-only-new. It is opened only if there is a finding.
    merge_base: Callable[[], AbstractContextManager[Base]] | None = None
    quarantine_expired: bool = False

    def why_idle(self, lab: Lab) -> Note | None:
        if self.base:
            return None if self.change else NoChanges(self.base)
        return None if lab.plan.own_rounds() else IdleShard()


def detect(lab: Lab, question: Question) -> Report:
    plan, limits, change = lab.plan, lab.limits, question.change
    if not lab.suite.ids:
        return _report(Results(lab, Checks(), Probes(lab), Diagnosis()), [], question)
    lab.memory.start_run("detect", {"seed": plan.seed, "rounds": plan.rounds, "shard": plan.shard})

    tests = [] if question.why_idle(lab) else _run_rounds(lab, question)
    unordered = collected_in_any_order(lab.step("collection"))
    checks = check_failures(lab)
    probes = Probes(lab, checks.fixtures, question.riskiest)
    if tests and limits.probes:
        focus = [test for test in tests if change is None or test in change.risk.reasons]
        aside = lab.observed.set_aside
        probes.run([test for test in focus if test not in aside], limits.probe_seconds)
        if aside and (sample_has_passed(lab) or probes.proved.keys() & set(lab.observed.sample)):
            lab.observed.set_aside = set()
            probes.run([test for test in focus if test in aside], limits.probe_seconds)
    spent = lab.costs.spent
    diagnosis = diagnose(lab, tests, probes) if limits.diagnosis else Diagnosis(probes.proved)

    results = Results(lab, checks, probes, diagnosis)
    report = _report(results, tests, question, diagnosis_cost=lab.costs.spent - spent)
    if unordered:
        report.warnings.append(order_warning(unordered))
    details = details_of(report, limits.least_runs, checks.lost_rounds or lab.engine.stopped)
    details |= {"probes_done": probes.fruitless_keys}
    store(lab, report, details, checked=not checks.interrupted)
    return report


def _run_rounds(lab: Lab, question: Question) -> list[str]:
    """Returns the tests that the report is about."""
    schedule, tests = Schedule(lab, question.coverage), list(lab.suite.ids)
    if question.change:
        return schedule.run_change(question.change)
    schedule.run_everything(question.riskiest() if lab.deadline else ())
    if lab.plan.auto:
        if lab.limits.probes:
            kept = [test for test in tests if test not in lab.observed.set_aside]
            watch(lab.step("watching"), list(filter(lab.observed.has_run, kept)))
        schedule.repeat_the_likeliest(question.riskiest())
    return tests


def _report(
    results: Results, tests: list[str], question: Question, diagnosis_cost: float = 0.0
) -> Report:
    lab, report = results.lab, report_on(list(map(results.evidence, tests)), results)
    flaky = {each.test for each in report.findings if each.verdict is Verdict.FLAKY}
    report.flaky_before = flaky.intersection(question.flaky_before)
    if question.change:
        risk = question.change.risk
        report.chosen = {test: risk.reasons[test] for test in tests if test in risk.reasons}
        report.unmapped_files = risk.unmapped
    report.notes[:0] = _notes(lab, report, question)
    if question.merge_base and troubled(report):
        with question.merge_base() as base:
            tell_new_from_old(results, report, base, allowance=diagnosis_cost)
    apply_gate(
        report,
        question.fail_on,
        lost_rounds=results.checks.lost_rounds or lab.engine.stopped,
        expired=question.quarantine_expired,
        min_runs=lab.limits.least_runs,
    )
    return report


def _notes(lab: Lab, report: Report, question: Question) -> Iterator[Note]:
    if idle := question.why_idle(lab):
        yield idle
    if report.hash_seeds:
        yield HashSeeds(report.hash_seeds)
    if aside := lab.observed.set_aside:
        yield BrokenCrowd(len(aside) + len(lab.observed.sample), len(lab.observed.sample))
    if not report.complete:
        yield MissingRounds()
    if question.change and not question.change.risk.reasons:
        yield NoRisk(question.base)
