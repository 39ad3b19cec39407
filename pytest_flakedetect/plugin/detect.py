"""--flake-detect: turn the options into a question for the `detect` workflow."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial

import pytest

from pytest_flakedetect import text
from pytest_flakedetect.engine.jobs import JobResult
from pytest_flakedetect.engine.messages import Read
from pytest_flakedetect.engine.worker.readings import Readings
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.plan import AUTO_ROUNDS, ROUNDS_PER_WAVE
from pytest_flakedetect.model import Report
from pytest_flakedetect.plugin import changed, coverage, quarantine
from pytest_flakedetect.plugin.engine_session import plan_of
from pytest_flakedetect.plugin.merge_base import merge_base
from pytest_flakedetect.plugin.options import setting
from pytest_flakedetect.plugin.reporting_session import ReportingSession
from pytest_flakedetect.plugin.run_history import RunHistory
from pytest_flakedetect.run_notes import (
    FixedExamples,
)
from pytest_flakedetect.search.changes.risk import Risk, read_contexts
from pytest_flakedetect.search.rounds.schedule import Change
from pytest_flakedetect.workflows.detect import Question, detect


class Detection(ReportingSession):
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

    def run_workflow(
        self, session: pytest.Session, lab: Lab, history: RunHistory
    ) -> tuple[Report, Sequence[JobResult]]:
        config = self.config
        only_changed, only_new = setting(config, "flake_changed"), setting(config, "flake_only_new")
        risk, base = changed.risk_since_base(session, history) if only_changed else (None, "")
        open_base = partial(merge_base, session, self.invocation, lab, history, risk)
        question = Question(
            base,
            self._change(risk) if risk else None,
            riskiest=lambda: changed.riskiest(session, history),
            coverage=coverage.prepare(config, self.engine),
            fail_on=setting(config, "flake_fail_on") or "flaky",
            flaky_before=changed.flaky_on_base(config, history) if only_changed or only_new else (),
            merge_base=open_base if only_new else None,
            quarantine_expired=quarantine.gate_failed(config),
        )
        has_work = lab.suite.ids and not question.why_idle(lab)
        if has_work:
            self.announce(self._work(question, len(lab.suite.ids)), history)
        report = detect(lab, question)
        coverage.hand_over(config, self.engine.coverage_folder)
        if has_work and (fixed := sum(map(_has_fixed_examples, session.items))):
            report.notes.append(FixedExamples(fixed))
        return report, lab.observed.rounds

    def _change(self, risk: Risk) -> Change:
        engine, sources = self.engine, risk.sources
        whole = not setting(self.config, "flake_no_whole_suite")
        engine.measure_files([str(path) for path in sources])
        engine.follow_data_files([path.name for path in risk.data_files])

        def measure(rounds: Sequence[JobResult]) -> None:
            if sources:
                contexts = read_contexts(engine.coverage_folder, sources) if whole else None
                risk.add_users_of_sources(contexts)
            risk.add_readers(self._read_early, rounds if whole else None)

        return Change(risk, whole, measure)

    def _work(self, question: Question, size: int) -> str:
        plan, tests = self.plan, text.count(size, "test")
        share = f"shard {plan.shard[0]}/{plan.shard[1]} of " if plan.shard else ""
        if question.change:
            others = f", and 2 of all {tests}" if question.change.whole_suite else ""
            tests = f"the tests at risk{others}"
        return f"{share}{text.count(plan.rounds, 'round')} of {tests}"


def _may_be_data(name: str) -> bool:
    return not name.endswith((".py", ".pyc"))


def _has_fixed_examples(item: pytest.Item) -> bool:
    settings = getattr(getattr(item, "obj", None), "_hypothesis_internal_use_settings", None)
    return getattr(settings, "derandomize", False) is True
