"""--flake-detect: rounds, controls, probes and diagnosis, then the gate."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import pytest

from pytest_flakedetect import text
from pytest_flakedetect.engine.jobs import Coverage
from pytest_flakedetect.engine.messages import Read
from pytest_flakedetect.engine.readings import Readings
from pytest_flakedetect.judge import apply_gate
from pytest_flakedetect.lab.plan import AUTO_ROUNDS, ROUNDS_PER_WAVE
from pytest_flakedetect.model import Note, Remark, Report, Verdict, note
from pytest_flakedetect.plugin import changed, coverage, quarantine
from pytest_flakedetect.plugin.engine_session import EngineSession, plan_of
from pytest_flakedetect.plugin.options import setting
from pytest_flakedetect.plugin.run_history import RunHistory
from pytest_flakedetect.reports import wording
from pytest_flakedetect.search.changes.risk import Risk, read_contexts
from pytest_flakedetect.search.rounds.collection_order import collected_in_any_order
from pytest_flakedetect.search.rounds.detector import Detector
from pytest_flakedetect.search.rounds.schedule import Schedule
from pytest_flakedetect.suite import Suite
from pytest_flakedetect.workflows.verdicts import details_of


class Detection(EngineSession):
    def __init__(self, config: pytest.Config, parser: pytest.Parser) -> None:
        plan = plan_of(config)
        if shard := setting(config, "flake_shard"):
            seed = setting(config, "flake_seed")
            seed = changed.seed_of_commit(config) if seed is None else seed
            plan = dataclasses.replace(plan, seed=seed, shard=shard)
        if plan.auto and not setting(config, "flake_changed"):
            plan = dataclasses.replace(plan, rounds=max(AUTO_ROUNDS, shard[1] if shard else 0))
        super().__init__(config, parser, plan, early_rounds=plan.own_rounds()[:ROUNDS_PER_WAVE])
        self._read_early: list[Read] = []
        # What has changed is not known yet, so every data file that collection opens is noted.
        self._readings = Readings(_may_be_data) if setting(config, "flake_changed") else None

    def pytest_collection_finish(self) -> None:
        if self._readings:
            self._readings.stop()
            self._read_early = self._readings.take()

    def run_tests(self, session: pytest.Session, suite: Suite, history: RunHistory) -> Report:
        config, plan = self.config, self.plan
        only_changed, only_new = setting(config, "flake_changed"), setting(config, "flake_only_new")
        risk, base = changed.risk_since_base(session, history) if only_changed else (None, "")
        flaky_before = changed.flaky_on_base(config, history) if only_changed or only_new else set()
        detector = self.detector_for(suite, history)
        investigation = self.investigation_for(session, detector, history)
        idle = self._why_idle(risk, base)
        if suite.ids:
            history.start_run(
                "detect", {"seed": plan.seed, "rounds": plan.rounds, "shard": plan.shard}
            )
        tests = [] if idle or not suite.ids else self._run_rounds(session, detector, history, risk)
        probing = not setting(config, "flake_no_probes")
        if tests and plan.auto and risk is None:
            watched = investigation.watch(tests) if probing else {}
            risky = changed.riskiest(session, history)
            Schedule(detector, Coverage.OFF).repeat_the_likeliest(risky, watched)
        unordered = collected_in_any_order(
            detector.observed.rounds, detector.trials("collection", detector.limits.deadline)
        )
        checked = False
        if tests:
            detector.run_controls()
            checked = not self.engine.stopped
            if probing:
                focus = [test for test in tests if risk is None or test in risk.reasons]
                investigation.probe(focus, setting(config, "flake_probe_budget"))
            if not setting(config, "flake_no_diagnose"):
                investigation.diagnose(tests, setting(config, "flake_diagnose_budget"))
        report = self.report_of(detector, investigation, history, tests)
        report.flaky_before = {f.test for f in report.findings if f.verdict is Verdict.FLAKY}
        report.flaky_before &= flaky_before
        if risk is not None:
            report.chosen = {test: risk.reasons[test] for test in tests if test in risk.reasons}
            report.unmapped_files = risk.unmapped
        apply_gate(
            report,
            setting(config, "flake_fail_on") or "flaky",
            lost_rounds=detector.lost_rounds,
            expired=quarantine.gate_failed(config),
            min_runs=detector.limits.min_runs,
            excused=report.flaky_before if only_new else (),
        )
        report.notes[:0] = [idle] if idle else _notes(report, session)
        report.warnings += [wording.hash_order(unordered)] if unordered else []
        if risk is not None and not risk.reasons:
            report.notes.append(note(Remark.NO_RISK, base))
        if suite.ids:
            details = details_of(report, detector.limits.min_runs, detector.lost_rounds)
            self.store(
                report,
                history,
                details | {"only_new": only_new, "probes_done": investigation.probes_to_remember},
                checked,
            )
        return report

    def _why_idle(self, risk: Risk | None, base: str) -> Note | None:
        if base and risk is None:
            return note(Remark.NO_CHANGES, base)
        if not self.plan.own_rounds() and not base:
            return note(Remark.IDLE_SHARD)
        return None

    def _run_rounds(
        self, session: pytest.Session, detector: Detector, history: RunHistory, risk: Risk | None
    ) -> list[str]:
        """Returns the tests that the report is about."""
        config, plan, engine, suite = self.config, self.plan, self.engine, detector.suite
        schedule = Schedule(detector, coverage.prepare(config, engine))
        rounds, tests = text.count(plan.rounds, "round"), text.count(len(suite.ids), "test")
        share = f"shard {plan.shard[0]}/{plan.shard[1]} of " if plan.shard else ""
        whole = not setting(config, "flake_no_whole_suite")
        if risk is None:
            self.announce(f"{share}{rounds} of {tests}", history)
            budgeted = detector.limits.deadline is not None
            schedule.run_everything(changed.riskiest(session, history) if budgeted else ())
        else:
            both = f", and 2 of all {tests}" if whole else ""
            self.announce(f"{share}{rounds} of the tests at risk{both}", history)
            sources = risk.sources
            engine.measure_files([str(path) for path in sources])
            engine.follow_data_files([path.name for path in risk.data_files])

            def measure() -> None:
                if sources:
                    contexts = read_contexts(engine.coverage_folder, sources) if whole else None
                    risk.add_users_of_sources(contexts)
                risk.add_readers(self._read_early, detector.observed.rounds if whole else None)

            schedule.run_changed(risk, whole, measure)
            failed = schedule.repeat_failures(spared=set(suite.ids) - risk.reasons.keys())
            risk.reasons |= dict.fromkeys(failed, "it failed in a round of the whole suite")
            detector.spared = set(suite.ids) - risk.reasons.keys()
        coverage.hand_over(config, engine.coverage_folder)
        # What --flake-changed left out on purpose is deselected, and not a test without evidence.
        meant = detector.planned_tests if risk is not None and plan.shard else None
        if risk is not None and not whole:
            meant = set(risk.reasons)
        return [test for test in suite.ids if meant is None or test in meant]


def _may_be_data(name: str) -> bool:
    return not name.endswith((".py", ".pyc"))


def _notes(report: Report, session: pytest.Session) -> Iterator[Note]:
    if report.hash_seeds:
        yield note(Remark.HASH_SEEDS, report.hash_seeds)
    if not report.complete:
        yield note(Remark.MISSING_ROUNDS)
    if fixed := sum(map(_has_fixed_examples, session.items)):
        yield note(Remark.FIXED_EXAMPLES, fixed)


def _has_fixed_examples(item: pytest.Item) -> bool:
    settings = getattr(getattr(item, "obj", None), "_hypothesis_internal_use_settings", None)
    return getattr(settings, "derandomize", False) is True
